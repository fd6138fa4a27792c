"""Builder methods: recurrent networks."""

from __future__ import annotations

from collections.abc import Sequence

from mlgraph.builder.core import BuilderCore
from mlgraph.operand import MLOperand
from mlgraph.ops import recurrent
from mlgraph.ops.cells import Direction
from mlgraph.ops.declare import Size
from mlgraph.ops.recurrent import Activation, GruLayout, LstmLayout


class RecurrentMethods(BuilderCore):
    """For one step, `input` is [batch, features], states are [batch, hidden_size], `weight` is [gates, features],
    `recurrent_weight` is [gates, hidden_size] and biases are [gates]: `hidden_size` rows for each letter of `layout`.

    For a sequence, `input` gains a leading axis of `steps`. The other operands gain one of directions, which is 2 for
    "both" and otherwise 1. Initial states default to zero. All the hidden states are [steps, directions, batch,
    hidden_size], in the order of the input.
    """

    def gru_cell(
        self,
        input: MLOperand,
        weight: MLOperand,
        recurrent_weight: MLOperand,
        hidden_state: MLOperand,
        hidden_size: Size,
        *,
        bias: MLOperand | None = None,
        recurrent_bias: MLOperand | None = None,
        reset_after: bool = True,
        layout: GruLayout = "zrn",
        activations: Sequence[Activation] = ("sigmoid", "tanh"),
        label: str = "",
    ) -> MLOperand:
        """One step of a gated recurrent unit: the next hidden state.

        The gates are update (z), reset (r) and new (n). The first activation is for z and r, and the second for n.
        `reset_after` applies r after the product with `recurrent_weight`, not before.
        """
        return self._apply(
            recurrent.gru_cell,
            label,
            input=input,
            weight=weight,
            recurrent_weight=recurrent_weight,
            hidden_state=hidden_state,
            hidden_size=hidden_size,
            bias=bias,
            recurrent_bias=recurrent_bias,
            reset_after=reset_after,
            layout=layout,
            activations=activations,
        )

    def gru(
        self,
        input: MLOperand,
        weight: MLOperand,
        recurrent_weight: MLOperand,
        steps: Size,
        hidden_size: Size,
        *,
        bias: MLOperand | None = None,
        recurrent_bias: MLOperand | None = None,
        initial_hidden_state: MLOperand | None = None,
        reset_after: bool = True,
        return_sequence: bool = False,
        direction: Direction = "forward",
        layout: GruLayout = "zrn",
        activations: Sequence[Activation] = ("sigmoid", "tanh"),
        label: str = "",
    ) -> list[MLOperand]:
        """`gru_cell` over a sequence: the last hidden state, then with `return_sequence` all of them."""
        return self._apply_many(
            recurrent.gru,
            label,
            input=input,
            weight=weight,
            recurrent_weight=recurrent_weight,
            steps=steps,
            hidden_size=hidden_size,
            bias=bias,
            recurrent_bias=recurrent_bias,
            initial_hidden_state=initial_hidden_state,
            reset_after=reset_after,
            return_sequence=return_sequence,
            direction=direction,
            layout=layout,
            activations=activations,
        )

    def lstm_cell(
        self,
        input: MLOperand,
        weight: MLOperand,
        recurrent_weight: MLOperand,
        hidden_state: MLOperand,
        cell_state: MLOperand,
        hidden_size: Size,
        *,
        bias: MLOperand | None = None,
        recurrent_bias: MLOperand | None = None,
        peephole_weight: MLOperand | None = None,
        layout: LstmLayout = "iofg",
        activations: Sequence[Activation] = ("sigmoid", "tanh", "tanh"),
        label: str = "",
    ) -> list[MLOperand]:
        """One step of a long short-term memory: the next hidden state and cell state.

        The gates are input (i), output (o), forget (f) and cell (g). The activations are for i, o and f; for g; and for
        the cell state on its way out. `peephole_weight` is [3 * hidden_size], for i, o and f, and all three see the old
        cell state.
        """
        return self._apply_many(
            recurrent.lstm_cell,
            label,
            input=input,
            weight=weight,
            recurrent_weight=recurrent_weight,
            hidden_state=hidden_state,
            cell_state=cell_state,
            hidden_size=hidden_size,
            bias=bias,
            recurrent_bias=recurrent_bias,
            peephole_weight=peephole_weight,
            layout=layout,
            activations=activations,
        )

    def lstm(
        self,
        input: MLOperand,
        weight: MLOperand,
        recurrent_weight: MLOperand,
        steps: Size,
        hidden_size: Size,
        *,
        bias: MLOperand | None = None,
        recurrent_bias: MLOperand | None = None,
        peephole_weight: MLOperand | None = None,
        initial_hidden_state: MLOperand | None = None,
        initial_cell_state: MLOperand | None = None,
        return_sequence: bool = False,
        direction: Direction = "forward",
        layout: LstmLayout = "iofg",
        activations: Sequence[Activation] = ("sigmoid", "tanh", "tanh"),
        label: str = "",
    ) -> list[MLOperand]:
        """`lstm_cell` over a sequence: the last hidden and cell states, then on request all the hidden states."""
        return self._apply_many(
            recurrent.lstm,
            label,
            input=input,
            weight=weight,
            recurrent_weight=recurrent_weight,
            steps=steps,
            hidden_size=hidden_size,
            bias=bias,
            recurrent_bias=recurrent_bias,
            peephole_weight=peephole_weight,
            initial_hidden_state=initial_hidden_state,
            initial_cell_state=initial_cell_state,
            return_sequence=return_sequence,
            direction=direction,
            layout=layout,
            activations=activations,
        )
