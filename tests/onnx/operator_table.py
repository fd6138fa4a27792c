"""Writes docs/onnx-operators.md from the registry and ONNX's schemas: `python -m tests.onnx.operator_table`."""

from pathlib import Path

import onnx

from onnx_frontend import registry

PAGE = Path(__file__).parents[2] / "docs" / "onnx-operators.md"
OLDEST, NEWEST = 7, onnx.defs.onnx_opset_version()
MICROSOFT = "com.microsoft"
STAMP = f"onnx {onnx.__version__}"

_FLOAT64_FOR_INTEGERS = "Integers are computed in float64, on the host."
_INTERPOLATED = "bool only as `nearest`. 32- and 64-bit integers are interpolated in float64, on the host."
_TRANSFORM = "A length above 2²⁴ is refused. Each length has a graph of its own."
_COUNTED = "Costs a round trip, which reads only the count."
_LOOPS = "The host drives [some bodies](onnx.md#loops), an iteration at a time."
_MASKS = "Masks are lengths, ends and starts, or flags of rank 2 or 3."
_SELF_ATTENTION = f"No `do_rotary` or `past_present_share_buffer`. {_MASKS}"

LIMITS = {
    ("", "Attention"): "`softmax_precision` of double puts the node on the host.",
    ("", "AveragePool"): "`SAME` padding allows for dilations, as ONNX says; onnxruntime's does not.",
    ("", "BatchNormalization"): "Training only by `training_mode`, from opset 14.",
    ("", "BitCast"): "Not from or to float16.",
    ("", "CenterCropPad"): "`shape` must be int64.",
    ("", "Compress"): _COUNTED,
    (
        "",
        "Conv",
    ): "`SAME` padding is never negative, as ONNX says; onnxruntime's can be, at long strides.",
    ("", "DequantizePacked"): "GGUF's q2_k, q4_0, q4_1, q5_0, q5_1, q8_0, q8_1, iq4_nl and mxfp4.",
    ("", "DFT"): _TRANSFORM,
    ("", "Dropout"): "No float8 in training.",
    ("", "Erf"): _FLOAT64_FOR_INTEGERS,
    ("", "Gemm"): "Integers with a fractional or negative `alpha` or `beta` are scaled on the host.",
    ("", "GridSample"): _INTERPOLATED,
    ("", "If"): "Each branch has a graph of its own. A condition that depends on data costs a round trip.",
    ("", "Loop"): _LOOPS,
    ("", "MaxRoiPool"): "Costs a round trip.",
    ("", "MeanVarianceNormalization"): "A variance of 0 gives 0, as in ONNX's function body; onnxruntime gives NaN.",
    ("", "NonMaxSuppression"): "Costs two round trips, and one more for each further block of up to 8,192 boxes.",
    ("", "NonZero"): _COUNTED,
    ("", "OneHot"): "Before opset 11 a negative index selects nothing, as ONNX says; onnxruntime counts from the end.",
    ("", "Pad"): "4-bit integers need a constant `constant_value`.",
    ("", "Pow"): "An integer base with a floating-point exponent that is not a whole constant runs on the host.",
    ("", "QLinearMatMul"): "No float8.",
    ("", "Range"): "Bounds that depend on data cost a round trip.",
    ("", "ReduceL2"): _FLOAT64_FOR_INTEGERS,
    ("", "ReduceLogSum"): _FLOAT64_FOR_INTEGERS,
    ("", "ReduceLogSumExp"): _FLOAT64_FOR_INTEGERS,
    ("", "Resize"): _INTERPOLATED,
    ("", "RoiAlign"): "A `sampling_ratio` of 0 costs a round trip.",
    ("", "Scan"): _LOOPS,
    ("", "Shrink"): _FLOAT64_FOR_INTEGERS,
    ("", "SoftmaxCrossEntropyLoss"): "No bfloat16.",
    ("", "SplitToSequence"): (
        "At most 4,194,304 items, or 8,192 if `split` lists their lengths. "
        "`keepdims` also applies to a scalar `split` of 1, as in onnxruntime; ONNX would ignore it."
    ),
    ("", "STFT"): _TRANSFORM,
    ("", "TensorScatter"): "No 4-bit types.",
    ("", "TfIdfVectorizer"): "Integers only, and at most 8,192 skips.",
    ("", "Unique"): f"{_COUNTED} With `axis` it runs on the host, and is listed in `session.host_nodes`.",
    (MICROSOFT, "Attention"): _SELF_ATTENTION,
    (MICROSOFT, "CausalConvWithState"): "One dimension. No `state_window`, nor the attributes that are only for CUDA.",
    (
        MICROSOFT,
        "DecoderMaskedMultiHeadAttention",
    ): "Past keys are laid out as on onnxruntime's CPU provider, not CUDA.",
    (MICROSOFT, "DynamicQuantizeLSTM"): "Only the weights are quantised: inputs and states keep their precision.",
    (MICROSOFT, "GatedAdd"): "No `gate_weight`.",
    (MICROSOFT, "LinearAttention"): "No `state_window`.",
    (MICROSOFT, "MatMulNBits"): "2, 4 or 8 bits. No `weight_prepacked`.",
    (MICROSOFT, "MoE"): "No `use_sparse_mixer`.",
    (MICROSOFT, "MultiHeadAttention"): _MASKS,
    (MICROSOFT, "QAttention"): _SELF_ATTENTION,
    (MICROSOFT, "QMoE"): (
        "Integers of 2, 4 or 8 bits, not prepacked. No `use_sparse_mixer`. "
        "Without `router_weights` the chosen experts' shares always add up to 1, as on onnxruntime's CPU provider."
    ),
    (MICROSOFT, "RotaryEmbedding"): "`scale` must be 1.",
    (MICROSOFT, "SkipGroupNorm"): "Channels last only.",
}

