"""Finds a profile one part at a time: the cores, the registers, the costs of products, and attention's tiles."""

from __future__ import annotations

import bisect
import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, TypeAlias

from mlgraph.builder import MLGraphBuilder
from mlgraph.compiler.schedule import matmul
from mlgraph.device_profiles import FAMILIES, Costs, ProductTile, Profile, Rates
from mlgraph.ir.guards import Guards
from mlgraph.operand import MLOperand
from mlgraph.target import Target
from mlgraph.tuner import probes
from mlgraph.tuner.bench import Bench, Case
from mlgraph.tuner.fit import Survey, fit
from mlgraph.tuner.probes import Probe

# Is told what the tuner is doing, and the share of its work that is done.
Progress: TypeAlias = Callable[[str, float], object]
_Table: TypeAlias = Literal["products", "matrix_products"]

# A smaller gain may be noise.
LEAST_GAIN = 1.03
_MAX_CORES = 512
# No core is slower than this many operations a second. A count that said so would make submissions too long.
_SLOWEST_CORE = 2e10
# A tile that takes this many times the best on a large product is tried no further. It probably spills.
_HOPELESS = 2.5
_DEPTH = 512
_FITTED = FAMILIES["nvidia"]


class Budget:
    """Shares out the time. A stage that ends early leaves the rest of its share to the next."""

    def __init__(self, seconds: float, on_progress: Progress) -> None:
        self._start, self.seconds, self._on_progress = time.monotonic(), seconds, on_progress
        self._done = 0.0

    def tell(self, activity: str) -> None:
        self._on_progress(activity, self._done)

    def batches(self, activity: str, until: float, listed: Sequence[Probe], size: int) -> Iterator[Sequence[Probe]]:
        """Some probes at a time: the first few, and more while less than the share `until` of the time is spent."""
        begun = self._done
        for first in range(0, len(listed), size):
            spent = (time.monotonic() - self._start) / self.seconds
            if first and spent > until:
                break
            self._done = min(max(begun + (until - begun) * first / len(listed), spent), until)
            self.tell(activity)
            yield listed[first : first + size]
        self._done = until


def measure_cores(bench: Bench, profile: Profile) -> tuple[int, float]:
    """The number of cores, and the operations a second of them all.

    A product's time is level while each workgroup has a core to itself, and steps up when two must share one.
    """
    # With the most threads and few registers, one workgroup keeps a core busy and spills nowhere.
    tile = (64, 64, 16, 4, 4)
    alone = _with_only(profile._replace(cores=_MAX_CORES), "products", tile, 1)

    def product(builder: MLGraphBuilder) -> MLOperand:
        left = builder.input("left", data_type="float32", shape=["rows", _DEPTH])
        return left @ builder.input("right", data_type="float32", shape=[_DEPTH, tile[1]])

    case = Case(product)

    def seconds(workgroups: int) -> float:
        return bench.seconds_on_zeros(case, alone, {"rows": workgroups * tile[0]})

    def is_shared(workgroups: int) -> bool:
        """By the best of two timings of each, since a disturbance only ever adds time."""
        pairs = [(seconds(1), seconds(workgroups)) for _ in range(2)]
        return min(many for _, many in pairs) > 1.2 * min(one for one, _ in pairs)

    beyond = next((count for count in (2**k for k in range(1, 10)) if is_shared(count)), _MAX_CORES)
    cores = beyond // 2 + bisect.bisect(range(beyond // 2 + 1, beyond), False, key=is_shared)
    speed = 4 * cores * 2 * tile[0] * tile[1] * _DEPTH / seconds(4 * cores)
    return max(min(cores, int(speed / _SLOWEST_CORE)), 1), speed


def compare(bench: Bench, batches: Iterator[Sequence[Probe]], profiles: Sequence[Profile]) -> Profile:
    """The fastest profile on the probes that tell them apart. The first stays unless it is clearly beaten."""
    rows: list[list[float]] = []
    for batch in batches:
        rows += bench.seconds({probe: profiles for probe in batch if bench.differ(probe, profiles)}).values()
    if not (rows := [row for row in rows if min(row) < math.inf]):
        return profiles[0]
    scores = [math.exp(sum(map(math.log, column)) / len(rows)) for column in zip(*rows, strict=True)]
    return profiles[scores.index(min(scores))] if scores[0] > LEAST_GAIN * min(scores) else profiles[0]


def register_variants(profile: Profile) -> list[Profile]:
    """Each family's budget with each kernel of attention, the profile's own first."""
    budgets = dict.fromkeys(x.registers for x in (profile, *FAMILIES.values()))
    kernels = dict.fromkeys((x.slices_attention, x.attention_tiles) for x in (profile, *FAMILIES.values()))
    return [
        profile._replace(registers=registers, slices_attention=is_sliced, attention_tiles=tiles)
        for registers, (is_sliced, tiles) in itertools.product(budgets, kernels)
    ]


