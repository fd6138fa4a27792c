"""The session and options that `replace_onnxruntime` gives: ours, with the real onnxruntime for what we refuse."""

from __future__ import annotations

import contextlib
import copy
import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from attrs import define, field

from mlgraph.workers import Lock, Workers
from onnx_frontend.errors import Fail, InvalidArgument, ModelError, UnsupportedError
from onnx_frontend.loading.reader import Source
from onnx_frontend.session import inference_session, options, real_onnxruntime
from onnx_frontend.session.fallback import Fallback, OptionsCall
from onnx_frontend.session.ort_value import OrtValue
from onnx_frontend.session.providers import GPU, ProviderOptions, Providers

__all__ = ["InferenceSession", "SessionOptions"]

# A library that finds one of these first takes the session for a slow one, or gives it pointers to CUDA's memory.
_NEVER_FIRST = ("CPU", "CUDA", "Tensorrt", "NvTensorRT", "ROCM", "MIGraphX")

_moving = Lock()


@define(kw_only=True)
class SessionOptions(options.SessionOptions):
    """Also keeps the calls that only onnxruntime can act on."""

    _libraries: list[OptionsCall] = field(factory=list, init=False)
    _initializers: list[OptionsCall] = field(factory=list, init=False)

    def register_custom_ops_library(self, path: str, /) -> None:
        self._libraries.append(("register_custom_ops_library", (path,)))

    def add_initializer(self, name: str, value: OrtValue, /) -> None:
        self._initializers.append(("add_initializer", (name, value)))

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue], /) -> None:
        self._initializers.append(("add_external_initializers", (names, values)))


def _answered_by_fallback(method: Callable[..., Any]) -> Any:
    @functools.wraps(method)
    def answer(self: InferenceSession) -> Any:
        fallback = self._fallback
        return method(self) if fallback is None else getattr(fallback.session, method.__name__)()

    return answer


def _retried_in_fallback(method: Callable[..., Any]) -> Any:
    """Some types and sizes are refused only once a run meets them. The session moves if onnxruntime can run them."""

    @functools.wraps(method)
    def run(self: InferenceSession, *arguments: Any, **keywords: Any) -> Any:
        is_ours = self._fallback is None
        try:
            return method(self, *arguments, **keywords)
        except (ModelError, UnsupportedError) as refusal:
            if not is_ours:
                raise
            with _or_raise(refusal):
                fallback = self._real_session(self._options)
                trial = object.__new__(InferenceSession)
                vars(trial).update(vars(self), _engine=fallback, _recording=None)
                result = method(trial, *arguments, **keywords)
            self._move_to(fallback, str(refusal))
            return result

    return run


@contextlib.contextmanager
def _or_raise(refusal: Fail) -> Iterator[None]:
    """If onnxruntime does no better, the error is the one that there would be without it."""
    try:
        yield
    except (Fail, InvalidArgument) as error:
        refusal.add_note(f"onnxruntime could not take over: {error}")
        raise refusal from None


_Ours = inference_session.InferenceSession


class InferenceSession(_Ours):
    """Runs a model as shaders, or else in the installed onnxruntime on the CPU, and then logs why."""

    _engine: Any = None

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: options.SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        **keywords: Any,
    ) -> None:
        self._source = path_or_bytes
        # onnxruntime's tools make a session just for its optimised model, which only it can write.
        if (
            isinstance(sess_options, options.SessionOptions)
            and sess_options.optimized_model_filepath
            and real_onnxruntime.load()
        ):
            self._real_session(sess_options, disabled_optimizers=keywords.get("disabled_optimizers"))
            sess_options = copy.copy(sess_options)
            sess_options.optimized_model_filepath = ""
        try:
            super().__init__(path_or_bytes, sess_options, providers, provider_options, **keywords)
            if isinstance(sess_options, SessionOptions) and sess_options._initializers:
                raise UnsupportedError("initializers in the session's options are not supported")
        except Fail as refusal:
            with _or_raise(refusal):
                self._move_to(self._real_session(self._options), str(refusal))
        self._asked = _names(providers)

    def _real_session(self, given: options.SessionOptions, **keywords: Any) -> Fallback:
        if (real := real_onnxruntime.load()) is None:
            raise UnsupportedError("onnxruntime is not installed")
        calls = given._libraries + given._initializers if isinstance(given, SessionOptions) else []
        return Fallback(real, self._source, given, calls, **keywords)

    def _move_to(self, fallback: Fallback, reason: str) -> None:
        with _moving.held:
            if self._fallback is not None:
                return
            if self._engine is None:
                self._worker = Workers(1)
            self._engine, self._recording, self._reason = fallback, None, " ".join(reason.split())
        name = self._model_path or f"the model {fallback.session.get_modelmeta().graph_name!r}"
        logging.getLogger("mlgraph").warning("%s runs in onnxruntime on the CPU: %s", name, self._reason)

    @property
    def _fallback(self) -> Fallback | None:
        return self._engine if isinstance(self._engine, Fallback) else None

    def __getstate__(self) -> dict[str, Any]:
        """A model that onnxruntime runs travels as it was given, so the receiver needs the file."""
        if self._fallback is None:
            return super().__getstate__()
        return {name: x for name, x in vars(self).items() if name not in ("_engine", "_worker")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_engine" in state:
            super().__setstate__(state)
        else:
            vars(self).update(state)
            self._move_to(self._real_session(self._options), self._reason)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """Those in use, and those that were asked for, since libraries stop if they do not get theirs."""
        used = super().get_provider_options()
        if GPU not in used:
            return used
        leading = [name for name in self._asked if not name.startswith(_NEVER_FIRST)]
        return {name: dict(used.get(name, used[GPU])) for name in (*leading, GPU, *self._asked, *used)}

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        if self._fallback is None:
            super().set_providers(providers, provider_options)
            self._asked = _names(providers)

    # Libraries read these two, as they are in onnxruntime.
    _providers = property(lambda self: self.get_providers())
    _provider_options = property(lambda self: self.get_provider_options())

    get_inputs = _answered_by_fallback(_Ours.get_inputs)
    get_outputs = _answered_by_fallback(_Ours.get_outputs)
    get_overridable_initializers = _answered_by_fallback(_Ours.get_overridable_initializers)
    get_modelmeta = _answered_by_fallback(_Ours.get_modelmeta)
    end_profiling = _answered_by_fallback(_Ours.end_profiling)
    run = _retried_in_fallback(_Ours.run)
    run_with_iobinding = _retried_in_fallback(_Ours.run_with_iobinding)


def _names(providers: Providers | None) -> list[str]:
    return [provider if isinstance(provider, str) else provider[0] for provider in providers or ()]
