"""The models that are checked."""

import numpy as np

from tests.models import networks
from tests.models.downloads import Download
from tests.models.exports import Export
from tests.models.inputs import given, ids, mask, normal, uniform

MINILM = Download(
    "Xenova/all-MiniLM-L6-v2",
    "onnx/model.onnx",
    {
        "input_ids": ids(30522, "batch", "tokens"),
        "attention_mask": mask("batch", "tokens"),
        "token_type_ids": ids(2, "batch", "tokens"),
    },
    [{"batch": 2, "tokens": 9}, {"batch": 3, "tokens": 23}, {"batch": 1, "tokens": 70}],
)

PIPER = Download(
    "rhasspy/piper-voices",
    "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    # Scales of 0 silence its two sources of noise.
    {"input": ids(130, "batch", "phonemes"), "input_lengths": given([13], np.int64), "scales": given([0, 1, 0])},
    [{"batch": 1, "phonemes": 13}, {"batch": 1, "phonemes": 18}],
)

KOKORO = Download(
    "onnx-community/Kokoro-82M-v1.0-ONNX",
    "onnx/model.onnx",
    {
        "input_ids": given([[0, 50, 83, 54, 156, 57, 135, 0]], np.int64),
        "style": normal(1, 256, scale=0.1),
        "speed": given([1.5]),
    },
    # The durations before they are rounded, a phase of thousands of radians, and a spectrum whose angle is taken.
    cuts=(
        "/encoder/Div_output_0",
        "/decoder/decoder/generator/m_source/l_sin_gen/Transpose_3_output_0",
        "/decoder/decoder/generator/STFT_output_0",
    ),
)

# Quantised, Kokoro's twelve text layers turn one activation that rounds the other way into a difference of a tenth.
_ALBERT = "/encoder/bert/encoder/albert_layer_groups.0/albert_layers.0"
_ALBERT_LAYERS = [
    f"{_ALBERT}/full_layer_layer_norm{suffix}/LayerNormalization_output_0"
    for suffix in ["", *(f"_{layer}" for layer in range(1, 12))]
]

_IMAGE = {"pixel_values": normal(1, 3, 224, 224)}
_PROMPTS = [{"batch": 2, "tokens": 7}, {"batch": 3, "tokens": 12}]


def _prompt(vocabulary):
    return {"input_ids": ids(vocabulary, "batch", "tokens"), "attention_mask": mask("batch", "tokens")}


def _decoder(network, vocabulary, layers, heads, width):
    """It is checked on a batch with a past, on one step of decoding, and on a first prompt."""
    parts = [f"{layer}.{kind}" for layer in range(layers) for kind in ("key", "value")]
    inputs = {
        "input_ids": ids(vocabulary, "batch", "tokens"),
        "attention_mask": mask("batch", "total"),
        "position_ids": ids(100, "batch", "tokens"),
    }
    inputs |= {f"past_key_values.{part}": normal("batch", heads, "past", width) for part in parts}
    steps = [(2, 3, 5), (1, 1, 6), (1, 7, 0)]
    sizes = [{"batch": batch, "tokens": tokens, "past": past, "total": past + tokens} for batch, tokens, past in steps]
    return Export(network, inputs, ["logits", *(f"present.{part}" for part in parts)], sizes)


def _latents(side, width):
    return {"sample": normal(2, 4, side, side), "timestep": given([981]), "encoder_hidden_states": normal(2, 77, width)}


MODELS = {
    "minilm": MINILM,
    "minilm-quantized": MINILM.quantized("onnx/model_quantized.onnx"),
    "piper": PIPER,
    "kokoro": KOKORO,
    "kokoro-quantized": KOKORO.quantized("onnx/model_quantized.onnx", *_ALBERT_LAYERS),
    "resnet50": Export(networks.resnet50, _IMAGE, ["logits"]),
    "vit": Export(networks.vit, _IMAGE, ["logits"]),
    "detr": Export(networks.detr, {"pixel_values": normal(1, 3, 192, 256)}, ["logits", "pred_boxes"]),
    "whisper": Export(
        networks.whisper,
        {
            "input_features": normal(1, 80, 3000),
            "decoder_input_ids": ids(51865, 1, 6),
            "decoder_attention_mask": mask(1, 6),
        },
        ["logits", "encoder_last_hidden_state"],
    ),
    "t5": Export(networks.t5, _prompt(32100) | {"decoder_input_ids": ids(32100, "batch", 5)}, ["logits"], _PROMPTS),
    "distilgpt2": Export(networks.distilgpt2, _prompt(50257), ["logits"], _PROMPTS),
    "smollm2": _decoder(networks.smollm2, 49152, layers=30, heads=3, width=64),
    "llama-small": _decoder(networks.llama_small, 256, layers=2, heads=2, width=16),
    "sam-encoder": Export(networks.sam_encoder, {"pixel_values": normal(1, 3, 1024, 1024)}, ["last_hidden_state"]),
    "sam-decoder": Export(
        networks.sam,
        {
            "image_embeddings": normal(1, 256, 64, 64),
            "input_points": uniform(1024, 1, 1, 3, 2),
            "input_labels": given([[[1, 0, -1]]], np.int64),
        },
        ["pred_masks", "iou_scores"],
    ),
    "sd-text-encoder": Export(
        networks.sd_text_encoder, {"input_ids": ids(49408, 1, 77)}, ["last_hidden_state", "pooler_output"]
    ),
    "sd-vae-decoder": Export(networks.sd_vae_decoder, {"sample": normal(1, 4, 8, 12)}, ["sample"]),
    "sd-unet-small": Export(networks.sd_unet_small, _latents(16, 96), ["sample"]),
    "sd-unet-small-float16": Export(networks.sd_unet_small, _latents(16, 96), ["sample"], is_half=True),
    "sd-unet-float16": Export(networks.sd_unet, _latents(64, 768), ["sample"], is_half=True),
}
