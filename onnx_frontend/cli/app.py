"""Puts the subcommands together, and turns whatever goes wrong into a message and an exit status."""

from __future__ import annotations

import functools
import inspect
import logging
import os
from collections.abc import Callable
from typing import Annotated, Any, get_type_hints

import attrs
import typer

from mlgraph import __version__
from onnx_frontend.cli.commands import COMMANDS
from onnx_frontend.cli.common import shell, terminal
from onnx_frontend.cli.common.status import Status, status_of

app = typer.Typer(
    name="mlgraph",
    help="Run, inspect, check and time ONNX models on any GPU.",
    epilog="Exit status: 0 success; 1 check or devices --test found a fault; 2 bad arguments or input files; "
    "3 the model is invalid or unsupported; 4 the device or the reference failed; "
    "5 check found only amplified rounding; 70 a bug in mlgraph.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Debug = Annotated[bool, typer.Option("--debug", help="Log what happens, and show an error's traceback.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        terminal.say(f"mlgraph {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def _register(command: Callable[..., Status]) -> None:
    """Add a subcommand. A parameter that is an attrs class stands for its fields: options that commands share."""
    hints = get_type_hints(command, include_extras=True)
    groups = {name: hint for name, hint in hints.items() if isinstance(hint, type) and attrs.has(hint)}

    def parameters(function: Callable[..., Any], annotations: dict[str, Any]) -> list[inspect.Parameter]:
        found = inspect.signature(function).parameters.values()
        return [x.replace(annotation=annotations[x.name], kind=x.KEYWORD_ONLY) for x in found if x.name not in groups]

    @functools.wraps(command)
    def invoke(*, debug: bool, **arguments: Any) -> None:
        logging.getLogger("mlgraph").setLevel(logging.DEBUG if debug else logging.NOTSET)
        for name, group in groups.items():
            arguments[name] = group(**{field.name: arguments.pop(field.name) for field in attrs.fields(group)})
        try:
            status = command(**arguments)
        except BrokenPipeError:
            raise
        except Exception as error:
            if debug:
                raise
            status = status_of(error)
            terminal.complain(_message(error, status))
        raise typer.Exit(status)

    flat = parameters(command, hints)
    for group in groups.values():
        flat += parameters(group, get_type_hints(group, include_extras=True))
    flat.append(inspect.Parameter("debug", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Debug))
    invoke.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    app.command()(invoke)


def _message(error: Exception, status: Status) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if status is Status.INTERNAL:
        return f"{type(error).__name__}: {error}\nThis is a bug in mlgraph. Please report it, with what --debug prints."
    return str(error) or type(error).__name__


for _command in COMMANDS:
    _register(_command)


def main() -> None:
    # A comparison with onnxruntime is no reason for it to report anything about the user's model.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    logging.getLogger("mlgraph").addHandler(terminal.LogHandler())
    shell.write_utf8_to_pipes()
    # On Windows, typer would otherwise take a message or a literal such as x=[1,2] for a pattern of file names.
    app(prog_name="mlgraph", windows_expand_args=False)
