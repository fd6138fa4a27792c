"""Mutated model files, loaded and run in numpy, must give a result or one of our own exceptions.

    python -m tests.fuzz.files --count 20000 --first-seed 0

A seed decides the model and its damage. Each runs in a process with 4 GB of address space and a limit on CPU time.
The first seed of each kind of fault is printed with its traceback, and `--keep FOLDER` saves its file.
"""

import argparse
import collections
import contextlib
import functools
import gc
import math
import random
import signal
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import mlgraph
from onnx_frontend import InferenceSession, RunOptions, types
from tests.fuzz import specimens
from tests.fuzz.confinement import Fault, confined
from tests.fuzz.mutations import mutated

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


def attempt(folder, context, seed):
    """How far a mutant gets."""
    data, original = mutant(seed)
    (folder / "model.onnx").write_bytes(data)
    options, outcome = RunOptions(), "refused on loading"
    signal.signal(signal.SIGVTALRM, lambda *_: setattr(options, "terminate", True))
    signal.setitimer(signal.ITIMER_VIRTUAL, _PATIENCE)
    with contextlib.suppress(mlgraph.MLError), InferenceSession(folder / "model.onnx", context=context) as session:
        outcome = "refused on running"
        assert isinstance(session.host_nodes, list)
        session.run(None, feeds_for(session, original), options)
        outcome = "ran"
    return outcome


def outcomes(seeds):
    specimens.single_nodes()  # once, rather than in each worker
    gc.freeze()  # closing a session collects garbage, which would go through all of them each time
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, specimens.DATA_NAME).write_bytes(specimens.DATA)
        yield from confined(functools.partial(attempt, Path(folder), mlgraph.create_context(accelerated=False)), seeds)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    seeds, start = range(options.first_seed, options.first_seed + options.count), time.time()
    clean, faults = collections.Counter(), collections.Counter()
    for seed, outcome in zip(seeds, outcomes(seeds), strict=True):
        if not isinstance(outcome, Fault):
            clean[outcome] += 1
            continue
        faults[outcome.kind] += 1
        if faults[outcome.kind] == 1:
            print(f"# seed {seed}: {outcome.kind}\n{outcome.details}", flush=True)
            if options.keep:
                (options.keep / f"{seed}.onnx").write_bytes(mutant(seed)[0])
    for kind, count in faults.most_common():
        print(f"{count} of {kind}")
    tally = ", ".join(f"{count} {outcome}" for outcome, count in sorted(clean.items()))
    print(f"{options.count} files in {time.time() - start:.0f} s: {tally}, {faults.total()} faults.")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
