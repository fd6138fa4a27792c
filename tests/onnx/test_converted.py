"""What older converters write, and those for TensorFlow and Paddle."""

import numpy as np
from onnx import TensorProto, numpy_helper

from tests.onnx.models import Case, cases, check, compare, f32, floats, graph, graphs_built, i64, node, value, wrapped

IMAGE = floats(2, 3, 4, 5)


@cases(
    Case("Affine", [IMAGE], {"alpha": 2.0, "beta": -1.0}, opset=7),
    Case("ScaledTanh", [IMAGE], {"alpha": 2.0, "beta": 0.5}, opset=8),
    Case("ParametricSoftplus", [IMAGE], {"alpha": 2.0, "beta": 0.5}, opset=8),
    Case("ThresholdedRelu", [IMAGE], opset=8),
    Case("ImageScaler", [IMAGE], {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}, opset=7),
    Case("Crop", [IMAGE], {"border": [1, 0, 2, 1]}, opset=7),
    Case("Crop", [IMAGE], {"border": [1, 2, 0, 0], "scale": [1, 3]}, opset=7),
    Case("Crop", [IMAGE], {"border": [1, 2, 0, 0], "scale": [3, 3]}, opset=7, error="slice"),
    Case("DynamicSlice", [IMAGE, None, i64([1])], opset=9, error="starts is missing"),
    Case("com.microsoft.BiasGelu", [f32(1), floats(1)], error="rank must be at least 1"),
    Case("DynamicSlice", [IMAGE, i64([1]), i64([-1]), i64([3])], opset=9),
    Case("com.microsoft.Trilu", [IMAGE, i64(1)], opset=11),
    Case("com.microsoft.GridSample", [IMAGE, floats(2, 2, 3, 2)], opset=11),
    Case("com.microsoft.TransposeMatMul", [floats(3, 2), floats(3, 4)], {"transA": 1}, opset=11),
)
def test_operators_from_before_their_standard_forms(host, case):
    check(host, case)


def test_tensorflow_style(context):
    """Channels last, shapes as int32, a Resize with empty inputs, and a while loop over a counter of its own."""
    steps = [node("Add", "count one", "next"), node("Less", "next limit", "more"), node("Tanh", "h", "squashed")]
    states = [value("i", np.int64, []), value("go", bool, []), value("count", np.int32, []), value("h", np.float32)]
    nodes = [
        node("Transpose", "input:0", "first", perm=[0, 3, 1, 2]),
        node("Conv", "first filter", "convolved", strides=[2, 2], auto_pad="SAME_UPPER"),
        node("Clip", "convolved low high", "relu6"),
        node("Shape", "input:0", "shape"),
        node("Cast", "shape", "narrow", to=TensorProto.INT32),
        node("Slice", "narrow begin end", "space"),
        node("Cast", "space", "wide", to=TensorProto.INT64),
        node("Shape", "relu6", "own"),
        node("Slice", "own front two", "kept"),
        node("Concat", "kept wide", "sizes", axis=0),
        node("Resize", "relu6 empty empty sizes", "large", mode="linear", coordinate_transformation_mode="asymmetric"),
        node("Transpose", "large", "last", perm=[0, 2, 3, 1]),
        node("Loop", "forever true zero last", "counted Identity:0", body=graph(steps, states, "more next squashed")),
    ]
    constants = {"filter": floats(4, 3, 3, 3), "low": f32(0), "high": f32(6), "empty": f32([])}
    constants |= {"begin": np.int32([1]), "end": np.int32([3]), "front": i64([0]), "two": i64([2])}
    constants |= {"forever": i64(2**63 - 1), "true": True, "zero": np.int32(0), "one": np.int32(1)}
    constants |= {"limit": np.int32(2)}
    inputs = [value("input:0", np.float32, ["unk__1", "unk__2", "unk__3", 3])]
    runs = [{"input:0": floats(*size, 3)} for size in [(2, 5, 8), (3, 6, 7)]]
    compare(context, wrapped(graph(nodes, inputs, "Identity:0", constants), opset=11), runs)


def test_paddle_style(context):
    """Weights as Constant nodes, sizes written as -1 or "?", and scalars that are vectors of one."""
    constants = {"w": floats(4, 3, 1, 1), "six": f32([6]), "start": i64([0]), "stop": i64([1]), "rest": np.int32([-1])}
    nodes = [
        *(node("Constant", "", name, value=numpy_helper.from_array(array)) for name, array in constants.items()),
        node("Conv", "x w", "conv2d_0.tmp_0", kernel_shape=[1, 1], pads=[0] * 4, dilations=[1, 1], group=1),
        node("GlobalAveragePool", "conv2d_0.tmp_0", "pooled"),
        node("HardSigmoid", "pooled", "gate", alpha=0.2, beta=0.5),
        node("Mul", "conv2d_0.tmp_0 gate", "gated"),
        node("Div", "gated six", "scaled"),
        node("Shape", "scaled", "shape"),
        node("Cast", "shape", "narrow", to=TensorProto.INT32),
        node("Slice", "narrow start stop start stop", "batch"),
        node("Concat", "batch rest", "flat", axis=-1),
        node("Cast", "flat", "wide", to=TensorProto.INT64),
        node("Reshape", "scaled wide", "rows"),
        node("Softmax", "rows", "softmax", axis=1),
        node("Identity", "softmax", "save_infer_model/scale_0.tmp_1"),
    ]
    inputs = [value("x", np.float32, [-1, 3, "?", "?"])]
    outputs = [value("save_infer_model/scale_0.tmp_1", np.float32, [-1, -1])]
    runs = [{"x": floats(batch, 3, height, width)} for batch, height, width in [(2, 3, 5), (3, 4, 2), (4, 2, 7)]]
    with graphs_built() as built:
        compare(context, wrapped(graph(nodes, inputs, outputs), opset=11), runs)
    assert len(built) == 1
