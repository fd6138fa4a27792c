"""Control flow. A loop runs on the host, and each iteration replays the segments compiled for its body."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from mlgraph import MLOperand
from onnx_frontend import types
from onnx_frontend.calls import ControlCall, Inline, NodeCall
from onnx_frontend.errors import InvalidArgument, ModelError
from onnx_frontend.model import Graph, Value
from onnx_frontend.registry import control_flow, on_sequence, translation
from onnx_frontend.tracing import size_names
from onnx_frontend.types import ElementType
from onnx_frontend.values import Concrete, Tensor

# A loop that reads nothing back waits for the device this often, or an endless one would queue work without bound.
_ITERATIONS_IN_FLIGHT = 64


@on_sequence("Identity")
@translation("Identity")
def identity(call: NodeCall | ControlCall, x: Any) -> Any:
    return x


@translation("If")
def if_(call: NodeCall, condition: MLOperand) -> Inline:
    """Only the branch taken is traced, in line with the nodes around it."""
    return Inline(call.attribute("then_branch" if call.only("cond", call.integers(condition)) else "else_branch"))


def _body(call: ControlCall, inputs: int, outputs: int, states: int) -> Graph:
    body: Graph = call.attribute("body")
    call.require(len(body.inputs) == inputs, f"its body has {len(body.inputs)} inputs, but must have {inputs}")
    call.require(len(body.outputs) == outputs, f"its body has {len(body.outputs)} outputs, but must have {outputs}")
    call.require(0 <= states <= len(call.node.outputs), f"it has {states} states, but not an output for each")
    return body


def _single(value: Value, number: int, element: ElementType, name: str | None = None) -> Tensor:
    """A number for a body's input, which may be declared a scalar or a vector of one."""
    rank = len(value.declared.shape or ()) if value.declared else 0
    return Tensor(np.full([1] * rank, number, element.carrier), element, item_names=(name,))


def _stacked(
    call: ControlCall, output: Value, items: Sequence[Concrete], axis: int = 0, count: int | None = None
) -> Tensor:
    """What a body gave for one scan output on all its iterations, or on the first `count`."""
    tensors = [item for item in items if isinstance(item, Tensor)]
    call.require(len(tensors) == len(items), f"the scan output {output.name!r} must be a tensor")
    if tensors:
        shapes = sorted({tensor.data.shape for tensor in tensors})
        call.require(len(shapes) == 1, f"the scan output {output.name!r} changes shape: {shapes[:4]}")
        stack, element = np.stack([call.array(tensor) for tensor in tensors])[:count], tensors[0].type
    elif (declared := output.declared) is not None:
        shape = [size if isinstance(size, int) else 0 for size in declared.shape or ()]
        stack, element = np.empty([0, *shape]), declared.element
    else:
        call.fail(f"it makes no iterations, and its body does not declare the type of {output.name!r}")
    axis = call.axis(axis, stack.ndim)
    names = list(size_names.axis_names(tensors[0]) if tensors else (None,) * (stack.ndim - 1))
    names.insert(axis, f"{output.name}[{axis}]")
    return Tensor(element.carried(np.moveaxis(stack, 0, axis)), element, axis_names=tuple(names))


def _fetched(body: Graph, iteration: int, needed: Sequence[int]) -> Sequence[int]:
    return needed if (iteration + 1) % _ITERATIONS_IN_FLIGHT else range(len(body.outputs))


@control_flow("Loop")
def loop(call: ControlCall, limit: Tensor | None, condition: Tensor | None, *initial: Concrete) -> list[Concrete]:
    state, count = list(initial), len(initial)
    body = _body(call, 2 + count, 1 + len(call.node.outputs), count)
    iterations = itertools.count() if limit is None else range(call.only("M", call.integers(limit)))
    true, needed = _single(body.inputs[1], 1, types.BOOL), [0, *range(1 + count, len(body.outputs))]
    going: Any = condition or true
    scanned: list[list[Concrete]] = [[] for _ in needed[1:]]
    for iteration in iterations:
        if not call.only("the condition", call.integers(going)):
            break
        counter = _single(body.inputs[0], iteration, types.INT64, "iteration")
        going, *results = call.run(body, [counter, true, *state], _fetched(body, iteration, needed))
        state = results[:count]
        for items, item in zip(scanned, results[count:], strict=True):
            items.append(item)
    outputs = body.outputs[1 + count :]
    if not any(scanned) and any(x.declared is None or x.declared.shape is None for x in outputs):
        # Only a trial of the body can tell the rank and type of what it would have given.
        with contextlib.suppress(ModelError, InvalidArgument):
            trial = call.run(body, [_single(body.inputs[0], 0, types.INT64), true, *state], needed)[1 + count :]
            return [*state, *(_stacked(call, x, [item], count=0) for x, item in zip(outputs, trial, strict=True))]
    return [*state, *(_stacked(call, *pair) for pair in zip(outputs, scanned, strict=True))]


