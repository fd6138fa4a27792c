"""An ONNX runtime on mlgraph, with onnxruntime's interface."""

from mlgraph import __version__
from onnx_frontend import ops
from onnx_frontend.calls import NodeCall
from onnx_frontend.errors import InvalidArgument, ModelError, UnsupportedError
from onnx_frontend.registry import translation
from onnx_frontend.session import InferenceSession, NodeArg

__all__ = [
    "InferenceSession",
    "InvalidArgument",
    "ModelError",
    "NodeArg",
    "NodeCall",
    "UnsupportedError",
    "__version__",
    "ops",
    "translation",
]
