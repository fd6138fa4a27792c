"""MLContext: where graphs run and tensors live."""

from __future__ import annotations

import collections
import contextlib
import functools
import math
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, Literal, Self

import numpy as np

from mlgraph.arrays import as_array, as_bytes
from mlgraph.backend import Backend, KernelReport, Memory
from mlgraph.devices import accelerated_backend
from mlgraph.errors import InvalidStateError
from mlgraph.graph import STATUS, GraphRecord, MLGraph
from mlgraph.host import HostBackend
from mlgraph.ir import dims
from mlgraph.ir.dtypes import Array, DataType, from_bytes, to_bytes
from mlgraph.ir.graph import Graph
from mlgraph.ir.guards import Guards
from mlgraph.ir.weights import Weights
from mlgraph.ops.call import BuilderCall
from mlgraph.ops.limits import support_limits
from mlgraph.signature import Signature, Sized
from mlgraph.spelling import EitherSpelling, either_spelling
from mlgraph.tensor import MLTensor, Status, data_of, pending_statuses, raise_failed_check, settle
from mlgraph.textures import TextureCopier
from mlgraph.variants import Source, Variants

# A chain of runs that never reads anything back settles its checks after this many.
_MAX_PENDING_STATUSES = 64
_NOT_ITS_OWN = "input {!r} is updated in place, so it must be an MLTensor of its own"


@either_spelling
def create_context(
    device: Any = None,
    *,
    power_preference: Literal["default", "high-performance", "low-power"] = "default",
    accelerated: bool = True,
    adapter: int | str | None = None,
) -> MLContext:
    """A context on the best adapter, or on the given wgpu `device`.

    `adapter` chooses one by index or by part of its name, as does the environment variable MLGRAPH_ADAPTER.
    With `accelerated=False`, or when the machine has no adapter, graphs run in numpy.
    """
    call = BuilderCall("create_context", "", Guards(), extended=False)
    call.choice("power_preference", power_preference, ("default", "high-performance", "low-power"))
    accelerated = call.flag("accelerated", accelerated)
    call.require(accelerated or (device is None and adapter is None), "accelerated=False takes no adapter or device")
    call.require(device is None or adapter is None, "give either an adapter or a device")
    return MLContext(accelerated_backend(device, adapter, power_preference) if accelerated else HostBackend())


