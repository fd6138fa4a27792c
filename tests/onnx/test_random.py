"""Random operators: their distributions, and seeds."""

import numpy as np
import pytest
from onnx import TensorProto

from onnx_frontend import InferenceSession
from tests.onnx.models import Case, assert_same, cases, check, f32, floats, model, node

COUNT = 40_000
# Five standard errors of a mean of unit variance.
NOISE = 5 / COUNT**0.5


def draw(context, op_type, inputs=(), outputs="y", **attributes):
    feeds = {f"x{i}": x for i, x in enumerate(inputs)}
    proto = model([node(op_type, " ".join(feeds), outputs, **attributes)], [feeds], outputs)
    return InferenceSession(proto, context=context, seed=0).run(None, feeds)


@pytest.mark.parametrize("dtype", [TensorProto.FLOAT, TensorProto.DOUBLE])
def test_uniform(context, dtype):
    (y,) = draw(context, "RandomUniform", shape=[200, 200], low=-1.0, high=3.0, dtype=dtype)
    assert y.dtype == (np.float32 if dtype == TensorProto.FLOAT else np.float64)
    assert -1 <= y.min() < y.max() < 3
    np.testing.assert_allclose(np.histogram(y, 8, (-1, 3))[0] / COUNT, 1 / 8, atol=NOISE / 3)
    assert abs(np.corrcoef(y.flat[1:], y.flat[:-1])[0, 1]) < NOISE


def test_normal(context):
    (y,) = draw(context, "RandomNormalLike", [floats(COUNT)], mean=3.0, scale=2.0)
    z = (y.astype(np.float64) - 3) / 2
    np.testing.assert_allclose([z.mean(), z.std(), (abs(z) < 1).mean()], [0, 1, 0.6827], atol=NOISE)


def test_shapes_come_from_an_attribute_or_an_input(host):
    (normal,), (uniform,) = draw(host, "RandomNormal", shape=[COUNT]), draw(host, "RandomUniformLike", [floats(COUNT)])
    assert normal.shape == uniform.shape == (COUNT,)
    np.testing.assert_allclose([normal.mean(), normal.std(), uniform.mean()], [0, 1, 0.5], atol=NOISE)


def test_bernoulli(context):
    (y,) = draw(context, "Bernoulli", [np.tile(f32([0, 0.2, 1]), (COUNT, 1))], dtype=TensorProto.BOOL)
    assert y.dtype == bool and not y[:, 0].any() and y[:, 2].all()
    assert abs(y[:, 1].mean() - 0.2) < NOISE / 2


def test_multinomial(context):
    (y,) = draw(context, "Multinomial", [f32([[0, np.log(3), -np.inf]])], sample_size=COUNT)
    assert (y.dtype, y.shape, y.max()) == (np.int32, (1, COUNT), 1)
    assert abs(y.mean() - 0.75) < NOISE / 2


def test_dropout_in_training(context):
    y, mask = draw(context, "Dropout", [floats(COUNT), f32(0.75), np.array(True)], "y mask")
    assert_same(y, floats(COUNT) * mask * 4)
    assert abs(mask.mean() - 0.25) < NOISE / 2


@cases(
    Case("Dropout", [floats(3), f32(0.5)], outputs=2),
    Case("Dropout", [floats(3)], {"ratio": 0.5}, opset=7),
    Case("Dropout", [floats(3), f32(1), np.array(True)], error="less than 1"),
    Case("RandomNormalLike", [np.int32([1])], error="must be a floating-point type"),
)
def test_cases(host, case):
    check(host, case)


def test_seeds(host, gpu):
    nodes = [node("RandomUniform", "", name, shape=[8]) for name in "ab"]
    proto = model([*nodes, node("RandomUniform", "", "seeded", shape=[8], seed=1.0)], [{}], "a b seeded")
    first, same, other = (InferenceSession(proto, context=c, seed=s) for c, s in ((gpu, 5), (host, 5), (gpu, 6)))
    outputs, others = first.run(None, {}), other.run(None, {})
    assert_same(same.run(None, {}), outputs, 0, 0)
    assert_same(others[2], outputs[2], 0, 0)
    assert np.unique([*outputs, *first.run(None, {}), *others[:2]]).size == 8 * 8
