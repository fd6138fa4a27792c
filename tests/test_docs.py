"""The manual's examples run, and its generated pages are current.

A page's Python blocks are one script, run in a folder that holds only model.onnx. A block that needs a download or an
extra follows the line `<!-- integration -->`, and is left out except under that marker.
"""

import os
import re
import subprocess
import sys
import textwrap

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from spec.pages import GENERATED, ROOT

_BLOCK = re.compile(r"^(?P<mark> *<!-- integration -->\n+)? *```python\n(?P<code>.*?)^ *```$", re.DOTALL | re.MULTILINE)


def script(page, *, integration):
    """The page's examples, each on the lines where it stands, so that a traceback points into the page."""
    code = ""
    for block in _BLOCK.finditer(page):
        if integration or not block["mark"]:
            code += "\n" * (page.count("\n", 0, block.start("code")) - code.count("\n"))
            code += textwrap.dedent(block["code"])
    return code


def scripts():
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("spec/*.md"))]:
        name, page = path.relative_to(ROOT).as_posix(), path.read_text(encoding="utf-8")
        plain, whole = script(page, integration=False), script(page, integration=True)
        if plain:
            yield pytest.param(plain, id=name)
        if whole != plain:
            yield pytest.param(whole, id=f"{name}, whole", marks=pytest.mark.integration)


def example_model():
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["scores"]), helper.make_node("Softmax", ["scores"], ["y"])],
        "example",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 4])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", 3])],
        [numpy_helper.from_array(np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3), "w")],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


@pytest.mark.parametrize("code", list(scripts()))
def test_examples_run(code, tmp_path):
    """In a process of their own, since an example may change what `import onnxruntime` means."""
    folder, examples = tmp_path / "folder", tmp_path / "examples.py"
    folder.mkdir()
    onnx.save(example_model(), folder / "model.onnx")
    examples.write_text(code, encoding="utf-8")
    subprocess.run([sys.executable, examples], cwd=folder, env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)


def test_which_blocks_make_a_script():
    page = (
        "```python\na\n```\n<!-- integration -->\n```python\nb\n```\n```sh\nc\n```\n- item\n  ```python\n  d\n  ```\n"
    )
    for integration, expected in [(False, {2: "a", 13: "d"}), (True, {2: "a", 6: "b", 13: "d"})]:
        lines = script(page, integration=integration).splitlines()
        assert {number: line for number, line in enumerate(lines, 1) if line} == expected


@pytest.mark.parametrize("path", GENERATED)
def test_generated_page_is_current(path):
    assert (ROOT / path).read_text(encoding="utf-8") == GENERATED[path](), "run: python -m spec.pages"
