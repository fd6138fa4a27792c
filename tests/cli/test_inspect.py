"""`mlgraph inspect`, and its page."""

import itertools
import json
import os
import re
import shutil
import subprocess
from html import unescape
from pathlib import Path

import numpy as np
import pytest

NETWORK = """(float[n, 8] x) => (float[n, 8] y, float[?, 8] where) {
    [size] s = Shape(x)
    [product] a = MatMul(x, w)
    [activate] b = Relu(a)
    [view] c = Reshape(b, s)
    [again] d = MatMul(c, w)
    [residual] y = Add(d, x)
    [find] where = Unique <axis = 0> (y)
}"""
WEIGHTS = np.eye(8, dtype=np.float32) / 2
AWKWARD = [
    "</script><script>document.title='owned'</script>",
    "<!--<script>",
    "$data [red]\x1b[2J\n",
    "層 \u2028\"'&amp;",
]


def rename(proto):
    for node, name in zip(proto.graph.node[1:], AWKWARD, strict=False):
        node.name = name
    for holder in (*proto.graph.node, proto.graph):
        for index, value in enumerate(holder.input):
            if value == "x":
                holder.input[index] = AWKWARD[0]
    proto.graph.input[0].name = AWKWARD[0]
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = AWKWARD[2]


def page_data():
    return json.loads(re.search('id="data"[^>]*>(.*?)</script>', Path("page.html").read_text("utf-8"))[1])


def test_without_a_run(cli, model):
    model(NETWORK, w=WEIGHTS)
    report = cli("inspect model.onnx --no-run --json").json
    assert report["inputs"] == [{"name": "x", "type": "tensor(float)", "shape": ["n", 8]}]
    assert report["outputs"][1] == {"name": "where", "type": "tensor(float)", "shape": [None, 8]}
    assert report["operators"] == {"MatMul": 2, "Shape": 1, "Relu": 1, "Reshape": 1, "Add": 1, "Unique": 1}
    assert (report["on_host"], report["unsupported"]) == ({"Unique": ["find"]}, {})
    assert (report["weight_bytes"], report["run"]) == (WEIGHTS.nbytes, None)


def test_an_unsupported_model_is_still_shown(cli, model):
    model("(float[2] x) => (float[2] y) { [odd] a = acme.Odd(x) y = Relu(a) }")
    assert "Unsupported:\n  acme.Odd: 'odd'\n" in cli("inspect model.onnx --html page.html", status=3).out
    assert [(box["role"], box["sources"]) for box in page_data()["boxes"]] == [
        ("input", []),
        ("unsupported", [0]),
        ("node", [1]),
        ("output", [2]),
    ]


def test_a_model_that_fails_on_random_inputs_is_still_shown(cli, model):
    model("(float[7] x, int64[2] s) => (float[?, ?] y) { y = Reshape(x, s) }")
    outcome = cli("inspect model.onnx --numpy s=[2,2] --random", status=3)
    assert "1 Reshape" in outcome.out and "could not be run" in outcome.err


def test_kernels_and_their_diagram(cli, model, gpu):
    model(NETWORK, w=WEIGHTS)
    out = cli("inspect model.onnx --dim n=4 --kernels --html page.html --wgsl all.wgsl").out
    assert "MatMul product, Relu activate" in out and "Device memory" in out
    data = page_data()
    assert all(shader in Path("all.wgsl").read_text() for shader in data["shaders"])
    assert "@compute" in data["shaders"][0]
    drawn = [(box["role"], [node["name"] for node in box["nodes"]], sorted(box["sources"])) for box in data["boxes"]]
    assert [name for _, names, _ in drawn[1:3] for name in names] == [
        "product",
        "activate",
        "view",
        "again",
        "residual",
    ]
    assert [(role, sources) for role, _, sources in drawn] == [
        ("input", []),
        ("kernel", [0]),
        ("kernel", [0, 1]),
        ("host", [2]),
        ("output", [2]),
        ("output", [3]),
    ]


def test_boxes_never_overlap_and_arrows_point_down(cli, model):
    random = np.random.default_rng(0)
    nodes = " ".join(f"v{i} = Add(v{random.integers(i)}, v{random.integers(i)})" for i in range(1, 80))
    model(f"(float[2] v0) => (float[2] v79) {{ {nodes} }}")
    cli("inspect model.onnx --no-run --html page.html")
    data = page_data()
    boxes, half = data["boxes"], data["boxWidth"] / 2
    assert len(boxes) == 81
    for a, b in itertools.permutations(boxes, 2):
        assert abs(a["place"][0] - b["place"][0]) > 2 * half or not 0 <= b["place"][1] - a["place"][1] <= a["height"]
    for box in boxes:
        x, y = box["place"]
        assert all(boxes[source]["place"][1] < y for source in box["sources"])
        assert {line[0] for line in data["lines"] if line[3:] == [x, y]} == set(box["sources"])
        assert not any(abs(x1 - x) <= half and y1 <= y < y2 for _, x1, y1, _, y2 in data["lines"])


def test_awkward_names_stay_text(cli, model):
    model(NETWORK, rename, w=WEIGHTS)
    outcome = cli("inspect model.onnx --numpy --html page.html")
    assert r"$data [red]\x1b[2J\n" in outcome.out and "\x1b" not in outcome.out + outcome.err
    page = Path("page.html").read_text("utf-8")
    assert page.count("</script>") == page.count("<script") == 2 and "<!--" not in page
    assert not re.search("https?:", page)
    assert set(AWKWARD) <= {node["name"] for box in page_data()["boxes"] for node in box["nodes"]}


@pytest.mark.integration
def test_the_page_in_a_browser(cli, model, gpu, tmp_path):
    browser = shutil.which("chromium") or pytest.skip("chromium is not installed")
    model(NETWORK, rename, w=WEIGHTS)
    cli("inspect model.onnx --html page.html")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    address = f"{(tmp_path / 'page.html').as_uri()}#1"
    dom = subprocess.run([browser, *flags, address], capture_output=True, check=True, timeout=120).stdout.decode()
    assert "<title>model.onnx · mlgraph</title>" in dom
    assert dom.count('<a class="box ') == len(page_data()["boxes"])
    panel = re.search("<aside>(.*)</aside>", dom, re.DOTALL)[1]
    assert "<script" not in panel and AWKWARD[0] in unescape(panel) and "@compute" in panel
