"""The onnx package's own cases for function bodies, and for the types that the node suite leaves out."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

from onnx_frontend import InferenceSession, UnsupportedError
from tests.onnx.models import assert_same

FUNCTIONS = "blackmanwindow hammingwindow geglu swiglu swish groupedmatmul linear_attention flexattention pack unpack"
REFUSED = re.compile(r"the data type (u?int2|string) is not supported|supported:\s+ai\.onnx\.ml\.")


@pytest.fixture(scope="module")
def bundled():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # some generators overflow on purpose
        return collect_testcases()


def plain(x):
    if isinstance(x, list | tuple):
        return list(map(plain, x))
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else None if x is None else np.asarray(x)


def run(context, case):
    ((inputs, outputs),) = case.data_sets
    feeds = {info.name: x for info, x in zip(case.model.graph.input, plain(inputs), strict=True)}
    # ONNX's own runner allows bfloat16 two units in the last place.
    is_coarse = any(info.type.tensor_type.elem_type == onnx.TensorProto.BFLOAT16 for info in case.model.graph.output)
    actual = InferenceSession(case.model, context=context).run(None, feeds)
    assert_same(actual, plain(outputs), max(case.rtol, 2**-6 * is_coarse), case.atol)


@pytest.mark.parametrize("name", FUNCTIONS.split())
def test_function_bodies(host, bundled, name):
    chosen = [case for case in bundled if case.name.startswith(f"test_{name}") and "expanded" not in case.name]
    if not chosen:
        pytest.skip(f"onnx {onnx.__version__} has no cases for {name}")
    for case in chosen:
        run(host, case)


def test_other_types_are_right_or_refused_by_name(host, bundled):
    pattern = re.compile("bfloat16|bf16|int4|int2|float8|float4|string|sequence|_seq|_opt|ai_onnx_ml", re.IGNORECASE)
    passed = 0
    for case in (case for case in bundled if pattern.search(case.name)):
        try:
            run(host, case)
            passed += 1
        except UnsupportedError as error:
            assert REFUSED.search(str(error)), case.name
    assert passed > 80
