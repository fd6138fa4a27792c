"""`mlgraph tune`, on a simulated GPU."""

import numpy as np
import pytest

from mlgraph.tuner import api, probes
from tests.tuner.simulation import TRUTH, SimulatedBench, simulate


@pytest.fixture(autouse=True)
def simulated(gpu, tmp_path, monkeypatch):
    monkeypatch.setenv("MLGRAPH_TUNING", str(tmp_path / "profiles"))
    for name in ("PRODUCTS", "ATTENTION", "OTHERS"):
        monkeypatch.setattr(probes, name, getattr(probes, name)[:2])
    return simulate(monkeypatch, noise=0)


def test_tuning_is_reported_kept_and_undone(cli):
    assert "6 cores, with the profile `intel`, untuned" in cli("tune --show").out
    out = cli("tune --seconds 1e5").out
    assert f"{TRUTH.cores} cores" in out and "\nproducts " in out and "Kept the new profile" in out
    assert "the old one stays" in cli("tune --seconds 1e5").out
    status = cli("tune --show --json").json
    assert status["profile"]["cores"] == TRUTH.cores and status["path"] in out
    assert "Deleted" in cli("tune --undo").err
    assert cli("tune --show --json").json["path"] is None


def test_with_a_model(cli, model, simulated, monkeypatch):
    model("(float[n, 16] x) => (float[n, 8] y) { y = MatMul(x, w) }", w=np.ones((16, 8), "f4"))
    monkeypatch.setattr(api, "_steady_seconds", lambda run, _: float(run()[0].shape[0]))
    report = cli("tune model.onnx --dim n=24 --seconds 1e5 --json").json
    assert report["gains"][0] == {"work": "the model", "before": 24, "after": 24}
    assert probes.Probe(probes.product, (1, 24, 8, 16)) in simulated[0].probes


def test_ctrl_c(cli, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(SimulatedBench, "seconds", interrupt)
    assert "The profile is as it was" in cli("tune", status=130).err


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("--seconds 0", 2, "must be a positive number"),
        ("--show --undo", 2, "only one of"),
        ("--dim n=1", 2, "need a MODEL"),
        ("absent.onnx", 2, "absent.onnx"),
        ("--numpy", 4, "no GPU to tune"),
    ],
)
def test_refusals(cli, words, status, message):
    assert message in cli(f"tune {words}", status=status).err
