"""What tests of decoders share: onnxruntime's greedy decoding, and a record of what crosses to and from the device."""

import contextlib

import numpy as np
import pytest

from tests.models.references import onnxruntime_session


class ReferenceDecoder:
    """The interface of the chat example's decoder, on onnxruntime, with the cache on the host."""

    def __init__(self, model, heads, width):
        self.session, self.length = onnxruntime_session(model), 0
        self.inputs = [x.name for x in self.session.get_inputs()]
        self.cache = {name: np.zeros((1, heads, 0, width), np.float32) for name in self.inputs if "past" in name}

    def next_token(self, ids):
        start, self.length = self.length, self.length + len(ids)
        known = self.cache | {
            "input_ids": np.array([ids], np.int64),
            "attention_mask": np.ones((1, self.length), np.int64),
            "position_ids": np.arange(start, self.length)[None],
            "use_cache_branch": np.array([start > 0]),
        }
        presents = [name.replace("past_key_values", "present") for name in self.cache]
        logits, *cache = self.session.run(["logits", *presents], {name: known[name] for name in self.inputs})
        self.cache = dict(zip(self.cache, cache, strict=True))
        return int(logits[0, -1].argmax())


def greedy(decoder, ids, count):
    tokens = [decoder.next_token(ids)]
    while len(tokens) < count:
        tokens.append(decoder.next_token(tokens[-1:]))
    return tokens


@contextlib.contextmanager
def transfers(context):
    """A list that collects the shape of each array that goes to the device or comes from it."""
    shapes = []

    def recording(method):
        def recorded(*arguments, **options):
            result = method(*arguments, **options)
            for x in (*arguments, result):
                shapes.extend(y.shape for y in (x.values() if isinstance(x, dict) else [x]) if type(y) is np.ndarray)
            return result

        return recorded

    with pytest.MonkeyPatch.context() as patch:
        for name in ("compute", "write_tensor", "read_tensor"):
            patch.setattr(context, name, recording(getattr(context, name)))
        yield shapes
