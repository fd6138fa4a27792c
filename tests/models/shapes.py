"""Measure what an unseen batch size and length cost MiniLM: python -m tests.models.shapes [model.onnx]"""

import argparse
import itertools
import statistics
import time
from typing import NamedTuple

import numpy as np

from onnx_frontend import InferenceSession
from tests.models.catalogue import MINILM
from tests.models.inputs import feeds

WARM_UP, UNSEEN = 20, 200


class Cost(NamedTuple):
    shaders: int
    # Medians of a first call against a repeat of its shape.
    ratio: float
    extra_seconds: float


def cost_of_unseen_shapes(session, shapes, clock):
    """A random few of `shapes` warm the session up, and others are then measured. Every fourth is repeated."""
    shapes = np.random.default_rng(0).permutation(shapes).tolist()
    assert len(shapes) >= WARM_UP + UNSEEN

    def seconds(batch, tokens):
        given = feeds(MINILM.inputs, {"batch": batch, "tokens": tokens})
        started = clock()
        session.run(None, given)
        return clock() - started

    for shape in shapes[:WARM_UP]:
        seconds(*shape)
    before, pairs = session.context.usage["shaders"], []
    for count, shape in enumerate(shapes[WARM_UP : WARM_UP + UNSEEN]):
        first = seconds(*shape)
        if count % 4 == 0:
            pairs.append((first, seconds(*shape)))
    return Cost(
        session.context.usage["shaders"] - before,
        statistics.median(first / repeat for first, repeat in pairs),
        statistics.median(first - repeat for first, repeat in pairs),
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.models.shapes", description=__doc__)
    parser.add_argument("model", nargs="?", help="by default it is downloaded")
    parser.add_argument("--batch", type=int, default=8, help="the largest batch")
    parser.add_argument("--tokens", type=int, default=28, help="the longest sentence")
    parser.add_argument("--cpu-time", action="store_true", help="steadier than the wall clock on a software driver")
    options = parser.parse_args()
    shapes = list(itertools.product(range(1, options.batch + 1), range(1, options.tokens + 1)))
    if len(shapes) < WARM_UP + UNSEEN:
        parser.error(f"that range has {len(shapes)} shapes, but {WARM_UP + UNSEEN} are needed")
    session = InferenceSession(options.model or MINILM.fetch())
    cost = cost_of_unseen_shapes(session, shapes, time.process_time if options.cpu_time else time.perf_counter)
    print(f"On {session.context.adapter}, after {WARM_UP} shapes, {UNSEEN} more compiled {cost.shaders} shaders.")
    print(f"The median first call took {cost.ratio:.2f} times a repeat ({1000 * cost.extra_seconds:+.1f} ms).")


if __name__ == "__main__":
    main()
