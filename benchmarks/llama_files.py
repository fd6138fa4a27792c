"""Llamas with random 4-bit weights, as ONNX files in onnxruntime-genai's form and as GGUF files for llama.cpp."""

from __future__ import annotations

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

_BLOCK = 32
_POSITIONS = 8192
_EPSILON = 1e-5

_START = """
    counts = ReduceSum<keepdims=0>(attention_mask, one)
    last_positions = Sub(counts, one)
    seqlens = Cast<to=6>(last_positions)
    mask_shape = Shape(attention_mask)
    mask_width = Gather(mask_shape, token_axis)
    total = Cast<to=6>(mask_width)
    residual_0 = Gather(embeddings, input_ids)
    normed_0 = SimplifiedLayerNormalization<axis=-1, epsilon={epsilon}>(residual_0, gain)
"""
_LAYER = """
    qkv_{n} = {qkv}(normed_{n}, qkv_weights_{n}, qkv_scales_{n})
    mixed_{n}, "present.{n}.key", "present.{n}.value" = {attention}
        (qkv_{n}, "", "", "past_key_values.{n}.key", "past_key_values.{n}.value", seqlens, total, cosines, sines)
    out_{n} = {out}(mixed_{n}, out_weights_{n}, out_scales_{n})
    hidden_{n}, "", "", middle_{n} = {add_and_norm}(residual_{n}, out_{n}, gain)
    gate_{n} = {gate}(hidden_{n}, gate_weights_{n}, gate_scales_{n})
    up_{n} = {up}(hidden_{n}, up_weights_{n}, up_scales_{n})
    sigmoid_{n} = Sigmoid(gate_{n})
    silu_{n} = Mul(gate_{n}, sigmoid_{n})
    gated_{n} = Mul(silu_{n}, up_{n})
    down_{n} = {down}(gated_{n}, down_weights_{n}, down_scales_{n})
    normed_{next}, "", "", residual_{next} = {add_and_norm}(middle_{n}, down_{n}, gain)
"""
_END = """
    last = Slice(normed_{n}, minus_one, end, one)
    logits = {head}(last, head_weights_{n}, head_scales_{n})
"""


class Llama(NamedTuple):
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    mlp_width: int
    vocabulary: int

    @property
    def width(self) -> int:
        return self.heads * self.head_size

    @property
    def matrices(self) -> dict[str, tuple[int, int]]:
        """The outputs and inputs of each product in a layer."""
        width, mlp, qkv = self.width, self.mlp_width, (self.heads + 2 * self.kv_heads) * self.head_size
        return {
            "qkv": (qkv, width),
            "out": (width, width),
            "gate": (mlp, width),
            "up": (mlp, width),
            "down": (width, mlp),
        }


