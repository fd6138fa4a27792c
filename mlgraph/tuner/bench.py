"""Runs probes as each of several profiles would compile them, checks their results against numpy, and times them."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mlgraph.backend import Executable, Memory
from mlgraph.builder import MLGraphBuilder
from mlgraph.context import create_context
from mlgraph.device_profiles import Profile
from mlgraph.errors import OperationError
from mlgraph.graph import MLGraph
from mlgraph.ir import dims
from mlgraph.ir.dtypes import Array, from_bytes, to_bytes
from mlgraph.operand import MLOperand
from mlgraph.program import Program
from mlgraph.runtime.backend import DeviceBackend
from mlgraph.target import Target
from mlgraph.tuner.probes import Probe

# A quick program is repeated until it takes this many seconds, so that the wait for the device hardly counts.
_SAMPLE_SECONDS = 2e-3
_MAX_REPEATS = 96
_ROUNDS = 4


class Case:
    """A graph with one output, and random inputs for it."""

    def __init__(self, make: Callable[[MLGraphBuilder], MLOperand]) -> None:
        self._host = create_context(accelerated=False)
        builder = MLGraphBuilder(self._host)
        self._graph: MLGraph = builder.build({"y": make(builder)})
        self.compiler, self.weights = self._graph._live().compiler, self._graph._live().weights
        self.inputs, self.output = self._graph.inputs, self._graph.outputs["y"]

    @functools.cached_property
    def feeds(self) -> dict[str, Array]:
        random = np.random.default_rng(0)
        return {
            name: (4 * random.random(dims.concrete(shape, {}), np.float32) - 2).astype(dtype.numpy, copy=False)
            for name, (dtype, shape) in self.inputs.items()
        }

    @functools.cached_property
    def expected(self) -> Array:
        return np.asarray(self._host.compute(self._graph, self.feeds)["y"], np.float32)

    def is_right(self, data: Array, tolerance: float) -> bool:
        dtype, expected = self.output.data_type, self.expected
        with np.errstate(all="ignore"):
            error = from_bytes(data, dtype, expected.shape) - expected
            return bool(np.abs(error, out=error).max() <= tolerance * max(expected.max(), -expected.min()))


class _Loaded(NamedTuple):
    target: Target
    program: Program
    # None if the driver refused it.
    executable: Executable | None


class Bench:
    """It takes over `backend`, whose target it changes for each candidate.

    The candidates for a probe take turns for at least `race_seconds`.
    """

    def __init__(self, backend: DeviceBackend, race_seconds: float = 0.0) -> None:
        self._backend, self._limits, self._race_seconds = backend, backend.target, race_seconds
        self._marker = backend.allocate(4)
        self._cases: dict[Probe, Case] = {}
        self._programs: dict[tuple[Probe, Profile], Program] = {}
        self.timed = 0
        # The candidates that gave a wrong result or did not compile, in words.
        self.rejected: dict[str, None] = {}

    def target(self, profile: Profile) -> Target:
        return self._limits.with_profile(profile)

    def case(self, probe: Probe) -> Case:
        if probe not in self._cases:
            self._cases[probe] = Case(
                lambda builder: probe.make(builder, probe.data_type, *probe.sizes, *probe.details)
            )
        return self._cases[probe]

    def differ(self, probe: Probe, profiles: Sequence[Profile]) -> bool:
        """Whether the profiles give the probe more than one program."""
        return len({self._program(probe, profile).kernels for profile in profiles}) > 1

    def seconds(self, trials: Mapping[Probe, Sequence[Profile]]) -> dict[Probe, list[float]]:
        """The time of each probe under each of its profiles, which is infinite where the result is not right."""
        keys = {probe: [self._key(probe, profile) for profile in profiles] for probe, profiles in trials.items()}
        distinct = {probe: dict(zip(keys[probe], profiles, strict=True)) for probe, profiles in trials.items()}
        # The driver compiles on other threads while numpy works, and all of that ends before any timing.
        for probe, profiles in distinct.items():
            for profile in profiles.values():
                for kernel in self._program(probe, profile).kernels:
                    self._backend.foresee(kernel)
        for probe in trials:
            self.case(probe).expected  # noqa: B018
        loaded = {probe: [self._loaded(probe, x) for x in profiles.values()] for probe, profiles in distinct.items()}
        times = {
            probe: dict(zip(distinct[probe], self._race(probe, loaded.pop(probe)), strict=True)) for probe in trials
        }
        return {probe: [times[probe][key] for key in keys[probe]] for probe in trials}

    def seconds_on_zeros(self, case: Case, profile: Profile, sizes: Mapping[str, int]) -> float:
        """The time of a graph with named sizes, whose result is of no interest."""
        target = self.target(profile)
        program = case.compiler.program(target, sizes)
        inputs = {name: self._backend.allocate(dims.evaluate(x.nbytes, sizes)) for name, x in program.inputs.items()}
        output = self._backend.allocate(dims.evaluate(program.outputs["y"].nbytes, sizes))
        loaded = _Loaded(target, program, self._load(case, target, program))
        return self._timed(case, [loaded], lambda x: x.run(sizes, inputs, {"y": output}, [self._marker]), 0.0)[0]

    def _program(self, probe: Probe, profile: Profile) -> Program:
        if (probe, profile) not in self._programs:
            self._programs[probe, profile] = self.case(probe).compiler.program(self.target(profile), {})
        return self._programs[probe, profile]

    def _key(self, probe: Probe, profile: Profile) -> object:
        """Equal for candidates that run alike. The cores decide how a long kernel is cut into launches."""
        return self._program(probe, profile).kernels, profile.cores

    def _load(self, case: Case, target: Target, program: Program) -> Executable:
        self._backend.target = target
        return self._backend.load(program, case.weights)

    def _loaded(self, probe: Probe, profile: Profile) -> _Loaded:
        target, program = self.target(profile), self._program(probe, profile)
        try:
            return _Loaded(target, program, self._load(self.case(probe), target, program))
        except OperationError:
            return _Loaded(target, program, None)

    def _race(self, probe: Probe, candidates: Sequence[_Loaded]) -> list[float]:
        case, backend = self.case(probe), self._backend
        inputs: dict[str, Memory] = {}
        for name, array in case.feeds.items():
            data = to_bytes(array, case.inputs[name].data_type)
            inputs[name] = backend.allocate(data.nbytes)
            backend.write(inputs[name], data)
        nbytes = case.output.data_type.byte_length(case.expected.size)
        right = {}
        for position, each in enumerate(candidates):
            output = backend.allocate(nbytes)  # a new one, so that no candidate passes on another's result
            if each.executable and case.is_right(
                each.executable.run({}, inputs, {"y": output}, [output])[0], probe.tolerance
            ):
                right[position] = each
            else:
                fault = "gave a wrong result" if each.executable else "did not compile"
                self.rejected[f"{', '.join(x.kind for x in each.program.kernels)} {fault} on a {probe}"] = None
        self.timed += len(candidates)

        def run(executable: Executable) -> None:
            executable.run({}, inputs, {"y": output}, [self._marker])

        seconds = self._timed(case, list(right.values()), run, self._race_seconds)
        found = dict(zip(right, seconds, strict=True))
        return [found.get(position, math.inf) for position in range(len(candidates))]

    def _timed(
        self, case: Case, candidates: Sequence[_Loaded], run: Callable[[Executable], object], duration: float
    ) -> list[float]:
        """By the host's clock, which every device has and which counts what a dispatch costs to record."""
        if not (singles := [functools.partial(run, x.executable) for x in candidates if x.executable]):
            return []
        latency = fastest([lambda: self._backend.read([self._marker])], _ROUNDS)[0]
        quickest = max(min(fastest(singles, 2)) - latency, 1e-6)
        repeats = min(math.ceil(_SAMPLE_SECONDS / quickest), _MAX_REPEATS)
        repeated = [
            self._load(case, x.target, x.program._replace(dispatches=x.program.dispatches * repeats))
            for x in candidates
        ]
        totals = fastest([functools.partial(run, executable) for executable in repeated], _ROUNDS, duration)
        return [max(total - latency, total / 2) / repeats for total in totals]


def fastest(calls: Sequence[Callable[[], object]], rounds: int, duration: float = 0.0) -> list[float]:
    """The least seconds that each call takes. They take turns, since a GPU's clock rate follows its load and heat."""
    seconds, end = [math.inf] * len(calls), time.monotonic() + duration
    while rounds > 0 or time.monotonic() < end:
        rounds -= 1
        for position, call in enumerate(calls):
            start = time.perf_counter()
            call()
            seconds[position] = min(seconds[position], time.perf_counter() - start)
    return seconds
