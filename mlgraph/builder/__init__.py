"""MLGraphBuilder, assembled from one group of methods for each family of operators."""

from __future__ import annotations

from mlgraph.builder.activation import ActivationMethods
from mlgraph.builder.convolution import ConvolutionMethods
from mlgraph.builder.elementwise import ElementwiseMethods
from mlgraph.builder.extensions import Extensions
from mlgraph.builder.indexing import IndexingMethods
from mlgraph.builder.logical import LogicalMethods
from mlgraph.builder.matrix import MatrixMethods
from mlgraph.builder.normalization import NormalizationMethods
from mlgraph.builder.pooling import PoolingMethods
from mlgraph.builder.quantization import QuantizationMethods
from mlgraph.builder.recurrent import RecurrentMethods
from mlgraph.builder.reduction import ReductionMethods
from mlgraph.builder.resampling import ResamplingMethods
from mlgraph.builder.shape import ShapeMethods


class MLGraphBuilder(
    ElementwiseMethods,
    LogicalMethods,
    ActivationMethods,
    ShapeMethods,
    ReductionMethods,
    IndexingMethods,
    MatrixMethods,
    ConvolutionMethods,
    PoolingMethods,
    ResamplingMethods,
    NormalizationMethods,
    QuantizationMethods,
    RecurrentMethods,
):
    """Records operators on operands, then compiles them into an MLGraph. An invalid call raises at once."""

    @property
    def ext(self) -> Extensions:
        """What real models need beyond the specification's operators."""
        return Extensions(self)
