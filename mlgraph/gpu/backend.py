"""The accelerated backend: graphs as compute shaders."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from mlgraph.backend import Backend, Executable, KernelReport, Memory
from mlgraph.errors import OperationError, UnknownError
from mlgraph.gpu import adapters
from mlgraph.gpu.device import Device, DeviceMemory, raising, target_of
from mlgraph.gpu.profile import report
from mlgraph.gpu.program import Program
from mlgraph.gpu.queue import Queue
from mlgraph.ir import interpreter
from mlgraph.ir.dtypes import Array, DataType, to_bytes
from mlgraph.ir.graph import Graph
from mlgraph.ir.nodes import Constant, Node
from mlgraph.passes import canonicalise
from mlgraph.passes.target import Target
from mlgraph.plan import Plan, make_plan

_MAX_VARIANTS = 16
_PACKING_THREADS = 4


class GpuBackend(Backend):
    accelerated = True

    def __init__(self, device: Any, target: Target | None = None) -> None:
        super().__init__()
        self.description = adapters.describe(device.adapter)
        self.device = Device(device, target or target_of(device))
        self.queue = Queue(self.device)
        # Nodes are interned, so graphs that pack the same weights in the same way find each other's upload.
        self._constants: weakref.WeakValueDictionary[Node, DeviceMemory] = weakref.WeakValueDictionary()

    @property
    def usage(self) -> dict[str, int]:
        return {"bytes": self.device.allocated_bytes, "shaders": self.device.compiled_shaders}

    def compile(self, graph: Graph, optimize: bool) -> Executable:
        return GpuExecutable(self, canonicalise(graph, optimize), optimize)

    def allocate(self, nbytes: int) -> Memory:
        return self.device.memory(nbytes)

    def write(self, memory: Memory, data: Array) -> None:
        with raising(UnknownError, "to write a tensor"):
            self.queue.write(_on_device(memory), data)

    def read(self, memories: Sequence[Memory]) -> list[Array]:
        with raising(UnknownError, "to read a tensor"):
            return self.queue.read([_on_device(memory) for memory in memories])

    def realise(self, plan: Plan) -> Program:
        """Shaders compile while weights are packed and uploaded."""
        kernels = [dispatch.kernel for dispatch in plan.dispatches]
        constants = {node: memory for node in plan.constants if (memory := self._constants.get(node))}
        missing = [node for node in plan.constants if node not in constants]
        with self.device.compiling(kernels) as pipelines, ThreadPoolExecutor(_PACKING_THREADS) as packers:
            for first in range(0, len(missing), 2 * _PACKING_THREADS):  # a few at a time, to bound host memory
                nodes = missing[first : first + 2 * _PACKING_THREADS]
                packed = (packers.map if len(nodes) > 2 else map)(_packed, nodes, [plan.stored[x].dtype for x in nodes])
                for node, data in zip(nodes, packed, strict=True):
                    constants[node] = self.device.memory(data.size)
                    self.queue.write(constants[node], data)
                    self._constants[node] = constants[node]
        return Program(plan, self.device, self.queue, pipelines, constants)


def _packed(node: Node, dtype: DataType) -> Array:
    return node.weights.bytes() if isinstance(node, Constant) else to_bytes(interpreter.run([node])[0], dtype)


def _on_device(memory: object) -> DeviceMemory:
    assert isinstance(memory, DeviceMemory)
    return memory


class GpuExecutable(Executable):
    """A graph and its variants: a program for each range of sizes that needed different kernels."""

    def __init__(self, backend: GpuBackend, graph: Graph, optimize: bool) -> None:
        self._backend, self._graph, self._optimize = backend, graph, optimize
        self._programs: list[Program] = []

    def prepare(self, sizes: Mapping[str, int]) -> None:
        with raising(OperationError, "to prepare a graph"):
            self._program(sizes).resize(sizes, {})

    def kernels(self, sizes: Mapping[str, int], timed: bool) -> list[KernelReport]:
        with raising(OperationError, "to profile a graph"):
            return report(self._program(sizes), sizes, self._backend.device, self._backend.queue, timed)

    def _program(self, sizes: Mapping[str, int]) -> Program:
        program = next((program for program in self._programs if program.serves(sizes)), None)
        if program is None:
            program = self._backend.realise(make_plan(self._graph, self._backend.device.target, sizes, self._optimize))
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
        queue = self._backend.queue
        with raising(OperationError, "to run a graph"):
            program = self._program(sizes)
            plan = program.plan
            program.resize(sizes, {node: _on_device(inputs[name]) for name, node in plan.states.items()})
            encoder = queue.encoder()
            for name, node in plan.inputs.items():
                if isinstance(source := inputs[name], Memory):
                    queue.copy(encoder, _on_device(source), program.memory(node))
                else:
                    queue.write(program.memory(node), source)
            for commands in program.submissions[:-1]:
                queue.dispatch(encoder, commands)
                queue.submit(encoder)
                encoder = queue.encoder()
            queue.dispatch(encoder, program.submissions[-1])
            for name, memory in outputs.items():
                queue.copy(encoder, program.memory(plan.outputs[name]), _on_device(memory))
            if fetch:
                return queue.read(
                    [program.memory(plan.outputs[x]) if isinstance(x, str) else _on_device(x) for x in fetch], encoder
                )
            queue.submit(encoder)
            return []
