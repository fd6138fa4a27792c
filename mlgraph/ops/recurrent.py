"""GRU and LSTM, as single steps and over sequences.

A cell works on [..., batch, features]. Over a sequence, the directions are its leading axis, so both run in one loop.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias, get_args

from attrs import evolve, frozen

from mlgraph.ir import build
from mlgraph.ir.build import apply
from mlgraph.ir.dims import Dim, Shape
from mlgraph.ir.nodes import Node
from mlgraph.ops import matrix
from mlgraph.ops.declare import FLOATS, MAX_COUNT, BuilderCall, Size, Takes, operator
from mlgraph.ops.elementwise import biased

Activation: TypeAlias = Literal["relu", "sigmoid", "tanh"]
Direction: TypeAlias = Literal["forward", "backward", "both"]
GruLayout: TypeAlias = Literal["zrn", "rzn"]
LstmLayout: TypeAlias = Literal["iofg", "ifgo"]
# From the input's share of the gates and the states (hidden, then cell if there is one), the next states.
_Cell: TypeAlias = Callable[[Node, Sequence[Node]], list[Node]]

_1D, _2D, _3D, _4D = (Takes(FLOATS, min_rank=rank, max_rank=rank) for rank in (1, 2, 3, 4))
_STEP: dict[str, Any] = {"input": _2D, "weight": _2D, "recurrent_weight": _2D, "bias": _1D, "recurrent_bias": _1D}
_SEQUENCE: dict[str, Any] = {"input": _3D, "weight": _3D, "recurrent_weight": _3D, "bias": _2D, "recurrent_bias": _2D}


@frozen
class _Layer:
    """The checked parameters. `directions` is the shape of their leading axis: () for a single step."""

    call: BuilderCall
    input: Node
    directions: Shape
    size: Dim
    layout: str
    weight: Node
    recurrent_weight: Node
    bias: Node | None
    recurrent_bias: Node | None

    def operand(self, argument: str, node: Node, *shape: Dim) -> Node:
        self.call.same_type(input=self.input, **{argument: node})
        return self.call.shaped(argument, node, (*self.directions, *shape))

    def states(self, **given: Node | None) -> list[Node]:
        """Zeros stand in for those that are not given."""
        shape = (self.input.shape[-2], self.size)
        zeros = build.fill(0, self.input.dtype, (*self.directions, *shape))
        return [self.operand(name, state or zeros, *shape) for name, state in given.items()]

    def with_one_bias(self) -> _Layer:
        """The recurrent bias moved to the input's side, out of the loop. A GRU's reset gate would tell them apart."""
        bias = self.recurrent_bias if self.bias is None else biased(self.bias, self.recurrent_bias)
        return evolve(self, bias=bias, recurrent_bias=None)

    def projected(self) -> Node:
        """The input's share of the gates, for all steps and directions in one product: [..., *directions, gates]."""
        return biased(build.contract(self.input, build.move_axis(self.weight, -1, 0)), self.bias)

    def recurrent(self, hidden: Node, gates: str) -> Node:
        """The hidden state's share of some neighbouring gates."""
        start, width = self.layout.index(gates) * self.size, len(gates) * self.size
        weight = build.move_axis(build.narrow(self.recurrent_weight, -2, start, width), -1, -2)
        bias = self.recurrent_bias and _row(build.narrow(self.recurrent_bias, -1, start, width))
        # Held in memory, so that no driver regroups its sum with the gates': a recurrence magnifies that rounding.
        product = build.materialize(matrix.product(hidden, weight, hidden.dtype.wide))
        return biased(build.relabel(product, hidden.dtype), bias)

    def gate(self, gates: Node, name: str, layout: str = "") -> Node:
        return build.narrow(gates, -1, (layout or self.layout).index(name) * self.size, self.size)


