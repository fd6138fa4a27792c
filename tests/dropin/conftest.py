import numpy as np
import pytest

from tests.onnx.models import floats, graph, node, value, wrapped


@pytest.fixture
def linear():
    """y = x @ floats(4, 3), for any number of rows."""
    inputs, outputs = [value("x", np.float32, ["batch", 4])], [value("y", np.float32, ["batch", 3])]
    return wrapped(graph([node("MatMul", "x w", "y")], inputs, outputs, {"w": floats(4, 3)}))
