"""Large models work, and tiny files that ask for too much do not."""

import contextlib
import cProfile
import inspect
import json
import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest

import mlgraph
from onnx_frontend import InferenceSession, UnsupportedError
from onnx_frontend.loading import limits, reader, wire
from tests.onnx import chains
from tests.onnx.models import assert_same, f32, i64, model, node

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="memory is capped and measured as Linux does it")


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_tiny_files_that_ask_for_everything_are_refused_in_seconds_under_4_gb():
    from tests.fuzz.bombs import BOMBS

    outcomes = [json.loads(line) for line in python("-m", "tests.fuzz.bombs").splitlines()]
    assert [name for name, _, _ in outcomes] == list(BOMBS)
    for name, seconds, message in outcomes:
        assert seconds is not None and seconds < 10, (name, message)
        assert re.search(r"(at most|more than|over|greatest.* is|from 0 to) \d+|does not fit in memory", message), name


def test_mutated_files_give_only_our_own_exceptions():
    assert python("-m", "tests.fuzz.files", "--count", "1000").endswith(" 0 faults.\n")


def test_the_limits_on_tensors_are_the_builders(host):
    assert host.op_support_limits()["maxTensorByteLength"] == limits.MAX_TENSOR_BYTES
    builder = mlgraph.MLGraphBuilder(host, extended=True)
    builder.input("x", data_type="float32", shape=[1] * limits.MAX_RANK)
    with pytest.raises(TypeError, match="greatest rank"):
        builder.input("y", data_type="float32", shape=[1] * (limits.MAX_RANK + 1))


def test_subgraphs_nest_up_to_the_limit(host):
    from tests.fuzz.bombs import FEEDS, nested

    session = InferenceSession(nested(limits.MAX_NESTING).SerializeToString(), context=host)
    assert_same(session.run(None, FEEDS), [-FEEDS["x"]])
    for depth in (limits.MAX_NESTING + 1, 2000):
        with pytest.raises(UnsupportedError, match=f"nest more than {limits.MAX_NESTING} deep"):
            InferenceSession(nested(depth), context=host)


@contextlib.contextmanager
def spare_frames(count):
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + count)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def calls_to_run(context, length):
    """Counting calls tells linear from quadratic as timing would, but whatever else the machine is doing."""
    data = chains.chain(length)
    with spare_frames(300), cProfile.Profile() as calls:
        chains.check(InferenceSession(data, context=context), length)
    return sum(entry.callcount for entry in calls.getstats())


def test_chains_take_linear_time_and_no_recursion(context):
    calls_to_run(context, 10)
    assert calls_to_run(context, 2000) < 11 * calls_to_run(context, 200)


@pytest.mark.integration
def test_a_chain_of_50_000_nodes(context):
    chains.check(InferenceSession(chains.chain(50_000), context=context), 50_000)


LOOK_UP = """
import json, re, sys, pathlib, mlgraph, onnx_frontend
session = onnx_frontend.InferenceSession(sys.argv[1], context=mlgraph.create_context(accelerated=False))
(rows,) = session.run(None, {"ids": [0, -1]})
peak = int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]) * 1024
print(json.dumps([rows[:, -1].tolist(), peak]))
"""


def looking_up(tables):
    nodes = [node("Gather", f"{name} ids", f"{name}_rows") for name in tables]
    return model([*nodes, node("Sum", " ".join(x.output[0] for x in nodes), "y")], [{"ids": i64([0, -1])}], "y")


def test_a_model_over_2_gb_loads_in_little_more_than_its_size(tmp_path):
    proto, rows = looking_up("abc"), 180_000
    with (tmp_path / "data").open("wb") as sparse:
        for number, name in enumerate("abc", 1):
            entries = [{"key": "location", "value": "data"}, {"key": "offset", "value": str(sparse.tell())}]
            proto.graph.initializer.add(
                name=name, data_type=onnx.TensorProto.FLOAT, dims=[rows, 1024], data_location=1, external_data=entries
            )
            sparse.seek(rows * 4096 - 4, 1)
            sparse.write(f32(10**number).tobytes())
        size = sparse.tell()
    (tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
    last, peak = json.loads(python("-c", LOOK_UP, tmp_path / "model.onnx"))
    assert last == [0, 1110]
    assert size > 2**31 and peak < size + 300e6


@pytest.mark.parametrize("place", ["raw_data", "float_data", "Constant"])
def test_weights_in_the_file_are_held_once(tmp_path, place):
    proto, table = looking_up("a"), np.ones((2500, 1024), np.float32)
    tensor = onnx.TensorProto(name="a", data_type=onnx.TensorProto.FLOAT, dims=table.shape)
    number = tensor.FLOAT_DATA_FIELD_NUMBER if place == "float_data" else tensor.RAW_DATA_FIELD_NUMBER
    tensor.MergeFromString(wire.delimited(number, table.tobytes()))
    if place == "Constant":
        proto.graph.node.append(node("Constant", "", "a", value=tensor))
    else:
        proto.graph.initializer.append(tensor)
    (tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
    tracemalloc.start()
    try:
        loaded = reader.load(tmp_path / "model.onnx")
        assert tracemalloc.get_traced_memory()[1] < 1.1 * table.nbytes
    finally:
        tracemalloc.stop()
    assert loaded.proto.ByteSize() < 1000
