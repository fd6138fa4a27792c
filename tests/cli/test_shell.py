"""Quoting and the encodings of pipes, on Windows and elsewhere."""

import io
import os
import subprocess
import sys
from pathlib import Path

import pytest

from onnx_frontend.cli.common import shell
from onnx_frontend.cli.common.status import UsageError

ROOT = Path(__file__).parents[2]
on_windows = pytest.mark.skipif(not shell.IS_WINDOWS, reason="needs Windows")


@pytest.mark.parametrize(
    ("is_windows", "word", "line"),
    [
        (False, "my model/é.onnx", "mlgraph 'my model/é.onnx'"),
        (True, r"C:\models\é-1.onnx", r"mlgraph C:\models\é-1.onnx"),
        (True, r"Tom's & (co)\m.onnx", 'mlgraph "Tom\'s & (co)\\m.onnx"'),
        (True, "it's $(calc) 100%", "mlgraph 'it''s $(calc) 100%'  # in PowerShell"),
    ],
)
def test_a_command_is_quoted_for_the_system_s_shells(monkeypatch, is_windows, word, line):
    monkeypatch.setattr(shell, "IS_WINDOWS", is_windows)
    assert shell.command(["mlgraph", word]) == line


def piped(monkeypatch, data, encoding):
    monkeypatch.delenv("PYTHONIOENCODING", raising=False)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data), encoding))
    return list(shell.piped_lines())


def test_piped_text(monkeypatch):
    monkeypatch.setattr(shell, "IS_WINDOWS", True)
    assert piped(monkeypatch, "\ufeff你好\r\né\n".encode(), "cp1252") == ["你好\r\n", "é\n"]
    monkeypatch.setattr(shell, "IS_WINDOWS", False)
    assert piped(monkeypatch, b"\xe9\n", "latin-1") == ["é\n"]
    with pytest.raises(UsageError, match="not utf-8 text"):
        piped(monkeypatch, b"\xe9\n", "utf-8")


@on_windows
def test_what_cmd_echoes_into_a_pipe(monkeypatch):
    assert piped(monkeypatch, "café\n".encode("oem"), "cp1252") == ["café\n"]


def test_arguments_and_names_pass_through_unchanged(tmp_path):
    """On Windows, the argument would be taken for a pattern, and the output would be in a code page."""
    (tmp_path / "模1.onnx").touch()
    environment = {name: x for name, x in os.environ.items() if name != "PYTHONIOENCODING"} | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-m", "onnx_frontend.cli", "run", "模[1].onnx"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)
    assert done.returncode == 2 and "模[1].onnx: " in done.stderr.decode()
