"""MLGraphBuilder, assembled from one group of methods for each family of operators."""

from __future__ import annotations

from mlgraph.builder.extensions import Extensions
from mlgraph.builder.matrix import MatrixMethods


class MLGraphBuilder(MatrixMethods):
    """Records operators on operands, then compiles them into an MLGraph. An invalid call raises at once."""

    @property
    def ext(self) -> Extensions:
        """What real models need and the specification's operators cannot compose."""
        return Extensions(self)
