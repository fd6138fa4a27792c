"""IOBinding: where a session's inputs come from and its outputs go, from one run to the next."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from mlgraph import InvalidStateError, MLTensor
from onnx_frontend.errors import InvalidArgument
from onnx_frontend.session.engine import Engine
from onnx_frontend.session.feeds import check_names
from onnx_frontend.session.metadata import NodeArg
from onnx_frontend.session.ort_value import OrtValue, as_feeds, as_values, at_pointer, is_host
from onnx_frontend.session.runner import Watcher
from onnx_frontend.types import ElementType


class _Session(Protocol):
    def get_inputs(self) -> list[NodeArg]: ...
    def get_overridable_initializers(self) -> list[NodeArg]: ...
    def get_outputs(self) -> list[NodeArg]: ...


class IOBinding:
    """Made by `InferenceSession.io_binding`. Binding copies nothing: a run reads what the inputs hold by then."""

    def __init__(self, session: _Session) -> None:
        self._input_names = dict.fromkeys(x.name for x in session.get_inputs() + session.get_overridable_initializers())
        self._output_names = dict.fromkeys(x.name for x in session.get_outputs())
        self._inputs: dict[str, Any] = {}
        # An OrtValue to fill, or the type of device on which each run makes a new one.
        self._targets: dict[str, OrtValue | str] = {}
        self._outputs: dict[str, Any] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        check_names("input", [name], self._input_names)
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue | Sequence[OrtValue]) -> None:
        self.bind_cpu_input(name, ortvalue)

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        """`buffer_ptr` is an address on the host, or the `data_ptr()` of an OrtValue."""
        self.bind_ortvalue_input(name, at_pointer(device_type, buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Have runs fill an OrtValue. If it is also an input, operators that keep a cache update it in place."""
        if not isinstance(ortvalue, OrtValue):
            raise TypeError(f"output {name!r} must be bound to an OrtValue, not {type(ortvalue).__name__}")
        check_names("output", [name], self._output_names)
        self._targets[name] = self._outputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Have each run make a new OrtValue, on the host or on the session's device, or else fill `buffer_ptr`."""
        if buffer_ptr is None:
            check_names("output", [name], self._output_names)
            self._targets[name] = device_type
            self._outputs.pop(name, None)
        elif element_type is None or shape is None:
            raise InvalidArgument(f"output {name!r} has a buffer_ptr, so it needs an element_type and a shape")
        else:
            self.bind_ortvalue_output(name, at_pointer(device_type, buffer_ptr, element_type, shape))

    def get_outputs(self) -> list[Any]:
        """An OrtValue for each output, in the order in which they were bound."""
        if waiting := [name for name in self._targets if name not in self._outputs]:
            raise InvalidStateError(f"the outputs {waiting} have no value until run_with_iobinding succeeds")
        return [self._outputs[name] for name in self._targets]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [_on_host(output) for output in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets.clear()
        self._outputs.clear()

    def synchronize_inputs(self) -> None:
        """Returns at once: the device does its work in order, and reading a value waits for it."""

    synchronize_outputs = synchronize_inputs

    def _run(self, engine: Engine, watch: Watcher) -> None:
        if not self._targets:
            raise InvalidArgument("no output is bound: call bind_output first")
        feeds = as_feeds(self._inputs, engine)
        resident = {id(self._inputs[name]): name for name, feed in feeds.items() if isinstance(feed, MLTensor)}
        in_place = {name: resident[id(target)] for name, target in self._targets.items() if id(target) in resident}
        devices = {name: x if isinstance(x, str) else x._device_type for name, x in self._targets.items()}

        def wrap(name: str, tensor: MLTensor, element: ElementType) -> Any:
            is_state = name in in_place and tensor is feeds[in_place[name]]
            return self._targets[name] if is_state else OrtValue(tensor, element, devices[name], engine.context)

        hosts = set(filter(is_host, set(devices.values())))
        on_device = [name for name, device_type in devices.items() if device_type not in hosts]
        results = engine.run(list(devices), feeds, watch, on_device, in_place, wrap)
        values: dict[str, Any] = dict(self._targets)
        filled = {}
        for (name, target), result in zip(self._targets.items(), results, strict=True):
            if result is target:
                continue
            values[name] = as_values(result, devices[name])
            if isinstance(target, OrtValue):
                if not isinstance(values[name], OrtValue):
                    raise InvalidArgument(f"output {name!r} is not a tensor, so it cannot fill {target}")
                target._check_fit(f"output {name!r}", values[name])
                filled[name] = target
        for name, target in filled.items():
            target._take(values[name])
        self._outputs = values | filled


def _on_host(output: Any) -> Any:
    if isinstance(output, list):
        return [_on_host(item) for item in output]
    return None if output is None else np.array(output)
