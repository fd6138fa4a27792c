"""Libraries that import onnxruntime, run unmodified on it and on its replacement."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.dropin import libraries
from tests.onnx.models import assert_same

pytestmark = pytest.mark.integration

ROOT = Path(__file__).parents[2]
# optimum-onnx needs an older transformers than other tests, and the face libraries another build of OpenCV. So these go
# in a folder of their own, and everything else that they need, PyTorch above all, is the environment's.
APART = """
    optimum-onnx==0.1.0 optimum==2.1.0 transformers==4.57.6 huggingface_hub==0.36.2 tokenizers==0.22.2 diffusers==0.35.2
    sentence-transformers==5.7.0 scikit-learn==1.9.1 joblib threadpoolctl narwhals cloudpickle
    nudenet==3.4.2 insightface==2.1
"""
TOLERANCES_APART = {
    "optimum_decoder": 1e-4,
    "optimum_encoder_decoder": 1e-4,
    "sentence_transformers": 1e-5,
    "nudenet": 1e-4,
    "insightface": 1e-3,  # it rounds each aligned face to 8 bits between the two models
}


def run_on_both(programs, folder, *path):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [*path, ROOT]))}
    for runtime in ("onnxruntime", "mlgraph"):
        subprocess.run(
            [sys.executable, "-m", libraries.__name__, runtime, folder, *programs], env=environment, check=True
        )


def assert_agree(folder, program, atol):
    actual, expected = (list(np.load(folder / f"{x}-{program}.npz").values()) for x in ("mlgraph", "onnxruntime"))
    assert len(expected) > 1 and all(array.size for array in expected)
    print(f"{program} differs by", max(abs(a - b).max() for a, b in zip(actual, expected, strict=True)))
    assert_same(actual, expected, rtol=0, atol=atol)


@pytest.mark.parametrize(("program", "atol"), [("fastembed", 1e-5), ("piper", 1e-3)])
def test_a_library_gives_onnxruntimes_results(gpu, tmp_path, program, atol):
    run_on_both([program], tmp_path)
    assert_agree(tmp_path, program, atol)


@pytest.fixture(scope="module")
def results_apart(gpu, tmp_path_factory):
    """These programs share a process, since importing takes most of their time."""
    folder, packages = tmp_path_factory.mktemp("results"), tmp_path_factory.mktemp("packages")
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile", "--target", packages]
    subprocess.run([*install, *APART.split()], check=True)
    run_on_both(TOLERANCES_APART, folder, packages)
    return folder


@pytest.mark.parametrize(("program", "atol"), TOLERANCES_APART.items())
def test_a_library_installed_apart_gives_onnxruntimes_results(results_apart, program, atol):
    assert_agree(results_apart, program, atol)
