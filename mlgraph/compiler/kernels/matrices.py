"""The functions through which a product's kernel reads its operands and stores its result, four elements a call.

They hold everything that was fused: an implicit convolution's gathering, dequantisation, bias and activation.
"""

from __future__ import annotations

from collections.abc import Sequence

from attrs import frozen

from mlgraph.compiler.kernels.kernel import Writer
from mlgraph.compiler.wgsl.types import pack, per_word, value_type
from mlgraph.ir import dims, views
from mlgraph.ir.dims import Bounds, Dim, Shape
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.nodes import Node
from mlgraph.ir.views import Index

PARAMETERS = ("batch: u32", "row: u32", "column: u32")


@frozen
class Matrices:
    """A node seen as a batch of matrices, each of the three made of any number of its axes."""

    node: Node
    batch: Shape
    rows: Shape
    columns: Shape

    def index(self, batch: Dim, row: Dim, column: Dim) -> Index:
        return (
            views.unflatten(batch, self.batch) + views.unflatten(row, self.rows) + views.unflatten(column, self.columns)
        )

    @property
    def extents(self) -> list[Dim]:
        return [dims.product(shape) for shape in (self.batch, self.rows, self.columns)]

    def has_packed_quads(self, writer: Writer, quad_axis: int) -> bool:
        """Whether each four elements along an axis are stored as whole words of a narrow type, or are all padding."""
        if self.node.dtype.bits not in (8, 16) or dims.alignment(self.extents[quad_axis]) % 4:
            return False
        lanes = _quad(arguments([(0, extent - 1) for extent in self.extents], quad_axis), quad_axis)
        first, *others = (writer.accesses.in_memory(self.node, self.index(*lane)) for lane in lanes)
        if first is None:
            return False
        buffer, offset, conditions = first
        is_run = others == [(buffer, offset + lane, conditions) for lane in (1, 2, 3)]
        return is_run and buffer.dtype is self.node.dtype and dims.alignment(offset) % 4 == 0

    def is_column_major(self, writer: Writer) -> bool:
        origin = self.index(0, 0, 0)
        neighbours = writer.accesses.are_neighbours
        return neighbours(self.node, origin, self.index(0, 1, 0)) and not neighbours(
            self.node, origin, self.index(0, 0, 1)
        )


def span(start: Dim, length: int = 1) -> Bounds:
    """The least and greatest of `length` indices from `start`, over all workgroups."""
    ends = dims.bounds(start)
    assert ends is not None
    return ends[0], ends[1] + length - 1


def quad_type(dtype: DataType) -> str:
    return f"vec4{value_type(dtype)[0]}"


