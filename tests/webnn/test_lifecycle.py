"""Contexts, builders, graphs and tensors, step by step as the specification has them."""

import numpy as np
import pytest

import mlgraph
from mlgraph import InvalidStateError, MLGraphBuilder
from tests.devices import DEFAULT_LIMITS, default_adapter

PAIR = {"data_type": "float32", "shape": [2]}
DATA = np.array([1, 2], np.float32)


@pytest.fixture
def other():
    """A context that a test may lose."""
    return mlgraph.create_context(accelerated=False)


@pytest.fixture
def device(gpu):
    """A wgpu device as a user might make it, with no more than WebGPU guarantees."""
    adapter = default_adapter().as_python()
    return adapter.request_device_sync(required_limits=adapter.limits | DEFAULT_LIMITS)


def doubling(context):
    builder = MLGraphBuilder(context)
    return builder.build({"y": builder.input("x", **PAIR) * 2})


def tensor(context, data=None, **changes):
    made = context.create_tensor(**PAIR | {"readable": True, "writable": True} | changes)
    if data is not None:
        context.write_tensor(made, data)
    return made


def destroyed(thing):
    thing.destroy()
    thing.destroy()  # a second time does nothing
    return thing


# Contexts


@pytest.mark.parametrize("options", [{"power_preference": "fast"}, {"accelerated": False, "adapter": 0}, {"gpu": True}])
def test_bad_context_options(options):
    with pytest.raises(TypeError):
        mlgraph.create_context(**options)


def test_an_unaccelerated_context_says_so(host):
    assert not host.accelerated


@pytest.mark.parametrize("preference", ["default", "high-performance", "low-power"])
def test_any_power_preference_gives_shaders(gpu, preference):
    assert mlgraph.createContext({"powerPreference": preference}).accelerated


def test_the_users_device_outlives_a_context(device):
    for _ in range(2):
        with mlgraph.create_context(device) as context:
            assert context.accelerated
            assert context.compute(doubling(context), {"x": DATA})["y"].tolist() == [2, 4]


def test_a_tensor_may_be_larger_than_a_binding(device):
    context, line = mlgraph.create_context(device), np.arange(6000, dtype=np.int32)
    table = line[:, None] * 6000 + line
    assert table.nbytes > device.limits["max-storage-buffer-binding-size"]
    builder = MLGraphBuilder(context)
    graph = builder.build({"y": builder.reverse(builder.input("x", data_type="int32", shape=table.shape), axes=[0])})
    assert np.array_equal(context.compute(graph, {"x": table})["y"], table[::-1])


def test_losing_a_context_ends_all_that_it_made(context):
    doomed = mlgraph.create_context(accelerated=context.accelerated)
    graph, x, y = doubling(doomed), tensor(doomed), tensor(doomed)
    builder = MLGraphBuilder(doomed)
    operand = builder.relu(builder.input("x", **PAIR))
    assert not doomed.lost.done()
    assert "destroy()" in destroyed(doomed).lost.result(timeout=0)
    for step in [
        lambda: MLGraphBuilder(doomed),
        lambda: builder.relu(operand),
        lambda: builder.build({"y": operand}),
        lambda: tensor(doomed),
        lambda: doomed.create_constant_tensor(DATA, **PAIR),
        lambda: doomed.dispatch(graph, {"x": x}, {"y": y}),
    ]:
        with pytest.raises(InvalidStateError):
            step()
    for step in [lambda: doomed.read_tensor(x), lambda: doomed.write_tensor(x, DATA)]:
        with pytest.raises(TypeError, match="destroyed"):
            step()
    assert context.compute(doubling(context), {"x": DATA})["y"].tolist() == [2, 4]


# Builders


def test_a_builder_builds_once(host):
    builder = MLGraphBuilder(host)
    y = builder.relu(builder.input("x", **PAIR))
    builder.build({"y": y})
    for step in [
        lambda: builder.build({"y": y}),
        lambda: builder.relu(y),
        lambda: builder.input("z", **PAIR),
        lambda: builder.constant(DATA),
        lambda: builder.constant("float32", 1),
    ]:
        with pytest.raises(InvalidStateError):
            step()


