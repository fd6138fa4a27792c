"""opSupportLimits, derived from the declarations that validate each call."""

from __future__ import annotations

from typing import Any

from mlgraph.ir.dtypes import DataType
from mlgraph.ops.declare import MAX_BYTES, OPERATORS, TAKES_ANY, Takes
from mlgraph.spelling import camel


def support_limits() -> dict[str, Any]:
    limits: dict[str, Any] = {"preferredInputLayout": "nhwc", "maxTensorByteLength": MAX_BYTES}
    limits |= {kind: _tensor_limits(TAKES_ANY) for kind in ("input", "constant", "output")}
    for name, operator in OPERATORS.items():
        operands = {**operator.operands, **operator.outputs}
        limits[camel(name)] = {camel(argument): _tensor_limits(takes) for argument, takes in operands.items()}
    return limits


def _tensor_limits(takes: Takes) -> dict[str, Any]:
    return {
        "dataTypes": [dtype.value for dtype in DataType if dtype in takes.dtypes],
        "rankRange": {"min": takes.min_rank, "max": takes.max_rank},
    }
