"""The runtimes that `check` and `bench` compare with. No other module imports them."""

from __future__ import annotations

import contextlib
import copy
import enum
import importlib
import importlib.util
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx

from onnx_frontend.cli.common.status import PeerError
from onnx_frontend.cli.data.files import Data, Named

Run: TypeAlias = Callable[[Named], list[Data]]

_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"


class Reference(enum.StrEnum):
    ONNXRUNTIME = "onnxruntime"
    ONNX = "onnx"

    @property
    def is_installed(self) -> bool:
        return importlib.util.find_spec(self.value) is not None

    @property
    def label(self) -> str:
        return f"{'ONNX evaluator' if self is Reference.ONNX else self} {importlib.import_module(self).__version__}"

    def open(self, model: Path | onnx.ModelProto) -> Run:
        """A function that runs the model on the CPU, with the reference's optimisations off: they change results."""
        with self.failing():
            session = _evaluator(model) if self is Reference.ONNX else _plain_onnxruntime(model)

        def run(feeds: Named) -> list[Data]:
            with self.failing():
                outputs = session.run(None, dict(feeds))
            return [x if x is None or isinstance(x, list) else np.asarray(x) for x in outputs]

        return run

    @contextlib.contextmanager
    def failing(self) -> Iterator[None]:
        try:
            with warnings.catch_warnings(action="ignore"):
                yield
        except Exception as error:
            raise PeerError(f"the reference, {self}, failed: {str(error).strip()}") from error


def fastest_onnxruntime(model: Path) -> Any:
    """A session with onnxruntime's default settings, on the best provider that this machine has."""
    import onnxruntime

    providers = [name for name in onnxruntime.get_available_providers() if name != "AzureExecutionProvider"]
    return onnxruntime.InferenceSession(model, _quiet(onnxruntime.SessionOptions()), providers)


def _plain_onnxruntime(model: Path | onnx.ModelProto) -> Any:
    import onnxruntime

    options = _quiet(onnxruntime.SessionOptions())
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if not isinstance(model, Path):
        options.intra_op_num_threads = 1  # a part is run once, and threads take longer to start than most nodes to run
    proto = onnx.load(model, load_external_data=False) if isinstance(model, Path) else copy.deepcopy(model)
    if _drop_accuracy_levels(proto.graph) and isinstance(model, Path):
        options.add_session_config_entry(_WEIGHTS_FOLDER, str(model.absolute().parent))
        model = proto
    source = model if isinstance(model, Path) else proto.SerializeToString()
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def _drop_accuracy_levels(graph: onnx.GraphProto) -> int:
    """Count and clear them. They let onnxruntime round MatMulNBits' activations to 8 bits, and so miss by percents."""
    count = 0
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.name == "accuracy_level" and attribute.i:
            attribute.i, count = 0, count + 1
        elif attribute.HasField("g"):
            count += _drop_accuracy_levels(attribute.g)
    return count


def _quiet(options: Any) -> Any:
    """Turn off onnxruntime's log, since its errors reach us as exceptions."""
    options.log_severity_level = 4
    return options


def _evaluator(model: Path | onnx.ModelProto) -> Any:
    from onnx.reference import ReferenceEvaluator

    proto = onnx.load(model) if isinstance(model, Path) else model
    if _makes_optionals(proto.graph):
        raise NotImplementedError("its optionals cannot be told from sequences")
    return ReferenceEvaluator(proto)


def _makes_optionals(graph: onnx.GraphProto) -> bool:
    return any(node.op_type == "Optional" or any(_makes_optionals(x.g) for x in node.attribute) for node in graph.node)
