"""What the commands that run a suite share: their options, their processes and their table."""

from __future__ import annotations

import argparse
import multiprocessing
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

import mlgraph

Item = TypeVar("Item")
Result = TypeVar("Result")


def parser_of(command: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=command, description=description)
    parser.add_argument("--host", action="store_true", help="use the numpy context, not shaders")
    parser.add_argument("--only", default="*", metavar="GLOB", help="only the files with such a name, as in 'reduce*'")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="run files in N processes")
    parser.add_argument("--summary", action="store_true", help="leave out the rows of files in which nothing failed")
    return parser


def begin(parser: argparse.ArgumentParser, arguments: argparse.Namespace, outcomes: Sequence[str]) -> None:
    """Check the options, and print the adapter and the table's head."""
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    with mlgraph.create_context(accelerated=not arguments.host) as context:
        if not arguments.host and not context.accelerated:
            parser.error("there is no adapter to run shaders on; --host runs the cases in numpy")
        print(f"Running on {context.adapter}\n{row('', outcomes)}", flush=True)


def in_processes(run: Callable[[Item], Result], items: Sequence[Item], jobs: int) -> Iterator[Result]:
    if jobs == 1:
        yield from map(run, items)
    else:
        # A forked child that touches a device hangs.
        with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
            yield from pool.map(run, items)


def row(title: str, cells: Iterable[object]) -> str:
    return f"{title:52}" + "".join(f"{cell:>10}" for cell in cells)
