"""Integer algebra for sizes and indices.

A `Dim` is an int or a polynomial over atoms: named sizes, bounded index variables, and quotients, remainders,
minima and maxima of other Dims. Arithmetic returns a canonical form, so `==` compares structure, and it uses the
atoms' bounds to cancel division. That is what makes a chain of reshapes and transposes cost nothing in a shader.
"""

from __future__ import annotations

import functools
import hashlib
import math
import operator
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, NamedTuple, TypeAlias, Union

import numpy as np

Dim: TypeAlias = Union[int, "Expr"]
Shape: TypeAlias = tuple[Dim, ...]
Monomial: TypeAlias = tuple["Atom", ...]
Bounds: TypeAlias = tuple[Dim, Dim]

# The greatest named size, length of an axis, and count of stored elements or bytes: shaders index with int32.
MAX_SIZE = 2**31 - 1

_cached = functools.lru_cache(maxsize=1 << 14, typed=True)
_by_key = operator.attrgetter("key")

# An expression may use a part many times, so as a tree it can be exponentially larger than it is in memory. Past
# these sizes, a key becomes a digest, text is abridged, and no proof looks inside.
_LONGEST_KEY = 256
_HEAVIEST_OPENED = 200


class UndecidedError(TypeError):
    """Code asked a question about sizes that the algebra cannot answer, without asking through `Guards`."""

    def __init__(self, complaint: str, dim: Dim) -> None:
        super().__init__(complaint)
        self.names = names(dim)


class Atom:
    """An indivisible factor. Atoms are interned, so identity is equality.

    `kind` is "name" (a size of at least 1), "variable" (`operands` are its inclusive bounds), "//", "%", "min"
    or "max". `least` and `most` bound it whatever the sizes are.
    """

    __slots__ = (
        "__weakref__",
        "depth",
        "key",
        "kind",
        "least",
        "most",
        "name",
        "names",
        "operands",
        "variables",
        "weight",
    )
    _interned: ClassVar[weakref.WeakValueDictionary[str, Atom]] = weakref.WeakValueDictionary()

    key: str
    kind: str
    name: str
    operands: tuple[Dim, ...]
    variables: frozenset[Atom]
    names: frozenset[str]
    least: float
    most: float
    weight: int
    depth: int

    @classmethod
    def make(cls, kind: str, name: str, *operands: Dim) -> Expr:
        key = f"{kind}{name!r}({','.join(x.key if isinstance(x, Expr) else str(x) for x in operands)})"
        if len(key) > _LONGEST_KEY:
            key = f"{kind}#{hashlib.blake2b(key.encode(), digest_size=16).hexdigest()}"
        atom = cls._interned.get(key)
        if atom is None:
            atom = cls()
            atom.key, atom.kind, atom.name, atom.operands = key, kind, name, operands
            atom.least, atom.most = _atom_interval(kind, *map(interval, operands))
            is_variable = kind == "variable"
            atom.variables = frozenset([atom]) if is_variable else frozenset().union(*map(variables, operands))
            atom.names = frozenset([name]) if kind == "name" else frozenset().union(*map(names, operands))
            atom.weight = 1 if is_variable else 1 + sum(map(weight, operands))
            atom.depth = 1 + max(map(depth, operands), default=0)
            atom = cls._interned.setdefault(key, atom)
        return Expr({(atom,): 1})

    def __repr__(self) -> str:
        if self.kind in ("name", "variable"):
            return self.name
        if self.weight > _HEAVIEST_OPENED:
            return f"f({', '.join(sorted(self.names))})"
        if self.kind in ("min", "max"):
            return f"{self.kind}{self.operands}"
        left, right = (f"({x})" if isinstance(x, Expr) and x.atom is None else x for x in self.operands)
        return f"({left} {self.kind} {right})"


