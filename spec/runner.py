"""Runs a folder of cases in the JSON format of the web-platform-tests, and prints a table by operator.

A conformance case that has constants must pass twice: as written, and with them as inputs, so that folding hides no
shader.
"""

from __future__ import annotations

import functools
import json
import sys
from pathlib import Path
from typing import TypeAlias

import mlgraph
from spec.checks import Mismatch, check_conformance, check_validation
from spec.command import begin, in_processes, parser_of, row
from spec.values import Json

# The names of cases by outcome. Each that did not pass is followed by the reason.
Results: TypeAlias = dict[str, list[str]]

_OUTCOMES = ("passed", "failed", "excepted", "outdated")

# Cases whose expected values are themselves inexact, and the tolerance that they are held to instead.
EXCEPTED = {
    # Made with an approximation of erf: the exact result is 34 ULP away. The case allows 24, which we add to that.
    "batchNormalization options.axis=0 + gelu": 34 + 24,
}


def case_files(folder: Path) -> list[Path]:
    return sorted(folder.rglob("*.json"))


def run_file(context: mlgraph.MLContext, path: Path) -> Results:
    results: Results = {outcome: [] for outcome in _OUTCOMES}
    try:
        cases = _read_cases(path)
    except ValueError as error:
        return results | {"failed": [f"the file cannot be read: {error}"]}
    for case in cases:
        outcome, reason = _run_case(context, case)
        results[outcome].append(f"{case['name']}: {reason}" if reason else case["name"])
    return results


def _read_cases(path: Path) -> list[Json]:
    cases = json.loads(path.read_bytes())
    if not isinstance(cases, list) or not all(isinstance(case, dict) and "name" in case for case in cases):
        raise ValueError("it must be a list of cases, each with a name")
    return cases


def _run_case(context: mlgraph.MLContext, case: Json) -> tuple[str, str]:
    if "outdated" in case:
        return "outdated", case["outdated"]
    try:
        (check_validation if "calls" in case else check_conformance)(context, case)
    except Mismatch as mismatch:
        tolerance = EXCEPTED.get(case["name"])
        if tolerance is None or tolerance == case["tolerance"]["value"]:
            return "failed", str(mismatch)
        outcome, _ = _run_case(context, case | {"tolerance": case["tolerance"] | {"value": tolerance}})
        return "excepted" if outcome == "passed" else "failed", str(mismatch)
    except Exception as error:  # one broken case should not hide the others
        return "failed", repr(error)
    return "passed", ""


@functools.cache
def _context(accelerated: bool) -> mlgraph.MLContext:
    return mlgraph.create_context(accelerated=accelerated)


def _run_in_this_process(accelerated: bool, path: Path) -> Results:
    return run_file(_context(accelerated), path)


def _counts(results: Results) -> list[int]:
    return [len(results[outcome]) for outcome in _OUTCOMES]


def main(argv: list[str] | None = None) -> int:
    parser = parser_of("python -m spec.runner", __doc__)
    parser.add_argument("folder", type=Path, help="searched, with its subfolders, for conformance and validation cases")
    arguments = parser.parse_args(argv)
    paths = [path for path in case_files(arguments.folder) if path.match(f"{arguments.only}.json")]
    if not paths:
        parser.error(f"there is no {arguments.only}.json in {arguments.folder}")
    accelerated = not arguments.host
    begin(parser, arguments, _OUTCOMES)
    outcomes = in_processes(functools.partial(_run_in_this_process, accelerated), paths, arguments.jobs)
    total: Results = {outcome: [] for outcome in _OUTCOMES}
    for path, results in zip(paths, outcomes, strict=True):
        title = path.relative_to(arguments.folder).with_suffix("").as_posix()
        if results["failed"] or not arguments.summary:
            print(row(title, _counts(results)), flush=True)
        for outcome, names in results.items():
            total[outcome] += [f"{title}: {name}" for name in names]
    for outcome in ("excepted", "failed"):
        for line in total[outcome]:
            print(f"{outcome.upper()} {line}")
    print(row("total", _counts(total)))
    return 1 if total["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
