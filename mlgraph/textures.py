"""Copies between tensors and a user's textures. A copy needs padded rows, so a small graph pads or trims them."""

from __future__ import annotations

import functools
from typing import Any

from mlgraph.backend import Backend, Memory
from mlgraph.ir import build
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.graph import Graph
from mlgraph.ir.nodes import Input
from mlgraph.variants import Variants


class TextureCopier:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._restriding = functools.lru_cache(4)(functools.partial(_restriding, backend))

    def copy(self, texture: Any, memory: Memory, dtype: DataType, shape: tuple[int, ...], *, to_texture: bool) -> None:
        backend = self._backend
        rows, row_bytes, stride = backend.texels(texture, dtype, shape, to_texture=to_texture)
        padded = memory if stride == row_bytes else backend.allocate(rows * stride)
        if to_texture and padded is not memory:
            self._restriding(rows, row_bytes, stride).serving({}).run({}, {"rows": memory}, {"rows": padded}, [])
        backend.copy_texture(texture, padded, stride, to_texture=to_texture)
        if not to_texture and padded is not memory:
            self._restriding(rows, stride, row_bytes).serving({}).run({}, {"rows": padded}, {"rows": memory}, [])

    def release(self) -> None:
        self._restriding.cache_clear()


def _restriding(backend: Backend, rows: int, before: int, after: int) -> Variants:
    source = Input(DataType.UINT8, (rows, before), (), "rows", None)
    return Variants(backend, Graph({"rows": build.reindex(source, (rows, after), lambda *index: index, 0)}))
