"""Each of onnxruntime's exceptions, as the class that this runtime raises for the same cause."""

from mlgraph import OperationError
from onnx_frontend.errors import Fail, InvalidArgument, ModelError, UnsupportedError

__all__ = [
    "EPFail",
    "EngineError",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "NoModel",
    "NoSuchFile",
    "NotImplemented",
    "RuntimeException",
]

EngineError = EPFail = OperationError
InvalidGraph = InvalidProtobuf = NoModel = RuntimeException = ModelError
NoSuchFile = FileNotFoundError
NotImplemented = UnsupportedError
