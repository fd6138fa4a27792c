"""Contexts that make the default adapter run what other devices would."""

import functools
import os

import attrs

import mlgraph
from mlgraph.gpu import adapter as adapters
from mlgraph.gpu import api
from mlgraph.gpu.backend import GpuBackend
from mlgraph.gpu.device import Device

# WebGPU's guaranteed limits, and no optional features.
DEFAULT_LIMITS = {
    "max-storage-buffers-per-shader-stage": 8,
    "max-storage-buffer-binding-size": 128 << 20,
    "max-buffer-size": 256 << 20,
    "max-compute-workgroup-storage-size": 16 << 10,
    "max-compute-invocations-per-workgroup": 256,
    "max-compute-workgroup-size-x": 256,
}

PROFILES = {
    "software": {"is_software": True, "cores": 4},
    "small GPU": {"is_software": False, "cores": 16},
    "large GPU": {"is_software": False, "cores": 128, "workgroup_bytes": None},
    # With shards this small, modest tensors meet the limits that huge ones meet on a real device.
    "tiny shards": {"shard_bytes": 1 << 14},
    "tiny shards, GPU": {"is_software": False, "shard_bytes": 1 << 14},
}


def default_adapter():
    return adapters.choose(adapters.all_adapters(), os.environ.get("MLGRAPH_ADAPTER"))


@functools.cache
def context_like(profile):
    changes = dict(PROFILES[profile])
    adapter = default_adapter()
    limits = adapter.limits | DEFAULT_LIMITS
    features = []
    if changes.pop("workgroup_bytes", 0) is None:
        features = sorted(api.wanted_features(adapter))
        limits["max-compute-workgroup-storage-size"] = adapter.limits["max-compute-workgroup-storage-size"]
    device = adapter.request_device_sync(required_limits=limits, required_features=features)
    target = attrs.evolve(adapters.target_of(adapter, device.limits, device.features), **changes)
    return mlgraph.MLContext(GpuBackend(Device(adapter, device.features, target, lambda: device)))
