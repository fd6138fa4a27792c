"""Runs a folder of cases in the JSON format of the web-platform-tests, and prints a table by operator."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

import mlgraph
from spec.checks import Mismatch, check_conformance, check_validation
from spec.values import Json

_OUTCOMES = ("passed", "failed", "excepted", "outdated")

# Cases whose expected values are themselves inexact, and the tolerance that they are held to instead.
EXCEPTED = {
    # Made with an approximation of erf: the exact result is 34 ULP away. The case allows 24, which we add to that.
    "batchNormalization options.axis=0 + gelu": 34 + 24,
}


def case_files(folder: Path) -> list[Path]:
    return sorted(folder.rglob("*.json"))


def run_file(context: mlgraph.MLContext, path: Path, *, constants_as_inputs: bool = False) -> dict[str, list[str]]:
    """The names of the file's cases by outcome. Each that did not pass is followed by the reason."""
    results: dict[str, list[str]] = {outcome: [] for outcome in _OUTCOMES}
    for case in json.loads(path.read_text(encoding="utf-8")):
        outcome, reason = _run_case(context, case, constants_as_inputs)
        results[outcome].append(f"{case['name']}: {reason}" if reason else case["name"])
    return results


def _run_case(context: mlgraph.MLContext, case: Json, constants_as_inputs: bool) -> tuple[str, str]:
    if "outdated" in case:
        return "outdated", case["outdated"]
    try:
        if "calls" in case:
            check_validation(context, case)
        else:
            check_conformance(context, case, constants_as_inputs=constants_as_inputs)
    except Mismatch as mismatch:
        tolerance = EXCEPTED.get(case["name"])
        if tolerance is None or tolerance == case["tolerance"]["value"]:
            return "failed", str(mismatch)
        relaxed = case | {"tolerance": case["tolerance"] | {"value": tolerance}}
        outcome, _ = _run_case(context, relaxed, constants_as_inputs)
        return "excepted" if outcome == "passed" else "failed", str(mismatch)
    except Exception as error:  # one broken case should not hide the others
        return "failed", repr(error)
    return "passed", ""


def _row(title: str, cells: Iterable[object]) -> str:
    return f"{title:44}" + "".join(f"{cell:>10}" for cell in cells)


def _counts(results: Mapping[str, list[str]]) -> list[int]:
    return [len(results[outcome]) for outcome in _OUTCOMES]


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m spec.runner", description=__doc__)
    parser.add_argument("folder", type=Path, help="searched, with its subfolders, for conformance and validation cases")
    parser.add_argument("--host", action="store_true", help="use the numpy context, not shaders")
    parser.add_argument("--constants-as-inputs", action="store_true", help="so that constant folding hides no shader")
    parser.add_argument("--only", default="*", metavar="GLOB", help="only the files with such a name, as in 'reduce*'")
    arguments = parser.parse_args(argv)
    paths = [path for path in case_files(arguments.folder) if path.match(f"{arguments.only}.json")]
    if not paths:
        parser.error(f"there is no {arguments.only}.json in {arguments.folder}")

    context = mlgraph.create_context(accelerated=not arguments.host)
    print(f"Running on {context.adapter}\n{_row('', _OUTCOMES)}")
    total: dict[str, list[str]] = {outcome: [] for outcome in _OUTCOMES}
    for path in paths:
        title = path.relative_to(arguments.folder).with_suffix("").as_posix()
        results = run_file(context, path, constants_as_inputs=arguments.constants_as_inputs)
        print(_row(title, _counts(results)), flush=True)
        for outcome, names in results.items():
            total[outcome] += [f"{title}: {name}" for name in names]
    print(_row("total", _counts(total)))
    for outcome in ("excepted", "failed"):
        for line in total[outcome]:
            print(f"{outcome.upper()} {line}")
    return 1 if total["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
