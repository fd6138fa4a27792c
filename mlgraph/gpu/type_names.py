"""Spares cffi a second of start-up.

To read a type's name, such as "WGPUBufferDescriptor *", cffi parses it after all 400 of the header's typedefs. A first
run needs 50 names. Parsing each after only the typedefs that it mentions gives the same types.
"""

from __future__ import annotations

import re
from typing import Any

from cffi.cparser import Parser


def read_quickly(ffi: Any) -> None:
    declarations = ffi._parser._declarations

    def parse_type(text: str) -> Any:
        keys = (
            f"{kind} {word}" for word in re.findall(r"\w+", text) for kind in ("typedef", "struct", "union", "enum")
        )
        parser = Parser()
        parser._declarations = {key: declarations[key] for key in keys if key in declarations}
        return parser.parse_type(text)

    ffi._parser.parse_type = parse_type
