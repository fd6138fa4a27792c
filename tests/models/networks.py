"""PyTorch networks. Each function takes whether to download trained weights, where there are some.

The libraries take seconds to import, so each is imported where it is used.
"""


def transformer(kind, repository=None, **settings):
    """From the hub or, with no repository, from the class's default configuration and `settings`."""
    import transformers

    network = getattr(transformers, kind)
    if repository:
        return network.from_pretrained(repository, dtype="float32")
    return _unsettled(network(network.config_class(**settings)))


def positional(network, inputs, outputs, **options):
    """A module that takes the named inputs in order, and gives the named outputs."""
    import torch

    class Positional(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, *tensors):
            results = self.network(**dict(zip(inputs, tensors, strict=True)), **options)
            return tuple(results[name] for name in outputs)

    if hasattr(getattr(network, "config", None), "use_cache"):
        network.config.use_cache = False
    return Positional().eval()


def _unsettled(network, side=224):
    """Random values in place of initial zeros, which would hide faults, and real statistics for batch norms."""
    import torch

    with torch.no_grad():
        for parameter in network.parameters():
            if not parameter.any():
                parameter.normal_(0, 0.02)
        if norms := [module for module in network.modules() if isinstance(module, torch.nn.BatchNorm2d)]:
            for norm in norms:
                norm.momentum = None
            network.train()(torch.randn(4, 3, side, side))
    return network


def resnet50(trained):
    return transformer("ResNetForImageClassification", trained and "microsoft/resnet-50", num_labels=1000)


def vit(trained):
    return transformer("ViTForImageClassification", trained and "google/vit-base-patch16-224", num_labels=1000)


def detr(trained):
    """Its published weights name the backbone's as timm does. Renaming them saves needing that library."""
    import transformers

    backbone = transformers.ResNetConfig(out_features=["stage4"])
    if not trained:
        return transformer("DetrForObjectDetection", backbone_config=backbone, num_labels=91)
    renaming = {
        "model.conv1": "model.embedder.embedder.convolution",
        "model.bn1": "model.embedder.embedder.normalization",
    }
    renaming |= {"downsample.0": "shortcut.convolution", "downsample.1": "shortcut.normalization"}
    for index in range(3):
        renaming |= {f"conv{index + 1}": f"layer.{index}.convolution", f"bn{index + 1}": f"layer.{index}.normalization"}
    renaming |= {f"layer{index + 1}": f"encoder.stages.{index}.layers" for index in range(4)}
    config = transformers.DetrConfig(backbone_config=backbone, num_labels=91)
    network, report = transformers.DetrForObjectDetection.from_pretrained(
        "facebook/detr-resnet-50", config=config, key_mapping=renaming, output_loading_info=True
    )
    assert not report["missing_keys"]
    return network


def whisper(trained):
    return transformer("WhisperForConditionalGeneration", trained and "openai/whisper-tiny")


def wav2vec2(trained):
    return transformer("Wav2Vec2ForCTC", trained and "facebook/wav2vec2-base-960h")


def encodec(_):
    """The 24 kHz model. As initialised, its codebooks are zeros and each convolution weakens the signal."""
    network = transformer("EncodecModel")
    for name, parameter in network.named_parameters():
        if name.endswith("weight.original0"):  # the gain of a weight normalisation
            parameter.data *= 1.7
    for layer in network.quantizer.layers:
        layer.codebook.embed.normal_(0, 0.5)
    return network


def depth_anything(_):
    """The small model. Its last ReLU would hide all that comes before it, if the bias left the depths negative."""
    network = transformer("DepthAnythingForDepthEstimation", initializer_range=0.04)
    network.head.conv3.weight.data.abs_()
    return network


def unet(_):
    from tests.models.unet import UNet

    return _unsettled(UNet(), side=32)


def t5(trained):
    return transformer("T5ForConditionalGeneration", trained and "google-t5/t5-small")


def distilgpt2(trained):
    return transformer("GPT2LMHeadModel", trained and "distilbert/distilgpt2", n_layer=6)


def smollm2(trained):
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}
    settings = {"vocab_size": 49152, "num_hidden_layers": 30, "tie_word_embeddings": True, **sizes}
    return _with_past(transformer("LlamaForCausalLM", trained and "HuggingFaceTB/SmolLM2-135M-Instruct", **settings))


def llama_small(_):
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}
    return _with_past(
        transformer("LlamaForCausalLM", vocab_size=256, num_hidden_layers=2, initializer_range=0.2, **sizes)
    )


def _with_past(network):
    """The cache as tensors in and out, named as in published decoders."""
    import transformers

    forward = network.forward

    def flat(input_ids, attention_mask, position_ids, **past):
        tensors = list(past.values())
        cache = transformers.DynamicCache(zip(tensors[::2], tensors[1::2], strict=True))
        logits = forward(input_ids, attention_mask, position_ids, cache, use_cache=True).logits
        results = {f"present.{index}.key": layer.keys for index, layer in enumerate(cache.layers)}
        results |= {f"present.{index}.value": layer.values for index, layer in enumerate(cache.layers)}
        return results | {"logits": logits}

    network.forward = flat
    return network


def sam_encoder(_):
    return transformer("SamVisionModel", initializer_range=0.02)


def sam_encoder_small(_):
    """Both kinds of attention, in two narrow layers. Its windows do not divide the image, as in the whole encoder."""
    sizes = {"image_size": 256, "hidden_size": 96, "mlp_dim": 384, "num_attention_heads": 3, "num_hidden_layers": 2}
    return transformer("SamVisionModel", initializer_range=0.02, global_attn_indexes=[1], **sizes)


def sam(_):
    return transformer("SamModel")


def sd_text_encoder(_):
    # This end token makes it pool with ArgMax.
    settings = {"hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12, "eos_token_id": 2}
    return transformer("CLIPTextModel", **settings)


def sd_vae_decoder(_):
    import diffusers

    network = diffusers.AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
        block_out_channels=[128, 256, 512, 512],
        layers_per_block=2,
    )
    network.forward = lambda sample: network.decode(sample)
    return _unsettled(network)


def sd_unet(_):
    import diffusers

    return _unsettled(diffusers.UNet2DConditionModel(cross_attention_dim=768))


def sd_unet_small(_):
    """Every kind of block, but fewer and narrower."""
    import diffusers

    settings = {"block_out_channels": [64, 64, 128, 128], "layers_per_block": 1, "cross_attention_dim": 96}
    return _unsettled(diffusers.UNet2DConditionModel(**settings))