class MLContext(EitherSpelling):
    """Made by `create_context`. It is safe to share between threads, whose calls take turns."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._children: weakref.WeakSet[MLGraph | MLTensor] = weakref.WeakSet()
        self._textures = TextureCopier(backend)

    @property
    def accelerated(self) -> bool:
        """Whether graphs run as shaders."""
        return self._backend.accelerated

    @property
    def adapter(self) -> str:
        """What runs the graphs, in words."""
        return self._backend.description

    @property
    def device(self) -> Any:
        """The wgpu device, for the user's own work on it; None if graphs run in numpy."""
        with self._backend.lock:
            return self._backend.wgpu_device()

    @property
    def lost(self) -> Future[str]:
        """Resolves, with the reason, when the context is destroyed or its device is lost."""
        return self._backend.lost

    @property
    def usage(self) -> dict[str, int]:
        """What the context holds now, as device "bytes" and host "staging_bytes", and the "shaders" it has compiled."""
        with self._backend.lock:
            return self._backend.usage

    def op_support_limits(self) -> dict[str, Any]:
        """The data types and ranks that each operator accepts, in the specification's form and spelling."""
        return support_limits()

    def destroy(self) -> None:
        """Lose the context, and destroy its graphs and tensors."""
        with self._backend.lock:
            for child in list(self._children):
                child.destroy()
            self._textures.release()
            self._backend.close("destroy() was called")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.destroy()

    def __repr__(self) -> str:
        return f"MLContext({self.adapter})"

    # Tensors

    def create_tensor(
        self, *, data_type: str, shape: Sequence[int], readable: bool = False, writable: bool = False
    ) -> MLTensor:
        """A tensor of zeros. `readable` and `writable` allow `read_tensor` and `write_tensor`."""
        with self._backend.lock:
            call = BuilderCall("create_tensor", "", Guards(), extended=False)
            readable, writable = call.flag("readable", readable), call.flag("writable", writable)
            dtype, sizes = self._descriptor("create_tensor", data_type, shape)
            memory = self._backend.allocate(dtype.byte_length(math.prod(sizes)))
            return self._adopt(MLTensor(self, dtype, sizes, memory, readable=readable, writable=writable))

    def create_constant_tensor(self, input_data: Any, *, data_type: str, shape: Sequence[int]) -> MLTensor:
        """A copy of `input_data` for `builder.constant`. Graphs that use it share one copy on the device."""
        with self._backend.lock:
            dtype, sizes = self._descriptor("create_constant_tensor", data_type, shape)
            data = as_bytes(input_data, dtype, sizes, "create_constant_tensor: input_data").copy()
            return self._adopt(MLTensor(self, dtype, sizes, Weights(data, dtype, sizes)))

    def write_tensor(self, tensor: MLTensor, input_data: Any) -> None:
        """Copy an array of the tensor's data type, or its raw bytes, into a writable tensor."""
        with self._backend.lock:
            memory = self._memory(tensor, "write_tensor: the tensor")
            if not tensor.writable:
                raise TypeError("write_tensor: the tensor was not created with writable=True")
            self._backend.write(memory, as_bytes(input_data, tensor._dtype, tensor.shape, "write_tensor: input_data"))
            tensor._statuses = ()

    def read_tensor(self, tensor: MLTensor, output_data: Any = None) -> Array:
        """A readable tensor's data once earlier work has ended: as a new array, or in the buffer `output_data`."""
        with self._backend.lock:
            memory = self._readable(tensor, "read_tensor")
            target = None if output_data is None else _writable_bytes(output_data, tensor)
            data, *outcomes = self._backend.read([memory, *(status.memory for status in tensor._statuses)])
            settle(tensor._statuses, outcomes, [tensor])
        if target is not None:
            target[:] = data
        return from_bytes(data if target is None else target, tensor._dtype, tensor.shape)

    def begin_read(self, tensor: MLTensor) -> Callable[[], Array]:
        """Queue a read of a readable tensor, and return the function that gives its data as it is now.

        That function does not wait for work queued in between, so the device stays busy while the host looks.
        """
        return self.begin_reads([tensor])[0]

    def begin_reads(self, tensors: Sequence[MLTensor]) -> list[Callable[[], Array]]:
        """`begin_read` for each tensor, at the cost of one."""
        with self._backend.lock:
            memories = [self._readable(tensor, "begin_read") for tensor in tensors]
            memories += dict.fromkeys(status.memory for tensor in tensors for status in tensor._statuses)
            waiting = [self._backend.begin_read(memories)]
        copies: list[Array] = []

        def finish(position: int, tensor: MLTensor, statuses: Sequence[Status]) -> Array:
            with self._backend.lock:
                if not copies:
                    self._check_alive()
                    if not waiting:
                        raise InvalidStateError("this read was interrupted: begin another")
                    copies.extend(waiting.pop()())
                outcomes = [copies[memories.index(status.memory)] for status in statuses]
                settle(statuses, outcomes, [tensor] if tensor._statuses is statuses else [])
            return from_bytes(copies[position], tensor._dtype, tensor.shape)

        return [functools.partial(finish, k, tensor, tensor._statuses) for k, tensor in enumerate(tensors)]

    # Sharing with the user's own wgpu code

    def wrap_buffer(self, buffer: Any, *, data_type: str, shape: Sequence[int]) -> MLTensor:
        """A readable, writable tensor whose data is the start of a wgpu buffer of this context's device.

        The buffer stays the user's: destroying the tensor leaves it alone.
        """
        with self._backend.lock:
            dtype, sizes = self._descriptor("wrap_buffer", data_type, shape)
            memory = self._backend.borrow(buffer, dtype.byte_length(math.prod(sizes)))
            return self._adopt(MLTensor(self, dtype, sizes, memory, readable=True, writable=True))

    def buffer_of(self, tensor: MLTensor) -> Any:
        """The wgpu buffer that holds a tensor's data. It lasts while either is referred to; do not destroy it."""
        with self._backend.lock:
            return self._backend.lend(self._checked_memory(tensor, "buffer_of: the tensor"))

    def copy_from_texture(self, tensor: MLTensor, texture: Any) -> None:
        """Queue a copy of a wgpu texture's texels, bit for bit, into a tensor of shape [height, width, channels]."""
        with self._backend.lock:
            memory = self._memory(tensor, "copy_from_texture: the tensor")
            self._textures.copy(texture, memory, tensor._dtype, tensor.shape, to_texture=False)
            tensor._statuses = ()

    def copy_to_texture(self, tensor: MLTensor, texture: Any) -> None:
        """Queue a copy of a tensor of shape [height, width, channels] into a wgpu texture's texels, bit for bit."""
        with self._backend.lock:
            memory = self._checked_memory(tensor, "copy_to_texture: the tensor")
            self._textures.copy(texture, memory, tensor._dtype, tensor.shape, to_texture=True)

    # Running graphs

    def dispatch(
        self,
        graph: MLGraph,
        inputs: Mapping[str, MLTensor],
        outputs: Mapping[str, MLTensor],
        *,
        sizes: Mapping[str, int] | None = None,
    ) -> None:
        """Queue a run from tensors into tensors, without waiting for it. `sizes` is as for `compute`."""
        with self._backend.lock:
            self._check_graph(graph)
            _check_names("input", inputs, graph.inputs)
            _check_names("output", outputs, graph.outputs)
            tensors = [*graph._bound.values(), *inputs.values(), *outputs.values()]
            if len(set(map(id, tensors))) != len(tensors):
                raise TypeError("dispatch: a tensor may be given only once, as an input or as an output")
            for kind, named in (("input", inputs), ("output", outputs)):
                for name, tensor in named.items():
                    self._memory(tensor, kind + " {!r}", name)
            feeds, sized = self._feeds(graph, inputs, sizes)
            for name, shape in sized.outputs.items():
                dtype = graph._outputs[name].data_type
                if (outputs[name]._dtype, outputs[name].shape) != (dtype, shape):
                    raise TypeError(f"output {name!r} must be {dtype}{list(shape)}, not {outputs[name]}")
            self._run(graph, sized.sizes, feeds, inputs, outputs)

    def compute(
        self,
        graph: MLGraph,
        inputs: Mapping[str, Any] | None = None,
        *,
        sizes: Mapping[str, int] | None = None,
        on_device: Collection[str] = (),
    ) -> dict[str, Any]:
        """Run a graph on arrays or tensors, and return its outputs as new arrays.

        The outputs named in `on_device` come back as new tensors instead. `sizes` gives any named dimension
        that is in no input's shape.
        """
        inputs = {} if inputs is None else inputs
        with self._backend.lock:
            self._check_graph(graph)
            if (on_device and not graph._outputs.keys() >= set(on_device)) or isinstance(on_device, str):
                raise TypeError(_on_device_complaint(on_device, graph))
            _check_names("input", inputs, graph._inputs)
            feeds, (values, shapes) = self._feeds(graph, inputs, sizes)
            results: dict[str, Any] = {name: self._result(graph, name, shapes[name]) for name in on_device}
            fetched = self._run(graph, values, feeds, inputs, results)
        outputs = graph._outputs.items()
        return {name: results.get(name) or from_bytes(fetched[name], x.data_type, shapes[name]) for name, x in outputs}

    def bind(self, graph: MLGraph, inputs: Mapping[str, MLTensor]) -> MLGraph:
        """The graph with some of its inputs bound to tensors. Its runs take only the others, and check only those.

        A run reads what the tensors hold by then. The new graph shares the weights of `graph`, and is destroyed
        with it.
        """
        with self._backend.lock:
            self._check_graph(graph)
            _check_names("input", inputs, graph._inputs, all_needed=False)
            for name, tensor in inputs.items():
                self._input_memory(graph, name, tensor)
            return graph._with_bound(inputs)

    @contextlib.contextmanager
    def batch(self) -> Iterator[None]:
        """Inside this `with` block, small runs and writes wait, and then go to the device together.

        Results are the same, and the host does less. What waits is sent when the block ends or anything is read.
        """
        try:
            with self._backend.lock:
                self._check_alive()
                self._backend.begin_batch()
            yield
        finally:
            with self._backend.lock:
                self._backend.end_batch()

    def restore(self, record: GraphRecord) -> MLGraph:
        """The graph that `MLGraph.record` described."""
        return self._new_graph(record.signature, record.source)

    def kernels(self, graph: MLGraph, *, sizes: Mapping[str, int] | None = None) -> list[KernelReport]:
        """The dispatches that a graph makes for the given named sizes, each with its operators and WGSL."""
        with self._backend.lock:
            self._check_graph(graph)
            given = dict(sizes or {})
            if missing := set(graph._signature.names) - given.keys():
                raise TypeError(f"kernels: sizes must give the dimensions {sorted(missing)}")
            shapes = {name: dims.concrete(shape, given) for name, (_, shape) in graph.inputs.items()}
            values = graph._sized(shapes, given).sizes
            return graph._live().serving(values).kernels(values, timed=False)

    def profile(
        self, graph: MLGraph, inputs: Mapping[str, Any] | None = None, *, sizes: Mapping[str, int] | None = None
    ) -> list[KernelReport]:
        """Run a graph as `compute` does, then time each of its dispatches on the device."""
        with self._backend.lock:
            self.compute(graph, inputs, sizes=sizes)
            values = self._feeds(graph, inputs or {}, sizes)[1].sizes
            return graph._live().serving(values).kernels(values, timed=True)

    def _feeds(
        self, graph: MLGraph, inputs: Mapping[str, Any], sizes: Mapping[str, int] | None
    ) -> tuple[dict[str, Array | Memory], Sized]:
        bound = graph._bound.items()
        feeds: dict[str, Any] = {name: x._data or data_of(x, self, f"input {name!r}") for name, x in bound}
        shapes = {}
        for name, (dtype, _) in graph._inputs.items():
            if isinstance(value := inputs[name], MLTensor):
                feeds[name], shapes[name] = self._input_memory(graph, name, value), value._shape
            elif name in graph._states:
                raise TypeError(_NOT_ITS_OWN.format(name))
            else:
                if type(value) is not np.ndarray or value.dtype != dtype.numpy:
                    value = as_array(value, dtype, f"input {name!r}")
                feeds[name], shapes[name] = to_bytes(value, dtype), value.shape
        if graph._states and len(set(map(id, feeds.values()))) < len(feeds):
            uses = collections.Counter(map(id, feeds.values()))
            if shared := [name for name in graph._states if uses[id(feeds[name])] > 1]:
                raise TypeError(_NOT_ITS_OWN.format(shared[0]))
        return feeds, graph._sized(shapes, sizes or {})

    def _input_memory(self, graph: MLGraph, name: str, tensor: MLTensor) -> Memory:
        memory, dtype = self._memory(tensor, "input {!r}", name), graph._inputs[name].data_type
        if tensor._dtype is not dtype:
            raise TypeError(f"input {name!r} must be {dtype}, not {tensor.data_type}")
        return memory

    def _run(
        self,
        graph: MLGraph,
        sizes: Mapping[str, int],
        feeds: Mapping[str, Array | Memory],
        inputs: Mapping[str, Any],
        outputs: Mapping[str, MLTensor],
    ) -> dict[str, Array]:
        """Run into `outputs`, and return the bytes of the graph's other outputs."""
        given = graph._bound | {name: value for name, value in inputs.items() if isinstance(value, MLTensor)}
        variants, memories = graph._live(), {name: tensor._data for name, tensor in outputs.items()}
        names = [name for name in graph._outputs if name not in outputs]
        checked = [tensor for tensor in given.values() if tensor._statuses]
        statuses = pending_statuses(checked) if checked else ()
        reads_back = bool(names) or len(statuses) >= _MAX_PENDING_STATUSES
        if graph._checks and reads_back:
            names.append(STATUS)
        elif graph._checks:
            memories[STATUS] = memory = variants.pool.take(STATUS, 4 * len(graph._checks))
            statuses += (Status(memory, graph._checks),)
        fetch = [*names, *(status.memory for status in statuses)] if statuses and reads_back else names
        data = variants.serving(sizes).run(sizes, feeds, memories, fetch)  # type: ignore[arg-type]
        fetched = dict(zip(names, data, strict=False))
        written = [*outputs.values(), *map(given.__getitem__, graph._states)]
        for tensor in written:
            tensor._statuses = statuses
        if statuses and reads_back:
            settle(statuses, data[len(names) :], [*checked, *written])
        if STATUS in fetched:
            raise_failed_check(fetched[STATUS], graph._checks)
        return fetched

    def _check_alive(self) -> None:
        if self._backend.is_lost:
            raise InvalidStateError(f"the context is lost: {self.lost.result()}")

    def _check_graph(self, graph: MLGraph) -> None:
        if not isinstance(graph, MLGraph) or graph._context is not self:
            raise TypeError(f"{graph!r} is not a graph of this context")
        self._check_alive()
        graph._live()

    def _memory(self, tensor: MLTensor, what: str, name: str = "") -> Memory:
        """A live tensor's memory. `what.format(name)` names the tensor in an error."""
        is_own = isinstance(tensor, MLTensor) and tensor._context is self
        if is_own and isinstance(memory := tensor._data, Memory) and not self._backend.is_lost:
            return memory
        data = data_of(tensor, self, what := what.format(name))
        self._check_alive()
        if isinstance(data, Weights):
            raise TypeError(f"{what} is constant, so it can only be given to builder.constant")
        return data

    def _readable(self, tensor: MLTensor, method: str) -> Memory:
        memory = self._memory(tensor, f"{method}: the tensor")
        if not tensor.readable:
            raise TypeError(f"{method}: the tensor was not created with readable=True")
        return memory

    def _checked_memory(self, tensor: MLTensor, what: str) -> Memory:
        """A tensor's memory, once its pending checks have passed. The user's own wgpu code could not report them."""
        memory = self._memory(tensor, what)
        if tensor._statuses:
            settle(tensor._statuses, self._backend.read([status.memory for status in tensor._statuses]), [tensor])
        return memory

    def _descriptor(self, method: str, data_type: str, shape: Sequence[int]) -> tuple[DataType, tuple[int, ...]]:
        self._check_alive()
        call = BuilderCall(method, "", Guards(), extended=False)
        dtype, sizes = call.data_type("data_type", data_type), call.integers("shape", shape)
        call.check_size("the tensor", dtype, sizes)
        return dtype, sizes

    def _result(self, graph: MLGraph, name: str, shape: tuple[int, ...]) -> MLTensor:
        dtype = graph._outputs[name].data_type
        memory = graph._live().pool.take(name, dtype.byte_length(math.prod(shape)))
        return self._adopt(MLTensor(self, dtype, shape, memory, readable=True, writable=True))

    def _new_graph(self, signature: Signature, source: Graph | Source, optimize: bool = True) -> MLGraph:
        with self._backend.lock:
            self._check_alive()
            variants = Variants(self._backend, source, optimize)
            if not signature.names:
                variants.serving({}).prepare({})
            self._children.add(graph := MLGraph(self, signature, variants))
        return graph

    def _adopt(self, tensor: MLTensor) -> MLTensor:
        self._children.add(tensor)
        return tensor


