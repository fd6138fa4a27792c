"""The cases in spec/cases and those of the web-platform-tests, and the runner's own judgement."""

import json
import math

import numpy as np
import pytest

from mlgraph import MLGraphBuilder
from mlgraph.ops.declare import OPERATORS
from spec import runner
from spec.checks import check_conformance
from spec.pages import ROOT
from spec.values import distance
from tests.suites import SUITES

OWN = ROOT / "spec" / "cases"
WPT = SUITES / "wpt"
ABSENT = pytest.param(None, marks=pytest.mark.skip(reason=f"the web-platform-tests' data is not in {WPT}"))


def each_file(folder):
    return pytest.mark.parametrize("path", runner.case_files(folder) or [ABSENT], ids=lambda path: path and path.stem)


def assert_passes(context, path):
    results = runner.run_file(context, path)
    assert results["passed"]
    assert not results["failed"], "\n".join(results["failed"])


def test_every_operator_has_cases_of_our_own():
    assert len(OPERATORS) == 95
    assert {path.stem for path in runner.case_files(OWN)} == OPERATORS.keys()


def test_every_operator_has_a_docstring():
    assert [name for name in OPERATORS if not getattr(MLGraphBuilder, name).__doc__] == []


@each_file(OWN)
def test_own_cases(host, path):
    """Shaders meet the same samplers in test_properties, at harder sizes."""
    assert_passes(host, path)


@each_file(WPT)
def test_wpt_in_numpy(host, path):
    assert_passes(host, path)


@each_file(WPT / "conformance")
def test_wpt_in_shaders(gpu, path):
    assert_passes(gpu, path)


@pytest.mark.parametrize(
    ("data_type", "actual", "expected", "metric", "error"),
    [
        ("float32", [1, 0.0, math.nan, math.inf], [1, -0.0, math.nan, math.inf], "ULP", 0),
        ("float32", [1 + 2**-22], [1], "ULP", 2),
        ("float32", [2**-149], [-(2**-149)], "ULP", 2),
        ("float32", [math.inf], [np.finfo(np.float32).max], "ULP", 1),
        ("float32", [math.nan], [1], "ULP", math.inf),
        ("float32", [1], [math.nan], "ATOL", math.inf),
        ("float32", [1, 2.5], [1.25, 2], "ATOL", 0.5),
        ("float16", [2**-24], [-(2**-24)], "ULP", 2**15),
        ("uint64", [2**64 - 4], [2**64 - 1], "ULP", 3),
    ],
)
def test_distances(data_type, actual, expected, metric, error):
    assert distance(np.array(actual, data_type), np.array(expected, data_type), metric) == error


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_the_runner_reports_failures(tmp_path, capsys, jobs):
    right = json.loads((OWN / "abs.json").read_text())[0]
    wrong = right | {"name": "wrong value", "expected": {"output0": right["expected"]["output0"] | {"data": -1}}}
    operand = {"input": {"operand": {"dataType": "float32", "shape": [2]}}}
    lenient = {"name": "no error", "calls": [{"method": "abs", "arguments": [operand], "error": "TypeError"}]}
    (tmp_path / "abs.json").write_text(json.dumps([right, wrong, lenient, wrong | {"outdated": "so it is skipped"}]))
    (tmp_path / "cut.json").write_text("[{")
    (tmp_path / "fine.json").write_text(json.dumps([right]), encoding="utf-8-sig")
    (tmp_path / "settings.json").write_text("{}")
    assert runner.main([str(tmp_path), "--host", "--summary", "--jobs", jobs]) == 1
    printed = capsys.readouterr().out
    assert ["total", "2", "4", "0", "1"] in [line.split() for line in printed.splitlines()]
    assert "FAILED abs: wrong value: output0 is off by" in printed
    assert "FAILED abs: no error: raised no TypeError" in printed
    assert "FAILED cut: the file cannot be read: Expecting" in printed
    assert "FAILED settings: the file cannot be read: it must be a list of cases" in printed
    assert "fine" not in printed


def test_a_case_with_constants_also_runs_with_them_as_inputs(host, monkeypatch):
    case = next(case for case in json.loads((OWN / "add.json").read_text()) if case["inputs"]["b"]["constant"])
    fed, compute = [], host.compute
    monkeypatch.setattr(host, "compute", lambda graph, feeds: fed.append(list(feeds)) or compute(graph, feeds))
    check_conformance(host, case)
    assert fed == [["a"], ["a", "b"]]
