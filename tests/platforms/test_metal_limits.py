"""Shaders keep within the limits that Metal has beyond WebGPU's."""

from types import SimpleNamespace

from mlgraph.compiler.wgsl import shader
from mlgraph.runtime import adapters
from tests.devices import context_like, default_adapter
from tests.kernels.cases import built, check


def test_a_workgroup_has_at_most_256_threads(gpu, monkeypatch):
    adapter = default_adapter()
    monkeypatch.setattr(adapters, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(adapter, "backend", "Metal")
    assert adapters.target_of(adapter, adapter.abilities._replace(workgroup_threads=1024)).workgroup_threads == 256


def many_sums(b, x):
    def advance(state, _):
        for _ in range(3):
            state = state - b.reduce_mean(state, keep_dimensions=True) * 0.01
        return state

    return b.ext.repeat(x, 3, advance)


def test_too_many_variables_in_workgroup_memory_become_one(gpu, host, monkeypatch):
    monkeypatch.setattr(shader, "_MAX_WORKGROUP_VARIABLES", 2)
    case, context = (many_sums, "float32", {"x": [40]}), context_like("large GPU")
    builder, outputs, _, _ = built(context, case)
    (wgsl,) = (kernel.wgsl for kernel in context.kernels(builder.build(outputs)) if kernel.kind in ("loop", "step"))
    assert "struct Arrays" in wgsl and wgsl.count("var<workgroup>") == 1
    check(host, context, case)
