"""Each tile of the attention that GPUs with few registers get, on heads that fit neither its slices nor its threads."""

import numpy as np
import pytest

import mlgraph
from mlgraph.compiler.schedule import attention
from mlgraph.device_profiles import FAMILIES
from mlgraph.ir.guards import Guards
from mlgraph.target import Target
from tests.devices import context_like

TILES = [attention.Schedule("slices", *sizes) for sizes in FAMILIES["intel"].attention_tiles]


@pytest.mark.parametrize(("tile", "depth", "width"), list(zip(TILES, (22, 52, 7, 160), (40, 3, 82, 160), strict=True)))
def test_against_numpy(gpu, monkeypatch, tile, depth, width):
    monkeypatch.setattr(attention, "choose", lambda *_: tile)
    shapes = {"q": (1, 2, tile.queries + 3, depth), "k": (1, 2, 2 * tile.keys + 5, depth)}
    shapes["v"] = (*shapes["k"][:3], width)
    random = np.random.default_rng(0)
    q, k, v = arrays = [random.standard_normal(shape, np.float32) for shape in shapes.values()]
    b = mlgraph.MLGraphBuilder(context := context_like("lean GPU"))
    graph = b.build(
        {"y": b.ext.attention(*(b.input(name, data_type="float32", shape=x) for name, x in shapes.items()))}
    )
    assert [x.kind for x in context.kernels(graph)] == [f"attention {tile.queries}x{tile.keys}"]
    weights = np.exp(q.astype("f8") @ k.mT / depth**0.5)
    actual = context.compute(graph, dict(zip(shapes, arrays, strict=True)))["y"]
    np.testing.assert_allclose(actual, weights / weights.sum(-1, keepdims=True) @ v, atol=2e-5)


@pytest.mark.parametrize("family", [name for name, profile in FAMILIES.items() if profile.slices_attention])
def test_every_head_is_fused_within_the_default_limits(family):
    target = Target(FAMILIES[family])
    for size in range(1, 161):
        problem = attention.Problem(8, 100, 100, size, size, is_float16=False)
        assert attention.is_worth_fusing(problem, target, Guards())
        for tile in attention.candidates(problem, target)[:-1]:
            slices = tile.slices(size, size)
            assert 16 * slices.memory_quads <= target.workgroup_bytes and slices.keys % 2 == 0
