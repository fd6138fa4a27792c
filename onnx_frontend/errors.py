"""What can go wrong with a model or its feeds."""

from mlgraph import MLError


class ModelError(MLError, ValueError):
    """The file is not a valid ONNX model, or a node cannot work on what it was given."""


class UnsupportedError(MLError, NotImplementedError):
    """The model is valid, but needs something that this runtime does not have."""


class InvalidArgument(MLError, ValueError):
    """A feed or an output name does not fit the model."""
