"""MLOperand: a value in a graph that is being built."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NoReturn, TypeAlias, Union

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from mlgraph.arrays import is_array
from mlgraph.ir import dims
from mlgraph.ir.dims import Dim, Expr, Shape
from mlgraph.ir.dtypes import Array
from mlgraph.ir.nodes import Node
from mlgraph.provenance import Provenance
from mlgraph.spelling import EitherSpelling
from mlgraph.subscripts import subscript

Other: TypeAlias = Union["MLOperand", int, float, Array]
Axes: TypeAlias = int | Sequence[int] | None

_PARAMETER = Provenance("parameter", {})


class MLOperand(EitherSpelling):
    """The result of a builder method.

    Python's operators are sugar for builder methods. The other side may be a number, which takes this operand's
    data type, or an array. `==` keeps its usual meaning, so that operands can be keys: use `builder.equal`.

    Indexing, `len`, iteration, `T`, `mT` and the methods below are [as in numpy](operands.md), negative axes included.
    """

    __array_ufunc__ = None  # so that `array + operand` comes here
    __contains__ = None  # or `in` would iterate, and find nothing

    def __init__(
        self,
        builder: Any,
        node: Node,
        provenance: Provenance = _PARAMETER,
        *,
        inputs: frozenset[str] = frozenset(),
    ) -> None:
        self._builder = builder
        self._node = node
        self._provenance = provenance
        self._inputs = inputs  # what it was made from, even where lowering found that their values do not matter

    @property
    def data_type(self) -> str:
        return self._node.dtype.value

    @property
    def shape(self) -> Shape:
        """Integers, and expressions where a size depends on named dimensions."""
        return self._node.shape

    @property
    def rank(self) -> int:
        return self._node.rank

    @property
    def builder(self) -> Any:
        """The MLGraphBuilder that made the operand."""
        return self._builder

    @property
    def provenance(self) -> Provenance:
        """The call that made the operand."""
        return self._provenance

    @property
    def _is_source(self) -> bool:
        return self._provenance.operator in ("input", "constant")

    def __repr__(self) -> str:
        return f"MLOperand({self.data_type}{list(self.shape)})"

    def __bool__(self) -> bool:
        raise TypeError("an operand has no value until its graph runs: choose with builder.where, not with `if`")

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError(
            f"{self!r} has no values until its graph runs: make it an output with builder.build({{'y': operand}}), "
            "then read context.compute(graph, inputs)['y']"
        )

    def __array_function__(self, *_: object) -> NoReturn:
        self.__array__()

    # As in numpy

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._node.dtype.numpy

    @property
    def ndim(self) -> int:
        return self.rank

    @property
    def size(self) -> Dim:
        """The number of elements."""
        return dims.product(self.shape)

    @property
    def T(self) -> MLOperand:
        return self.transpose()

    @property
    def mT(self) -> MLOperand:
        return self.swapaxes(-1, -2)

    def __getitem__(self, key: Any) -> MLOperand:
        result: MLOperand = subscript(self, key)
        return result

    def __len__(self) -> int:
        if not self.shape or isinstance(self.shape[0], Expr):
            raise TypeError(f"{self!r} has no fixed length, so it has no len() and cannot be iterated over")
        return self.shape[0]

    def __iter__(self) -> Iterator[MLOperand]:
        return map(self.__getitem__, range(len(self)))

    def astype(self, dtype: Any) -> MLOperand:
        """`cast`, to a data type's name or a numpy type."""
        return self._method("cast", dtype)

    def reshape(self, *shape: Any) -> MLOperand:
        """Sizes or a list of them. One may be -1, which stands for what the others leave."""
        sizes = [dims.named(size) if isinstance(size, str) else size for size in _listed(shape)]
        if sizes.count(-1) > 1:
            raise TypeError(f"reshape: only one size may be -1, but the shape is {sizes}")
        if -1 in sizes:
            known = dims.product(
                self._builder._call("reshape", "").dims("shape", [n for n in sizes if n != -1], least=1)
            )
            exact = dims.exact_quotient(self.size, known)
            sizes[sizes.index(-1)] = self.size // known if exact is None else exact
        return self._method("reshape", sizes)

    def flatten(self) -> MLOperand:
        """The elements along one axis."""
        return self.reshape(self.size)

    def ravel(self) -> MLOperand:
        """The same as `flatten`."""
        return self.flatten()

    def squeeze(self, axis: Axes = None) -> MLOperand:
        """Drop axes of size 1: those given, or else all of them, which needs a shape with no named size."""
        if axis is None and not self._node.is_static:
            raise TypeError(f"squeeze: a named size of {self!r} may or may not be 1, so give the axis")
        dropped = [k for k, size in enumerate(self.shape) if size == 1] if axis is None else self._axes(axis)
        return self.reshape([size for k, size in enumerate(self.shape) if k not in dropped])

    def transpose(self, *axes: Any) -> MLOperand:
        """Put the axes in the given order, or else reverse it."""
        order = None if not axes or axes[0] is None else self._axes(_listed(axes))
        return self._method("transpose", permutation=order)

    def swapaxes(self, axis1: int, axis2: int) -> MLOperand:
        """Exchange two axes."""
        first, second = normalize_axis_index(axis1, self.rank), normalize_axis_index(axis2, self.rank)
        return self.transpose([{first: second, second: first}.get(axis, axis) for axis in range(self.rank)])

    def clip(self, min: float | None = None, max: float | None = None) -> MLOperand:
        """`clamp` between two numbers."""
        return self._method("clamp", min_value=min, max_value=max)

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> MLOperand:
        """`reduce_sum`. Integers of fewer than 32 bits, such as truth values, are summed in 32."""
        return self._widened()._reduce("reduce_sum", axis, keepdims)

    def prod(self, axis: Axes = None, *, keepdims: bool = False) -> MLOperand:
        """`reduce_product`, with the data types of `sum`."""
        return self._widened()._reduce("reduce_product", axis, keepdims)

    def cumsum(self, axis: int | None = None) -> MLOperand:
        """`cumulative_sum`, with the data types of `sum`. With no axis, it runs over the flattened operand."""
        line, axis = self._widened()._line(axis)
        return line._method("cumulative_sum", axis)

    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> MLOperand:
        """`reduce_mean`. That of integers is float32."""
        return self._floats()._reduce("reduce_mean", axis, keepdims)

    def var(self, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> MLOperand:
        """The sum of squared deviations from the mean, over the count less `ddof`. That of integers is float32."""
        return self._variance(axis, ddof, keepdims)._like_mean_of(self)

    def std(self, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> MLOperand:
        """The square root of `var`."""
        return self._variance(axis, ddof, keepdims)._method("sqrt")._like_mean_of(self)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> MLOperand:
        """`reduce_max`."""
        return self._reduce("reduce_max", axis, keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> MLOperand:
        """`reduce_min`."""
        return self._reduce("reduce_min", axis, keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> MLOperand:
        """`arg_max`, as int64. With no axis, the position is in the flattened operand."""
        return self._arg("arg_max", axis, keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> MLOperand:
        """`arg_min`, as int64. With no axis, the position is in the flattened operand."""
        return self._arg("arg_min", axis, keepdims)

    def any(self, axis: Axes = None, *, keepdims: bool = False) -> MLOperand:
        """Whether some element is not 0, as uint8."""
        return self._call("not_equal", self, 0).max(axis, keepdims=keepdims)

    def all(self, axis: Axes = None, *, keepdims: bool = False) -> MLOperand:
        """Whether no element is 0, as uint8."""
        return ~self._call("equal", self, 0).max(axis, keepdims=keepdims)

    def _axes(self, axis: Axes) -> Sequence[int]:
        return range(self.rank) if axis is None else normalize_axis_tuple(axis, self.rank)

    def _line(self, axis: int | None) -> tuple[MLOperand, int]:
        return (self.flatten(), 0) if axis is None else (self, normalize_axis_index(axis, self.rank))

    def _reduce(self, method: str, axis: Axes, keepdims: bool) -> MLOperand:
        return self._method(method, axes=self._axes(axis), keep_dimensions=keepdims)

    def _arg(self, method: str, axis: int | None, keepdims: bool) -> MLOperand:
        line, along = self._line(axis)
        found = line._method(method, along, keep_dimensions=keepdims, output_data_type="int64")
        return found.reshape([1] * self.rank) if keepdims and axis is None else found

    def _variance(self, axis: Axes, ddof: int, keepdims: bool) -> MLOperand:
        """In at least float32, since the squares of float16 soon overflow."""
        x = self._as(self._floats()._node.dtype.wide)
        count = dims.maximum(dims.product(self.shape[k] for k in self._axes(axis)) - ddof, 0)
        divisor = self._builder.ext.sizes([count], data_type=x.data_type)[0] if isinstance(count, Expr) else count
        return (x - x.mean(axis, keepdims=True))._reduce("reduce_sum_square", axis, keepdims) / divisor

    def _like_mean_of(self, source: MLOperand) -> MLOperand:
        return self._as(source.data_type) if source._node.dtype.is_float else self

    def _widened(self) -> MLOperand:
        return self if self._node.dtype.is_float else self._as(self._node.dtype.wide)

    def _floats(self) -> MLOperand:
        return self if self._node.dtype.is_float else self._as("float32")

    def _as(self, data_type: str) -> MLOperand:
        return self if data_type == self.data_type else self.astype(str(data_type))

    def _method(self, method: str, *arguments: Any, **options: Any) -> MLOperand:
        result: MLOperand = getattr(self._builder, method)(self, *arguments, **options)
        return result

    # Python's operators

    def _call(self, method: str, *sides: Other) -> MLOperand:
        result: MLOperand = getattr(self._builder, method)(*(self._operand(method, side) for side in sides))
        return result

    def _operand(self, method: str, side: Other) -> Any:
        if isinstance(side, MLOperand):
            return side
        if not isinstance(side, int | float | np.integer | np.floating):
            return self._builder.constant(side) if is_array(side) else side
        dtype = self._node.dtype
        number = side.item() if isinstance(side, np.number) else side
        if not dtype.is_float and not (dtype.lowest <= number <= dtype.highest and number == int(number)):
            raise TypeError(f"{method}: {side} is not a value of {dtype}; cast() the operand first")
        return self._builder.constant(self.data_type, side)

    def __add__(self, other: Other) -> MLOperand:
        return self._call("add", self, other)

    def __radd__(self, other: Other) -> MLOperand:  # type: ignore[misc]
        return self._call("add", other, self)

    def __sub__(self, other: Other) -> MLOperand:
        return self._call("sub", self, other)

    def __rsub__(self, other: Other) -> MLOperand:  # type: ignore[misc]
        return self._call("sub", other, self)

    def __mul__(self, other: Other) -> MLOperand:
        return self._call("mul", self, other)

    def __rmul__(self, other: Other) -> MLOperand:  # type: ignore[misc]
        return self._call("mul", other, self)

    def __truediv__(self, other: Other) -> MLOperand:
        return self._call("div", self, other)

    def __rtruediv__(self, other: Other) -> MLOperand:  # type: ignore[misc]
        return self._call("div", other, self)

    def __pow__(self, other: Other) -> MLOperand:
        return self._call("pow", self, other)

    def __rpow__(self, other: Other) -> MLOperand:  # type: ignore[misc]
        return self._call("pow", other, self)

    def __matmul__(self, other: Other) -> MLOperand:
        return self._call("matmul", self, other)

    def __rmatmul__(self, other: Other) -> MLOperand:
        return self._call("matmul", other, self)

    def __and__(self, other: Other) -> MLOperand:
        return self._call("logical_and", self, other)

    def __rand__(self, other: Other) -> MLOperand:
        return self._call("logical_and", other, self)

    def __or__(self, other: Other) -> MLOperand:
        return self._call("logical_or", self, other)

    def __ror__(self, other: Other) -> MLOperand:
        return self._call("logical_or", other, self)

    def __xor__(self, other: Other) -> MLOperand:
        return self._call("logical_xor", self, other)

    def __rxor__(self, other: Other) -> MLOperand:
        return self._call("logical_xor", other, self)

    def __lt__(self, other: Other) -> MLOperand:  # type: ignore[misc]
        return self._call("lesser", self, other)

    def __le__(self, other: Other) -> MLOperand:  # type: ignore[misc]
        return self._call("lesser_or_equal", self, other)

    def __gt__(self, other: Other) -> MLOperand:  # type: ignore[misc]
        return self._call("greater", self, other)

    def __ge__(self, other: Other) -> MLOperand:  # type: ignore[misc]
        return self._call("greater_or_equal", self, other)

    def __neg__(self) -> MLOperand:
        return self._call("neg", self)

    def __abs__(self) -> MLOperand:
        return self._call("abs", self)

    def __invert__(self) -> MLOperand:
        return self._call("logical_not", self)


def _listed(arguments: Sequence[Any]) -> Sequence[Any]:
    """numpy takes sizes and axes either one by one or as a list."""
    is_list = len(arguments) == 1 and (isinstance(arguments[0], list | tuple | range) or np.ndim(arguments[0]) == 1)
    return list(arguments[0] if is_list else arguments)
