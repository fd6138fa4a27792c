"""float16 products on Dawn's subgroup matrices. A process has one implementation of WebGPU, so this takes another."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import mlgraph
from tests.devices import context_like
from tests.kernels.test_against_interpreter import check

if not context_like("large GPU")._backend.target.matrix_side:
    raise SystemExit(77)
check(mlgraph.create_context(accelerated=False), "large GPU", "products_float16")
"""


@pytest.mark.integration
def test_products_on_matrix_units_agree_with_the_interpreter(gpu, pytestconfig):
    environment = os.environ | {"MLGRAPH_WEBGPU": "dawn"}
    done = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, cwd=pytestconfig.rootpath)
    if done.returncode == 77:
        pytest.skip("the adapter has no matrix units; lavapipe has them from version 26")
    assert done.returncode == 0
