"""Chats with SmolLM2, printing each token as it is chosen. The cache of keys and values never leaves the device.

pip install onnxruntime-genai onnx-ir torch transformers    # only to make the ONNX file, once
python examples/chat.py "Why is the sky blue?"
python examples/chat.py --precision int4                    # a conversation: a line of input is a message
python examples/chat.py --model folder                      # your own model.onnx and tokenizer.json
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from huggingface_hub import cached_assets_path, constants
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from mlgraph import MLError
from onnx_frontend import InferenceSession

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
HEAD_SIZE = 64
TYPES = {"tensor(float)": "float32", "tensor(float16)": "float16"}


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


class Decoder:
    """With a `capacity`, the cache is made once and updated in place, which GroupQueryAttention allows.
    Without one, each step's longer cache is the next step's input.
    """

    def __init__(self, session, capacity=None):
        self.session, self.capacity, self.length = session, capacity, 0
        inputs = {x.name: x for x in session.get_inputs()}
        self.inputs = set(inputs)
        self.pasts = {name.replace("past_key_values", "present"): name for name in inputs if name.startswith("past_")}
        self.cache = {name: self._empty(inputs[name]) for name in self.pasts.values()}

    def _empty(self, past):
        _, heads, _, width = past.shape
        shape = [1, heads, self.capacity or 0, width if isinstance(width, int) else HEAD_SIZE]
        if self.capacity is None:
            return np.zeros(shape, TYPES[past.type])
        return self.session.context.create_tensor(data_type=TYPES[past.type], shape=shape)

    def next_token(self, ids):
        """Take in `ids`, and return the likeliest token to follow them."""
        total = self.length + len(ids)
        offered = {
            "input_ids": np.array([ids], np.int64),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(self.length, total)[None],
            "use_cache_branch": np.array([self.length > 0]),
        }
        feeds = {name: array for name, array in offered.items() if name in self.inputs}
        keeping = {"on_device": self.pasts} if self.capacity is None else {"in_place": self.pasts}
        logits, *presents = self.session.run(["logits", *self.pasts], feeds | self.cache, **keeping)
        self.cache, self.length = dict(zip(self.pasts.values(), presents, strict=True)), total
        return int(logits[0, -1].argmax())


class Chat:
    """A conversation in the ChatML format."""

    def __init__(self, decoder, tokenizer):
        self.decoder, self.tokenizer = decoder, tokenizer
        tokenizer.encode_special_tokens = True  # what the user types is text, even if it spells a marker
        self.start, self.end = map(tokenizer.token_to_id, ("<|im_start|>", "<|im_end|>"))
        # The tokens of the conversation that the decoder has yet to take in.
        self.pending = [self.start, *self._encoded(f"system\n{SYSTEM}")]

    def reply(self, message, max_tokens):
        """The pieces of the answer's text."""
        self.pending += [*self._turn(f"user\n{message}"), *self._turn("assistant\n")]
        stream = DecodeStream(skip_special_tokens=True)
        for _ in range(max_tokens):
            token = self.decoder.next_token(self.pending)
            if token == self.end:
                self.pending = []
                return
            self.pending = [token]
            yield stream.step(self.tokenizer, token) or ""

    def _turn(self, text):
        return [self.end, *self._encoded("\n"), self.start, *self._encoded(text)]

    def _encoded(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False).ids


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("messages", nargs="*", help="without any, messages are read from standard input")
    parser.add_argument("--precision", choices=("fp32", "int4"), default="fp32")
    parser.add_argument("--model", type=Path, help="a folder with model.onnx and tokenizer.json")
    parser.add_argument("--capacity", type=int, default=2048, help="the tokens that a cache updated in place holds")
    parser.add_argument("--max-tokens", type=int, default=256, help="the longest answer")
    options = parser.parse_args(arguments)

    folder = options.model or built(options.precision)
    is_in_place = (folder / "genai_config.json").exists()
    decoder = Decoder(InferenceSession(folder / "model.onnx"), options.capacity if is_in_place else None)
    chat = Chat(decoder, Tokenizer.from_file(str(folder / "tokenizer.json")))
    if not options.messages:
        print("Type a message and press Enter.", file=sys.stderr)
    for message in filter(None, map(str.strip, options.messages or sys.stdin)):
        for piece in chat.reply(message, options.max_tokens):
            print(piece, end="", flush=True)
        print()


if __name__ == "__main__":
    try:
        main()
    except (MLError, OSError) as error:
        sys.exit(f"\n{error}")
