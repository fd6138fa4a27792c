"""The specification's exceptions. Where it throws TypeError, so do we, with Python's own class."""


class MLError(Exception):
    """The base of every exception that mlgraph defines."""


class InvalidStateError(MLError):
    """The builder has built, the graph is destroyed, or the context is lost."""


class NotSupportedError(MLError):
    """The request is valid, but this machine or device cannot meet it."""


class OperationError(MLError):
    """Compiling or running a graph failed."""


class UnknownError(MLError):
    """The device could not allocate or transfer a tensor."""


class CheckError(MLError, ValueError):
    """A graph's data failed one of its `ext.check` conditions."""


class TensorSizeError(NotSupportedError, TypeError):
    """A graph would have to store a tensor that is past the limit on sizes."""
