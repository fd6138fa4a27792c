"""Loops that the host drives: a chunk of iterations a graph where the body allows, or else one iteration at a time."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

import mlgraph
from mlgraph import MLOperand
from onnx_frontend import types
from onnx_frontend.calls import ControlCall, NodeCall
from onnx_frontend.errors import InvalidArgument, ModelError
from onnx_frontend.model import Graph, Node, Value
from onnx_frontend.ops.device_loops import MAX_ELEMENTS, UNSUITED, DeviceLoop, items_at
from onnx_frontend.ops.loop_bodies import (
    Body,
    body_of,
    declared_rank,
    may_suit_device,
    omitted,
    scan_layout,
    unchecked_body,
    with_lists,
)
from onnx_frontend.ops.operands import typed
from onnx_frontend.stages import intermediates, stage_graph
from onnx_frontend.tracing import size_names
from onnx_frontend.tracing.bodies import Counter
from onnx_frontend.types import ElementType
from onnx_frontend.values import Concrete, Tensor, Tensors, Typed

# A loop that reads nothing back waits for the device this often, or an endless one would queue work without bound.
_ITERATIONS_IN_FLIGHT = 64
# A round trip takes about as long as this many small nodes of a body.
_NODES_A_ROUND_TRIP = 200
_FIRST_CHUNK = 4

# The last states, and each scan output with its iterations along the first axis.
_Results: TypeAlias = tuple[Sequence[Concrete], list[Tensor]]


def loop(chunk: Graph | None, call: ControlCall, limit: Any, condition: Any, *initial: Concrete) -> list[Concrete]:
    body = body_of(call)
    most = math.inf if limit is None else call.only("M", call.integers(limit))
    if most <= 0 or (condition is not None and not _is_true(call, condition)):
        return [*initial, *_of_no_iterations(call, body, initial)]
    plain, positions = body.without_lists()
    lists = [x for k in positions if isinstance(x := initial[k], Tensors)]
    if len(lists) == len(positions) and (done := _in_chunks(call, chunk, plain, omitted(initial, positions), [], most)):
        state, stacks = done
        filled = [_extended(call, *pair) for pair in zip(lists, stacks[len(body.scan_outputs) :], strict=True)]
        return with_lists([*state, *stacks], positions, filled)
    state, stacks = _looped(call, body, initial, most)
    return [*state, *stacks]


def scan(chunk: Graph | None, call: ControlCall, *inputs: Any) -> list[Concrete]:
    body = body_of(call)
    if call.opset < 9:
        return _scan_batches(call, chunk, body, inputs[0], inputs[1 : 1 + body.states], inputs[1 + body.states :])
    sources, layouts = inputs[body.states :], scan_layout(call, "output", len(body.scan_outputs))
    pairs = zip(sources, scan_layout(call, "input", len(sources)), strict=True)
    state, stacks = _scanned(call, chunk, body, inputs[: body.states], [_lined_up(call, x, *how) for x, how in pairs])
    return [*state, *(_laid_out(call, x, *how) for x, how in zip(stacks, layouts, strict=True))]


# A chunk at a time


def chunk_graph(node: Node) -> Graph | None:
    """Its inputs and outputs are those of `_chunk`. None if the body is sure to be of no use to that."""
    if (whole := unchecked_body(node)) is None or not may_suit_device(body := whole.without_lists()[0]):
        return None
    count = len(body.graph.inputs) - 2 * body.is_loop
    inputs = intermediates(node, "first", "steps", *(f"input {k}" for k in range(count)))
    outputs = intermediates(node, "progress", *(f"output {k}" for k in range(len(node.outputs))))
    return stage_graph(node, _chunk, inputs, outputs)


def _chunk(
    call: NodeCall, first: MLOperand, steps: MLOperand, *inputs: MLOperand
) -> Sequence[MLOperand | Typed | None]:
    """Up to `steps` iterations, on states and then scan inputs. If the body does not allow, every result is None.

    It gives how many it took and whether to go on, then the states and the scan outputs.
    """
    builder, body, (wanted,) = call.builder, body_of(call).without_lists()[0], call.dims(steps)
    given = typed(call, inputs, call.input_types[2:])

    items = functools.partial(items_at, call, given[body.states :])

    with contextlib.suppress(*UNSUITED):
        repeated = DeviceLoop(call, body, given[: body.states], lambda step: Counter(first + step), items)
        count = mlgraph.minimum(wanted, repeated.most_steps)
        states, stacks, end = repeated.run(count)
        last = call.scalar(count, "int32")
        progress = builder.concat([builder.min(end, last)[None], (end > last).astype("int32")[None]], 0)
        return [progress, *states, *stacks]
    return [None] * len(call.node.outputs)


def _in_chunks(
    call: ControlCall,
    chunk: Graph | None,
    body: Body,
    initial: Sequence[Concrete],
    sequences: Sequence[Tensor],
    most: float,
) -> _Results | None:
    state = [x for x in initial if isinstance(x, Tensor)]
    if chunk is None or len(state) < len(initial):
        return None
    fetch, carried, nodes = [0, *range(1 + body.states, len(chunk.outputs))], body.carried, body.node_count
    longest = max(MAX_ELEMENTS // max(sum(math.prod(x.data.shape[1:]) for x in sequences), 1), 1)
    parts: list[list[Tensor]] = [[] for _ in body.scan_outputs]
    done, goes_on = 0, 1
    while goes_on and done < most:
        wanted = _chunk_length(done, nodes) if body.is_loop else longest
        steps = int(min(wanted, most - done))
        inputs = [
            Tensor(np.array(done, np.int64), types.INT64),
            Tensor(np.array(steps, np.int64), types.INT64, (), ("steps",)),
            *(size_names.as_data(x, size_names.axis_names(x)) if k in carried else x for k, x in enumerate(state)),
            *(_rows(x, done, done + steps, "steps") for x in sequences),
        ]
        progress, *results = call.tensors(chunk, inputs, fetch)
        if not progress:
            return None
        (taken, goes_on), state = call.integers(progress), results[: body.states]
        for collected, stack in zip(parts, results[body.states :], strict=True):
            collected.append(_rows(_on_host(call, stack), 0, taken, None))
        done += taken
    return state, [_joined(output, each) for output, each in zip(body.scan_outputs, parts, strict=True)]


def _chunk_length(done: int, nodes: int) -> int:
    """Each chunk costs a round trip, and its iterations after an exit are wasted. The square root balances the two.

    Nodes may be far from small, so it is also at most half of what is done. A chunk of 1 would need other shaders.
    """
    balanced = math.isqrt(2 * (done + _FIRST_CHUNK) * _NODES_A_ROUND_TRIP // nodes)
    return max(min(balanced, max(done // 2, _FIRST_CHUNK)), 2)


def _rows(x: Tensor, start: int, end: int, name: str | None) -> Tensor:
    return Tensor(np.asarray(x.data)[start:end], x.type, (name, *size_names.axis_names(x)[1:]))


def _extended(call: ControlCall, sequence: Tensors, stack: Tensor) -> Tensors:
    call.require(stack.type is sequence.type, f"a sequence of {sequence.type} cannot hold {stack.type}")
    return sequence._replace(items=(*sequence.items, *(_item(stack, k) for k in range(stack.data.shape[0]))))


def _joined(output: Value, parts: Sequence[Tensor]) -> Tensor:
    whole = np.concatenate([np.asarray(x.data) for x in parts])
    return _rows(parts[0]._replace(data=whole), 0, len(whole), f"{output.name} items")


# An iteration at a time


def _is_true(call: ControlCall, condition: Any) -> bool:
    return bool(call.only("the condition", call.integers(condition)))


def _single(value: Value, number: int, element: ElementType, name: str | None = None) -> Tensor:
    return Tensor(np.full([1] * declared_rank(value), number, element.carrier), element, item_names=(name,))


def _fetched(graph: Graph, iteration: int, needed: Sequence[int]) -> Sequence[int]:
    return needed if (iteration + 1) % _ITERATIONS_IN_FLIGHT else range(len(graph.outputs))


def _iterated(call: ControlCall, body: Body, state: Sequence[Concrete], iteration: int) -> list[Concrete]:
    graph = body.graph
    counter, true = (
        _single(graph.inputs[0], iteration, types.INT64, "iteration"),
        _single(graph.inputs[1], 1, types.BOOL),
    )
    needed = [0, *range(1 + body.states, len(graph.outputs))]
    return call.run(graph, [counter, true, *state], _fetched(graph, iteration, needed))


def _looped(call: ControlCall, body: Body, state: Sequence[Concrete], most: float) -> _Results:
    rows = []
    for iteration in itertools.count():
        going, *results = _iterated(call, body, state, iteration)
        state = results[: body.states]
        if body.scan_outputs:
            rows.append(results[body.states :])
        if iteration + 1 == most or not _is_true(call, going):
            break
    return state, _stacks(call, body.scan_outputs, rows)


def _of_no_iterations(call: ControlCall, body: Body, state: Sequence[Concrete]) -> list[Tensor]:
    if any(x.declared is None or x.declared.shape is None for x in body.scan_outputs):
        # Only a trial of the body can tell the rank and type of what it would have given.
        with contextlib.suppress(ModelError, InvalidArgument):
            trial = _stacks(call, body.scan_outputs, [_iterated(call, body, state, 0)[1 + body.states :]])
            return [_rows(x, 0, 0, None) for x in trial]
    return _stacks(call, body.scan_outputs, [])


def _scanned(
    call: ControlCall, chunk: Graph | None, body: Body, state: Sequence[Concrete], sequences: Sequence[Tensor]
) -> _Results:
    lengths = [x.data.shape[0] for x in sequences]
    call.require(len(set(lengths)) == 1, f"its scan inputs have the lengths {lengths}, but must have the same")
    if lengths[0] and (finished := _in_chunks(call, chunk, body, state, sequences, lengths[0])):
        return finished
    rows, needed = [], range(body.states, len(body.graph.outputs))
    for step in range(lengths[0]):
        items = [_item(x, step) for x in sequences]
        results = call.run(body.graph, [*state, *items], _fetched(body.graph, step, needed))
        state = results[: body.states]
        rows.append(results[body.states :])
    return state, _stacks(call, body.scan_outputs, rows)


def _scan_batches(
    call: ControlCall,
    chunk: Graph | None,
    body: Body,
    lengths: Tensor | None,
    state: Sequence[Tensor],
    sources: Sequence[Tensor],
) -> list[Concrete]:
    """Opset 8: everything has a batch axis first, and a row's scan outputs are padded past its length with zeros."""
    layouts = scan_layout(call, "input", len(sources))
    starts, batches = ([_lined_up(call, x) for x in each] for each in (state, sources))
    batch, longest = sources[0].data.shape[:2]
    counts = [longest] * batch if lengths is None else call.integers(lengths)
    call.require(len(counts) == batch and all(0 < n <= longest for n in counts), f"sequence_lens is {counts}")
    rows = []
    for row, count in enumerate(counts):
        sequences = [_lined_up(call, _item(x, row), *how, count) for x, how in zip(batches, layouts, strict=True)]
        last, stacks = _scanned(call, chunk, body, [_item(x, row) for x in starts], sequences)
        rows.append([*last, *(_padded(stack, longest) for stack in stacks)])
    return [*_stacks(call, body.graph.outputs, rows)]


