"""The recurrent operators, as single steps and over sequences. These check the arguments of what `cells` computes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, get_args

from mlgraph.ir import build
from mlgraph.ir.dims import Dim, Shape
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.nodes import Node
from mlgraph.ops import cells
from mlgraph.ops.call import BuilderCall
from mlgraph.ops.cells import Cell, Direction, Function, Layer
from mlgraph.ops.declare import (
    FLOATS,
    MAX_COUNT,
    Operator,
    Size,
    Takes,
    operator,
)

Activation: TypeAlias = Literal["relu", "sigmoid", "tanh"]
GruLayout: TypeAlias = Literal["zrn", "rzn"]
LstmLayout: TypeAlias = Literal["iofg", "ifgo"]

_1D, _2D, _3D, _4D = (Takes(FLOATS, min_rank=rank, max_rank=rank) for rank in (1, 2, 3, 4))
_STEP: dict[str, Any] = {"input": _2D, "weight": _2D, "recurrent_weight": _2D, "bias": _1D, "recurrent_bias": _1D}
_SEQUENCE: dict[str, Any] = {"input": _3D, "weight": _3D, "recurrent_weight": _3D, "bias": _2D, "recurrent_bias": _2D}
_SEQUENCE |= {"initial_hidden_state": _3D}
_LSTM: dict[str, Any] = {**_SEQUENCE, "peephole_weight": _2D, "initial_cell_state": _3D}
_LENGTHS = Takes(frozenset({DataType.INT32}), min_rank=1, max_rank=1)
_ONE_STATE = {"output0": _3D, "output1": _4D}
_TWO_STATES = {"output0": _3D, "output1": _3D, "output2": _4D}
_OPTIONAL = frozenset(
    {"bias", "recurrent_bias", "peephole_weight", "initial_hidden_state", "initial_cell_state", "lengths"}
)


@operator(_2D, optional=_OPTIONAL, **_STEP, hidden_state=_2D)
def gru_cell(
    call: BuilderCall,
    hidden_state: Node,
    reset_after: bool,
    layout: GruLayout,
    activations: Sequence[Activation],
    **parameters: Any,
) -> list[Node]:
    layer = _layer(call, (), call.choice("layout", layout, get_args(GruLayout)), **parameters)
    cell = cells.gru(layer, _named(call, activations, 2), reset_after=call.flag("reset_after", reset_after))
    return cell.step(_states(call, layer, hidden_state=hidden_state))


@operator(
    {"output0": _2D, "output1": _2D}, optional=_OPTIONAL, **_STEP, hidden_state=_2D, cell_state=_2D, peephole_weight=_1D
)
def lstm_cell(
    call: BuilderCall,
    hidden_state: Node,
    cell_state: Node,
    peephole_weight: Node | None,
    layout: LstmLayout,
    activations: Sequence[Activation],
    **parameters: Any,
) -> list[Node]:
    layer = _layer(call, (), call.choice("layout", layout, get_args(LstmLayout)), **parameters)
    cell = cells.lstm(layer, _named(call, activations, 3), _peepholes(call, layer, peephole_weight))
    return cell.step(_states(call, layer, hidden_state=hidden_state, cell_state=cell_state))


@operator(_ONE_STATE, optional=_OPTIONAL, **_SEQUENCE)
def gru(call: BuilderCall, steps: Size, activations: Sequence[Activation], **rest: Any) -> list[Node]:
    _check_steps(call, rest["input"], steps)
    return _gru(call, activations=_named(call, activations, 2), lengths=None, **rest)


@operator(_TWO_STATES, optional=_OPTIONAL, **_LSTM)
def lstm(call: BuilderCall, steps: Size, activations: Sequence[Activation], **rest: Any) -> list[Node]:
    _check_steps(call, rest["input"], steps)
    functions = _named(call, activations, 3)
    return _lstm(call, activations=functions, lengths=None, output_sees_new_cell=False, coupled=False, **rest)


def _rnn(
    call: BuilderCall,
    initial_hidden_state: Node | None,
    lengths: Node | None,
    direction: Direction,
    activations: Sequence[Activation | Function],
    return_sequence: bool,
    **parameters: Any,
) -> list[Node]:
    layer = _layer(call, _directions(call, direction), "h", **parameters)
    cell = cells.rnn(layer, *_functions(call, activations, 1, direction))
    return _run(call, cell, direction, lengths, return_sequence, initial_hidden_state=initial_hidden_state)


def _gru(
    call: BuilderCall,
    initial_hidden_state: Node | None,
    lengths: Node | None,
    direction: Direction,
    layout: GruLayout,
    activations: Sequence[Activation | Function],
    reset_after: bool,
    return_sequence: bool,
    **parameters: Any,
) -> list[Node]:
    layer = _layer(call, _directions(call, direction), call.choice("layout", layout, get_args(GruLayout)), **parameters)
    functions = _functions(call, activations, 2, direction)
    cell = cells.gru(layer, functions, reset_after=call.flag("reset_after", reset_after))
    return _run(call, cell, direction, lengths, return_sequence, initial_hidden_state=initial_hidden_state)


def _lstm(
    call: BuilderCall,
    peephole_weight: Node | None,
    initial_hidden_state: Node | None,
    initial_cell_state: Node | None,
    lengths: Node | None,
    direction: Direction,
    layout: LstmLayout,
    activations: Sequence[Activation | Function],
    output_sees_new_cell: bool,
    coupled: bool,
    return_sequence: bool,
    **parameters: Any,
) -> list[Node]:
    call.choice("layout", layout, get_args(LstmLayout))
    layer = _layer(call, _directions(call, direction), layout, **parameters)
    cell = cells.lstm(
        layer,
        _functions(call, activations, 3, direction),
        _peepholes(call, layer, peephole_weight),
        output_sees_new_cell=call.flag("output_sees_new_cell", output_sees_new_cell),
        coupled=call.flag("coupled", coupled),
    )
    initial = {"initial_hidden_state": initial_hidden_state, "initial_cell_state": initial_cell_state}
    return _run(call, cell, direction, lengths, return_sequence, **initial)


def _extension(
    name: str, outputs: Mapping[str, Takes], operands: Mapping[str, Any], lower: Callable[..., list[Node]]
) -> Operator:
    """Unlike the specification's operators, these take `lengths`, and read the hidden size off the weights."""

    @operator(outputs, name=name, extension=True, optional=_OPTIONAL, **operands, lengths=_LENGTHS)
    def declared(call: BuilderCall, **arguments: Any) -> list[Node]:
        return lower(call, hidden_size=arguments["recurrent_weight"].shape[-1], **arguments)

    return declared


