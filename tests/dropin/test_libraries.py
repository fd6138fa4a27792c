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
    optimum-onnx==0.1.0 optimum==2.1.0 transformers==4.57.6 huggingface_hub==0.36.2 tokenizers==0.22.2
    sentence-transformers==5.7.0 nudenet==3.4.2 insightface==2.1
"""
TOLERANCES = {
    "fastembed": 1e-5,
    "piper": 1e-3,
    "sentence_transformers": 1e-5,
    "optimum_decoder": 1e-4,
    "optimum_encoder_decoder": 1e-4,
    "nudenet": 1e-4,
    "insightface": 1e-4,
}
INSTALLED = ("fastembed", "piper")


@pytest.fixture(scope="module")
def results(gpu, tmp_path_factory):
    """The folder of every program's results. Programs share processes, since importing takes most of the time."""
    folder, packages = tmp_path_factory.mktemp("results"), tmp_path_factory.mktemp("packages")
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile", "--target", packages]
    subprocess.run([*install, *APART.split()], check=True)
    for programs, path in ((INSTALLED, [ROOT]), (sorted(TOLERANCES.keys() - INSTALLED), [packages, ROOT])):
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path))}
        for runtime in ("onnxruntime", "mlgraph"):
            command = [sys.executable, "-m", libraries.__name__, runtime, folder, *programs]
            subprocess.run(command, env=environment, check=True)
    return folder


@pytest.mark.parametrize(("program", "atol"), TOLERANCES.items())
def test_a_library_gives_onnxruntimes_results(results, program, atol):
    actual, expected = (list(np.load(results / f"{x}-{program}.npz").values()) for x in ("mlgraph", "onnxruntime"))
    assert len(expected) > 1 and all(array.size for array in expected)
    print(f"{program} differs by", max(abs(a - b).max() for a, b in zip(actual, expected, strict=True)))
    assert_same(actual, expected, rtol=0, atol=atol)
