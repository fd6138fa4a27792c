"""RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mlgraph import MLOperand
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.activation import KNOWN_ACTIVATIONS, Activation, named_activation
from onnx_frontend.ops.contrib import microsoft
from onnx_frontend.ops.operands import check_range, masked, move_axis, ranked, replaced, shaped
from onnx_frontend.registry import translation

_DIRECTIONS = {"forward": "forward", "reverse": "backward", "bidirectional": "both"}


def _activations(call: NodeCall, defaults: tuple[str, ...], directions: int) -> list[Activation]:
    """Each direction's activations in turn. `clip` bounds their inputs, but not that of an LSTM's third."""
    count, clip = len(defaults), call.attribute("clip", None)
    call.require(clip is None or clip > 0, f"clip is {clip}, but must be positive")
    names = call.attribute("activations", None) or defaults * directions
    complaint = f"activations is {names}, but must have {count} for each direction"
    call.require(len(names) in (count * directions, count * 2), complaint)
    sources = [iter(call.attribute(f"activation_{name}", [])) for name in ("alpha", "beta")]

    def clipped(function: Activation) -> Activation:
        return lambda x: function(call.builder.clamp(x, min_value=-clip, max_value=clip))

    functions = [named_activation(call, name, *sources) for name in names[: count * directions]]
    return [f if clip is None or k % count == 2 else clipped(f) for k, f in enumerate(functions)]


def _layer(
    call: NodeCall,
    method: Callable[..., list[MLOperand]],
    activations: tuple[str, ...],
    inputs: tuple[MLOperand, MLOperand, MLOperand, MLOperand | None, MLOperand | None],
    states: dict[str, MLOperand | None],
    **options: Any,
) -> list[MLOperand | None]:
    """ONNX's outputs, from the inputs that all three operators have and the `method` of `builder.ext` for this one."""
    builder, (x, w, r, bias, lengths) = call.builder, inputs
    direction = _DIRECTIONS[call.choice("direction", _DIRECTIONS, "forward")]
    batch_axis = 1 - call.choice("layout", (0, 1), 0)

    def batch_second(name: str, operand: MLOperand) -> MLOperand:
        ranked(call, name, operand, 3, 3)
        return move_axis(call, operand, batch_axis, 1)

    x = batch_second("X", x)
    r = shaped(call, "R", r, replaced(ranked(call, "R", r, 3, 3), 2, call.attribute("hidden_size", r.shape[2])))
    if bias is not None:
        bias = shaped(call, "B", bias, [r.shape[0], 2 * r.shape[1]])
        options["bias"], options["recurrent_bias"] = builder.split(bias, 2, axis=1)
    if lengths is not None:
        check_range(call, lengths, 0, x.shape[0], "a sequence length")
    options |= {name: batch_second(name, state) for name, state in states.items() if state is not None}
    options["activations"] = _activations(call, activations, 2 if direction == "both" else 1)
    results = method(x, w, r, lengths=lengths, direction=direction, return_sequence=call.wants(0), **options)
    sequence, finals = results.pop() if call.wants(0) else None, results
    if lengths is not None:  # onnxruntime gives zeros, not the initial state, for an empty sequence
        finals = [masked(call, builder.reshape(lengths, [x.shape[1], 1]) > 0, final) for final in finals]
    return [y if y is None or batch_axis == 1 else move_axis(call, y, -2, 0) for y in (sequence, *finals)]


@translation("RNN", since=7, only=KNOWN_ACTIVATIONS)
def rnn(
    call: NodeCall,
    x: MLOperand,
    w: MLOperand,
    r: MLOperand,
    bias: MLOperand | None = None,
    lengths: MLOperand | None = None,
    initial_h: MLOperand | None = None,
) -> list[MLOperand | None]:
    return _layer(call, call.builder.ext.rnn, ("Tanh",), (x, w, r, bias, lengths), {"initial_hidden_state": initial_h})


@translation("GRU", since=7, only=KNOWN_ACTIVATIONS)
def gru(
    call: NodeCall,
    x: MLOperand,
    w: MLOperand,
    r: MLOperand,
    bias: MLOperand | None = None,
    lengths: MLOperand | None = None,
    initial_h: MLOperand | None = None,
) -> list[MLOperand | None]:
    inputs, states = (x, w, r, bias, lengths), {"initial_hidden_state": initial_h}
    reset_after = bool(call.attribute("linear_before_reset"))
    return _layer(call, call.builder.ext.gru, ("Sigmoid", "Tanh"), inputs, states, reset_after=reset_after)


@translation("LSTM", since=7, only=KNOWN_ACTIVATIONS)
def lstm(
    call: NodeCall,
    x: MLOperand,
    w: MLOperand,
    r: MLOperand,
    bias: MLOperand | None = None,
    lengths: MLOperand | None = None,
    initial_h: MLOperand | None = None,
    initial_c: MLOperand | None = None,
    peepholes: MLOperand | None = None,
) -> list[MLOperand | None]:
    return _layer(
        call,
        call.builder.ext.lstm,
        ("Sigmoid", "Tanh", "Tanh"),
        (x, w, r, bias, lengths),
        {"initial_hidden_state": initial_h, "initial_cell_state": initial_c},
        peephole_weight=peepholes,
        output_sees_new_cell=True,
        coupled=bool(call.attribute("input_forget", 0)),
    )


@microsoft("DynamicQuantizeLSTM", only=KNOWN_ACTIVATIONS)
def dynamic_quantize_lstm(
    call: NodeCall,
    x: MLOperand,
    w: MLOperand,
    r: MLOperand,
    bias: MLOperand | None,
    sequence_lens: MLOperand | None,
    initial_h: MLOperand | None,
    initial_c: MLOperand | None,
    peepholes: MLOperand | None,
    w_scale: MLOperand,
    w_zero_point: MLOperand,
    r_scale: MLOperand,
    r_zero_point: MLOperand,
) -> list[MLOperand | None]:
    """Only the weights are quantised. Quantising each step's state as well would be slower, and less accurate."""

    def weights(name: str, levels: MLOperand, *parameters: MLOperand) -> MLOperand:
        directions, _, width = ranked(call, name, levels, 3, 3)
        scale, zero = (call.builder.reshape(p, [directions, 1, width if p.rank == 2 else 1]) for p in parameters)
        return move_axis(call, call.builder.ext.dequantize(levels, scale, zero_point=zero), 1, 2)

    w, r = weights("W", w, w_scale, w_zero_point), weights("R", r, r_scale, r_zero_point)
    return lstm(call, x, w, r, bias, sequence_lens, initial_h, initial_c, peepholes)
