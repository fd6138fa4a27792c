"""Finds the first nodes whose result is not the reference's.

Comparing intermediates as the model runs would not do: asking for them changes the fusion that may be at fault, and
the first to differ may only have inherited an error. So the suspects run as a model of their own, on the reference's
values. First each node runs alone. If all pass, two bisections find the shortest run of nodes that fails together.
A failure is put down to rounding if noise of the size of rounding moves the reference's own result as far.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnx

from mlgraph import MLContext, MLError
from onnx_frontend import InferenceSession, SessionOptions
from onnx_frontend.cli.common import terminal
from onnx_frontend.cli.common.status import PeerError
from onnx_frontend.cli.data.files import Data, Named
from onnx_frontend.cli.divergence.comparison import TOLERANCES, Difference, compare, failure
from onnx_frontend.cli.divergence.submodels import Extractor, Submodel
from onnx_frontend.cli.references import Reference
from onnx_frontend.loading.reader import Source

# Each salt is tried with both signs, so that a value next to a step is sure to be pushed over it.
_NOISES = ((0x9E3779B97F4A7C15, 1), (0x9E3779B97F4A7C15, -1), (0xD1B54A32D192ED03, 1), (0xD1B54A32D192ED03, -1))
# How many times further than the noise moved the reference our result may be, and still count as rounding.
_MARGIN = 4
# Closing a session takes longer than most trials, so this much device memory is left to the garbage collector.
_IDLE_BYTES = 64 << 20


class Finding(NamedTuple):
    """Nodes that, fed the reference's values, do not give the reference's result."""

    nodes: Sequence[onnx.NodeProto]
    submodel: Submodel
    expected: Sequence[Data]
    differences: Sequence[Difference]
    is_rounding: bool = False


def run_and_compare(
    model: Source, feeds: Named, expected: Named, context: MLContext, tolerance: float | None
) -> list[Difference]:
    """Run a model, and give each output's Difference from `expected`. An error counts as a difference in all."""
    try:
        session = InferenceSession(model, SessionOptions(round_activations=False), context=context)
        results = session.run(list(expected), feeds)
        if context.usage["bytes"] > _IDLE_BYTES:
            session.close()
    except MLError as error:
        if context.lost.done():
            raise
        return [failure(name, f"could not be computed: {error}") for name in expected]
    return [compare(name, data, expected[name], tolerance) for name, data in zip(expected, results, strict=True)]


