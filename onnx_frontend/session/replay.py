"""Repeats a run that was one graph from feeds to outputs, while the feeds keep their types and their shapes fit it.

Such a run needs few of the checks and none of the search that chose its graph, which cost more than a small model
does, or a decoder's step.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from attrs import define

from mlgraph import MLTensor
from onnx_frontend.model import Value
from onnx_frontend.session.runner import Plan, Watcher
from onnx_frontend.tracing.recipes import Computed, Passed
from onnx_frontend.tracing.segments import Segment
from onnx_frontend.types import ElementType

# Makes what the user gets of a named output that stays on the device.
Wrapper: TypeAlias = Callable[[str, MLTensor, ElementType], Any]


def types_of(feeds: Mapping[str, Any]) -> list[Any] | None:
    """Each feed's data type, in a tuple for an array. None unless all are plain arrays or tensors."""
    types = [
        x.data_type if type(x) is MLTensor else (x.dtype,) if type(x) is np.ndarray else None for x in feeds.values()
    ]
    return None if None in types else types


class _Output(NamedTuple):
    name: str
    element: ElementType
    # The name of an output of the graph, or of a feed that is updated in place.
    source: str
    is_state: bool
    is_on_device: bool


@define
class Replay:
    segment: Segment
    # The shape that the segment expects of each feed.
    _patterns: Sequence[tuple[int | str, ...]]
    # The name of the feed for each input of the graph.
    _inputs: Mapping[str, str]
    _outputs: Sequence[_Output]
    _on_device: tuple[str, ...]
    # The last shapes, and the sizes that they gave.
    _last: tuple[object, Mapping[str, int] | None] = (None, None)

    @classmethod
    def of(
        cls,
        plan: Plan,
        segment: Segment,
        feeds: Mapping[str, Any],
        fetch: Collection[Value],
        in_place: Mapping[str, str],
    ) -> Replay | None:
        """None unless the segment is the whole plan, and nothing is converted, copied or drawn at random."""
        is_whole = any(segment is variant for variant in plan.start.variants) and segment.end.node is None
        if not is_whole or segment.graph is None or segment.random_keys or segment.host_nodes:
            return None
        if any(expectation.items is not None for expectation in segment.pattern.expectations):
            return None
        inputs = {name: value.name for name, (value, _) in segment.feeds.items()}
        for name, source in inputs.items():
            feed = feeds[source]
            if not isinstance(feed, MLTensor) and feed.dtype.name != segment.graph.inputs[name].data_type:
                return None
        updated = {inputs[name] for name in segment.states}
        states = {output: source for output, source in in_place.items() if source in updated}
        on_device = tuple(name for name, value in segment.owners.items() if value not in fetch)
        outputs = []
        for value in plan.outputs:
            match segment.results.get(value):
                case Computed(name, element) if element.numpy.name == element.carrier:
                    outputs.append(_Output(value.name, element, name, False, name in on_device))
                case Passed((past, _)) if past.declared and states.get(value.name) == past.name:
                    outputs.append(_Output(value.name, past.declared.element, past.name, True, True))
                case _:
                    return None
        if len(set(outputs)) < len(outputs):
            return None
        # A feed that the segment does not read must keep the shape that was checked against the model.
        expected = {expectation.slot[0].name: expectation.shape for expectation in segment.pattern.expectations}
        patterns = [expected.get(name, feed.shape) for name, feed in feeds.items()]
        return cls(segment, patterns, inputs, outputs, on_device)

    def run(self, given: Mapping[str, Any], watch: Watcher, wrap: Wrapper) -> list[Any] | None:
        """The user's outputs, or None if the feeds do not fit, and nothing has run."""
        segment, (last_shapes, sizes) = self.segment, self._last
        if (shapes := [feed.shape for feed in given.values()]) != last_shapes:
            sizes = segment.pattern.sizes(set(zip(self._patterns, shapes, strict=True)))
            self._last = shapes, sizes
        if sizes is None or (segment.states and len(set(map(id, given.values()))) < len(given)):
            return None
        feeds, kept = {name: given[source] for name, source in self._inputs.items()}, self._on_device
        watch(segment, feeds, sizes)
        results = segment.context.compute(segment.graph, feeds, sizes=sizes, on_device=kept)  # type: ignore[arg-type]
        return [
            wrap(name, (given if is_state else results)[source], element) if is_on_device else results[source]
            for name, element, source, is_state, is_on_device in self._outputs
        ]
