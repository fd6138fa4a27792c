"""The functions through which a product's kernel reads its operands and stores its result, several elements a call.

They hold everything that was fused: an implicit convolution's gathering, dequantisation, bias and activation.
"""

from __future__ import annotations

from collections.abc import Sequence

from attrs import frozen

from mlgraph.compiler.kernels.writer import Writer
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

    def is_packed(self, writer: Writer, axis: int, lanes: int) -> bool:
        """Whether each run of elements along an axis is stored as whole words of a narrow type, or is all padding."""
        if self.node.dtype.bits not in (4, 8, 16) or dims.alignment(self.extents[axis]) % lanes:
            return False
        indices = _run(arguments([(0, extent - 1) for extent in self.extents], axis, lanes), axis, lanes)
        first, *others = (writer.accesses.places(self.node, self.index(*lane)) for lane in indices)
        if first is None or others != [[x._replace(offset=x.offset + k) for x in first] for k in range(1, lanes)]:
            return False
        return all(x.stored.dtype is self.node.dtype and dims.alignment(x.offset) % lanes == 0 for x in first)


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
    dtype: DataType | None,
    spans: Sequence[Bounds],
    *,
    run_axis: int,
    zero_axis: int | None,
    lanes: int = 4,
    part: int | None = None,
) -> None:
    """Define `name(batch, row, column)`, which gives a run of elements. The argument at `run_axis` counts in runs.

    They come as a vector of `dtype` or, if that is None, packed into words as their own narrow type.
    Past the end of `zero_axis`, which is summed over, it gives zeros. Past the end of the other it gives anything.
    With `part`, the caller has found that a packed run lies in that part of a concatenation.
    """
    shader, evaluator = writer.shader, writer.evaluator
    extents, own_type = matrices.extents, matrices.node.dtype
    words = lanes // per_word(own_type)
    result = quad_type(dtype) if dtype else "u32" if words == 1 else f"vec{words}u"

    def copy_words(first: Index) -> None:
        places = writer.accesses.places(matrices.node, matrices.index(*first)) or []
        own = places if part is None else [places[part]._replace(is_here=True)]
        for stored, offset, conditions, _ in map(own.__getitem__, shader.first_of([x.is_here for x in own])):
            with shader.only_if(*conditions):
                run_words = [offset // per_word(own_type) + k for k in range(words)]
                loaded = writer.buffers[stored.holder].load_words(run_words, are_inside=True)
                shader.line(f"run = {result}({', '.join(loaded)});")

    def compute(run: Sequence[Index]) -> None:
        held = (dtype or own_type).wide

        def load(chosen: Sequence[Index]) -> list[str]:
            values = evaluator.values(matrices.node, [matrices.index(*lane) for lane in chosen])
            return [evaluator.apply("cast", own_type, held, value) for value in values]

        is_ragged = zero_axis == run_axis and dims.alignment(extents[run_axis]) % lanes != 0
        values = evaluator.masked(
            run, lambda i: [not is_ragged or i[run_axis] < extents[run_axis]], load, f"{value_type(held)}()"
        )
        if dtype is None:
            values = [f"bitcast<u32>({x})" for x in values] if own_type.bits == 32 else pack(own_type, values)
        shader.line(f"run = {result}({', '.join(values)});")

    # It has one return. With more, each call would double the time that SwiftShader takes to compile a loop.
    with shader.function(name, PARAMETERS, result):
        index = arguments(spans, run_axis, lanes)
        limits = [dims.ceil_div(extent, lanes) if axis == run_axis else extent for axis, extent in enumerate(extents)]
        for axis in (1, 2):
            if axis != zero_axis:
                index[axis] = shader.clamped(index[axis], limits[axis], "inside")
        shader.line(f"var run = {result}();")
        is_inside = zero_axis is None or index[zero_axis] < limits[zero_axis]
        with shader.only_if(is_inside):
            if zero_axis is not None and is_inside is not True:
                index[zero_axis] = shader.within(index[zero_axis], limits[zero_axis], "inside")
            if dtype is None and matrices.is_packed(writer, run_axis, lanes):
                copy_words(_run(index, run_axis, lanes)[0])
            else:
                compute(_run(index, run_axis, lanes))
        shader.line("return run;")


def define_word_load(
    writer: Writer, name: str, matrices: Matrices, spans: Sequence[Bounds], *, run_axis: int, depth_axis: int
) -> None:
    """`define_load` for 8-bit integers, where a unit of depth is four elements. It gives four words, each a quad."""
    define_load(writer, inner := f"{name}_word", matrices, None, spans, run_axis=run_axis, zero_axis=depth_axis)
    places = [f"row * 4u + {k}u, column" if depth_axis == 1 else f"row, column * 4u + {k}u" for k in range(4)]
    with writer.shader.function(name, PARAMETERS, "vec4u"):
        writer.shader.line(f"return vec4u({', '.join(f'{inner}(batch, {place})' for place in places)});")


def define_store(writer: Writer, result: Matrices, spans: Sequence[Bounds], count: int = 1, lanes: int = 4) -> None:
    """Define `finish(batch, column, row, sums, ...)`, which completes and stores `lanes` columns of `count` rows.

    `column` counts in runs, and a row's sums come in fours. Rows are computed together, so that their loads overlap.
    """
    shader, anchor = writer.shader, result.node
    rows, columns = dims.product(result.rows), dims.product(result.columns)
    quads = [[f"sums{k}_{quad}" for quad in range(lanes // 4)] for k in range(count)]
    own = [f"row{k}: u32, {', '.join(f'{x}: {quad_type(anchor.dtype)}' for x in quads[k])}" for k in range(count)]
    with shader.function("finish", ["batch: u32", "column: u32", *own]):
        (batch, _, run), runs = arguments(spans, 2, lanes), dims.ceil_div(columns, lanes)
        first, *others = (dims.variable(f"row{k}", *spans[1]) for k in range(count))
        with shader.only_if(first < rows, run < runs):
            column = shader.within(run, runs, "inside") * lanes
            inside = [shader.within(first, rows, "inside"), *(shader.clamped(row, rows, "inside") for row in others)]
            sums = [f"{quad}.{component}" for row in quads for quad in row for component in "xyzw"]
            if not anchor.dtype.is_float:
                sums = [writer.evaluator.apply("cast", anchor.dtype.wide, anchor.dtype, value) for value in sums]
            writer.evaluator.given[anchor] = sums
            values = writer.results(
                [result.index(batch, row, column + lane) for row in inside for lane in range(lanes)]
            )
            for k, (row, exists) in enumerate(zip(inside, [True, *(row < rows for row in others)], strict=True)):
                offset, line = (batch * rows + row) * columns + column, values[k * lanes : (k + 1) * lanes]
                if dims.alignment(columns) % lanes == 0:
                    with shader.only_if(exists):
                        writer.store(offset, line)
                    continue
                for lane, value in enumerate(line):
                    with shader.only_if(exists, column + lane < columns):
                        writer.store(offset + lane, [value])


def finish(writer: Writer, batch: Dim, run: Dim, rows: Sequence[tuple[Dim, str]]) -> None:
    """Call what `define_store` defined. The first row must be the least."""
    index = writer.shader.index
    placed = ", ".join(f"{index(row)}, {sums}" for row, sums in rows)
    writer.shader.line(f"finish({index(batch)}, {index(run)}, {placed});")


def _run(index: Sequence[Dim], axis: int, lanes: int) -> list[Index]:
    return [(*index[:axis], index[axis] * lanes + lane, *index[axis + 1 :]) for lane in range(lanes)]


def arguments(spans: Sequence[Bounds], run_axis: int | None = None, lanes: int = 4) -> list[Dim]:
    """The PARAMETERS as indices. The one at `run_axis` counts in runs."""
    return [
        dims.variable(name, *((low // lanes, high // lanes) if axis == run_axis else (low, high)))
        for axis, (name, (low, high)) in enumerate(zip(("batch", "row", "column"), spans, strict=True))
    ]
