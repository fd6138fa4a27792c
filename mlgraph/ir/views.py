"""Index maps: how the elements of one tensor are found in another."""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, TypeAlias

from attrs import frozen

from mlgraph.ir import dims
from mlgraph.ir.dims import Condition, Dim, Expr, Shape, Truth

Index: TypeAlias = tuple[Dim, ...]

_cached = functools.lru_cache(maxsize=1 << 12)


@_cached
def axes(shape: Shape) -> Index:
    """One index variable for each axis. An axis of size 1 gets the constant 0."""
    return tuple(0 if size == 0 else dims.variable(f"i{axis}", 0, size - 1) for axis, size in enumerate(shape))


def binding(shape: Shape, index: Sequence[Any]) -> dict[Any, Any]:
    """What `substitute` and `evaluate` need to put `index` in the place of `axes(shape)`."""
    return {axis.atom: value for axis, value in zip(axes(shape), index, strict=True) if isinstance(axis, Expr)}


def flatten(index: Index, shape: Shape) -> Dim:
    """The row-major offset of an element."""
    bodies, constants = zip(*map(dims.split_constant, index), strict=True) if index else ((), ())
    return _flattened(bodies, shape) + _flattened(constants, shape)


@_cached
def _flattened(index: Index, shape: Shape) -> Dim:
    offset: Dim = 0
    for position, size in zip(index, shape, strict=True):
        offset = offset * size + position
    return recombine(offset)


@_cached
def unflatten(offset: Dim, shape: Shape) -> Index:
    index: list[Dim] = []
    for size in reversed(shape[1:]):
        index.append(offset % size)
        offset = offset // size
    return (offset if shape[0] != 1 else 0, *reversed(index)) if shape else ()


def interleave(kept: Sequence[Dim], reduced: Sequence[Dim], axes: Collection[int]) -> Index:
    """An index of a reduction's input, from one of its result and one along its `axes`."""
    sources = {False: iter(kept), True: iter(reduced)}
    return tuple(next(sources[axis in axes]) for axis in range(len(kept) + len(reduced)))


def recombine(dim: Dim) -> Dim:
    """Undo `unflatten` where a sum puts its pieces together again: x // n * n + x % n is x."""
    if not isinstance(dim, Expr):
        return dim
    # Neighbouring lanes differ only in the constant, so they share the work.
    body, constant = dims.split_constant(dim)
    return _recombined(body) + constant


@_cached
def _recombined(dim: Dim) -> Dim:
    while (shorter := _recombine_once(dim)) is not None:
        dim = shorter
    return dim


def _recombine_once(dim: Dim) -> Dim | None:
    parts = dims.by_index(dim)
    remainders = [(m[0], scale) for m, scale in parts.items() if len(m) == 1 and m[0].kind == "%"]
    for atom, scale in remainders:
        value, modulus = atom.operands
        quotient = value // modulus
        rest = dim - dims.term((atom,)) * scale
        carried = dims.by_index(quotient * modulus * scale)
        if all(parts.get(m) == coefficient for m, coefficient in carried.items() if m):
            return rest + (value - quotient * modulus) * scale
        for outer, outer_scale in remainders:
            if outer_scale == scale * modulus and quotient % outer.operands[1] == dims.term((outer,)):
                return rest - dims.term((outer,)) * outer_scale + value % (modulus * outer.operands[1]) * scale
    return None


