"""The benchmarks at tiny sizes: each measures the right thing, and notices a wrong output. No time is checked."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from benchmarks import figures, operators
from benchmarks.bound_decoder import BoundDecoder
from benchmarks.decoders import Decoder
from benchmarks.llama_files import Llama
from benchmarks.loops import LOOPS
from benchmarks.models import Model
from benchmarks.operator_cases import SIZES
from mlgraph.ir import dims
from onnx_frontend import InferenceSession
from onnx_frontend.generation import Generator
from tests.models import inputs, networks
from tests.models.references import onnxruntime_session

_LLAMA = Llama(layers=1, heads=2, kv_heads=1, head_size=32, mlp_width=96, vocabulary=80)
_DECODER = Decoder(_LLAMA, prompt=8, new_tokens=2, short_context=3, long_context=12)
_TABLE = {
    "bert": {"mlgraph": {"ms": 2}, "cuda-graph": {"ms": 1}, "ort": {"ms": 8}, "ort-capture": {"ms": 6}},
    "llama": {"mlgraph": {"rate": 500}, "mlgraph-dawn": {"rate": 900, "wrong": True}, "ort": {"rate": 200}},
    "alone": {"mlgraph": {"ms": 1}},
}


@pytest.fixture(autouse=True)
def _brief(monkeypatch):
    monkeypatch.setattr(figures, "_SECONDS", 0)


@pytest.fixture
def llama(tmp_path):
    _DECODER.make(path := tmp_path / "model.onnx")
    return path


def test_speedups_are_over_the_best_peer_and_leave_out_wrong_outputs():
    assert figures.speedups(_TABLE) == {"bert": {"mlgraph": 3, "cuda-graph": 6}, "llama": {"mlgraph": 2.5}}


def test_the_chart_is_drawn_from_files_of_figures(tmp_path):
    first, second, picture = (tmp_path / name for name in ("first.json", "second.json", "speed.svg"))
    first.write_text(json.dumps(_TABLE))
    second.write_text(json.dumps({"bert": {"mlgraph": {"ms": 1.5}}}))
    command = [sys.executable, "-m", "benchmarks.chart", first, second, picture]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[1])
    texts = [x.text for x in ElementTree.parse(picture).findall("{*}text")]
    assert texts[texts.index("bert") : -1] == ["bert", "4.0", "6.0", "llama", "2.5"]


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_is_timed_over_all_its_iterations(name, tmp_path):
    loop = LOOPS[name]._replace(iterations=9)
    loop.make(path := tmp_path / "model.onnx")
    for engine in "mlgraph", "ort-cpu":
        measured = loop.measure(engine, path)
        assert "wrong" not in measured and measured["iteration_us"] == pytest.approx(1e3 * measured["ms"] / 9)


def test_every_operator_case_builds_with_the_same_shape_from_named_axes(host):
    for trial in operators.trials():
        if trial.size == "named":
            fixed, named = (operators.declared(host, each)[2] for each in (trial._replace(size="large"), trial))
            assert (named.data_type, dims.concrete(named.shape, SIZES["large"])) == (
                fixed.data_type,
                tuple(fixed.shape),
            )


def test_an_operator_is_judged_by_the_tightest_limit(gpu):
    timing = operators.measure(operators.Trial("matmul", "float16", "small"))
    assert (timing.nbytes, timing.flops) == (2 * (1024 + 2 * 16) * 1024, 2 * 16 * 1024**2)
    timing = timing._replace(kernel_seconds=8)
    limits = [(4, 1e9, 1e9), (1, timing.nbytes / 2, 1e9), (0.1, 1e9, timing.flops)]
    assert [operators.Limits(*each).distance(timing) for each in limits] == [2, 4, 8]


def test_a_decoder_is_checked_against_its_reference(gpu, llama):
    measured = _DECODER.measure("mlgraph", llama)
    assert measured["error"] < 0.02 and {"rate", "long_rate", "prompt_rate", "bound_rate"} <= measured.keys()
    np.save(llama.with_suffix(".npy"), -np.load(llama.with_suffix(".npy")))
    assert _DECODER.measure("ort-cpu", llama)["wrong"]


def test_peers_decode_the_same_tokens_as_the_generator(gpu, llama):
    ours = Generator(InferenceSession(llama, context=gpu), 16)
    theirs = BoundDecoder(onnxruntime_session(llama), "ort-cpu", 16, _LLAMA.head_size)
    for kept, prompt in ((0, [5, 6, 7]), (4, [9]), (3, [])):
        ours.rewind(kept)
        theirs.rewind(kept)
        assert list(theirs.generate(prompt, max_tokens=4)) == list(ours.generate(prompt, max_tokens=4, temperature=0))


@pytest.mark.integration
def test_a_model_is_traced_small_and_measured_at_its_own_sizes(gpu, tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2, "num_hidden_layers": 1}
    tokens = {"input_ids": inputs.ids(100, 2, "tokens"), "attention_mask": inputs.mask(2, "tokens")}
    model = Model(lambda: networks.transformer("BertModel", **sizes), tokens, "last_hidden_state", True, {"tokens": 24})
    model.make(path := tmp_path / "model.onnx")
    assert model.measure("mlgraph", path)["error"] < 0.01
