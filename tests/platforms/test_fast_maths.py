"""Shaders for Metal keep NaN and infinities under fast maths. `pytest --fast-maths` runs any other test there."""

import os

import attrs
import numpy as np
import pytest

import mlgraph
from mlgraph.device_profiles import FAMILIES
from mlgraph.self_test import Check, values
from mlgraph.shader_compilers import ANY_DRIVER, METAL
from tests.devices import default_adapter
from tests.platforms.fast_maths import device


@pytest.fixture
def apple(gpu):
    """Gives a context on the stand-in, whose shaders are written for some compiler."""
    if device.CLANG is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no clang 18 or later")

    def context(compiler):
        backend = device.backend_like(default_adapter(), compiler)
        backend.target = attrs.evolve(backend.target, profile=FAMILIES["apple"])
        return mlgraph.MLContext(backend)

    return context


@pytest.mark.integration
@pytest.mark.parametrize("check", values.FLOAT_CHECKS, ids=lambda check: check.name)
def test_special_values_hold(apple, check):
    assert not check.run(apple(METAL)).faults


def test_shaders_for_other_drivers_would_lose_them(apple):
    check = Check("log", lambda b, x: {"log": b.log(x)}, lambda: [np.float32([0, np.inf, -1, np.nan])])
    assert not check.run(apple(METAL)).faults
    assert "are wrong" in check.run(apple(ANY_DRIVER)).faults[0]
