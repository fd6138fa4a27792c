"""ONNX's node tests on numpy. `conformance.py` runs them on shaders."""

import re

import onnx
import pytest

from tests.onnx.conformance import DISPUTED, IN_GRAPHS, REFUSED, WRONG, node_cases, node_outcome

OUT_OF_SCOPE = re.compile(
    r"data type (u?int2|string) is not|supported: ai\.onnx\.(ml\.|preview\.training\.|ImageDecoder)"
)


def assert_right(outcomes):
    assert len(outcomes) > 1000
    assert [x for x in outcomes if x.verdict == WRONG] == []
    assert [x for x in outcomes if x.verdict == REFUSED and not OUT_OF_SCOPE.search(x.complaint)] == []


def test_node_suite(host):
    assert_right([node_outcome(case, host) for case in node_cases()])


def _with_named_sizes(case):
    proto = onnx.ModelProto()
    proto.CopyFrom(case.model)
    for info in proto.graph.input:
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            dim.dim_param = f"{info.name}_{axis}"
    return case._replace(model=proto)


def test_node_suite_with_every_size_named(host):
    assert_right([node_outcome(_with_named_sizes(x), host) for x in node_cases() if "expanded" not in x.name])


@pytest.mark.parametrize(("name", "verdict"), [("test_abs", IN_GRAPHS), ("test_dft_inverse", DISPUTED)])
def test_a_wrong_result_is_called_wrong(host, name, verdict):
    case = next(case for case in node_cases() if case.name == name)
    assert node_outcome(case, host).verdict == verdict
    proto = onnx.ModelProto.FromString(case.model.SerializeToString())
    proto.graph.node[0].CopyFrom(onnx.helper.make_node("Neg", ["x"], ["y"]))
    assert node_outcome(case._replace(model=proto), host).verdict == WRONG
