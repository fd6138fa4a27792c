"""Moves with subgraphs, which other moves fill, and with sequences."""

from typing import NamedTuple

import numpy as np
from onnx import helper

from tests.fuzz.models.author import move
from tests.fuzz.models.bounds import Sample, need
from tests.fuzz.models.layout import cut, with_rank
from tests.fuzz.models.sizes import extent, number, numbers, scalar, size
from tests.fuzz.models.steps import declared, needed

_MAX_DEPTH = 2
_MAX_ITERATIONS = 70
_TRUE = Sample(np.array(True), np.dtype("?"))


class _Body(NamedTuple):
    steps: list
    inputs: list
    outputs: list

    @classmethod
    def of(cls, author, inputs, results):
        outputs = [author.op("Identity", x) if not x.is_sequence else x for x in results]
        return cls(needed(author.steps, [y.name for y in outputs])[0], inputs, outputs)

    def graph(self):
        inputs, outputs = (
            [declared(x.name, x.samples[0], None if x.is_sequence else [None] * x.rank) for x in values]
            for values in (self.inputs, self.outputs)
        )
        return helper.make_graph([step.node for step in self.steps], "body", inputs, outputs)

    def run(self, samples, inputs):
        samples = samples.new_child({x.name: sample for x, sample in zip(self.inputs, inputs, strict=True)})
        for step in self.steps:
            step.run(samples)
        return [samples[y.name] for y in self.outputs]


def _parameter(inner, samples):
    """An input of a subgraph, with what it holds on the first iteration."""
    name = inner.name("p")
    for run, sample in zip(inner.runs, samples, strict=True):
        run[name] = sample
    inner.pool.append(name)
    return inner[name]


def _latest_like(inner, x):
    y = inner.pick(lambda y: y.rank == x.rank)
    need(y)
    return inner.cast(y, x.dtype)


def _condition(a, x):
    way = a.choice("size", "size", "data", "fed")
    if way == "fed":
        return a.feed([a.chance(0.5) for _ in a.runs])
    n = number(a, large=a.chance(0.3)) if way == "size" else a.op("ReduceSum", a.cast(x, "f4"), keepdims=0)
    return a.op(a.choice("Less", "Greater", "Equal"), n, np.array(a.choice(*numbers(n)), n.dtype))


@move(3)
def if_(a, x):
    """Each branch need be valid only in the runs that take it."""
    need(a.depth < _MAX_DEPTH)
    condition, bodies = _condition(a, x), {}
    for side in (True, False):
        inner = a.nested([run for run, taken in zip(a.runs, numbers(condition), strict=True) if taken == side])
        inner.grow(a.choice(1, 2))
        bodies[side] = _Body.of(inner, [], [_latest_like(inner, x)])

    def replay(samples):
        return bodies[samples[condition.name].data.item()].run(samples, [])[0].radius

    return a.op("If", condition, then_branch=bodies[True].graph(), else_branch=bodies[False].graph(), replay=replay)


def _next_state(inner, state):
    if state.is_sequence:
        item = inner.cast(inner.pick(), state.dtype)
        return inner.op("SequenceInsert", state, item, inner.choice(None, None, 0))
    y, way = _latest_like(inner, state), inner.choice("new", "add", "add", "grow")
    if way == "add" and y.shapes == state.shapes and y.dtype != "?":
        return inner.op("Add", state, y)
    if way == "grow" and y.rank and [shape[1:] for shape in y.shapes] == [shape[1:] for shape in state.shapes]:
        return inner.op("Concat", state, y, axis=0)
    return y


def _rows_at(inner, x, counter):
    if inner.chance(0.5):
        return inner.op("Gather", x, counter)
    start = inner.op("Add", inner.op("Mul", counter, [inner.choice(1, 1, 2, -1)]), [inner.choice(0, 0, 3, -4)])
    return inner.op("ReduceMax", inner.op("Slice", x, start, inner.op("Add", start, [inner.choice(1, 2)])), [0])


def _going_on(inner, going, counter):
    way = inner.choice("always", "always", "counter", "data")
    if way == "data":
        total = inner.op("ReduceSum", inner.cast(inner.pick(), "f4"), keepdims=0)
        limit = np.float32(inner.choice(*numbers(total)) + inner.choice(-2.25, 0.25, 2.25))
        return inner.op(inner.choice("Less", "Greater"), total, limit)
    return going if way == "always" else inner.op("Less", counter, scalar(inner, number(inner)))


def _widest(results):
    need(sum(array.size for y in results for array in y.arrays) < 200_000)
    return max(y.radius for y in results)


