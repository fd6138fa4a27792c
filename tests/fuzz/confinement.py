"""Runs work in a forked process with little memory and time, and tells how it failed even if it died."""

import faulthandler
import multiprocessing
import resource
import signal
import tempfile
import traceback
from pathlib import Path
from typing import NamedTuple

MEMORY_CAP = 4 * 10**9
CPU_SECONDS = 20


class Fault(NamedTuple):
    kind: str
    details: str


def confined(work, items):
    """`work(item)` for each item in turn, or a Fault if it raises, overruns or kills its process."""
    while items:
        receiver, sender = multiprocessing.Pipe(duplex=False)
        with tempfile.TemporaryFile("w+") as stack:
            worker = multiprocessing.get_context("fork").Process(
                target=_serve, args=(work, items, sender, stack), daemon=True
            )
            worker.start()
            sender.close()
            try:
                while items:
                    items = items[1:]
                    yield receiver.recv()
            except EOFError:
                worker.join()
                stack.seek(0)
                frames = [line for line in stack if line.startswith("  File")][:16]
                end = "out of time" if worker.exitcode == -signal.SIGPROF else f"exit code {worker.exitcode}"
                yield Fault(f"{end} in {''.join(frames[:1]).strip()}", "".join(frames))


def _serve(work, items, results, stack):
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    faulthandler.enable(stack)
    faulthandler.register(signal.SIGPROF, stack, chain=True)
    for item in items:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        results.send(_attempt(work, item))


def _attempt(work, item):
    try:
        return work(item)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        kind = f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}"
        return Fault(kind, "".join(traceback.format_exception(error, limit=-6, chain=False))[-3000:])
