"""onnxruntime's execution providers. Whichever a program names, only its `device_id` counts: it picks the adapter."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import mlgraph
from mlgraph import MLContext
from mlgraph.workers import Lock
from onnx_frontend.errors import InvalidArgument

GPU = "WebGpuExecutionProvider"
CPU = "CPUExecutionProvider"
_OTHERS = (
    "CUDA Tensorrt NvTensorRTRTX ROCM MIGraphX Dml CoreML OpenVINO Dnnl Xnnpack ACL ArmNN Nnapi QNN SNPE VitisAI CANN "
    "Rknpu VSINPU WebNN Js Azure"
)

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]]
ProviderOptions: TypeAlias = Sequence[Mapping[str, Any]]

_contexts: dict[int, MLContext] = {}
_opening = Lock()


def get_available_providers() -> list[str]:
    """All of onnxruntime's, since libraries refuse a name that is not listed. The first is the one that is used."""
    return [GPU, *(f"{name}ExecutionProvider" for name in _OTHERS.split()), CPU]


get_all_providers = get_available_providers


def get_device() -> str:
    """The kind of device that this runtime is built for, as in onnxruntime. A session's own is in its `context`."""
    return "GPU"


def shared_context(device_id: int = 0) -> MLContext:
    """The context that a device's sessions and OrtValues share, so that tensors can pass between them.

    Device 0 is the default adapter, which MLGRAPH_ADAPTER may choose. Any other number is an adapter's index.
    """
    with _opening.held:
        if device_id not in _contexts or _contexts[device_id].lost.done():
            _contexts[device_id] = mlgraph.create_context(adapter=device_id or None)
        return _contexts[device_id]


def device_id_of(providers: Providers | None, provider_options: ProviderOptions | None) -> int | None:
    """The first `device_id` among the options, which come paired with the names or in a list of their own."""
    if isinstance(providers, str):
        raise InvalidArgument(f"providers must be a list, such as [{providers!r}]")
    listed: Sequence[Any] = providers or ()
    if listed and provider_options is not None:
        if len(listed) != len(provider_options):
            raise InvalidArgument(f"there are {len(listed)} providers, but {len(provider_options)} provider_options")
        listed = list(zip(listed, provider_options, strict=True))
    given = [options["device_id"] for options in map(_options, listed) if "device_id" in options]
    if given and not str(given[0]).isdecimal():
        raise InvalidArgument(f"device_id must be the index of an adapter, not {given[0]!r}")
    return int(given[0]) if given else None


def _options(provider: Any) -> Mapping[str, Any]:
    match provider:
        case str():
            return {}
        case (str(), Mapping() as options):
            return options
    raise InvalidArgument(f"a provider is a name, or a name and a dict of options, not {provider!r}")
