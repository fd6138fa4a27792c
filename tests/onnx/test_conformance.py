"""ONNX's node tests on numpy, and the field cases on both contexts. `conformance.py` runs them all on shaders."""

import collections

import pytest

from tests.onnx.conformance import SHARED, check_field_case, outcome, shared

if not (SHARED / "onnx_node_suite.py").exists():
    pytest.skip(f"the ONNX suites are not in {SHARED}", allow_module_level=True)


def test_node_suite(host):
    verdicts = collections.defaultdict(dict)
    for case in shared("onnx_node_suite").in_scope_cases():
        verdict, complaint = outcome(case, host)
        verdicts[verdict][case.name] = complaint
    assert verdicts["wrong"] == {}
    assert len(verdicts["refused"]) <= 10, verdicts["refused"]
    assert len(verdicts["disputed"]) <= 15, verdicts["disputed"]


@pytest.mark.parametrize("name", shared("field_cases").CASES)
def test_field_case(context, name):
    check_field_case(name, context)
