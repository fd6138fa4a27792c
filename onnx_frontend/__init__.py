"""An ONNX runtime on mlgraph, with onnxruntime's interface."""

from mlgraph import __version__
from onnx_frontend import ops
from onnx_frontend.calls import NodeCall
from onnx_frontend.errors import InvalidArgument, ModelError, UnsupportedError
from onnx_frontend.registry import on_host, translation
from onnx_frontend.session import InferenceSession, NodeArg
from onnx_frontend.values import Typed, Varying

__all__ = [
    "InferenceSession",
    "InvalidArgument",
    "ModelError",
    "NodeArg",
    "NodeCall",
    "Typed",
    "UnsupportedError",
    "Varying",
    "__version__",
    "on_host",
    "ops",
    "translation",
]