@frozen(cache_hash=True)
class View:
    """For each element of a tensor of `shape`, its `index` in a tensor of shape `source`.

    Where one of the `valid` conditions fails there is no such element, and the index means nothing. A view that
    only rearranges has an `inverse`, the index in `shape` of each element of the source.
    """

    shape: Shape
    source: Shape
    index: Index
    valid: tuple[Truth, ...] = ()
    inverse: Index | None = None

    @staticmethod
    def of(shape: Shape, source: Shape, locate: Callable[..., Iterable[Dim]], *, padded: bool = False) -> View:
        """The view given by a function of the axes. If `padded`, the function may point outside the source."""
        index = tuple(locate(*axes(shape)))
        inside = [truth for i, size in zip(index, source, strict=True) for truth in (i >= 0, i < size) if padded]
        index = tuple(0 if size == 1 else i for i, size in zip(index, source, strict=True))
        return View(shape, source, index, undecided(inside))

    @staticmethod
    @_cached
    def reshape(source: Shape, shape: Shape) -> View:
        return View(shape, source, _regroup(shape, source), inverse=_regroup(source, shape))

    @staticmethod
    @_cached
    def transpose(source: Shape, order: tuple[int, ...]) -> View:
        shape = tuple(source[axis] for axis in order)
        index = tuple(axes(shape)[order.index(axis)] for axis in range(len(order)))
        return View(shape, source, index, inverse=tuple(axes(source)[axis] for axis in order))

    @staticmethod
    @_cached
    def broadcast(source: Shape, shape: Shape) -> View:
        added = len(shape) - len(source)
        view = View.of(shape, source, lambda *index: index[added:])
        if [size == 1 for size in (1,) * added + source] != [size == 1 for size in shape]:
            return view
        return View(shape, source, view.index, inverse=(0,) * added + axes(source))  # nothing is stretched

    @property
    def weight(self) -> int:
        """By how much it can multiply the size of an index expression."""
        return max([1, *map(dims.weight, self.index)])

    @property
    def is_identity(self) -> bool:
        return self.shape == self.source and self.index == axes(self.shape) and not self.valid

    @property
    def keeps_order(self) -> bool:
        """Whether this is a reshape: the same elements in the same row-major order."""
        same_count = not self.valid and dims.product(self.shape) == dims.product(self.source)
        return same_count and flatten(self.index, self.source) == flatten(axes(self.shape), self.shape)

    def at(self, index: Index) -> Index:
        return locate(self.index, self.shape, index)

    def valid_at(self, index: Index) -> tuple[Truth, ...]:
        if not self.valid or False in self.valid:
            return self.valid
        conditions = [truth for truth in self.valid if isinstance(truth, Condition)]
        values = locate(tuple(condition.value for condition in conditions), self.shape, index)
        return undecided(map(compared, values, (condition.relation for condition in conditions)))

    def inverted(self) -> View:
        assert self.inverse is not None
        return View(self.source, self.shape, self.inverse, inverse=self.index)

    def through(self, inner: View) -> View:
        """This view of a tensor that is itself the view `inner`, as one view of `inner`'s source."""
        return _compose(self, inner)


def locate(expressions: Index, shape: Shape, index: Index) -> Index:
    """Expressions over the axes of `shape`, taken at `index`.

    A kernel asks for many indices that differ only by constants. Along a linear axis, those just shift one result.
    """
    nearest, shifts = list(index), [0] * len(expressions)
    for axis, slopes in _slopes(expressions, shape):
        nearest[axis], constant = dims.split_constant(index[axis])
        for position, slope in slopes:
            shifts[position] += slope * constant
    return tuple(map(operator.add, _located(expressions, shape, tuple(nearest)), shifts))


@_cached
def _located(expressions: Index, shape: Shape, index: Index) -> Index:
    values = binding(shape, index)
    return tuple(recombine(dims.substitute(expression, values)) for expression in expressions)


@_cached
def _slopes(expressions: Index, shape: Shape) -> list[tuple[int, list[tuple[int, int]]]]:
    """Each axis that is only ever a term by itself, with the positions of its expressions and its factor in each."""
    slopes: dict[Any, list[tuple[int, int]]] = collections.defaultdict(list)
    entangled: set[Any] = set()
    for position, expression in enumerate(expressions):
        for monomial, factor in dims.terms(expression).items():
            if len(monomial) == 1 and monomial[0].kind == "variable":
                slopes[monomial[0]].append((position, factor))
            else:
                entangled.update(*(atom.variables for atom in monomial))
    return [(axis, slopes[atom]) for atom, axis in binding(shape, range(len(shape))).items() if atom not in entangled]


@_cached
def _compose(outer: View, inner: View) -> View:
    inverse = None
    if outer.inverse is not None and inner.inverse is not None:
        inverse = locate(outer.inverse, outer.source, inner.inverse)
    valid = undecided((*outer.valid, *inner.valid_at(outer.index)))
    return View(outer.shape, inner.source, inner.at(outer.index), valid, inverse)


def _regroup(shape: Shape, source: Shape) -> Index:
    """A reshape's index, worked out separately for each run of axes that has the same count on both sides."""
    index: list[Dim] = []
    start = 0
    for end in range(1, len(shape) + 1):
        count = dims.product(shape[start:end])
        stops = range(len(index) + 1, len(source) + 1)
        stop = next((stop for stop in stops if dims.product(source[len(index) : stop]) == count), None)
        if stop is not None:
            index += unflatten(flatten(axes(shape)[start:end], shape[start:end]), source[len(index) : stop])
            start = end
    return (*index, *unflatten(flatten(axes(shape)[start:], shape[start:]), source[len(index) :]))


def compared(value: Dim, relation: str) -> Truth:
    if relation == ">=":
        return dims.nonnegative(value)
    return dims.equal(value, 0) if relation == "==" else dims.negation(dims.equal(value, 0))


def undecided(truths: Iterable[Truth]) -> tuple[Truth, ...]:
    """The conditions that remain to be tested; just False if one can never hold."""
    remaining = tuple(dict.fromkeys(truth for truth in truths if truth is not True))
    return (False,) if any(truth is False for truth in remaining) else remaining
