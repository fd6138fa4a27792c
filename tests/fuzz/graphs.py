"""Random builder graphs as fused shaders, against the unfused interpreter.

    python -m tests.fuzz.graphs --count 2000 --first-seed 0 --jobs 2

A seed decides the graph, its data and the profile of tests/devices.py that runs it. Each fault is printed as the
smallest program found that still shows one.
"""

import argparse
import collections
import functools
import multiprocessing
import random
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import numpy as np

import mlgraph
from mlgraph.compiler.schedule import stencil
from mlgraph.ir import dims
from tests.devices import PROFILES, context_like
from tests.fuzz import oracle
from tests.fuzz.moves import Author
from tests.fuzz.programs import Trace, data


@functools.cache
def _host():
    return mlgraph.create_context(accelerated=False)


def generate(seed):
    return Author(seed, _host()).program()


def check(program, context):
    """Raise if the program runs wrongly. Otherwise, count its output elements and those that were judged sharply."""
    trace, counts = Trace(context, program.lines), collections.Counter()
    outputs = {name: trace[name] for name in program.outputs}
    graph = trace.builder.build(outputs)
    for sizes in program.runs:
        feeds = {name: data(name, dtype, dims.concrete(shape, sizes)) for name, (dtype, shape) in graph.inputs.items()}
        balls = oracle.evaluate([operand._node for operand in outputs.values()], feeds, sizes)
        states = {name: _tensor(context, x) for name, x in feeds.items() if name.startswith("state")}
        for (name, actual), ball in zip(
            context.compute(graph, feeds | states, sizes=sizes).items(), balls, strict=True
        ):
            assert actual.shape == ball.value.shape, f"{name} has shape {actual.shape}, not {ball.value.shape}"
            if len(wrong := np.argwhere(ball.excludes(actual))):
                at = tuple(wrong[0].tolist())
                raise AssertionError(
                    f"{name}{list(at)} is {actual[at]}, not {ball.value[at]} ± {ball.radius[at]:.2g}, with {sizes}; "
                    f"{len(wrong)} of {actual.size} are wrong"
                )
            counts.update(results=1, sharpness=ball.is_sharp().mean())
    return counts


def _tensor(context, array):
    tensor = context.create_tensor(data_type=array.dtype.name, shape=array.shape, writable=True)
    context.write_tensor(tensor, array)
    return tensor


def _any_stencil(problem, target, _):
    """Tensors this small would never be given the larger tiles."""
    return random.Random(str(problem.space)).choice(stencil.candidates(problem, target))


def attempt(program, profile):
    """What went wrong, if anything did, and the counts."""
    try:
        with mock.patch.object(stencil, "choose", _any_stencil):
            return "", check(program, context_like(profile))
    except Exception as error:
        if isinstance(error, mlgraph.NotSupportedError) and "shard_bytes" in PROFILES[profile]:
            return "", collections.Counter(refused=1)  # one dispatch reaches more shards than can be bound
        return "".join(traceback.format_exception(error, limit=-2))[-2000:], collections.Counter(faults=1)


def shrink(program, profile):
    """A program that fails, while none that is one step simpler does."""
    for candidate in program.simpler(_host()):
        if attempt(candidate, profile)[0]:
            return shrink(candidate, profile)
    return program


def run_seed(seed):
    """The report of a fault, or an empty string, and the counts."""
    program, profile = generate(seed), list(PROFILES)[seed % len(PROFILES)]
    fault, counts = attempt(program, profile)
    if fault:
        program = shrink(program, profile)
        fault = f"# seed {seed}, as {profile}\n{program}\n{attempt(program, profile)[0] or fault}"
    return fault, counts


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    seeds, totals, start = (
        range(options.first_seed, options.first_seed + options.count),
        collections.Counter(),
        time.time(),
    )
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for seed, (fault, counts) in zip(seeds, pool.map(run_seed, seeds), strict=True):
            totals.update(counts)
            if fault:
                print(fault, flush=True)
            print(f"seed {seed}", end="\r", file=sys.stderr)
    print(
        f"{options.count} graphs in {time.time() - start:.0f} s on {mlgraph.create_context().adapter}: "
        f"{totals['faults']} faults, {totals['refused']} refused for their shards. On average, "
        f"{totals['sharpness'] / max(totals['results'], 1):.0%} of an output was judged to within 5%."
    )
    return bool(totals["faults"])


if __name__ == "__main__":
    sys.exit(main())
