"""ONNX's standard Backend interface."""

import numpy as np
import onnx
import pytest

from onnx_frontend import InvalidArgument, backend
from tests.onnx.models import assert_same, floats, model, node

X = floats(2, 4)


@pytest.mark.parametrize("inputs", [X, [X], {"x": X}], ids=["one", "list", "dict"])
def test_outputs_come_by_position_and_by_name(linear, inputs):
    outputs = backend.prepare(linear, "CUDA:0").run(inputs)
    assert_same([outputs[0], outputs["y"], outputs.y, *backend.run_model(linear, inputs)], [X @ floats(4, 3)] * 4)


def test_one_node_runs_in_the_opset_asked_for(host):
    clip = node("Clip", "x _ most", "y")
    assert_same(backend.run_node(clip, [X, np.float32(0)], context=host)[0], np.minimum(X, 0))
    old_clip = node("Clip", "x", "y", min=0.0)
    assert_same(backend.run_node(old_clip, [X], opset_version=6, context=host)[0], np.maximum(X, 0))
    assert_same(backend.run_node(node("Mul", "x x", "y"), [X, X], context=host)[0], X * X)
    with pytest.raises(InvalidArgument, match=r"inputs are \['x', 'most'\], but 1 were given"):
        backend.run_node(clip, [X], context=host)


def test_what_is_supported(linear):
    assert issubclass(backend.Backend, onnx.backend.base.Backend)
    assert [backend.supports_device(x) for x in ("CPU", "GPU:1", "CUDA:one", "TPU")] == [True, True, False, False]
    assert backend.is_compatible(linear)
    assert not backend.is_compatible(model([node("com.example.Unknown", "x", "y")], [{"x": X}], "y"))
    with pytest.raises(InvalidArgument, match="the device is 'TPU'"):
        backend.prepare(linear, "TPU")
