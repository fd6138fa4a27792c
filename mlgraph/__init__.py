"""The W3C WebNN graph API for Python, run as compute shaders on any GPU."""

from mlgraph.backend import KernelReport
from mlgraph.builder import MLGraphBuilder
from mlgraph.context import MLContext, create_context
from mlgraph.devices import AdapterInfo, adapters, driver_advice
from mlgraph.errors import (
    CheckError,
    InvalidStateError,
    MLError,
    NotSupportedError,
    OperationError,
    TensorSizeError,
    UnknownError,
)
from mlgraph.graph import GRAPH_RECORDS, MLGraph
from mlgraph.ir.dims import Dim, Expr, UndecidedError, concrete, equal, maximum, minimum, named
from mlgraph.ir.guards import Guards
from mlgraph.ir.weights import Weights
from mlgraph.ir.windows import Sliding
from mlgraph.operand import MLOperand
from mlgraph.provenance import Body, Provenance, decompose
from mlgraph.tensor import MLTensor

__version__ = "0.1.0"

createContext = create_context

__all__ = [
    "GRAPH_RECORDS",
    "AdapterInfo",
    "Body",
    "CheckError",
    "Dim",
    "Expr",
    "Guards",
    "InvalidStateError",
    "KernelReport",
    "MLContext",
    "MLError",
    "MLGraph",
    "MLGraphBuilder",
    "MLOperand",
    "MLTensor",
    "NotSupportedError",
    "OperationError",
    "Provenance",
    "Sliding",
    "TensorSizeError",
    "UndecidedError",
    "UnknownError",
    "Weights",
    "adapters",
    "concrete",
    "createContext",
    "create_context",
    "decompose",
    "driver_advice",
    "equal",
    "maximum",
    "minimum",
    "named",
]
