"""Draw speed-ups over ONNX Runtime as a bar chart in SVG, from the figures that `python -m benchmarks --json` writes.

The chart needs only each engine's `ms` or `rate`: {"bert": {"mlgraph": {"ms": 1.9}, "ort": {"ms": 6.4}}}
"""

from __future__ import annotations

import argparse
import json
from html import escape
from pathlib import Path

from benchmarks.engines import CUDA, LLAMA_CPP
from benchmarks.figures import Figures, Table, speedups

_COLOURS = {"mlgraph": "#1f6feb", "mlgraph-dawn": "#79b8ff", CUDA: "#b0b7c0", LLAMA_CPP: "#e3b341"}
_LABELS = {
    "mlgraph": "mlgraph on wgpu",
    "mlgraph-dawn": "mlgraph on Dawn",
    CUDA: "PyTorch, CUDA graph",
    LLAMA_CPP: "llama.cpp",
}
_TITLE = "Speed, as a multiple of ONNX Runtime WebGPU's best mode"
_WIDTH, _LEFT, _RIGHT, _TOP, _BAR, _GAP = 720, 140, 50, 62, 13, 9


def chart(table: Table) -> str:
    ratios = speedups(table)
    if not ratios:
        raise ValueError("no workload has a speed for both ONNX Runtime and another engine")
    if unknown := {engine for row in ratios.values() for engine in row} - set(_LABELS):
        raise ValueError(f"there is no engine {', '.join(sorted(unknown))}")
    scale = (_WIDTH - _LEFT - _RIGHT) / max(1, *(x for row in ratios.values() for x in row.values()))
    parts = [_text(12, 22, _TITLE, 'font-weight="bold"')]
    labels = {engine: label for engine, label in _LABELS.items() if any(engine in row for row in ratios.values())}
    for position, (engine, label) in enumerate(labels.items()):
        parts += [_bar(12 + 170 * position, 34, _BAR, engine), _text(12 + 170 * position + 18, 45, label)]
    y = _TOP
    for workload, row in ratios.items():
        engines = [engine for engine in _COLOURS if engine in row]
        parts.append(_text(_LEFT - 8, y + _BAR * len(engines) / 2 + 4, workload, 'text-anchor="end"'))
        for engine in engines:
            length = row[engine] * scale
            parts += [_bar(_LEFT, y, length, engine), _text(_LEFT + length + 4, y + _BAR - 3, f"{row[engine]:.1f}")]
            y += _BAR
        y += _GAP
    parts.append(f'<path d="M{_LEFT + scale:.1f} {_TOP - 6}V{y}" stroke="#24292f" stroke-dasharray="3"/>')
    parts.append(_text(_LEFT + scale, y + 14, "ONNX Runtime WebGPU", 'text-anchor="middle"'))
    frame = (
        f'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {y + 26}" font-family="sans-serif" font-size="12"'
    )
    return "\n".join([f"<svg {frame}>", '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(text)}</text>'


def _bar(x: float, y: float, length: float, engine: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{length:.1f}" height="{_BAR - 1}" fill="{_COLOURS[engine]}"/>'


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("figures", type=Path, nargs="+", help="JSON files; a later one overrides an earlier one")
    parser.add_argument("picture", type=Path, help="the SVG file to write")
    options = parser.parse_args()
    if options.picture.suffix != ".svg":
        parser.error(f"the last argument is the picture to write, but {options.picture} does not end in .svg")
    table: dict[str, dict[str, Figures]] = {}
    try:
        for path in options.figures:
            for workload, row in json.loads(path.read_text()).items():
                table.setdefault(workload, {}).update(row)
        options.picture.write_text(chart(table))
    except (OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