# Scan inputs and outputs


def _on_host(call: ControlCall, x: Tensor) -> Tensor:
    return Tensor(x.type.carried(call.array(x)), x.type, size_names.axis_names(x))


def _moved(x: Tensor, source: int, destination: int) -> Tensor:
    names = list(size_names.axis_names(x))
    names.insert(destination, names.pop(source))
    return Tensor(np.moveaxis(np.asarray(x.data), source, destination), x.type, tuple(names))


def _directed(x: Tensor, backwards: int, length: int | None = None) -> Tensor:
    return x._replace(data=np.asarray(x.data)[:length][:: -1 if backwards else 1])


def _lined_up(call: ControlCall, x: Tensor, axis: int = 0, backwards: int = 0, length: int | None = None) -> Tensor:
    """`x` on the host, with the axis to scan first, and its first `length` items in the order to visit them."""
    return _directed(_moved(_on_host(call, x), call.axis(axis, len(x.data.shape)), 0), backwards, length)


def _laid_out(call: ControlCall, stack: Tensor, axis: int, backwards: int) -> Tensor:
    return _moved(_directed(stack, backwards), 0, call.axis(axis, len(stack.data.shape)))


def _item(x: Tensor, position: int) -> Tensor:
    return Tensor(np.asarray(x.data)[position, ...], x.type, axis_names=size_names.axis_names(x)[1:])


