"""Programs that use other libraries as published. Each returns its results, and the session that gave them.

python -m tests.dropin.libraries RUNTIME FOLDER PROGRAM...    # saves FOLDER/RUNTIME-PROGRAM.npz

RUNTIME is onnxruntime, or mlgraph to call replace_onnxruntime() first. Models that a program makes go in FOLDER.
"""

import os
import sys

import numpy as np

TEXTS = ["Hello.", "A shader is a small program.", "Où est la gare ?", "", "The quick brown fox jumps. " * 4]


def fastembed():
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    from huggingface_hub import cached_assets_path

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, normalization=True, sources=ModelSource(hf=name), dim=384)
    # Not the hub's own cache, in which fastembed takes the few files that other tests fetched for the whole model.
    model = TextEmbedding(name, cache_dir=str(cached_assets_path("mlgraph", "fastembed")))
    return [*model.embed(TEXTS, batch_size=2), *model.query_embed("What is a shader?")], model.model.model


def piper():
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", name) for name in (file, f"{file}.json")))
    chunks = voice.synthesize("Hello world. It works.", SynthesisConfig(noise_scale=0, noise_w_scale=0))
    return [chunk.audio_float_array for chunk in chunks], voice.session


def sentence_transformers():
    from huggingface_hub import snapshot_download
    from sentence_transformers import SentenceTransformer

    folder = snapshot_download("Xenova/all-MiniLM-L6-v2", allow_patterns=["*.json", "onnx/model.onnx"])
    model = SentenceTransformer(folder, backend="onnx", model_kwargs={"file_name": "onnx/model.onnx"})
    return list(model.encode(TEXTS, batch_size=3, normalize_embeddings=True)), model[0].auto_model.session


def _exported(runtime_class, architecture, config):
    import torch

    torch.manual_seed(0)
    architecture(config).save_pretrained(config.model_type)
    return runtime_class.from_pretrained(config.model_type, export=True)


def _generated(model):
    """Tokens and logits for a padded batch, greedily and by beam search."""
    import torch

    ids = torch.tensor([[5, 17, 42, 9, 3], [0, 0, 61, 8, 30]])
    settings = {"max_new_tokens": 6, "min_new_tokens": 6, "output_logits": True, "return_dict_in_generate": True}
    outputs = [model.generate(ids, attention_mask=(ids != 0).long(), num_beams=n, **settings) for n in (1, 2)]
    return [array.numpy() for output in outputs for array in (output.sequences, torch.stack(output.logits))]


def optimum_decoder():
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import LlamaConfig, LlamaForCausalLM

    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = LlamaConfig(100, 32, 64, num_hidden_layers=2, initializer_range=0.2, pad_token_id=0, **heads)
    model = _exported(ORTModelForCausalLM, LlamaForCausalLM, config)
    return _generated(model), model.session


def optimum_encoder_decoder():
    from optimum.onnxruntime import ORTModelForSeq2SeqLM
    from transformers import T5Config, T5ForConditionalGeneration

    config = T5Config(100, d_model=32, d_kv=8, d_ff=64, num_layers=1, num_heads=4, decoder_start_token_id=0)
    model = _exported(ORTModelForSeq2SeqLM, T5ForConditionalGeneration, config)
    return _generated(model), model.decoder.session


def nudenet():
    from nudenet import NudeDetector
    from skimage import data

    detector = NudeDetector()
    found = detector.detect(np.ascontiguousarray(data.astronaut()[..., ::-1]))
    return [np.array([x[key] for x in found]) for key in ("score", "box")], detector.onnx_session


def insightface():
    """Its models are not on a hub, so this is a recogniser of their form, with seeded weights."""
    import onnx
    from insightface.model_zoo import get_model
    from onnx import numpy_helper, parser
    from skimage import data

    proto = parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        graph (float[n, 3, 112, 112] x) => (float[n, 512] y) {
            patches = Conv<strides=[14, 14]>(x, w)
            y = Flatten(patches)
        }""")
    weights = np.random.default_rng(0).standard_normal((8, 3, 14, 14), np.float32) / 24
    proto.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    onnx.save(proto, "recogniser.onnx")
    recogniser = get_model("recogniser.onnx")
    return list(recogniser.get_feat([data.astronaut(), data.coffee()])), recogniser.session


if __name__ == "__main__":
    runtime, folder, *programs = sys.argv[1:]
    if runtime == "mlgraph":
        import onnx_frontend

        onnx_frontend.replace_onnxruntime()
    os.chdir(folder)
    for program in programs:
        results, session = globals()[program]()
        if runtime == "mlgraph":
            assert isinstance(session, onnx_frontend.InferenceSession) and session.context.usage["shaders"] > 0
        else:
            assert "onnx_frontend" not in sys.modules
        np.savez(f"{runtime}-{program}.npz", *results)
