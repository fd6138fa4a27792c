"""Which implementation of WebGPU a GPU gets, with made-up adapters."""

import logging
from types import SimpleNamespace

import pytest

from mlgraph.runtime import adapters, webgpu

NVIDIA, AMD, INTEL = 0x10DE, 0x1002, 0x8086
ABILITIES = SimpleNamespace(features=frozenset({"matrices", "float16", "subgroups"}))


@pytest.fixture
def machine(monkeypatch):
    """Takes each GPU's vendor and matrix units, and gives the adapters that a context would choose from."""
    monkeypatch.delenv("MLGRAPH_WEBGPU", raising=False)

    def listed(*gpus, has_dawn=True, load=lambda name: None):
        def implementation(name):
            load(name)
            return SimpleNamespace(name=name, matrix_units=lambda handle: gpus[handle][1] if name == "dawn" else [])

        def adapters_of(api, *, opengl):
            common = {"api": api, "kind": "DiscreteGPU", "backend": "Vulkan", "is_software": False}
            common |= {"name": "GPU", "driver": "1.0"}
            return [
                SimpleNamespace(handle=k, vendor_id=vendor, hardware=(vendor, 1), abilities=ABILITIES, **common)
                for k, (vendor, _) in enumerate(() if opengl else gpus)
            ]

        monkeypatch.setattr(webgpu, "implementation", implementation)
        monkeypatch.setattr(adapters, "adapters_of", adapters_of)
        monkeypatch.setattr(adapters, "_has_dawn", lambda: has_dawn)
        return list(adapters.all_adapters())

    return listed


def chosen(listed):
    return [(adapter.handle, adapter.api.name) for adapter in listed]


def test_dawn_takes_each_gpu_with_usable_matrix_units_and_indices_stay_put(machine):
    gpus = (INTEL, []), (NVIDIA, [(16, 32, 32)]), (NVIDIA, [(16, 32, 32)]), (AMD, [(16, 32, 64)]), (AMD, [])
    assert chosen(machine(*gpus)) == list(enumerate(["wgpu", "dawn", "dawn", "dawn", "wgpu"]))


def test_the_variable_overrides(machine, monkeypatch):
    for name in webgpu.NAMES:
        monkeypatch.setenv("MLGRAPH_WEBGPU", name)
        assert chosen(machine((NVIDIA, [(16, 32, 32)]), (AMD, []))) == [(0, name), (1, name)]


def test_the_extra_is_advised_only_where_it_is_absent_and_may_help(machine):
    gpus = (NVIDIA, [(16, 32, 32)]), (INTEL, [])
    assert list(map(adapters.would_gain_from_dawn, machine(*gpus, has_dawn=False))) == [True, False]
    assert not any(map(adapters.would_gain_from_dawn, machine(*gpus)))


def test_a_broken_dawn_leaves_wgpu_and_says_so(machine, caplog):
    def load(name):
        if name == "dawn":
            raise ImportError("no such symbol")

    with caplog.at_level(logging.WARNING, "mlgraph"):
        assert chosen(machine((NVIDIA, [(16, 32, 32)]), load=load)) == [(0, "wgpu")]
    assert "no such symbol" in caplog.text
