"""Our declarations of the C interface agree with the headers that wgpu and Dawn carry."""

import ctypes

import pytest

from mlgraph.runtime import webgpu
from mlgraph.runtime.webgpu import header, wgpu

WGPU_ONLY = ("InstanceExtras", "NativeLimits")


@pytest.fixture(params=["wgpu", pytest.param("dawn", marks=pytest.mark.integration)])
def api(request):
    return webgpu.implementation(request.param)


def test_structures(api):
    ffi = api.python_layer().ffi
    for name, ours in header.STRUCTS.items():
        if api.name == "wgpu" or name not in WGPU_ONLY:
            assert ctypes.sizeof(ours) == ffi.sizeof(f"WGPU{name}"), name
            theirs = dict(ffi.typeof(f"WGPU{name}").fields)
            for field, kind in ours._fields_:
                if not field.startswith("_"):
                    expected = theirs[field].offset, ffi.sizeof(theirs[field].type)
                    assert (getattr(ours, field).offset, ctypes.sizeof(kind)) == expected, (name, field)


def test_functions(api):
    layer = api.python_layer()
    for name, types in (header.FUNCTIONS | (wgpu.FUNCTIONS if api.name == "wgpu" else {})).items():
        theirs = layer.ffi.typeof(getattr(layer.lib, f"wgpu{name}"))
        expected = [None if x.kind == "void" else layer.ffi.sizeof(x) for x in (theirs.result, *theirs.args)]
        assert [x and ctypes.sizeof(x) for x in types] == expected, name


def test_constants(api):
    constants = header.CONSTANTS | {name: x for name, x in wgpu.CONSTANTS.items() if api.name == "wgpu"}
    for kind, names in (
        ("AdapterType", header.ADAPTER_TYPES),
        ("BackendType", header.BACKEND_TYPES),
        ("ErrorType", header.ERROR_TYPES),
    ):
        constants |= {f"{kind}_{name}": code for code, name in names.items()}
    constants |= {f"BufferUsage_{usage.name.title().replace('_', '')}": usage.value for usage in header.Usage}
    layer = api.python_layer()
    for name, ours in constants.items():
        if name.startswith("InstanceBackend"):  # cffi does not work out the values of flags that are shifts
            from wgpu.backends.wgpu_native._mappings import native_flags

            assert ours == native_flags[name.replace("_", ".")]
        else:
            assert ours == getattr(layer.lib, f"WGPU{name}"), name
