"""OrtValue, IOBinding and run_async."""

import asyncio
import queue
import threading

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import mlgraph
import onnx_frontend as ort
from onnx_frontend import InferenceSession, InvalidArgument, OrtValue
from tests.onnx.models import assert_same, floats, graph, i64, model, node, value, wrapped

X, W = floats(2, 4), floats(4, 3)


def on(context, array):
    return OrtValue.ortvalue_from_numpy(array, "cuda", context=context)


@pytest.fixture
def session(linear, context):
    return InferenceSession(linear, context=context)


@pytest.mark.parametrize("array", [X, X > 0, np.int16([-3, 4]), np.array(2.5), floats(0, 3)], ids=lambda x: x.dtype)
def test_a_value_describes_itself_as_onnxruntimes_does(context, array):
    theirs = onnxruntime.OrtValue.ortvalue_from_numpy(array)
    facts = "shape data_type element_type tensor_size_in_bytes has_value is_tensor is_sparse_tensor is_tensor_sequence"
    for ours in OrtValue.ortvalue_from_numpy(array), on(context, array):
        assert [getattr(ours, name)() for name in facts.split()] == [getattr(theirs, name)() for name in facts.split()]
        assert_same(np.asarray(ours), array)
        assert np.shares_memory(ours.numpy(), array) == (ours.device_name() == "cpu" and array.size > 0)


def test_a_value_is_updated_only_by_data_that_fits(context):
    zeros = OrtValue.ortvalue_from_shape_and_type([3], onnx.TensorProto.BFLOAT16, "webgpu", context=context)
    assert_same(zeros.numpy(), np.zeros(3, ml_dtypes.bfloat16))
    zeros.update_inplace(on(context, data := floats(3, dtype=ml_dtypes.bfloat16)))
    for misfit in floats(3), data[:1]:
        with pytest.raises(InvalidArgument, match=r"does not fit OrtValue\(bfloat16\[3\] on webgpu\)"):
            zeros.update_inplace(misfit)
    assert_same(zeros.numpy(), data)


def test_values_are_feeds_wherever_they_are(session):
    elsewhere = mlgraph.create_context(accelerated=False)
    for x in OrtValue.ortvalue_from_numpy(X), on(session.context, X), on(elsewhere, X):
        assert_same([y.numpy() for y in session.run_with_ort_values(None, {"x": x})], [X @ W])


def test_a_value_keeps_its_onnx_type_on_the_device(context):
    feeds = {"x": np.int32([1, 0])}
    session = InferenceSession(
        model([node("Cast", "x", "y", to=onnx.TensorProto.INT16)], [feeds], "y"), context=context
    )
    binding = session.io_binding()
    binding.bind_cpu_input("x", feeds["x"])
    binding.bind_output("y", "cuda")
    session.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), [np.int16([1, 0])])
    with pytest.raises(InvalidArgument, match="must be int32, not int16"):
        session.run(None, {"x": binding.get_outputs()[0]})


def test_one_session_feeds_another_without_the_host(session, monkeypatch):
    second = InferenceSession(model([node("Neg", "y", "z")], [{"y": X @ W}], "z"), context=session.context)
    first_binding, second_binding = session.io_binding(), ort.IOBinding(second)
    first_binding.bind_cpu_input("x", X)
    first_binding.bind_output("y", "cuda")
    second_binding.bind_output("z", "cuda")
    with monkeypatch.context() as patch:
        patch.setattr(mlgraph.MLContext, "read_tensor", None)
        patch.setattr(mlgraph.MLContext, "write_tensor", None)
        session.run_with_iobinding(first_binding)
        second_binding.bind_ortvalue_input("y", y := first_binding.get_outputs()[0])
        second.run_with_iobinding(second_binding)
        first_binding.bind_cpu_input("x", floats(5, 4))
        session.run_with_iobinding(first_binding)
    assert_same([y.numpy(), *second_binding.copy_outputs_to_cpu()], [X @ W, -X @ W])
    assert_same(first_binding.copy_outputs_to_cpu(), [floats(5, 4) @ W])


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_pointers_are_read_and_filled_on_every_run(session, device):
    x, y = (session.create_ortvalue_from_shape_and_type(shape, np.float32, device) for shape in ([2, 4], [2, 3]))
    binding = session.io_binding()
    binding.bind_input("x", x.device_name(), 0, np.float32, x.shape(), x.data_ptr())
    binding.bind_output("y", y.device_name(), 0, onnx.TensorProto.FLOAT, y.shape(), y.data_ptr())
    for seed in range(2):
        x.update_inplace(floats(2, 4, seed=seed))
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        assert_same([y.numpy(), *binding.copy_outputs_to_cpu()], [floats(2, 4, seed=seed) @ W] * 2)


