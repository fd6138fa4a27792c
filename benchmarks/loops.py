"""An iteration of a small Loop or Scan, whose time is mostly the cost of a step rather than arithmetic."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import engines
from benchmarks.figures import Figures, accuracy, median_seconds

_WIDTH = 16
_ROW = f"float[1, {_WIDTH}]"
_CELL = "product = MatMul(h, w) sum = Add(product, row) next = Tanh(sum) item = Neg(next)"
_LOOP_BODY = f"""step (int64 i, bool on, {_ROW} h) => (bool more, {_ROW} next, {_ROW} item) {{
    row = Gather(x, i) {_CELL}"""
_NODES = {
    "trip-count": f"""Loop(n, "", start) <body = {_LOOP_BODY} more = Identity(on) }}>""",
    # It ends at the first row whose sum is infinite, so no count is known beforehand.
    "early-exit": f"""Loop("", go, start) <body = {_LOOP_BODY}
        total = ReduceSum <keepdims = 0> (row) last = IsInf(total) more = Not(last) }}>""",
    "scan": f"""Scan(start, x) <num_scan_inputs = 1,
        body = step ({_ROW} h, {_ROW} row) => ({_ROW} next, {_ROW} item) {{ {_CELL} }}>""",
}


class Loop(NamedTuple):
    kind: str
    iterations: int = 5000

    def runs_on(self, engine: str) -> bool:
        return engine in (*engines.OURS, "ort", "ort-cpu")

    def make(self, path: Path) -> None:
        import onnx.parser

        model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
            repeated (int64 n, {_ROW} start, float[rows, 1, {_WIDTH}] x) => ({_ROW} y, float[?, 1, {_WIDTH}] items)
            <bool go = {{1}}> {{ y, items = {_NODES[self.kind]} }}""")
        model.graph.initializer.append(onnx.numpy_helper.from_array(_weights(), "w"))
        path.write_bytes(model.SerializeToString())

    def measure(self, engine: str, path: Path) -> Figures:
        """The whole call, from arrays to arrays, which bounds what the calling thread spends."""
        rows = np.random.default_rng(1).standard_normal((self.iterations, 1, _WIDTH), np.float32)
        rows[-1, 0, 0] = np.inf
        feeds = {"n": np.array(self.iterations), "start": np.zeros((1, _WIDTH), np.float32), "x": rows}
        session, state, weights = engines.open_session(engine, path), feeds["start"], _weights().astype(np.float64)
        expected = -np.stack([state := np.tanh(state @ weights + row) for row in rows])
        items = session.run(None, feeds)[1]
        error = float(np.linalg.norm(items - expected) / np.linalg.norm(expected))
        seconds = median_seconds(lambda _: session.run(None, feeds))
        return {
            "ms": 1e3 * seconds,
            "iteration_us": 1e6 * seconds / self.iterations,
            **accuracy(error, is_rounded=False),
        }


def _weights() -> np.ndarray:
    return np.random.default_rng(0).standard_normal((_WIDTH, _WIDTH), np.float32) / _WIDTH


LOOPS = {f"loop-{kind}": Loop(kind) for kind in _NODES}
