"""The axes that `varying_axes` leaves out do repeat, and it finds those that a broadcast made."""

import numpy as np
import pytest

from mlgraph.ir import build, interpreter, nodes
from mlgraph.ir.broadcasts import varying_axes, without_repeats
from mlgraph.ir.dtypes import DataType

COLUMN = nodes.Input(DataType.INT32, (4, 1), (), "column", object())
WIDE = build.apply("neg", build.broadcast(COLUMN, (3, 4, 5)))


@pytest.mark.parametrize(
    ("node", "axes"),
    [
        (build.where(build.apply("lesser", WIDE, 0), build.apply("add", WIDE, 9), WIDE), {1}),
        (build.transpose(WIDE, [1, 2, 0]), {0}),
        (build.reshape(WIDE, (3, 20)), {1}),
        (build.apply("add", WIDE, build.iota(WIDE.shape, lambda i, j, k: k // 2)), {1, 2}),
        (build.reindex(WIDE, WIDE.shape, lambda i, j, k: (i - 1, j, k), 7), {0, 1}),
        (build.scan("add", WIDE), {0, 1, 2}),
    ],
)
def test_what_does_not_vary_repeats(node, axes):
    assert varying_axes(node) == axes
    whole, part = interpreter.run([node, without_repeats(node)], {"column": np.int32([[3], [-1], [4], [2]])})
    np.testing.assert_array_equal(np.broadcast_to(part, whole.shape), whole)
