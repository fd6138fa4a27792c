"""Candidates on the real device."""

import math

import pytest

import mlgraph
from mlgraph.device_profiles import FAMILIES
from mlgraph.tuner import api, probes, search
from mlgraph.tuner.bench import Bench
from mlgraph.tuner.probes import Probe

INTEL = FAMILIES["intel"]
PRODUCT = Probe(probes.product, (1, 40, 32, 96))


@pytest.fixture
def bench(gpu):
    return Bench(api._another_device(gpu._backend.adapter))


def test_every_kind_of_probe_gives_what_numpy_does(bench):
    kinds = {x.make: x.within(2e5) for x in reversed(probes.PRODUCTS + probes.ATTENTION + probes.OTHERS)}
    times = bench.seconds(dict.fromkeys(kinds.values(), (FAMILIES["software"],)))
    assert not bench.rejected and all(0 < time < math.inf for (time,) in times.values())


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("+=", "-=", "gave a wrong result"),
        ("finish(0u", "//", "gave a wrong result"),
        ("fn ", "fun ", "did not compile"),
    ],
)
def test_a_faulty_candidate_is_rejected(bench, old, new, fault):
    right, wrong = (search._with_only(INTEL, "products", (rows, 32, 32, 4, 4), 1) for rows in (32, 64))
    (kernel,) = (program := bench._program(PRODUCT, wrong)).kernels
    assert old in kernel.source
    bench._programs[PRODUCT, wrong] = program._replace(
        kernels=(kernel._replace(source=kernel.source.replace(old, new)),)
    )
    times = bench.seconds({PRODUCT: [right, wrong, right]})[PRODUCT]
    assert times[0] == times[2] < times[1] == math.inf
    assert (list(bench.rejected), bench.timed) == ([f"matmul 64x32x32 {fault} on a float32 product 1x40x32x96"], 2)


def test_a_second_device_opens_on_dawn(monkeypatch):
    pytest.importorskip("wgpudawn")
    monkeypatch.setenv("MLGRAPH_WEBGPU", "dawn")
    first = mlgraph.create_context()
    if not first.accelerated:
        pytest.skip("Dawn finds no adapter")
    first.create_tensor(data_type="int32", shape=[1])
    second = api._context(first._backend.adapter, INTEL)
    assert second.adapter == first.adapter
    assert second.read_tensor(second.create_tensor(data_type="int32", shape=[1], readable=True)) == [0]


def test_probes_shrink_to_suit_a_slow_device():
    for probe in probes.PRODUCTS + probes.PROMPTS + probes.ATTENTION + probes.OTHERS:
        assert probe.within(math.inf) == probe
        assert probe.within(1e8).operations <= 1e8 and min(probe.within(0).sizes) >= 1
