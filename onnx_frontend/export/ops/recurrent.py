"""Recurrent layers: ONNX's RNN, GRU and LSTM where they mean the same, and otherwise a loop over a cell."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from attrs import frozen

from mlgraph import Dim
from onnx_frontend.export.ops.loops import loop
from onnx_frontend.export.registry import RULES
from onnx_frontend.export.writer import Value, Writer

Activation: TypeAlias = str | Callable[[Value], Sequence[Value]]

_DIRECTIONS = {"forward": "forward", "backward": "reverse", "both": "bidirectional"}
# For each kind of layer: ONNX's order of its gates, and how many activations it has.
_KINDS = {"RNN": ("h", 1), "GRU": ("zrn", 2), "LSTM": ("iofg", 3)}


@frozen
class _Cell:
    """One step, on [..., batch, features]. Over a sequence, the directions are the leading axis."""

    w: Writer
    kind: str
    weight: Value
    recurrent_weight: Value
    bias: Value | None
    recurrent_bias: Value | None
    activations: Sequence[Activation]
    layout: str = "h"
    reset_after: bool = False
    peephole_weight: Value | None = None
    output_sees_new_cell: bool = False
    coupled: bool = False

    def step(self, x: Value, hidden: Value, cell: Value | None = None) -> list[Value]:
        w = self.w
        given, recalled = self._gates(x, self.weight, self.bias), self._recalled(hidden)

        def gate(name: str, role: int, *more: Value) -> Value:
            return self._activated(role, w.op("Sum", given[name], *(more or [recalled[name]])))

        if self.kind == "RNN":
            return [gate("h", 0)]
        if self.kind == "GRU":
            update, reset = gate("z", 0), gate("r", 0)
            remembered = (
                w.op("Mul", reset, recalled["n"])
                if self.reset_after
                else self._recalled(w.op("Mul", reset, hidden))["n"]
            )
            new = w.op("Mul", w.op("Sub", 1, update), gate("n", 1, remembered))
            return [w.op("Add", w.op("Mul", update, hidden), new)]

        def opened(name: str, seen: Value | None) -> Value:
            if self.peephole_weight is None:
                return gate(name, 0)
            peephole = _split(w, w.op("Unsqueeze", w.wide(self.peephole_weight), [-2]), "iof", -1)[name]
            return gate(name, 0, recalled[name], w.op("Mul", seen, peephole))

        admitted = opened("i", cell)
        kept = w.op("Sub", 1, admitted) if self.coupled else opened("f", cell)
        following = w.op("Add", w.op("Mul", kept, cell), w.op("Mul", admitted, gate("g", 1)))
        emitted = opened("o", following if self.output_sees_new_cell else cell)
        return [w.op("Mul", emitted, self._activated(2, following)), following]

    def _recalled(self, hidden: Value) -> dict[str, Value]:
        return self._gates(hidden, self.recurrent_weight, self.recurrent_bias)

    def _gates(self, x: Value, weight: Value, bias: Value | None) -> dict[str, Value]:
        w = self.w
        gates = w.op("MatMul", x, w.transpose(w.wide(weight), [0, 2, 1] if weight.rank == 3 else [1, 0]))
        return _split(w, w.op("Add", gates, w.op("Unsqueeze", w.wide(bias), [-2])) if bias else gates, self.layout, -1)

    def _activated(self, role: int, x: Value) -> Value:
        w = self.w
        results = [
            w.op(each.capitalize(), x) if isinstance(each, str) else w.wide(each(w.cast(x, self.weight.data_type))[0])
            for each in self.activations[role :: _KINDS[self.kind][1]]
        ]
        if len(results) == 1 or results[0] is results[1]:
            return results[0]
        return w.op("Where", w.array(np.array([[[True]], [[False]]])), *results)


def _split(w: Writer, x: Value, layout: str, axis: int) -> dict[str, Value]:
    return dict(zip(layout, w.multiple("Split", len(layout), x, axis=axis, num_outputs=len(layout)), strict=True))


def _single_step(
    kind: str,
    w: Writer,
    input: Value,
    hidden_state: Value,
    hidden_size: Dim,
    cell_state: Value | None = None,
    **rest: Any,
) -> list[Value]:
    return _Cell(w, kind, **rest).step(w.wide(input), w.wide(hidden_state), cell_state and w.wide(cell_state))


def _layer(
    kind: str,
    w: Writer,
    input: Value,
    initial_hidden_state: Value | None,
    direction: str,
    return_sequence: bool,
    initial_cell_state: Value | None = None,
    lengths: Value | None = None,
    steps: Dim = 0,
    hidden_size: Dim = 0,
    **rest: Any,
) -> list[Value]:
    cell = _Cell(w, kind, **rest)
    initial = [initial_hidden_state, initial_cell_state][: 2 if kind == "LSTM" else 1]
    has_same_gates = not cell.coupled and (cell.peephole_weight is None or cell.output_sees_new_cell)
    is_plain = lengths is None and all(isinstance(each, str) for each in cell.activations)
    if has_same_gates and is_plain and isinstance(cell.recurrent_weight.shape[-1], int) and input.shape[0] != 0:
        return _native(cell, input, initial, direction)
    return _looped(cell, input, initial, direction, lengths, return_sequence)


def _native(cell: _Cell, input: Value, initial: Sequence[Value | None], direction: str) -> list[Value]:
    w, (order, count), (directions, rows, size) = cell.w, _KINDS[cell.kind], cell.recurrent_weight.shape

    def ordered(x: Value | None) -> Value:
        x = x or w.full(0, input.data_type, [directions, rows])
        return x if cell.layout == order else w.op("Concat", *map(_split(w, x, cell.layout, 1).get, order), axis=1)

    bias = (cell.bias or cell.recurrent_bias) and w.op(
        "Concat", ordered(cell.bias), ordered(cell.recurrent_bias), axis=1
    )
    inputs = [input, ordered(cell.weight), ordered(cell.recurrent_weight), bias, None, *initial]
    names = [str(name).capitalize() for name in (*cell.activations, *cell.activations)][: count * int(directions)]
    attributes = {"hidden_size": size, "direction": _DIRECTIONS[direction], "activations": names}
    if cell.kind == "GRU":
        attributes["linear_before_reset"] = int(cell.reset_after)
    if cell.kind == "LSTM":
        inputs.append(cell.peephole_weight)
    sequence, *last = w.multiple(cell.kind, 1 + len(initial), *inputs, **attributes)
    return [*last, sequence]


def _looped(
    cell: _Cell,
    input: Value,
    initial: Sequence[Value | None],
    direction: str,
    lengths: Value | None,
    return_sequence: bool,
) -> list[Value]:
    w, (steps, batch, _), (directions, _, size) = cell.w, input.shape, cell.recurrent_weight.shape
    x, shape = w.wide(input), (directions, batch, size)
    times = w.positions([steps, 1, 1, 1], 0)
    ends = w.op("Unsqueeze", w.cast(lengths, "int64"), [1]) if lengths else w.size(steps)

    def in_running_order(sequence: Value, width: Dim) -> Value:
        """[steps, directions, batch, width] with time reversed in a backward direction. Twice undoes it."""
        if direction == "forward":
            return sequence
        mirrored = w.op("Max", w.op("Sub", w.op("Sub", ends, 1), times), 0)
        is_backward = w.array(np.array([False, True][-int(directions) :]).reshape(-1, 1, 1))
        whole = [steps, directions, batch, width]
        order = w.op("Expand", w.op("Where", is_backward, mirrored, times), whole)
        return w.op("GatherElements", w.op("Expand", sequence, whole), order, axis=0)

    inputs = in_running_order(w.op("Unsqueeze", x, [1]), input.shape[2])

    def advance(*values: Value) -> list[Value]:
        *states, step = values
        following = cell.step(w.op("Gather", inputs, step), *states)
        if lengths is None:
            return following
        is_running = w.op("Less", w.cast(step, "int64"), ends)
        return [w.op("Where", is_running, *pair) for pair in zip(following, states, strict=True)]

    states = [(w.wide(state) if state else w.full(0, x.data_type, shape)).shaped(shape) for state in initial]
    results = loop(w, states, steps, advance, [return_sequence and k == 0 for k in range(len(states))])
    if not return_sequence:
        return results
    sequence = in_running_order(w.op("Slice", results[0], [1], [steps + 1]), size)
    sequence = w.op("Where", w.op("Less", times, ends), sequence, 0) if lengths else sequence
    return [w.op("Gather", results[0], w.size(-1)), *results[1:], sequence]


for _kind in _KINDS:
    RULES[f"ext.{_kind.lower()}"] = functools.partial(_layer, _kind)
RULES.update(gru=RULES["ext.gru"], lstm=RULES["ext.lstm"])
RULES.update(gru_cell=functools.partial(_single_step, "GRU"), lstm_cell=functools.partial(_single_step, "LSTM"))
