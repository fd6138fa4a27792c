"""InferenceSession: an ONNX model, loaded and ready to run, with onnxruntime's interface."""

from __future__ import annotations

import contextlib
import copy
import gc
import os
import warnings
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Self

import numpy as np

import mlgraph
from mlgraph import InvalidStateError, KernelReport, MLContext
from mlgraph.workers import Job, Workers
from onnx_frontend import session
from onnx_frontend.errors import Fail, InvalidArgument
from onnx_frontend.session.options import Defaults, GraphOptimizationLevel, RunOptions, SessionOptions
from onnx_frontend.session.providers import CPU, GPU, ProviderOptions, Providers, device_id_of, shared_context
from onnx_frontend.session.recorder import Recording

if TYPE_CHECKING:
    import onnx

    from onnx_frontend.loading.reader import Model, Source
    from onnx_frontend.session.engine import BoundRun, Engine
    from onnx_frontend.session.io_binding import IOBinding
    from onnx_frontend.session.metadata import ModelMetadata, NodeArg
    from onnx_frontend.session.ort_value import OrtValue
    from onnx_frontend.session.runner import Watcher
    from onnx_frontend.tracing.segments import Segment

_ONNXRUNTIME_KEYWORDS = {"disabled_optimizers", "enable_fallback", "read_config_from_model"}


