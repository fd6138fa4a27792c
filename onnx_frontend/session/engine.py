"""A model on one context: takes a user's feeds by name, runs it, and hands back results that are the user's own."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np
from attrs import field, frozen

from mlgraph import CheckError, MLContext, MLGraph, MLGraphBuilder, MLTensor, TensorSizeError
from onnx_frontend import types
from onnx_frontend.errors import InvalidArgument, ModelError, UnsupportedError
from onnx_frontend.loading.reader import Model
from onnx_frontend.model import Graph, Value
from onnx_frontend.session import feeds
from onnx_frontend.session.host_nodes import host_nodes
from onnx_frontend.session.options import GraphOptimizationLevel, SessionOptions
from onnx_frontend.session.replay import Replay, Replays, Wrapper
from onnx_frontend.session.runner import Plan, Runner, Watcher
from onnx_frontend.tracing.segments import Segment
from onnx_frontend.tracing.tracer import Settings
from onnx_frontend.types import ElementType
from onnx_frontend.values import Tensor

_P = ParamSpec("_P")
_Result = TypeVar("_Result")
_UPDATED = object()


@frozen
class _Request:
    """What follows from the names in a call, once they have been checked."""

    plan: Plan
    inputs: Sequence[Value]
    # The outputs that come to the host.
    fetch: Collection[Value]
    in_place: Mapping[str, str]
    replays: Replays = field(factory=Replays)


@frozen(eq=False)
class BoundRun:
    """What stays the same in many runs: the arguments of `InferenceSession.run`, with the `tensors` among its feeds.

    Those runs check the tensors once, so a decoder's dozens of caches add little to the cost of a step.
    """

    output_names: Sequence[str]
    tensors: Mapping[str, MLTensor]
    on_device: Collection[str] = ()
    in_place: Mapping[str, str] = field(factory=dict)


def _unwrapped(_name: str, tensor: MLTensor, _element: ElementType) -> MLTensor:
    return tensor


def _in_onnx_terms(method: Callable[_P, _Result]) -> Callable[_P, _Result]:
    @functools.wraps(method)
    def translating(*args: _P.args, **kwargs: _P.kwargs) -> _Result:
        try:
            return method(*args, **kwargs)
        except CheckError as error:
            raise InvalidArgument(str(error)) from None
        except TensorSizeError as error:
            raise ModelError(str(error)) from None
        except MemoryError as error:
            raise UnsupportedError(f"the run does not fit in memory: {error}") from None

    return translating


class Engine:
    def __init__(self, model: Model, context: MLContext, seed: int | None, options: SessionOptions) -> None:
        optimize = options.graph_optimization_level is not GraphOptimizationLevel.ORT_DISABLE_ALL
        self.model = model
        self.context = context
        self.inputs = {value.name: value for value in model.graph.inputs}
        self.outputs = {value.name: value for value in model.graph.outputs}
        self._runner = Runner(model, Settings(context, model.functions, optimize, options.round_activations), seed)
        plans = functools.lru_cache(maxsize=16)(functools.partial(_plan, model.graph))
        self._request = functools.lru_cache(maxsize=16)(functools.partial(_request, model.graph, plans))
        self._copier = functools.lru_cache(maxsize=16)(functools.partial(_copier, context))
        self._bound_replays: weakref.WeakKeyDictionary[BoundRun, Replays] = weakref.WeakKeyDictionary()
        weakref.finalize(self, self._runner.release).atexit = False

    def release(self) -> None:
        self._runner.release()
        self._copier.cache_clear()

    def host_nodes(self) -> list[str]:
        met = list(self._runner.host_nodes)
        return [node.name for node in dict.fromkeys([*host_nodes(self.model.graph), *met])]

    @_in_onnx_terms
    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        watch: Watcher,
        on_device: Collection[str] = (),
        in_place: Mapping[str, str] = {},
    ) -> list[Any]:
        if isinstance(output_names, str):
            raise InvalidArgument(f"output_names must be a list, such as [{output_names!r}], or None for all")
        request = self._request(tuple(output_names or ()), tuple(input_feed), tuple(on_device), tuple(in_place.items()))
        return self._run_or_replay(request, input_feed, watch, _unwrapped)[0]

    @_in_onnx_terms
    def run_bound(
        self, bound: BoundRun, input_feed: Mapping[str, Any], watch: Watcher, wrap: Wrapper = _unwrapped
    ) -> dict[str, Any]:
        """The outputs by name, but for the bound tensors that were updated in place. A feed overrides a tensor."""
        if (replays := self._bound_replays.get(bound)) and (replayed := replays.run(input_feed, watch, wrap)):
            return replayed[0]
        given, in_place = {**bound.tensors, **input_feed}, bound.in_place
        names = bound.output_names, given, bound.on_device, in_place.items()
        request = self._request(*map(tuple, names))

        def wrap_new(name: str, tensor: MLTensor, element: ElementType) -> Any:
            return _UPDATED if tensor is bound.tensors.get(in_place.get(name, "")) else wrap(name, tensor, element)

        results, replay = self._run_or_replay(request, given, watch, wrap_new)
        # Binding waits for the second run, since some callers make a new BoundRun for each.
        if replays is None:
            self._bound_replays[bound] = Replays()
        elif replay and (replay := replay.bound_to({x: given[x] for x in given.keys() - input_feed.keys()})):
            replays.put_first(replay)
        return {name: x for name, x in zip(bound.output_names, results, strict=True) if x is not _UPDATED}

    def _run_or_replay(
        self, request: _Request, input_feed: Mapping[str, Any], watch: Watcher, wrap: Wrapper
    ) -> tuple[list[Any], Replay | None]:
        """The outputs, and the replay that would give them again."""
        if replayed := request.replays.run(input_feed, watch, wrap):
            return list(replayed[0].values()), replayed[1]
        segments: list[Segment] = []

        def note(segment: Segment, given: Mapping[str, Any], sizes: Mapping[str, int]) -> None:
            segments[:] = [segment]
            watch(segment, given, sizes)

        outputs = self._run(request, input_feed, note, wrap)
        plan, fetch, in_place = request.plan, request.fetch, request.in_place
        replay = Replay.of(plan, segments[0], input_feed, fetch, in_place) if segments else None
        if replay:
            request.replays.put_first(replay)
        return outputs, replay

    def _run(self, request: _Request, input_feed: Mapping[str, Any], watch: Watcher, wrap: Wrapper) -> list[Any]:
        plan, fetch, in_place = request.plan, request.fetch, request.in_place
        environment = {value: feeds.accept(value, input_feed.get(value.name)) for value in request.inputs}
        handed_out: set[int] = set()

        def own(value: Value, tensor: Tensor) -> Any:
            name, data, is_kept = value.name, tensor.data, value not in fetch
            is_own = tensor.is_fresh and id(data) not in handed_out
            handed_out.add(id(data))
            if is_kept and isinstance(data, MLTensor):
                is_state = name in in_place and data is input_feed[in_place[name]]
                return wrap(name, data if is_own or is_state else self._copy(data), tensor.type)
            if is_kept and fits_device(data.shape, tensor.type):
                return wrap(name, self._runner.upload(tensor), tensor.type)
            array = self._runner.read(tensor)
            return array if is_own else np.array(array)

        results = self._runner.run(plan, environment, fetch, watch)
        return [feeds.deliver(x, result, own) for x, result in zip(plan.outputs, results, strict=True)]

    def _copy(self, tensor: MLTensor) -> MLTensor:
        graph = self._copier(tensor.data_type, len(tensor.shape))
        copy: MLTensor = self.context.compute(graph, {"tensor": tensor}, on_device=["copy"])["copy"]
        return copy


def fits_device(shape: Sequence[int], element: ElementType) -> bool:
    """No MLTensor is empty or float64, so such values stay on the host."""
    return 0 not in shape and element is not types.DOUBLE


def _request(
    graph: Graph,
    plans: Callable[..., Plan],
    wanted: Sequence[str],
    fed: Sequence[str],
    on_device: Sequence[str],
    in_place: Sequence[tuple[str, str]],
) -> _Request:
    inputs, outputs = ({value.name: value for value in values} for values in (graph.inputs, graph.outputs))
    kept = [*on_device, *(output for output, _ in in_place)]
    required = [name for name in (*wanted, *on_device) if name not in graph.computed]
    feeds.check_names("output", [*required, *(output for output, _ in in_place)], outputs)
    outputs = {**graph.computed, **outputs}
    feeds.check_names("input", [*fed, *(source for _, source in in_place)], inputs)
    feeds.check_complete(set(fed), inputs)
    results = tuple([outputs[name] for name in wanted] or graph.outputs)
    given = {*(inputs[name] for name in fed), *(value for value in graph.inputs if value.constant is None)}
    shared = tuple((outputs[output], inputs[source]) for output, source in in_place)
    plan = plans(results, shared, frozenset(given))
    fetch = set(results) - {outputs[name] for name in kept}
    return _Request(plan, [x for x in graph.inputs if x in given], fetch, dict(in_place))


def _plan(
    graph: Graph, outputs: tuple[Value, ...], shared: tuple[tuple[Value, Value], ...], fed: frozenset[Value]
) -> Plan:
    """`fed` only tells plans apart: an initializer that is overridden is no longer a constant."""
    positions = {
        value: position for position, value in enumerate([*graph.inputs, *graph.outputs, *graph.computed.values()])
    }
    listed = outputs, [value for pair in shared for value in pair], [value for value in graph.inputs if value in fed]
    return Plan(graph, outputs, dict(shared), tuple(tuple(positions[x] for x in values) for values in listed))


def _copier(context: MLContext, data_type: str, rank: int) -> MLGraph:
    builder = MLGraphBuilder(context, extended=True)
    shape = [f"axis {axis}" for axis in range(rank)]
    return builder.build({"copy": builder.input("tensor", data_type=data_type, shape=shape)})
