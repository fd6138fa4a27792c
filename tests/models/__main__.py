"""Check real models against onnxruntime: python -m tests.models [names]"""

import argparse
import itertools
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from tests.models.catalogue import MODELS
from tests.models.checks import check
from tests.models.exports import AXES, EXPORTERS, Export


def main():
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    parser = argparse.ArgumentParser(prog="python -m tests.models", description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MODELS), help=f"any of: {' '.join(MODELS)}")
    parser.add_argument("--folder", type=Path, default=cache / "mlgraph/models", help="keeps exports and references")
    parser.add_argument("--exporters", nargs="+", choices=EXPORTERS, default=EXPORTERS)
    parser.add_argument("--axes", nargs="+", choices=AXES, default=AXES, help="how networks are exported")
    parser.add_argument("--optimize", nargs="+", choices=("on", "off"), default=("on", "off"))
    parser.add_argument("--offline", action="store_true", help="use random weights, and leave out published files")
    parser.add_argument("--jobs", type=int, default=1, help="how many models to export and check at once")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in MODELS]:
        parser.error(f"there is no model {', '.join(unknown)}; the models are {', '.join(MODELS)}")
    exported = [name for name in options.names if isinstance(MODELS[name], Export)]
    published = [name for name in options.names if name not in exported]
    if options.offline and published:
        print(f"Left out, as they must be downloaded: {', '.join(published)}", flush=True)
    tasks = [(name, "published", "named") for name in published if not options.offline]
    tasks += [x for x in itertools.product(exported, options.exporters, options.axes) if x[1] in MODELS[x[0]].exporters]

    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ.setdefault("OMP_NUM_THREADS", str(max(os.cpu_count() // options.jobs, 1)))
    # A forked process cannot use a device.
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        settings = options.folder.resolve(), options.offline, options.optimize
        failures = sum(job.result() for job in as_completed([pool.submit(check, *x, *settings) for x in tasks]))
    print(f"{len(tasks) * len(options.optimize) - failures} passed, {failures} failed")
    return bool(failures) or not tasks


if __name__ == "__main__":
    sys.exit(main())