class InferenceSession:
    """Runs an ONNX model, given as a path, bytes or a ModelProto. It is safe to call from several threads.

    It runs on `context`, or else on the adapter that a provider's `device_id` picks, whatever the provider's name.
    `seed` makes the model's random operators repeatable. `optimize=False` is short for ORT_DISABLE_ALL.
    """

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        *,
        context: MLContext | None = None,
        seed: int | None = None,
        optimize: bool = True,
        **ignored: Any,
    ) -> None:
        self._options = copy.deepcopy(_checked("sess_options", sess_options, SessionOptions) or SessionOptions())
        if not optimize:
            self._options.graph_optimization_level = GraphOptimizationLevel.ORT_DISABLE_ALL
        if unknown := sorted(ignored.keys() - _ONNXRUNTIME_KEYWORDS):
            warnings.warn(f"InferenceSession ignores the keywords {unknown}", stacklevel=2)
        if self._options.optimized_model_filepath:
            warnings.warn("optimized_model_filepath is not written: models become shaders, not ONNX", stacklevel=2)
        device_id = device_id_of(providers, provider_options)
        if device_id and context is not None:
            raise InvalidArgument("give either a context or a device_id")
        self._device_id = None if context else device_id or 0
        self._seed = Defaults.seed if seed is None else seed
        # Libraries read this, as it is in onnxruntime.
        self._model_path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        if context is None:
            # Drivers start without the GIL, so most of this package is imported and the model is read meanwhile.
            opening = Workers(1).submit(shared_context, device_id or 0)
        model = session.loader.load(path_or_bytes, self._options)
        context = context or opening.result()
        self._open(model, context)

    def _open(self, model: Model, context: MLContext) -> None:
        self._engine: Engine | None = self._new_engine(model, context)
        self._worker = Workers(1)
        self._recording = Recording(self._options.profile_file_prefix) if self._options.enable_profiling else None
        if self._recording is not None:
            weakref.finalize(self, self._recording.end)

    def _new_engine(self, model: Model, context: MLContext) -> Engine:
        return session.engine.Engine(model, context, self._seed, self._options)

    def _live(self) -> Engine:
        if (engine := self._engine) is None:
            raise InvalidStateError("the session is closed")
        return engine

    def _check_open(self, *_: object) -> None:
        self._live()

    def close(self) -> None:
        """Release the model, on the device and on the host. Queued runs fail, and earlier results live on."""
        engine, self._engine = self._engine, None
        if engine is not None:
            engine.release()
            del engine
            gc.collect()  # traced segments refer to each other, and to the weights on the host
            self.end_profiling()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """The weights travel too, so the receiver needs no file. It opens a device of its own, with the same id."""
        own = {name: x for name, x in vars(self).items() if name not in ("_engine", "_worker", "_recording")}
        return own | {"_engine": (self._live().model, self.context.accelerated)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        model, accelerated = state["_engine"]
        context = shared_context(self._device_id or 0) if accelerated else mlgraph.create_context(accelerated=False)
        self._open(model, context)

    # The model

    def get_inputs(self) -> list[NodeArg]:
        return [session.metadata.described(value) for value in self._live().inputs.values() if value.constant is None]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [
            session.metadata.described(value) for value in self._live().inputs.values() if value.constant is not None
        ]

    def get_outputs(self) -> list[NodeArg]:
        return [session.metadata.described(value) for value in self._live().model.graph.outputs]

    def get_modelmeta(self) -> ModelMetadata:
        return session.metadata.metadata(self._live().model.proto)

    def get_session_options(self) -> SessionOptions:
        return copy.deepcopy(self._options)

    @property
    def proto(self) -> onnx.ModelProto:
        """The model's structure, to be read and not changed. Its weights may be missing."""
        return self._live().model.proto

    @property
    def host_nodes(self) -> list[str]:
        """The nodes that compute on the host: float64 ones, a Unique with an axis, and `on_host` operators.

        The few integer operators that need float64 for some values join the list when they first do.
        """
        return self._live().host_nodes()

    # Where it runs

    @property
    def context(self) -> MLContext:
        return self._live().context

    def get_providers(self) -> list[str]:
        """What is really in use, whichever were asked for."""
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        options = {} if self._device_id is None else {"device_id": str(self._device_id)}
        return {GPU: options, CPU: {}} if self.context.accelerated else {CPU: {}}

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        """Move to the adapter that a `device_id` picks. With none, stay."""
        engine, device_id = self._live(), device_id_of(providers, provider_options)
        if device_id is not None and (context := shared_context(device_id)) is not engine.context:
            self._engine, self._device_id = self._new_engine(engine.model, context), device_id

    def disable_fallback(self) -> None:
        """Has no effect: a run that fails is never tried again elsewhere."""

    enable_fallback = disable_fallback

    # Running

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
        *,
        on_device: Collection[str] = (),
        in_place: Mapping[str, str] | None = None,
    ) -> list[Any]:
        """The named outputs, or all of them, as new arrays. A name may also be that of any node's output.

        Feeds may be arrays, OrtValues or MLTensors. The outputs named in `on_device` come back as new MLTensors.
        `in_place` maps outputs to inputs, fed as MLTensors, that an operator may update instead of making a copy.
        """
        engine = self._live()
        feeds = session.ort_value.as_feeds(input_feed, engine)
        with self._watching(run_options) as watch:
            return engine.run(output_names, feeds, watch, on_device, in_place or {})

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object] | None = None,
        user_data: Any = None,
        run_options: RunOptions | None = None,
    ) -> Future[list[Any]]:
        """Queue a run on the session's own thread. Arrays are copied first, so the caller may reuse them at once.

        That thread then calls `callback(outputs, user_data, "")`, or `callback([], user_data, message)` on failure.
        """
        names = copy.copy(output_names)
        feeds = {name: _copied(feed) for name, feed in session.ort_value.as_feeds(input_feed, self._live()).items()}
        future: Job[list[Any]] = Job()
        if callback is not None:
            future.add_done_callback(lambda done: _call_back(callback, done, user_data))
        self._worker.submit(future.run, self.run, names, feeds, run_options)
        return future

    def io_binding(self) -> IOBinding:
        return session.io_binding.IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        engine = self._live()
        with self._watching(run_options) as watch:
            iobinding._run(engine, watch)

    def _run_bound(self, bound: BoundRun, input_feed: Mapping[str, Any]) -> dict[str, Any]:
        engine = self._live()
        with self._watching(None) as watch:
            return engine.run_bound(bound, input_feed, watch)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Like `run`, with the outputs as OrtValues on the host."""
        return [
            session.ort_value.as_values(output, "cpu")
            for output in self.run(output_names, input_dict_ort_values, run_options)
        ]

    def create_ortvalue_from_shape_and_type(
        self, shape: Sequence[int], element_type: Any, device_type: str, device_id: int = 0
    ) -> OrtValue:
        """Zeros on the host, or on this session's context."""
        return session.ort_value.OrtValue.ortvalue_from_shape_and_type(
            shape, element_type, device_type, context=self.context
        )

    def _watching(self, run_options: RunOptions | None) -> contextlib.AbstractContextManager[Watcher]:
        is_plain = run_options is None and self._recording is None
        return contextlib.nullcontext(self._check_open) if is_plain else self._watching_closely(run_options)

    @contextlib.contextmanager
    def _watching_closely(self, run_options: RunOptions | None) -> Iterator[Watcher]:
        _checked("run_options", run_options, RunOptions)
        recording = self._recording
        with recording.run() if recording and recording.is_active else contextlib.nullcontext() as reports:

            def watch(segment: Segment, feeds: Mapping[str, Any], sizes: Mapping[str, int]) -> None:
                self._live()
                if run_options is not None and run_options.terminate:
                    raise Fail("the run was stopped, since its RunOptions has terminate set")
                if reports is not None and segment.graph is not None:
                    reports.extend(segment.context.profile(segment.graph, feeds, sizes=sizes))

            yield watch

    # Profiles

    def kernels(self, input_feed: Mapping[str, Any]) -> list[KernelReport]:
        """Run on these feeds, and give the dispatches in order, each with its operators and WGSL."""
        return self._reports(input_feed, lambda context, graph, _, sizes: context.kernels(graph, sizes=sizes))

    def profile(self, input_feed: Mapping[str, Any]) -> list[KernelReport]:
        """Like `kernels`, with each dispatch timed on the device."""
        return self._reports(input_feed, MLContext.profile)

    def _reports(self, input_feed: Mapping[str, Any], report: Callable[..., list[KernelReport]]) -> list[KernelReport]:
        engine = self._live()
        reports: list[KernelReport] = []

        def watch(segment: Segment, feeds: Mapping[str, Any], sizes: Mapping[str, int]) -> None:
            if segment.graph is not None:
                reports.extend(report(segment.context, segment.graph, feeds, sizes=sizes))

        engine.run(None, session.ort_value.as_feeds(input_feed, engine), watch)
        return reports

    def end_profiling(self) -> str:
        """Stop what `enable_profiling` began, and return the path of its Chrome trace, or "" if there is none."""
        return self._recording.end() if self._recording else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._recording.start_ns if self._recording else 0


def _checked(name: str, options: Any, kind: type) -> Any:
    if options is not None and not isinstance(options, kind):
        given = f"{type(options).__module__}.{type(options).__name__}"
        raise TypeError(f"{name} must be an onnx_frontend.{kind.__name__}, not {given}")
    return options


def _copied(feed: Any) -> Any:
    if isinstance(feed, list | tuple):
        return [_copied(item) for item in feed]
    return feed.copy() if isinstance(feed, np.ndarray) else feed


def _call_back(callback: Callable[[list[Any], Any, str], object], done: Future[list[Any]], user_data: Any) -> None:
    if done.cancelled():
        callback([], user_data, "the run was cancelled")
    elif (error := done.exception()) is not None:
        callback([], user_data, f"{type(error).__name__}: {error}")
    else:
        callback(done.result(), user_data, "")