_HOW = {"translation": "shaders", "sequence": "shaders", "stages": "shaders", "host": "host"}


def _schema(op_type, opset):
    return onnx.defs.get_schema(op_type, opset) if onnx.defs.has(op_type, opset) else None


def _how(domain, op_type, opset):
    """How an operator runs in one opset, or None if it is refused."""
    for handler in registry.handlers().get((domain, op_type), ()):
        if handler.since <= opset <= (handler.until or opset):
            return _HOW[handler.kind]
    if op_type == "Constant":
        return "a constant"
    schema = _schema(op_type, opset)
    return "function body" if schema and (schema.has_function or schema.has_context_dependent_function) else None


def _opsets(op_type):
    """Those in which ONNX defines the operator, or all of them for one that is onnxruntime's own."""
    every = range(OLDEST, NEWEST + 1)
    defined = [opset for opset in every if _schema(op_type, opset)]
    while defined and _schema(op_type, defined[-1]).deprecated:
        defined.pop()
    return [opset for opset in defined or every if _how("", op_type, opset)]


def operators(domain):
    names = {op_type for each, op_type in registry.handlers() if each == domain}
    names |= {schema.name for schema in onnx.defs.get_all_schemas() if schema.domain == domain}
    return sorted(names, key=str.lower)


def supported():
    return [("", x) for x in operators("") if _opsets(x)] + [(MICROSOFT, x) for x in operators(MICROSOFT)]


def _standard_row(op_type):
    first, *_, last = _opsets(op_type) * 2
    opsets = first if first == last else f"{first} to {last}"
    return f"| {op_type} | {opsets} | {_how('', op_type, last)} | {LIMITS.get(('', op_type), '')} |"


def page():
    standard = "\n".join(_standard_row(op_type) for domain, op_type in supported() if not domain)
    microsoft = "\n".join(f"| {x} | {LIMITS.get((MICROSOFT, x), '')} |" for x in operators(MICROSOFT))
    refused = ", ".join(op_type for op_type in operators("") if not _opsets(op_type))
    return f"""# ONNX operators

`python -m tests.onnx.operator_table` writes this page from the registry and the schemas of {STAMP}.

An operator has the meaning that it had in the model's opset. It takes every attribute, and every
[data type](data-types.md) that ONNX allows it, unless its limits say otherwise. One that is not listed is refused by
name when the model loads, unless you [register it](onnx.md#operators-of-your-own).

| Runs as | Meaning |
| --- | --- |
| shaders | On the device. What follows from constants and shapes alone is worked out once, while the graph is built |
| function body | The operators with which ONNX defines it |

## The default domain

| Operator | Opsets | Runs as | Limits |
| --- | --- | --- | --- |
{standard}

Refused: {refused}.

Affine, Crop, DynamicSlice, ImageScaler, ParametricSoftplus, ScaledTanh and SimplifiedLayerNormalization are not part
of ONNX, but onnxruntime has them in this domain, as it has LayerNormalization and ThresholdedRelu in every opset.
ai.onnx.preview's FlexAttention runs as its function body.

## com.microsoft

All run as shaders, and none takes bfloat16. A model that onnxruntime saved at `ORT_ENABLE_ALL` may also use
com.microsoft.nchwc, which is laid out for one kind of CPU and is refused: save it at `ORT_ENABLE_EXTENDED`.

| Operator | Limits |
| --- | --- |
{microsoft}
"""


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
