"""Exports Whisper from PyTorch as the two ONNX files that transcribe.py runs.

pip install torch transformers onnxscript
python examples/export_whisper.py openai/whisper-tiny folder

encoder.onnx turns a spectrogram into the keys and values that every layer of the decoder attends to. decoder.onnx takes
those, new tokens, and the keys and values of earlier tokens, and gives the logits of the next.
"""

import argparse
from pathlib import Path

import torch
from transformers import DynamicCache, EncoderDecoderCache, WhisperForConditionalGeneration, WhisperProcessor


class Encoder(torch.nn.Module):
    def __init__(self, whisper):
        super().__init__()
        self.whisper = whisper

    def forward(self, features):
        heard = self.whisper.model.encoder(features).last_hidden_state
        attentions = [layer.encoder_attn for layer in self.whisper.model.decoder.layers]
        return [
            project(heard).unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)
            for attention in attentions
            for project in (attention.k_proj, attention.v_proj)
        ]


class Decoder(torch.nn.Module):
    def __init__(self, whisper):
        super().__init__()
        self.whisper = whisper

    def forward(self, ids, heard, past):
        own, cross = (DynamicCache(zip(tensors[::2], tensors[1::2], strict=True)) for tensors in (past, heard))
        cache = EncoderDecoderCache(own, cross)
        # With the cache filled, the encoder's states only switch cross-attention on: their values go unread.
        states = self.whisper.model.decoder(ids, encoder_hidden_states=heard[0][:, 0], past_key_values=cache)
        logits = self.whisper.proj_out(states.last_hidden_state[:, -1])
        return [logits, *(tensor for layer in own.layers for tensor in (layer.keys, layer.values))]


@torch.no_grad()
def export(repository, folder):
    whisper = WhisperForConditionalGeneration.from_pretrained(repository, dtype="float32")
    WhisperProcessor.from_pretrained(repository).save_pretrained(folder)
    whisper.generation_config.save_pretrained(folder)

    def names(prefix):
        return [f"{prefix}.{i}.{kind}" for i in range(whisper.config.decoder_layers) for kind in ("key", "value")]

    encoder, features = Encoder(whisper).eval(), torch.zeros(1, whisper.config.num_mel_bins, 3000)
    torch.onnx.export(
        encoder,
        (features,),
        folder / "encoder.onnx",
        input_names=["features"],
        output_names=names("heard"),
        verbose=False,
    )
    heard = [tensor.contiguous() for tensor in encoder(features)]
    past = [tensor[:, :, :3].clone() for tensor in heard]
    torch.onnx.export(
        Decoder(whisper).eval(),
        (torch.zeros(1, 2, dtype=torch.int64), heard, past),
        folder / "decoder.onnx",
        input_names=["ids", *names("heard"), *names("past")],
        output_names=["logits", *names("present")],
        dynamic_shapes=({1: "tokens"}, [{}] * len(heard), [{2: "cached"}] * len(past)),
        verbose=False,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("repository")
    parser.add_argument("folder", type=Path)
    export(**vars(parser.parse_args()))
