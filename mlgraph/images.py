"""Between images and the tensors of vision models. It needs Pillow, which the extra `images` installs.

A tensor holds `(pixel * scale - mean) / std`, where a pixel runs from 0 to 255.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import IO, Literal, TypeAlias, get_args

import numpy as np
import numpy.typing as npt

from mlgraph.ir.dtypes import Array

try:
    from PIL import Image, ImageColor, ImageOps
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("images need Pillow: `pip install pillow`", name=error.name) from None

Source: TypeAlias = str | os.PathLike[str] | IO[bytes] | Image.Image
Layout: TypeAlias = Literal["nchw", "nhwc"]
Channels: TypeAlias = Literal["rgb", "bgr", "grey"]
Fit: TypeAlias = Literal["crop", "stretch"]
PerChannel: TypeAlias = float | Sequence[float]

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def to_tensor(
    image: Source,
    *,
    size: tuple[int, int] | None = None,
    fit: Fit = "crop",
    layout: Layout = "nchw",
    channels: Channels = "rgb",
    scale: float | None = None,
    mean: PerChannel = 0.0,
    std: PerChannel = 1.0,
    data_type: npt.DTypeLike = "float32",
    background: str = "white",
) -> Array:
    """An image as a batch of one: turned as its EXIF data says, and with anything transparent laid on `background`.

    `size` is (height, width), reached by scaling the image to cover it and cropping the middle, or by stretching.
    `scale` is 1/255 for a float type and 1 for an integer one. `mean` and `std` are in the order of `channels`.
    """
    _check_choices(fit=(fit, Fit), layout=(layout, Layout), channels=(channels, Channels))
    dtype = np.dtype(data_type)
    gain, offset = _affine(channels, scale, mean, std, dtype)
    picture = _opaque(_upright(image), "L" if channels == "grey" else "RGB", background)
    if size is not None:
        if np.shape(size) != (2,) or min(size) < 1:
            raise ValueError(f"size must be a positive (height, width), not {size}")
        resize = ImageOps.fit if fit == "crop" else Image.Image.resize
        picture = resize(picture, (size[1], size[0]), Image.Resampling.BICUBIC)
    pixels = np.atleast_3d(np.asarray(picture)).clip(0, 255)
    values = pixels[..., :: -1 if channels == "bgr" else 1] * gain + offset
    if dtype.kind in "iu":
        values, limits = np.rint(values), np.iinfo(dtype.name)
        if values.min() < limits.min or values.max() > limits.max:
            raise ValueError(f"the values run from {values.min():g} to {values.max():g}, which {dtype} cannot hold")
    return np.ascontiguousarray((values.transpose(2, 0, 1) if layout == "nchw" else values)[None], dtype)


def to_image(
    tensor: npt.ArrayLike,
    *,
    layout: Layout = "nchw",
    channels: Channels = "rgb",
    scale: float | None = None,
    mean: PerChannel = 0.0,
    std: PerChannel = 1.0,
) -> Image.Image:
    """The inverse of `to_tensor`, for one image with or without its batch axis. Pixels are clipped to 0..255."""
    _check_choices(layout=(layout, Layout), channels=(channels, Channels))
    values = given = np.asarray(tensor)
    gain, offset = _affine(channels, scale, mean, std, given.dtype)
    if values.ndim == 4 and len(values) == 1:
        values = values[0]
    if values.ndim == 2:
        values = values[..., None]
    elif values.ndim == 3 and layout == "nchw":
        values = values.transpose(1, 2, 0)
    if values.ndim != 3 or values.shape[2] != len(gain):
        raise ValueError(f"a tensor of shape {list(given.shape)} is not one {channels} image in the layout {layout}")
    if np.isnan(pixels := (values - offset) / gain).any():
        raise ValueError("the tensor holds NaN, which is no colour")
    pixels = np.rint(pixels.clip(0, 255)).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if channels == "grey" else pixels[..., :: -1 if channels == "bgr" else 1])


def _check_choices(**choices: tuple[str, object]) -> None:
    for name, (value, kind) in choices.items():
        if value not in get_args(kind):
            raise ValueError(f"{name} must be one of {', '.join(get_args(kind))}, not {value!r}")


def _affine(
    channels: Channels, scale: float | None, mean: PerChannel, std: PerChannel, dtype: np.dtype[np.generic]
) -> tuple[Array, Array]:
    """For each channel, the gain and the offset that take a pixel to a value."""
    count = 1 if channels == "grey" else 3
    if scale is None:
        scale = 1 if dtype.kind in "iu" else 1 / 255
    for name, numbers in (("mean", mean), ("std", std)):
        if np.shape(numbers) not in ((), (1,), (count,)):
            raise ValueError(f"{name} has {np.size(numbers)} values, but a {channels} image takes 1 or {count}")
    if scale == 0 or not np.all(std):
        raise ValueError("scale and std must not be 0")
    divisors = np.broadcast_to(np.asarray(std, np.float64), count)
    return scale / divisors, -np.asarray(mean) / divisors


def _upright(source: Source) -> Image.Image:
    if isinstance(source, Image.Image):
        return ImageOps.exif_transpose(source)
    try:
        with Image.open(source) as image:
            return ImageOps.exif_transpose(image)
    except Image.DecompressionBombError as error:
        raise ValueError(str(error)) from None


def _opaque(image: Image.Image, mode: str, background: str) -> Image.Image:
    """The image in `mode`, but for 16-bit grey, which Pillow would clip: that keeps its precision as floats."""
    if image.mode.startswith("I;16"):
        levels = np.asarray(image)
        is_clear = levels == image.info.get("transparency", -1)
        grey = np.where(is_clear, ImageColor.getcolor(background, "L"), levels / 257)
        return Image.fromarray(grey.astype(np.float32))
    if image.mode in ("I", "F"):
        raise ValueError("the image has 32-bit pixels, in which no value stands for white: use numpy.asarray on it")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, background), image.convert("RGBA"))
    return image.convert(mode)
