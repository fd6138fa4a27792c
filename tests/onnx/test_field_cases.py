"""Small models that reproduce faults reported against other GPU runtimes. They are not part of the project."""

import runpy

import pytest

from onnx_frontend import InferenceSession
from tests.suites import SUITES

if not (SUITES / "field_cases.py").exists():
    pytest.skip(f"field_cases.py is not in {SUITES}", allow_module_level=True)

FIELD = runpy.run_path(str(SUITES / "field_cases.py"))


@pytest.mark.parametrize("name", FIELD["CASES"])
def test_field_case(context, name):
    FIELD["check"](FIELD["CASES"][name](), lambda model: InferenceSession(model, context=context))
