"""Contexts for tests, and the closing report of whether any shader ran."""

import os

import pytest

import mlgraph

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("MLGRAPH_CACHE", "off")  # tests of the cache give it a folder of their own
os.environ.setdefault("MLGRAPH_TUNING", "off")  # and so do those of tuned profiles
os.environ.setdefault("OMP_NUM_THREADS", "1")  # parallel workers inherit this; idle BLAS threads would spin


def pytest_addoption(parser):
    parser.addoption("--fast-maths", action="store_true", help="run shaders on a stand-in for Metal, which needs clang")


def pytest_configure(config):
    if config.getoption("--fast-maths"):
        from tests.platforms.fast_maths import device

        device.replace_every_device()


@pytest.fixture(scope="session")
def host():
    """The numpy context."""
    return mlgraph.create_context(accelerated=False)


@pytest.fixture(scope="session")
def gpu():
    """The default adapter's context. Without one, a test is skipped, except in CI, where it fails."""
    context = mlgraph.create_context()
    if not context.accelerated:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no adapter, so no shader can run")
    return context


@pytest.fixture(params=["host", "gpu"])
def context(request):
    """Each of the two in turn."""
    return request.getfixturevalue(request.param)


def pytest_unconfigure(config):
    if hasattr(config, "workerinput") or config.option.help or config.option.collectonly:
        return
    context = mlgraph.create_context()
    if context.accelerated:
        print(f"Shaders ran on {context.adapter}.")
    else:
        print(f"NO SHADER WAS TESTED: this machine has no adapter.\n{mlgraph.driver_advice()}")
