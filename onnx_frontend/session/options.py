"""onnxruntime's options, for the process, a session and a run."""

from __future__ import annotations

import enum
import logging
import operator
import os

from attrs import define, field

from onnx_frontend.errors import InvalidArgument, UnsupportedError

_SEVERITIES = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL)


class GraphOptimizationLevel(enum.IntEnum):
    """Every level but the first turns on the rewrites that recognise patterns, such as attention."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@define(kw_only=True)
class _Options:
    """The settings that SessionOptions and RunOptions share. They are kept, and have no effect."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(factory=dict, init=False)

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"the options have no entry {key!r}")  # the class that onnxruntime raises
        return self._entries[key]


@define(kw_only=True)
class SessionOptions(_Options):
    """A session reads these once, when it is made."""

    graph_optimization_level: GraphOptimizationLevel = field(
        default=GraphOptimizationLevel.ORT_ENABLE_ALL, converter=GraphOptimizationLevel
    )
    enable_profiling: bool = False
    profile_file_prefix: str | os.PathLike[str] = "onnxruntime_profile_"
    # A session warns if this is set, since it has no rewritten model to save.
    optimized_model_filepath: str = ""
    # Our own: whether to use the leave that MatMulNBits' `accuracy_level` gives to round activations to 8 bits.
    round_activations: bool = True

    # The rest tune onnxruntime's CPU executor, and have no effect.
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    use_per_session_threads: bool = True
    use_deterministic_compute: bool = False
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True

    sizes_by_name: dict[str, int] = field(factory=dict, init=False)
    sizes_by_denotation: dict[str, int] = field(factory=dict, init=False)

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        """Fix the inputs' dimensions of this name. Feeds must then have that size, and shaders are made for it."""
        self.sizes_by_name[name] = _size(name, size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> None:
        """Fix the inputs' dimensions that have this denotation, such as DATA_BATCH, in upper or lower case."""
        self.sizes_by_denotation[denotation.upper()] = _size(denotation, size)

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str, /) -> str:
        return self._entry(key)

    def register_custom_ops_library(self, path: str, /) -> None:
        raise UnsupportedError(
            f"{path} holds native code for onnxruntime: define its operators with onnx_frontend.translation or on_host"
        )


@define(kw_only=True)
class RunOptions(_Options):
    # Set it, from any thread, to have the runs that were given these options raise before their next graph.
    terminate: bool = False

    # No effect: a run always computes only what its outputs need.
    only_execute_path_to_fetches: bool = False

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str, /) -> str:
        return self._entry(key)


class Defaults:
    """What the sessions made from now on have, unless they are told otherwise."""

    seed: int | None = None


def set_seed(seed: int, /) -> None:
    """Make random operators repeatable in the sessions made from now on. The numbers are not onnxruntime's."""
    Defaults.seed = seed


def set_default_logger_severity(severity: int, /) -> None:
    """Set the level of the "mlgraph" logger, from 0 for everything to 4 for fatal errors only."""
    if severity not in range(len(_SEVERITIES)):
        raise InvalidArgument(f"a severity is from 0 to {len(_SEVERITIES) - 1}, not {severity!r}")
    logging.getLogger("mlgraph").setLevel(_SEVERITIES[severity])


def _needless(*_: object, **__: object) -> None:
    """Has no effect: this runtime has no telemetry, CUDA libraries, operator thread pools or verbose log."""


disable_telemetry_events = preload_dlls = set_global_thread_pool_sizes = set_default_logger_verbosity = _needless


def _size(dimension: str, size: int) -> int:
    if operator.index(size) < 0:
        raise InvalidArgument(f"the dimension {dimension!r} cannot have the size {size}")
    return int(size)
