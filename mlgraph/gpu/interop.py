"""Sharing buffers and textures with the user's own wgpu code."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from mlgraph.errors import NotSupportedError
from mlgraph.gpu.api import wgpu
from mlgraph.gpu.device import STORAGE, Device, DeviceMemory
from mlgraph.ir import build
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.graph import Graph
from mlgraph.ir.nodes import Input

_ROW_ALIGNMENT = 256
_FORMAT = re.compile(r"(r|rg|rgba|bgra)(8|16|32)(unorm|snorm|uint|sint|float)(-srgb)?")
_KINDS = {"unorm": "uint", "snorm": "int", "uint": "uint", "sint": "int", "float": "float"}


def borrowed(device: Device, buffer: Any, nbytes: int) -> DeviceMemory:
    """The start of a user's buffer as a tensor's memory."""
    _check_own(device, buffer, wgpu.GPUBuffer, "buffer")
    if buffer.usage & STORAGE != STORAGE:
        raise TypeError("the buffer's usage must include STORAGE, COPY_SRC and COPY_DST")
    if buffer.map_state != "unmapped":
        raise TypeError("the buffer is mapped: unmap it first")
    needed, most = nbytes + -nbytes % 16, device.target.shard_bytes
    if not needed <= buffer.size <= most:
        raise TypeError(
            f"the buffer has {buffer.size} bytes, but must have from {needed} (the tensor's {nbytes}, rounded up "
            f"to a multiple of 16) to {most} (the most that the device binds)"
        )
    memory = DeviceMemory(nbytes, [buffer])
    memory.is_shared = True
    return memory


def sole_buffer(device: Device, memory: DeviceMemory) -> Any:
    if len(memory.shards) > 1:
        most = device.target.shard_bytes
        raise NotSupportedError(f"a tensor of {memory.nbytes} bytes lies in several buffers of at most {most}")
    return memory.shards[0]


def check_alive(device: Device, memory: DeviceMemory) -> None:
    """Raise if the user has destroyed a shared buffer. Binding it tells; submitting work on it would abort."""
    entry = {"binding": 0, "resource": {"buffer": memory.shards[0], "size": 4}}
    device.wgpu.create_bind_group(layout=device.one_buffer_layout, entries=[entry])


class Texels(NamedTuple):
    """A texture's first layer and level. Copies need rows that are padded to `stride` bytes."""

    texture: Any
    row_bytes: int
    stride: int

    @classmethod
    def of(cls, device: Device, texture: Any, usage: str, dtype: DataType, shape: tuple[int, ...]) -> Texels:
        """Check that the texture allows `usage`, and holds just what a tensor of this type and shape does."""
        _check_own(device, texture, wgpu.GPUTexture, "texture")
        if not texture.usage & getattr(wgpu.TextureUsage, usage):
            raise TypeError(f"the texture's usage must include {usage}")
        parts = _FORMAT.fullmatch(texture.format)
        own = parts and _KINDS[parts[3]] + parts[2]
        if not parts or own not in tuple(DataType) or texture.sample_count != 1:
            raise TypeError(f"no tensor can hold a {texture.format} texture of {texture.sample_count} samples a texel")
        expected = (texture.height, texture.width, len(parts[1]))
        if (dtype, shape) not in ((own, expected), (own, (1, *expected))):
            raise TypeError(
                f"a {texture.format} texture needs a {own}{list(expected)} tensor, not {dtype}{list(shape)}"
            )
        row_bytes = dtype.byte_length(texture.width * len(parts[1]))
        return cls(texture, row_bytes, row_bytes + -row_bytes % _ROW_ALIGNMENT)

    @property
    def rows(self) -> int:
        return int(self.texture.height)

    def copy(self, device: Device, memory: DeviceMemory, *, to_texture: bool) -> None:
        encoder, buffer = device.wgpu.create_command_encoder(), sole_buffer(device, memory)
        self.texture.create_view()  # raises if the texture is destroyed, where submitting would abort
        linear, image = {"buffer": buffer, "bytes_per_row": self.stride}, {"texture": self.texture}
        if to_texture:
            encoder.copy_buffer_to_texture(linear, image, (self.texture.width, self.rows, 1))
        else:
            encoder.copy_texture_to_buffer(image, linear, (self.texture.width, self.rows, 1))
        device.wgpu.queue.submit([encoder.finish()])


def restriding(rows: int, before: int, after: int) -> Graph:
    """The graph that pads or trims rows of bytes."""
    source = Input(DataType.UINT8, (rows, before), (), "rows", None)
    return Graph({"rows": build.reindex(source, (rows, after), lambda *index: index, 0)})


def _check_own(device: Device, resource: Any, kind: type, name: str) -> None:
    if not isinstance(resource, kind):
        raise TypeError(f"the {name} must be a wgpu.{kind.__name__}, not {type(resource).__name__}")
    if resource._device is not device.wgpu:  # type: ignore[attr-defined]
        raise TypeError(f"the {name} belongs to another device than the context's")