general_rnn = _extension("rnn", _ONE_STATE, _SEQUENCE, _rnn)
general_gru = _extension("gru", _ONE_STATE, _SEQUENCE, _gru)
general_lstm = _extension("lstm", _TWO_STATES, _LSTM, _lstm)


def _run(
    call: BuilderCall,
    cell: Cell,
    direction: Direction,
    lengths: Node | None,
    return_sequence: bool,
    **initial: Node | None,
) -> list[Node]:
    states = _states(call, cell.layer, **initial)
    lengths = lengths and call.shaped("lengths", lengths, cell.layer.input.shape[1:2])
    return_sequence = call.flag("return_sequence", return_sequence)
    return cells.over_sequence(cell, states, direction, lengths, return_sequence=return_sequence)


def _layer(
    call: BuilderCall, directions: Shape, layout: str, input: Node, hidden_size: Size, **parameters: Any
) -> Layer:
    """`directions` is the shape of the parameters' leading axis, which a single step lacks."""
    call.same_type(input=input, **parameters)
    size = call.dim("hidden_size", hidden_size, least=1)
    most = MAX_COUNT // (2 * len(layout))
    call.require(size <= most, f"hidden_size is {size}, but must be at most {most}")
    # Spelt as a number if either has it so, since only weights of a fixed shape are packed.
    features = (input if isinstance(input.shape[-1], int) else parameters["weight"]).shape[-1:]
    columns = {"weight": features, "recurrent_weight": (size,)}
    checked = {
        name: node and call.shaped(name, node, (*directions, len(layout) * size, *columns.get(name, ())))
        for name, node in parameters.items()
    }
    return Layer(call.shaped("input", input, (*input.shape[:-1], *features)), layout, size, **checked)


def _per_direction(call: BuilderCall, layer: Layer, argument: str, node: Node, *shape: Dim) -> Node:
    call.same_type(input=layer.input, **{argument: node})
    return call.shaped(argument, node, (*layer.weight.shape[:-2], *shape))


def _states(call: BuilderCall, layer: Layer, **given: Node | None) -> list[Node]:
    """Zeros stand in for those that are not given."""
    shape = (layer.input.shape[-2], layer.size)
    zeros = build.fill(0, layer.input.dtype, (*layer.weight.shape[:-2], *shape))
    return [_per_direction(call, layer, name, state or zeros, *shape) for name, state in given.items()]


def _peepholes(call: BuilderCall, layer: Layer, weight: Node | None) -> Node | None:
    return weight and _per_direction(call, layer, "peephole_weight", weight, 3 * layer.size)


def _check_steps(call: BuilderCall, input: Node, steps: Size) -> None:
    count = call.dim("steps", steps, least=call.least_size)
    call.same_size(input.shape[0], count, f"steps is {count}, but input has shape {list(input.shape)}")


def _directions(call: BuilderCall, direction: Direction) -> Shape:
    return (2 if call.choice("direction", direction, get_args(Direction)) == "both" else 1,)


def _named(call: BuilderCall, activations: Sequence[Activation], count: int) -> list[Function]:
    """The specification's activations, which are names alone."""
    return [_function(call, k, name) for k, name in enumerate(call.items("activations", activations, count))]


def _function(call: BuilderCall, position: int, name: Activation) -> Function:
    return functools.partial(build.apply, call.choice(f"activations[{position}]", name, get_args(Activation)))


def _functions(
    call: BuilderCall, activations: Sequence[Activation | Function], count: int, direction: Direction
) -> list[Function]:
    """`count` functions, from as many names or functions, or from that many for each of two directions."""
    listed = call.items("activations", activations)
    fits = len(listed) == count or (len(listed) == 2 * count and direction == "both")
    call.require(fits, f"there are {len(listed)} activations, but there must be {count}, or {count} for each direction")
    functions = [each if callable(each) else _function(call, k, each) for k, each in enumerate(listed)]

    def in_both(role: int, x: Node) -> Node:
        return cells.by_direction(functions[role](x), functions[count + role](x))

    return functions if len(listed) == count else [functools.partial(in_both, role) for role in range(count)]
