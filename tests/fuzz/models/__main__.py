"""Random ONNX models with named axes, each fed a series of shapes in one session, against onnxruntime.

    python -m tests.fuzz.models --count 5000 --seed 0 --jobs 2

A seed decides the model and its feeds. A wrong value, shape or type is a fault, as is any exception, our own included:
every model is valid and within the limits. Each fault is printed with the smallest model found that still shows it.
"""

import argparse
import os
import sys
import time

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("MLGRAPH_CACHE", "off")  # thousands of models would push the user's own out

from tests.fuzz.models import workers


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--numpy", action="store_true", help="use no shaders, which finds faults of tracing sooner")
    options = parser.parse_args()
    seeds, faults, start = range(options.seed, options.seed + options.count), 0, time.time()
    for seed, report in zip(seeds, workers.reports(seeds, options.jobs, not options.numpy), strict=True):
        if report:
            faults += 1
            print(report, flush=True)
        print(f"seed {seed}", end="\r", file=sys.stderr)
    context = workers.context(not options.numpy)
    place = context.adapter if context.accelerated else "numpy"
    print(f"{options.count} models in {time.time() - start:.0f} s on {place}: {faults} faults.")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
