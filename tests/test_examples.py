"""The examples print what they should."""

import runpy
import sys
from importlib import resources
from pathlib import Path

import pytest

import mlgraph

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(monkeypatch, capsys, host):
    def run(name, context, *arguments):
        monkeypatch.setattr(mlgraph, "create_context", lambda accelerated=True: context if accelerated else host)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(EXAMPLES / name, run_name="__main__")
        return capsys.readouterr().out

    return run


def test_quickstart(run, context):
    out = run("quickstart.py", context)
    assert f"Adapter: {context.adapter}" in out
    assert out.count("best classes [0, 1, 2]\n[[0.867 0.117 0.016]\n [0.107 0.787 0.107]\n [0.045 0.045 0.909]]") == 2


def test_small_cnn(run, context):
    out = run("small_cnn.py", context)
    for direction in ("horizontal", "vertical", "falling", "rising"):
        assert f"{direction} stripes look {direction}" in out
    assert ("conv2d [lines]" in out) == context.accelerated


def test_argmax_types(run, context):
    out = run("argmax_types.py", context)
    assert "a is int32 but b is int64" in out
    assert out.count(f"int64 [11, {2**53 + 3}]") == 3


@pytest.mark.integration
def test_classify_photo(run, gpu):
    samples = resources.files("skimage") / "data"
    lines = run("classify_photo.py", gpu, samples / "chelsea.png", samples / "coffee.png").splitlines()
    assert lines[1].endswith("cat") and lines[5].endswith("espresso")
