"""The rules, one file for each family of operators. Importing this package registers them."""

from onnx_frontend.export.ops import (
    activation,
    elementwise,
    indexing,
    integers,
    loops,
    matrix,
    normalization,
    quantization,
    recurrent,
    reduction,
    resampling,
    shape,
    windows,
)

__all__ = [
    "activation",
    "elementwise",
    "indexing",
    "integers",
    "loops",
    "matrix",
    "normalization",
    "quantization",
    "recurrent",
    "reduction",
    "resampling",
    "shape",
    "windows",
]
