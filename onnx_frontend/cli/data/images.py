"""Image files as a model's inputs and outputs. A tensor's shape tells its layout. Pillow is imported on first use."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from onnx_frontend.cli.common import destinations
from onnx_frontend.cli.common.options import Inputs
from onnx_frontend.cli.common.status import UsageError
from onnx_frontend.cli.data import files
from onnx_frontend.model import Value
from onnx_frontend.types import Array

SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".tif", ".tiff")

Shape = Sequence[int | str | None]


def read(path: Path, value: Value, shape: Shape | None, options: Inputs) -> Array:
    """An image file as the input `value`. Where `shape` leaves the height and width open, the image keeps its own."""
    with path.open("rb") as file:
        from mlgraph.images import Fit, to_tensor

        settings = _settings(shape or (), options)
        if shape is None or settings is None:
            raise UsageError(
                f"{path} is not {', '.join(files.SUFFIXES)}, so it must be an image, but input {value.name!r} has the "
                f"shape {shape}, with no axis of 1 or 3 channels. If it takes images, give its shape with --shape"
            )
        height, width = shape[-2:] if settings["layout"] == "nchw" else shape[-3:-1]
        if isinstance(height, int) != isinstance(width, int):
            raise UsageError(f"input {value.name!r} has the shape {shape}: give its open size with --dim or --shape")
        size = (height, width) if isinstance(height, int) and isinstance(width, int) else None
        dtype = value.declared.element.numpy if value.declared else "float32"
        try:
            fit: Fit = "stretch" if options.stretch else "crop"
            tensor = to_tensor(file, size=size, fit=fit, data_type=dtype, **settings)
        except (OSError, ValueError) as error:
            is_unknown = type(error).__name__ == "UnidentifiedImageError"
            reason = f"it is neither an image nor named {', '.join(files.SUFFIXES)}" if is_unknown else error
            raise UsageError(f"{path} cannot be read: {reason}") from None
    return tensor if len(shape) == 4 else tensor[0]


def save(path: Path, name: str, array: Array, options: Inputs) -> None:
    from mlgraph.images import to_image

    settings = _settings(array.shape if array.ndim > 2 else (1, *array.shape), options)
    if settings is None:
        raise UsageError(f"output {name!r} has the shape {list(array.shape)}, which is not an image's")
    try:
        image = to_image(array, **settings)
    except ValueError as error:
        raise UsageError(f"output {name!r} cannot be saved as an image: {error}") from None
    with destinations.replacing(path) as draft:
        image.save(draft)


def _settings(shape: Shape, options: Inputs) -> dict[str, Any] | None:
    if len(shape) not in (3, 4):
        return None
    for layout, count in (("nchw", shape[-3]), ("nhwc", shape[-1])):
        if count in (1, 3):
            channels = "grey" if count == 1 else "bgr" if options.bgr else "rgb"
            mean, std = _numbers("--mean", options.mean), _numbers("--std", options.std)
            return {"layout": layout, "channels": channels, "scale": options.scale, "mean": mean, "std": std}
    return None


def _numbers(flag: str, text: str) -> list[float]:
    with files.reading(f"{flag} {text}", "numbers between commas"):
        return [float(number) for number in text.strip("[]() ").split(",")]
