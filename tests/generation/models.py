"""Tiny decoders in each form of cache, and what onnxruntime makes of a sequence when it is given all of it at once."""

import numpy as np
import onnx.parser
from onnx import numpy_helper

from tests.models.references import onnxruntime_session

VOCABULARY = 272

_GROUP_QUERY = """
    sums = ReduceSum<keepdims=0>(attention_mask, one)  last = Sub(sums, one)  lengths = Cast<to=6>(last)
    size = Shape<start=1>(attention_mask)  total = Cast<to=6>(size)
    mixed, present_key, present_value = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1 {}>
        (q, k, v, past_key, past_value, lengths, total)
"""
_CONCAT = """
    visible = Cast<to=9>(attention_mask)  rows = Shape<start=1>(input_ids)  columns = Shape<start=1>(attention_mask)
    square = Concat<axis=0>(rows, columns)  mask = Expand(visible, square)
    {outputs} = Attention<q_num_heads=2, kv_num_heads=1, is_causal=1>(q, k, v, mask, {pasts})
"""
_SCATTER = """
    k4 = Unsqueeze(k, one)  v4 = Unsqueeze(v, one)
    present_key = TensorScatter(past_key, k4, write_indices)
    present_value = TensorScatter(past_value, v4, write_indices)
    keys = Squeeze(present_key, one)  values = Squeeze(present_value, one)
    at = Unsqueeze(position_ids, two)  after = Add(at, one)  ramp = CumSum(attention_mask, axis)
    is_early = LessOrEqual(ramp, after)  is_filled = Cast<to=9>(attention_mask)  seen = And(is_early, is_filled)
    mixed = Attention<q_num_heads=2, kv_num_heads=1>(q, keys, values, seen)
"""
# A running sum of the embeddings, which nothing can take back.
_RECURRENT = """
    summed = CumSum(x, axis)  running = Add(summed, past_sum)  present_sum = Slice(running, minus_one, end, one)
    recurrent = Sin(running)
"""
_GROWING = _CONCAT.format(outputs="mixed, present_key, present_value", pasts="past_key, past_value")


def _merged():
    """As Optimum merges decoders: one branch of an If ignores the past."""
    outputs = "float[] y, float[] keys, float[] values"
    later = _CONCAT.format(outputs="y, keys, values", pasts="past_key, past_value")
    first = _CONCAT.format(outputs="y, keys, values", pasts="nothing, nothing")
    return f"""mixed, present_key, present_value = If(use_cache_branch)
        <then_branch = later () => ({outputs}) {{ {later} }}, else_branch = first () => ({outputs}) {{ {first} }}>"""


# The body, and the inputs beyond those that all have.
FORMS = {
    "group query": (_GROUP_QUERY.format(""), ""),
    "last logits": (_GROUP_QUERY.format(""), ""),
    "sliding": (_GROUP_QUERY.format(", local_window_size=4, sliding_window_cache=1"), ""),
    "scatter": (_SCATTER, ", int64[batch] write_indices"),
    "concat": (_GROWING, ""),
    "merged": (_merged(), ", bool[1] use_cache_branch"),
    "hybrid": (_GROUP_QUERY.format("") + _RECURRENT, ", float[batch, 1, 32] past_sum"),
}


def decoder(form):
    """One layer with random weights, whose choice depends on every earlier token and its position."""
    body, inputs = FORMS[form]
    head = "head" if "GroupQuery" in body else 16
    lengths = ["sliding"] * 2 if form == "sliding" else ["past", "total"]
    past, present = (
        ", ".join(f"float[batch, 1, {length}, {head}] {time}_{name}" for name in ("key", "value"))
        for time, length in zip(("past", "present"), lengths, strict=True)
    )
    is_hybrid, is_pruned = form == "hybrid", form == "last logits"
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 24, "com.microsoft": 1]>
        decoder (int64[batch, new] input_ids, int64[batch, total] attention_mask, int64[batch, new] position_ids,
                 {past} {inputs})
            => (float[batch, {1 if is_pruned else "new"}, {VOCABULARY}] logits, {present}
                {", float[batch, 1, 32] present_sum" * is_hybrid})
        <float[batch, new, 32] mixed>
        {{
            words = Gather(vocabulary, input_ids)  places = Gather(positions, position_ids)  x = Add(words, places)
            q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)
            {body}
            hidden = Sum(mixed, mixed, mixed, x {", recurrent" * is_hybrid})
            kept = {"Slice(hidden, minus_one, end, one)" if is_pruned else "Identity(hidden)"}
            logits = MatMul(kept, head)
        }}""")
    random = np.random.default_rng(0)
    sizes = {"vocabulary": (VOCABULARY, 32), "positions": (512, 32), "head": (32, VOCABULARY)}
    sizes |= {"wq": (32, 32), "wk": (32, 16), "wv": (32, 16), "nothing": (1, 1, 0, 16)}
    arrays = {name: random.normal(0, 0.4, shape).astype("f") for name, shape in sizes.items()}
    arrays |= {"one": [1], "two": [2], "minus_one": [-1], "end": [2**30], "axis": 1}
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in arrays.items())
    return model


class Reference:
    """Keeps no cache, so it shares no logic with a generator."""

    def __init__(self, model, head_size=16):
        self._session = onnxruntime_session(model.SerializeToString() if isinstance(model, onnx.ModelProto) else model)
        self._head_size = head_size

    def logits(self, ids):
        inputs = {x.name: x for x in self._session.get_inputs()}
        room = len(ids) if "write_indices" in inputs else 0
        known = {"input_ids": ids, "attention_mask": 1, "position_ids": np.arange(len(ids))}
        feeds = {}
        for name, x in inputs.items():
            sizes = {"batch": 1, "sliding": len(ids) + 64, "head": self._head_size, "dim": self._head_size}
            sizes[""] = len(ids) if name in known else room
            shape = [n if isinstance(n, int) else next(sizes[word] for word in sizes if word in n) for n in x.shape]
            feeds[name] = np.full(shape, known.get(name, 0), x.type.replace("float)", "float32)")[7:-1])
        return self._session.run(["logits"], feeds)[0][0, -1]

    def greedy(self, ids, count):
        ids = list(ids)
        for _ in range(count):
            ids.append(int(self.logits(ids).argmax()))
        return ids[-count:]