class _Noise:
    """Makes gigabytes of weights in seconds, by using a generator's bits as they are."""

    def __init__(self) -> None:
        self._bits = np.random.SFC64(0)

    def bytes(self, *shape: int) -> np.ndarray:
        count = math.prod(shape)
        return self._bits.random_raw(-(-count // 8)).view(np.uint8)[:count].reshape(shape)

    def halves(self, magnitude: float, rows: int, columns: int) -> np.ndarray:
        """float16 values with the exponent of `magnitude`, and random signs and fractions."""
        bits = self.bytes(rows, 2 * columns).view(np.uint16)
        bits &= 0x83FF
        bits |= np.float16(magnitude).view(np.uint16) & 0x7C00
        return bits.view(np.float16)

    def matrix(self, outputs: int, inputs: int) -> tuple[np.ndarray, np.ndarray]:
        """Blocks of 4-bit weights, and scales with which a product is somewhat smaller than its input."""
        blocks = inputs // _BLOCK
        return self.bytes(outputs, blocks, _BLOCK // 2), self.halves(1 / math.sqrt(64 * inputs), outputs, blocks)


def write_onnx(llama: Llama, path: Path) -> None:
    """Activations are float16. Large weights go to a second file as they are made."""
    import onnx.parser

    model, noise, data = onnx.parser.parse_model(_onnx_text(llama)), _Noise(), path.with_suffix(".data")
    small = {"one": [1], "minus_one": [-1], "end": [_POSITIONS], "token_axis": 1}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.int64(x), name) for name, x in small.items())
    angles = np.arange(_POSITIONS)[:, None] / 10_000 ** (np.arange(0, llama.head_size, 2) / llama.head_size)
    with data.open("wb") as file:

        def store(name: str, array: np.ndarray) -> None:
            tensor = model.graph.initializer.add(name=name, dims=array.shape, data_location=onnx.TensorProto.EXTERNAL)
            tensor.data_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            for key, value in (("location", data.name), ("offset", file.tell()), ("length", array.nbytes)):
                tensor.external_data.add(key=key, value=str(value))
            file.write(array.data)

        store("embeddings", noise.halves(0.5, llama.vocabulary, llama.width))
        store("gain", np.ones(llama.width, np.float16))
        store("cosines", np.cos(angles).astype(np.float16))
        store("sines", np.sin(angles).astype(np.float16))
        for n, matrices in enumerate([*[llama.matrices] * llama.layers, {"head": (llama.vocabulary, llama.width)}]):
            for name, shape in matrices.items():
                for part, array in zip(("weights", "scales"), noise.matrix(*shape), strict=True):
                    store(f"{name}_{part}_{n}", array)
    path.write_bytes(model.SerializeToString())


def _onnx_text(llama: Llama) -> str:
    def caches(prefix: str, length: str) -> str:
        kind = f"float16[batch, {llama.kv_heads}, {length}, {llama.head_size}]"
        return ", ".join(f'{kind} "{prefix}.{n}.{part}"' for n in range(llama.layers) for part in ("key", "value"))

    operators = {
        name: f"com.microsoft.MatMulNBits<N={outputs}, K={inputs}, bits=4, block_size={_BLOCK}, accuracy_level=4>"
        for name, (outputs, inputs) in (llama.matrices | {"head": (llama.vocabulary, llama.width)}).items()
    }
    heads = f"num_heads={llama.heads}, kv_num_heads={llama.kv_heads}"
    operators["attention"] = f"com.microsoft.GroupQueryAttention<{heads}, do_rotary=1>"
    operators["add_and_norm"] = f"com.microsoft.SkipSimplifiedLayerNormalization<epsilon={_EPSILON}>"
    layers = "".join(_LAYER.format(n=n, next=n + 1, **operators) for n in range(llama.layers))
    return f"""
        <ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        llama (int64[batch, new] input_ids, int64[batch, all] attention_mask, {caches("past_key_values", "past")})
            => (float16[batch, 1, {llama.vocabulary}] logits, {caches("present", "all")})
        {{ {_START.format(epsilon=_EPSILON)} {layers} {_END.format(n=llama.layers, **operators)} }}"""


def write_gguf(llama: Llama, path: Path) -> None:
    """The same sizes in Q4_0, whose block is a float16 scale and 32 weights. The values are not the ONNX file's."""
    import gguf

    writer, noise = gguf.GGUFWriter(path, "llama"), _Noise()
    settings = {"block_count": llama.layers, "context_length": _POSITIONS, "vocab_size": llama.vocabulary}
    settings |= {"embedding_length": llama.width, "feed_forward_length": llama.mlp_width}
    settings |= {"attention.head_count": llama.heads, "attention.head_count_kv": llama.kv_heads}
    for key, value in settings.items():
        writer.add_uint32(f"llama.{key}", value)
    writer.add_layer_norm_rms_eps(_EPSILON)
    writer.add_tokenizer_model("none")

    def add(prefix: str, norms: tuple[str, ...], matrices: dict[str, tuple[int, int]]) -> None:
        for name in norms:
            writer.add_tensor(f"{prefix}{name}.weight", np.ones(llama.width, np.float32))
        for name, shape in matrices.items():
            weights, scales = noise.matrix(*shape)
            rows = np.concatenate([scales[..., None].view(np.uint8), weights], axis=-1).reshape(shape[0], -1)
            writer.add_tensor(f"{prefix}{name}.weight", rows, raw_dtype=gguf.GGMLQuantizationType.Q4_0)

    layer = {f"ffn_{name}": llama.matrices[name] for name in ("gate", "up", "down")}
    layer |= dict.fromkeys(("attn_q", "attn_output"), (llama.width, llama.width))
    layer |= dict.fromkeys(("attn_k", "attn_v"), (llama.kv_heads * llama.head_size, llama.width))
    add("", ("output_norm",), dict.fromkeys(("token_embd", "output"), (llama.vocabulary, llama.width)))
    for n in range(llama.layers):
        add(f"blk.{n}.", ("attn_norm", "ffn_norm"), layer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
