"""What a graph assumes of its named sizes."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from mlgraph.ir import dims
from mlgraph.ir.compiled import Formulas, compiled
from mlgraph.ir.dims import Condition, Dim, Expr, Truth


class Guards:
    """The conditions on named sizes under which some piece of work stays valid.

    `require` records a constraint: sizes that break it are an error. `decide` records a guard: a choice made from
    the `sizes` at hand, which other sizes may need made again. With no sizes at hand, nothing can be decided.
    """

    def __init__(self, sizes: Mapping[str, int] | None = None, conditions: Mapping[Condition, str] = {}) -> None:
        self.sizes = sizes  # not copied: whoever names another dimension adds its size
        # Each with the complaint for sizes that break it.
        self.conditions = dict(conditions)
        self._compiled: tuple[int, list[Callable[[Any, int], Any]], Formulas] | None = None

    def require(self, truth: Truth, complaint: str) -> None:
        """Raise TypeError(complaint) unless `truth` holds: now if that can be told, or else when the graph runs."""
        if isinstance(truth, Condition):
            if self.sizes is not None and not truth.holds(self.sizes):
                raise TypeError(_with_sizes(complaint, truth, self.sizes))
            self.conditions.setdefault(truth, complaint)
        elif not truth:
            raise TypeError(complaint)

    def decide(self, truth: Truth) -> bool:
        """Whether `truth` holds for the sizes at hand. From now on, the answer is assumed."""
        if not isinstance(truth, Condition) or self.sizes is None:
            return bool(truth)
        answer = bool(truth.holds(self.sizes))
        assumed = truth if answer else dims.negation(truth)
        self.require(assumed, f"the graph was built for sizes with {assumed}")
        return answer

    def expect(self, truth: Truth) -> bool:
        """`decide`, for what holds for all but extreme sizes. With no sizes at hand, it is required."""
        if isinstance(truth, Condition) and (self.sizes is None or truth.holds(self.sizes)):
            self.require(truth, f"the graph was built for sizes with {truth}")
            return True
        return self.decide(truth)

    def equal(self, a: Dim, b: Dim) -> bool:
        return self.decide(dims.equal(a, b))

    def hint(self, dim: Dim) -> int:
        """The value for the sizes at hand, assuming nothing: for choices that are right at any size."""
        return int(dim if self.sizes is None else dims.evaluate(dim, self.sizes))

    def fix(self, dim: Dim) -> int:
        """The value for the sizes at hand. From now on, it is assumed."""
        value = self.hint(dim)
        self.equal(dim, value)
        return value

    def fix_all(self) -> None:
        for name in self.sizes or ():
            self.fix(dims.named(name))

    def bucket(self, dim: Dim, limits: Sequence[int]) -> int:
        """A fixed size as it is; for a named one, the first of `limits` that holds it, or else the last."""
        if not isinstance(dim, Expr):
            return dim
        return next((limit for limit in limits[:-1] if self.decide(dim <= limit)), limits[-1])

    def hold(self, sizes: Mapping[str, int]) -> bool:
        if self._compiled is None or self._compiled[0] != len(self.conditions):
            needed = _strictest(self.conditions)
            tests = [dims.RELATIONS[condition.relation] for condition in needed]
            self._compiled = len(self.conditions), tests, compiled(condition.value for condition in needed)
        _, tests, formulas = self._compiled
        try:
            return all(map(operator.call, tests, formulas(sizes), itertools.repeat(0)))
        except ZeroDivisionError:  # that a divisor is positive is a condition too
            return False

    def enforce(self, sizes: Mapping[str, int]) -> None:
        if not self.hold(sizes):
            broken = next(condition for condition in self.conditions if not condition.holds(sizes))
            raise TypeError(_with_sizes(self.conditions[broken], broken, sizes))

    def names(self) -> set[str]:
        return {name for condition in self.conditions for name in dims.names(condition.value)}


def _strictest(conditions: Collection[Condition]) -> list[Condition]:
    """Most are bounds on a few expressions, and the tightest on each implies the rest."""
    bounds = sorted((x for x in conditions if x.relation == ">="), key=lambda x: -dims.split_constant(x.value)[1])
    tightest = {dims.split_constant(x.value)[0]: x for x in bounds}
    return [*tightest.values(), *(x for x in conditions if x.relation != ">=")]


def _with_sizes(complaint: str, condition: Condition, sizes: Mapping[str, int]) -> str:
    values = ", ".join(f"{name} = {sizes[name]}" for name in sorted(dims.names(condition.value)))
    return f"{complaint} (with {values})"
