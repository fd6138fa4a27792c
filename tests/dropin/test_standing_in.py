"""`replace_onnxruntime`, each time in a process of its own."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import mlgraph
import onnx_frontend
from tests.dropin import libraries
from tests.onnx.models import assert_same

ROOT = Path(__file__).parents[2]

PROGRAM = """
import importlib.util, pickle, sys
import onnx_frontend
onnx_frontend.replace_onnxruntime()
onnx_frontend.replace_onnxruntime()

import onnxruntime as ort
import onnxruntime.backend
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

assert ort.InferenceSession is onnx_frontend.InferenceSession and InvalidArgument is onnx_frontend.InvalidArgument
assert tuple(map(int, ort.__version__.split("."))) >= (1, 23) and importlib.util.find_spec("onnxruntime")
assert "CPUExecutionProvider" in ort.get_available_providers() and ort.backend.supports_device("CPU")
assert not any(map(importlib.util.find_spec, ["onnxruntime.quantization", "onnxruntime.capi.build_and_package_info"]))
session = pickle.loads(pickle.dumps(ort.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])))
assert session.run(None, {"x": [[0, 0, 0, 0]]})[0].tolist() == [[0, 0, 0]]
"""


def test_imports_of_onnxruntime_give_this_runtime(linear, tmp_path):
    onnx.save(linear, tmp_path / "model.onnx")
    subprocess.run([sys.executable, "-c", PROGRAM, tmp_path / "model.onnx"], cwd=ROOT, check=True)


def test_it_is_too_late_once_onnxruntime_is_imported():
    with pytest.raises(mlgraph.InvalidStateError, match="already imported"):
        onnx_frontend.replace_onnxruntime()
    assert sys.modules["onnxruntime"] is onnxruntime


@pytest.mark.integration
@pytest.mark.parametrize(("program", "atol"), [(libraries.fastembed, 1e-5), (libraries.piper, 1e-3)])
def test_a_library_gives_onnxruntimes_results(gpu, tmp_path, program, atol):
    expected, session = program()
    assert isinstance(session, onnxruntime.InferenceSession) and len(expected) > 1
    results = tmp_path / "results.npz"
    subprocess.run([sys.executable, "-m", libraries.__name__, program.__name__, results], cwd=ROOT, check=True)
    with np.load(results) as actual:
        print("largest difference:", max(abs(a - b).max() for a, b in zip(actual.values(), expected, strict=True)))
        assert_same(list(actual.values()), expected, rtol=0, atol=atol)
