"""What all subcommands share, then `devices` and `bench`."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mlgraph
from mlgraph import self_test
from onnx_frontend.cli.commands import COMMANDS
from onnx_frontend.loading import reader

ROOT = Path(__file__).parents[2]
NETWORK = "(float[n, 8] x) => (float[n, 8] y) { [product] a = MatMul(x, w) [activate] y = Relu(a) }"


def test_version_and_help(cli):
    assert cli("--version").out == f"mlgraph {mlgraph.__version__}\n"
    for command in ("devices", "run", "inspect", "check", "bench"):
        assert command in cli("--help").out
        assert "json" in cli(f"{command} -h").out


def test_no_help_has_a_field_left_unfilled():
    assert not [command for command in COMMANDS if "{" in command.__doc__]


def test_only_the_command_imports_its_libraries():
    code = """if True:
        import sys, onnx_frontend
        assert not {"typer", "rich", "PIL"} & sys.modules.keys()
        from onnx_frontend.cli import main
        assert not {"PIL", "onnxruntime", "onnx.reference"} & sys.modules.keys()
        main()
    """
    result = subprocess.run([sys.executable, "-c", code, "run", "gone.onnx"], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 2 and "gone.onnx" in result.stderr and len(result.stderr.splitlines()) == 1


@pytest.mark.parametrize("command", ["run", "inspect", "check", "bench"])
def test_bad_models(cli, model, command):
    assert "model.onnx" in cli(f"{command} model.onnx", status=2).err
    Path("model.onnx").write_text("<html>Not found</html>")
    assert "not an ONNX model" in cli(f"{command} model.onnx", status=3).err
    model("(float[2] x) => (float[2] y) { y = acme.Odd(x) }")
    outcome = cli(f"{command} model.onnx", status=3)
    assert "acme.Odd" in outcome.out + outcome.err


def test_a_bug_shows_its_traceback_only_on_request(cli, monkeypatch):
    monkeypatch.setattr(reader, "load", lambda path: 1 / 0)
    assert "ZeroDivisionError" in cli("run model.onnx", status=70).err
    with pytest.raises(ZeroDivisionError):
        cli("run model.onnx --debug")


def test_devices(cli, model, gpu):
    (chosen,) = [adapter for adapter in cli("devices --json").json["adapters"] if adapter["is_default"]]
    assert chosen["name"] in gpu.adapter and chosen["limits"]["max-buffer-size"] > 0
    out = cli("devices").out
    assert f"{gpu.adapter}  <- chosen" in out and "MLGRAPH_ADAPTER" in out
    assert "max-bind-groups" in cli("devices --all").out
    model(NETWORK, w=np.eye(8, dtype=np.float32))
    assert cli(f"run model.onnx --adapter {chosen['index']} --json").json["adapter"] == gpu.adapter
    assert "no adapter matches 'nonesuch'" in cli("run model.onnx --adapter nonesuch", status=4).err


def test_devices_when_there_is_none(cli, monkeypatch):
    monkeypatch.setattr(mlgraph, "adapters", list)
    assert mlgraph.driver_advice() in cli("devices", status=4).out
    assert cli("devices --json", status=4).json == {"adapters": [], "advice": mlgraph.driver_advice()}


def test_bench(cli, model, gpu):
    model(NETWORK, w=np.eye(8, dtype=np.float32))
    report = cli("bench model.onnx --dim n=4 --runs 7 --profile --trace trace.json --json").json
    ours, theirs = report["results"]
    assert (ours["runtime"], ours["device"], theirs["runtime"].split()[0]) == ("mlgraph", gpu.adapter, "onnxruntime")
    for figures in (ours, theirs):
        assert figures["runs"] == 7 and 0 < figures["fastest_ms"] <= figures["median_ms"] <= figures["p90_ms"]
    assert ours["device_bytes"] >= 8 * 8 * 4
    ((kernel,), (event,)) = report["kernels"], json.loads(Path("trace.json").read_text())
    assert kernel["operators"] == event["args"]["operators"] == ["MatMul product", "Relu activate"]
    assert event["dur"] == pytest.approx(kernel["seconds"] * 1e6)


def test_bench_as_a_table(cli, model):
    model(NETWORK, w=np.eye(8, dtype=np.float32))
    out = cli("bench model.onnx --numpy --alone --seconds 0").out
    assert "mlgraph on numpy interpreter" in out and "median run" in out and "onnxruntime" not in out
    assert "no kernels" in cli("bench model.onnx --numpy --profile", status=2).err


def test_devices_tests_an_adapter(cli, gpu, monkeypatch):
    def spoilt(builder, x):
        return {"y": x + float(builder._context.accelerated)}

    good = self_test.CHECKS[0]
    monkeypatch.setattr(self_test, "CHECKS", [good])
    out = cli("devices --test").out
    assert f"adapter: {gpu.adapter}\n" in out and "shader_compiler: " in out and "All 1 checks passed" in out
    monkeypatch.setattr(self_test, "CHECKS", [self_test.Check("spoilt", spoilt, lambda: [np.ones(3, "f4")]), good])
    out = cli("devices --test", status=1).out
    assert "FAILED  spoilt" in out and "3 of 3 are wrong, such as 2.0, not 1.0, for 1.0" in out and "ok  " in out
    report = cli("devices --test --json", "--adapter", gpu.adapter, status=1).json
    assert (report["failures"], [len(x["faults"]) for x in report["checks"]]) == (1, [1, 0])
    assert "no adapter matches" in cli("devices --test --adapter abacus", status=4).err
    assert "--test" in cli("devices --adapter 0", status=2).err
