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


def _save_model(path, text, **constants):
    import onnx

    proto = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> graph {text}')
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in constants.items())
    onnx.save(proto, path)


def insightface():
    """Its models are not on a hub, so these are a detector and a recogniser of their form, with seeded weights."""
    from insightface.app import FaceAnalysis
    from skimage import data

    def weights(channels, side):
        return np.random.default_rng(channels).standard_normal((channels, 3, side, side), np.float32) / side

    heads = [(f"y{width}_{stride}", width, stride) for width in (1, 4, 10) for stride in (8, 16, 32)]
    outputs = ", ".join(f"float[?, {width}] {y}" for y, width, _ in heads)
    body = "".join(
        f"""{y}a = Conv<strides=[{stride}, {stride}]>(x, {y}w)  {y}b = Transpose<perm=[0, 2, 3, 1]>({y}a)
            {y}c = Sigmoid({y}b)  {y} = Reshape({y}c, {y}shape)
        """
        for y, _, stride in heads
    )
    constants = {f"{y}w": weights(2 * width, stride) for y, width, stride in heads}
    constants |= {f"{y}shape": np.int64([-1, width]) for y, width, _ in heads}
    os.makedirs("faces", exist_ok=True)
    _save_model("faces/detector.onnx", f"(float[1, 3, h, w] x) => ({outputs}) {{ {body} }}", **constants)
    text = "(float[n, 3, 112, 112] x) => (float[n, 512] y) { a = Conv<strides=[14, 14]>(x, w)  y = Flatten(a) }"
    _save_model("faces/recogniser.onnx", text, w=weights(8, 14))

    os.environ["HOME"] = os.getcwd()  # it keeps a cache there
    app = FaceAnalysis("faces")
    app.prepare(ctx_id=0, det_thresh=0.9, det_size=(128, 128))
    faces = app.get(data.astronaut(), max_num=2)
    return [x for face in faces for x in (face.bbox / 512, face.normed_embedding)], app.models["recognition"].session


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
