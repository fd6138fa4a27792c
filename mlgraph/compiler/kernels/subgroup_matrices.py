"""Matrix units, through Dawn's subgroup matrices: float16 operands and float32 sums.

A matrix's elements are out of a thread's reach, so operands and sums pass through `scratch`, an array of 16-byte
vectors in workgroup memory. That lets all that fuses with other kernels fuse with these.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Literal

from mlgraph.compiler.kernels.writer import Writer
from mlgraph.ir.dims import Dim

# The float16 elements in a vector of `scratch`.
HALVES = 8

_DIRECTIVES = """\
enable f16;
enable subgroups;
enable chromium_experimental_subgroup_matrix;
diagnostic(off, chromium.subgroup_matrix_uniformity);"""


class MatrixUnits:
    """There are threads for `subgroups` of the largest size. A device that makes smaller ones leaves the rest idle."""

    def __init__(self, writer: Writer, subgroups: int, vectors: int) -> None:
        self._writer, self._shader, self._subgroups = writer, writer.shader, subgroups
        self.side, self.threads = writer.target.matrix_side, subgroups * writer.target.subgroup_sizes[1]
        self._shader.directives = _DIRECTIVES
        self._shader.declarations.append(f"var<workgroup> scratch: array<vec4u, {vectors}>;")

    @contextlib.contextmanager
    def main(self) -> Iterator[tuple[Dim, Dim]]:
        """The entry point. Gives the thread, and its subgroup, which means something only while `working`."""
        with self._writer.main(self.threads, "@builtin(subgroup_id) subgroup: u32") as thread:
            yield thread, self._shader.variable("subgroup", "subgroup", 0, self._subgroups - 1)

    def working(self) -> contextlib.AbstractContextManager[None]:
        """The block in which matrices are loaded, multiplied or stored."""
        least, most = self._writer.target.subgroup_sizes
        return contextlib.nullcontext() if least == most else self._shader.block(f"if subgroup < {self._subgroups}u")

    def cell(self, offset: Dim) -> str:
        return f"scratch[{self._shader.index(offset)}]"

    def zeros(self, kind: Literal["left", "right", "result"]) -> str:
        return f"{self._type(kind)}()"

    def load(self, kind: Literal["left", "right", "result"], offset: Dim, stride: int, *, by_rows: bool = True) -> str:
        """The matrix whose rows, or else columns, start `stride` vectors apart."""
        order = "row_major" if by_rows else "col_major"
        return f"subgroupMatrixLoad<{self._type(kind)}, {order}>(&scratch, {self._shader.index(offset)}, {stride}u)"

    def store(self, sums: str, offset: Dim, stride: int) -> None:
        self._shader.line(f"subgroupMatrixStore<row_major>(&scratch, {self._shader.index(offset)}, {sums}, {stride}u);")

    def accumulate(self, sums: str, left: str, right: str) -> None:
        self._shader.line(f"{sums} = subgroupMatrixMultiplyAccumulate({left}, {right}, {sums});")

    def _type(self, kind: str) -> str:
        return f"subgroup_matrix_{kind}<{'f32' if kind == 'result' else 'f16'}, {self.side}, {self.side}>"
