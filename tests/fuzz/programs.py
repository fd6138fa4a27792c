"""A builder graph as lines of Python, which can be run, printed and cut down."""

import re
import zlib
from typing import NamedTuple

import numpy as np

import mlgraph
from mlgraph.ir import dims
from mlgraph.ir.dtypes import DataType

SPECIAL_FLOATS = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, 2.5, 300.0, 60000.0, 2.0**-14]


def data(name, data_type, shape):
    """The values of an input or constant. Its name seeds them, and decides whether some are special."""
    rng, dtype = np.random.default_rng(zlib.crc32(name.encode())), DataType(data_type)
    style = rng.random()
    if dtype.is_float:
        values = rng.integers(-8, 9, shape) / 4 if style < 0.2 else rng.standard_normal(shape)
        special = np.array(SPECIAL_FLOATS)
    else:
        low, high = (dtype.lowest, dtype.highest) if style < 0.4 else (max(dtype.lowest, -7), 7)
        values = rng.integers(low, high, shape, dtype.working, endpoint=True)
        special = np.array([dtype.lowest, dtype.highest, 0, 1], dtype.working)
    if style > 0.85:
        values = np.where(rng.random(shape) < rng.choice([0.002, 0.05]), rng.choice(special, shape), values)
    return np.asarray(values).astype(dtype.numpy)


class Trace:
    """A builder, and the operands that the lines run so far have made."""

    def __init__(self, context, lines=()):
        self.guards = mlgraph.Guards()
        self.builder = mlgraph.MLGraphBuilder(context, extended=True, guards=self.guards)
        self._scope = {
            "b": self.builder,
            "input": self._input,
            "constant": self._constant,
            "inf": np.inf,
            "nan": np.nan,
            "n": dims.named("n"),
            "m": dims.named("m"),
            "min": dims.minimum,
            "max": dims.maximum,
        }
        for line in lines:
            self.run(*line)

    def __getitem__(self, name):
        return self._scope[name]

    def run(self, name, expression):
        self._scope[name] = eval(expression, self._scope)
        return self._scope[name]

    def _input(self, name, data_type, shape):
        return self.builder.input(name, data_type=data_type, shape=shape)

    def _constant(self, name, data_type, shape):
        return self.builder.constant(data(name, data_type, shape))


class Program(NamedTuple):
    # Each line is a name, and the expression that it stands for.
    lines: tuple[tuple[str, str], ...]
    outputs: tuple[str, ...]
    # The values of the named dimensions in each run, in order.
    runs: tuple[dict[str, int], ...]

    def __str__(self):
        lines = [f"{name} = {expression}" for name, expression in self.lines]
        return "\n".join([*lines, f"# outputs {', '.join(self.outputs)}; run with {', '.join(map(str, self.runs))}"])

    def pruned(self):
        needed, lines = set(self.outputs), []
        for name, expression in reversed(self.lines):
            if name in needed:
                lines.insert(0, (name, expression))
                needed.update(re.findall(r"\bv\d+\b", expression))
        return self._replace(lines=tuple(lines))

    def simpler(self, host):
        """Programs with one run fewer, one output fewer or earlier, or one operand turned into an input."""
        if len(self.runs) > 1:
            yield from (self._replace(runs=self.runs[:k] + self.runs[k + 1 :]) for k in range(len(self.runs)))
        fewer = [tuple(other for other in self.outputs if other != name) for name in self.outputs]
        for outputs in [*((name,) for name, _ in self.lines), *fewer]:
            if outputs and outputs != self.outputs:
                yield self._replace(outputs=outputs).pruned()
        trace = Trace(host, self.lines)
        for k, (name, expression) in reversed(list(enumerate(self.lines))):
            if not expression.startswith("input("):
                line = name, f"input('for_{name}', {trace[name].data_type!r}, {list(trace[name].shape)})"
                yield self._replace(lines=(*self.lines[:k], line, *self.lines[k + 1 :])).pruned()