def test_a_value_bound_as_input_and_output_is_a_cache_updated_in_place(context):
    feeds = {"past": np.zeros((1, 3, 4), np.float32), "new": floats(1, 1, 4), "at": i64([0])}
    proto = model([node("TensorScatter", "past new at", "present")], [feeds], "present", opset=24)
    session, cache = InferenceSession(proto, context=context), on(context, feeds["past"])
    binding, tensor = session.io_binding(), cache._data
    binding.bind_ortvalue_input("past", cache)
    binding.bind_ortvalue_output("present", cache)
    for step in range(3):
        binding.bind_cpu_input("new", floats(1, 3, 4)[:, step : step + 1])
        binding.bind_cpu_input("at", i64([step]))
        session.run_with_iobinding(binding)
    assert_same([cache.numpy(), context.read_tensor(tensor)], [floats(1, 3, 4)] * 2)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_values_may_swap_places_in_one_run(context, device):
    nodes = [node("Identity", "a", "to_b"), node("Neg", "b", "to_a")]
    session = InferenceSession(model(nodes, [{"a": X, "b": X}], "to_a to_b"), context=context)
    binding = session.io_binding()
    for name, array in {"a": X.copy(), "b": 2 * X}.items():
        binding.bind_ortvalue_input(name, both := OrtValue.ortvalue_from_numpy(array, device, context=context))
        binding.bind_ortvalue_output(f"to_{name}", both)
    session.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), [-2 * X, X])


def test_a_sequence_is_a_list_of_values(context):
    sequence = onnx.helper.make_tensor_sequence_value_info("items", onnx.TensorProto.FLOAT, None)
    proto = wrapped(graph([node("SequenceInsert", "items x", "more")], [sequence, value("x")], "more"))
    session = InferenceSession(proto, context=context)
    binding = session.io_binding()
    binding.bind_ortvalue_input("items", [on(context, X)])
    binding.bind_cpu_input("x", W)
    binding.bind_output("more", "cuda")
    session.run_with_iobinding(binding)
    assert [item.device_name() for item in binding.get_outputs()[0]] == ["cuda", "cuda"]
    assert_same(binding.copy_outputs_to_cpu(), [[X, W]])


def test_bad_bindings(linear, host):
    session = InferenceSession(linear, context=host)
    binding, small = session.io_binding(), on(host, floats(1, 3))
    binding.bind_cpu_input("x", X)
    for error, complaint, mistake in [
        (InvalidArgument, "no output is bound", lambda: session.run_with_iobinding(binding)),
        (InvalidArgument, "no input 'y'", lambda: binding.bind_cpu_input("y", X)),
        (InvalidArgument, "no output 'x'", lambda: binding.bind_output("x")),
        (InvalidArgument, "needs an element_type", lambda: binding.bind_output("y", buffer_ptr=X.ctypes.data)),
        (InvalidArgument, "not an address", lambda: binding.bind_input("x", "cpu", 0, np.float32, [2, 4], 0)),
        (InvalidArgument, "that of", lambda: binding.bind_input("x", "cuda", 0, np.float32, [2, 4], small.data_ptr())),
        (InvalidArgument, "not contiguous", OrtValue.ortvalue_from_numpy(X.T).data_ptr),
        (ort.UnsupportedError, "cuda memory", lambda: binding.bind_input("x", "cuda", 0, np.float32, [2, 4], 2**40)),
        (
            ort.UnsupportedError,
            "cannot be bound by its address",
            lambda: binding.bind_input("x", "cpu", 0, ml_dtypes.float4_e2m1fn, [2, 4], X.ctypes.data),
        ),
        (TypeError, "must be bound to an OrtValue", lambda: binding.bind_ortvalue_output("y", X)),
    ]:
        with pytest.raises(error, match=complaint):
            mistake()
    binding.bind_ortvalue_output("y", small)
    with pytest.raises(InvalidArgument, match=r"output 'y' is float\[2, 3\], which does not fit"):
        session.run_with_iobinding(binding)
    assert_same(small.numpy(), floats(1, 3))
    binding.bind_output("y")
    binding.clear_binding_inputs()
    with pytest.raises(InvalidArgument, match="missing: 'x'"):
        session.run_with_iobinding(binding)
    with pytest.raises(mlgraph.InvalidStateError, match="no value until"):
        binding.get_outputs()
    binding.clear_binding_outputs()
    assert binding.get_outputs() == []


def test_run_async_calls_back_from_another_thread(session):
    calls, go = queue.Queue(), threading.Event()

    def callback(*arguments):
        go.wait(60)
        calls.put((threading.current_thread(), *arguments))

    session.run_async(None, {"x": X[0]}, callback, "bad")
    session.run_async(["y"], {"x": (reused := X.copy())}, callback, "good")
    session.run_async(None, {"x": X}, lambda *arguments: calls.put(arguments), "unwanted").cancel()
    reused[:] = 0
    go.set()
    cancelled, bad, good = (calls.get(timeout=60) for _ in range(3))
    assert cancelled == ([], "unwanted", "the run was cancelled")
    assert bad[1:3] == ([], "bad") and "must have shape" in bad[3]
    assert good[0] is not threading.current_thread() and good[2:] == ("good", "")
    assert_same(good[1], [X @ W])


def test_closing_fails_the_runs_that_are_queued(session):
    closed = threading.Event()
    first = session.run_async(None, {"x": X}, lambda *_: closed.wait(60))
    second = session.run_async(None, {"x": X})
    assert_same(first.result(60), [X @ W])
    session.close()
    closed.set()
    assert "the session is closed" in str(second.exception(60))


def test_run_async_can_be_awaited(session):
    async def both():
        futures = (asyncio.wrap_future(session.run_async(None, feeds)) for feeds in ({"x": X}, {}))
        return await asyncio.gather(*futures, return_exceptions=True)

    outputs, error = asyncio.run(both())
    assert_same(outputs, [X @ W])
    assert isinstance(error, InvalidArgument)
