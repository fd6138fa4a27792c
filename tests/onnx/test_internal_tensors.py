"""A session gives the output of any node by its name."""

import numpy as np
import onnx.parser
import pytest

from onnx_frontend import InferenceSession, InvalidArgument

MODEL = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 21, "local": 1]>
    model (float[n] x) => (float[n] y) {
        negated = Neg(x)
        positive = Greater(x, negated)
        size = Shape(x)
        squared = local.square(negated)
        y = Add(squared, x)
    }
    <domain: "local", opset_import: ["": 21]>
    square (a) => (b) { negated = Abs(a)  b = Mul(negated, negated) }
""")
X = np.array([-1, 2, 3], np.float32)
EXPECTED = {"negated": -X, "positive": X > 0, "size": np.array([3]), "squared": X * X, "y": X * X + X}


def test_alone_and_together(context):
    session = InferenceSession(MODEL, context=context)
    for names in [*([name] for name in EXPECTED), list(EXPECTED), ["squared", "squared"]]:
        for name, actual in zip(names, session.run(names, {"x": X}), strict=True):
            np.testing.assert_array_equal(actual, EXPECTED[name], strict=True)
    assert len(session.run(None, {"x": X})) == len(session.get_outputs()) == 1
    (tensor,) = session.run(["negated"], {"x": X}, on_device=["negated"])
    np.testing.assert_array_equal(context.read_tensor(tensor), -X)


def test_a_name_inside_a_function_is_not_one(host):
    with pytest.raises(InvalidArgument, match="no output 'b'"):
        InferenceSession(MODEL, context=host).run(["b"], {"x": X})


def test_the_cache_tells_them_apart(gpu, tmp_path, monkeypatch):
    monkeypatch.setenv("MLGRAPH_CACHE", str(tmp_path))
    for name in ["negated", "squared", "y"] * 2:
        with InferenceSession(MODEL, context=gpu) as session:
            np.testing.assert_array_equal(session.run([name], {"x": X})[0], EXPECTED[name])
