"""A decoder's step, whose attention may write the caches itself."""

import numpy as np
import pytest

import mlgraph
from tests.devices import context_like


def step(context, dtype, heads, width, tokens, starts, also_read):
    """The result, both caches afterwards, and the kinds of kernel that ran."""
    rng, builder, batch = np.random.default_rng(0), mlgraph.MLGraphBuilder(context), len(starts)
    shapes = {"q": [batch, heads, tokens, width], "k": [batch, 2, tokens, width], "v": [batch, 2, tokens, width]}
    shapes |= dict.fromkeys(("keys", "values"), (batch, 2, max(starts) + 70, width))
    feeds = {name: rng.standard_normal(shape).astype(dtype) for name, shape in shapes.items()}
    q, k, v, keys, values = (builder.input(name, data_type=dtype, shape=shape) for name, shape in shapes.items())
    start = builder.input("start", data_type="int32", shape=[batch])
    keys = builder.ext.update(keys, k + k[..., ::-1], axis=2, start=start.reshape(-1, 1, 1, 1))
    values = builder.ext.update(values, v, axis=2, start=start.reshape(-1, 1, 1, 1))
    seen = (x[:, :, : max(starts) + tokens] for x in (keys, values))
    y = builder.ext.attention(q, *seen, window=(None, 0), query_offset=start)
    graph = builder.build({"y": y + keys[:1, :1, starts[0], None] if also_read else y})
    for name in ("keys", "values"):
        cache = context.create_tensor(data_type=dtype, shape=shapes[name], readable=True, writable=True)
        context.write_tensor(cache, feeds[name])
        feeds[name] = cache
    y = context.compute(graph, feeds | {"start": np.array(starts, np.int32)})["y"]
    return [y, *(context.read_tensor(feeds[name]) for name in ("keys", "values"))], graph


@pytest.mark.parametrize(
    ("case", "writes"),
    [
        (("float16", 8, 16, 1, [130, 7], False), 0),
        (("float32", 6, 40, 1, [0], False), 0),
        (("float32", 2, 8, 3, [62], False), 0),
        # Workgroups share out so many keys, and each writes only the rows that it reads.
        (("float16", 8, 16, 1, [1300, 64], False), 0),
        (("float32", 2, 8, 3, [1087], False), 0),
        # Other workgroups would read what one writes.
        (("float32", 2, 8, 1, [5, 9], True), 1),
        (("float32", 8, 8, 3, [5], False), 2),
        (("float32", 4, 6, 1, [5], False), 2),
        (("float32", 8, 8, 5, [1150], False), 2),
    ],
)
def test_a_step_is_right_wherever_its_caches_are_written(host, case, writes):
    context = context_like("large GPU")
    (actual, graph), (expected, _) = step(context, *case), step(host, *case)
    assert [kernel.kind for kernel in context.kernels(graph)].count("write") == writes
    for pair in zip(actual, expected, strict=True):
        np.testing.assert_allclose(*pair, atol=4e-3 if case[0] == "float16" else 1e-5)
