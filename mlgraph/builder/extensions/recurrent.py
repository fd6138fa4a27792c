"""builder.ext: recurrent layers, with what other formats add to the specification's."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from mlgraph.builder.extensions.core import ExtensionCore
from mlgraph.ir.nodes import Node
from mlgraph.operand import MLOperand
from mlgraph.ops import recurrent
from mlgraph.ops.cells import Direction
from mlgraph.ops.declare import Operator
from mlgraph.ops.recurrent import Activation, GruLayout, LstmLayout
from mlgraph.provenance import Body

Function: TypeAlias = Callable[[MLOperand], MLOperand]


class RecurrentExtensions(ExtensionCore):
    """The operands and results are those of the builder's own `gru` and `lstm`, with two additions.

    `lengths` is the int32 [batch] of each sequence's steps, from 0 to all of them. A backward direction starts from a
    sequence's own end, and the hidden states past that end are zeros.

    An activation may be a `Function` from an operand to one of the same type and shape. With two directions,
    `activations` may list the forward ones and then the backward ones.
    """

    def rnn(
        self,
        input: MLOperand,
        weight: MLOperand,
        recurrent_weight: MLOperand,
        *,
        bias: MLOperand | None = None,
        recurrent_bias: MLOperand | None = None,
        initial_hidden_state: MLOperand | None = None,
        lengths: MLOperand | None = None,
        direction: Direction = "forward",
        activations: Sequence[Activation | Function] = ("tanh",),
        return_sequence: bool = False,
        label: str = "",
    ) -> list[MLOperand]:
        """A plain recurrent layer, whose one gate is the next hidden state."""
        return self._layer(
            recurrent.general_rnn,
            label,
            input=input,
            weight=weight,
            recurrent_weight=recurrent_weight,
            bias=bias,
            recurrent_bias=recurrent_bias,
            initial_hidden_state=initial_hidden_state,
            lengths=lengths,
            direction=direction,
            activations=activations,
            return_sequence=return_sequence,
        )

    def gru(
        self,
        input: MLOperand,
        weight: MLOperand,
        recurrent_weight: MLOperand,
        *,
        bias: MLOperand | None = None,
        recurrent_bias: MLOperand | None = None,
        initial_hidden_state: MLOperand | None = None,
        lengths: MLOperand | None = None,
        direction: Direction = "forward",
        activations: Sequence[Activation | Function] = ("sigmoid", "tanh"),
        layout: GruLayout = "zrn",
        reset_after: bool = True,
        return_sequence: bool = False,
        label: str = "",
    ) -> list[MLOperand]:
        """A gated recurrent unit: the last hidden state, then with `return_sequence` all of them."""
        return self._layer(
            recurrent.general_gru,
            label,
            input=input,
            weight=weight,
            recurrent_weight=recurrent_weight,
            bias=bias,
            recurrent_bias=recurrent_bias,
            initial_hidden_state=initial_hidden_state,
            lengths=lengths,
            direction=direction,
            activations=activations,
            layout=layout,
            reset_after=reset_after,
            return_sequence=return_sequence,
        )

    def lstm(
        self,
        input: MLOperand,
        weight: MLOperand,
        recurrent_weight: MLOperand,
        *,
        bias: MLOperand | None = None,
        recurrent_bias: MLOperand | None = None,
        peephole_weight: MLOperand | None = None,
        initial_hidden_state: MLOperand | None = None,
        initial_cell_state: MLOperand | None = None,
        lengths: MLOperand | None = None,
        direction: Direction = "forward",
        activations: Sequence[Activation | Function] = ("sigmoid", "tanh", "tanh"),
        layout: LstmLayout = "iofg",
        output_sees_new_cell: bool = False,
        coupled: bool = False,
        return_sequence: bool = False,
        label: str = "",
    ) -> list[MLOperand]:
        """A long short-term memory: the last hidden and cell states, then with `return_sequence` all the hidden ones.

        With `output_sees_new_cell`, the output gate's peephole reads the updated cell state, as in ONNX. With
        `coupled`, the forget gate is one minus the input gate.
        """
        return self._layer(
            recurrent.general_lstm,
            label,
            input=input,
            weight=weight,
            recurrent_weight=recurrent_weight,
            bias=bias,
            recurrent_bias=recurrent_bias,
            peephole_weight=peephole_weight,
            initial_hidden_state=initial_hidden_state,
            initial_cell_state=initial_cell_state,
            lengths=lengths,
            direction=direction,
            activations=activations,
            layout=layout,
            output_sees_new_cell=output_sees_new_cell,
            coupled=coupled,
            return_sequence=return_sequence,
        )

    def _layer(
        self, operator: Operator, label: str, activations: Sequence[Activation | Function], **arguments: Any
    ) -> list[MLOperand]:
        call = self._builder._call(operator.name, label)

        listed = call.items("activations", activations)
        recorded = [None if callable(each) else each for each in listed]

        def on_nodes(position: int, x: Node) -> Node:
            parameter = MLOperand(self._builder, x)
            result = listed[position](parameter)
            recorded[position] = Body([parameter], [result])
            return self._like(call, "an activation's result", result, x)

        functions = [functools.partial(on_nodes, k) if callable(each) else each for k, each in enumerate(listed)]
        return self._builder._lower(operator, label, {**arguments, "activations": functions}, {"activations": recorded})
