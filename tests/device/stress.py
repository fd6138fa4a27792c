"""Threads that load, run and drop sessions on one device, checking every result.

python -m tests.device.stress [THREADS] [SECONDS]
"""

import gc
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.parser

from onnx_frontend import InferenceSession

MODEL = """<ir_version: 10, opset_import: ["": 21]>
    g (float[N,4] x) => (float[N,4] y) { t = Transpose(x) s = MatMul(x, t) p = MatMul(s, x) y = MatMul(p, w) }"""


def work(seed, end):
    rng, count = np.random.default_rng(seed), 0
    while time.monotonic() < end:
        model, w = onnx.parser.parse_model(MODEL), rng.integers(-2, 3, (4, 4)).astype("f")
        model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
        session = InferenceSession(model)
        for _ in range(rng.integers(1, 4)):
            x, way = rng.integers(-2, 3, (rng.choice([3, 9, 70]), 4)).astype("f"), rng.integers(3)
            if way == 0:
                (y,) = session.run_async(None, {"x": x}).result()
            else:
                (y,) = session.run(["y"], {"x": x}, on_device=["y"] * (way - 1))
            np.testing.assert_array_equal(np.asarray(y), x @ x.T @ x @ w)
        if rng.random() < 0.05:
            rng.choice([session.close, gc.collect])()
        count += 1
    return count


def main(threads=8, seconds=300):
    with ThreadPoolExecutor(threads) as pool:
        counts = list(pool.map(work, range(threads), [time.monotonic() + seconds] * threads))
    print(f"{sum(counts)} sessions on {threads} threads, with no fault")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