def _check_names(kind: str, given: Mapping[str, Any], expected: Mapping[str, Any], *, all_needed: bool = True) -> None:
    if not isinstance(given, Mapping):
        raise TypeError(f"the {kind}s must be a dict with the keys {list(expected)}, not {type(given).__name__}")
    if given.keys() != expected.keys():
        missing = [f"{kind} {x!r} ({expected[x]}) is missing" for x in expected if all_needed and x not in given]
        if faults := missing + [f"there is no {kind} {name!r}" for name in given if name not in expected]:
            raise TypeError(f"{'; '.join(faults)}. The graph's {kind}s are {list(expected)}")


def _on_device_complaint(names: Collection[str], graph: MLGraph) -> str:
    if isinstance(names, str):
        return f"on_device must be a list of names, such as [{names!r}]"
    unknown = [name for name in names if name not in graph.outputs]
    return f"on_device names {unknown}, but the outputs are {list(graph.outputs)}"


def _writable_bytes(buffer: Any, tensor: MLTensor) -> Array:
    what = "read_tensor: output_data"
    array = np.asarray(memoryview(buffer)) if isinstance(buffer, bytearray | memoryview) else buffer
    if not isinstance(array, np.ndarray) or not array.flags.writeable:
        raise TypeError(f"{what} must be a writable array or bytearray")
    data = as_bytes(array, tensor._dtype, tensor.shape, what)
    if not np.may_share_memory(data, array):
        raise TypeError(f"{what} must be contiguous and in native byte order, and raw bytes for a 4-bit type")
    return data
