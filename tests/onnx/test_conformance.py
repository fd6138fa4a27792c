"""ONNX's node tests on numpy, and the field cases on both contexts. `conformance.py` runs them all on shaders."""

import pytest

from tests.onnx.conformance import REFUSED, SUITES, WRONG, check_field_case, node_outcome, suite

if not (SUITES / "onnx_node_suite.py").exists():
    pytest.skip(f"the ONNX suites are not in {SUITES}", allow_module_level=True)


def test_node_suite(host):
    outcomes = [node_outcome(case, host) for case in suite("onnx_node_suite").in_scope_cases()]
    assert [x for x in outcomes if x.verdict == WRONG] == []
    assert [x for x in outcomes if x.verdict == REFUSED and "ImageDecoder" not in x.complaint] == []


@pytest.mark.parametrize("name", suite("field_cases").CASES)
def test_field_case(context, name):
    check_field_case(name, context)
