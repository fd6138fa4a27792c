"""A whole tuning, from the first timing to the file that is kept, and its undoing."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from mlgraph.compiler import Compiler
from mlgraph.context import MLContext
from mlgraph.device_profiles import Profile
from mlgraph.errors import NotSupportedError
from mlgraph.graph import MLGraph
from mlgraph.runtime import adapters, profile_store
from mlgraph.runtime.backend import DeviceBackend
from mlgraph.runtime.webgpu.adapter import Adapter
from mlgraph.tuner import probes, search
from mlgraph.tuner.bench import Bench, fastest
from mlgraph.tuner.probes import Probe
from mlgraph.tuner.search import LEAST_GAIN, Budget, Progress

# Loads a model on a context, and gives the function that runs it once and waits for the result.
Model: TypeAlias = Callable[[MLContext], Callable[[], object]]

# A gain on some kinds of work may cost others this much, which is within the noise.
_LEAST_SPEED = 0.97
# Shares of the whole time: for one run of a probe, for timing its candidates, and for a model under one profile.
_PROBE_SHARE, _RACE_SHARE, _MODEL_SHARE = 1 / 6000, 1 / 200, 1 / 40
_MODEL, _PRODUCTS, _MATRIX_UNITS = "the model", "products", "matrix units"
# numpy must work out each probe's result too.
_MAX_OPERATIONS = 1e10


class Gain(NamedTuple):
    """Seconds under the old profile and the new. For several probes they are geometric means."""

    work: str
    before: float
    after: float

    @property
    def speedup(self) -> float:
        return self.before / self.after


class Outcome(NamedTuple):
    before: Profile
    after: Profile
    gains: tuple[Gain, ...]
    # How many candidates were run, and in words those that gave a wrong result or did not compile.
    candidates: int
    rejected: tuple[str, ...]
    # Where the new profile was kept. None if the old one stays.
    path: Path | None


class Status(NamedTuple):
    """The profile that a new context on an adapter gets."""

    profile: Profile
    # The file that it comes from. None if it is its family's.
    path: Path | None
    # Why a kept profile is ignored, if one is.
    complaint: str | None


def status(context: MLContext) -> Status:
    adapter = _adapter_of(context)
    profile = profile_store.profile_of(adapter)
    try:
        return Status(profile, profile_store.path_of(adapter) if profile_store.load(adapter) == profile else None, None)
    except profile_store.UnusableProfileError as error:
        return Status(profile, None, str(error))


def undo(context: MLContext) -> bool:
    """Give later contexts on this adapter their family's profile again. Returns whether it had a tuned one."""
    return profile_store.delete(_adapter_of(context))


def tune(
    context: MLContext, model: Model | None = None, *, seconds: float = 60, on_progress: Progress = lambda *_: None
) -> Outcome:
    """Fit a profile to the context's adapter in about so many seconds, and keep it for later contexts if it is faster.

    `model(context)` loads a model and returns a function that runs it. Its own products and attention are then timed
    first, and it must not get slower. `on_progress` gets an activity and the share of the work that is done.
    """
    if not 0 < seconds < math.inf:
        raise ValueError(f"seconds must be a positive number, not {seconds}")
    adapter = _adapter_of(context)
    if (before := profile_store.profile_of(adapter)).family == "software":
        raise NotSupportedError(f"{adapter} runs the kernels for software drivers, which have nothing to tune")
    if (path := profile_store.path_of(adapter)) is None:
        raise NotSupportedError("no profile can be kept: MLGRAPH_TUNING is off, or this user has no home folder")
    profile_store.prepare_folder(path)

    with _context(adapter, before) as old, MLContext(backend := _another_device(adapter)):
        run, own = None, []
        if model is not None:
            on_progress("Loading the model", 0)
            (run := model(old))()
            own = probes.of_model(_graphs_run_on(old), backend.target)
        bench, budget = Bench(backend, seconds * _RACE_SHARE), Budget(seconds, on_progress)
        after, kinds = _search(bench, budget, before, own)
        gains, was_right, is_right = _gains(bench, budget, kinds, before, after)
        budget.tell("Timing the model" if run else "Comparing")
        model_seconds = _steady_seconds(run, seconds * _MODEL_SHARE) if run else 0.0
    del run  # a large model may not fit twice
    if model is not None:
        with _context(adapter, after) as new:
            gains.insert(0, Gain(_MODEL, model_seconds, _steady_seconds(model(new), seconds * _MODEL_SHARE)))

    if is_kept := is_right and (_is_faster(gains) or not was_right):
        profile_store.save(adapter, after, path)
    return Outcome(before, after, tuple(gains), bench.timed, tuple(bench.rejected), path if is_kept else None)


