"""Which adapters are one GPU, which compiler each has, and where DXC is found, on made-up machines."""

import struct
import sys
from types import SimpleNamespace

import pytest

from mlgraph import NotSupportedError, devices
from mlgraph.runtime import adapters, webgpu
from mlgraph.runtime.webgpu import dxc
from mlgraph.runtime.webgpu.adapter import Adapter
from mlgraph.runtime.webgpu.wgpu import Wgpu

NVIDIA, AMD, INTEL, MICROSOFT, MESA = 0x10DE, 0x1002, 0x8086, 0x1414, 0x10005


def adapter(name, vendor, model, backend, kind="DiscreteGPU", driver="1.0", dxc=None):
    made = Adapter.__new__(Adapter)
    made.name, made.vendor_id, made.backend, made.kind, made.driver = name, vendor, backend, kind, driver
    made.hardware, made.api = (vendor, model, backend), SimpleNamespace(name="wgpu", dxc=dxc)
    return made


@pytest.fixture
def listed(monkeypatch):
    def machine(*shown):
        monkeypatch.setattr(webgpu, "implementation", lambda name: None)
        monkeypatch.setattr(adapters, "_has_dawn", lambda: False)
        monkeypatch.setattr(
            adapters, "adapters_of", lambda api, opengl: [x for x in shown if (x.backend == "OpenGL") == opengl]
        )
        return list(adapters.all_adapters())

    return machine


def indices(listed):
    return [f"{x.index} {x.name} {x.backend}" for x in listed]


def test_a_windows_laptop_has_two_gpus(listed):
    both = [("Iris", INTEL, 7, x, "IntegratedGPU") for x in ("Vulkan", "D3D12")]
    both += [("RTX", NVIDIA, 9, x) for x in ("Vulkan", "D3D12")]
    others = ("Basic", MICROSOFT, 1, "D3D12", "CPU"), ("Iris GL", INTEL, 0, "OpenGL", "IntegratedGPU")
    found = listed(*(adapter(*x) for x in (*both, *others)))
    assert indices(found) == [
        *("0 RTX Vulkan", "0 RTX D3D12", "1 Iris Vulkan", "1 Iris D3D12", "1 Iris GL OpenGL", "2 Basic D3D12")
    ]
    wanted = None, 1, "1", "d3d12", "1:D3D12", "1: opengl", "iris", 2
    assert [found.index(adapters.choose(found, x)) for x in wanted] == [0, 2, 2, 1, 3, 4, 2, 5]
    assert [adapters.choose(found, x) for x in (3, -1, "0:opengl", "4090")] == [None] * 4


def test_equal_gpus_stay_apart(listed):
    found = listed(*(adapter("RTX", NVIDIA, 9, x) for x in ("Vulkan", "Vulkan", "D3D12", "D3D12")))
    assert [x.index for x in found] == [0, 1, 0, 1]


def test_two_drivers_of_one_gpu_are_one_device(listed):
    found = listed(*(adapter("Radeon", AMD, 9, "Vulkan", driver=x) for x in ("25.0.7", "2.0.341")))
    assert [x.index for x in found] == [0, 0]


def test_opengl_joins_the_gpu_that_it_names_or_stands_alone(listed):
    gpus = adapter("RTX 3060", NVIDIA, 1, "Vulkan"), adapter("RTX 4090", NVIDIA, 2, "Vulkan")
    assert listed(*gpus, adapter("RTX 4090/PCIe", NVIDIA, 0, "OpenGL", "Unknown"))[-1].index == 1
    assert listed(*gpus, adapter("HD 3000", INTEL, 0, "OpenGL", "IntegratedGPU"))[-1].index == 2
    assert [x.index for x in listed(*(adapter("llvmpipe", MESA, 0, x, "CPU") for x in ("Vulkan", "OpenGL")))] == [0, 1]


