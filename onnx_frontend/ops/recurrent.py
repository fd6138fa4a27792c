"""RNN, GRU and LSTM. The input is projected for all steps at once, and both directions share one loop."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from mlgraph import Dim, MLOperand
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.activation import Activation, named_activation
from onnx_frontend.ops.contrib import microsoft
from onnx_frontend.ops.operands import biased, check_range, masked, move_axis, narrow, ramp, ranked, shaped
from onnx_frontend.registry import translation

# For each direction of a layer, whether it runs backwards.
_DIRECTIONS = {"forward": [0], "reverse": [1], "bidirectional": [0, 1]}


class _Layer:
    """What the three operators share. States and gates are [directions, batch, values]."""

    def __init__(
        self, call: NodeCall, gates: int, x: MLOperand, w: MLOperand, r: MLOperand, lengths: MLOperand | None
    ) -> None:
        builder = call.builder
        self._call = call
        self._backwards = _DIRECTIONS[call.choice("direction", _DIRECTIONS, "forward")]
        self._batch_axis = 1 - call.choice("layout", (0, 1), 0)
        self._clip = call.attribute("clip", None)
        call.require(self._clip is None or self._clip > 0, f"clip is {self._clip}, but must be positive")
        ranked(call, "X", x, 3, 3)
        x = move_axis(call, x, self._batch_axis, 1)
        self._steps, self._batch, features = x.shape
        self.directions = len(self._backwards)
        self.hidden: Dim = call.attribute("hidden_size", ranked(call, "R", r, 3, 3)[2])
        self._width = gates * self.hidden
        w = move_axis(call, shaped(call, "W", w, [self.directions, self._width, features]), 1, 2)
        self.recurrence = move_axis(call, shaped(call, "R", r, [self.directions, self._width, self.hidden]), 1, 2)
        self.projected = x @ builder.reshape(w, [self.directions, 1, features, self._width])
        self._is_ragged = lengths is not None
        if lengths is None:
            self._lengths = call.scalar(self._steps, "int32")
        else:
            check_range(call, lengths, 0, self._steps, "a sequence length")
            self._lengths = builder.reshape(shaped(call, "sequence_lens", lengths, [self._batch]), [self._batch, 1])

    def per_direction(self, name: str, x: MLOperand, parts: int, size: Dim) -> list[MLOperand]:
        """The equal parts of an input such as the bias, ready to broadcast to gates."""
        x = shaped(self._call, name, x, [self.directions, parts * size])
        return self._call.builder.split(
            self._call.builder.reshape(x, [self.directions, 1, parts * size]), parts, axis=2
        )

    def add_to_projection(self, bias: MLOperand) -> None:
        self.projected += self._call.builder.reshape(bias, [self.directions, 1, 1, self._width])

    def add_both_biases(self, bias: MLOperand | None) -> None:
        if bias is not None:
            self.add_to_projection(self._call.builder.add(*self.per_direction("B", bias, 2, self._width)))

    def activations(self, *defaults: str) -> list[Activation]:
        call, count = self._call, len(defaults)
        names = call.attribute("activations", None) or defaults * self.directions
        complaint = f"activations is {names}, but must have {count} for each direction"
        call.require(len(names) in (count * self.directions, count * 2), complaint)
        coefficients = [call.attribute(f"activation_{name}", []) for name in ("alpha", "beta")]
        sources = list(map(iter, coefficients))
        functions = [named_activation(call, name, *sources) for name in names[: count * self.directions]]

        def applied(role: int, x: MLOperand) -> MLOperand:
            results = [function(x) for function in functions[role::count]]
            is_alike = names[role] == names[role - count] and not any(coefficients)
            return results[0] if is_alike else self._by_direction(results[0], results[-1])

        return [functools.partial(applied, role) for role in range(count)]

    def clipped(self, x: MLOperand) -> MLOperand:
        return x if self._clip is None else self._call.builder.clamp(x, min_value=-self._clip, max_value=self._clip)

    def initial(self, name: str, state: MLOperand | None) -> MLOperand:
        shape = [self.directions, self._batch, self.hidden]
        if state is None:
            return self._call.builder.expand(self._call.scalar(0, self.projected.data_type), shape)
        ranked(self._call, name, state, 3, 3)
        return shaped(self._call, name, move_axis(self._call, state, self._batch_axis, 1), shape)

    def run(self, initial: Sequence[MLOperand], advance: Callable[..., Sequence[MLOperand]]) -> list[MLOperand]:
        """The operator's outputs. `advance(projected input, *states)` gives the next states, the hidden one first.

        A sequence that has ended runs on, since choosing its results afterwards costs less than stopping it.
        """
        call, builder, lengths = self._call, self._call.builder, self._lengths
        shape = [self.directions, self._batch, self.hidden]

        def stacked(states: Sequence[MLOperand]) -> MLOperand:
            return builder.where(ramp(call, len(states), 0, 4) < 1, states[0], states[-1])

        def step(state: MLOperand, count: MLOperand) -> MLOperand:
            time = self._by_direction(count, lengths - 1 - count)
            inputs = builder.ext.gather(self.projected, [*shape[:2], self._width], lambda d, b, g: (d, time, b, g))
            states = [builder.reshape(part, shape) for part in builder.split(state, len(initial))]
            return stacked(advance(inputs, *states))

        history = builder.ext.repeat(stacked(initial), self._steps, step)
        times = ramp(call, self._steps, 0, 4)
        taken = self._by_direction(times + 1, lengths - times)
        hidden = builder.ext.gather(history, [self._steps, *shape], lambda _, *index: (taken, 0, *index))
        last = builder.ext.gather(history, history.shape[1:], lambda *index: (lengths, *index))
        if self._is_ragged:
            hidden, last = masked(call, times < lengths, hidden), masked(call, lengths > 0, last)
        finals = [builder.reshape(part, shape) for part in builder.split(last, len(initial))]
        if self._batch_axis == 0:
            return [move_axis(call, x, -2, 0) for x in (hidden, *finals)]
        return [hidden, *finals]

    def _by_direction(self, forwards: MLOperand, backwards: MLOperand) -> MLOperand:
        if self.directions == 1:
            return backwards if self._backwards[0] else forwards
        return self._call.builder.where(ramp(self._call, 2, 0, 3) < 1, forwards, backwards)


@translation("RNN", since=7)
def rnn(
    call: NodeCall,
    x: MLOperand,
    w: MLOperand,
    r: MLOperand,
    bias: MLOperand | None = None,
    lengths: MLOperand | None = None,
    initial_h: MLOperand | None = None,
) -> list[MLOperand]:
    layer = _Layer(call, 1, x, w, r, lengths)
    layer.add_both_biases(bias)
    (f,) = layer.activations("Tanh")
    initial = [layer.initial("initial_h", initial_h)]
    return layer.run(initial, lambda inputs, hidden: [f(layer.clipped(inputs + hidden @ layer.recurrence))])


@translation("GRU", since=7)
def gru(
    call: NodeCall,
    x: MLOperand,
    w: MLOperand,
    r: MLOperand,
    bias: MLOperand | None = None,
    lengths: MLOperand | None = None,
    initial_h: MLOperand | None = None,
) -> list[MLOperand]:
    layer = _Layer(call, 3, x, w, r, lengths)
    size, resets_last, recurrent_bias = layer.hidden, call.attribute("linear_before_reset"), None
    f, g = layer.activations("Sigmoid", "Tanh")
    if resets_last and bias is not None:
        input_bias, recurrent_bias = layer.per_direction("B", bias, 2, 3 * size)
        layer.add_to_projection(input_bias)
    else:
        layer.add_both_biases(bias)

    def advance(inputs: MLOperand, hidden: MLOperand) -> list[MLOperand]:
        recalled = biased(
            hidden @ narrow(call, layer.recurrence, 2, 0, (3 if resets_last else 2) * size), recurrent_bias
        )
        update, reset = (
            f(layer.clipped(narrow(call, inputs, 2, start, size) + narrow(call, recalled, 2, start, size)))
            for start in (0, size)
        )
        if resets_last:
            memory = reset * narrow(call, recalled, 2, 2 * size, size)
        else:
            memory = (reset * hidden) @ narrow(call, layer.recurrence, 2, 2 * size, size)
        candidate = g(layer.clipped(narrow(call, inputs, 2, 2 * size, size) + memory))
        return [(1 - update) * candidate + update * hidden]

    return layer.run([layer.initial("initial_h", initial_h)], advance)


@translation("LSTM", since=7)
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
) -> list[MLOperand]:
    layer, is_coupled = _Layer(call, 4, x, w, r, lengths), call.attribute("input_forget", 0)
    layer.add_both_biases(bias)
    f, g, h = layer.activations("Sigmoid", "Tanh", "Tanh")
    peeping = None if peepholes is None else layer.per_direction("P", peepholes, 3, layer.hidden)

    def advance(inputs: MLOperand, hidden: MLOperand, cell: MLOperand) -> list[MLOperand]:
        sums = call.builder.split(inputs + hidden @ layer.recurrence, 4, axis=2)  # input, output, forget, cell

        def gate(index: int, seen: MLOperand) -> MLOperand:
            return f(layer.clipped(sums[index] if peeping is None else sums[index] + peeping[index] * seen))

        admitted = gate(0, cell)
        cell = (1 - admitted if is_coupled else gate(2, cell)) * cell + admitted * g(layer.clipped(sums[3]))
        return [gate(1, cell) * h(cell), cell]

    return layer.run([layer.initial("initial_h", initial_h), layer.initial("initial_c", initial_c)], advance)


@microsoft("DynamicQuantizeLSTM")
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
) -> list[MLOperand]:
    """Only the weights are quantised. Quantising each step's state as well would be slower, and less accurate."""

    def weights(name: str, levels: MLOperand, *parameters: MLOperand) -> MLOperand:
        directions, _, width = ranked(call, name, levels, 3, 3)
        scale, zero = (call.builder.reshape(p, [directions, 1, width if p.rank == 2 else 1]) for p in parameters)
        return move_axis(call, call.builder.ext.dequantize(levels, scale, zero_point=zero), 1, 2)

    w, r = weights("W", w, w_scale, w_zero_point), weights("R", r, r_scale, r_zero_point)
    return lstm(call, x, w, r, bias, sequence_lens, initial_h, initial_c, peepholes)
