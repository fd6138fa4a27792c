"""The models that are checked."""

import numpy as np

from tests.models import networks
from tests.models.downloads import Download
from tests.models.exports import Export
from tests.models.inputs import cycle, given, ids, mask, normal, uniform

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

_IMAGE = {"pixel_values": normal("batch", 3, "height", "width")}
_BATCHES = [{"batch": 2}, {"batch": 1}]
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


def _images(*shapes, **others):
    return [{"batch": batch, "height": height, "width": width, **others} for batch, height, width in shapes]


def _vision(network, outputs, fixed, *shapes, **settings):
    return Export(network, _IMAGE, outputs, _images(*shapes), *_images(fixed), **settings)


def _recordings(*shapes):
    return [{"batch": batch, "samples": samples} for batch, samples in shapes]


def _sam_encoder(network, side):
    """Its table of positions allows one size of image."""
    inputs = {"pixel_values": normal("batch", 3, side, side)}
    return Export(network, inputs, ["last_hidden_state"], _BATCHES, {"batch": 1})


def _denoiser(network, side, width, **settings):
    inputs = {
        "sample": normal("batch", 4, "height", "width"),
        "timestep": given([981]),
        "encoder_hidden_states": normal("batch", "tokens", width),
    }
    sizes = [*_images((2, 16, 24), tokens=7), *_images((1, 24, 16), tokens=12)]
    return Export(network, inputs, ["sample"], sizes, *_images((2, side, side), tokens=77), **settings)


MODELS = {
    "minilm": MINILM,
    "minilm-quantized": MINILM.quantized("onnx/model_quantized.onnx"),
    "piper": PIPER,
    "kokoro": KOKORO,
    "kokoro-quantized": KOKORO.quantized("onnx/model_quantized.onnx", *_ALBERT_LAYERS),
    "resnet50": _vision(networks.resnet50, ["logits"], (1, 224, 224), (2, 64, 96), (1, 97, 75)),
    "vit": _vision(
        networks.vit,
        ["logits"],
        (1, 224, 224),
        (2, 48, 64),
        (1, 80, 32),
        named_options={"interpolate_pos_encoding": True},
    ),
    "detr": _vision(networks.detr, ["logits", "pred_boxes"], (1, 192, 256), (2, 96, 128), (1, 131, 75)),
    "depth-anything": _vision(networks.depth_anything, ["predicted_depth"], (1, 126, 154), (2, 56, 84), (1, 98, 70)),
    "unet": Export(
        networks.unet, {"image": normal("batch", 3, "height", "width")}, ["logits"], _images((2, 37, 50), (1, 48, 35))
    ),
    "wav2vec2": Export(
        networks.wav2vec2, {"input_values": normal("batch", "samples")}, ["logits"], _recordings((2, 4000), (1, 9001))
    ),
    "encodec": Export(
        networks.encodec,
        {"input_values": normal("batch", 1, "samples")},
        ["audio_codes", "audio_values"],
        _recordings((2, 3000), (1, 7001)),
        exporters=["torchscript"],  # its padding is computed in tensors, which torch.export cannot branch on
    ),
    "whisper": Export(
        networks.whisper,
        {
            "input_features": normal("batch", 80, 3000),
            "decoder_input_ids": ids(51865, "batch", "tokens"),
            "decoder_attention_mask": mask("batch", "tokens"),
        },
        ["logits", "encoder_last_hidden_state"],
        [{"batch": 2, "tokens": 6}, {"batch": 1, "tokens": 9}],
        {"batch": 1, "tokens": 6},
    ),
    "t5": Export(networks.t5, _prompt(32100) | {"decoder_input_ids": ids(32100, "batch", 5)}, ["logits"], _PROMPTS),
    "distilgpt2": Export(networks.distilgpt2, _prompt(50257), ["logits"], _PROMPTS),
    "smollm2": _decoder(networks.smollm2, 49152, layers=30, heads=3, width=64),
    "llama-small": _decoder(networks.llama_small, 256, layers=2, heads=2, width=16),
    "sam-encoder": _sam_encoder(networks.sam_encoder, 1024),
    "sam-encoder-small": _sam_encoder(networks.sam_encoder_small, 256),
    "sam-decoder": Export(
        networks.sam,
        {
            "image_embeddings": normal("batch", 256, 64, 64),
            "input_points": uniform(1024, "batch", 1, "points", 2),
            "input_labels": cycle([1, 0, -1], "batch", 1, "points"),
        },
        ["pred_masks", "iou_scores"],
        [{"batch": 2, "points": 3}, {"batch": 1, "points": 5}],
        {"batch": 1, "points": 3},
    ),
    "sd-text-encoder": Export(
        networks.sd_text_encoder,
        {"input_ids": ids(49408, "batch", "tokens")},
        ["last_hidden_state", "pooler_output"],
        _PROMPTS,
        {"batch": 1, "tokens": 77},
    ),
    "sd-vae-decoder": Export(
        networks.sd_vae_decoder,
        {"sample": normal("batch", 4, "height", "width")},
        ["sample"],
        _images((2, 3, 4), (1, 5, 2)),
        *_images((1, 8, 12)),
    ),
    "sd-unet-small": _denoiser(networks.sd_unet_small, 16, 96),
    "sd-unet-small-float16": _denoiser(networks.sd_unet_small, 16, 96, is_half=True),
    "sd-unet-float16": _denoiser(networks.sd_unet, 64, 768, is_half=True),
}
