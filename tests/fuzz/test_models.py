"""A few seeds of the fuzzer of ONNX models, and that it sees the faults that it is for."""

import re

import pytest

from onnx_frontend import registry, translation
from tests.fuzz.models import cases


@pytest.mark.parametrize("seed", range(30))
def test_model_agrees_with_onnxruntime_in_shaders(gpu, seed):
    assert not (report := cases.report(seed, gpu)), report


@pytest.mark.parametrize("seed", range(30, 90))
def test_model_agrees_with_onnxruntime_in_numpy(host, seed):
    assert not (report := cases.report(seed, host)), report


@pytest.mark.parametrize(
    ("faulty", "kind"),
    [(lambda call, a, b: a + b, "a wrong result"), (lambda call, a, b: call.refuse("this"), "UnsupportedError")],
)
def test_a_planted_fault_is_found_and_shown_alone(host, monkeypatch, faulty, kind):
    monkeypatch.setitem(registry.handlers(), ("", "Mul"), [])
    translation("Mul")(faulty)
    reports = (cases.report(seed, host) for seed in range(50))
    report = next(each for each in reports if kind in each)
    assert re.findall(r"^ +v\d+[, v\d]* = (\w+)", report, re.MULTILINE) == ["Mul"], report