@move(4)
def loop(a, x):
    need(a.depth < _MAX_DEPTH and max(map(np.size, x.arrays)) < 50_000)
    trips = scalar(a, size(a, a.choice(0, 1, 1), _MAX_ITERATIONS if not a.depth and a.chance(0.1) else 4))
    initial = [x]
    if has_count := a.chance(0.5):
        initial.append(number(a, large=a.chance(0.5)))
    if a.chance(0.25):
        initial.append(a.op("SequenceEmpty", dtype=helper.np_dtype_to_tensor_dtype(x.dtype)))

    inner = a.nested()
    going = _parameter(inner, [_TRUE] * len(a.runs))
    counter = _parameter(inner, [Sample(np.array(0), np.dtype("i8"))] * len(a.runs))
    states = [_parameter(inner, each.samples) for each in initial[::-1]][::-1]
    if x.rank and a.chance(0.4):  # past the last row, if an exit comes in time
        inner.pool.append(inner.op("Add", states[0], _rows_at(inner, x, counter)).name)
    inner.grow(a.choice(1, 2, 2))
    results = [_next_state(inner, state) for state in states]
    if has_count:
        factor = a.choice(1, 1, 3, 1000, 65_537)
        results[1] = inner.op("Add", inner.op("Mul", states[1], [factor]), a.choice(counter, number(inner)))
    goes_on = _going_on(inner, going, counter)
    # ONNX does not say what shape a scan output has after no iteration.
    scans = [inner.pick()] if a.chance(0.4) else []
    body = _Body.of(inner, [counter, going, *states], [goes_on, *results, *scans])

    def replay(samples):
        state, count = [samples[each.name] for each in initial], samples[trips.name].data.item()
        need(count <= _MAX_ITERATIONS and (count > 0 or not scans))
        radius, shapes = _widest(state), set()
        for iteration in range(count):
            going, *outputs = body.run(samples, [Sample(np.array(iteration), counter.dtype), _TRUE, *state])
            state, radius = outputs[: len(state)], max(radius, _widest(outputs))
            shapes.update(y.data.shape for y in outputs[len(state) :])
            if not going.data:
                break
        need(len(shapes) <= 1)
        return radius

    count = len(results + scans)
    outputs = a.op("Loop", trips, np.array(True), *initial, body=body.graph(), outputs=count, replay=replay)
    return outputs if count == 1 else outputs[::-1]


@move(1.5)
def scan(a, x):
    axis = a.axis(x)
    need(a.depth < _MAX_DEPTH and not x.is_ever_empty)
    x = x if max(x.sizes(axis)) <= 8 else cut(a, x, axis, size(a, 1, 8))
    initial, inner = a.data([shape[:axis] + shape[axis + 1 :] for shape in x.shapes], x.dtype), a.nested()

    def item(sample, position):
        return Sample(np.array(sample.data.take(position, axis)), sample.dtype, sample.radius)

    state, element = _parameter(inner, initial.samples), _parameter(inner, [item(each, 0) for each in x.samples])
    total = inner.op("Xor" if x.dtype == "?" else a.choice("Add", "Max"), state, element)
    inner.pool.append(total.name)
    inner.grow(a.choice(1, 2))
    body, is_backwards = _Body.of(inner, [state, element], [total, scanned := inner.pick()]), a.choice(0, 1)

    def replay(samples):
        state, source, radius, shapes = samples[initial.name], samples[x.name], 0, set()
        need(source.data.size and source.data.shape[axis] <= _MAX_ITERATIONS)
        for position in range(source.data.shape[axis])[:: -1 if is_backwards else 1]:
            state, y = body.run(samples, [state, item(source, position)])
            need(y.data.size)  # onnxruntime divides by it, and its process dies
            radius = max(radius, _widest([state, y]))
            shapes.add(y.data.shape)
        need(len(shapes) == 1)
        return radius

    options = {
        "scan_input_axes": [a.spelt(axis, x.rank)],
        "scan_input_directions": [is_backwards],
        "scan_output_axes": [a.random.randint(0, scanned.rank)],
        "scan_output_directions": [a.choice(0, 1)],
    }
    return a.op("Scan", initial, x, body=body.graph(), num_scan_inputs=1, outputs=2, replay=replay, **options)


def _new_sequence(a, x):
    axis = a.axis(x)
    need(not x.is_ever_empty)
    if a.chance(0.3):
        return a.op("SequenceConstruct", x, a.pick(lambda y: (y.dtype, y.rank) == (x.dtype, x.rank)))
    if max(x.sizes(axis)) <= 12 and a.chance(0.5):
        return a.op("SplitToSequence", x, axis=a.spelt(axis, x.rank), keepdims=a.choice(0, 1))
    length = size(a, 1 + max(x.sizes(axis)) // 12, a.op("Add", extent(a, x, axis), [max(x.sizes(axis))]))
    return a.op("SplitToSequence", x, scalar(a, length), axis=a.spelt(axis, x.rank))


@move(3)
def sequence(a, x):
    items = (a.chance(0.7) and a.pick(sequences=True)) or _new_sequence(a, x)
    ranks = {array.ndim for each in items.arrays for array in each}
    need(len(ranks) == 1 and all(items.arrays))
    rank, length = ranks.pop(), a.op("Unsqueeze", a.op("SequenceLength", items), [0])
    position = scalar(a, size(a, -1, a.op("Sub", length, [1])))
    way = a.choice("at", "at", "join", "join", "insert", "erase")
    if way == "insert":
        return a.op("SequenceInsert", items, with_rank(a, a.cast(x, items.dtype), rank), a.choice(position, None))
    if way == "erase":
        return a.op("SequenceErase", items, a.choice(position, None))
    if way == "at":
        return [items, a.op("SequenceAt", items, position)]
    new_axis = a.choice(0, 1) if rank else 1
    return [items, a.op("ConcatFromSequence", items, axis=a.random.randrange(rank + new_axis), new_axis=new_axis)]
