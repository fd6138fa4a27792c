"""The WGSL functions and constants in `maths/`, handed to each shader that uses them."""

from __future__ import annotations

import functools
import re
from importlib import resources

# Every name starts with the type that it works on, which keeps it apart from the names in kernels.
_NAME = re.compile(r"[fiuFIU](?<!\w.)(?:32|64)_\w+")  # five times as fast as a leading \b
_DEFINITION = re.compile(r"^(?:const .*|fn .*\n(?: .*\n)*\})$", re.MULTILINE)


@functools.cache
def _library() -> dict[str, str]:
    """The text of each definition, by name."""
    files = sorted(resources.files(__package__).joinpath("maths").iterdir(), key=lambda file: file.name)
    texts = (text for file in files for text in _DEFINITION.findall(file.read_text("utf-8")))
    return {_NAME.findall(text)[0]: text for text in texts}


@functools.cache
def _needs(name: str) -> frozenset[str]:
    """A definition's name, and those of all that it depends on. WGSL has no recursion."""
    return frozenset([name]).union(*map(_needs, set(_NAME.findall(_library()[name])) - {name}))


def defines(name: str) -> bool:
    return name in _library()


def definitions(source: str) -> str:
    """The definitions that `source` needs, in the library's order."""
    needed = frozenset[str]().union(*map(_needs, _library().keys() & _NAME.findall(source)))
    return "".join(f"{text}\n\n" for name, text in _library().items() if name in needed)
