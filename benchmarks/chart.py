"""Speed-ups as a bar chart in SVG."""

from __future__ import annotations

from collections.abc import Mapping
from html import escape

_COLOURS = {"mlgraph": "#1f6feb", "mlgraph-dawn": "#79b8ff", "torch": "#b0b7c0"}
_LABELS = {"mlgraph": "mlgraph", "mlgraph-dawn": "mlgraph with Dawn", "torch": "PyTorch (CUDA)"}
_WIDTH, _LEFT, _RIGHT, _TOP, _BAR, _GAP = 720, 140, 50, 62, 13, 9


def chart(title: str, speedups: Mapping[str, Mapping[str, float]]) -> str:
    """`speedups` has, for each workload, each engine's speed as a multiple of the baseline's."""
    scale = (_WIDTH - _LEFT - _RIGHT) / max(1, *(x for row in speedups.values() for x in row.values()))
    parts = [_text(12, 22, title, 'font-weight="bold"')]
    labels = {engine: label for engine, label in _LABELS.items() if any(engine in row for row in speedups.values())}
    for position, (engine, label) in enumerate(labels.items()):
        parts += [_bar(_LEFT + 160 * position, 34, _BAR, engine), _text(_LEFT + 160 * position + 18, 45, label)]
    y = _TOP
    for workload, row in speedups.items():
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