class Expr:
    """A size or index that is not a plain integer. `<` and its kin give a `Condition` unless the bounds decide."""

    __slots__ = ("_body", "_hash", "terms")

    def __init__(self, terms: dict[Monomial, int], body: Expr | None = None) -> None:
        self.terms = terms
        self._body = body
        self._hash: int | None = None

    @property
    def body(self) -> Expr:
        """The expression without its constant term. Neighbouring indices share it, and so share cached results."""
        if self._body is None and () in self.terms:
            self._body = Expr({monomial: coefficient for monomial, coefficient in self.terms.items() if monomial})
        return self if self._body is None else self._body

    @property
    def atom(self) -> Atom | None:
        """The atom, if the expression is nothing more."""
        if len(self.terms) == 1:
            ((monomial, coefficient),) = self.terms.items()
            if coefficient == 1 and len(monomial) == 1:
                return monomial[0]
        return None

    @property
    def key(self) -> str:
        return "+".join(f"{c}*{'*'.join(map(_by_key, m))}" for m, c in self.ordered())

    def ordered(self) -> list[tuple[Monomial, int]]:
        """The terms in an order that depends on nothing but their value, the constant last."""
        return sorted(self.terms.items(), key=lambda term: (-len(term[0]), [atom.key for atom in term[0]]))

    def __hash__(self) -> int:
        if self._hash is None:
            constant = self.terms.get((), 0)
            self._hash = hash(self.body) + constant if constant else hash(frozenset(self.terms.items()))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.terms == other.terms

    def __repr__(self) -> str:
        parts = ["*".join(map(str, m if c == 1 and m else (c, *m))) for m, c in self.ordered()]
        return " + ".join(parts).replace("+ -", "- ").replace("- 1*", "- ")

    def __add__(self, other: Dim) -> Dim:
        if isinstance(other, Expr):
            return total((self, other))
        if not (number := operator.index(other)):
            return self
        body, constant = self.body, self.terms.get((), 0) + number
        return Expr({**body.terms, (): constant}, body) if constant else body

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, Expr):
            factor = operator.index(other)
            return self if factor == 1 else factor and Expr({m: c * factor for m, c in self.terms.items()})
        result: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                monomial = tuple(sorted(left + right, key=_by_key))
                result[monomial] = result.get(monomial, 0) + a * b
        return _from_terms(result)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _divide(self, other)[0]

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _divide(other, self)[0]

    def __mod__(self, other: Dim) -> Dim:
        return _divide(self, other)[1]

    def __rmod__(self, other: Dim) -> Dim:
        return _divide(other, self)[1]

    def __ge__(self, other: Dim) -> Truth:
        return nonnegative(self - other)

    def __gt__(self, other: Dim) -> Truth:
        return nonnegative(self - other - 1)

    def __le__(self, other: Dim) -> Truth:
        return nonnegative(other - self)

    def __lt__(self, other: Dim) -> Truth:
        return nonnegative(other - self - 1)

    def __bool__(self) -> bool:
        return bool(negation(equal(self, 0)))

    def __int__(self) -> int:
        raise UndecidedError(f"a fixed size is needed here, not {self}", self)


RELATIONS: dict[str, Callable[[Any, int], Any]] = {">=": operator.ge, "==": operator.eq, "!=": operator.ne}


class Condition(NamedTuple):
    """`value >= 0`, `value == 0` or `value != 0`, where that depends on the sizes."""

    value: Expr
    relation: str

    def __bool__(self) -> bool:
        raise UndecidedError(
            f"whether {self} depends on a named dimension, and a fixed size is needed here", self.value
        )

    def __repr__(self) -> str:
        return f"{self.value} {self.relation} 0"

    def holds(self, values: Mapping[Any, Any]) -> Any:
        return RELATIONS[self.relation](evaluate(self.value, values), 0)


Truth: TypeAlias = bool | Condition


def named(name: str) -> Expr:
    """A size that is known only when the graph runs. It is at least 1."""
    return Atom.make("name", name)


def variable(name: str, low: Dim, high: Dim) -> Dim:
    """An index that takes the values from `low` to `high` inclusive."""
    return low if low == high else Atom.make("variable", name, low, high)


def terms(dim: Dim) -> Mapping[Monomial, int]:
    return dim.terms if isinstance(dim, Expr) else {(): operator.index(dim)}


def term(monomial: Monomial, coefficient: int = 1) -> Dim:
    return _from_terms({monomial: coefficient})


def total(dims: Iterable[Dim]) -> Dim:
    result: dict[Monomial, int] = {}
    for dim in dims:
        for monomial, coefficient in terms(dim).items():
            result[monomial] = result.get(monomial, 0) + coefficient
    return _from_terms(result)


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def ceil_div(a: Dim, b: Dim) -> Dim:
    return (a + b - 1) // b


