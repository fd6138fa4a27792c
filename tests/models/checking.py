"""One model from one source, checked and reported."""

import contextlib
import pickle
import time
import traceback

from onnx_frontend import InferenceSession
from tests.models.catalogue import MODELS
from tests.models.references import worst_error


def prepared(name, source, folder, offline):
    """The model's file and what it should give. Both are kept in a folder, with the exporter's chatter."""
    folder = folder / f"{name}-{source}{'-random' * offline}"
    kept = folder / "reference.pickle"
    if not kept.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "log").open("w") as log, contextlib.redirect_stdout(log), contextlib.redirect_stderr(log):
            kept.write_bytes(pickle.dumps(MODELS[name].prepare(folder / "model", source, offline)))
    return pickle.loads(kept.read_bytes())


def check(name, source, folder, offline, optimize):
    """Print a line for each setting of `optimize`, and return how many failed."""
    failures = 0
    for setting in optimize:
        started = time.perf_counter()
        try:
            path, runs = prepared(name, source, folder, offline)
            started = time.perf_counter()
            with InferenceSession(path, optimize=setting == "on") as session:
                error, tolerance = worst_error(session, runs)
            is_right, outcome = error <= tolerance, f"error {error:.1e} of {tolerance:.1e} allowed"
        except Exception:
            is_right, outcome = False, traceback.format_exc(limit=-3)[-2000:]
        failures += not is_right
        heading = f"{'ok' if is_right else 'FAILED':7}{name:23}{source:13}optimisation {setting:4}"
        print(f"{heading}{time.perf_counter() - started:5.0f} s  {outcome}", flush=True)
    return failures
