"""Shaders for Metal keep NaN and infinities under fast maths. `pytest --fast-maths` runs any other test there."""

import os

import attrs
import pytest

import mlgraph
from mlgraph.device_profiles import FAMILIES
from mlgraph.self_test import values
from mlgraph.shader_compilers import ANY_DRIVER, METAL
from tests.devices import default_adapter
from tests.platforms.fast_maths import device

pytestmark = pytest.mark.integration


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


@pytest.mark.parametrize("check", values.FLOAT_CHECKS, ids=lambda check: check.name)
def test_special_values_hold(apple, check):
    assert not check.run(apple(METAL)).faults


def test_shaders_for_other_drivers_would_lose_them(apple):
    faults = values.FLOAT_CHECKS[0].run(apple(ANY_DRIVER)).faults
    assert any(fault.startswith("is_infinite: ") and "are wrong" in fault for fault in faults)