@pytest.mark.parametrize(
    ("system", "made", "expected"),
    [
        ("win32", adapter("RTX", NVIDIA, 1, "D3D12"), ("FXC", False)),
        ("win32", adapter("RTX", NVIDIA, 1, "D3D12", dxc="dxcompiler.dll"), ("DXC", False)),
        ("win32", adapter("RTX", NVIDIA, 1, "Vulkan", dxc="dxcompiler.dll"), ("driver", True)),
        ("linux", adapter("Radeon", AMD, 1, "Vulkan"), ("driver", False)),
        ("darwin", adapter("Apple M2", 0, 0, "Metal"), ("Metal", False)),
        ("darwin", adapter("Apple M2", 0x106B, 0, "Vulkan"), ("Metal", False)),
    ],
)
def test_the_compiler(monkeypatch, system, made, expected):
    monkeypatch.setattr(adapters, "sys", SimpleNamespace(platform=system))
    compiler = adapters.shader_compiler(made)
    assert (compiler.name, compiler.rounds_halves) == expected


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Writes the start of a DLL's version record into a folder, on a machine with no other copy."""
    for name in ("MLGRAPH_DXC", "VULKAN_SDK", "PROGRAMFILES(X86)"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", ".")
    monkeypatch.setattr(dxc, "_PACKAGES", {})
    monkeypatch.chdir(tmp_path)

    def write(folder, major=1, minor=8, release=2502):
        (path := tmp_path / folder / dxc.FILE).parent.mkdir(parents=True, exist_ok=True)
        numbers = struct.pack("<4I", 0xFEEF04BD, 0x10000, major << 16 | minor, release << 16 | 11)
        path.write_bytes(b"MZ" + "VS_VERSION_INFO\0\0".encode("utf-16-le") + numbers)
        return path

    return write


def test_dxc_is_found_where_it_is_usually_put_but_not_in_the_current_folder(install, tmp_path, monkeypatch):
    install(".")
    assert dxc.find() is None
    monkeypatch.setenv("PROGRAMFILES(X86)", str(tmp_path))
    processor = "arm64" if "ARM64" in sys.version else "x64"
    install(f"Windows Kits/10/bin/10.0.22621.0/{processor}", 1, 6, 2112)
    assert dxc.find() is None
    assert install(f"Windows Kits/10/bin/10.0.26100.0/{processor}") == dxc.find()
    monkeypatch.setenv("VULKAN_SDK", str(tmp_path / "sdk"))
    assert install("sdk/Bin", 1, 9, 0) == dxc.find()
    monkeypatch.setenv("PATH", str(tmp_path / "my tools é"))
    assert install("my tools é") == dxc.find()


def test_the_variable_names_a_copy_or_none(install, tmp_path, monkeypatch):
    path = install("new")
    for setting, expected in (path, path), ("new", path), (f'"{path}"', path), ("off", None):
        monkeypatch.setenv("MLGRAPH_DXC", str(setting))
        assert dxc.find() == expected
    (tmp_path / "text").write_text("hello")
    for setting, fault in (install("old", 1, 7, 2308), "1.7.2308, older"), ("none", "be read"), ("text", "not a DLL"):
        monkeypatch.setenv("MLGRAPH_DXC", str(setting))
        with pytest.raises(NotSupportedError, match=f"MLGRAPH_DXC names .*{fault}"):
            dxc.find()


@pytest.mark.parametrize(
    ("with_dxc", "with_fxc", "is_used"),
    [([1, 2], [3, 4], True), ([], [3], False), ([1], [3, 4], False), ([1], [3], True)],
)
def test_dxc_is_used_unless_it_hides_a_gpu(install, monkeypatch, with_dxc, with_fxc, is_used):
    monkeypatch.setenv("MLGRAPH_DXC", str(path := install("new")))
    api = Wgpu.__new__(Wgpu)
    api.c = SimpleNamespace(AdapterRelease=(released := []).append)
    api._adapters_of = lambda backend, dxc=None: with_dxc if dxc else with_fxc
    assert (handles := api._direct3d_adapters(), api.dxc) == ((with_dxc, path) if is_used else (with_fxc, None))
    assert not set(handles) & set(released)


def test_an_index_keeps_the_interface_that_the_environment_names(listed, monkeypatch):
    listed(*(adapter("RTX", NVIDIA, model, x) for x in ("Vulkan", "D3D12") for model in (1, 2)))
    monkeypatch.setattr(devices.DeviceBackend, "opening", lambda chosen: (chosen.index, chosen.backend))
    monkeypatch.setenv("MLGRAPH_ADAPTER", "d3d12")
    chosen = [devices.accelerated_backend(None, wanted, "default") for wanted in (None, 0, 1, "0:vulkan")]
    assert chosen == [(0, "D3D12"), (0, "D3D12"), (1, "Vulkan"), (0, "Vulkan")]
