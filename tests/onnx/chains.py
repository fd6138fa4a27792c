"""Times the loading and the first run of long chains of nodes, in numpy and as shaders.

python -m tests.onnx.chains 5000 50000
"""

import sys
import time

import numpy as np

import mlgraph
from onnx_frontend import InferenceSession
from tests.onnx.models import assert_same, f32, i64, model, node

FEEDS = {"v0": np.arange(16, dtype=np.float32).reshape(4, 4)}
_LINKS = [("Add", "one"), ("Transpose", ""), ("MatMul", "eye"), ("Transpose", ""), ("Reshape", "shape")]


def chain(length):
    """Each five nodes add one to their input. They are written last first, so that they need sorting."""
    nodes = [node(_LINKS[i % 5][0], f"v{i} {_LINKS[i % 5][1]}", f"v{i + 1}") for i in range(length)]
    constants = {"one": f32(1), "eye": np.eye(4, dtype=np.float32), "shape": i64([4, 4])}
    return model(nodes[::-1], [FEEDS], f"v{length}", constants).SerializeToString()


def check(session, length):
    assert_same(session.run(None, FEEDS), [FEEDS["v0"] + length // 5], rtol=0, atol=0)


def main():
    for context in (mlgraph.create_context(accelerated=False), mlgraph.create_context()):
        check(InferenceSession(chain(10), context=context), 10)  # so that no figure includes compiling shaders
        for length in map(int, sys.argv[1:]):
            data, start = chain(length), time.process_time()
            with InferenceSession(data, context=context) as session:
                loaded = time.process_time()
                check(session, length)
                ran = time.process_time()
            print(f"{context.adapter}, {length} nodes: load {loaded - start:.2f} s, first run {ran - loaded:.2f} s")


if __name__ == "__main__":
    main()
