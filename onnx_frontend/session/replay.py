"""Repeats a run that was one graph from feeds to outputs, while the feeds keep their types and their shapes fit it.

Such a run needs few of the checks and none of the search that chose its graph, which cost more than a small model
does, or a decoder's step.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence, Set
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from attrs import define, evolve, field

from mlgraph import MLGraph, MLTensor
from onnx_frontend.model import Value
from onnx_frontend.session.runner import Plan, Watcher
from onnx_frontend.tracing.recipes import Computed, Passed
from onnx_frontend.tracing.segments import Segment
from onnx_frontend.types import ElementType

# Makes what the user gets of a named output that stays on the device.
Wrapper: TypeAlias = Callable[[str, MLTensor, ElementType], Any]
_Shape: TypeAlias = tuple[int | str, ...]

# A decoder alternates between a few: its prompts, and its steps.
_MAX_REPLAYS = 4


def _types_of(feeds: Mapping[str, Any]) -> dict[str, Any] | None:
    """Each feed's data type, in a tuple for an array. None unless all are plain arrays or tensors."""
    types = {
        name: x.data_type if type(x) is MLTensor else (x.dtype,) if type(x) is np.ndarray else None
        for name, x in feeds.items()
    }
    return None if None in types.values() else types


class _Output(NamedTuple):
    name: str
    element: ElementType
    # The name of an output of the graph, or of a feed that is updated in place.
    source: str
    is_state: bool
    is_on_device: bool


class _Bound(NamedTuple):
    """The tensors that a replay is not fed, since its graph is bound to them."""

    # By the names of the graph's inputs.
    tensors: Mapping[str, MLTensor] = {}
    ids: Set[int] = frozenset()
    # Pairs of an expected and an actual shape.
    shapes: Set[tuple[_Shape, _Shape]] = frozenset()


@define(eq=False)
class Replay:
    _segment: Segment
    _graph: MLGraph
    # Of each feed: its type, and the shape that the segment expects.
    _types: Mapping[str, Any]
    _patterns: Mapping[str, _Shape]
    # The name of the feed for each input of the graph.
    _inputs: Mapping[str, str]
    _outputs: Sequence[_Output]
    _on_device: tuple[str, ...]
    _bound: _Bound = field(factory=_Bound)
    # The last shapes, and the sizes that they gave.
    _last: tuple[object, Mapping[str, int] | None] = field(default=(None, None), init=False)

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
        if (types := _types_of(feeds)) is None:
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
        if len({output.name for output in outputs}) < len(outputs):
            return None
        # A feed that the segment does not read must keep the shape that was checked against the model.
        expected = {expectation.slot[0].name: expectation.shape for expectation in segment.pattern.expectations}
        patterns = {name: expected.get(name, feed.shape) for name, feed in feeds.items()}
        return cls(segment, segment.graph, types, patterns, inputs, outputs, on_device)

    def bound_to(self, tensors: Mapping[str, MLTensor]) -> Replay | None:
        """The replay that is fed all but these tensors, and gives no output that is one of them."""
        ids = set(map(id, tensors.values()))
        if len(ids) < len(tensors) or any(x.data_type != self._types[name] for name, x in tensors.items()):
            return None
        read = {name: tensors[source] for name, source in self._inputs.items() if source in tensors}
        return evolve(
            self,
            graph=self._segment.context.bind(self._graph, read),
            types={name: x for name, x in self._types.items() if name not in tensors},
            patterns={name: x for name, x in self._patterns.items() if name not in tensors},
            inputs={name: source for name, source in self._inputs.items() if name not in read},
            outputs=[x for x in self._outputs if not (x.is_state and x.source in tensors)],
            bound=_Bound(read, ids, {(self._patterns[name], x.shape) for name, x in tensors.items()}),
        )

    def run(self, given: Mapping[str, Any], watch: Watcher, wrap: Wrapper) -> dict[str, Any] | None:
        """The user's outputs, or None if the feeds do not fit, and nothing has run."""
        if _types_of(given) != self._types:
            return None
        segment, bound, (last_shapes, sizes) = self._segment, self._bound, self._last
        if (shapes := [given[name].shape for name in self._patterns]) != last_shapes:
            sizes = segment.pattern.sizes({*zip(self._patterns.values(), shapes, strict=True), *bound.shapes})
            self._last = shapes, sizes
        if sizes is None or (segment.states and len(set(map(id, given.values())) - bound.ids) < len(given)):
            return None
        feeds = {name: given[source] for name, source in self._inputs.items()}
        watch(segment, {**bound.tensors, **feeds}, sizes)
        results = segment.context.compute(self._graph, feeds, sizes=sizes, on_device=self._on_device)
        return {
            name: wrap(name, (given if is_state else results)[source], element) if is_on_device else results[source]
            for name, element, source, is_state, is_on_device in self._outputs
        }


class Replays:
    """The replays that were last of use for one kind of run."""

    def __init__(self) -> None:
        self._replays: list[Replay] = []

    def put_first(self, replay: Replay) -> None:
        self._replays = [replay, *(x for x in self._replays if x is not replay)][:_MAX_REPLAYS]

    def run(self, given: Mapping[str, Any], watch: Watcher, wrap: Wrapper) -> tuple[dict[str, Any], Replay] | None:
        """The outputs of one that the feeds fit, and which that was."""
        for position, replay in enumerate(self._replays):
            if (outputs := replay.run(given, watch, wrap)) is not None:
                if position:
                    self.put_first(replay)
                return outputs, replay
        return None
