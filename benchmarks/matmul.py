"""A large matrix product through the builder, in several data types."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.engines import OURS
from benchmarks.figures import Figures, median_seconds

_TYPES = (("float32", "float32"), ("float16", "float16"), ("int8", "int8"), ("uint8", "int8"))


class Matmul(NamedTuple):
    side: int

    def runs_on(self, engine: str) -> bool:
        return engine in OURS

    def make(self, path: Path) -> None:
        """It needs no file."""

    def measure(self, engine: str, path: Path) -> Figures:
        return {f"{left}_{right}_tops": _rate(left, right, self.side) / 1e12 for left, right in _TYPES}


def _rate(left: str, right: str, side: int) -> float:
    """Operations a second in a large product of two data types, on tensors that stay on the device."""
    import mlgraph

    context, shape = mlgraph.create_context(), [side] * 2
    builder = mlgraph.MLGraphBuilder(context)
    a, b = builder.input("a", data_type=left, shape=shape), builder.input("b", data_type=right, shape=shape)
    c = builder.ext.matmul_integer(a, b) if "int" in left else a @ b
    graph = builder.build({"c": c})
    types = {"a": left, "b": right, "c": c.data_type}
    tensors = {name: context.create_tensor(data_type=kind, shape=shape, writable=True) for name, kind in types.items()}
    for seed, name in enumerate("ab"):
        values = np.random.default_rng(seed).uniform(-100, 100, shape)
        context.write_tensor(tensors[name], (values.astype(int) if "int" in left else values / 100).astype(types[name]))
    marker = context.create_tensor(data_type="uint8", shape=[1], readable=True)

    def multiply(_: int) -> None:
        context.dispatch(graph, {"a": tensors["a"], "b": tensors["b"]}, {"c": tensors["c"]})
        context.read_tensor(marker)

    return 2 * side**3 / median_seconds(multiply)
