"""Mutated model files, loaded and run in numpy, must give a result or one of our own exceptions.

    python -m tests.fuzz.files --count 20000 --first-seed 0

A seed decides the model and its damage. Each runs in a process with 4 GB of address space and a limit on CPU time.
The first seed of each kind of fault is printed with its traceback, and `--keep FOLDER` saves its file.
"""

import argparse
import collections
import faulthandler
import math
import multiprocessing
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import numpy as np

import mlgraph
from onnx_frontend import InferenceSession, RunOptions, types
from tests.fuzz import specimens
from tests.fuzz.mutations import mutated

MEMORY_CAP = 4 * 10**9
CPU_SECONDS = 20
# A Loop may be valid and endless, so a run is asked to stop after this long.
_PATIENCE = 1
_MAX_FED = 10_000
_ELEMENTS = {f"tensor({element})": element for element in types.ALL}


def mutant(seed):
    """A file's bytes, and the feeds of the model that it came from."""
    chance = random.Random(seed)
    specimen, other = (
        chance.choice(specimens.graphs() if chance.random() < 0.3 else specimens.single_nodes()) for _ in range(2)
    )
    return mutated(specimen.model, other.model, chance), specimen.feeds


def feeds_for(session, original):
    """The original feeds, made to fit what the mutant declares."""
    feeds = {}
    for info in session.get_inputs():
        x = original.get(info.name, np.ones(2, np.float32))
        shape = [size if isinstance(size, int) else 2 for size in info.shape]
        fits = len(shape) == x.ndim and all(
            a == b or not isinstance(a, int) for a, b in zip(info.shape, x.shape, strict=True)
        )
        if not fits and len(shape) <= 32 and math.prod(filter(None, shape)) <= _MAX_FED:
            x = np.resize(x, shape)
        with np.errstate(all="ignore"):
            feeds[info.name] = x.astype(_ELEMENTS[info.type].numpy) if info.type in _ELEMENTS else x
    return feeds


def attempt(seed, folder, context):
    """How far a mutant gets, or else the place and the traceback of its fault."""
    data, original = mutant(seed)
    (folder / "model.onnx").write_bytes(data)
    options, outcome = RunOptions(), "refused on loading"
    signal.signal(signal.SIGVTALRM, lambda *_: setattr(options, "terminate", True))
    signal.setitimer(signal.ITIMER_VIRTUAL, _PATIENCE)
    try:
        with InferenceSession(folder / "model.onnx", context=context) as session:
            outcome = "refused on running"
            assert isinstance(session.host_nodes, list)
            session.run(None, feeds_for(session, original), options)
        return "ran", ""
    except mlgraph.MLError:
        return outcome, ""
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        kind = f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}"
        return kind, "".join(traceback.format_exception(error, limit=-6, chain=False))[-3000:]


def _work(seeds, folder, results):
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    context = mlgraph.create_context(accelerated=False)
    with (folder / "stack").open("w") as stack:
        faulthandler.enable(stack)
        faulthandler.register(signal.SIGPROF, stack, chain=True)
        for seed in seeds:
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
            results.send(attempt(seed, folder, context))
        signal.setitimer(signal.ITIMER_PROF, 0)


def outcomes(seeds, folder):
    """What `attempt` gives for each seed in turn. A worker that dies or overruns is a fault, and is replaced."""
    (folder / specimens.DATA_NAME).write_bytes(specimens.DATA)
    specimens.single_nodes()
    while seeds:
        receiver, sender = multiprocessing.Pipe(duplex=False)
        worker = multiprocessing.get_context("fork").Process(target=_work, args=(seeds, folder, sender), daemon=True)
        worker.start()
        sender.close()
        try:
            while seeds:
                seeds = seeds[1:]
                yield receiver.recv()
        except EOFError:
            worker.join()
            stack = (folder / "stack").read_text().splitlines()[:16]
            end = "out of time" if worker.exitcode == -signal.SIGPROF else f"exit code {worker.exitcode}"
            yield f"{end} in {''.join(stack[1:2]).strip()}", "\n".join(stack) or end


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    seeds, start = range(options.first_seed, options.first_seed + options.count), time.time()
    clean, faults = collections.Counter(), collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        for seed, (outcome, details) in zip(seeds, outcomes(seeds, Path(folder)), strict=True):
            if details and outcome not in faults:
                print(f"# seed {seed}: {outcome}\n{details}", flush=True)
                if options.keep:
                    (options.keep / f"{seed}.onnx").write_bytes(mutant(seed)[0])
            (faults if details else clean)[outcome] += 1
            if sys.stderr.isatty():
                print(f"seed {seed}", end="\r", file=sys.stderr)
    for kind, count in faults.most_common():
        print(f"{count} of {kind}")
    tally = ", ".join(f"{count} {outcome}" for outcome, count in sorted(clean.items()))
    print(f"{options.count} files in {time.time() - start:.0f} s: {tally}, {faults.total()} faults.")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
