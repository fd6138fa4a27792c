"""The accelerated backend: graphs as compute shaders."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from mlgraph.backend import Backend, Executable, KernelReport, Memory
from mlgraph.compiler.passes import canonicalise
from mlgraph.compiler.plan import Plan, make_plan
from mlgraph.errors import InvalidStateError, MLError, OperationError, UnknownError
from mlgraph.gpu import api, heap, interop
from mlgraph.gpu.commands import submit
from mlgraph.gpu.device import Device, DeviceMemory, is_loss
from mlgraph.gpu.profile import report
from mlgraph.gpu.program import Program
from mlgraph.gpu.queue import Queue
from mlgraph.ir import interpreter
from mlgraph.ir.dtypes import Array, DataType, to_bytes
from mlgraph.ir.graph import Graph
from mlgraph.ir.nodes import Constant, Node

_MAX_VARIANTS = 16
_PACKING_THREADS = 4
# Weights smaller than this are packed in less time than it takes to hand them to a thread.
_SMALL_BYTES = 1 << 18


class GpuBackend(Backend):
    accelerated = True

    def __init__(self, device: Device) -> None:
        super().__init__()
        self.description = device.description
        self.device = device
        self.queue = Queue(device)
        # Nodes are interned, so graphs that pack the same weights in the same way find each other's upload.
        self._constants: weakref.WeakValueDictionary[Node, DeviceMemory] = weakref.WeakValueDictionary()
        self._restriding = functools.lru_cache(4)(lambda *sizes: self.compile(interop.restriding(*sizes), True))

    @property
    def lock(self) -> contextlib.AbstractContextManager[Any]:
        api.check_process()
        return super().lock

    @property
    def usage(self) -> dict[str, int]:
        device = self.device
        staging_bytes = device.allocated_bytes(staging=True)
        return {"bytes": device.allocated_bytes(), "staging_bytes": staging_bytes, "shaders": device.compiled_shaders}

    @contextlib.contextmanager
    def raising(self, kind: type[MLError], doing: str) -> Iterator[None]:
        """Turn the device's errors into the specification's."""
        try:
            yield
        except api.wgpu.GPUError as error:
            if is_loss(error):
                self.close("its device was destroyed, reset or removed")
                raise InvalidStateError(f"the context is lost: {self.lost.result()}") from error
            raise kind(f"the device failed {doing}: {error}") from error

    def close(self, reason: str) -> None:
        super().close(reason)
        self._restriding.cache_clear()
        self.queue.release_staging()

    def compile(self, graph: Graph, optimize: bool) -> Executable:
        return GpuExecutable(self, canonicalise(graph, optimize), optimize)

    def allocate(self, nbytes: int) -> Memory:
        with self.raising(UnknownError, "to make a tensor"):
            return self.device.memory(nbytes)

    def write(self, memory: Memory, data: Array) -> None:
        with self.raising(UnknownError, "to write a tensor"):
            self.queue.write(self.usable(memory), data)

    def read(self, memories: Sequence[Memory]) -> list[Array]:
        with self.raising(UnknownError, "to read a tensor"):
            return self.queue.read([self.usable(memory) for memory in memories])

    def wgpu_device(self) -> Any:
        return self.device.wgpu

    def borrow(self, buffer: Any, nbytes: int) -> Memory:
        return interop.borrowed(self.device, buffer, nbytes)

    def lend(self, memory: Memory) -> Any:
        with self.raising(OperationError, "to share a buffer"):
            own = self.usable(memory)
        buffer = interop.sole_buffer(self.device, own)
        own.is_shared = True
        return buffer

    def copy_texture(
        self, texture: Any, memory: Memory, dtype: DataType, shape: tuple[int, ...], *, to_texture: bool
    ) -> None:
        texels = interop.Texels.of(self.device, texture, "COPY_DST" if to_texture else "COPY_SRC", dtype, shape)
        rows, row_bytes, stride = texels.rows, texels.row_bytes, texels.stride
        with self.raising(OperationError, "to copy a texture"):
            padded = memory if stride == row_bytes else self.allocate(rows * stride)
            if to_texture and padded is not memory:
                self._restriding(rows, row_bytes, stride).run({}, {"rows": memory}, {"rows": padded}, [])
            texels.copy(self.device, self.usable(padded), to_texture=to_texture)
            if not to_texture and padded is not memory:
                self._restriding(rows, stride, row_bytes).run({}, {"rows": padded}, {"rows": memory}, [])

    def usable(self, memory: object) -> DeviceMemory:
        assert isinstance(memory, DeviceMemory)
        if memory.is_shared:
            interop.check_alive(self.device, memory)
        return memory

    def realise(self, plan: Plan) -> Program:
        """Weights are packed and uploaded while the shaders, which planning has started, compile."""
        constants = {node: memory for node in plan.constants if (memory := self._constants.get(node))}
        missing = [node for node in plan.constants if node not in constants]
        large = [node for node in missing if (plan.stored[node].nbytes >= _SMALL_BYTES) is True]
        with ThreadPoolExecutor(_PACKING_THREADS, initializer=heap.release_on_exit) as packers:
            for first in range(0, len(large), 2 * _PACKING_THREADS):  # a few at a time, to bound host memory
                nodes = large[first : first + 2 * _PACKING_THREADS]
                packed = (packers.map if len(nodes) > 2 else map)(functools.partial(_packed, plan), nodes)
                constants.update(zip(nodes, map(self._uploaded, packed), strict=True))
        constants |= {node: self._uploaded(_packed(plan, node)) for node in missing if node not in constants}
        self._constants.update(constants)
        if missing:
            self.queue.release_staging()
        pipelines = [self.device.pipeline(dispatch.kernel) for dispatch in plan.dispatches]
        return Program(plan, self.device, pipelines, constants)

    def _uploaded(self, data: Array) -> DeviceMemory:
        memory = self.device.memory(data.size)
        self.queue.write(memory, data)
        return memory


def _packed(plan: Plan, node: Node) -> Array:
    dtype = plan.stored[node].dtype
    return node.weights.bytes() if isinstance(node, Constant) else to_bytes(interpreter.run([node])[0], dtype)


class GpuExecutable(Executable):
    """A graph and its variants: a program for each range of sizes that needed different kernels."""

    def __init__(self, backend: GpuBackend, graph: Graph, optimize: bool) -> None:
        self._backend, self._graph, self._optimize = backend, graph, optimize
        self._programs: list[Program] = []

    def prepare(self, sizes: Mapping[str, int]) -> None:
        with self._backend.raising(OperationError, "to prepare a graph"):
            self._program(sizes).resize(sizes, {})

    def kernels(self, sizes: Mapping[str, int], timed: bool) -> list[KernelReport]:
        with self._backend.raising(OperationError, "to profile a graph"):
            return report(self._program(sizes), sizes, self._backend.device, self._backend.queue, timed)

    def _program(self, sizes: Mapping[str, int]) -> Program:
        program = next((program for program in self._programs if program.serves(sizes)), None)
        if program is None:
            device = self._backend.device
            program = self._backend.realise(
                make_plan(self._graph, device.target, sizes, self._optimize, device.compile)
            )
        if self._programs[:1] != [program]:
            self._programs = [program, *(other for other in self._programs if other is not program)][:_MAX_VARIANTS]
        return program

    def run(
        self,
        sizes: Mapping[str, int],
        inputs: Mapping[str, Array | Memory],
        outputs: Mapping[str, Memory],
        fetch: Sequence[str | Memory],
    ) -> list[Array]:
        queue, usable = self._backend.queue, self._backend.usable
        with self._backend.raising(OperationError, "to run a graph"):
            program = self._program(sizes)
            plan = program.plan
            program.resize(sizes, {node: usable(inputs[name]) for name, node in plan.states.items()})
            before = []
            for name, node in plan.inputs.items():
                if isinstance(source := inputs[name], Memory):
                    before += queue.copies(usable(source), program.memory(node))
                else:
                    queue.write(program.memory(node), source)
            after = [
                x for name in outputs for x in queue.copies(program.memory(plan.outputs[name]), usable(outputs[name]))
            ]
            fetched = [program.memory(plan.outputs[x]) if isinstance(x, str) else usable(x) for x in fetch]
            for commands in program.submissions[:-1]:
                submit(self._backend.device.wgpu, before, commands, ())
                before = []
            return queue.read(fetched, before, program.submissions[-1], after)