def _layer(
    call: BuilderCall, input: Node, directions: Shape, layout: str, hidden_size: Size, **parameters: Node | None
) -> _Layer:
    call.same_type(input=input, **parameters)
    size = call.dim("hidden_size", hidden_size, least=1)
    most = MAX_COUNT // (2 * len(layout))
    call.require(size <= most, f"hidden_size is {size}, but must be at most {most}")
    columns = {"weight": [input.shape[-1]], "recurrent_weight": [size]}
    checked: dict[str, Any] = {
        name: node and call.shaped(name, node, (*directions, len(layout) * size, *columns.get(name, ())))
        for name, node in parameters.items()
    }
    return _Layer(call, input, directions, size, layout, **checked)


def _row(vectors: Node) -> Node:
    """Ready to broadcast over the batch."""
    return build.reshape(vectors, build.replace(vectors.shape, -1, 1, vectors.shape[-1]))


def _activations(call: BuilderCall, activations: Sequence[Activation], count: int) -> list[Activation]:
    listed = call.items("activations", activations, count)
    return [call.choice(f"activations[{k}]", name, get_args(Activation)) for k, name in enumerate(listed)]


def _gru_cell(layer: _Layer, activations: Sequence[Activation], reset_after: bool) -> _Cell:
    for_gates, for_new = _activations(layer.call, activations, 2)
    reset_after = layer.call.flag("reset_after", reset_after)

    def advance(projected: Node, states: Sequence[Node]) -> list[Node]:
        (hidden,) = states
        recurrent = layer.recurrent(hidden, layer.layout if reset_after else layer.layout[:2])
        update, reset = (
            apply(for_gates, apply("add", layer.gate(projected, name), layer.gate(recurrent, name))) for name in "zr"
        )
        if reset_after:
            remembered = apply("mul", reset, layer.gate(recurrent, "n"))
        else:
            remembered = layer.recurrent(apply("mul", reset, hidden), "n")
        new = apply(for_new, apply("add", layer.gate(projected, "n"), remembered))
        return [apply("add", apply("mul", update, hidden), apply("mul", apply("sub", 1, update), new))]

    return advance


def _lstm_cell(layer: _Layer, activations: Sequence[Activation], peephole_weight: Node | None) -> _Cell:
    for_gates, for_candidate, for_output = _activations(layer.call, activations, 3)
    peepholes = peephole_weight and _row(layer.operand("peephole_weight", peephole_weight, 3 * layer.size))

    def advance(projected: Node, states: Sequence[Node]) -> list[Node]:
        hidden, cell = states
        gates = apply("add", projected, layer.recurrent(hidden, layer.layout))

        def opened(name: str) -> Node:
            # Unlike ONNX's, the output gate too peeps at the old cell state.
            peep = peepholes and apply("mul", cell, layer.gate(peepholes, name, "iof"))
            return apply(for_gates, biased(layer.gate(gates, name), peep))

        candidate = apply(for_candidate, layer.gate(gates, "g"))
        following = apply("add", apply("mul", opened("f"), cell), apply("mul", opened("i"), candidate))
        return [apply("mul", opened("o"), apply(for_output, following)), following]

    return advance


def _directions(call: BuilderCall, input: Node, steps: Size, direction: Direction) -> Shape:
    count = call.dim("steps", steps, least=call.least_size)
    call.same_size(input.shape[0], count, f"steps is {count}, but input has shape {list(input.shape)}")
    return (2 if call.choice("direction", direction, get_args(Direction)) == "both" else 1,)


def _over_sequence(
    layer: _Layer, cell: _Cell, initial: Sequence[Node], direction: Direction, return_sequence: bool
) -> list[Node]:
    """The last states, then on request every hidden state, in the order of the input."""
    steps = layer.input.shape[0]

    def turned(x: Node) -> Node:
        """[steps, directions, ...] from the input's order to the order of running, or back."""

        def locate(step: Dim, nth: Dim, *rest: Dim) -> Sequence[Dim]:
            is_backward = 1 if direction == "backward" else nth
            return step + is_backward * (steps - 1 - 2 * step), nth, *rest

        return build.reindex(x, x.shape, locate)

    def parts(joined: Node) -> list[Node]:
        return [build.narrow(joined, -1, k * layer.size, layer.size) for k in range(len(initial))]

    def advance(state: Node, step: Node) -> Node:
        current = build.gather(projected, projected.shape[1:], lambda *index: (step, *index))
        return build.concat(cell(current, parts(state)), -1)

    projected = turned(build.move_axis(layer.projected(), 2, 1))
    history = build.repeat(build.concat(initial, -1), steps, advance)
    outputs = parts(build.reshape(build.narrow(history, 0, steps, 1), history.shape[1:]))
    if layer.call.flag("return_sequence", return_sequence):
        outputs.append(turned(parts(build.narrow(history, 0, 1, steps))[0]))
    return outputs


