"""Operators that users register."""

import re
from pathlib import Path

import numpy as np
import pytest

from onnx_frontend import InferenceSession, ModelError, Typed, UnsupportedError, registry, translation, types
from tests.onnx.models import Case, assert_same, check, floats, model, node


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_HANDLERS", {key: list(each) for key, each in registry.handlers().items()})


def test_the_documented_examples(context):
    page = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text(encoding="utf-8")
    section, namespace = page.partition("## Operators of your own")[2].partition("\n## ")[0], {}
    for code in re.findall(r"```python\n(.*?)```", section, re.DOTALL):
        exec(code, namespace)
    nodes = [node("com.example.Snake", "x", "y", alpha=2.0), node("com.example.Positives", "y", "z")]
    x = floats(9)
    session = InferenceSession(model(nodes, [{"x": x}], "y z"), context=context)
    y = x + np.sin(2 * x) ** 2 / 2
    assert_same(session.run(None, {"x": x}), [y, y[y > 0]])
    assert session.host_nodes == ["z"]


def test_the_latest_translation_wins_in_its_opsets(host):
    translation("Relu", domain="ai.onnx", since=14)(lambda call, x: -x)
    check(host, Case("Relu", [floats(5)], opset=14, expected=np.negative))
    check(host, Case("Relu", [floats(5)], opset=13))


def test_a_result_may_state_its_type(host):
    translation("Signs", domain="com.example")(lambda call, x: [Typed(x < 0, types.BOOL), x < 0])
    check(host, Case("com.example.Signs", [floats(5)], outputs=2, expected=lambda x: [x < 0, np.uint8(x < 0)]))


@pytest.mark.parametrize(
    ("function", "error", "complaint"),
    [
        (lambda call, x: x, UnsupportedError, "the attribute alpha is not supported"),
        (lambda call, x: np.float32(call.attribute("alpha")), ModelError, "must return MLOperands, not a float32"),
        (lambda call, x: x * call.attribute("beta"), ModelError, "the attribute beta is missing"),
        (lambda call, x, y: x, ModelError, "missing 1 required positional argument"),
    ],
)
def test_a_faulty_translation_is_reported_with_its_node(host, function, error, complaint):
    translation("Faulty", domain="com.example")(function)
    feeds = {"x": floats(2)}
    session = InferenceSession(model([node("com.example.Faulty", "x", "y", alpha=1.0)], [feeds], "y"), context=host)
    with pytest.raises(error, match=rf"node 'y' \(com.example.Faulty, opset 1\).*{complaint}"):
        session.run(None, feeds)


def test_the_decorator_needs_names():
    with pytest.raises(TypeError, match="takes the names of operators"):
        translation(lambda call, x: x)
