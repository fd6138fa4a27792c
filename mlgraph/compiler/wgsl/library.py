"""The WGSL functions and constants in `maths/`, handed to each shader that uses them."""

from __future__ import annotations

import functools
import re
from importlib import resources

from mlgraph.shader_compilers import ANY_DRIVER, ShaderCompiler

# Every name starts with the type that it works on, which keeps it apart from the names in kernels.
_NAME = re.compile(r"[fiuFIU](?<!\w.)(?:32|64)_\w+")  # five times as fast as a leading \b
_DEFINITION = re.compile(r"^(?:const .*|fn .*\n(?: .*\n)*\})$", re.MULTILINE)


@functools.cache
def _library(compiler: ShaderCompiler) -> dict[str, str]:
    """The text of each definition, by name. Those of the compiler's variants replace others."""
    folder = resources.files(__package__) / "maths"
    files = sorted((x for x in folder.iterdir() if x.is_file()), key=lambda file: file.name)
    variants = {"fast_maths": compiler.has_fast_maths, "native_halves": compiler.rounds_halves}
    files += [folder / "variants" / f"{name}.wgsl" for name, applies in variants.items() if applies]
    texts = (text for file in files for text in _DEFINITION.findall(file.read_text("utf-8")))
    return {_NAME.findall(text)[0]: text for text in texts}


@functools.cache
def _needs(name: str, compiler: ShaderCompiler) -> frozenset[str]:
    """A definition's name, and those of all that it depends on. WGSL has no recursion."""
    used = set(_NAME.findall(_library(compiler)[name])) - {name}
    return frozenset([name]).union(*(_needs(other, compiler) for other in used))


def defines(name: str) -> bool:
    return name in _library(ANY_DRIVER)


def definitions(source: str, compiler: ShaderCompiler) -> str:
    """The definitions that `source` needs, in the library's order. Under fast maths, they read the uniform `p.zero`."""
    texts = _library(compiler)
    needed = frozenset[str]().union(*(_needs(name, compiler) for name in texts.keys() & _NAME.findall(source)))
    return "".join(f"{text}\n\n" for name, text in texts.items() if name in needed)
