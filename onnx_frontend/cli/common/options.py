"""The arguments and options that several subcommands take."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer
from attrs import frozen

import mlgraph
from onnx_frontend.cli.common.status import UsageError

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX file.", show_default=False)]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def _option(panel: str, flag: str, metavar: str | None, text: str, **settings: Any) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel=panel, show_default=False, **settings)


@frozen
class Device:
    adapter: Annotated[
        str | None, _option("Device", "--adapter", "INDEX|NAME", "One that `mlgraph devices` lists.")
    ] = None
    numpy: Annotated[bool, _option("Device", "--numpy", None, "Run in the numpy interpreter, with no shaders.")] = False

    def context(self) -> mlgraph.MLContext:
        if self.numpy and self.adapter is not None:
            raise UsageError("give either --adapter or --numpy")
        return mlgraph.create_context(accelerated=not self.numpy, adapter=self.adapter)


@frozen
class Inputs:
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="INPUT",
            help="FILE, NAME=FILE or NAME=JSON, such as x=[1,2]. A file is .npy, .npz, .json, an ONNX .pb, a folder "
            "of input_*.pb, an image or a sound. With none, the inputs are random.",
            show_default=False,
        ),
    ] = None
    dims: Annotated[
        list[str] | None, _option("Random inputs", "--dim", "NAME=SIZE", "A named dimension; else guessed. Repeatable.")
    ] = None
    shapes: Annotated[
        list[str] | None, _option("Random inputs", "--shape", "NAME=2,3", "An input's whole shape. Repeatable.")
    ] = None
    random: Annotated[
        bool, _option("Random inputs", "--random", None, "Make up the inputs that are not given, if some are.")
    ] = False
    seed: Annotated[int, _option("Random inputs", "--seed", "N", "For inputs and random operators; else 0.", min=0)] = 0
    scale: Annotated[
        float | None, _option("Images", "--scale", "X", "Multiplies pixels; else 1/255 for floats, 1 for integers.")
    ] = None
    mean: Annotated[str, _option("Images", "--mean", "R,G,B", "Subtracted after scaling.")] = "0"
    std: Annotated[str, _option("Images", "--std", "R,G,B", "Divides after the mean is subtracted.")] = "1"
    bgr: Annotated[bool, _option("Images", "--bgr", None, "Put blue first, as OpenCV does.")] = False
    stretch: Annotated[
        bool, _option("Images", "--stretch", None, "Stretch to the model's size, instead of cropping the middle.")
    ] = False
    sample_rate: Annotated[
        int | None,
        _option("Sound", "--sample-rate", "HZ", "Resample to this; else the file's rate stays.", min=1, max=768_000),
    ] = None
