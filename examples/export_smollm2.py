"""Exports SmolLM2 with onnxruntime-genai's builder, once, and prints the folder that `mlgraph chat` takes.

pip install onnxruntime-genai onnx-ir torch transformers
python examples/export_smollm2.py int4
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from huggingface_hub import cached_assets_path, constants

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def built(precision):
    """The folder of the model as onnxruntime-genai's builder makes it."""
    folder = cached_assets_path("mlgraph", "smollm2") / precision
    if not folder.exists():
        print(f"Making {folder}", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            made = Path(scratch, precision)
            builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", REPOSITORY, "-o", made]
            options = ["-p", precision, "-e", "cpu", "-c", constants.HF_HUB_CACHE, "--extra_options", "hf_token=false"]
            subprocess.run([*builder, *options], stdout=sys.__stderr__, check=True)
            made.rename(folder)
    return folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("precision", choices=("fp32", "int4"))
    print(built(parser.parse_args().precision))
