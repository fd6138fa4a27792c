"""RNN, GRU and LSTM."""

import numpy as np
import pytest

from onnx_frontend import InferenceSession
from tests.onnx.models import Case, Const, assert_same, cases, check, compare, f32, floats, integers, model, node

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
SIZES = [(4, 2), (6, 3), (2, 5), (7, 4)]
HIDDEN = 4


def layer(op_type, direction="bidirectional", *, whole=True, dtype=np.float32, options=None, **attributes):
    """With `whole`, every optional input is given."""
    width, ways, states = GATES[op_type] * HIDDEN, 1 + (direction == "bidirectional"), 1 + (op_type == "LSTM")

    def weights(*shape):
        return Const(floats(ways, *shape, dtype=dtype) / 2)

    def inputs(steps, batch):
        given = [floats(steps, batch, 3, dtype=dtype), weights(width, 3), weights(width, HIDDEN)]
        if whole:
            given += [weights(2 * width), np.int32([steps, 1, 0, 2, 2][:batch])]
            given += [floats(ways, batch, HIDDEN, dtype=dtype, seed=seed) for seed in range(states)]
            given += [weights(3 * HIDDEN)] * (op_type == "LSTM")
        return given

    attributes |= {"hidden_size": HIDDEN, "direction": direction}
    return Case(op_type, inputs, attributes, outputs=1 + states, sizes=SIZES, graphs=2, **options or {})


@cases(
    layer("RNN", clip=0.8),
    layer("GRU"),
    layer("GRU", "reverse", linear_before_reset=1),
    layer("LSTM"),
    layer("LSTM", "forward", whole=False, dtype=np.float16, options={"rtol": 4e-3, "atol": 2e-3}),
)
def test_values(context, case):
    check(context, case)


@cases(
    layer("RNN", activations=["LeakyRelu", "Elu"], activation_alpha=[0.2, 0.7]),
    layer("RNN", activations=["Affine", "ScaledTanh"], activation_alpha=[0.5, 2.0], activation_beta=[0.1, 0.3]),
    layer("RNN", "reverse", whole=False, activations=["ThresholdedRelu"], activation_alpha=[0.3]),
    layer("GRU", activations=["HardSigmoid", "Softsign", "Sigmoid", "Relu"], clip=1.0),
    layer("GRU", "forward", whole=False, linear_before_reset=1),
    layer("LSTM", "forward", activations=["HardSigmoid", "Softplus", "Tanh"], activation_alpha=[0.3]),
    layer("LSTM", "reverse", clip=0.4),
    layer("LSTM", input_forget=1),
)
def test_attributes(host, case):
    check(host, case)


def test_no_steps_or_no_sequences(context):
    def zeros(x, *_):
        return [np.zeros((len(x), 2, x.shape[1], HIDDEN), "f"), *[np.zeros((2, x.shape[1], HIDDEN), "f")] * 2]

    check(context, layer("LSTM", whole=False)._replace(sizes=[(0, 2), (3, 0)], expected=zeros))


def test_batch_first_layout(host):
    case = layer("LSTM")
    feeds = {f"x{i}": x.array if type(x) is Const else x for i, x in enumerate(case.inputs(5, 3))}
    swapped = feeds | {name: feeds[name].swapaxes(0, 1) for name in ("x0", "x5", "x6")}
    first, second = (
        model([node("LSTM", " ".join(feeds), "y h c", layout=layout, **case.attributes)], [given], "y h c")
        for layout, given in enumerate((feeds, swapped))
    )
    expected = compare(host, first, [feeds]).run(None, feeds)
    assert_same(InferenceSession(second, context=host).run(None, swapped), [np.moveaxis(x, -2, 0) for x in expected])


@pytest.mark.parametrize("scales", [f32([0.008, 0.012]), 0.004 + abs(floats(2, 16)) / 200])
def test_quantised_lstm_is_within_the_error_of_quantising_its_state(host, scales):
    # Without VNNI, onnxruntime saturates sums of pairs of uint8 times int8, so the weights have 7 bits.
    w, r = (Const(integers(-64, 64, 2, size, 16, dtype=np.int8)) for size in (3, HIDDEN))
    parameters = [Const(scales), Const(np.zeros(scales.shape, np.int8))] * 2
    inputs = [floats(5, 2, 3), w, r, Const(floats(2, 32)), *[None] * 4, *parameters]
    attributes = {"hidden_size": HIDDEN, "direction": "bidirectional"}
    check(host, Case("com.microsoft.DynamicQuantizeLSTM", inputs, attributes, outputs=3, atol=0.01))


PLAIN = [floats(2, 1, 3), floats(1, 4, 3), floats(1, 4, 4)]


@cases(
    Case("RNN", PLAIN, {"hidden_size": 5}, error="R has shape"),
    Case("RNN", PLAIN, {"direction": "both"}, error="direction"),
    Case("RNN", PLAIN, {"activations": ["Mish"]}, error="activations = 'Mish' is not supported"),
    Case("RNN", [*PLAIN, None, np.int32([3])], error="sequence length is out of range"),
    Case("RNN", PLAIN, {"clip": 0.0}, error="clip is 0"),
    Case("GRU", PLAIN, error="weight has shape"),
)
def test_bad_input(host, case):
    check(host, case)
