"""A subnormal epsilon keeps its effect on drivers that flush subnormals, and costs other graphs nothing."""

import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper

import mlgraph
from mlgraph.ir import build
from mlgraph.ir.functions import FUNCTIONS, GRADUAL
from tests.onnx.models import Case, Const, check, compare
from tests.wgsl.harness import assert_same, pairs, run
from tests.wgsl.test_floats import SPECIAL, SUBNORMAL, both_signs

EPSILON = np.float32(1e-40)
# Long enough that its sums are not written out in line.
X = np.float32([[0] * 40, [0, 2, 1e-3, 0] * 10])


def test_gradual_functions_are_those_of_ieee_754(gpu):
    rng = np.random.default_rng(0)
    small = both_signs(rng.integers(1, 1 << 25, 40, np.uint32).view(np.float32), 2.0 ** rng.uniform(-110, 90, 40))
    a, b = pairs(np.concatenate([SPECIAL, both_signs(SUBNORMAL, [2.0**-64, 2.0**-65]), small]))

    def outputs(builder, *operands):
        nodes = {name: build.apply(name, *(x._node for x in operands[: FUNCTIONS[name].arity])) for name in GRADUAL}
        return {name: mlgraph.MLOperand(builder, node, inputs=frozenset("ab")) for name, node in nodes.items()}

    for name, got in run(gpu, outputs, a=a, b=b).items():
        with np.errstate(all="ignore"):
            expected = FUNCTIONS[name].compute(*(a, b)[: FUNCTIONS[name].arity])
            if GRADUAL[name] in ("mul", "div"):  # a subnormal result is rounded twice
                got = np.where(np.abs(got - expected) <= 2.0**-149, expected, got)
        assert_same(name, got, expected, a, b)


BODIES = [
    "a = Add(x, e) y = Div(x, a)",
    "a = Add(e, x) y = Div(a, a)",
    "a = Add(x, e) y = Div(e, a)",
    "a = Add(x, e) y = Log(a)",
    "a = Add(x, e) y = Sqrt(a)",
    "a = Add(x, e) r = Sqrt(a) y = Reciprocal(r)",
    "a = Add(x, e) h = Constant<value_float=-0.5>() y = Pow(a, h)",
    "r = Sqrt(x) a = Add(r, e) y = Div(x, a)",
    "a = Sum(x, e, x) y = Log(a)",
    "n = Neg(e) a = Sub(n, x) m = Abs(a) y = Log(m)",
    "a = Max(x, e) y = Div(x, a)",
    "a = Clip(x, e) y = Log(a)",
    "a = Add(x, e) r = Relu(a) t = Transpose(r) y = Log(t)",
    "z = Sub(x, x) c = Equal(x, z) a = Where(c, e, x) y = Log(a)",
    "k = Constant<value_float=3.0>() f = Mul(e, k) a = Add(x, f) y = Log(a)",
    "a = Add(x, e) k = Constant<value_float=1e30>() m = Mul(a, k) y = Div(x, m)",
    "a = Add(x, e) s = ReduceSum(a, last) y = Div(a, s)",
    "a = Add(x, e) s = ReduceMean(a, last) y = Log(s)",
    "a = Add(x, e) s = ReduceMax(a, last) y = Div(a, s)",
    "a = Add(x, e) y = ReduceLogSum(a, last)",
    "n = ReduceL2(x, last) a = Max(n, e) y = Div(x, a)",
    "q = Mul(x, x) v = ReduceMean(q, last) a = Add(v, e) r = Sqrt(a) y = Div(x, r)",
]


def agrees(context, body, epsilon, is_fed):
    declared = f", float{list(epsilon.shape) or ''} e" if is_fed else ""
    signature = f"(float[2, 40] x{declared}) => (float[?, ?] y) <int64[1] last = {{1}}>"
    proto = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {signature} {{ {body} }}')
    if not is_fed:
        proto.graph.initializer.append(numpy_helper.from_array(epsilon, "e"))
    feeds = {"x": X, "e": epsilon} if is_fed else {"x": X}
    assert np.isfinite(compare(context, proto, [feeds], atol=0).run(None, feeds)[0]).all()


@pytest.mark.parametrize("is_fed", [False, True], ids=["constant", "fed"])
@pytest.mark.parametrize("body", BODIES)
def test_an_epsilon_gives_onnxruntimes_value(gpu, body, is_fed):
    agrees(gpu, body, np.array(EPSILON), is_fed)


@pytest.mark.parametrize("is_fed", [False, True], ids=["constant", "fed"])
@pytest.mark.parametrize("shape", [(40,), (2, 40)])
def test_a_tensor_of_epsilons(gpu, shape, is_fed):
    agrees(gpu, "a = Add(x, e) y = Div(x, a)", np.full(shape, EPSILON), is_fed)


def test_a_subnormal_divisor(gpu):
    x = np.float32([0, 1e-30, 1e-41])
    got = run(gpu, lambda b, x: {"div": x / 1e-40, "rem": b.ext.apply("rem", x, b.constant("float32", 1e-40))}, x=x)
    assert_same("div", got["div"], x / EPSILON, x)
    np.testing.assert_allclose(got["rem"], np.fmod(x, EPSILON), rtol=0, atol=2.0**-126)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("op_type", "parameters", "attributes", "opset"),
    [
        ("LayerNormalization", [40, 40], {}, 21),
        ("RMSNormalization", [40], {}, 23),
        ("InstanceNormalization", [2, 2], {}, 21),
        ("GroupNormalization", [2, 2], {"num_groups": 2}, 21),
        ("com.microsoft.SkipLayerNormalization", [(1, 2, 40), 40], {}, 21),
        ("com.microsoft.SkipSimplifiedLayerNormalization", [(1, 2, 40), 40], {}, 21),
    ],
)
def test_the_epsilon_of_a_normalisation(gpu, op_type, parameters, attributes, opset, dtype):
    others = [np.ones(x, dtype) if isinstance(x, int) else np.zeros(x, dtype) for x in parameters]
    inputs = [X[None].astype(dtype), *others]
    check(gpu, Case(op_type, inputs, attributes | {"epsilon": 1e-40}, opset=opset, rtol=2e-3, atol=2e-3))


@pytest.mark.parametrize("given", [np.asarray, Const])
def test_the_epsilon_of_a_batch_normalisation(gpu, given):
    parameters = [given(np.float32(x)) for x in ([1, 2], [3, 4], [0, 0], [0, 1])]
    check(gpu, Case("BatchNormalization", [X[None], *parameters], {"epsilon": 1e-40}))


def test_ordinary_graphs_keep_the_ordinary_functions(gpu):
    b = mlgraph.MLGraphBuilder(gpu)
    x, y = (b.input(name, data_type="float32", shape=X.shape) for name in "xy")
    scalar, zero = b.input("scalar", data_type="float32", shape=[]), b.constant("float32", 0)
    outputs = [
        x / y,
        x / scalar,
        x / (y + 1e-30),
        x / b.max(y, b.constant("float32", 1e-12)),
        x / b.reduce_sum(x + y),
        b.sqrt(b.max(x, zero)),
        b.sqrt(x + b.constant(X)),
        b.log(x * y),
        b.reduce_l2(x - y),
        b.layer_normalization(x + scalar),
        b.softmax(x + 1e-40, 1),
    ]
    graph = b.build({f"y{k}": output for k, output in enumerate(outputs)})
    assert not [kernel.operators for kernel in gpu.kernels(graph) if "gradual" in kernel.wgsl]
