"""Contexts that make the default adapter run what other devices would."""

import functools
import os

import attrs
import pytest

import mlgraph
from mlgraph.device_profiles import FAMILIES
from mlgraph.runtime import adapters, webgpu
from mlgraph.runtime.backend import DeviceBackend
from mlgraph.runtime.webgpu.adapter import adapters_of
from mlgraph.target import Target

# WebGPU's guaranteed limits.
DEFAULT_LIMITS = {
    "max-storage-buffers-per-shader-stage": 8,
    "max-storage-buffer-binding-size": 128 << 20,
    "max-buffer-size": 256 << 20,
    "max-compute-workgroup-storage-size": 16 << 10,
    "max-compute-invocations-per-workgroup": 256,
    "max-compute-workgroup-size-x": 256,
}

PROFILES = {
    "software": {"profile": FAMILIES["software"]},
    "small GPU": {"profile": Target().profile},
    "large GPU": {"profile": FAMILIES["nvidia"]._replace(cores=128)},
    "lean GPU": {"profile": FAMILIES["intel"]},
    # With shards this small, modest tensors meet the limits that huge ones meet on a real device.
    "tiny shards": {"profile": FAMILIES["software"], "shard_bytes": 1 << 14},
    "tiny shards, GPU": {"profile": FAMILIES["nvidia"]._replace(cores=4), "shard_bytes": 1 << 14},
}


def default_adapter():
    return adapters.choose(adapters.all_adapters(), os.environ.get("MLGRAPH_ADAPTER"))


@functools.cache
def context_like(profile):
    """Only the large GPU has more than the guaranteed limits, or any optional feature."""
    adapter = default_adapter()
    if profile == "large GPU":
        backend = DeviceBackend.opening(adapter)
    else:
        python = adapter.as_python()
        backend = DeviceBackend.given(python.request_device_sync(required_limits=python.limits | DEFAULT_LIMITS))
    backend.target = attrs.evolve(backend.target, **PROFILES[profile])
    backend._allocator.shard_bytes = backend.target.shard_bytes
    return mlgraph.MLContext(backend)


@functools.cache
def on_matrix_units(subgroups_vary=False):
    """A context on Dawn. With `subgroups_vary`, it is told that its subgroups may be twice their size, as on AMD."""
    pytest.importorskip("wgpudawn")
    having = [
        x for x in adapters_of(webgpu.implementation("dawn"), opengl=False) if adapters.matrix_unit(x, x.abilities)
    ]
    if not having:
        pytest.skip("no adapter has matrix units; lavapipe has them from version 26")
    backend = DeviceBackend.opening(min(having, key=lambda adapter: adapter.is_software))
    least, most = backend.target.subgroup_sizes
    sizes = least, max(most, 2 * least) if subgroups_vary else most
    backend.target = attrs.evolve(backend.target, subgroup_sizes=sizes, **PROFILES["large GPU"])
    return mlgraph.MLContext(backend)