@operator(_2D, **_STEP, hidden_state=_2D)
def gru_cell(
    call: BuilderCall,
    input: Node,
    hidden_state: Node,
    reset_after: bool,
    layout: GruLayout,
    activations: Sequence[Activation],
    bias: Node | None,
    recurrent_bias: Node | None,
    **rest: Any,
) -> list[Node]:
    call.choice("layout", layout, get_args(GruLayout))
    layer = _layer(call, input, (), layout, bias=bias, recurrent_bias=recurrent_bias, **rest)
    return _gru_cell(layer, activations, reset_after)(layer.projected(), layer.states(hidden_state=hidden_state))


@operator({"output0": _3D, "output1": _4D}, **_SEQUENCE, initial_hidden_state=_3D)
def gru(
    call: BuilderCall,
    input: Node,
    steps: Size,
    initial_hidden_state: Node | None,
    reset_after: bool,
    return_sequence: bool,
    direction: Direction,
    layout: GruLayout,
    activations: Sequence[Activation],
    bias: Node | None,
    recurrent_bias: Node | None,
    **rest: Any,
) -> list[Node]:
    call.choice("layout", layout, get_args(GruLayout))
    directions = _directions(call, input, steps, direction)
    layer = _layer(call, input, directions, layout, bias=bias, recurrent_bias=recurrent_bias, **rest)
    initial = layer.states(initial_hidden_state=initial_hidden_state)
    return _over_sequence(layer, _gru_cell(layer, activations, reset_after), initial, direction, return_sequence)


@operator({"output0": _2D, "output1": _2D}, **_STEP, hidden_state=_2D, cell_state=_2D, peephole_weight=_1D)
def lstm_cell(
    call: BuilderCall,
    input: Node,
    hidden_state: Node,
    cell_state: Node,
    peephole_weight: Node | None,
    layout: LstmLayout,
    activations: Sequence[Activation],
    bias: Node | None,
    recurrent_bias: Node | None,
    **rest: Any,
) -> list[Node]:
    call.choice("layout", layout, get_args(LstmLayout))
    layer = _layer(call, input, (), layout, bias=bias, recurrent_bias=recurrent_bias, **rest).with_one_bias()
    states = layer.states(hidden_state=hidden_state, cell_state=cell_state)
    return _lstm_cell(layer, activations, peephole_weight)(layer.projected(), states)


@operator(
    {"output0": _3D, "output1": _3D, "output2": _4D},
    **_SEQUENCE,
    peephole_weight=_2D,
    initial_hidden_state=_3D,
    initial_cell_state=_3D,
)
def lstm(
    call: BuilderCall,
    input: Node,
    steps: Size,
    peephole_weight: Node | None,
    initial_hidden_state: Node | None,
    initial_cell_state: Node | None,
    return_sequence: bool,
    direction: Direction,
    layout: LstmLayout,
    activations: Sequence[Activation],
    bias: Node | None,
    recurrent_bias: Node | None,
    **rest: Any,
) -> list[Node]:
    call.choice("layout", layout, get_args(LstmLayout))
    directions = _directions(call, input, steps, direction)
    layer = _layer(call, input, directions, layout, bias=bias, recurrent_bias=recurrent_bias, **rest).with_one_bias()
    initial = layer.states(initial_hidden_state=initial_hidden_state, initial_cell_state=initial_cell_state)
    return _over_sequence(layer, _lstm_cell(layer, activations, peephole_weight), initial, direction, return_sequence)
