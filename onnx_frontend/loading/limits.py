"""What a model may ask for. Each limit is above what real models need, and keeps a tiny file from asking for all."""

from __future__ import annotations

import math
from collections.abc import Sequence

from attrs import define

from onnx_frontend.errors import ModelError, UnsupportedError

# These two are the builder's, checked here before any memory is spent.
MAX_RANK = 16
MAX_TENSOR_BYTES = 2**31 - 1
# Protobuf stops at 100 levels of messages, and a subgraph takes three.
MAX_NESTING = 30
# A function that calls another twice doubles in size at each level.
MAX_EXPANDED_NODES = 200_000
MAX_EXPANDED_BYTES = 2**27
# Weights beyond what the files hold: sparse tensors made dense, and data that tensors share.
MAX_UNPACKED_BYTES = 2**30


def byte_length(what: str, shape: Sequence[int], bits: int) -> int:
    """The size of a tensor, if there can be such a tensor."""
    if len(shape) > MAX_RANK:
        raise UnsupportedError(f"{what} has rank {len(shape)}, but the greatest is {MAX_RANK}")
    if min(shape, default=0) < 0:
        raise ModelError(f"{what} has a negative size")
    if (length := -(-math.prod(filter(None, shape)) * bits // 8)) > MAX_TENSOR_BYTES:
        raise UnsupportedError(f"{what} takes {length} bytes, but a tensor holds at most {MAX_TENSOR_BYTES}")
    return length if all(shape) else 0


def check_nesting(depth: int, where: object) -> None:
    if depth > MAX_NESTING:
        raise UnsupportedError(f"{where}: subgraphs and functions nest more than {MAX_NESTING} deep")


@define
class Allowance:
    """Bytes that a model may spend a little at a time."""

    left: int
    complaint: str

    def spend(self, amount: int) -> None:
        self.left -= amount
        if self.left < 0:
            raise UnsupportedError(self.complaint)
