"""Presents the KernelReports of `MLContext.kernels` and `MLContext.profile`: as a table, a Chrome trace or WGSL."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

from mlgraph.backend import KernelReport
from mlgraph.text import printable

_OPERATORS_WIDTH = 72


def table(reports: Sequence[KernelReport], *, top: int | None = None) -> str:
    """A line for each kernel, slowest first if they were timed and else in order, then their total.

    With `top`, the kernels after that many share one line.
    """
    total = _merged(reports, "total")
    is_timed = bool(reports) and total.seconds is not None
    ranked = sorted(enumerate(reports), key=lambda item: -(item[1].seconds or 0))
    rows = [(str(index), report) for index, report in ranked[:top]]
    if rest := [report for _, report in ranked[len(rows) :]]:
        rows.append(("", _merged(rest, f"{len(rest)} more")))

    def cells(index: str, report: KernelReport) -> list[str]:
        if report.seconds is None:
            figures = [f"{report.flops / 1e6:.3f}", f"{report.nbytes / 1e6:.3f}"]
        else:
            share = report.seconds / total.seconds if total.seconds else 0
            figures = [f"{report.seconds * 1e3:.3f}", f"{share:.1%}", *(f"{rate:.1f}" for rate in rates(report))]
        return [index, report.kind, *figures, _abridged(report.operators)]

    figures = ["ms", "share", "GFLOP/s", "GB/s"] if is_timed else ["MFLOP", "MB"]
    lines = [["#", "kernel", *figures, "operators"], *(cells(*row) for row in rows), cells("", total)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    aligns = [">", "<", *">" * len(figures), "<"]
    return "\n".join(
        "  ".join(f"{cell:{align}{width}}" for cell, align, width in zip(line, aligns, widths, strict=True)).rstrip()
        for line in lines
    )


def rates(report: KernelReport) -> tuple[float, float]:
    """GFLOP/s and GB/s. Both are 0 for a kernel that was not timed, or that ended within one tick of the clock."""
    return (report.flops / report.seconds / 1e9, report.nbytes / report.seconds / 1e9) if report.seconds else (0, 0)


def chrome_trace(reports: Sequence[KernelReport], *, start: float = 0.0) -> list[dict[str, Any]]:
    """Events that Perfetto and chrome://tracing open as JSON: the kernels end to end, from `start` seconds."""
    events = []
    for index, report in enumerate(reports):
        if report.seconds is None:
            raise ValueError("a trace needs times: give it the reports of `profile`, not those of `kernels`")
        gflops, gigabytes = rates(report)
        details = {"kernel": index, "operators": list(report.operators), "flops": report.flops, "bytes": report.nbytes}
        events.append(
            {
                "name": operator_types(report.operators) or report.kind,
                "cat": report.kind,
                "ph": "X",
                "pid": 0,
                "tid": 0,
                "ts": start * 1e6,
                "dur": report.seconds * 1e6,
                "args": details | {"GFLOP/s": gflops, "GB/s": gigabytes},
            }
        )
        start += report.seconds
    return events


def wgsl(reports: Sequence[KernelReport]) -> str:
    """Each distinct shader once, under the numbers of the kernels that run it."""
    users = collections.defaultdict(list)
    for index, report in enumerate(reports):
        users[report.wgsl].append(str(index))
    return "\n".join(f"// kernel {', '.join(indices)}\n{source}" for source, indices in users.items())


def operator_types(operators: Sequence[str]) -> str:
    """Such as "MatMul, Add x2": the operators without their labels."""
    counts = collections.Counter(operator.partition(" ")[0] for operator in operators)
    return ", ".join(name if count == 1 else f"{name} x{count}" for name, count in counts.items())


def _abridged(operators: Sequence[str]) -> str:
    """In full if that fits. Else their types, and the last label to say where in the graph they are."""
    text = ", ".join(operators)
    if len(text) > _OPERATORS_WIDTH and len(operators) > 1:
        label = operators[-1].partition(" ")[2]
        text = operator_types(operators) + (f" (to {label})" if label else "")
    return printable(text)


def _merged(reports: Sequence[KernelReport], kind: str) -> KernelReport:
    times = [report.seconds for report in reports if report.seconds is not None]
    flops, nbytes = sum(report.flops for report in reports), sum(report.nbytes for report in reports)
    return KernelReport(kind, (), "", flops, nbytes, sum(times) if times else None)