def _listed(call: ControlCall, name: str, length: int) -> list[int]:
    listed: list[int] = call.attribute(name, [0] * length)
    call.require(len(listed) == length, f"{name} has {len(listed)} items, but must have {length}")
    return listed


def _lined_up(call: ControlCall, x: Tensor, axis: int = 0, backwards: int = 0, length: int | None = None) -> Tensor:
    """`x` on the host, with the axis to scan first, and its first `length` items in the order to visit them."""
    array, names = x.type.carried(call.array(x)), list(size_names.axis_names(x))
    axis = call.axis(axis, array.ndim)
    names.insert(0, names.pop(axis))
    return Tensor(_directed(np.moveaxis(array, axis, 0)[:length], backwards), x.type, axis_names=tuple(names))


def _item(x: Tensor, position: int) -> Tensor:
    return Tensor(np.asarray(x.data)[position, ...], x.type, axis_names=size_names.axis_names(x)[1:])


def _scanned(
    call: ControlCall, body: Graph, state: Sequence[Concrete], sequences: Sequence[Tensor]
) -> tuple[Sequence[Concrete], list[list[Concrete]]]:
    """The last state, and the items of each scan output."""
    lengths = [x.data.shape[0] for x in sequences]
    call.require(len(set(lengths)) == 1, f"its scan inputs have the lengths {lengths}, but must have the same")
    count = len(state)
    needed = range(count, len(body.outputs))
    scanned: list[list[Concrete]] = [[] for _ in needed]
    for step in range(lengths[0]):
        items = [_item(x, step) for x in sequences]
        results = call.run(body, [*state, *items], _fetched(body, step, needed))
        state = results[:count]
        for collected, item in zip(scanned, results[count:], strict=True):
            collected.append(item)
    return state, scanned


def _directed(items: Any, backwards: int) -> Any:
    return items[::-1] if backwards else items


@control_flow("Scan")
def scan(call: ControlCall, *inputs: Any) -> list[Concrete]:
    lengths, inputs = (inputs[0], inputs[1:]) if call.opset < 9 else (None, inputs)
    count = len(inputs) - call.attribute("num_scan_inputs")
    body = _body(call, len(inputs), len(call.node.outputs), count)
    state, sources, outputs = inputs[:count], inputs[count:], body.outputs[count:]
    if call.opset < 9:
        return _scan_batches(call, body, lengths, state, sources)
    axes, backwards = (_listed(call, f"scan_input_{name}", len(sources)) for name in ("axes", "directions"))
    sequences = [_lined_up(call, *each) for each in zip(sources, axes, backwards, strict=True)]
    axes, backwards = (_listed(call, f"scan_output_{name}", len(outputs)) for name in ("axes", "directions"))
    last, scanned = _scanned(call, body, state, sequences)
    results = zip(outputs, scanned, axes, backwards, strict=True)
    return [*last, *(_stacked(call, output, _directed(items, flag), axis) for output, items, axis, flag in results)]


def _scan_batches(
    call: ControlCall, body: Graph, lengths: Tensor | None, state: Sequence[Tensor], sources: Sequence[Tensor]
) -> list[Concrete]:
    """Opset 8: everything has a batch axis first, and a row's scan outputs are padded past its length with zeros."""
    backwards, outputs = _listed(call, "directions", len(sources)), body.outputs[len(state) :]
    starts, batches = ([_lined_up(call, x) for x in each] for each in (state, sources))
    batch, longest = sources[0].data.shape[:2]
    counts = [longest] * batch if lengths is None else call.integers(lengths)
    call.require(len(counts) == batch and all(0 < n <= longest for n in counts), f"sequence_lens is {counts}")
    rows = []
    for row, count in enumerate(counts):
        sequences = [_lined_up(call, _item(x, row), 0, flag, count) for x, flag in zip(batches, backwards, strict=True)]
        last, scanned = _scanned(call, body, [_item(x, row) for x in starts], sequences)
        stacks = [_stacked(call, *pair) for pair in zip(outputs, scanned, strict=True)]
        rows.append([*last, *(_padded(call, stack, longest) for stack in stacks)])
    return [_stacked(call, output, [row[index] for row in rows]) for index, output in enumerate(body.outputs)]


def _padded(call: ControlCall, x: Tensor, length: int) -> Tensor:
    array = x.type.carried(call.array(x))
    return Tensor(np.pad(array, [(0, length - len(array)), *[(0, 0)] * (array.ndim - 1)]), x.type)
