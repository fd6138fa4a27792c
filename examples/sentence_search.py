"""Ranks sentences by how close they are in meaning to a query, with MiniLM.

pip install huggingface_hub tokenizers
python examples/sentence_search.py "How do I bake bread?"
python examples/sentence_search.py "refund policy" --sentences notes.txt
"""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from onnx_frontend import InferenceSession

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
# The model was trained to read this many tokens of a text, and no more.
MAX_TOKENS = 256
BATCH_SIZE = 32
SENTENCES = [
    "Knead the dough, let it rise for an hour, and put the loaf in a hot oven.",
    "The central bank raised interest rates by a quarter of a point.",
    "A compute shader runs the same small program on thousands of threads.",
    "The striker scored twice in the last ten minutes of the final.",
    "Our cat sleeps on the radiator all winter.",
    "Take the night train if you want to reach Vienna by breakfast.",
    "Jupiter's largest moon is bigger than the planet Mercury.",
    "Drink plenty of water and rest until the fever has gone.",
]


class Embedder:
    def __init__(self, session):
        self.session = session
        self.tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
        self.tokenizer.enable_truncation(MAX_TOKENS)
        self.tokenizer.enable_padding()

    def __call__(self, texts):
        """A unit vector for each text. Each batch has a shape of its own, and the same shaders serve them all."""
        return np.concatenate([self._batch(texts[i : i + BATCH_SIZE]) for i in range(0, len(texts), BATCH_SIZE)])

    def _batch(self, texts):
        encodings = self.tokenizer.encode_batch(texts)
        ids = np.array([encoding.ids for encoding in encodings], np.int64)
        mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        (states,) = self.session.run(["last_hidden_state"], feeds)
        sums = states.sum(axis=1, where=mask[..., None] == 1)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def search(embed, query, sentences):
    """The sentences with their cosine similarities to the query, best first."""
    vectors = embed([query, *sentences])
    return sorted(zip((vectors[1:] @ vectors[0]).tolist(), sentences, strict=True), reverse=True)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("query", nargs="?", default="How do I bake bread?")
    parser.add_argument("--sentences", type=Path, help="a UTF-8 file with one sentence a line")
    parser.add_argument("--top", type=int, default=3, help="how many to print")
    options = parser.parse_args(arguments)
    try:
        lines = options.sentences.read_text("utf-8-sig").splitlines() if options.sentences else SENTENCES
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {options.sentences}: {error}")
    if not (sentences := [line.strip() for line in lines if line.strip()]):
        parser.error(f"{options.sentences} has no sentences")

    session = InferenceSession(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    print(f"Searching {len(sentences)} sentences for {options.query!r} on {session.context.adapter}")
    for similarity, sentence in search(Embedder(session), options.query, sentences)[: options.top]:
        print(f"{similarity:6.3f}  {sentence}")


if __name__ == "__main__":
    main()
