"""Embeds every line of a text collection with MiniLM, on all the GPUs of a machine or of a Ray cluster.

    pip install "ray[data]" huggingface_hub tokenizers
    python examples/embed_with_ray.py texts/ embeddings/

The result is Parquet, with the columns text, embedding and adapter. Set RAY_ADDRESS to use a running cluster, all of
whose machines must reach both paths. Ray does the scheduling: it gives each GPU to one actor, and feeds it batches.
"""

import argparse

import numpy as np
import ray
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import mlgraph
from onnx_frontend import InferenceSession

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
# The model was trained to read this many tokens of a text, and no more.
MAX_TOKENS = 256


class Embedder:
    def __init__(self):
        # Ray reserves a GPU through CUDA_VISIBLE_DEVICES, which Vulkan ignores, so the actor asks for it by its index.
        gpus = ray.get_gpu_ids()
        context = mlgraph.create_context(adapter=int(gpus[0]) if gpus else None)
        self.session = InferenceSession(hf_hub_download(REPOSITORY, "onnx/model.onnx"), context=context)
        self.tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
        self.tokenizer.enable_truncation(MAX_TOKENS)
        self.tokenizer.enable_padding()

    def __call__(self, batch):
        encodings = self.tokenizer.encode_batch(batch["text"].tolist())
        ids = np.array([encoding.ids for encoding in encodings], np.int64)
        mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        (states,) = self.session.run(["last_hidden_state"], feeds)
        sums = states.sum(axis=1, where=mask[..., None] == 1)
        embeddings = sums / np.linalg.norm(sums, axis=1, keepdims=True)
        return batch | {"embedding": embeddings, "adapter": [self.session.context.adapter] * len(ids)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("texts", help="a UTF-8 file with one text a line, or a folder of such files")
    parser.add_argument("output", help="the folder for the Parquet files")
    parser.add_argument("--batch-size", type=int, default=64)
    arguments = parser.parse_args()

    ray.init(ignore_reinit_error=True)
    gpus = int(ray.cluster_resources().get("GPU", 0))
    texts = ray.data.read_text(arguments.texts, encoding="utf-8-sig")
    # Ray does not count every kind of GPU. Where it counts none, one actor takes the default adapter.
    embedded = texts.repartition(target_num_rows_per_block=arguments.batch_size).map_batches(
        Embedder,
        batch_size=arguments.batch_size,
        compute=ray.data.ActorPoolStrategy(size=max(gpus, 1)),
        num_gpus=min(gpus, 1),
        num_cpus=0,  # or on a small machine the actors would hold every CPU, and nothing could read the texts
    )
    embedded.write_parquet(arguments.output)


if __name__ == "__main__":
    main()