class Diagnosis:
    def __init__(
        self, extractor: Extractor, feeds: Named, context: MLContext, reference: Reference, tolerance: float | None
    ) -> None:
        self._extractor, self._context, self._reference, self._tolerance = extractor, context, reference, tolerance
        self._nodes = extractor.nodes
        # The reference's values for the nodes before `_reached`.
        self._values = dict(feeds)
        self._reached = 0
        # How far each value was from the reference's when its node ran alone, up to the tolerance.
        self._rounding: dict[str, float] = {}

    def outputs(self) -> list[Difference]:
        """Compare the whole model, with both runtimes given the reference's random numbers."""
        self._advance(len(self._nodes))
        return list(self._trial(0, len(self._nodes), self._extractor.live_after(len(self._nodes))).differences)

    def first_faulty_node(self) -> Finding | None:
        with terminal.progress() as advance:
            for position, node in enumerate(self._nodes):
                advance("Checking each node", position / len(self._nodes))
                self._advance(position + 1)
                trial = self._trial(position, position + 1, list(filter(None, node.output)))
                if _fails(trial) and not self._is_rounding(trial):
                    return trial
                self._rounding |= {x.name: min(x.largest, x.tolerance) for x in trial.differences}
        return None

    def first_failing_run(self) -> Finding | None:
        """The first run of nodes that fail together, though each passes alone.

        One that differs only by rounding is given only if no later one is at fault.
        """
        rounded, start = None, 0
        while (end := self._first_failing_end(start)) is not None:
            finding = self._shortest_failing_run(start, end)
            if not self._is_rounding(finding):
                return finding
            rounded, start = rounded or finding._replace(is_rounding=True), end
        return rounded

    def _first_failing_end(self, start: int) -> int | None:
        """Where the shortest failing run from `start` ends. Lengths double first, so that a near failure is cheap."""

        def fails(end: int) -> bool:
            return _fails(self._trial(start, end, self._extractor.live_after(end)))

        passing, last = start, len(self._nodes)
        while passing < last:
            if fails(end := min(start + 2 * (passing - start) + 1, last)):
                return bisect.bisect_left(range(end), True, passing + 1, key=fails)
            passing = end
        return None

    def _shortest_failing_run(self, start: int, end: int) -> Finding:
        longest = self._trial(start, end, self._extractor.live_after(end))
        wrong = [x.name for x in longest.differences if x.complaint][:1]
        # A fault may need another output to be there, as it does when two share a buffer.
        outputs = wrong if _fails(self._trial(start, end, wrong)) else longest.submodel.outputs

        def passes(first: int) -> bool:
            return not _fails(self._trial(first, end, outputs))

        return self._trial(bisect.bisect_left(range(end), True, start + 1, key=passes) - 1, end, outputs)

    def _advance(self, end: int) -> None:
        for node in self._nodes[self._reached : end]:
            self._values |= self._evaluate(node, self._values)
        self._reached = max(self._reached, end)

    def _trial(self, start: int, end: int, outputs: Sequence[str]) -> Finding:
        nodes = self._extractor.ancestors(start, end, outputs)
        made = {name for node in nodes for name in node.output}
        expected = {name: self._values[name] for name in outputs if name in made}
        submodel = self._extractor.extract(nodes, list(expected), self._values)
        differences = (
            run_and_compare(submodel.model, submodel.feeds, expected, self._context, self._tolerance) if nodes else []
        )
        return Finding(nodes, submodel, list(expected.values()), differences)

    def _is_rounding(self, finding: Finding) -> bool:
        unexplained = [x for x in finding.differences if x.complaint]
        if len(finding.nodes) == 1 and any(x.largest == math.inf for x in unexplained):
            return False  # on the very same inputs, a wrong shape or a NaN has no such excuse
        for moved in self._noisy_results(finding):
            unexplained = [x for x in unexplained if not _explains(moved[x.name], x)]
            if not unexplained:
                return True
        return False

    def _noisy_results(self, finding: Finding) -> Iterator[dict[str, Difference]]:
        outputs = finding.submodel.outputs
        for noise in _NOISES:
            values = self._values | {name: _shaken(data, 0, *noise) for name, data in finding.submodel.feeds.items()}
            try:
                for node in finding.nodes:
                    for name, data in self._evaluate(node, values).items():
                        values[name] = data if name in outputs else _shaken(data, self._rounding.get(name, 0), *noise)
            except PeerError as error:  # the noise changed a shape
                yield {name: failure(name, str(error)) for name in outputs}
            else:
                yield {name: compare(name, values[name], self._values[name], self._tolerance) for name in outputs}

    def _evaluate(self, node: onnx.NodeProto, values: Named) -> dict[str, Data]:
        submodel = self._extractor.extract([node], list(filter(None, node.output)), values)
        try:
            return dict(zip(submodel.outputs, self._reference.open(submodel.model)(submodel.feeds), strict=True))
        except PeerError as error:
            raise PeerError(f"at node {name_of(node)!r} ({node.op_type}), {error}") from error


def name_of(node: onnx.NodeProto) -> str:
    return node.name or next(iter(node.output), "")


def _fails(trial: Finding) -> bool:
    return any(difference.complaint for difference in trial.differences)


def _explains(noise: Difference, ours: Difference) -> bool:
    return ours.largest <= _MARGIN * noise.largest and ours.total <= _MARGIN * noise.total


def _shaken(data: Data, error: float, salt: int, sign: int) -> Data:
    """Floats as another order of arithmetic might have left them: off by a few last places, and by `error`.

    Equal values get equal noise, and whole numbers and halves only `error`. Ties and exact halves are then still the
    node's to get right.
    """
    if not isinstance(data, np.ndarray) or data.dtype.name not in TOLERANCES:
        return data
    x = data.astype(np.float64).ravel()
    ordinary = np.isfinite(x) & (np.abs(x) < np.finfo(np.float32).max / 2)
    places = float(ml_dtypes.finfo(data.dtype).eps) * (1 if data.itemsize == 2 else 8)
    values = x[ordinary]
    amplitude = np.where(values * 2 % 1 == 0, 0, places * np.abs(values))
    if values.size:
        amplitude += error * (np.abs(values) + np.abs(values).mean())
    bits = values.view(np.uint64)
    is_up = ((bits ^ (bits >> np.uint64(29))) * np.uint64(salt)) >> np.uint64(63)
    x[ordinary] += np.where(is_up, sign, -sign) * amplitude
    with np.errstate(over="ignore"):
        return x.astype(data.dtype).reshape(data.shape)
