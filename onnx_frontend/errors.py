"""What can go wrong with a model or its feeds."""

from mlgraph import MLError


class Fail(MLError):
    """The model could not be loaded, or a run did not reach its end."""


class ModelError(Fail, ValueError):
    """The file is not a valid ONNX model, or a node cannot work on what it was given."""


class UnsupportedError(Fail, NotImplementedError):
    """The model is valid, but needs something that this runtime does not have."""


class InvalidArgument(MLError, ValueError):
    """A feed or an output name does not fit the model."""