def attention_variants(bench: Bench, profile: Profile, probe: Probe) -> list[Profile]:
    """The tiles that are right on `probe`, also less one or the first few. The last serves the largest heads."""
    tiles = profile.attention_tiles
    seconds = bench.seconds({probe: [profile._replace(attention_tiles=(tile,)) for tile in tiles]})[probe]
    right = tuple(tile for tile, time in zip(tiles, seconds, strict=True) if time < math.inf)
    fewer = [kept for k in range(len(right) - 1) for kept in (right[:k] + right[k + 1 :], right[k + 1 :])]
    return [profile._replace(attention_tiles=kept) for kept in dict.fromkeys([right, *fewer])]


def block_variants(bench: Bench, profile: Profile, probe: Probe) -> list[Profile]:
    """With and without the tiles for quantised blocks that are right on `probe`. Some GPUs only emulate their dots."""
    tiles = _rescaled(_FITTED.block_rates, _FITTED.products, profile.products)
    # At such a rate, a tile is sure to be chosen.
    seconds = bench.seconds({probe: [profile._replace(block_rates=((tile, 1 << 40),)) for tile, _ in tiles]})[probe]
    right = tuple(each for each, taken in zip(tiles, seconds, strict=True) if taken < math.inf)
    matrix_rates = _rescaled(_FITTED.matrix_block_rates, _FITTED.matrix_products, profile.matrix_products)
    return [profile._replace(block_rates=rates, matrix_block_rates=matrix_rates) for rates in ((), right)]


def _rescaled(rates: Rates, old: Costs, new: Costs) -> Rates:
    """Each rate changes as did the best of those tiles whose threads hold as many sums."""

    def best(costs: Costs, tile: ProductTile) -> int:
        alike = [rate for other, rate in costs.rates if math.prod(other[3:]) == math.prod(tile[3:])]
        return max(alike or [min(rate for _, rate in costs.rates)])

    return tuple((tile, max(rate * best(new, tile) // best(old, tile), 1)) for tile, rate in rates)


def fit_products(bench: Bench, batches: Iterator[Sequence[Probe]], profile: Profile, table: _Table) -> Profile:
    """Times every family's tiles, each with the splits that look best for it by what has been fitted so far."""
    own: Costs = getattr(profile, table)
    typical = sorted(rate for _, rate in own.rates)[len(own.rates) // 2]
    every = {tile: typical for family in FAMILIES.values() for tile, _ in getattr(family, table).rates}
    prior = costs = own._replace(rates=tuple((every | dict(own.rates)).items()))
    surveys: list[Survey] = []
    wrong: set[ProductTile] = set()
    # For each tile that has been timed, the least of its times over the best.
    lags: dict[ProductTile, float] = {}

    def target_with(costs: Costs) -> Target:
        return bench.target(_with(profile, table, costs))

    for batch in batches:
        tiles = [tile for tile, _ in costs.rates if tile not in wrong and lags.get(tile, 1) < _HOPELESS]
        found = {probe: _candidates(bench, probe, _with(profile, table, costs), table, tiles) for probe in batch}
        only = functools.partial(_with_only, profile, table)
        trials = {probe: [only(tile, x.splits) for x, tile in own.items()] for probe, (_, own) in found.items() if own}
        for probe, seconds in bench.seconds(trials).items():
            problem, candidates = found[probe]
            timings = {x: 1e6 * time for x, time in zip(candidates, seconds, strict=True) if time < math.inf}
            wrong |= {tile for x, tile in candidates.items() if x not in timings}
            for x, taken in timings.items():
                lags[candidates[x]] = min(lags.get(candidates[x], math.inf), taken / min(timings.values()))
            if problem and timings:
                surveys.append(Survey(problem, timings))
        costs = fit(prior, surveys, target_with)
    proven = tuple((tile, rate) for tile, rate in costs.rates if tile in lags and tile not in wrong)
    return _with(profile, table, costs._replace(rates=proven)) if proven else profile


def _candidates(
    bench: Bench, probe: Probe, profile: Profile, table: _Table, tiles: Sequence[ProductTile]
) -> tuple[matmul.Problem | None, dict[matmul.Schedule, ProductTile]]:
    target, guards = bench.target(profile), Guards({})
    products = list(probes.tiled_products(probes.unsplit(bench.case(probe).compiler, target, guards)))
    if len(products) != 1:  # it has a kernel of another kind
        return None, {}
    problem = matmul.Problem.of(products[0], target, guards)
    microseconds = matmul.cost_model(problem, target)
    chosen: dict[matmul.Schedule, ProductTile] = {}
    for tile in tiles:
        alone = _with_only(profile, table, tile, 1)._replace(splits=profile.splits)
        ranked = sorted(matmul.candidates(problem, bench.target(alone)), key=microseconds)
        close = [x for x in ranked[:2] if microseconds(x) < 1.15 * microseconds(ranked[0])]
        chosen |= dict.fromkeys([*close, *(x for x in ranked if x.splits == 1)], tile)
    return problem, chosen


def _with(profile: Profile, table: _Table, costs: Costs) -> Profile:
    changes: dict[str, Any] = {table: costs}
    return profile._replace(**changes)


def _with_only(profile: Profile, table: _Table, tile: ProductTile, splits: int) -> Profile:
    """A profile that leaves the compiler one choice."""
    return _with(profile._replace(splits=(splits,)), table, Costs(((tile, 100_000),)))
