"""Every workload by name, and the jobs that are run on one. Each job is meant for a process of its own."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from benchmarks.decoders import DECODERS
from benchmarks.figures import Figures
from benchmarks.loops import LOOPS
from benchmarks.matmul import Matmul
from benchmarks.models import MODELS
from benchmarks.streams import STREAMS


class Workload(Protocol):
    def runs_on(self, engine: str) -> bool: ...
    def make(self, path: Path) -> None: ...
    def measure(self, engine: str, path: Path) -> Figures: ...


WORKLOADS: dict[str, Workload] = {**MODELS, **STREAMS, **DECODERS, **LOOPS, "matmul": Matmul(4096)}
GROUPS = {
    "float32": [name for name, model in MODELS.items() if not model.is_half],
    "float16": [name for name, model in MODELS.items() if model.is_half],
    "streams": list(STREAMS),
    "decoders": list(DECODERS),
    "loops": list(LOOPS),
}

_FILE = "model.onnx"


def enter(environment: Mapping[str, str]) -> None:
    """Set up a new process, before it imports an engine."""
    os.environ.update(environment)


def make(name: str, folder: Path) -> None:
    """Write a workload's files in `folder / name`, which appears only when they are complete."""
    partial = folder / f"{name}.partial"
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    WORKLOADS[name].make(partial / _FILE)
    partial.rename(folder / name)


def measure(name: str, engine: str, folder: Path) -> Figures:
    return WORKLOADS[name].measure(engine, folder / name / _FILE)


def restart(name: str, engine: str, folder: Path) -> Figures:
    return MODELS[name].restart(engine, folder / name / _FILE)
