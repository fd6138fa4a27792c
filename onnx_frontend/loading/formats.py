"""Names what a file is when it is not an ONNX model, and what to do about it."""

from __future__ import annotations

import re

from onnx_frontend.errors import ModelError

HEAD_LENGTH = 128

_EXPORT = "export the model to ONNX"
_POINTER = b"version https://git-lfs"
_POINTER_ADVICE = "a Git LFS pointer: fetch the real file with `git lfs pull`"
_FORMATS = {
    rb"\Z": "empty",
    _POINTER: _POINTER_ADVICE,
    rb"(\xef\xbb\xbf)?\s*<(?i:!doctype|html|head|body|!--|\?xml)": "an HTML or XML page: the download probably failed",
    rb"PK\x03\x04": f"a zip archive, as PyTorch and Keras save: unpack it, or {_EXPORT}",
    rb"\x80[\x02-\x05]": f"a Python pickle, as PyTorch once saved: {_EXPORT}",
    rb'(?s:.{4})\0{4}\{[\s"]': f"a safetensors file, which holds only weights: {_EXPORT}",
    rb"GGUF": f"a GGUF file: {_EXPORT}",
    rb"\x89HDF": f"an HDF5 file, as Keras saves: {_EXPORT}",
    rb"(?s:.)\0\0\0TFL3": f"a TensorFlow Lite file: {_EXPORT}",
    rb"(?s:.)\0\0\0ORTM": "in onnxruntime's own .ort format: use the .onnx file that it came from",
    rb"\x1f\x8b|BZh|\xfd7zXZ|\x28\xb5\x2f\xfd": "compressed: unpack it first",
}


def refuse_foreign(head: bytes) -> None:
    """Raise if a file's first bytes are those of something else that people mistake for a model."""
    # Every writer of ONNX starts with the IR version, so that a real model costs no regular expression.
    if head.startswith(b"\x08") and head[4:8] != bytes(4):
        return
    for pattern, description in _FORMATS.items():
        if re.match(pattern, head):
            raise ModelError(f"this is not an ONNX model: it is {description}")
    if re.fullmatch(rb"(\xef\xbb\xbf)?[\t\r\n -~]+", head):
        raise ModelError(f"this is not an ONNX model: it is text, which starts {head[:60].decode(errors='replace')!r}")


def pointer_advice(head: bytes) -> str:
    """Words to add to the error for a short file of weights, if that file is a Git LFS pointer."""
    return f", and is {_POINTER_ADVICE}" if head.startswith(_POINTER) else ""
