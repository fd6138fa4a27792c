"""One call of a builder method, and the checks of its operands and arguments that operators share."""

from __future__ import annotations

import math
import numbers
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NoReturn, TypeVar, get_args

import numpy as np
from attrs import frozen

from mlgraph.ir import build, dims
from mlgraph.ir.dims import Dim, Expr, Shape, Truth
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Combiner, Input, Node
from mlgraph.ops.declare import MAX_BYTES, MAX_COUNT, MAX_EXTENDED_RANK, MAX_RANK, Takes

# The owner of an Input that stands for a result with no meaning. Its name says why.
UNDEFINED = object()

Choice = TypeVar("Choice", bound=str)


@frozen
class BuilderCall:
    """One call of a builder method. Its checks raise TypeError, naming the method and its label."""

    name: str
    label: str
    guards: Guards
    extended: bool

    @property
    def title(self) -> str:
        return f"{self.name} [{self.label}]" if self.label else self.name

    @property
    def least_size(self) -> int:
        return 0 if self.extended else 1

    def fail(self, complaint: str) -> NoReturn:
        raise TypeError(f"{self.title}: {complaint}")

    def require(self, truth: Truth, complaint: str) -> None:
        """Fail unless `truth` holds. One that depends on named sizes is checked whenever the graph runs."""
        if truth is not True:
            self.guards.require(truth, f"{self.title}: {complaint}")

    def undefined(self, complaint: str, dtype: DataType, shape: Shape) -> Node:
        """The result of a call that the specification accepts but gives no meaning. `build` refuses to compute it."""
        return Input(dtype, shape, (), f"{self.title}: {complaint}", UNDEFINED)

    # Operands

    def check_limits(self, argument: str, node: Node, takes: Takes) -> None:
        dtypes, max_rank = takes.dtypes, takes.max_rank
        if self.extended:
            dtypes = dtypes | takes.extended | ({DataType.FLOAT64} if DataType.FLOAT32 in dtypes else set())
            max_rank = MAX_EXTENDED_RANK if max_rank == MAX_RANK else max_rank
        if node.dtype not in dtypes:
            self.fail(f"{argument} is {node.dtype}, but must be {' or '.join(t for t in DataType if t in dtypes)}")
        if not takes.min_rank <= node.rank <= max_rank:
            ranks = max_rank if takes.min_rank == max_rank else f"{takes.min_rank} to {max_rank}"
            self.fail(f"{argument} has shape {list(node.shape)}, but its rank must be {ranks}")

    def check_size(self, argument: str, dtype: DataType, shape: Shape, *, is_stored: bool = False) -> None:
        """The specification's "check dimensions".

        An extended builder limits only the axes of a tensor that need not be stored, such as attention's scores.
        """

        def require(truth: Truth, rule: str) -> None:
            if truth is not True:  # spelling out a named shape is slow, and every call comes here
                self.require(truth, f"{argument} would be {dtype}{list(shape)}, but {rule}")

        max_rank = MAX_EXTENDED_RANK if self.extended else MAX_RANK
        require(len(shape) <= max_rank, f"the greatest rank is {max_rank}")
        for size in shape:
            require(size >= self.least_size, f"sizes must be at least {self.least_size}")
        if self.extended and not is_stored and 0 not in shape:
            for size in shape:
                require(size <= MAX_COUNT, f"an axis has at most {MAX_COUNT} elements")
            return
        count = dims.product(size for size in shape if size != 0)
        most = MAX_COUNT if dtype.bits <= 8 else MAX_BYTES // (dtype.bits // 8)
        require(count <= most, f"a tensor holds at most {MAX_BYTES} bytes and elements")

    def same_type(self, **operands: Node | None) -> DataType:
        """The data type that all the given operands share."""
        (first_name, first), *others = ((name, node) for name, node in operands.items() if node is not None)
        for name, node in others:
            if node.dtype is not first.dtype:
                advice = "convert one with cast()"
                if {first.dtype, node.dtype} == {DataType.INT32, DataType.INT64}:
                    advice += '; arg_max and arg_min give int32 unless output_data_type="int64"'
                self.fail(f"{first_name} is {first.dtype} but {name} is {node.dtype}: {advice}")
        return first.dtype

    def same_size(self, a: Dim, b: Dim, complaint: str) -> None:
        self.require(dims.equal(a, b), complaint)

    def has_shape(self, argument: str, node: Node, shape: Sequence[Dim]) -> None:
        complaint = f"{argument} has shape {list(node.shape)}, but must have {list(shape)}"
        self.require(node.rank == len(shape), complaint)
        for actual, wanted in zip(node.shape, shape, strict=True):
            self.same_size(actual, wanted, complaint)

    def shaped(self, argument: str, node: Node, shape: Sequence[Dim]) -> Node:
        """The operand, checked to have `shape`, and with its named sizes spelt that way."""
        self.has_shape(argument, node, shape)
        return build.broadcast(node, shape)

    def broadcast(self, **operands: Node) -> list[Node]:
        """The operands, broadcast to their common shape."""
        common = self.broadcast_shapes(**{name: node.shape for name, node in operands.items()})
        return [self.broadcast_to(name, node, common) for name, node in operands.items()]

    def broadcast_shapes(self, **shapes: Shape) -> Shape:
        common: Shape = ()
        for shape in shapes.values():
            common = build.common_shape([self._ones_fixed(common, shape), self._ones_fixed(shape, common)])
        for shape in shapes.values():
            if shape != common:
                listed = " and ".join(f"{name} {list(each)}" for name, each in shapes.items())
                self._check_stretch(shape, common, f"the shapes of {listed} do not broadcast")
        return common

    def broadcast_to(self, argument: str, node: Node, shape: Shape) -> Node:
        """The operand broadcast to `shape`, which does not stretch in return."""
        return node if node.shape == shape else build.broadcast(self.aligned(argument, node, shape), shape)

    def aligned(self, argument: str, node: Node, shape: Shape) -> Node:
        """The operand, checked and ready to be broadcast to `shape` by `mlgraph.ir.build`."""
        complaint = f"{argument} has shape {list(node.shape)}, which does not broadcast to {list(shape)}"
        return build.reshape(node, self._check_stretch(node.shape, shape, complaint))

    def _check_stretch(self, shape: Shape, target: Shape, complaint: str) -> Shape:
        self.require(len(shape) <= len(target), complaint)
        shape = self._ones_fixed(shape, target)
        for size, wanted in zip(reversed(shape), reversed(target), strict=False):
            if size != 1:
                self.same_size(size, wanted, complaint)
        return shape

    def _ones_fixed(self, shape: Shape, other: Shape) -> Shape:
        """`shape`, with 1 for each named size that is 1 in the sizes at hand and must stretch to meet `other`."""
        if self.guards.sizes is None:
            return shape
        facing = ((1,) * len(shape) + other)[len(other) :]
        return tuple(1 if self._stretches(size, wanted) else size for size, wanted in zip(shape, facing, strict=True))

    def _stretches(self, size: Dim, wanted: Dim) -> bool:
        """Whether `size` is 1 and `wanted` is not. A no needs no guard, since the two must then be equal."""
        guards = self.guards
        stretches = isinstance(size, Expr) and guards.hint(size) == 1 != guards.hint(wanted)
        return stretches and guards.equal(size, 1) and not guards.equal(wanted, 1)

    # Other arguments

    def integer(self, argument: str, value: object, least: int = 0, most: int = 2**32 - 1) -> int:
        if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
            self.fail(f"{argument} is {value!r}, but must be an integer from {least} to {most}")
        return int(value)

    def dim(self, argument: str, value: object, least: int = 0) -> Dim:
        """A size or offset, given as a `Size`."""
        if isinstance(value, str) and value:
            self.require(self.extended or not value.isdecimal(), f"{argument} is {value!r}: write it without quotes")
            value = dims.named(value)
        if not isinstance(value, Expr):
            return self.integer(argument, value, least)
        self.require(value >= least, f"{argument} is {value}, but must be at least {least}")
        return value

    def expression(self, argument: str, value: object) -> Dim:
        """An integer or an expression. Unlike a size, it may be negative or huge."""
        if not isinstance(value, Expr | numbers.Integral):
            self.fail(f"{argument} is {value!r}, but must be an integer or an expression")
        return value if isinstance(value, Expr) else int(value)

    def fixed(self, what: str, size: Dim) -> int:
        """A size that decides a rank, so that it cannot vary between runs."""
        if isinstance(size, Expr) and self.guards.sizes is None:
            self.fail(f"{what} is {size}, but must be a fixed size")
        return self.guards.fix(size)

    def flag(self, argument: str, value: object) -> bool:
        if not isinstance(value, numbers.Integral | np.bool_) or int(value) not in (0, 1):
            self.fail(f"{argument} is {value!r}, but must be True or False")
        return bool(value)

    def items(self, argument: str, values: object, length: int | None = None) -> list[Any]:
        is_unfit = isinstance(values, str | bytes | Mapping | set | frozenset) or getattr(values, "ndim", 1) != 1
        if is_unfit or not isinstance(values, Iterable):
            self.fail(f"{argument} is {values!r}, but must be a list")
        listed = list(values)
        if length is not None and len(listed) != length:
            self.fail(f"{argument} is {listed}, but must have {length} items")
        return listed

    def integers(self, argument: str, values: object, length: int | None = None, least: int = 0) -> tuple[int, ...]:
        listed = self.items(argument, values, length)
        return tuple(self.integer(f"{argument}[{i}]", value, least) for i, value in enumerate(listed))

    def dims(self, argument: str, values: object, length: int | None = None, least: int = 0) -> Shape:
        listed = self.items(argument, values, length)
        return tuple(self.dim(f"{argument}[{i}]", value, least) for i, value in enumerate(listed))

    def axis(self, argument: str, value: object, rank: int) -> int:
        axis = self.integer(argument, value)
        self.require(axis < rank, f"{argument} is {axis}, but must be less than the rank, {rank}")
        return axis

    def axes(self, argument: str, values: object, rank: int) -> tuple[int, ...]:
        axes = tuple(self.axis(f"{argument}[{i}]", value, rank) for i, value in enumerate(self.items(argument, values)))
        self.require(len(set(axes)) == len(axes), f"{argument} is {list(axes)}, which repeats an axis")
        return axes

    def choice(self, argument: str, value: Choice, choices: Collection[str]) -> Choice:
        if not isinstance(value, str) or value not in choices:
            self.fail(f"{argument} is {value!r}, but must be one of {', '.join(choices)}")
        return value

    def combiner(self, value: Combiner) -> Combiner:
        return self.choice("combiner", value, get_args(Combiner))

    def data_type(self, argument: str, value: object) -> DataType:
        """A data type's name, or a numpy type."""
        name = np.dtype(value).name if isinstance(value, type | np.dtype) else value
        names = [t.value for t in DataType if self.extended or t is not DataType.FLOAT64]
        return DataType(self.choice(argument, name, names))  # type: ignore[type-var, arg-type]

    def number(self, argument: str, value: object, dtype: DataType) -> int | float:
        """The specification's cast of an MLNumber: to the nearest value, ties to even. As an integer, NaN is 0."""
        if not isinstance(value, numbers.Real | np.bool_):
            self.fail(f"{argument} is {value!r}, but must be a number")
        plain: Any = value.item() if isinstance(value, np.generic) else value
        if not dtype.is_float:
            return 0 if plain != plain else round(min(max(plain, dtype.lowest), dtype.highest))
        if abs(plain) > sys.float_info.max:  # an integer too large to convert
            return math.inf if plain > 0 else -math.inf
        with np.errstate(over="ignore"):
            return float(dtype.numpy.type(plain))

    def coefficient(self, argument: str, value: object, dtype: DataType) -> int | float:
        """A finite number such as alpha or epsilon, cast to `dtype`.

        Other formats give float16 operators float32 coefficients, so an extended builder does not round those.
        """
        exact = self.number(argument, value, DataType.FLOAT64)
        self.require(math.isfinite(exact), f"{argument} is {value!r}, but must be finite")
        cast = self.number(argument, value, dtype.wide if self.extended and dtype.is_float else dtype)
        self.require(dtype.is_float or cast == exact, f"{argument} is {value!r}, which is not a value of {dtype}")
        return cast