def minimum(a: Dim, b: Dim) -> Dim:
    return a if (a <= b) is True else b if (b <= a) is True else Atom.make("min", "", a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    return a if (a >= b) is True else b if (b >= a) is True else Atom.make("max", "", a, b)


def variables(dim: Dim) -> frozenset[Atom]:
    """The index variables that `dim` depends on."""
    return frozenset().union(*(atom.variables for monomial in terms(dim) for atom in monomial))


def names(dim: Dim) -> frozenset[str]:
    """The named sizes that `dim` depends on."""
    return frozenset().union(*(atom.names for monomial in terms(dim) for atom in monomial))


def depth(dim: Dim) -> int:
    """How deeply its divisions, minima and maxima nest."""
    return max((atom.depth for monomial in terms(dim) for atom in monomial), default=0)


def weight(dim: Dim) -> int:
    """Roughly how many operations it takes to compute."""
    return sum(atom.weight for monomial in terms(dim) for atom in monomial)


def split_constant(dim: Dim) -> tuple[Dim, int]:
    return (dim.body, dim.terms.get((), 0)) if isinstance(dim, Expr) else (0, operator.index(dim))


def alignment(dim: Dim) -> int:
    """The largest integer that is sure to divide `dim`; 0 for 0."""
    return math.gcd(*terms(dim).values())


@_cached
def by_index(dim: Dim) -> Mapping[Monomial, Dim]:
    """`dim` as a sum of products of indices, each with a coefficient that depends on sizes alone."""
    groups: dict[Monomial, dict[Monomial, int]] = {}
    for monomial, coefficient in terms(dim).items():
        indices = tuple(atom for atom in monomial if atom.variables)
        groups.setdefault(indices, {})[tuple(atom for atom in monomial if not atom.variables)] = coefficient
    return {indices: _from_terms(group) for indices, group in groups.items()}


def _from_terms(raw: dict[Monomial, int]) -> Dim:
    kept = {monomial: coefficient for monomial, coefficient in raw.items() if coefficient}
    if len(kept) > 1 or (kept and () not in kept):
        return Expr(kept)
    return kept.get((), 0)


# Evaluation


_NUMERIC: dict[str, Callable[[Any, Any], Any]] = {
    "//": operator.floordiv,
    "%": operator.mod,
    "min": lambda a, b: min(a, b) if type(a) is type(b) is int else np.minimum(a, b),
    "max": lambda a, b: max(a, b) if type(a) is type(b) is int else np.maximum(a, b),
}
OPERATIONS: dict[str, Callable[[Dim, Dim], Dim]] = {**_NUMERIC, "min": minimum, "max": maximum}


def evaluate(dim: Dim, values: Mapping[Any, Any], known: dict[Atom, Any] | None = None) -> Any:
    """The value, given sizes by name and variables by atom. Variables may be numpy arrays."""
    if not isinstance(dim, Expr):
        return dim
    known = {} if known is None else known
    result: Any = 0
    for monomial, coefficient in dim.terms.items():
        value: Any = coefficient
        for atom in monomial:
            if atom.kind == "name":
                value = value * values[atom.name]
            elif atom.kind == "variable":
                value = value * values[atom]
            else:
                if atom not in known:
                    known[atom] = _NUMERIC[atom.kind](*(evaluate(x, values, known) for x in atom.operands))
                value = value * known[atom]
        result = result + value
    return result


def concrete(shape: Shape, sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple([size if isinstance(size, int) else evaluate(size, sizes) for size in shape])


def substitute(dim: Dim, values: Mapping[Atom, Dim]) -> Dim:
    """`dim` with the given variables replaced, simplified again."""
    changed = {atom: value for atom, value in values.items() if not isinstance(value, Expr) or value.atom is not atom}
    variables = frozenset(changed)
    return rebuilt(dim, changed, lambda atom: not variables.isdisjoint(atom.variables))


def rebuilt(
    dim: Dim,
    known: dict[Atom, Dim],
    is_affected: Callable[[Atom], bool],
    operations: Mapping[str, Callable[[Dim, Dim], Dim]] = OPERATIONS,
) -> Dim:
    """`dim` with the `known` atoms replaced, and the affected ones made again by `operations`. It adds to `known`."""
    if not isinstance(dim, Expr):
        return dim

    def replaced(atom: Atom) -> Dim:
        if atom in known:
            return known[atom]
        if atom.kind not in operations or not is_affected(atom):
            return term((atom,))
        known[atom] = operations[atom.kind](*(rebuilt(x, known, is_affected, operations) for x in atom.operands))
        return known[atom]

    if (atom := dim.atom) is not None:
        return replaced(atom)
    return total(product(map(replaced, monomial)) * coefficient for monomial, coefficient in dim.terms.items())


# Bounds and comparisons


def interval(dim: Dim) -> tuple[float, float]:
    """Numbers, possibly infinite, that bound `dim` for all sizes and indices."""
    least: float = 0
    most: float = 0
    for monomial, coefficient in terms(dim).items():
        low: float = coefficient
        high: float = coefficient
        for atom in monomial:
            corners = [x * y if x and y else 0 for x in (low, high) for y in (atom.least, atom.most)]
            low, high = min(corners), max(corners)
        least, most = least + low, most + high
    return least, most


def magnitude(dim: Dim) -> int:
    """A bound on the absolute value of a size, given that every name is at most MAX_SIZE."""

    @functools.cache
    def of_atom(atom: Atom) -> int:
        return max(map(of_dim, atom.operands), default=MAX_SIZE)

    def of_dim(dim: Dim) -> int:
        return sum(abs(scale) * math.prod(map(of_atom, monomial)) for monomial, scale in terms(dim).items())

    return of_dim(dim)


def _atom_interval(kind: str, *operands: tuple[float, float]) -> tuple[float, float]:
    if kind == "name":
        return 1, math.inf
    (a_low, a_high), (b_low, b_high) = operands
    if kind == "variable":
        return a_low, b_high
    if kind == "%":
        return 0, min(b_high - 1, a_high if a_low >= 0 else math.inf)
    if kind == "//":
        corners = [a if math.isinf(a) else a // b for a in (a_low, a_high) for b in (max(b_low, 1), b_high)]
        return min(corners), max(corners)
    pick = min if kind == "min" else max
    return pick(a_low, b_low), pick(a_high, b_high)


@_cached
def bounds(dim: Dim) -> Bounds | None:
    """The least and greatest value over all indices, in terms of sizes; None if they cannot be told."""
    lows, highs = [], []
    for indices, coefficient in by_index(dim).items():
        low: Dim = 1
        high: Dim = 1
        for atom in indices:
            ends = _atom_bounds(atom)
            if ends is None or (len(indices) > 1 and atom.least < 0):
                return None
            # A loose lower bound may be negative where the atom never is, and two such would multiply wrongly.
            low, high = low * (maximum(ends[0], 0) if len(indices) > 1 else ends[0]), high * ends[1]
        if indices and not _never_negative(coefficient):
            if not _never_negative(-coefficient):
                return None
            low, high = high, low
        lows.append(coefficient * low)
        highs.append(coefficient * high)
    return total(lows), total(highs)


def _atom_bounds(atom: Atom) -> Bounds | None:
    a, b = atom.operands
    if atom.kind == "variable":
        return a, b
    if atom.kind == "%":
        return None if variables(b) else (0, b - 1)
    first, second = bounds(a), bounds(b)
    if first is None or second is None or (atom.kind == "//" and variables(b)):
        return None
    combine = OPERATIONS[atom.kind]
    return combine(first[0], second[0]), combine(first[1], second[1])


@_cached
def _never_negative(dim: Dim) -> bool:
    if interval(dim)[0] >= 0:
        return True
    if not isinstance(dim, Expr):
        return False
    if variables(dim):
        ends = bounds(dim)
        return ends is not None and _never_negative(ends[0])
    for monomial, coefficient in dim.terms.items():
        # A minimum is below both of its operands, and a maximum above both.
        is_bound = len(monomial) == 1 and monomial[0].kind == ("min" if coefficient < 0 else "max")
        if is_bound and weight(dim) <= _HEAVIEST_OPENED:
            rest = dim - term(monomial, coefficient)
            if any(_never_negative(rest + x * coefficient) for x in monomial[0].operands):
                return True
    if any(math.isinf(atom.least) for monomial in dim.terms for atom in monomial):
        return False
    # Count each atom from its least value: batch*seq - seq becomes b*s + b, which has no negative term.
    shifted = total(product(term((a,)) + int(a.least) for a in m) * c for m, c in dim.terms.items())
    return all(coefficient >= 0 for coefficient in terms(shifted).values())


@_cached
def nonnegative(dim: Dim) -> Truth:
    if not isinstance(dim, Expr):
        return dim >= 0
    if _never_negative(dim):
        return True
    if _never_negative(-dim - 1):
        return False
    # Dividing through gives neighbouring lanes, 4*i and 4*i + 1, the very same condition.
    step = alignment(split_constant(dim)[0])
    return Condition(Expr({m: c // step for m, c in dim.terms.items() if c // step}), ">=")


def equal(a: Dim, b: Dim) -> Truth:
    difference = a - b
    if not isinstance(difference, Expr):
        return bool(difference == 0)
    if _never_negative(difference - 1) or _never_negative(-difference - 1):
        return False
    return Condition(difference, "==")


def negation(truth: Truth) -> Truth:
    if not isinstance(truth, Condition):
        return not truth
    if truth.relation == ">=":
        return truth.value < 0
    return Condition(truth.value, "!=" if truth.relation == "==" else "==")


# Division


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """`a / b` if that is a polynomial with integer coefficients."""
    if not isinstance(b, Expr):
        return _from_terms({m: c // b for m, c in terms(a).items()}) if alignment(a) % b == 0 else None
    lead, lead_coefficient = b.ordered()[0]
    quotient: Dim = 0
    while isinstance(a, Expr):
        monomial, coefficient = a.ordered()[0]
        rest = list(monomial)
        for atom in lead:
            if atom not in rest:
                return None
            rest.remove(atom)
        if coefficient % lead_coefficient:
            return None
        part = term(tuple(rest), coefficient // lead_coefficient)
        quotient, a = quotient + part, a - part * b
    return quotient if a == 0 else None


def _take_multiples(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    """Some q and r with a = q*b + r, where q has the terms that `b` divides."""
    if not isinstance(b, Expr):
        quotient = _from_terms({m: c // b for m, c in terms(a).items() if not m or c % b == 0})
    else:
        parts = []
        for indices, coefficient in by_index(a).items():
            whole = exact_quotient(coefficient, b)
            if whole is None and len(b.terms) == 1:
                quotients = (exact_quotient(term(m, c), b) for m, c in terms(coefficient).items())
                whole = total(q for q in quotients if q is not None)
            elif whole is None:  # the last index of an axis is a multiple less one
                whole = exact_quotient(coefficient + 1, b)
            parts.append(0 if whole is None else whole * term(indices))
        quotient = total(parts)
    return quotient, a - quotient * b


def _within(dim: Dim, limit: Dim) -> bool:
    return _never_negative(dim) and _never_negative(limit - 1 - dim)


@_cached
def _divide(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    """Floor quotient and remainder. A divisor that is not a plain integer must be positive."""
    if not isinstance(b, Expr):
        b = operator.index(b)
        if not isinstance(a, Expr):
            return divmod(a, b)
        if b < 0:
            quotient, rest = _divide(-a, -b)
            return quotient, -rest
    whole, rest = _take_multiples(a, b)
    least = interval(rest)[0]
    for carry in (0, -1) if isinstance(b, Expr) or math.isinf(least) else (int(least) // b,):
        if _within(rest - b * carry, b):
            return whole + carry, rest - b * carry
    for factor in _common_factors(rest, b):
        # (4*i + 1) // 64 is i // 16: what stays below a common factor cannot reach the quotient.
        coarse, fine = _take_multiples(rest, factor)
        if _within(fine, factor) and (smaller := exact_quotient(b, factor)) is not None:
            quotient, remainder = _divide(coarse, smaller)
            return whole + quotient, remainder * factor + fine
    if not _never_negative(rest) and _never_negative(a):
        whole, rest = 0, a  # keeps the division unsigned
    body, constant = split_constant(rest)
    inner = body.atom if isinstance(body, Expr) else None
    if inner and inner.kind == "%" and not constant and (times := exact_quotient(inner.operands[1], b)) is not None:
        quotient, remainder = _divide(inner.operands[0], b)
        return whole + quotient % times, remainder
    if inner and inner.kind == "//":
        dividend, divisor = inner.operands
        return whole + (dividend + divisor * constant) // (divisor * b), Atom.make("%", "", rest, b)
    return whole + Atom.make("//", "", rest, b), Atom.make("%", "", rest, b)


def _common_factors(a: Dim, b: Dim) -> list[Dim]:
    coefficients = list(by_index(a).values())
    symbolic = [c for c in coefficients if isinstance(c, Expr) and c != b and _never_negative(c - 1)]
    numeric = {math.gcd(alignment(b), c) for m, c in terms(a).items() if m} - {1, b}
    return [*sorted(symbolic, key=lambda c: c.key), *sorted(numeric, reverse=True)]
