"""The arithmetic of recurrent layers: one step of each kind of cell, and the loop that runs it over a sequence.

A cell works on [..., batch, features]. Over a sequence, the directions are its leading axis, so both run in one loop.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

from attrs import evolve, frozen

from mlgraph.ir import build
from mlgraph.ir.build import apply
from mlgraph.ir.dims import Dim
from mlgraph.ir.nodes import Node
from mlgraph.ops import matrix
from mlgraph.ops.elementwise import biased

Direction: TypeAlias = Literal["forward", "backward", "both"]
Function: TypeAlias = Callable[[Node], Node]
# Given the letter of a gate, the input's share of that gate at one step.
Shares: TypeAlias = Callable[[str], Node]


@frozen
class Layer:
    """Checked parameters. Weights and biases have `size` rows for each letter of `layout`, which names the gates."""

    input: Node
    layout: str
    size: Dim
    weight: Node
    recurrent_weight: Node
    bias: Node | None
    recurrent_bias: Node | None

    def with_one_bias(self) -> Layer:
        """With the recurrent bias added to the input's, so that it is added before the loop and not in it."""
        bias = self.recurrent_bias if self.bias is None else biased(self.bias, self.recurrent_bias)
        return evolve(self, bias=bias, recurrent_bias=None)

    def projected(self) -> Node:
        """The input's share of the gates, for all steps and directions in one product: [..., *directions, gates]."""
        return biased(build.contract(self.input, build.move_axis(self.weight, -1, 0)), self.bias)

    def recalled(self, hidden: Node, gates: str) -> Shares:
        """The hidden state's share of some neighbouring gates, from one product."""
        start, width = self.layout.index(gates) * self.size, len(gates) * self.size
        weight = build.move_axis(build.narrow(self.recurrent_weight, -2, start, width), -1, -2)
        # Held in memory, so that no driver regroups its sum with the gates': a recurrence magnifies that rounding.
        product = build.materialize(matrix.product(hidden, weight, hidden.dtype.wide))

        def share(name: str) -> Node:
            bias = self.recurrent_bias and self.gate(_row(self.recurrent_bias), name)
            return biased(build.relabel(self.gate(product, name, gates), hidden.dtype), bias)

        return share

    def gate(self, gates: Node, name: str, layout: str = "") -> Node:
        """One gate's part of a last axis."""
        return build.narrow(gates, -1, (layout or self.layout).index(name) * self.size, self.size)


@frozen
class Cell:
    """`advance(shares, states)` gives the next states: the hidden one, then any other."""

    layer: Layer
    advance: Callable[[Shares, Sequence[Node]], list[Node]]

    def step(self, states: Sequence[Node]) -> list[Node]:
        projected = self.layer.projected()
        return self.advance(lambda name: self.layer.gate(projected, name), states)


def rnn(layer: Layer, activation: Function) -> Cell:
    layer = layer.with_one_bias()

    def advance(shares: Shares, states: Sequence[Node]) -> list[Node]:
        return [activation(apply("add", shares(layer.layout), layer.recalled(states[0], layer.layout)(layer.layout)))]

    return Cell(layer, advance)


def gru(layer: Layer, activations: Sequence[Function], *, reset_after: bool) -> Cell:
    for_gates, for_new = activations
    layer = layer if reset_after else layer.with_one_bias()  # a later reset scales the recurrent bias too

    def advance(shares: Shares, states: Sequence[Node]) -> list[Node]:
        (hidden,) = states
        recalled = layer.recalled(hidden, layer.layout if reset_after else layer.layout[:2])
        update, reset = (for_gates(apply("add", shares(name), recalled(name))) for name in "zr")
        if reset_after:
            remembered = apply("mul", reset, recalled("n"))
        else:
            remembered = layer.recalled(apply("mul", reset, hidden), "n")("n")
        new = for_new(apply("add", shares("n"), remembered))
        return [apply("add", apply("mul", update, hidden), apply("mul", apply("sub", 1, update), new))]

    return Cell(layer, advance)


