"""An operand used where values are needed."""

import numpy as np
import pytest

import mlgraph


@pytest.mark.parametrize("read", [np.asarray, np.array, np.mean, lambda x: np.stack([x, x]), lambda x: np.array([x])])
def test_numpy_is_told_how_to_get_an_operands_values(host, read):
    x = mlgraph.MLGraphBuilder(host).input("x", data_type="float32", shape=[2])
    with pytest.raises(TypeError, match=r"float32\[2\]\) has no values until its graph runs.*context\.compute"):
        read(x)
