"""Feeds as people have them."""

import array
import types

import ml_dtypes
import numpy as np
import pytest

from onnx_frontend import InferenceSession, InvalidArgument
from tests.onnx.models import assert_same, f32, graph, node, value, wrapped

X = f32([[1, 2, 3], [4, 5, 6]])


def doubler(context, dtype=np.float32, shape=(2, 3)):
    op_type = "Or" if dtype is bool else "Add"
    return InferenceSession(
        wrapped(graph([node(op_type, "x x", "y")], [value("x", dtype, shape)], "y")), context=context
    )


def test_any_layout_or_library(context, tmp_path):
    X.tofile(tmp_path / "x")
    session = doubler(context)
    for feed in [
        np.repeat(X, 2, axis=1)[:, ::2],
        X[::-1, ::-1].copy()[::-1, ::-1],
        np.asfortranarray(X),
        X.astype(">f4"),
        np.asfortranarray(X.astype(">f4")),
        np.frombuffer(X.tobytes(), np.float32).reshape(2, 3),  # read-only
        np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(2, 3),  # unaligned
        np.memmap(tmp_path / "x", np.float32, "r", shape=(2, 3)),
        memoryview(X),
        X.tolist(),
        ((1, 2, 3), (4, 5.0, np.float64(6))),
        list(X),
        types.SimpleNamespace(__array__=X.__array__),
        types.SimpleNamespace(__array_interface__=X.__array_interface__),
        types.SimpleNamespace(__dlpack__=X.__dlpack__, __dlpack_device__=X.__dlpack_device__),
    ]:
        assert_same(session.run(None, {"x": feed}), [2 * X])
    assert_same(session.run(None, {"x": np.broadcast_to(f32(1), (2, 3))}), [np.full((2, 3), 2, np.float32)])


@pytest.mark.parametrize(
    ("dtype", "feed", "expected"),
    [
        (np.float32, np.float32(1.5), 3),
        (np.float32, 2, 4),
        (np.float32, array.array("f", [1.5]), [3]),
        (np.float16, [0.5], [1]),
        (np.float16, np.array([0.5], ">f2"), [1]),
        (ml_dtypes.bfloat16, [0.5], [1]),
        (np.int16, np.array([300], ">i2"), [600]),
        (np.int32, [[], []], [[], []]),
        (np.int64, np.int64(3), 6),
        (np.int64, np.array([3], np.longlong), [6]),
        (np.int64, np.array([2**40], ">i8"), [2**41]),
        (np.int64, [1.0, 2**60 + 1], [2, 2**61 + 2]),
        (np.uint64, [1, 2**63 + 1], [2, 2]),
        (bool, np.True_, True),
        (bool, [True, 0], [True, False]),
        (bool, np.uint8([0, 2]).view(bool), [False, True]),
    ],
)
def test_scalars_lists_and_other_types(host, dtype, feed, expected):
    assert_same(doubler(host, dtype, None).run(None, {"x": feed}), [np.array(expected, dtype)])


@pytest.mark.parametrize(
    ("dtype", "feed", "complaint"),
    [
        (np.float32, np.zeros(2), r"must be float32, not float64: convert it with .astype\('float32'\)"),
        (np.float32, np.float64(1), "must be float32, not float64"),
        (np.int64, np.int32([1]), r"must be int64, not int32: convert it with .astype\('int64'\)"),
        (bool, np.uint8([1]), "must be bool, not uint8"),
        (np.float32, np.array(["1"]), "must be float32, not str"),
        (np.float32, None, "must be an array of numbers, not NoneType"),
        (np.float32, "1.5", "must be an array of numbers, not str"),
        (np.float32, {"x": 1}, "must be an array of numbers, not dict"),
        (np.float32, [[1], [2, 3]], "cannot be read as an array"),
        (np.float32, ["1"], "values that float cannot hold"),
        (np.float32, [1j], "values that float cannot hold"),
        (np.float32, [None], "values that float cannot hold"),
        (np.int64, [1.5], "values that int64 cannot hold"),
        (np.int64, [np.nan], "values that int64 cannot hold"),
        (np.int64, [2**63], "values that int64 cannot hold"),
        (np.int64, [2**70], "values that int64 cannot hold"),
        (np.uint8, [-1], "values that uint8 cannot hold"),
        (np.uint8, [256.0], "values that uint8 cannot hold"),
        (bool, [2], "values that bool cannot hold"),
    ],
)
def test_nothing_is_converted_with_loss(host, dtype, feed, complaint):
    with pytest.raises(InvalidArgument, match=f"input 'x' .*{complaint}"):
        doubler(host, dtype, None).run(None, {"x": feed})


@pytest.mark.integration
def test_pytorch_tensors_and_files(host, tmp_path):
    import safetensors.torch
    import torch

    session, x = doubler(host), torch.from_numpy(X)
    for feed in (x, x.T.contiguous().T):
        assert_same(session.run(None, {"x": feed}), [2 * X])
    for feed, complaint in [(x.clone().requires_grad_(), "detach"), (x.double(), "must be float32, not float64")]:
        with pytest.raises(InvalidArgument, match=complaint):
            session.run(None, {"x": feed})
    for save, complaint in [(torch.save, "PyTorch"), (safetensors.torch.save_file, "safetensors")]:
        save({"x": x}, tmp_path / "model.onnx")
        with pytest.raises(ValueError, match=complaint):
            InferenceSession(tmp_path / "model.onnx", context=host)
