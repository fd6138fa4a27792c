"""A small network as onnxruntime's own quantiser and optimiser rewrite it."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization

from onnx_frontend import InferenceSession
from tests.onnx.models import compare, floats, model, node, reference, value

FEEDS = {"x": floats(2, 3, 8, 8)}
LEVELS = {"weight_type": quantization.QuantType.QUInt8}


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self._feeds = iter([FEEDS])

    def get_next(self):
        return next(self._feeds, None)


@pytest.fixture
def network(tmp_path):
    nodes = [
        node("Conv", "x w b", "convolved", pads=[1] * 4),
        node("Relu", "convolved", "positive"),
        node("MaxPool", "positive", "pooled", kernel_shape=[2, 2], strides=[2, 2]),
        node("Sigmoid", "pooled", "gate"),
        node("Mul", "pooled gate", "gated"),
        node("Flatten", "gated", "rows"),
        node("MatMul", "rows dense", "y"),
    ]
    constants = {"w": floats(4, 3, 3, 3) / 3, "b": floats(4), "dense": floats(64, 5)}
    onnx.save(model(nodes, [FEEDS], [value("y", np.float32, [2, 5])], constants), tmp_path / "network.onnx")
    return tmp_path / "network.onnx"


def static(form):
    options = {"quant_format": form, "activation_type": quantization.QuantType.QUInt8, **LEVELS}
    return lambda source, target: quantization.quantize_static(source, target, Calibration(), **options)


@pytest.mark.parametrize(
    ("quantize", "op_type"),
    [
        (static(quantization.QuantFormat.QDQ), "DequantizeLinear"),
        (static(quantization.QuantFormat.QOperator), "QLinearConv"),
        (lambda source, target: quantization.quantize_dynamic(source, target, **LEVELS), "ConvInteger"),
    ],
    ids=["QDQ", "QOperator", "dynamic"],
)
def test_quantised_models_differ_by_less_than_quantisation_does(context, network, quantize, op_type):
    quantize(network, target := network.with_name("quantised.onnx"))
    assert op_type in {each.op_type for each in onnx.load(target).graph.node}
    exact, expected = (reference(onnx.load(path)).run(None, FEEDS)[0] for path in (network, target))
    (actual,) = InferenceSession(target, context=context).run(None, FEEDS)
    assert np.linalg.norm(actual - expected) < np.linalg.norm(expected - exact)


def test_an_optimised_model(context, network):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(network.with_name("optimised.onnx"))
    onnxruntime.InferenceSession(network, options, ["CPUExecutionProvider"])
    optimised = onnx.load(options.optimized_model_filepath)
    assert {"FusedConv", "QuickGelu"} <= {each.op_type for each in optimised.graph.node}
    compare(context, optimised, [FEEDS], atol=1e-4)
