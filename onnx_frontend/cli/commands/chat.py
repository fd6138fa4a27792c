"""`mlgraph chat`: a conversation with a language model, with each answer shown as it is generated."""

from __future__ import annotations

import contextlib
import itertools
import re
import signal
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mlgraph.text import printable
from onnx_frontend.cli.common import shell, terminal
from onnx_frontend.cli.common.options import Device
from onnx_frontend.cli.common.status import Status, UsageError

if TYPE_CHECKING:
    from onnx_frontend.generation.chat import Statistics

_RESET = "/reset"
# What a terminal would obey rather than show, but for tabs and line breaks.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


def chat(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A folder, or a Hugging Face repository.", show_default=False)
    ],
    device: Device,
    messages: Annotated[
        list[str] | None,
        typer.Argument(metavar="MESSAGE", help="With none, each line of input is one.", show_default=False),
    ] = None,
    file: Annotated[str | None, _option("NAME", "Which of its ONNX files to run, such as onnx/model.onnx.")] = None,
    system: Annotated[str | None, _option("TEXT", "The system message.")] = None,
    capacity: Annotated[int, typer.Option(metavar="N", min=1, help="The most tokens in the conversation.")] = 4096,
    max_tokens: Annotated[int | None, _option("N", "The longest answer.")] = None,
    temperature: Annotated[float | None, _option("X", "0 is greedy; else the model's own.")] = None,
    top_k: Annotated[int | None, _option("K", "Draw from the K likeliest tokens; 0 is all.")] = None,
    top_p: Annotated[float | None, _option("P", "Draw from the fewest whose probability reaches P.")] = None,
    seed: Annotated[int | None, _option("N", "Makes the answers repeatable.")] = None,
) -> Status:
    """Talk with a language model. Ctrl-C ends an answer, /reset starts again, and the end of input leaves.

    Example: mlgraph chat smollm2 "Why is the sky blue?"
    """
    from onnx_frontend.generation import Chat, ContextFullError

    conversation = Chat(model, file=file, system=system, capacity=capacity, context=device.context())
    is_interactive = not messages and sys.stdin.isatty()
    if is_interactive:
        terminal.note(f"Type a message. Ctrl-C ends an answer, {_RESET} starts again, and {shell.END_OF_INPUT} leaves.")
    for message in messages or filter(None, map(str.strip, _typed() if is_interactive else shell.piped_lines())):
        if message == _RESET and not messages:
            conversation.reset()
            continue
        try:
            _show(
                conversation.reply(
                    message, max_tokens=max_tokens, temperature=temperature, top_k=top_k, top_p=top_p, seed=seed
                )
            )
        except ContextFullError as error:
            complaint = f"{error}. Give a larger --capacity if the model allows it, or start again with {_RESET}"
            if not is_interactive:
                raise UsageError(complaint) from error
            terminal.complain(complaint)
        else:
            terminal.note(_summary(conversation.statistics))
    return Status.OK


def _typed() -> Iterator[str]:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401 (gives `input` editing and history)
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while True:
            yield input("> ")
    terminal.say()


def _show(pieces: Iterator[str]) -> None:
    try:
        with contextlib.suppress(KeyboardInterrupt), _deferred_interrupt() as interrupted:
            with terminal.working("Reading the prompt"):
                first = next(pieces, "")
            for piece in itertools.chain([first], pieces):
                text, encoding = _CONTROL.sub(lambda control: printable(control[0]), piece), sys.stdout.encoding
                print(text.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)
                if interrupted.is_set():
                    break
    finally:
        print(flush=True)


@contextlib.contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """A first Ctrl-C sets the event, so that an answer ends between two steps. A second one interrupts at once."""
    interrupted = threading.Event()

    def defer(*_: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    before = signal.signal(signal.SIGINT, defer)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, before)


def _summary(reply: Statistics) -> str:
    rate = f" at {reply.tokens_per_second:.1f} tokens a second" if reply.tokens_per_second else ""
    prompt = f"; the prompt's {reply.prompt_tokens:,} took {reply.prompt_seconds:.2f} s" if reply.tokens else ""
    return f"{terminal.count(reply.tokens, 'token')}{rate}{prompt}"
