"""Gives a model its weights, in the proto or in a file beside it, and saves it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import onnx

from mlgraph import Weights
from mlgraph.files import replacing

# Protobuf's limit, less room for the framing of each tensor's data.
_MAX_MODEL_BYTES = 2**31 - 2**24
# Smaller tensors stay in the model, where shape inference can read them.
_MIN_EXTERNAL_BYTES = 1024
_PAGE = 4096  # so that a runtime can map each tensor


def store(
    model: onnx.ModelProto, weights: Sequence[Weights], path: str | os.PathLike[str] | None, external: bool | None
) -> None:
    """Fill in the model's initializers, which match `weights`, and write it to `path` if there is one."""
    pairs = list(zip(model.graph.initializer, (each.bytes() for each in weights), strict=True))
    is_large = model.ByteSize() + sum(data.size for _, data in pairs) > _MAX_MODEL_BYTES
    if path is not None and is_large and external is False:
        raise ValueError("export_model: the model is over 2 GB, so it cannot be saved with external_data=False")
    with contextlib.ExitStack() as files:
        model_file = None if path is None else files.enter_context(_opened(Path(path)))
        location = None if path is None or not (external or is_large) else Path(f"{os.fspath(path)}.data")
        data_file = None if location is None else files.enter_context(_opened(location))
        for tensor, data in pairs:
            if location is None or data_file is None or data.size < _MIN_EXTERNAL_BYTES:
                tensor.raw_data = data.tobytes()
                continue
            data_file.write(bytes(-data_file.tell() % _PAGE))
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": location.name, "offset": data_file.tell(), "length": data.size}.items():
                tensor.external_data.add(key=key, value=str(value))
            data_file.write(data.data)
        if model_file is not None:
            model_file.write(model.SerializeToString())


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    with replacing(path) as draft, draft.open("wb") as file:
        yield file
