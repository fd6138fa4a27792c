"""One check of the self-test: a small graph, its inputs, and how closely a device must agree with numpy."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from mlgraph.builder import MLGraphBuilder
from mlgraph.context import MLContext, create_context
from mlgraph.errors import MLError
from mlgraph.graph import MLGraph
from mlgraph.ir.dtypes import Array
from mlgraph.operand import MLOperand

Outputs: TypeAlias = Mapping[str, MLOperand]

# Below this, a GPU may give zero.
_LEAST_NORMAL = 2.0**-126


class Outcome(NamedTuple):
    name: str
    # The kinds of kernel that ran, as `MLContext.kernels` names them.
    kernels: tuple[str, ...]
    # What was wrong. It is empty if the check passed.
    faults: tuple[str, ...]


class Check(NamedTuple):
    name: str
    # It is given a builder, and an operand for each input.
    outputs: Callable[..., Outputs]
    inputs: Callable[[], list[Array]]
    # The error allowed in a float, as a share of its size.
    tolerance: float = 0.0
    # Whether results are sums. Their terms may cancel, so the size of the largest result counts too.
    has_sums: bool = False

    def graph(self, context: MLContext, feeds: Mapping[str, Array]) -> MLGraph:
        builder = MLGraphBuilder(context, extended=True)
        operands = (builder.input(name, data_type=x.dtype.name, shape=x.shape) for name, x in feeds.items())
        return builder.build(self.outputs(builder, *operands))

    def run(self, context: MLContext) -> Outcome:
        """An error of the device is a fault like any other."""
        feeds = {f"x{k}": x for k, x in enumerate(self.inputs())}
        with create_context(accelerated=False) as reference:
            expected = _computed(reference, self.graph(reference, feeds), feeds)
        try:
            graph = self.graph(context, feeds)
            results = _computed(context, graph, feeds)
            kinds = tuple(dict.fromkeys(kernel.kind for kernel in context.kernels(graph)))
        except MLError as error:
            return Outcome(self.name, (), (f"{type(error).__name__}: {error}",))
        faults = (self._fault(name, results[name], expected[name], feeds) for name in expected)
        return Outcome(self.name, kinds, tuple(filter(None, faults)))

    def _fault(self, name: str, got: Array, expected: Array, feeds: Mapping[str, Array]) -> str:
        is_right = got == expected
        if expected.dtype.kind == "f":
            exact = expected.astype(np.float64)
            floor = abs(exact).max(initial=0, where=np.isfinite(exact)) * self.tolerance * self.has_sums
            is_right = np.isclose(got, exact, self.tolerance, max(floor, _LEAST_NORMAL), equal_nan=True)
        if is_right.all():
            return ""
        index = tuple(np.argwhere(~is_right)[0].tolist())
        is_elementwise = not self.has_sums and all(x.shape == got.shape for x in feeds.values())
        where = f"for {', '.join(str(x[index]) for x in feeds.values())}" if is_elementwise else f"at {list(index)}"
        return (
            f"{name}: {(~is_right).sum()} of {got.size} are wrong, such as {got[index]}, not {expected[index]}, {where}"
        )


def _computed(context: MLContext, graph: MLGraph, feeds: Mapping[str, Array]) -> dict[str, Array]:
    """Inputs are tensors, since a graph may write to them."""
    tensors = {}
    for name, x in feeds.items():
        tensors[name] = context.create_tensor(data_type=x.dtype.name, shape=x.shape, writable=True)
        context.write_tensor(tensors[name], x)
    return context.compute(graph, tensors)
