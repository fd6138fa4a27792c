"""One model from one source, checked and reported."""

import contextlib
import pickle
import time
import traceback

from onnx_frontend import InferenceSession
from tests.models.catalogue import MODELS
from tests.models.references import worst_error
from tests.onnx.models import graphs_built


def prepared(name, source, folder, offline, axes="named"):
    """The model's file and what it should give. Both are kept in a folder, with the exporter's chatter."""
    folder = folder / f"{name}-{source}-{axes}{'-random' * offline}"
    kept = folder / "reference.pickle"
    if not kept.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "log").open("w") as log, contextlib.redirect_stdout(log), contextlib.redirect_stderr(log):
            kept.write_bytes(pickle.dumps(MODELS[name].prepare(folder / "model", source, axes, offline)))
    return pickle.loads(kept.read_bytes())


def check(name, source, axes, folder, offline, optimize):
    """Print a line for each setting of `optimize`, and return how many failed."""
    failures = 0
    for setting in optimize:
        started = time.perf_counter()
        try:
            path, runs = prepared(name, source, folder, offline, axes)
            started = time.perf_counter()
            with graphs_built() as built, InferenceSession(path, optimize=setting == "on") as session:
                error, tolerance = worst_error(session, runs)
            is_right, outcome = (
                error <= tolerance,
                f"error {error:.1e} of {tolerance:.1e} allowed, graphs: {len(built)}",
            )
        except Exception:
            is_right, outcome = False, traceback.format_exc(limit=-3)[-2000:]
        failures += not is_right
        heading = f"{'ok' if is_right else 'FAILED':7}{name:23}{source:13}{axes:7}optimisation {setting:4}"
        print(f"{heading}{time.perf_counter() - started:5.0f} s  {outcome}", flush=True)
    return failures
