"""Runs seeds in spawned processes, and survives one that dies or hangs."""

import faulthandler
import functools
import multiprocessing
import queue
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import mlgraph
from tests.fuzz.models.cases import report

_PATIENCE_SECONDS = 600


@functools.cache
def context(accelerated):
    return mlgraph.create_context(accelerated=accelerated)


def _work(seed, accelerated):
    faulthandler.enable()
    faulthandler.dump_traceback_later(_PATIENCE_SECONDS, exit=True)
    try:
        return report(seed, context(accelerated))
    finally:
        faulthandler.cancel_dump_traceback_later()


def reports(seeds, jobs, accelerated):
    """The report of each seed in turn. A process has a pool to itself, so its death is blamed on the right seed."""
    spawn = functools.partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"))
    idle = queue.SimpleQueue()
    for _ in range(jobs):
        idle.put(spawn())

    def run(seed):
        worker = idle.get()
        try:
            return worker.submit(_work, seed, accelerated).result()
        except BrokenProcessPool:
            worker = spawn()
            return f"# seed {seed}: the process died or hung\n"
        finally:
            idle.put(worker)

    with ThreadPoolExecutor(jobs) as threads:
        yield from threads.map(run, seeds)
    for _ in range(jobs):
        idle.get().shutdown()
