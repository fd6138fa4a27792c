"""A start from the cache gives the same bits and compiles nothing, and no state of the cache does any harm."""

import errno
import gzip
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

import mlgraph
import onnx_frontend
from mlgraph import cache
from mlgraph.compiler import Compiler
from mlgraph.ir import codec, dims
from onnx_frontend import InferenceSession, registry, translation
from onnx_frontend.session import runner

WEIGHTS = np.random.default_rng(0).standard_normal((40, 40), "f")
MODELS = {
    "fixed": "(float[5,40] x) => (float[5,40] y) { p = MatMul(x, w) y = Softmax(p) }",
    "named": "(float[N,40] x) => (float[N,N] y) {t = Transpose(w) p = MatMul(x, t) u = Transpose(x) y = MatMul(p, u)}",
    "segments": """(float[N,40] x) => (float[?,40] y, float[?,40] z) <float zero={0}, int64 n={3}, bool go={1},
        int64[1] one={1}> { s = ReduceSum<keepdims=0>(x, one) k = Greater(s, zero) rows = Compress<axis=0>(x, k)
        total = ReduceSum<keepdims=0>(rows) positive = Greater(total, zero)
        y = If(positive) <then_branch = a () => (float[?,40] r) {
                m = MatMul(rows, w) at = NonZero(k) c = Cast<to=1>(at) t = ReduceSum(c) e = Add(m, t) r = Celu(e) },
            else_branch = b () => (float[?,40] r) { r = Neg(rows) }>
        z = Loop(n, go, y) <body = c (int64 i, bool on, float[?,40] h) => (bool more, float[?,40] g) {
            more = Identity(on) q = MatMul(h, w) g = Tanh(q) }> }""",
    "driven": """(float[N,40] x) => (int64[?,3] y, float[?,40] z) <int64[3] b={1,-1,4}, int64[3] s={1,4,-1},
        int64 most={9}, float limit={0.2}, bool go={1}> { boxes = Reshape(x, b) all = Reshape(x, s)
        scores = Softplus(all) across = Transpose<perm=[0,2,1]>(boxes) both = Mul(scores, across)
        y = NonMaxSuppression(boxes, both, most, limit)
        z = Loop("", go, x) <body = c (int64 i, bool on, float[?,40] h) => (bool more, float[?,40] g) {
            more = Less(i, most) q = MatMul(h, w) g = Tanh(q) }> }""",
    "float64": """(float[N,40] x) => (float[N,40] y) {
        p = MatMul(x, w) d = Cast<to=11>(p) e = Mul(d, d) f = Cast<to=1>(e)
        y = MeanVarianceNormalization<axes=[1]>(f) }""",
}


def made(name, weights=WEIGHTS):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {MODELS[name]}')
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return model


def run(model, context, rows=5, **options):
    feeds = {"x": np.random.default_rng(rows).standard_normal((rows, 40), "f")}
    with InferenceSession(model, context=context, **options) as session:
        return [y.tobytes() for y in session.run(None, feeds)], session.host_nodes


