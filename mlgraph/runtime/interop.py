"""Sharing buffers and textures with the user's own wgpu code."""

from __future__ import annotations

import re
from typing import Any

from mlgraph.backend import Texels
from mlgraph.ir.dtypes import DataType
from mlgraph.runtime.memory import STORAGE, DeviceMemory
from mlgraph.runtime.webgpu.users_device import UsersDevice

_ROW_ALIGNMENT = 256
_TEXTURE_USAGES = {"COPY_SRC": 1, "COPY_DST": 2}
_FORMAT = re.compile(r"(r|rg|rgba|bgra)(8|16|32)(unorm|snorm|uint|sint|float)(-srgb)?")
_KINDS = {"unorm": "uint", "snorm": "int", "uint": "uint", "sint": "int", "float": "float"}


def borrowed(device: UsersDevice, buffer: Any, nbytes: int, most: int) -> DeviceMemory:
    """The start of a user's buffer as a tensor's memory."""
    device.check_own(buffer, "buffer")
    if buffer.usage & STORAGE != STORAGE:
        raise TypeError("the buffer's usage must include STORAGE, COPY_SRC and COPY_DST")
    if buffer.map_state != "unmapped":
        raise TypeError("the buffer is mapped: unmap it first")
    if not (needed := nbytes + -nbytes % 16) <= buffer.size <= most:
        raise TypeError(
            f"the buffer has {buffer.size} bytes, but must have from {needed} (the tensor's {nbytes}, rounded up "
            f"to a multiple of 16) to {most} (the most that the device binds)"
        )
    memory = DeviceMemory(nbytes, [device.borrow(buffer)])
    memory.shared = buffer
    return memory


def texels(device: UsersDevice, texture: Any, dtype: DataType, shape: tuple[int, ...], to_texture: bool) -> Texels:
    """Check that the texture allows the copy, and holds just what a tensor of this type and shape does."""
    device.check_own(texture, "texture")
    if not texture.usage & _TEXTURE_USAGES[usage := "COPY_DST" if to_texture else "COPY_SRC"]:
        raise TypeError(f"the texture's usage must include {usage}")
    parts = _FORMAT.fullmatch(texture.format)
    own = parts and _KINDS[parts[3]] + parts[2]
    if not parts or own not in tuple(DataType) or texture.sample_count != 1:
        raise TypeError(f"no tensor can hold a {texture.format} texture of {texture.sample_count} samples a texel")
    expected = (texture.height, texture.width, len(parts[1]))
    if (dtype, shape) not in ((own, expected), (own, (1, *expected))):
        raise TypeError(f"a {texture.format} texture needs a {own}{list(expected)} tensor, not {dtype}{list(shape)}")
    row_bytes = dtype.byte_length(texture.width * len(parts[1]))
    return Texels(texture.height, row_bytes, row_bytes + -row_bytes % _ROW_ALIGNMENT)


def copy_texture(device: UsersDevice, texture: Any, buffer: Any, stride: int, to_texture: bool) -> None:
    """Between the texture's first layer and level, and a buffer whose rows are `stride` bytes apart."""
    with device.calling() as python:
        texture.create_view()  # raises if the texture is destroyed, where submitting would abort
        encoder, size = python.create_command_encoder(), (texture.width, texture.height, 1)
        linear, image = {"buffer": buffer, "bytes_per_row": stride}, {"texture": texture}
        if to_texture:
            encoder.copy_buffer_to_texture(linear, image, size)
        else:
            encoder.copy_texture_to_buffer(image, linear, size)
        python.queue.submit([encoder.finish()])
