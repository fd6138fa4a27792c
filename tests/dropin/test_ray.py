"""examples/embed_with_ray.py, on a Ray cluster that is confined to this machine's loopback interface."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import mlgraph

pytestmark = pytest.mark.integration

ROOT = Path(__file__).parents[2]
REPOSITORY = "Xenova/all-MiniLM-L6-v2"
TEXTS = [f"{subject} number {n} is {'very ' * (n % 3)}late." for subject in ("Train", "Café") for n in range(8)]

# Two adapters, even if they are software ones, stand for two GPUs.
DRIVER = """
import runpy, sys, ray
gpus, *sys.argv = sys.argv[1:]
ray.init("local", num_cpus=2, num_gpus=int(gpus), include_dashboard=False, object_store_memory=100 << 20)
assert ray.util.get_node_ip_address() == "127.0.0.1"
ray.data.DataContext.get_current().wait_for_min_actors_s = 300  # or the first to start could do all the work
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def expected_embeddings(texts):
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    session = onnxruntime.InferenceSession(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.no_padding()
    for text in texts:
        ids = np.array([tokenizer.encode(text).ids], np.int64)
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = session.run(None, feeds)[0][0].mean(axis=0)
        yield mean / np.linalg.norm(mean)


def test_each_gpu_embeds_its_share(gpu, tmp_path):
    from huggingface_hub.constants import HF_HOME
    from pyarrow import parquet

    expected = dict(zip(TEXTS, expected_embeddings(TEXTS), strict=True))
    (tmp_path / "texts.txt").write_text("\n".join([*TEXTS, "", ""]), encoding="utf-8-sig", newline="\r\n")
    # Without this file Ray asks the clouds' metadata services where it runs, even with usage statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    environment = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"} | {
        "HOME": str(tmp_path),
        "USERPROFILE": str(tmp_path),
        "HF_HOME": HF_HOME,
        "PYTHONPATH": str(ROOT),
        "RAY_worker_niceness": "0",  # on a busy machine, workers would starve
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this means the loopback address
    }
    gpus = min(len(mlgraph.adapters()), 2)
    example = [ROOT / "examples" / "embed_with_ray.py", "texts.txt", "embeddings", "--batch-size=2"]
    command = [sys.executable, "-c", DRIVER, str(gpus), *example]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=360)

    rows = parquet.read_table(tmp_path / "embeddings").to_pylist()
    assert sorted(row["text"] for row in rows) == sorted(TEXTS)
    for row in rows:
        np.testing.assert_allclose(row["embedding"], expected[row["text"]], atol=1e-5)
    assert {row["adapter"] for row in rows} == {mlgraph.create_context(adapter=n).adapter for n in range(gpus)}
