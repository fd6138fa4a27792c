"""The manual's table of operators."""

import pytest

from tests.onnx.operator_table import LIMITS, PAGE, STAMP, page, supported


def test_the_page_is_current():
    text = PAGE.read_text(encoding="utf-8")
    if STAMP not in text:
        pytest.skip(f"the page lists the schemas of another version than {STAMP}")
    assert text == page(), "run: python -m tests.onnx.operator_table"
    assert LIMITS.keys() <= set(supported())
