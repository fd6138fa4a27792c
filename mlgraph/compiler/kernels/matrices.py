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
        if self.node.dtype.bits not in (8, 16) or dims.alignment(self.extents[axis]) % lanes:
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
) -> None:
    """Define `name(batch, row, column)`, which gives a run of elements. The argument at `run_axis` counts in runs.

    They come as a vector of `dtype` or, if that is None, packed into words as their own narrow type.
    Past the end of `zero_axis`, which is summed over, it gives zeros. Past the end of the other it gives anything.
    """
    shader, evaluator = writer.shader, writer.evaluator
    extents, own_type = matrices.extents, matrices.node.dtype
    words = lanes // per_word(own_type)
    result = quad_type(dtype) if dtype else "u32" if words == 1 else f"vec{words}u"
    with shader.function(name, PARAMETERS, result):
        index = arguments(spans, run_axis, lanes)
        limits = [dims.ceil_div(extent, lanes) if axis == run_axis else extent for axis, extent in enumerate(extents)]
        for axis in (1, 2):
            if axis != zero_axis:
                index[axis] = shader.clamped(index[axis], limits[axis], "inside")
            elif (index[axis] < limits[axis]) is not True:
                with shader.only_if(index[axis] >= limits[axis]):
                    shader.line(f"return {result}();")
                index[axis] = shader.within(index[axis], limits[axis], "inside")
        run = _run(index, run_axis, lanes)
        if dtype is None and matrices.is_packed(writer, run_axis, lanes):
            for stored, offset, conditions in writer.accesses.places(matrices.node, matrices.index(*run[0])) or ():
                with shader.only_if(*conditions):
                    loaded = writer.buffers[stored.holder].load_words(
                        [offset // per_word(own_type) + k for k in range(words)]
                    )
                    shader.line(f"return {result}({', '.join(loaded)});")
                if all(truth is True for truth in conditions):
                    return
            shader.line(f"return {result}();")
            return
        held = (dtype or own_type).wide

        def load(chosen: Sequence[Index]) -> list[str]:
            values = evaluator.values(matrices.node, [matrices.index(*lane) for lane in chosen])
            return [evaluator.apply("cast", own_type, held, value) for value in values]

        is_ragged = zero_axis == run_axis and dims.alignment(extents[run_axis]) % lanes != 0
        values = evaluator.masked(
            run, lambda i: [not is_ragged or i[run_axis] < extents[run_axis]], load, f"{value_type(held)}()"
        )
        shader.line(f"return {result}({', '.join(values if dtype else pack(own_type, values))});")


def define_word_load(
    writer: Writer, name: str, matrices: Matrices, spans: Sequence[Bounds], *, run_axis: int, depth_axis: int
) -> None:
    """`define_load` for 8-bit integers, where a unit of depth is four elements. It gives four words, each a quad."""
    define_load(writer, inner := f"{name}_word", matrices, None, spans, run_axis=run_axis, zero_axis=depth_axis)
    places = [f"row * 4u + {k}u, column" if depth_axis == 1 else f"row, column * 4u + {k}u" for k in range(4)]
    with writer.shader.function(name, PARAMETERS, "vec4u"):
        writer.shader.line(f"return vec4u({', '.join(f'{inner}(batch, {place})' for place in places)});")


def define_store(writer: Writer, result: Matrices, spans: Sequence[Bounds], count: int = 1) -> None:
    """Define `finish(batch, column, row, sums, ...)`, which completes and stores four columns of `count` rows.

    `column` counts in fours. All rows are computed before any is stored, so that the loads of what is fused overlap.
    """
    shader, anchor = writer.shader, result.node
    rows, columns = dims.product(result.rows), dims.product(result.columns)
    quads, own = dims.ceil_div(columns, 4), [f"row{k}: u32, sums{k}: {quad_type(anchor.dtype)}" for k in range(count)]
    with shader.function("finish", ["batch: u32", "column: u32", *own]):
        batch, _, quad = arguments(spans, 2)
        places = [dims.variable(f"row{k}", *spans[1]) for k in range(count)]
        with shader.only_if(places[0] < rows, quad < quads):
            quad, stores = shader.within(quad, quads, "inside"), []
            for k, place in enumerate(places):
                row = shader.clamped(place, rows, "inside") if k else shader.within(place, rows, "inside")
                sums = [f"sums{k}.{component}" for component in "xyzw"]
                if not anchor.dtype.is_float:
                    sums = [writer.evaluator.apply("cast", anchor.dtype.wide, anchor.dtype, value) for value in sums]
                writer.evaluator.given[anchor] = sums
                values = writer.results([result.index(batch, row, quad * 4 + lane) for lane in range(4)])
                stores.append((not k or place < rows, (batch * rows + row) * columns + quad * 4, values))
            for is_inside, offset, values in stores:
                if dims.alignment(columns) % 4 == 0:
                    with shader.only_if(is_inside):
                        writer.store(offset, values)
                    continue
                for lane, value in enumerate(values):
                    with shader.only_if(is_inside, quad * 4 + lane < columns):
                        writer.store(offset + lane, [value])


def finish(writer: Writer, batch: Dim, quad: Dim, rows: Sequence[tuple[Dim, str]]) -> None:
    """Call what `define_store` defined. The first row must be the least."""
    index = writer.shader.index
    writer.shader.line(
        f"finish({index(batch)}, {index(quad)}, {', '.join(f'{index(row)}, {sums}' for row, sums in rows)});"
    )


def _run(index: Sequence[Dim], axis: int, lanes: int) -> list[Index]:
    return [(*index[:axis], index[axis] * lanes + lane, *index[axis + 1 :]) for lane in range(lanes)]


def arguments(spans: Sequence[Bounds], run_axis: int | None = None, lanes: int = 4) -> list[Dim]:
    """The PARAMETERS as indices. The one at `run_axis` counts in runs."""
    return [
        dims.variable(name, *((low // lanes, high // lanes) if axis == run_axis else (low, high)))
        for axis, (name, (low, high)) in enumerate(zip(("batch", "row", "column"), spans, strict=True))
    ]
