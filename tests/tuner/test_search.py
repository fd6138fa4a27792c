"""Whole tunings of a simulated GPU."""

import math
import statistics

import numpy as np
import pytest

import mlgraph
from mlgraph import tuner
from mlgraph.device_profiles import FAMILIES
from mlgraph.target import Target
from mlgraph.tuner import api, probes, search
from mlgraph.tuner.probes import Probe
from tests.tuner.simulation import TRUTH, SimulatedBench, simulate

# The time is never up, however slow this machine is.
AMPLE = 1e5
UNSEEN = [(1, 77, 512, 2048), (1, 600, 1024, 1024), (1, 3000, 384, 384), (1, 50, 320, 1280), (4, 256, 256, 1152)]


@pytest.fixture
def few_probes(monkeypatch):
    for name in ("PRODUCTS", "ATTENTION", "OTHERS"):
        monkeypatch.setattr(probes, name, getattr(probes, name)[:2])


def later_profile():
    return mlgraph.create_context()._backend.target.profile


def test_it_finds_a_gpu_unlike_the_profile_that_it_starts_from(gpu, monkeypatch):
    benches, progress = simulate(monkeypatch), []
    outcome = tuner.tune(gpu, seconds=AMPLE, on_progress=lambda activity, done: progress.append(done))
    assert (outcome.before, outcome.after.cores) == (FAMILIES["intel"], TRUTH.cores)
    assert (outcome.after.registers, outcome.after.slices_attention) == (256, False)
    assert later_profile() == outcome.after == tuner.status(gpu).profile
    assert all(gain.speedup > 1.2 for gain in outcome.gains)
    assert progress == sorted(progress) and 0.8 < progress[-1] <= 1

    def lags(profile):
        unseen = [Probe(probes.product, sizes) for sizes in UNSEEN]
        return [benches[0].exact_seconds(x, profile) / benches[0].exact_seconds(x, TRUTH) for x in unseen]

    assert max(lags(outcome.after)) < 1.05 < 1.2 < statistics.geometric_mean(lags(outcome.before))


@pytest.mark.parametrize("cores", [1, 3, 6, 24, 132, 256])
def test_cores_are_counted(gpu, cores):
    bench = SimulatedBench(gpu._backend)
    bench.truth = TRUTH._replace(cores=cores)
    assert search.measure_cores(bench, FAMILIES["intel"])[0] == cores


def test_a_slow_gpu_is_never_taken_for_a_large_one(gpu, monkeypatch):
    """Its submissions would outlast the watchdog."""
    bench = SimulatedBench(gpu._backend)
    monkeypatch.setattr(bench, "seconds_on_zeros", lambda *_: 0.1)
    cores, speed = search.measure_cores(bench, FAMILIES["intel"])
    assert Target(TRUTH._replace(cores=cores)).work_per_submission / speed <= 0.1


def test_with_no_gain_the_old_profile_stays(gpu, monkeypatch, few_probes):
    simulate(monkeypatch, noise=0)
    first = tuner.tune(gpu, seconds=AMPLE)
    kept = first.path.read_bytes()
    second = tuner.tune(gpu, seconds=AMPLE)
    assert (second.before, second.path, first.path.read_bytes()) == (first.after, None, kept)
    assert tuner.undo(gpu) and not tuner.undo(gpu)
    assert later_profile() == FAMILIES["intel"]


@pytest.mark.parametrize(("products", "attention", "is_faster"), [(0.8, 9, False), (1, 1.1, True), (1.01, 1.01, False)])
def test_what_counts_as_a_gain(products, attention, is_faster):
    assert api._is_faster([api.Gain("products", products, 1), api.Gain("attention", attention, 1)]) is is_faster


def test_a_tile_that_gives_wrong_results_is_left_out_though_it_is_the_fastest(gpu, monkeypatch, few_probes):
    simulate(monkeypatch, faulty=(64, 128, 16, 8, 8))
    outcome = tuner.tune(gpu, seconds=AMPLE)
    assert outcome.rejected == ("matmul 64x128 gave a wrong result",)
    assert (64, 128, 16, 8, 8) not in dict(later_profile().products.rates)
    assert (128, 64, 16, 8, 8) in dict(later_profile().products.rates)


@pytest.mark.parametrize("stage", ["Products", "Comparing"])
def test_an_interruption_leaves_the_kept_profile(gpu, monkeypatch, folder, few_probes, stage):
    simulate(monkeypatch)
    first = tuner.tune(gpu, seconds=AMPLE)
    simulate(monkeypatch, truth=TRUTH._replace(cores=8))

    def interrupt(activity, done):
        if activity == stage:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tuner.tune(gpu, seconds=AMPLE, on_progress=interrupt)
    assert (later_profile(), list(folder.iterdir())) == (first.after, [first.path])


def test_when_time_is_short_each_stage_takes_its_first_probes():
    budget = search.Budget(1e-9, lambda *_: None)
    assert list(budget.batches("Products", 0.5, probes.PRODUCTS, 2)) == [probes.PRODUCTS[:2]]


def small_model(context):
    b = mlgraph.MLGraphBuilder(context)
    x = b.input("x", data_type="float32", shape=["tokens", 16])
    heads = b.reshape(x @ b.constant(np.ones((16, 24), "f4")), [1, 3, x.shape[0], 8])
    graph = b.build({"y": b.ext.attention(heads, heads, heads)})
    return lambda: context.compute(graph, {"x": np.ones((20, 16), "f4")})


@pytest.mark.parametrize(("seconds", "is_kept"), [([2.0, 1.0], True), ([1.0, 1.0], True), ([1.0, 1.2], False)])
def test_a_model_brings_its_own_problems_and_must_not_get_slower(gpu, monkeypatch, few_probes, seconds, is_kept):
    benches, times = simulate(monkeypatch), iter(seconds)
    monkeypatch.setattr(api, "_steady_seconds", lambda *_: next(times))
    outcome = tuner.tune(gpu, small_model, seconds=AMPLE)
    own = {Probe(probes.product, (1, 20, 24, 16)), Probe(probes.dot_product_attention, (3, 20, 20), (8,))}
    assert own <= benches[0].probes
    assert (outcome.gains[0], outcome.path is not None) == (("the model", *seconds), is_kept)


def test_refusals(gpu, host, monkeypatch, folder):
    with pytest.raises(mlgraph.NotSupportedError, match="no GPU to tune"):
        tuner.tune(host)
    with pytest.raises(ValueError, match="positive"):
        tuner.tune(gpu, seconds=math.nan)
    monkeypatch.setenv("MLGRAPH_PROFILE", "software")
    with pytest.raises(mlgraph.NotSupportedError, match="nothing to tune"):
        tuner.tune(gpu)
    monkeypatch.setenv("MLGRAPH_PROFILE", "intel")
    folder.touch()
    with pytest.raises(FileExistsError):
        tuner.tune(gpu)
    monkeypatch.setenv("MLGRAPH_TUNING", "off")
    with pytest.raises(mlgraph.NotSupportedError, match="MLGRAPH_TUNING is off"):
        tuner.tune(gpu)
