"""Attention with an online softmax, so that no score is stored."""

from __future__ import annotations

from mlgraph.compiler.kernels.attention import matrix_units, sliced, tiled, vector
from mlgraph.compiler.kernels.attention.heads import Heads
from mlgraph.compiler.kernels.writer import Writer
from mlgraph.compiler.schedule.attention import Schedule

_KERNELS = {
    "thread a query": vector.thread_a_query,
    "few queries": vector.few_queries,
    "tiles": tiled.by_tiles,
    "slices": sliced.by_slices,
    "matrix units": matrix_units.on_matrix_units,
}


def attention(writer: Writer, schedule: Schedule) -> None:
    _KERNELS[schedule.kernel](Heads(writer, schedule))
