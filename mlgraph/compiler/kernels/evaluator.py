"""Writes the code that computes a group's nodes at given indices."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from mlgraph.compiler.groups import Stored
from mlgraph.compiler.stencils import patches_of
from mlgraph.compiler.wgsl import fences, levels, scalar
from mlgraph.compiler.wgsl.buffers import Buffer
from mlgraph.compiler.wgsl.shader import Shader
from mlgraph.compiler.wgsl.types import value_type
from mlgraph.ir import build, dims, functions, nodes, reductions, views
from mlgraph.ir.dims import Dim, Truth
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.functions import GRADUAL
from mlgraph.ir.nodes import Node
from mlgraph.ir.views import Index
from mlgraph.program import STEP


class Evaluator:
    """Indices come several at a time, one for each lane of a thread, so that neighbouring loads can merge."""

    def __init__(
        self, shader: Shader, members: Collection[Node], stored: Mapping[Node, Stored], buffers: Mapping[Node, Buffer]
    ) -> None:
        self._shader, self._members, self._stored, self._buffers = shader, members, stored, buffers
        # Nodes that the kernel computes itself, with their value for each lane. Fusion has checked their indices.
        self.given: dict[Node, Sequence[str]] = {}
        # Nodes that it has left in workgroup memory, each with the function that reads them there.
        self.held: dict[Node, Callable[[Sequence[Index]], list[str]]] = {}
        self._fenced = fences.fenced(members)
        self._shares_loads = False

    @contextlib.contextmanager
    def sharing_loads(self) -> Iterator[None]:
        """Inside, whole vectors are loaded and no load is behind a branch, so that later indices can use it too."""
        self._shares_loads = True
        yield
        self._shares_loads = False

    def values(self, node: Node, indices: Sequence[Index]) -> list[str]:
        if node in self.given:
            return self._fence(node, self.given[node])
        if (key := (node, tuple(indices))) not in self._shader.known:
            self._shader.known[key] = self._fence(node, self._compute(node, indices))
        values: list[str] = self._shader.known[key]
        return values

    def _fence(self, node: Node, values: Sequence[str]) -> list[str]:
        return list(map(self._shader.fence, values) if node in self._fenced else values)

    def apply(self, function: str, source: DataType, result: DataType, *operands: str) -> str:
        if source.is_float and GRADUAL.get(function, function) in ("sub", "div"):
            operands = operands[0], self._shader.opaque(operands[1])
        text = scalar.apply(function, source, result, operands)
        return text if text in operands else self._shader.let(text, function)

    def _compute(self, node: Node, indices: Sequence[Index]) -> list[str]:
        shader = self._shader
        if node in self.held:
            return self.held[node](indices)
        if node not in self._members:
            stored = self._stored[node]
            offsets = [stored.offset(index) for index in indices]
            return self._buffers[stored.holder].load(offsets, whole_vectors=self._shares_loads)
        match node:
            case nodes.Fill():
                return [shader.literal(node.scalar)] * len(indices)
            case nodes.Step():
                return [shader.let(f"i32({shader.parameter(dims.named(STEP))})", "step")] * len(indices)
            case nodes.Iota():
                numbers = [shader.signed(views.locate((node.expression,), node.shape, i)[0]) for i in indices]
                return [shader.let(number, "iota") for number in numbers]
            case nodes.Map():
                read = self._factor if node.function == "mul" else self.values
                operands = zip(*(read(source, indices) for source in node.inputs), strict=True)
                return [self.apply(node.function, node.inputs[-1].dtype, node.dtype, *lane) for lane in operands]
            case nodes.Materialize() | nodes.Carry():
                return self.values(node.inputs[0], indices)
            case nodes.Reindex():
                return self._reindex(node, indices)
            case nodes.Concat():
                return self._concat(node, indices)
            case nodes.Gather():
                return self.values(node.inputs[0], self.look_up(node.lookup, node.inputs, node.shape, indices))
            case nodes.Reduce():
                steps = itertools.product(*(range(int(size)) for size in node.reduced_shape))
                return self.combined(node, indices, steps)
        raise AssertionError(f"{node} cannot be computed in line")

    def factors(self, node: Node, indices: Sequence[Index]) -> list[list[str]]:
        """Values whose product is the node's: a term of a product, and the scale of its quantised weights."""
        if node in self._members and node not in self.given:
            if isinstance(node, nodes.Reindex) and node.padding is None:
                return self.factors(node.inputs[0], [node.view.at(index) for index in indices])
            if (
                isinstance(node, nodes.Map)
                and node.function == "cast"
                and node.inputs[0].dtype is DataType.FLOAT16
                and node.dtype.is_float
            ):
                return self.factors(node.inputs[0], indices)
            if isinstance(node, nodes.Map) and node.function == "mul" and any(map(self._levels_of, node.inputs)):
                return [self._factor(source, indices) for source in node.inputs]
        return [self.values(node, indices)]

    def _factor(self, node: Node, indices: Sequence[Index]) -> list[str]:
        """`values`, for what is only multiplied. A driver might regroup a sum with the large numbers of `levels`."""
        if (found := self._levels_of(node)) is None:
            return self.values(node, indices)
        fields = [self._shader.known.get((levels.Field, value)) for value in self.values(found[0], indices)]
        if None in fields:
            return self.values(node, indices)
        zeros = ["0.0f"] * len(indices) if found[1] is None else self.values(found[1], indices)
        return [levels.steps_from(self._shader, *pair) for pair in zip(filter(None, fields), zeros, strict=True)]

    def _levels_of(self, node: Node) -> tuple[Node, Node | None] | None:
        """The small integers that the node has as floats, and the whole zero point that it takes from them, if any."""

        def is_level(x: Node) -> bool:
            is_cast = x in self._members and isinstance(x, nodes.Map) and x.function == "cast"
            return is_cast and x.dtype.is_float and x.inputs[0].dtype.bits <= 8

        if is_level(node):
            return node.inputs[0], None
        if node in self._members and isinstance(node, nodes.Map) and node.function == "sub":
            level, zero = node.inputs
            is_whole = isinstance(zero, nodes.Fill) and float(zero.scalar.value) in range(-256, 257)
            if is_level(level) and (is_whole or is_level(zero)):
                return level.inputs[0], zero
        return None

    def look_up(
        self, lookup: nodes.Lookup, inputs: Sequence[Node], shape: dims.Shape, indices: Sequence[Index]
    ) -> list[Index]:
        """Indices into `inputs[0]`, with the positions that end `inputs` loaded and clamped."""
        shader, positions = self._shader, iter(inputs[len(inputs) - lookup.count(None) :])
        columns: list[list[Dim]] = []
        for expression, size in zip(lookup, inputs[0].shape, strict=True):
            if expression is not None:
                columns.append([views.locate((expression,), shape, index)[0] for index in indices])
                continue
            clamp = f"u32(clamp({{}}, 0, {shader.signed(size - 1)}))"
            loaded = self.values(next(positions), indices)
            columns.append([shader.variable(clamp.format(value), "position", 0, size - 1) for value in loaded])
        return [tuple(column[lane] for column in columns) for lane in range(len(indices))]

    def _reindex(self, node: nodes.Reindex, indices: Sequence[Index]) -> list[str]:
        def inside(lanes: Sequence[Index]) -> list[str]:
            return self.values(node.inputs[0], [node.view.at(index) for index in lanes])

        if node.padding is None:
            return inside(indices)
        padding = self._shader.literal(node.padding)
        if not self._shares_loads:
            return self.masked(indices, node.view.valid_at, inside, padding)
        return [self._chosen(node.view.valid_at(i), x, padding) for i, x in zip(indices, inside(indices), strict=True)]

    def _chosen(self, truths: Sequence[Truth], value: str, otherwise: str) -> str:
        if not truths:
            return value
        shader = self._shader
        if (key := tuple(truths)) not in shader.known:
            tests = (shader.let(f"({shader.condition(truth)})", "inside") for truth in truths)
            shader.known[key] = shader.let(" & ".join(tests), "inside")
        return shader.let(f"select({otherwise}, {value}, {shader.known[key]})", "padded")

    def masked(
        self,
        indices: Sequence[Index],
        conditions: Callable[[Index], Sequence[Truth]],
        compute: Callable[[Sequence[Index]], list[str]],
        otherwise: str,
    ) -> list[str]:
        """`compute` for the lanes where their conditions hold. Lanes with the same conditions share a branch."""
        results: list[str] = []
        for truths, run in itertools.groupby(indices, lambda index: [t for t in conditions(index) if t is not True]):
            lanes = list(run)
            if any(truth is False for truth in truths):
                results += [otherwise] * len(lanes)
            elif not truths:
                results += compute(lanes)
            else:
                names = [self._shader.var(otherwise, "padded") for _ in lanes]
                with self._shader.only_if(*truths):
                    self.assign(names, compute(lanes))
                results += names
        return results

    def _concat(self, node: nodes.Concat, indices: Sequence[Index]) -> list[str]:
        ends = list(itertools.accumulate(part.shape[node.axis] for part in node.inputs))
        results: list[str] = []
        for truths, run in itertools.groupby(
            indices, lambda index: [*(index[node.axis] < end for end in ends[:-1]), True]
        ):
            lanes = list(run)

            def part_values(k: int, lanes: list[Index] = lanes) -> list[str]:
                start = ends[k] - node.inputs[k].shape[node.axis]
                return self.values(node.inputs[k], [build.replace(i, node.axis, i[node.axis] - start) for i in lanes])

            possible = [k for k, truth in enumerate(truths) if truth is not False]
            if truths[possible[0]] is True:
                results += part_values(possible[0])
                continue
            names = [self._shader.var(f"{value_type(node.dtype)}()", "joined") for _ in lanes]
            for k in self._shader.first_of(truths):
                self.assign(names, part_values(k))
            results += names
        return results

    def combined(
        self, node: nodes.Reduce, indices: Sequence[Index], steps: Iterable[Index], totals: Sequence[str] = ()
    ) -> list[str]:
        """The terms of a reduction at some `steps` along its axes, combined in order, after any earlier `totals`."""
        in_order = node.dtype.is_float and node.combiner in ("add", "mul") and not reductions.is_product(node)

        def combine(total: str, term: str) -> str:
            total = self._shader.fence(total) if in_order else total
            return self.apply(node.combiner, node.dtype, node.dtype, total, term)

        # Four steps are asked for at once, so that a row's neighbouring terms load as a vector. Windows are unaligned.
        remaining, count = iter(steps), len(indices)
        while some := list(itertools.islice(remaining, 1 if patches_of(node) else 4)):
            terms = self.values(
                node.inputs[0], [views.interleave(i, step, node.axes) for step in some for i in indices]
            )
            for own in (terms[first : first + count] for first in range(0, len(terms), count)):
                totals = list(map(combine, totals, own)) if totals else own
        return list(totals)

    def identity(self, combiner: nodes.Combiner, dtype: DataType) -> str:
        """The value that a running total starts from."""
        return self._shader.literal(nodes.Scalar.of(functions.identity(combiner, dtype), dtype))

    def accumulate(self, combiner: nodes.Combiner, dtype: DataType, total: str, term: str) -> None:
        """Combine a term into the variable `total`."""
        self._shader.line(f"{total} = {scalar.apply(combiner, dtype, dtype, (total, term))};")

    def assign(self, names: Sequence[str], values: Sequence[str]) -> None:
        for name, value in zip(names, values, strict=True):
            self._shader.line(f"{name} = {value};")
