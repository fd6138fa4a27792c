"""Repeats a run that was one graph from feeds to outputs, while the feeds keep their types and shapes.

Such a run needs none of the checks and matching that chose its graph, which cost more than a small model does.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from mlgraph import MLTensor
from onnx_frontend.model import Value
from onnx_frontend.session.runner import Plan, Watcher
from onnx_frontend.tracing.recipes import Computed
from onnx_frontend.tracing.segments import Segment
from onnx_frontend.types import ElementType


def signature_of(feeds: Mapping[str, Any]) -> list[object] | None:
    """The types and shapes of the feeds, if all are plain arrays or tensors."""
    signature: list[object] = []
    for feed in feeds.values():
        if type(feed) is np.ndarray:
            signature += True, feed.dtype, feed.shape
        elif type(feed) is MLTensor:
            signature += False, feed.data_type, feed.shape
        else:
            return None
    return signature


class Replay(NamedTuple):
    segment: Segment
    sizes: Mapping[str, int]
    # The name of the feed for each input of the graph.
    inputs: Mapping[str, str]
    # For each of the user's outputs, the graph's output and its type.
    outputs: tuple[tuple[str, str, ElementType], ...]
    on_device: tuple[str, ...]

    @classmethod
    def of(
        cls, plan: Plan, segment: Segment, sizes: Mapping[str, int], feeds: Mapping[str, Any], fetch: Collection[Value]
    ) -> Replay | None:
        """None unless the segment is the whole plan, and nothing is converted, copied or drawn at random."""
        is_whole = any(segment is variant for variant in plan.start.variants) and segment.end.node is None
        if not is_whole or segment.graph is None or segment.random_keys or segment.host_nodes or segment.states:
            return None
        if any(expectation.items is not None for expectation in segment.pattern.expectations):
            return None
        inputs = {name: value.name for name, (value, _) in segment.feeds.items()}
        for name, source in inputs.items():
            feed = feeds[source]
            if not isinstance(feed, MLTensor) and feed.dtype.name != segment.graph.inputs[name].data_type:
                return None
        outputs = []
        for value in plan.outputs:
            recipe = segment.results.get(value)
            if not isinstance(recipe, Computed) or recipe.element.numpy.name != recipe.element.carrier:
                return None
            outputs.append((value.name, recipe.name, recipe.element))
        on_device = tuple(name for name, value in segment.owners.items() if value not in fetch)
        return cls(segment, sizes, inputs, tuple(outputs), on_device) if len(set(outputs)) == len(outputs) else None

    def run(self, given: Mapping[str, Any], watch: Watcher) -> dict[str, Any]:
        """The graph's outputs."""
        segment, feeds = self.segment, {name: given[source] for name, source in self.inputs.items()}
        watch(segment, feeds, self.sizes)
        return segment.context.compute(segment.graph, feeds, sizes=self.sizes, on_device=self.on_device)  # type: ignore[arg-type]