@pytest.fixture
def folder(gpu, tmp_path, monkeypatch):
    monkeypatch.setenv("MLGRAPH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def work(monkeypatch):
    """The traces and compilations so far."""
    done, trace, program = [], runner.trace, Compiler.program
    monkeypatch.setattr(runner, "trace", lambda *x: done.append("trace") or trace(*x))
    monkeypatch.setattr(Compiler, "program", lambda *x: done.append("compile") or program(*x))
    return done


def entries(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("name", MODELS)
def test_a_cached_start_gives_the_same_bits_and_neither_traces_nor_compiles(gpu, folder, work, name, monkeypatch):
    sizes = [5] if name == "fixed" else [5, 2, 200]
    first = [run(made(name), gpu, rows) for rows in sizes]
    assert {"trace", "compile"} <= set(work)
    work.clear()
    assert [run(made(name), gpu, rows) for rows in sizes] == first
    assert not work
    monkeypatch.setenv("MLGRAPH_CACHE", "off")
    assert [run(made(name), gpu, rows) for rows in sizes] == first


def test_a_restored_graph_compiles_for_new_sizes(gpu, folder, work, monkeypatch):
    run(made("named"), gpu, 200)
    work.clear()
    later = run(made("named"), gpu, 3)
    assert work == ["compile"]
    monkeypatch.setenv("MLGRAPH_CACHE", "off")
    assert run(made("named"), gpu, 3) == later


def test_a_built_graph_is_cached_too(gpu, folder, work):
    def built(weights):
        builder = mlgraph.MLGraphBuilder(gpu)
        x = builder.input("x", data_type="float32", shape=["n", 40])
        graph = builder.build({"y": x * builder.reduce_max(builder.constant(weights))})
        return gpu.compute(graph, {"x": np.ones((2, 40), "f")})["y"]

    for weights, compilations in ((WEIGHTS, 1), (WEIGHTS.copy(), 1), (WEIGHTS + 1, 2)):
        assert (built(weights) == weights.max()).all() and len(work) == compilations


SCRIPT = """
import sys, numpy as np, onnx_frontend
from onnx_frontend.session import runner
built, build = [], runner.trace
runner.trace = lambda *x: built.append(x) or build(*x)
(y,) = onnx_frontend.InferenceSession(sys.argv[1]).run(None, {"x": np.ones((5, 40), "f")})
print(y.tobytes().hex(), len(built), "mlgraph.compiler" in sys.modules)
"""


def in_a_process(path, cwd=None):
    command = [sys.executable, "-c", SCRIPT, path]
    return subprocess.run(command, capture_output=True, text=True, check=True, cwd=cwd).stdout.split()


def test_processes_share_the_cache_until_the_code_is_edited(folder, tmp_path):
    for package in (mlgraph, onnx_frontend):
        shutil.copytree(package.__path__[0], tmp_path / package.__name__)
    onnx.save(made("fixed"), path := tmp_path / "model.onnx")
    with ThreadPoolExecutor(2) as pool:
        (bits, *_), (same, *_) = pool.map(in_a_process, [path] * 2, [tmp_path] * 2)
    assert bits == same and in_a_process(path, tmp_path) == [bits, "0", "False"]
    source = next((tmp_path / "mlgraph").rglob("exponential.wgsl"))
    times = source.stat()
    source.write_text(source.read_text().replace("// ", "//~", 1))
    os.utime(source, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert in_a_process(path, tmp_path) == [bits, "1", "True"]


@pytest.mark.parametrize("form", ["proto", "file", "external"])
def test_a_changed_weight_is_never_stale(gpu, folder, tmp_path, form):
    text = "(float[5,40] x) => (float[5,40] y) { m = ReduceMax(w) y = Mul(x, m) }"  # whose maximum is compiled in
    for largest in (7, 8, 7):
        model, weights = onnx.parser.parse_model(f'<opset_import: ["": 17]> g {text}'), WEIGHTS.copy()
        weights[-1, -1] = largest
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
        if form != "proto":
            (tmp_path / "data").unlink(missing_ok=True)
            onnx.save(model, model := tmp_path / "m.onnx", save_as_external_data=form == "external", location="data")
        assert (InferenceSession(model, context=gpu).run(None, {"x": np.ones((5, 40), "f")})[0] == largest).all()


def test_options_targets_and_registered_operators_are_in_the_key(gpu, folder, work, monkeypatch):
    from tests.devices import context_like

    plain = run(made("fixed"), gpu)
    for other in (
        lambda: run(made("fixed"), gpu, optimize=False),
        lambda: run(made("fixed"), context_like("small GPU")),
    ):
        work.clear()
        other()
        assert "compile" in work
    monkeypatch.setitem(registry.handlers(), ("", "Softmax"), list(registry.handlers()["", "Softmax"]))
    factors = [2.0]
    translation("Softmax")(lambda call, x: x * factors[0])
    doubled = run(made("fixed"), gpu)
    factors[0] = 3.0  # which no key could see
    assert len({plain[0][0], doubled[0][0], run(made("fixed"), gpu)[0][0]}) == 3


def test_entries_are_plain_data_without_the_weights(gpu, folder):
    run(made("segments"), gpu)
    for path in entries(folder):
        _, *lines = (text := gzip.decompress(path.read_bytes()).decode()).split("\n")
        assert all(isinstance(json.loads(line), list) for line in lines)
        assert WEIGHTS[0, :2].tobytes().hex() not in text


def rewritten(path, change):
    path.write_bytes(gzip.compress(change(gzip.decompress(path.read_bytes()))))


DAMAGE = {
    "empty": lambda path, _: path.write_bytes(b""),
    "truncated": lambda path, _: path.write_bytes(path.read_bytes()[:-9]),
    "flipped": lambda path, _: path.write_bytes(bytes(x ^ (k == 99) for k, x in enumerate(path.read_bytes()))),
    "not JSON": lambda path, _: rewritten(path, lambda text: text[:-5]),
    "unknown record": lambda path, _: rewritten(path, lambda text: text.replace(b'"tuple"', b'"eval"')),
    "another's": lambda path, others: path.write_bytes(others[0]),
    "a folder": lambda path, _: (path.unlink(), path.mkdir()),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_costs_only_a_compilation(gpu, folder, work, damage):
    expected, paths = run(made("fixed"), gpu), entries(folder)
    contents = [path.read_bytes() for path in paths]
    for k, path in enumerate(paths):
        DAMAGE[damage](path, contents[:k] + contents[k + 1 :])
    work.clear()
    assert run(made("fixed"), gpu) == expected and work == ["trace", "compile"]
    assert run(made("fixed"), gpu) == expected and (len(work) == 2 or damage == "a folder")


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS, errno.EACCES])
def test_a_disk_that_cannot_be_written_is_harmless(gpu, folder, monkeypatch, code):
    def half_written(path, data):
        with path.open("wb") as file:
            file.write(data[:20])
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(Path, "write_bytes", half_written)
    assert run(made("fixed"), gpu) == run(made("fixed"), gpu) and not entries(folder)


def test_a_file_in_the_folders_place_is_harmless(gpu, folder):
    folder.write_text("mine")
    assert run(made("fixed"), gpu) == run(made("fixed"), gpu) and folder.read_text() == "mine"


def test_the_size_is_bounded_and_what_is_used_stays(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 4 << 20)
    keys = [cache.key("mlgraph", str(number)) for number in range(400)]
    for key in keys:
        cache.store(key, "", os.urandom(30_000).hex())
        assert cache.find(keys[0], lambda _: True, len) == 60_000
    assert 2 << 20 < cache.usage().nbytes <= 4 << 20


def test_the_command_shows_and_clears_only_its_own_files(gpu, folder):
    def command(*words):
        line = [sys.executable, "-m", "onnx_frontend.cli", "cache", "--json", *words]
        return json.loads(subprocess.run(line, capture_output=True, check=True).stdout)

    run(made("fixed"), gpu)
    (mine := entries(folder)[0].with_name("notes.txt")).write_text("mine")
    assert command() | {"bytes": 0} == {"folder": str(folder), "entries": 2, "bytes": 0, "max_bytes": cache.MAX_BYTES}
    assert command("--clear")["entries"] == 0 and entries(folder) == [mine]


def test_the_codec_keeps_apart_what_only_compares_equal():
    n = dims.named('a "name"\n')
    value = {"numbers": (1, 1.0, True, -0.0, 0.0, 2**70, float("inf")), (n + 1) // 2: [n >= 3, None, b"\xff", ((), [])]}
    assert repr(codec.decode(text := codec.encode(value))) == repr(value) and "\n" not in text
