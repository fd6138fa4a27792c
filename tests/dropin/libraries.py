"""Programs that use other libraries as published. Each returns its results, and the session that gave them.

python -m tests.dropin.libraries PROGRAM RESULTS.npz     # runs one after replace_onnxruntime()
"""

import sys

import numpy as np


def fastembed():
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    from huggingface_hub import cached_assets_path

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, normalization=True, sources=ModelSource(hf=name), dim=384)
    # Not the hub's own cache, in which fastembed takes the few files that other tests fetched for the whole model.
    model = TextEmbedding(name, cache_dir=str(cached_assets_path("mlgraph", "fastembed")))
    texts = ["Hello.", "A shader is a small program.", "Où est la gare ?", "", "The quick brown fox jumps. " * 4]
    return [*model.embed(texts, batch_size=2), *model.query_embed("What is a shader?")], model.model.model


def piper():
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", name) for name in (file, f"{file}.json")))
    chunks = voice.synthesize("Hello world. It works.", SynthesisConfig(noise_scale=0, noise_w_scale=0))
    return [chunk.audio_float_array for chunk in chunks], voice.session


if __name__ == "__main__":
    import onnx_frontend

    onnx_frontend.replace_onnxruntime()
    results, session = globals()[sys.argv[1]]()
    assert isinstance(session, onnx_frontend.InferenceSession) and session.context.usage["shaders"] > 0
    np.savez(sys.argv[2], *results)
