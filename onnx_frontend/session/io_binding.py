"""IOBinding: where a session's inputs come from and its outputs go, from one run to the next."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from mlgraph import InvalidStateError, MLTensor
from onnx_frontend.errors import InvalidArgument
from onnx_frontend.session.engine import BoundRun, Engine
from onnx_frontend.session.feeds import check_names
from onnx_frontend.session.metadata import NodeArg
from onnx_frontend.session.ort_value import OrtValue, as_feeds, as_values, at_pointer, is_host
from onnx_frontend.session.runner import Watcher
from onnx_frontend.types import ElementType


class _Session(Protocol):
    def get_inputs(self) -> list[NodeArg]: ...
    def get_overridable_initializers(self) -> list[NodeArg]: ...
    def get_outputs(self) -> list[NodeArg]: ...


class _Prepared(NamedTuple):
    """What follows from the outputs' targets, and from which of those are also inputs."""

    engine: weakref.ref[Engine]
    run: BoundRun
    targets: Collection[OrtValue | str]
    devices: Mapping[str, str]
    # The OrtValue of each of the run's tensors, and the names of the other inputs.
    holders: Sequence[OrtValue]
    fed: Collection[str]

    def is_current(self, engine: Engine) -> bool:
        """Any binding's run may have given an OrtValue another tensor."""
        return self.engine() is engine and [x._data for x in self.holders] == list(self.run.tensors.values())

    def allows(self, name: str, feed: Any) -> bool:
        return name in self.fed and not (isinstance(feed, OrtValue) and feed in self.targets)


class IOBinding:
    """Made by `InferenceSession.io_binding`. Binding copies nothing: a run reads what the inputs hold by then."""

    def __init__(self, session: _Session) -> None:
        self._input_names = dict.fromkeys(x.name for x in session.get_inputs() + session.get_overridable_initializers())
        self._output_names = dict.fromkeys(x.name for x in session.get_outputs())
        self._inputs: dict[str, Any] = {}
        # An OrtValue to fill, or the type of device on which each run makes a new one.
        self._targets: dict[str, OrtValue | str] = {}
        self._outputs: dict[str, Any] = {}
        self._prepared: _Prepared | None = None

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        check_names("input", [name], self._input_names)
        is_new = name not in self._inputs or self._inputs[name] is not arr_on_cpu
        if is_new and self._prepared and not self._prepared.allows(name, arr_on_cpu):
            self._prepared = None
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
        self._set_target(name, ortvalue)
        self._outputs[name] = ortvalue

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
            self._set_target(name, device_type)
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
        self._inputs, self._prepared = {}, None

    def clear_binding_outputs(self) -> None:
        self._targets, self._outputs, self._prepared = {}, {}, None

    def synchronize_inputs(self) -> None:
        """Returns at once: the device does its work in order, and reading a value waits for it."""

    synchronize_outputs = synchronize_inputs

    def _set_target(self, name: str, target: OrtValue | str) -> None:
        check_names("output", [name], self._output_names)
        if self._targets.get(name) != target:
            self._targets[name], self._prepared = target, None

    def _run(self, engine: Engine, watch: Watcher) -> None:
        if not (self._prepared and self._prepared.is_current(engine)):
            self._prepared = self._prepare(engine)
        run, devices, fed = self._prepared.run, self._prepared.devices, self._prepared.fed

        def wrap(name: str, tensor: MLTensor, element: ElementType) -> OrtValue:
            return OrtValue(tensor, element, devices[name], engine.context)

        results = engine.run_bound(run, as_feeds({name: self._inputs[name] for name in fed}, engine), watch, wrap)
        values = {name: as_values(result, devices[name]) for name, result in results.items()}
        filled = {name: target for name in values if isinstance(target := self._targets[name], OrtValue)}
        for name, target in filled.items():
            if not isinstance(values[name], OrtValue):
                raise InvalidArgument(f"output {name!r} is not a tensor, so it cannot fill {target}")
            target._check_fit(f"output {name!r}", values[name])
        for name, target in filled.items():
            target._take(values.pop(name))
        self._outputs |= values

    def _prepare(self, engine: Engine) -> _Prepared:
        if not self._targets:
            raise InvalidArgument("no output is bound: call bind_output first")
        targets = set(self._targets.values())
        shared = {name: x for name, x in self._inputs.items() if isinstance(x, OrtValue) and x in targets}
        tensors = {name: x for name, x in as_feeds(shared, engine).items() if isinstance(x, MLTensor)}
        sources = {shared[name]: name for name in tensors}
        in_place = {name: sources[x] for name, x in self._targets.items() if x in sources}
        devices = {name: x if isinstance(x, str) else x._device_type for name, x in self._targets.items()}
        run = BoundRun(list(devices), tensors, [name for name, x in devices.items() if not is_host(x)], in_place)
        fed = dict.fromkeys(name for name in self._inputs if name not in tensors)
        return _Prepared(weakref.ref(engine), run, targets, devices, [shared[name] for name in tensors], fed)


def _on_host(output: Any) -> Any:
    if isinstance(output, list):
        return [_on_host(item) for item in output]
    return None if output is None else np.array(output)
