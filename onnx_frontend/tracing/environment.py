"""The concrete values that exist at some point of a run."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeAlias

from mlgraph import MLContext, MLTensor, Weights
from onnx_frontend.model import Value
from onnx_frontend.types import Array
from onnx_frontend.values import Concrete, Tensor, Tensors

Environment: TypeAlias = dict[Value, Concrete]
# A value and, if it is a sequence, a position in it.
Slot: TypeAlias = tuple[Value, int | None]


def tensor_at(environment: Environment, slot: Slot) -> Tensor:
    value: Any = environment[slot[0]]
    tensor: Tensor = value if slot[1] is None else value.items[slot[1]]
    return tensor


def read(context: MLContext, tensor: Tensor) -> Array:
    """The data on the host, as its carrier."""
    return context.read_tensor(tensor.data) if isinstance(tensor.data, MLTensor) else on_host(tensor.data)


def on_host(data: Array | Weights) -> Array:
    return data.array() if isinstance(data, Weights) else data


def bring_to_host(context: MLContext, values: Iterable[Value], environment: Environment) -> None:
    def fetched(tensor: Tensor) -> Tensor:
        return tensor._replace(data=read(context, tensor)) if isinstance(tensor.data, MLTensor) else tensor

    for value in values:
        if isinstance(held := environment.get(value), Tensors):
            environment[value] = held._replace(items=tuple(map(fetched, held.items)))
        elif held is not None:
            environment[value] = fetched(held)
