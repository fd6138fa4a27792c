"""builder.ext, assembled from one group of methods for each family of operators."""

from __future__ import annotations

from mlgraph.builder.extensions.elementwise import ElementwiseExtensions
from mlgraph.builder.extensions.indexing import IndexingExtensions
from mlgraph.builder.extensions.loops import LoopExtensions
from mlgraph.builder.extensions.matrix import MatrixExtensions
from mlgraph.builder.extensions.recurrent import RecurrentExtensions
from mlgraph.builder.extensions.reduction import ReductionExtensions
from mlgraph.builder.extensions.windows import WindowExtensions


class Extensions(
    ElementwiseExtensions,
    IndexingExtensions,
    ReductionExtensions,
    MatrixExtensions,
    WindowExtensions,
    RecurrentExtensions,
    LoopExtensions,
):
    """What real models need beyond the specification: its operators in more general forms, and the primitives."""
