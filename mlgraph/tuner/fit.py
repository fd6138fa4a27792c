"""Fits the compiler's own model of a product's time to timings."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from mlgraph.compiler.schedule import matmul
from mlgraph.device_profiles import Costs
from mlgraph.ir.dtypes import Array
from mlgraph.target import Target

# The microseconds that each of some candidates took over a problem.
Timings: TypeAlias = Mapping[matmul.Schedule, float]

_STEPS = 12
# Only the order of a problem's candidates decides anything, so an error that they all share counts this much.
_SHARED_ERROR = 0.15
# How firmly a number is held to its old value, which it keeps if the timings say nothing of it.
_PRIOR = 0.03


class Survey(NamedTuple):
    problem: matmul.Problem
    timings: Timings


def fit(prior: Costs, surveys: Sequence[Survey], target_with: Callable[[Costs], Target]) -> Costs:
    """Least squares in the logarithms of times and costs, by Gauss-Newton steps. Fast candidates weigh most."""
    tiles, rates = zip(*prior.rates, strict=True)
    # The last is what any dispatch costs. All candidates pay it, so the compiler need not know it.
    start = np.array([*rates, *prior[1:], prior.dispatch / 2], np.float64)
    measured = [np.array(list(survey.timings.values())) for survey in surveys]
    weights = [(times.min() / times) ** 2 for times in measured]

    def costs_at(logs: Array) -> tuple[Costs, float]:
        *values, launch = (start * np.exp(logs)).tolist()
        return Costs(tuple(zip(tiles, values, strict=False)), *values[len(tiles) :]), launch

    def residuals(logs: Array) -> Array:
        costs, launch = costs_at(logs)
        target, parts = target_with(costs), [_PRIOR * logs]
        for (problem, timings), times, weight in zip(surveys, measured, weights, strict=True):
            errors = np.log((np.array(list(map(matmul.cost_model(problem, target), timings))) + launch) / times)
            parts.append(weight * (errors - (1 - _SHARED_ERROR) * np.average(errors, weights=weight**2)))
        return np.concatenate(parts)

    logs = np.zeros(start.size)
    for _ in range(_STEPS):
        errors = residuals(logs)
        slopes = np.stack([(residuals(logs + nudge) - errors) / 1e-4 for nudge in 1e-4 * np.eye(start.size)], 1)
        step = np.linalg.lstsq(slopes, -errors)[0]
        step /= max(np.abs(step).max(), 1)
        logs = min((logs + share * step for share in (0, 0.1, 0.4, 1)), key=lambda x: np.square(residuals(x)).sum())
    costs = costs_at(logs)[0]
    whole = tuple((tile, max(round(rate), 2)) for tile, rate in costs.rates)
    return Costs(whole, *(float(f"{value:.3g}") for value in costs[1:]))