def _stacks(call: ControlCall, outputs: Sequence[Value], rows: Sequence[Sequence[Concrete]]) -> list[Tensor]:
    return [_stacked(call, output, [row[k] for row in rows]) for k, output in enumerate(outputs)]


def _stacked(call: ControlCall, output: Value, items: Sequence[Concrete]) -> Tensor:
    """What a body gave for one scan output on all its iterations."""
    tensors = [item for item in items if isinstance(item, Tensor)]
    call.require(len(tensors) == len(items), f"the scan output {output.name!r} must be a tensor")
    if tensors:
        shapes = sorted({tensor.data.shape for tensor in tensors})
        call.require(len(shapes) == 1, f"the scan output {output.name!r} changes shape: {shapes[:4]}")
        stack, element = np.stack([call.array(tensor) for tensor in tensors]), tensors[0].type
    elif (declared := output.declared) is not None:
        shape = [size if isinstance(size, int) else 0 for size in declared.shape or ()]
        stack, element = np.empty([0, *shape]), declared.element
    else:
        call.fail(f"it makes no iterations, and its body does not declare the type of {output.name!r}")
    names = size_names.axis_names(tensors[0]) if tensors else (None,) * (stack.ndim - 1)
    return Tensor(element.carried(stack), element, (f"{output.name} items", *names))


def _padded(x: Tensor, length: int) -> Tensor:
    array = np.asarray(x.data)
    return Tensor(np.pad(array, [(0, length - len(array)), *[(0, 0)] * (array.ndim - 1)]), x.type)