BUILDER_MISTAKES = {
    "non-empty string": lambda builder, x: builder.input("", **PAIR),
    "already an input": lambda builder, x: builder.input("x", **PAIR),
    "at least 1": lambda builder, x: builder.input("z", data_type="float32", shape=[0]),
    "another builder": lambda builder, x: builder.relu(MLGraphBuilder(builder._context).input("x", **PAIR)),
    "at least one output": lambda builder, x: builder.build({}),
    "an output's name": lambda builder, x: builder.build({"": builder.relu(x)}),
    "'x' is an input or a constant": lambda builder, x: builder.build({"x": x}),
    "'c' is an input or a constant": lambda builder, x: builder.build({"c": builder.constant(DATA)}),
    "without quotes": lambda builder, x: builder.input("z", data_type="float32", shape=["2"]),
    "must be a list": lambda builder, x: builder.input("z", data_type="float32", shape={3, 2}),
    "takes no descriptor": lambda builder, x: builder.constant("float32", 1, shape=[2]),
    "its own data_type": lambda builder, x: builder.constant(
        builder._context.create_constant_tensor(DATA, **PAIR), shape=[1, 2]
    ),
    "a list, not an array, so give a data_type": lambda builder, x: builder.constant([1, 2]),
    "raw bytes, so give a shape": lambda builder, x: builder.constant(bytes(8), data_type="float32"),
    "the data is float64": lambda builder, x: x + np.ones(2),
    "has 7 bytes": lambda builder, x: builder.constant(bytes(7), **PAIR),
    "must be float32, not int32": lambda builder, x: builder.constant(DATA.view(np.int32), **PAIR),
}


@pytest.mark.parametrize("message", BUILDER_MISTAKES)
def test_a_mistake_leaves_the_builder_usable(host, message):
    builder = MLGraphBuilder(host)
    x = builder.input("x", **PAIR)
    with pytest.raises(TypeError, match=message):
        BUILDER_MISTAKES[message](builder, x)
    assert host.compute(builder.build({"y": builder.identity(x)}), {"x": DATA})["y"].tolist() == [1, 2]


def test_a_graphs_inputs_are_those_that_its_outputs_were_made_from(context):
    builder = MLGraphBuilder(context)
    builder.relu(builder.input("unused", **PAIR))
    x = builder.input("x", data_type="float32", shape=[1])
    graph = builder.build({"y": builder.cumulative_sum(-x, 0, exclusive=True)})  # 0, whatever x is
    assert list(graph.inputs) == ["x"]
    assert context.compute(graph, {"x": DATA[:1]})["y"].tolist() == [0]


def test_one_operand_can_be_two_outputs(context):
    builder = MLGraphBuilder(context)
    y = -builder.input("x", **PAIR)
    outputs = {"a": tensor(context), "b": tensor(context)}
    context.dispatch(builder.build({"a": y, "b": y}), {"x": tensor(context, DATA)}, outputs)
    assert [context.read_tensor(output).tolist() for output in outputs.values()] == [[-1, -2]] * 2


def test_constants_are_copied_when_they_are_made(context):
    data, raw = DATA.copy(), bytearray(DATA.tobytes())
    held = context.create_constant_tensor(data, **PAIR)
    builder = MLGraphBuilder(context)
    total = builder.constant(data) + builder.constant(raw, **PAIR) + builder.constant(held)
    data[:], raw[:] = 9, bytes(8)
    graph = builder.build({"y": total + builder.constant("float32", 0.5)})
    held.destroy()
    assert context.compute(graph)["y"].tolist() == [3.5, 6.5]


def test_only_a_live_constant_tensor_of_the_context_is_a_constant(host, other):
    for message, given in {
        "another context": other.create_constant_tensor(DATA, **PAIR),
        "destroyed": destroyed(host.create_constant_tensor(DATA, **PAIR)),
        "not made by create_constant_tensor": tensor(host),
    }.items():
        with pytest.raises(TypeError, match=message):
            MLGraphBuilder(host).constant(given)


# Tensors


def test_a_tensor_describes_itself(host):
    plain, constant = host.create_tensor(**PAIR), host.create_constant_tensor(DATA, **PAIR)
    assert (plain.data_type, plain.shape) == ("float32", (2,))
    assert [(t.readable, t.writable, t.constant) for t in (plain, constant, tensor(host))] == [
        (False, False, False),
        (False, False, True),
        (True, True, False),
    ]


@pytest.mark.parametrize("data_type", ["float32", "float16", "int64", "uint8", "int4"])
def test_a_tensor_starts_as_zeros_and_keeps_a_copy_of_what_is_written(context, data_type):
    made = tensor(context, data_type=data_type, shape=[3])
    data = context.read_tensor(made)
    assert data.dtype.name == data_type
    assert data.tolist() == [0, 0, 0]
    data[:] = [1, 2, 3]
    assert context.read_tensor(made).tolist() == [0, 0, 0]
    context.write_tensor(made, data)
    data[:] = 0
    assert context.read_tensor(made).tolist() == [1, 2, 3]


