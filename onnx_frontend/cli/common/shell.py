"""What depends on the user's shell: how a command is quoted, and the encoding of pipes."""

from __future__ import annotations

import io
import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence

from onnx_frontend.cli.common.status import UsageError

IS_WINDOWS = sys.platform == "win32"
END_OF_INPUT = "Ctrl-Z then Enter" if IS_WINDOWS else "Ctrl-D"

_PLAIN = re.compile(r"[\w.\\/:-]+")
# What cmd or PowerShell would act on even between double quotes.
_ACTIVE = re.compile('[$`%!"\u201c-\u201e]')
_SINGLE_QUOTE = re.compile("['\u2018-\u201b]")


def command(words: Sequence[str]) -> str:
    """A line to paste. On Windows it suits both cmd and PowerShell if any line can, and else says that it does not."""
    if not IS_WINDOWS:
        return shlex.join(words)
    if not any(map(_ACTIVE.search, words)):
        return " ".join(word if _PLAIN.fullmatch(word) else f'"{word}"' for word in words)
    quoted = (word if _PLAIN.fullmatch(word) else "'" + _SINGLE_QUOTE.sub(r"\g<0>\g<0>", word) + "'" for word in words)
    return f"{' '.join(quoted)}  # in PowerShell"


def write_utf8_to_pipes() -> None:
    """On Windows, Python would write to a pipe or a file in a code page that lacks most of Unicode."""
    for stream in (sys.stdout, sys.stderr) if _may_choose_encoding() else ():
        if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors=stream.errors)


def piped_lines() -> Iterator[str]:
    """Those of standard input. On Windows a line is UTF-8 if it can be, and else in the console's code page."""
    for line in sys.stdin.buffer:
        try:
            text = line.decode("utf-8-sig" if _may_choose_encoding() else sys.stdin.encoding)
        except UnicodeDecodeError as error:
            if not _may_choose_encoding():
                raise UsageError(f"standard input is not {error.encoding} text") from None
            text = line.decode("oem", "replace")
        yield text


def _may_choose_encoding() -> bool:
    return IS_WINDOWS and not os.environ.get("PYTHONIOENCODING")
