"""Finds DXC, Direct3D's newer shader compiler. Windows itself has only FXC, which is many times slower."""

from __future__ import annotations

import importlib.util
import logging
import os
import re
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

from mlgraph import settings
from mlgraph.errors import NotSupportedError

FILE = "dxcompiler.dll"
# wgpu needs this release, the first to sign shaders by itself.
LEAST_VERSION = (1, 8, 2502)
# Packages that carry a copy, or tell users to put one inside them, and the folder where it is.
_PACKAGES = {"wgpu": "resources", "onnxruntime_ep_webgpu": "", "onnxruntime": "capi"}
# A DLL's version follows this key, then padding, a signature and the format's own version.
_VERSION = re.compile(re.escape("VS_VERSION_INFO".encode("utf-16-le")) + rb"\0{2,5}\xbd\x04\xef\xfe.{4}(.{8})", re.S)


def find() -> Path | None:
    """The first copy that is new enough. MLGRAPH_DXC names the file or its folder, or is `off`."""
    if settings.is_off("MLGRAPH_DXC"):
        return None
    if (named := settings.named_path("MLGRAPH_DXC")) is None:
        return next((path for folder in _folders() if not _fault(path := folder / FILE)), None)
    if fault := _fault(named := named / FILE if named.is_dir() else named):
        raise NotSupportedError(f"MLGRAPH_DXC names {named}, which {fault}")
    return named


def _folders() -> Iterator[Path]:
    """Never the current one, whose files may be anyone's."""
    yield from (Path(sys.prefix), Path(sys.executable).parent)
    for package, inside in _PACKAGES.items():
        if package in sys.modules:  # perhaps our stand-in for it
            locations = getattr(sys.modules[package], "__path__", None)
        else:
            locations = (spec := importlib.util.find_spec(package)) and spec.submodule_search_locations
        yield from (Path(location, inside) for location in locations or ())
    listed = [Path(entry.strip('"')) for entry in os.get_exec_path()] + [Path(os.environ.get("VULKAN_SDK", ""), "Bin")]
    yield from (folder for folder in listed if folder.is_absolute())
    if (kits := Path(os.environ.get("PROGRAMFILES(X86)", ""), "Windows Kits", "10", "bin")).is_absolute():
        yield from sorted(kits.glob(f"10.*/{'arm64' if 'ARM64' in sys.version else 'x64'}"), reverse=True)


def _fault(path: Path) -> str | None:
    """Why a file cannot serve, if it cannot. It is read, not loaded, so none of its code runs."""
    try:
        found = _VERSION.search(path.read_bytes())
    except (OSError, ValueError) as error:
        return f"cannot be read ({getattr(error, 'strerror', error)})"
    if not found:
        return "is not a DLL with a version"
    minor, major, _, release = struct.unpack("<4H", found[1])
    if (major, minor, release) >= LEAST_VERSION:
        return None
    fault = f"is version {major}.{minor}.{release}, older than {'.'.join(map(str, LEAST_VERSION))}"
    logging.getLogger("mlgraph").debug("%s %s", path, fault)
    return fault