def _search(
    bench: Bench, budget: Budget, profile: Profile, own: Sequence[Probe]
) -> tuple[Profile, dict[str, list[Probe]]]:
    """The best profile that is found, and the probes of each kind of work. `own` are a model's."""
    budget.tell("Counting cores")
    cores, speed = search.measure_cores(bench, profile)
    profile, has_units = profile._replace(cores=cores), bool(bench.target(profile).matrix_side)
    most = min(speed * budget.seconds * _PROBE_SHARE, _MAX_OPERATIONS)

    def joined(typical: Sequence[Probe], is_alike: Callable[[Probe], bool]) -> list[Probe]:
        """The first is always a typical one, on which any tile can show its worth."""
        return list(dict.fromkeys(x.within(most) for x in [*typical[:1], *filter(is_alike, own), *typical]))

    def is_on_units(probe: Probe) -> bool:
        return has_units and probe.make is probes.product and probe.data_type == "float16"

    products = joined(probes.PRODUCTS, lambda x: x.make is probes.product and not is_on_units(x))
    halves = joined([x._replace(data_type="float16") for x in probes.PRODUCTS if has_units], is_on_units)
    prompts = joined(probes.PROMPTS, lambda x: x.make is probes.four_bit_product)
    attention = joined(probes.ATTENTION, lambda x: x.make is probes.dot_product_attention)
    others = joined(probes.OTHERS, lambda _: False)

    mixed = [*attention[:2], products[0], *others, *attention[2:3]]
    profile = search.compare(bench, budget.batches("Registers", 0.2, mixed, 3), search.register_variants(profile))
    batches = budget.batches("Products", 0.5 if halves else 0.65, products, 1)
    profile = search.fit_products(bench, batches, profile, "products")
    profile = search.fit_products(bench, budget.batches("Matrix units", 0.68, halves, 1), profile, "matrix_products")
    variants = search.block_variants(bench, profile, prompts[0])
    profile = search.compare(bench, budget.batches("Quantised weights", 0.76, prompts, 2), variants)
    variants = search.attention_variants(bench, profile, attention[0])
    profile = search.compare(bench, budget.batches("Attention", 0.85, attention, 2), variants)
    kinds = {_PRODUCTS: products, _MATRIX_UNITS: halves, "4-bit prompts": prompts, "attention": attention}
    return profile, kinds | {"other kernels": others}


def _gains(
    bench: Bench, budget: Budget, kinds: dict[str, list[Probe]], before: Profile, after: Profile
) -> tuple[list[Gain], bool, bool]:
    """Timed afresh. Also whether the old profile, and the new, gave right results throughout."""
    longest = max(map(len, kinds.values()))
    in_turn = [listed[k] for k in range(longest) for listed in kinds.values() if k < len(listed)]
    times: dict[Probe, list[float]] = {}
    for batch in budget.batches("Comparing", 1.0, in_turn, 6):
        times |= bench.seconds(dict.fromkeys(batch, (before, after)))
    gains = []
    for kind, listed in kinds.items():
        if pairs := [times[probe] for probe in listed if probe in times and max(times[probe]) < math.inf]:
            gains.append(Gain(kind, *map(_mean, zip(*pairs, strict=True))))
    was_right, is_right = (max(column) < math.inf for column in zip(*times.values(), strict=True))
    return gains, was_right, is_right


def _is_faster(gains: Sequence[Gain]) -> bool:
    """No gain elsewhere makes up for a loss on the user's model, or on products, which take most models' time."""
    speedups = [x.speedup for x in gains if x.work in (_MODEL, _PRODUCTS, _MATRIX_UNITS)]
    speedups.append(_mean([x.speedup for x in gains if x.work != _MODEL]))
    return max(speedups) >= LEAST_GAIN and min(speedups) >= _LEAST_SPEED


def _mean(values: Sequence[float]) -> float:
    return statistics.geometric_mean(values or [1])


def _steady_seconds(run: Callable[[], object], duration: float) -> float:
    """The best of the runs in so long. An idle GPU takes half a second to reach its full clock rate."""
    run()
    return fastest([run], 2, duration)[0]


def _graphs_run_on(context: MLContext) -> Iterator[tuple[Compiler, dict[str, int]]]:
    for child in list(context._children):
        if isinstance(child, MLGraph) and child._variants is not None and child._last is not None:
            yield child._variants.compiler, child._last[1].sizes


def _context(adapter: Adapter, profile: Profile) -> MLContext:
    backend = _another_device(adapter)
    backend.target = backend.target.with_profile(profile)
    return MLContext(backend)


def _another_device(adapter: Adapter) -> DeviceBackend:
    """Dawn opens an adapter only once, so it is looked up again. Equal GPUs differ in their index."""
    alike = (x for x in adapters.all_adapters() if (str(x), x.driver) == (str(adapter), adapter.driver))
    return DeviceBackend.opening(next((x for x in alike if x.index == adapter.index), adapter))


def _adapter_of(context: MLContext) -> Adapter:
    if not isinstance(backend := context._backend, DeviceBackend):
        raise NotSupportedError("graphs run in numpy here, so there is no GPU to tune")
    return backend.adapter
