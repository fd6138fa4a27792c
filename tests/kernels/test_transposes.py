"""Elementwise kernels that work in tiles or with many lanes, against numpy."""

import numpy as np
import pytest

from tests.devices import context_like
from tests.kernels.test_lines import compiled, numbers, run


@pytest.mark.parametrize(
    ("shape", "order", "dtype", "named", "profile"),
    [
        ((132, 200), (1, 0), "float32", (), "small GPU"),
        ((131, 203), (1, 0), "float16", (), "small GPU"),
        ((131, 203), (1, 0), "int8", (131, 203), "small GPU"),
        ((3, 130, 50), (0, 2, 1), "int64", (), "software"),
        ((3, 40, 9, 17), (0, 2, 3, 1), "uint8", (3,), "small GPU"),
        ((3, 9, 17, 40), (0, 3, 1, 2), "float32", (9, 17), "small GPU"),
        ((20, 30, 40), (2, 1, 0), "float16", (), "software"),
    ],
    ids=str,
)
def test_a_transposed_operand_is_read_in_tiles(gpu, shape, order, dtype, named, profile):
    context, x = context_like(profile), numbers(dtype, *shape)
    feeds = {"x": x, "other": numbers(dtype, *x.transpose(order).shape, seed=1)}
    graph = compiled(context, lambda b, x, other: other + b.transpose(x, permutation=order), feeds, named)
    np.testing.assert_array_equal(context.compute(graph, feeds)["y"], feeds["other"] + x.transpose(order), strict=True)
    assert [kernel.kind for kernel in context.kernels(graph, sizes={f"n{n}": n for n in named})] == ["transpose"]


@pytest.mark.parametrize("named", [(), (2, 33)], ids=str)
def test_a_transpose_that_is_then_flattened_is_read_in_tiles(gpu, named):
    context, feeds = context_like("small GPU"), {"x": numbers("float32", 2, 24, 33, 12)}
    graph = compiled(context, lambda b, x: x.transpose(0, 2, 3, 1).reshape(x.shape[0], -1), feeds, named)
    np.testing.assert_array_equal(context.compute(graph, feeds)["y"], feeds["x"].transpose(0, 2, 3, 1).reshape(2, -1))
    assert [kernel.kind for kernel in context.kernels(graph, sizes={f"n{n}": n for n in named})] == ["transpose"]


@pytest.mark.parametrize("dtype", ["int8", "float16"])
def test_a_large_tensor_of_a_narrow_type_with_odd_rows(gpu, dtype):
    x = numbers(dtype, 1030, 1027)
    actual = run(context_like("small GPU"), lambda b, x: x[1:, 2:] + x[:-1, :1], x=x)
    np.testing.assert_array_equal(actual, x[1:, 2:] + x[:-1, :1], strict=True)
