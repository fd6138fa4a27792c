"""How a tile of queries, keys or values gets from storage to workgroup memory."""

from __future__ import annotations

from collections.abc import Callable

from mlgraph.compiler.kernels.attention.heads import Heads
from mlgraph.ir.dims import Dim


class Staging:
    """A thread's share of the tile, which waits in registers. `name` is "q", "k" or "v"; a line has `runs` vectors."""

    def __init__(self, heads: Heads, thread: Dim, threads: int, name: str, runs: int) -> None:
        self._heads, self._shader, self._name = heads, heads.shader, name
        count = runs * (heads.tile.queries if name == "q" else heads.tile.keys)
        zero = "vec4u()" if heads.tile.kernel == "matrix units" else "vec4f()"
        each = (thread + first for first in range(0, count, threads))
        self._moves = [(nth // runs, nth % runs, nth < count, heads.shader.var(zero, f"next_{name}")) for nth in each]

    def fetch(self, step: Dim) -> None:
        heads = self._heads
        first = heads.first_query if self._name == "q" else step * heads.tile.keys
        for line, run, exists, register in self._moves:
            index = (run, first + line) if self._name == "k" else (first + line, run)
            with self._shader.only_if(exists):
                self._shader.line(f"{register} = {heads.call(f'load_{self._name}', *index)};")

    def fetch_next(self, step: Dim) -> None:
        if self._heads.steps != 1:
            self.fetch(self._shader.clamped(step + 1, self._heads.steps, "next_step"))

    def stash(self, cell: Callable[[Dim, Dim], str]) -> None:
        """`cell` names the place of a line's run."""
        for line, run, exists, register in self._moves:
            with self._shader.only_if(exists):
                self._shader.line(f"{cell(line, run)} = {register};")
