"""ONNX's node tests on numpy, and the field cases on both contexts. `conformance.py` runs them all on shaders."""

import onnx
import pytest

from tests.onnx.conformance import REFUSED, WRONG, check_field_case, node_outcome, suite
from tests.suites import SUITES

if not (SUITES / "onnx_node_suite.py").exists():
    pytest.skip(f"the ONNX suites are not in {SUITES}", allow_module_level=True)


def assert_right(outcomes):
    assert [x for x in outcomes if x.verdict == WRONG] == []
    assert [x for x in outcomes if x.verdict == REFUSED and "ImageDecoder" not in x.complaint] == []


def test_node_suite(host):
    assert_right([node_outcome(case, host) for case in suite("onnx_node_suite").in_scope_cases()])


@pytest.mark.parametrize("name", suite("field_cases").CASES)
def test_field_case(context, name):
    check_field_case(name, context)


def _with_named_sizes(case):
    proto = onnx.ModelProto()
    proto.CopyFrom(case.model)
    for info in proto.graph.input:
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            dim.dim_param = f"{info.name}_{axis}"
    return case._replace(model=proto)


def test_node_suite_with_every_size_named(host):
    cases = [case for case in suite("onnx_node_suite").in_scope_cases() if "expanded" not in case.name]
    assert_right([node_outcome(_with_named_sizes(case), host) for case in cases])
