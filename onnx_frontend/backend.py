"""ONNX's standard Backend interface. The module itself is a backend, as `onnx.backend.test` expects."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import helper
from onnx.backend import base

from onnx_frontend.errors import InvalidArgument, ModelError, UnsupportedError
from onnx_frontend.loading.reader import Source, load
from onnx_frontend.session.inference_session import InferenceSession
from onnx_frontend.session.providers import GPU

_DEVICE_TYPES = ("CPU", "CUDA", "GPU")


class BackendRep(base.BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        self._inputs = [x.name for x in session.get_inputs()]
        self._outputs = base.namedtupledict("Outputs", [x.name for x in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, by position or name, for a dict of feeds, a list of them in order, or the only one."""
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(listed) != len(self._inputs):
                raise InvalidArgument(f"the model's inputs are {self._inputs}, but {len(listed)} were given")
            inputs = dict(zip(self._inputs, listed, strict=True))
        return self._outputs(*self.session.run(None, inputs, **kwargs))


class Backend(base.Backend):
    """Every device, "CPU" too, means the GPU, and a number as in "CUDA:1" picks the adapter."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        kind, colon, number = device.partition(":")
        return kind in _DEVICE_TYPES and (not colon or number.isdecimal())

    @classmethod
    def is_compatible(cls, model: Source, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the model loads. A run may still refuse a type or a shape."""
        try:
            load(model)
        except (ModelError, UnsupportedError):
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: Source, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """The keywords are InferenceSession's."""
        if not cls.supports_device(device):
            raise InvalidArgument(f"the device is {device!r}, but must be one of {_DEVICE_TYPES}, or such as 'GPU:1'")
        kwargs.setdefault("providers", [(GPU, {"device_id": device.partition(":")[2] or 0})])
        return BackendRep(InferenceSession(model, **kwargs))

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Run one node, in the latest opset or in `opset_version`, on an array for each input that it names."""
        names = list(filter(None, node.input))
        if not isinstance(inputs, Mapping) and len(inputs) == len(names):
            inputs = dict(zip(names, inputs, strict=True))
        graph = helper.make_graph([node], node.op_type, _untyped(names), _untyped(node.output))
        version = kwargs.pop("opset_version", 1 if node.domain else onnx.defs.onnx_opset_version())
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
        return cls.run_model(model, inputs, device, **kwargs)


def _untyped(names: Sequence[str]) -> list[onnx.ValueInfoProto]:
    return [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names) if name]


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run = run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
