"""InferenceSession: an ONNX model, loaded and ready to run."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

import mlgraph
from mlgraph import CheckError, InvalidStateError, KernelReport, MLContext, MLTensor
from onnx_frontend import feeds, hosting, types
from onnx_frontend.errors import InvalidArgument
from onnx_frontend.loading import Source, load
from onnx_frontend.model import Graph, Value
from onnx_frontend.running import Program, Runner, Watcher
from onnx_frontend.segments import Segment
from onnx_frontend.tracing import Settings
from onnx_frontend.values import Concrete, Tensor


class NodeArg(NamedTuple):
    """An input or output. `shape` has sizes, names, and None where nothing is declared."""

    name: str
    type: str
    shape: list[int | str | None]


@functools.cache
def _shared_context() -> MLContext:
    return mlgraph.create_context()


def default_context() -> MLContext:
    """The context of sessions that are given none. They share it, so that tensors can pass between them."""
    if _shared_context().lost.done():
        _shared_context.cache_clear()
    return _shared_context()


class InferenceSession:
    """Runs an ONNX model, given as a path, bytes or a ModelProto. It is safe to call from several threads.

    `seed` makes the model's random operators repeatable.
    """

    def __init__(
        self, model: Source, *, context: MLContext | None = None, seed: int | None = None, optimize: bool = True
    ) -> None:
        self._model = load(model)
        self.context = context or default_context()
        self._runner = Runner(Settings(self.context, self._model.functions, optimize), seed)
        self._inputs = {value.name: value for value in self._model.graph.inputs}
        self._outputs = {value.name: value for value in self._model.graph.outputs}
        self._program = functools.lru_cache(maxsize=16)(functools.partial(_program, self._model.graph))
        self._is_closed = False

    def close(self) -> None:
        self._is_closed = True
        self._runner.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def kernels(self, input_feed: Mapping[str, Any]) -> list[KernelReport]:
        """The dispatches of a run with these feeds, in order, each with its operators and WGSL."""
        reports: list[KernelReport] = []

        def watch(segment: Segment, _: Mapping[str, Any], sizes: Mapping[str, int]) -> None:
            if segment.graph is not None:
                reports.extend(segment.context.kernels(segment.graph, sizes=sizes))

        self._run(None, input_feed, (), {}, watch)
        return reports

    def profile(self, input_feed: Mapping[str, Any]) -> list[KernelReport]:
        """Like `kernels`, with each dispatch timed on the device."""
        reports: list[KernelReport] = []

        def watch(segment: Segment, feeds: Mapping[str, Any], sizes: Mapping[str, int]) -> None:
            if segment.graph is not None:
                reports.extend(segment.context.profile(segment.graph, feeds, sizes=sizes))

        self._run(None, input_feed, (), {}, watch)
        return reports

    def get_inputs(self) -> list[NodeArg]:
        return [_described(value) for value in self._inputs.values() if value.constant is None]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [_described(value) for value in self._inputs.values() if value.constant is not None]

    def get_outputs(self) -> list[NodeArg]:
        return [_described(value) for value in self._model.graph.outputs]

    @property
    def host_nodes(self) -> list[str]:
        """The nodes that compute on the host: float64 ones, and those whose output size depends on data.

        The few integer operators that need float64 for some values join the list when they first do.
        """
        met = list(self._runner.settings.host_nodes)
        return [node.name for node in dict.fromkeys([*hosting.host_nodes(self._model.graph), *met])]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        *,
        on_device: Collection[str] = (),
        in_place: Mapping[str, str] | None = None,
    ) -> list[Any]:
        """The named outputs, or all of them, as new arrays.

        Feeds may be arrays or MLTensors. The outputs named in `on_device` come back as MLTensors. `in_place` maps
        outputs to inputs, fed as MLTensors, that an operator may update instead of making a copy.
        """
        return self._run(output_names, input_feed, on_device, in_place or {}, lambda *_: None)

    def _run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        on_device: Collection[str],
        in_place: Mapping[str, str],
        watch: Watcher,
    ) -> list[Any]:
        if self._is_closed:
            raise InvalidStateError("the session is closed")
        _check_names("output", [*(output_names or ()), *on_device, *in_place], self._outputs)
        _check_names("input", [*input_feed, *in_place.values()], self._inputs)
        if missing := [x for x in self._inputs.values() if x.name not in input_feed and _is_required(x)]:
            listed = ", ".join(f"{x.name!r} ({x.type}, shape {x.shape})" for x in map(_described, missing))
            raise InvalidArgument(f"these inputs are missing: {listed}")
        outputs = (
            tuple(self._outputs[name] for name in output_names) if output_names else tuple(self._model.graph.outputs)
        )
        environment = {
            value: feeds.accept(value, input_feed.get(name))
            for name, value in self._inputs.items()
            if name in input_feed or value.constant is None
        }
        shared = tuple((self._outputs[output], self._inputs[source]) for output, source in in_place.items())
        program = self._program(outputs, shared, frozenset(environment))
        kept = {*on_device, *in_place}
        try:
            results = self._runner.run(
                program, environment, {value for value in outputs if value.name not in kept}, watch
            )
            return self._deliver(outputs, results, kept)
        except CheckError as error:
            raise InvalidArgument(str(error)) from None

    def _deliver(self, outputs: Sequence[Value], results: Sequence[Concrete], kept: Collection[str]) -> list[Any]:
        handed_out: set[int] = set()

        def convert(keep: bool, tensor: Tensor) -> Any:
            is_own = tensor.is_fresh and id(tensor.data) not in handed_out
            handed_out.add(id(tensor.data))
            if keep and isinstance(tensor.data, MLTensor):
                return tensor.data
            if keep and 0 not in tensor.data.shape and tensor.type is not types.DOUBLE:
                return self._runner.upload(tensor)
            array = self._runner.read(tensor)
            return array if is_own else np.array(array)

        return [
            feeds.deliver(x, result, functools.partial(convert, x.name in kept))
            for x, result in zip(outputs, results, strict=True)
        ]


def _program(
    graph: Graph, outputs: tuple[Value, ...], shared: tuple[tuple[Value, Value], ...], fed: frozenset[Value]
) -> Program:
    """`fed` only tells programs apart: an initializer that is overridden is no longer a constant."""
    return Program(graph, outputs, dict(shared))


def _is_required(value: Value) -> bool:
    return value.constant is None and not (value.declared and value.declared.is_optional)


def _described(value: Value) -> NodeArg:
    declared = value.declared
    return NodeArg(value.name, str(declared or ""), list(declared.shape or ()) if declared else [])


def _check_names(kind: str, names: Sequence[str], known: Mapping[str, Value]) -> None:
    if unknown := [name for name in names if name not in known]:
        raise InvalidArgument(f"the model has no {kind} {', '.join(map(repr, unknown))}; its {kind}s are {list(known)}")
