"""Which profile an adapter gets, with made-up adapters."""

import os
from types import SimpleNamespace

import pytest

import mlgraph
from mlgraph.device_profiles import FAMILIES, default_profile
from mlgraph.runtime import profile_store

TUNED = FAMILIES["amd"]._replace(cores=30, products=FAMILIES["nvidia"].products._replace(dispatch=1.25))


@pytest.mark.parametrize(
    ("vendor", "name", "kind", "expected"),
    [
        (0x10DE, "NVIDIA H100 80GB HBM3", "DiscreteGPU", ("nvidia", 132, 256)),
        (0x10DE, "NVIDIA GeForce RTX 3060 Laptop GPU", "DiscreteGPU", ("nvidia", 30, 256)),
        (0, "NVIDIA GeForce GTX 1650/PCIe/SSE2", "Unknown", ("nvidia", 20, 256)),
        (0x10DE, "NVIDIA Tegra Orin (nvgpu)", "IntegratedGPU", ("nvidia", 16, 256)),
        (0x1002, "AMD Radeon RX 6800 (RADV NAVI21)", "DiscreteGPU", ("amd", 24, 128)),
        (0x1002, "AMD Radeon RX 5700 XT", "DiscreteGPU", ("amd", 24, 128)),
        (0x1002, "Radeon RX 580 Series", "DiscreteGPU", ("amd-gcn", 32, 64)),
        (0x1002, "AMD Radeon(TM) Graphics", "IntegratedGPU", ("amd-gcn", 8, 64)),
        (0x1002, "AMD Radeon 780M Graphics", "IntegratedGPU", ("amd", 6, 128)),
        (0x8086, "Intel(R) Iris(R) Xe Graphics", "IntegratedGPU", ("intel", 6, 64)),
        (0, "Intel(R) UHD Graphics 630", "IntegratedGPU", ("intel-hd", 3, 64)),
        (0x8086, "Intel(R) Iris(R) Plus Graphics", "IntegratedGPU", ("intel-hd", 3, 64)),
        (0x8086, "Intel(R) UHD Graphics 770", "IntegratedGPU", ("intel", 6, 64)),
        (0x8086, "Intel(R) Arc(TM) A770 Graphics", "DiscreteGPU", ("intel-arc", 24, 64)),
        (0, "Apple M3 Max", "IntegratedGPU", ("apple", 32, 64)),
        (0x10005, "Apple M1 (G13G A0)", "IntegratedGPU", ("apple", 10, 64)),
        (0x5143, "Adreno (TM) 740", "IntegratedGPU", ("other", 4, 64)),
        (0x10005, "llvmpipe (LLVM 15.0.6, 256 bits)", "CPU", ("software", 4, 256)),
    ],
)
def test_families(vendor, name, kind, expected):
    assert default_profile(vendor, name, kind)[:3] == expected


def adapter(**changes):
    own = {"vendor_id": 0x1002, "name": "AMD Radeon RX 6800", "kind": "DiscreteGPU", "backend": "Vulkan"}
    return SimpleNamespace(**own | {"driver": "26.2.3", "is_software": False} | changes)


@pytest.fixture
def kept():
    profile_store.prepare_folder(path := profile_store.path_of(adapter()))
    profile_store.save(adapter(), TUNED, path)
    return path


def test_a_tuned_profile_serves_its_own_adapter_only(kept, caplog):
    assert repr(profile_store.profile_of(adapter())) == repr(TUNED)  # as the cache's keys see it
    for other in adapter(name="AMD Radeon RX 6900"), adapter(backend="D3D12"):
        assert profile_store.profile_of(other) == FAMILIES["amd"]
    assert not caplog.messages


def test_the_variables(kept, monkeypatch):
    for name, expected in {"amd": TUNED, " Intel ": FAMILIES["intel"], "": TUNED}.items():
        monkeypatch.setenv("MLGRAPH_PROFILE", name)
        assert profile_store.profile_of(adapter()) == expected
    monkeypatch.setenv("MLGRAPH_TUNING", "off")
    assert profile_store.profile_of(adapter()) == FAMILIES["amd"]
    monkeypatch.setenv("MLGRAPH_PROFILE", "voodoo")
    with pytest.raises(mlgraph.NotSupportedError, match="'voodoo', but must be one of nvidia, amd"):
        profile_store.profile_of(adapter())


def test_a_software_driver_keeps_its_own_kernels_unless_told_otherwise(kept):
    assert profile_store.profile_of(adapter(kind="CPU", is_software=True)) == FAMILIES["software"]


DAMAGE = {
    "empty": lambda text: b"",
    "cut short": lambda text: text[:200],
    "edited": lambda text: text.replace(b'"cores": 30', b'"cores": 0'),
    "not text": lambda text: b"\xff\xfe\x00\xd8",
    "a list": lambda text: b"[1]",
    "a number": lambda text: b"1",
    "too deep": lambda text: b"[" * 100_000,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_profile_is_ignored_and_that_is_said_once(kept, caplog, damage):
    kept.write_bytes(DAMAGE[damage](kept.read_bytes()))
    assert [profile_store.profile_of(adapter()) for _ in range(2)] == [FAMILIES["amd"]] * 2
    (message,) = caplog.messages
    assert f"{kept} is damaged, so it is ignored" in message
    assert profile_store.delete(adapter()) and not list(kept.parent.iterdir())


def test_an_outdated_profile_is_ignored_and_that_is_said_once(kept, caplog, monkeypatch):
    assert [profile_store.profile_of(adapter(driver="27.0")) for _ in range(2)] == [FAMILIES["amd"]] * 2
    assert profile_store.profile_of(adapter()) == TUNED
    monkeypatch.setitem(FAMILIES, "apple", FAMILIES["apple"]._replace(cores=11))
    assert profile_store.profile_of(adapter()) == FAMILIES["amd"]
    driver, version = caplog.messages
    assert "for driver 26.2.3, not 27.0" in driver and "another version of mlgraph" in version


def test_it_is_said_once_where_no_note_can_be_left(kept, caplog):
    kept.with_suffix(".ignored").mkdir()
    for _ in range(2):
        profile_store.profile_of(adapter(driver="27.0"))
    assert len(caplog.messages) == 1


def test_an_interrupted_write_leaves_the_old_file(kept, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", interrupt)
    with pytest.raises(KeyboardInterrupt):
        profile_store.save(adapter(), FAMILIES["intel"], kept)
    assert (profile_store.load(adapter()), list(kept.parent.iterdir())) == (TUNED, [kept])