def test_raw_bytes_go_in_and_out(context):
    made = tensor(context, DATA.tobytes())
    buffers = [bytearray(8), np.zeros(8, np.uint8), np.zeros(2, np.float32)]
    for buffer in buffers:
        context.read_tensor(made, buffer)
    assert [bytes(buffer) for buffer in buffers] == [DATA.tobytes()] * 3


TENSOR_MISTAKES = {
    "at least 1": lambda host, other: tensor(host, shape=[2, 0]),
    "at most 2147483647 bytes": lambda host, other: tensor(host, shape=[2**29]),
    "data_type is 'int16'": lambda host, other: tensor(host, data_type="int16"),
    "readable=True": lambda host, other: host.read_tensor(tensor(host, readable=False)),
    "writable=True": lambda host, other: tensor(host, DATA, writable=False),
    "read_tensor: the tensor belongs to another": lambda host, other: host.read_tensor(tensor(other)),
    "write_tensor: the tensor belongs to another": lambda host, other: host.write_tensor(tensor(other), DATA),
    "read_tensor: the tensor is destroyed": lambda host, other: host.read_tensor(destroyed(tensor(host))),
    "write_tensor: the tensor is destroyed": lambda host, other: host.write_tensor(destroyed(tensor(host)), DATA),
    "has 4 bytes": lambda host, other: tensor(host, bytes(4)),
    "has 12 bytes": lambda host, other: host.read_tensor(tensor(host), bytearray(12)),
    "must be float32, not float64": lambda host, other: tensor(host, DATA.astype(float)),
    "must be a writable": lambda host, other: host.read_tensor(tensor(host), bytes(8)),
    "must be contiguous": lambda host, other: host.read_tensor(tensor(host), np.zeros(4, np.float32)[::2]),
    "has shape .1.": lambda host, other: host.create_constant_tensor(DATA[:1], **PAIR),
    "is constant": lambda host, other: host.read_tensor(host.create_constant_tensor(DATA, **PAIR)),
}


@pytest.mark.parametrize("message", TENSOR_MISTAKES)
def test_tensor_mistakes(host, other, message):
    with pytest.raises(TypeError, match=message):
        TENSOR_MISTAKES[message](host, other)


# Dispatch


def test_work_happens_in_the_order_given(context):
    graph, a, b, c = doubling(context), tensor(context, DATA), tensor(context), tensor(context)
    context.dispatch(graph, {"x": a}, {"y": b})
    context.write_tensor(a, -DATA)
    context.dispatch(graph, {"x": b}, {"y": c})
    context.dispatch(graph, {"x": a}, {"y": b})
    assert [context.read_tensor(t).tolist() for t in (a, b, c)] == [[-1, -2], [-2, -4], [4, 8]]


def test_destroying_does_not_undo_a_dispatch(context):
    y = tensor(context)
    with doubling(context) as graph, tensor(context, DATA) as x:
        context.dispatch(graph, {"x": x}, {"y": y})
    assert context.read_tensor(y).tolist() == [2, 4]
    with pytest.raises(InvalidStateError, match="destroyed"):
        context.dispatch(destroyed(graph), {"x": tensor(context)}, {"y": y})


def test_dispatch_mistakes(host, other):
    graph, x, y = doubling(host), tensor(host), tensor(host)
    for message, arguments in {
        "not a graph of this context": (doubling(other), {"x": x}, {"y": y}),
        "only once": (graph, {"x": x}, {"y": x}),
        "input 'x' belongs to another context": (graph, {"x": tensor(other)}, {"y": y}),
        "output 'y' is destroyed": (graph, {"x": x}, {"y": destroyed(tensor(host))}),
        "input 'x' is constant": (graph, {"x": host.create_constant_tensor(DATA, **PAIR)}, {"y": y}),
        "input 'x' must be an MLTensor": (graph, {"x": DATA}, {"y": y}),
        "input 'x' .* is missing": (graph, {}, {"y": y}),
        "output 'y' .* is missing": (graph, {"x": x}, {}),
        "there is no input 'z'": (graph, {"x": x, "z": tensor(host)}, {"y": y}),
        "input 'x' must be float32, not int32": (graph, {"x": tensor(host, data_type="int32")}, {"y": y}),
        r"input 'x' must have shape \[2\], not \[1, 2\]": (graph, {"x": tensor(host, shape=[1, 2])}, {"y": y}),
        r"output 'y' must be float32\[2\]": (graph, {"x": x}, {"y": tensor(host, shape=[3])}),
    }.items():
        with pytest.raises(TypeError, match=message):
            host.dispatch(*arguments)