def lstm(
    layer: Layer,
    activations: Sequence[Function],
    peepholes: Node | None,
    *,
    output_sees_new_cell: bool = False,
    coupled: bool = False,
) -> Cell:
    for_gates, for_candidate, for_output = activations
    layer = layer.with_one_bias()

    def advance(shares: Shares, states: Sequence[Node]) -> list[Node]:
        hidden, cell = states
        recalled = layer.recalled(hidden, layer.layout)

        def opened(name: str, seen: Node) -> Node:
            peep = peepholes and apply("mul", seen, layer.gate(_row(peepholes), name, "iof"))
            return for_gates(biased(apply("add", shares(name), recalled(name)), peep))

        admitted = opened("i", cell)
        kept = apply("sub", 1, admitted) if coupled else opened("f", cell)
        candidate = for_candidate(apply("add", shares("g"), recalled("g")))
        following = apply("add", apply("mul", kept, cell), apply("mul", admitted, candidate))
        emitted = opened("o", following if output_sees_new_cell else cell)
        return [apply("mul", emitted, for_output(following)), following]

    return Cell(layer, advance)


def over_sequence(
    cell: Cell, initial: Sequence[Node], direction: Direction, lengths: Node | None, *, return_sequence: bool
) -> list[Node]:
    """The last states, then on request every hidden state, in the order of the input.

    A sequence that is shorter than the rest runs on past its end, since picking its results from the history afterwards
    costs less than stopping it.
    """
    layer, steps = cell.layer, cell.layer.input.shape[0]
    projected = _in_running_order(build.move_axis(layer.projected(), 2, 1), direction, lengths)

    def advance(states: Sequence[Node], step: Node) -> list[Node]:
        # A gather for each gate, because one that has a single reader fuses into it.
        return cell.advance(lambda name: _slot(layer.gate(projected, name), step), states)

    history = [lengths is not None or (return_sequence and k == 0) for k in range(len(initial))]
    results = build.loop(initial, steps, advance, history)
    ends = None if lengths is None else _column(lengths)
    outputs = [_last(result, ends) if kept else result for result, kept in zip(results, history, strict=True)]
    if not return_sequence:
        return outputs
    sequence = _in_running_order(build.narrow(results[0], 0, 1, steps), direction, lengths)
    return [*outputs, sequence if ends is None else build.where(apply("lesser", _times(steps), ends), sequence, 0)]


def by_direction(forwards: Node, backwards: Node) -> Node:
    """For [..., 2, batch, values]: the first operand in the first direction, and the second in the other."""
    if forwards is backwards:
        return forwards
    return build.where(apply("equal", build.iota([2, 1, 1], lambda nth, *_: nth), 0), forwards, backwards)


def _in_running_order(x: Node, direction: Direction, lengths: Node | None) -> Node:
    """[steps, directions, batch, values] with time reversed in a backward direction. Doing it twice undoes it."""
    steps = x.shape[0]
    if direction == "forward":
        return x
    if lengths is not None:
        mirrored = apply("sub", apply("sub", _column(lengths), 1), _times(steps))
        times = mirrored if direction == "backward" else by_direction(_times(steps), mirrored)
        return build.gather(x, x.shape, lambda _, *index: (times, *index))

    def locate(step: Dim, nth: Dim, *rest: Dim) -> Sequence[Dim]:
        is_backward = 1 if direction == "backward" else nth
        return step + is_backward * (steps - 1 - 2 * step), nth, *rest

    return build.reindex(x, x.shape, locate)


def _last(history: Node, ends: Node | None) -> Node:
    if ends is not None:
        return _slot(history, ends)
    return build.reindex(history, history.shape[1:], lambda *index: (history.shape[0] - 1, *index))


def _slot(x: Node, position: Node) -> Node:
    return build.gather(x, x.shape[1:], lambda *index: (position, *index))


def _times(steps: Dim) -> Node:
    return build.iota([steps, 1, 1, 1], lambda step, *_: step)


def _row(vectors: Node) -> Node:
    """[..., values] ready to broadcast over the batch."""
    return build.reshape(vectors, build.replace(vectors.shape, -1, 1, vectors.shape[-1]))


def _column(lengths: Node) -> Node:
    """[batch] ready to broadcast over the values."""
    return build.reshape(lengths, (*lengths.shape, 1))
