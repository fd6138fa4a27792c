"""The command, run in this process in an empty folder, on models written in ONNX's text form."""

import json
from typing import NamedTuple

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import numpy_helper
from typer.testing import CliRunner

from onnx_frontend.cli.app import app


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """`cli("run model.onnx", "an argument with spaces", status=0)`"""
    monkeypatch.chdir(tmp_path)

    def invoke(words, *arguments, status=0):
        result = CliRunner().invoke(app, [*words.split(), *arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return Outcome(result.exit_code, result.stdout, result.stderr)

    return invoke


@pytest.fixture
def model(tmp_path):
    """Saves model.onnx. Keywords are its weights, and `edit` may change the proto first."""

    def save(text, edit=lambda proto: None, **weights):
        proto = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "acme": 1]> graph {text}')
        proto.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
        edit(proto)
        onnx.save(proto, tmp_path / "model.onnx")

    return save
