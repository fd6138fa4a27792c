"""A stand-in for Metal: a device whose shaders are built by clang with fast maths, and run on the CPU.

Apple's compiler is another build of LLVM, with the same leave to assume that no float is NaN or infinite. As on Metal,
nothing guards an array or clears workgroup memory. Here an index outside an array is an error.
"""

import ctypes
import functools
import hashlib
import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import attrs
import numpy as np
import pytest

from mlgraph.runtime.backend import DeviceBackend
from mlgraph.runtime.webgpu.device import Pass, Pipeline
from mlgraph.runtime.webgpu.errors import DeviceError
from mlgraph.runtime.webgpu.resources import Keeper
from mlgraph.shader_compilers import METAL
from tests.devices import default_adapter
from tests.platforms.fast_maths.translation import threads_of, to_cpp

HERE = Path(__file__).parent
# From version 18, LLVM carries what it assumes of a float over to its bits.
CLANG = next(filter(None, map(shutil.which, [f"clang++-{version}" for version in range(30, 17, -1)])), None)
# A GPU multiplies by a reciprocal as it is. The CPU would refine the quotient, which makes an infinite one NaN.
FAST_MATHS = ("-ffast-math", "-mrecip=sqrt,vec-sqrt,!div,!vec-div")

_serials = itertools.count(1)
_folder = functools.cache(tempfile.TemporaryDirectory)


@functools.cache
def _library(source, *flags):
    path = Path(_folder().name, hashlib.sha256(repr((source, flags)).encode()).hexdigest())
    options = "-std=c++20 -O2 -march=native -fwrapv -fno-vectorize -fno-slp-vectorize -fPIC -shared -nostdlib -w"
    command = [CLANG, *options.split(), *flags, f"-I{HERE}", "-o", path, "-xc++", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    if done.returncode:
        raise DeviceError(done.stderr[:2000])
    return path


@functools.cache
def _dispatch():
    function = ctypes.CDLL(_library((HERE / "dispatch.cpp").read_text()), os.RTLD_GLOBAL).dispatch
    function.restype = ctypes.c_char_p
    return function


class _Object:
    """The runtime refers to each weakly, and passes on its `argument`."""

    def __init__(self, **fields):
        self.__dict__.update(fields)


class ClangDevice:
    """What the runtime asks of a `Device`. All work is done at once."""

    api = SimpleNamespace(encodes_when_finished=False)
    abilities = SimpleNamespace(features=frozenset())

    def __init__(self):
        self._dispatch = _dispatch()

    def buffer(self, size, usage):
        data = np.zeros(size + 16, np.uint8)
        return _Object(data=data[-data.ctypes.data % 16 :][:size], size=size, usage=int(usage), serial=next(_serials))

    def pipeline(self, source, writes):
        shader = ctypes.CDLL(_library(to_cpp(source), *FAST_MATHS)), threads_of(source), "Barrier(" in source
        return Pipeline(_Object(argument=shader), None)

    def bind_group(self, layout, uniform, parameter_bytes, buffers):
        return _Object(argument=(uniform.data, [buffer.data for buffer in buffers]))

    def upload(self, buffer, offset, data):
        buffer.data[offset : offset + data.size] = data

    def submit(self, work):
        for item in work:
            (self._dispatch_all if isinstance(item, Pass) else self._copy)(*item)
        work.clear()

    def _dispatch_all(self, commands, bind_groups):
        for (library, threads, has_barriers), position, offset, workgroups in commands:
            uniform, arrays = bind_groups[position]
            addresses, sizes = np.uintp([x.ctypes.data for x in arrays]), np.uint32([x.size for x in arrays])
            library.bind(uniform[offset._obj.value :].ctypes, addresses.ctypes, sizes.ctypes)
            if fault := self._dispatch(library.run_thread, library.begin, workgroups, threads, has_barriers):
                raise DeviceError(fault.decode())

    def _copy(self, source, start, target, offset, nbytes):
        self.upload(target, offset, source.data[start : start + nbytes])

    def request_map(self, buffer, size):
        pass

    def mapped(self, buffer, size, mapping):
        return buffer.data[:size]

    def unmap(self, buffer):
        pass


def backend_like(adapter, compiler=METAL):
    """A backend with an adapter's profile and limits, but none of its optional features."""
    abilities = adapter.abilities._replace(features=frozenset(), workgroup_threads=METAL.most_threads)
    backend = DeviceBackend(adapter, abilities, Keeper(), functools.cache(ClangDevice))
    backend.description = f"{Path(CLANG).name} -ffast-math"
    backend.target = attrs.evolve(backend.target, shader_compiler=compiler, is_robust=False, max_iterations=1 << 31)
    return backend


def replace_every_device():
    if CLANG is None:
        raise pytest.UsageError("--fast-maths needs clang 18 or later, such as Debian's clang-19")
    DeviceBackend.opening = staticmethod(backend_like)
    DeviceBackend.given = staticmethod(lambda _: backend_like(default_adapter()))
