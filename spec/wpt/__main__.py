"""Runs the JavaScript in a checkout of the web-platform-tests' webnn folder, and prints a table by file."""

from __future__ import annotations

import collections
import fnmatch
import functools
import importlib.util
import sys
from pathlib import Path

from spec.command import begin, in_processes, parser_of, row
from spec.wpt.listed import reason_for
from spec.wpt.page import pages, run_page

_OUTCOMES = ("passed", "failed", "listed")


def main(argv: list[str] | None = None) -> int:
    parser = parser_of("python -m spec.wpt", __doc__)
    parser.add_argument("checkout", type=Path, help="the folder that holds webnn/ and resources/")
    arguments = parser.parse_args(argv)
    if importlib.util.find_spec("quickjs") is None:
        parser.error("this needs a JavaScript engine: pip install -e '.[wpt]'")
    for needed in ("webnn", "resources/testharness.js"):
        if not (arguments.checkout / needed).exists():
            parser.error(f"{arguments.checkout} is no checkout of the web-platform-tests: it has no {needed}")
    chosen = [page for page in pages(arguments.checkout) if fnmatch.fnmatchcase(Path(page.file).name, arguments.only)]
    if not chosen:
        parser.error(f"there is no file of tests named {arguments.only} in {arguments.checkout / 'webnn'}")
    begin(parser, arguments, _OUTCOMES)

    total: collections.Counter[str] = collections.Counter()
    reasons: collections.Counter[str] = collections.Counter()
    failures = []
    every = in_processes(functools.partial(run_page, not arguments.host), chosen, arguments.jobs)
    for page, results in zip(chosen, every, strict=True):
        counts: collections.Counter[str] = collections.Counter()
        for result in results:
            if result.complaint is None:
                counts["passed"] += 1
            elif reason := reason_for(page.file, result):
                counts["listed"] += 1
                reasons[reason] += 1
            else:
                counts["failed"] += 1
                failures.append(f"FAILED {page.file}: {result.name}: {result.complaint}")
        if counts["failed"] or not arguments.summary:
            print(row(page.title, (counts[outcome] for outcome in _OUTCOMES)), flush=True)
        total += counts
    for line in (*(f"LISTED {count}: {reason}" for reason, count in reasons.most_common()), *failures):
        print(line)
    print(row("total", (total[outcome] for outcome in _OUTCOMES)))
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
