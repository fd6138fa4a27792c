"""The generated pages are current, and the examples in the written ones run."""

import re

import pytest

import mlgraph
from mlgraph.ops.declare import OPERATORS
from spec.pages import PAGES, ROOT


@pytest.mark.parametrize("path", PAGES)
def test_generated_page_is_current(path):
    assert (ROOT / path).read_text(encoding="utf-8") == PAGES[path](), "run: python -m spec.pages"


def test_every_operator_has_a_docstring():
    assert [name for name in OPERATORS if not getattr(mlgraph.MLGraphBuilder, name).__doc__] == []


@pytest.mark.parametrize("path", ["docs/porting.md", "spec/README.md"])
def test_examples_run(path):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / path).read_text(encoding="utf-8"), re.DOTALL)
    assert examples
    exec(compile("\n".join(examples), path, "exec"), {})
