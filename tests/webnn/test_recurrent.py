"""What ext.rnn, ext.gru and ext.lstm add to the specification's layers, and the kernels of a step."""

import numpy as np
import pytest

from mlgraph import MLGraphBuilder
from tests.kernels.test_programs import compiled, working_bytes

GATES = {"rnn": 1, "gru": 3, "lstm": 4}
STEPS, FEATURES, HIDDEN = 5, 3, 4
LENGTHS = np.int32([5, 2, 0])


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


X = normal(STEPS, len(LENGTHS), FEATURES)


def weights(builder, method, directions):
    return [builder.constant(normal(directions, GATES[method] * HIDDEN, size)) for size in (FEATURES, HIDDEN)]


@pytest.mark.parametrize("method", ["gru", "lstm"])
@pytest.mark.parametrize("direction", ["backward", "both"])
def test_each_sequence_of_a_ragged_batch_runs_as_it_would_alone(context, method, direction):
    builder, options = MLGraphBuilder(context), {"direction": direction, "return_sequence": True}
    x = builder.input("x", data_type="float32", shape=X.shape)
    lengths = builder.input("lengths", data_type="int32", shape=LENGTHS.shape)
    parameters = weights(builder, method, 1 + (direction == "both"))
    ragged = getattr(builder.ext, method)(x, *parameters, lengths=lengths, **options)
    alone = getattr(builder, method)(builder.slice(x, [0, 1, 0], [2, 1, FEATURES]), *parameters, 2, HIDDEN, **options)
    graph = builder.build({f"y{k}": y for k, y in enumerate(ragged + alone)})
    results = list(context.compute(graph, {"x": X, "lengths": LENGTHS}).values())
    (*states, sequence), expected = results[: len(ragged)], results[len(ragged) :]
    for actual, wanted in zip([*states, sequence[:2]], expected, strict=True):
        np.testing.assert_allclose(actual[..., 1:2, :], wanted, 1e-5, 1e-6)
        assert not actual[..., 2, :].any()
    assert not sequence[2:, :, 1].any()


def test_each_direction_may_have_a_function_of_its_own(context):
    builder = MLGraphBuilder(context)
    x = builder.input("x", data_type="float32", shape=["steps", *X.shape[1:]])
    (last,) = builder.ext.rnn(x, *weights(builder, "rnn", 2), direction="both", activations=["tanh", builder.sin])
    actual = context.compute(builder.build({"y": last}), {"x": X})["y"]
    for nth, (function, steps) in enumerate([(np.tanh, X), (np.sin, X[::-1])]):
        hidden = np.zeros((len(LENGTHS), HIDDEN))
        for step in steps:
            hidden = function(step @ normal(2, HIDDEN, FEATURES)[nth].T + hidden @ normal(2, HIDDEN, HIDDEN)[nth].T)
        np.testing.assert_allclose(actual[nth], hidden, 1e-4, 1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activations": ["tanh", "tanh"]}, "there are 2 activations, but there must be 1"),
        ({"activations": [lambda x: x > 0]}, "an activation's result is uint8, but must be float32"),
        ({"activations": [lambda x: 1]}, "an activation's result must be an MLOperand"),
        ({"direction": "both"}, "weight has shape"),
    ],
)
def test_mistakes(host, options, message):
    builder = MLGraphBuilder(host)
    with pytest.raises(TypeError, match=message):
        builder.ext.rnn(builder.constant(X), *weights(builder, "rnn", 1), **options)


@pytest.mark.parametrize(("method", "most"), [("rnn", 2), ("gru", 2), ("lstm", 4)])
def test_a_step_of_both_directions_takes_few_dispatches_and_keeps_no_history(host, method, most):
    builder, steps = MLGraphBuilder(host), 1000
    x = builder.input("x", data_type="float32", shape=[steps, 8, FEATURES])
    program = compiled(getattr(builder.ext, method)(x, *weights(builder, method, 2), direction="both")[0])
    assert sum(dispatch.loop is not None for dispatch in program.dispatches) <= most
    projection = steps * 8 * 2 * GATES[method] * HIDDEN * 4
    assert working_bytes(program) < 1.1 * projection + steps * 8 * FEATURES * 4
