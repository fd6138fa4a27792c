"""Spares cffi more than a second of reading C.

wgpu gives cffi a header of 1,000 declarations as it is imported, and then some 50 types by name. cffi reads each with a
whole C parser, written in Python, after all the typedefs so far. But a program wrote that header, in a few plain forms,
which regular expressions read ten times as fast. Anything else goes to cffi, after only the typedefs that it mentions.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from cffi import cparser, model

_CParser = cparser.Parser

_STATEMENT = re.compile(r"#.*|//.*|\w[^;{]*(?:\{(?:[^{}]+|\{[^{}]*\})*+\}[^;]*)?;")
_NUMBER = re.compile(r"(?:#define|static const \w+) (\w+) (?:= )?(0x[0-9a-fA-F]+);?")
_FLAGS = re.compile(r"static const (\w+ \w+) = [\d\s<|()]+;")
_ENUM = re.compile(r"typedef enum (\w+)\s\{((?:\s\w+ = 0x[0-9a-fA-F]+,?)+)\s\} \1;")
_STRUCT = re.compile(r"typedef struct (\w+)\s\{([\w\s*;]+)\} \1;")
_FORWARD = re.compile(r"struct (\w+);")
_ALIAS = re.compile(r"typedef ([\w *]+);")
_FUNCTION = re.compile(r"(?:typedef )?([\w *]+?) ?(?:\(\*(\w+)\)|\b(\w+))\(([\w *,]+)\);")
_TYPED = re.compile(r"\s*(const )?(struct )?(WGPU\w+|\w+_t|void|char|int|float|double)\b( const\b)? ?(\*)? ?(\w+)?")
_TYPE_NAME = re.compile(r"(\w+) ?(\*|\[\])?\s*")


class _UnusualError(Exception):
    """A declaration is in none of the plain forms."""


@contextlib.contextmanager
def read_quickly() -> Iterator[None]:
    """For importing wgpu."""
    cparser.Parser = Parser
    try:
        yield
    finally:
        cparser.Parser = _CParser


def read_names_quickly(ffi: Any) -> None:
    """For when the user's own code imported wgpu first."""
    ffi._parser.__class__ = Parser


class Parser(_CParser):  # type: ignore[misc, valid-type]
    def parse(self, source: str, **options: Any) -> None:
        if not source.startswith("// Cleaned version of webgpu.h"):
            super().parse(source, **options)
            return
        for statement in _STATEMENT.findall(source):
            try:
                self._declare_plain(statement)
            except _UnusualError:
                parser = self._narrowed(statement)
                parser.parse(statement)
                self._declarations.update(parser._declarations)
                self._int_constants.update(parser._int_constants)

    def parse_type(self, text: str) -> Any:
        if (match := _TYPE_NAME.fullmatch(text)) and (known := self._declarations.get(f"typedef {match[1]}")):
            if match[2] is None:
                return known[0]
            return model.PointerType(*known) if match[2] == "*" else model.ArrayType(known[0], None)
        return self._narrowed(text).parse_type(text)

    def _declare_plain(self, text: str) -> None:
        if match := _FUNCTION.fullmatch(text):
            result, pointer_name, name, parameters = match.groups()
            types = tuple(self._typed(x)[1] for x in parameters.split(",") if x != "void")
            key = f"typedef {pointer_name}" if pointer_name else f"function {name}"
            self._declare(key, model.FunctionPtrType(types, self._typed(result)[1], False))
        elif match := _NUMBER.fullmatch(text):
            self._add_integer_constant(*match.groups())
        elif match := _FLAGS.fullmatch(text):  # cffi does not work out their values
            name, flags, _ = self._typed(match[1])
            self._declare(f"constant {name}", flags, quals=model.Q_CONST)
        elif match := _ENUM.fullmatch(text):
            names, values = zip(*re.findall(r"(\w+) = (\w+)", match[2]), strict=True)
            enum = model.EnumType(match[1], names, tuple(int(value, 16) for value in values))
            self._int_constants.update(zip(names, enum.enumvalues, strict=True))
            self._define(enum)
        elif match := _STRUCT.fullmatch(text):
            struct, fields = self._struct(match[1]), map(self._typed, match[2].split(";")[:-1])
            self._define(struct)
            struct.fldnames, struct.fldtypes, struct.fldquals = zip(*fields, strict=True)
            struct.fldbitsize = (-1,) * len(struct.fldnames)
        elif match := _FORWARD.fullmatch(text):
            self._struct(match[1])
        elif match := _ALIAS.fullmatch(text):
            name, aliased, qualifiers = self._typed(match[1])
            self._declare(f"typedef {name}", aliased, quals=qualifiers)
        elif not text.startswith("//"):
            raise _UnusualError

    def _typed(self, text: str) -> tuple[str, Any, int]:
        """The name, type and qualifiers in a text such as `char const * data`."""
        if (match := _TYPED.fullmatch(text)) is None:
            raise _UnusualError
        const_before, is_struct, base, const_after, is_pointer, name = match.groups()
        qualifiers = model.Q_CONST if const_before or const_after else 0
        if is_struct:
            found = self._struct(base)
        elif known := self._declarations.get(f"typedef {base}"):
            found = known[0]
        else:
            found = model.void_type if base == "void" else model.PrimitiveType(base)
        return (name, model.PointerType(found, qualifiers), 0) if is_pointer else (name, found, qualifiers)

    def _struct(self, name: str) -> Any:
        if f"struct {name}" not in self._declarations:
            self._declare(f"struct {name}", model.StructType(name, None, None, None))
        return self._declarations[f"struct {name}"][0]

    def _define(self, tagged: Any) -> None:
        tagged.force_the_name(tagged.name)
        self._declare(f"{tagged.kind} {tagged.name}", tagged)
        self._declare(f"typedef {tagged.name}", tagged)

    def _narrowed(self, text: str) -> Any:
        """cffi's own parser, knowing only what a text mentions."""
        words, parser = re.findall(r"\w+", text), _CParser()
        keys = (f"{kind} {word}" for word in words for kind in ("typedef", "struct", "union", "enum"))
        parser._declarations = {key: self._declarations[key] for key in keys if key in self._declarations}
        return parser