def define_load(
    writer: Writer,
    name: str,
    matrices: Matrices,
    dtype: DataType,
    spans: Sequence[Bounds],
    *,
    quad_axis: int,
    zero_axis: int | None,
    may_pack: bool = False,
) -> bool:
    """Define `name(batch, row, column)`, where the argument at `quad_axis` counts in fours.

    Past the end of `zero_axis`, which is summed over, it gives zeros. Past the end of the other it gives anything.
    If `may_pack`, it gives 8-bit integers as one word, and float16 that is stored as two words as those words.
    Returns whether it packs.
    """
    shader, evaluator = writer.shader, writer.evaluator
    extents, own_type = matrices.extents, matrices.node.dtype
    is_stored_so = may_pack and matrices.has_packed_quads(writer, quad_axis)
    packed = is_stored_so or (may_pack and own_type.bits == 8)
    result = quad_type(dtype) if not packed else "u32" if own_type.bits == 8 else "vec2u"
    with shader.function(name, PARAMETERS, result):
        index = arguments(spans, quad_axis)
        limits = [dims.ceil_div(extent, 4) if axis == quad_axis else extent for axis, extent in enumerate(extents)]
        for axis in (1, 2):
            if axis != zero_axis:
                index[axis] = shader.clamped(index[axis], limits[axis], "inside")
            elif (index[axis] < limits[axis]) is not True:
                with shader.only_if(index[axis] >= limits[axis]):
                    shader.line(f"return {result}();")
                index[axis] = shader.within(index[axis], limits[axis], "inside")
        lanes = _quad(index, quad_axis)
        if is_stored_so:
            place = writer.accesses.in_memory(matrices.node, matrices.index(*lanes[0]))
            assert place is not None
            stored, offset, conditions = place
            buffer = writer.buffers[stored.holder]
            offsets = [(offset + lane) // per_word(own_type) for lane in range(0, 4, per_word(own_type))]
            with shader.only_if(*conditions):
                shader.line(f"return {result}({', '.join(buffer.load_words(offsets))});")
            if conditions:
                shader.line(f"return {result}();")
            return True

        def load(chosen: Sequence[Index]) -> list[str]:
            values = evaluator.values(matrices.node, [matrices.index(*lane) for lane in chosen])
            return [evaluator.apply("cast", own_type, dtype.wide, value) for value in values]

        is_ragged = zero_axis == quad_axis and dims.alignment(extents[quad_axis]) % 4 != 0
        values = evaluator.masked(
            lanes, lambda i: [not is_ragged or i[quad_axis] < extents[quad_axis]], load, f"{value_type(dtype)}()"
        )
        shader.line(f"return {result}({', '.join(pack(own_type, values) if packed else values)});")
    return packed


def define_word_load(
    writer: Writer, name: str, matrices: Matrices, spans: Sequence[Bounds], *, quad_axis: int, depth_axis: int
) -> None:
    """`define_load` for 8-bit integers, where a unit of depth is four elements. It gives four words, each a quad."""
    dtype, inner = matrices.node.dtype, f"{name}_word"
    define_load(writer, inner, matrices, dtype, spans, quad_axis=quad_axis, zero_axis=depth_axis, may_pack=True)
    places = [f"row * 4u + {k}u, column" if depth_axis == 1 else f"row, column * 4u + {k}u" for k in range(4)]
    with writer.shader.function(name, PARAMETERS, "vec4u"):
        writer.shader.line(f"return vec4u({', '.join(f'{inner}(batch, {place})' for place in places)});")


def define_store(writer: Writer, result: Matrices, spans: Sequence[Bounds]) -> None:
    """Define `finish(batch, row, column, sums)`, which completes and stores four columns. `column` counts in fours."""
    shader, anchor = writer.shader, result.node
    rows, columns = dims.product(result.rows), dims.product(result.columns)
    with shader.function("finish", [*PARAMETERS, f"sums: {quad_type(anchor.dtype)}"]):
        batch, row, quad = arguments(spans, 2)
        with shader.only_if(row < rows, quad < dims.ceil_div(columns, 4)):
            row, quad = shader.within(row, rows, "inside"), shader.within(quad, dims.ceil_div(columns, 4), "inside")
            sums = [f"sums.{component}" for component in "xyzw"]
            if not anchor.dtype.is_float:
                sums = [writer.evaluator.apply("cast", anchor.dtype.wide, anchor.dtype, value) for value in sums]
            writer.evaluator.given[anchor] = sums
            values = writer.root_values([result.index(batch, row, quad * 4 + lane) for lane in range(4)])
            offset = (batch * rows + row) * columns + quad * 4
            if dims.alignment(columns) % 4 == 0:
                writer.output.store(offset, values)
            else:
                for lane, value in enumerate(values):
                    with shader.only_if(quad * 4 + lane < columns):
                        writer.output.store(offset + lane, [value])


def _quad(index: Sequence[Dim], axis: int) -> list[Index]:
    return [(*index[:axis], index[axis] * 4 + lane, *index[axis + 1 :]) for lane in range(4)]


def arguments(spans: Sequence[Bounds], quad_axis: int | None = None) -> list[Dim]:
    """The PARAMETERS as indices. The one at `quad_axis` counts in fours."""
    return [
        dims.variable(name, *((low // 4, high // 4) if axis == quad_axis else (low, high)))
        for axis, (name, (low, high)) in enumerate(zip(("batch", "row", "column"), spans, strict=True))
    ]
