"""Language models in the forms in which they are published, driven by the chat example."""

import onnx
import pytest
from onnx import helper

from onnx_frontend import InferenceSession, ModelError
from tests.models.checks import prepared
from tests.models.decoders import ReferenceDecoder, greedy, transfers
from tests.onnx.models import graphs_built

pytestmark = pytest.mark.integration

PROMPT = [5, 90, 17, 200, 31, 8]


@pytest.fixture(scope="module")
def example():
    from examples import chat

    return chat


def assert_decodes_steadily(decoder, expected, prompt, vocabulary):
    """After a prompt and a first step, tokens are onnxruntime's, nothing compiles and little moves."""
    context, (*_, last) = decoder.session.context, (start := greedy(decoder, prompt, 2))
    assert start == greedy(expected, prompt, 2)
    before, length = context.usage["shaders"], decoder.length
    with graphs_built() as built, transfers(context) as moved:
        tokens = greedy(decoder, [last], 6)
    assert tokens == greedy(expected, [last], 6)
    assert not built and context.usage["shaders"] == before
    ids_and_masks = {(1, 1), *((1, length + step) for step in range(1, 7))}
    assert set(moved) == ids_and_masks | {(1, 1, vocabulary)}


def exactly(path):
    """The model without the permission, which onnxruntime uses, to round activations to 8 bits."""
    model = onnx.load(path)
    for attribute in (x for node in model.graph.node for x in node.attribute if x.name == "accuracy_level"):
        attribute.i = 1
    return model.SerializeToString()


@pytest.mark.parametrize("precision", ["fp32", "int4"])
def test_smollm2_chats_as_on_onnxruntime(gpu, example, precision):
    from tokenizers import Tokenizer

    folder = example.built(precision)
    decoder = example.Decoder(InferenceSession(folder / "model.onnx", context=gpu), capacity=80)
    expected = ReferenceDecoder(exactly(folder / "model.onnx"), heads=3, width=64)
    caches, tokenizer = list(decoder.cache.values()), Tokenizer.from_file(str(folder / "tokenizer.json"))
    chat, reference = (example.Chat(each, tokenizer) for each in (decoder, expected))
    pieces = list(chat.reply("What is the capital of France?", 12))
    assert pieces == list(reference.reply("What is the capital of France?", 12))
    assert "Paris" in "".join(pieces)

    with pytest.raises(ModelError, match="the cache is full: it holds 80 tokens"):
        decoder.next_token([100] * 80)
    assert_decodes_steadily(decoder, expected, tokenizer.encode(" It lies on the river").ids, 49152)
    assert list(decoder.cache.values()) == caches


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return prepared("llama-small", "torchscript", tmp_path_factory.mktemp("llama"), offline=False).path


def test_a_plain_export_keeps_its_growing_cache_on_the_device(gpu, example, plain):
    decoder = example.Decoder(InferenceSession(plain, context=gpu))
    assert_decodes_steadily(decoder, ReferenceDecoder(plain, heads=2, width=16), PROMPT, 256)


def merged(path):
    """As Optimum merges decoders: an If chooses a branch that ignores the past or one that uses it, and both read the
    outer graph's inputs and weights.
    """
    model = onnx.load(path)
    graph = model.graph
    empty = {x.name: f"no {x.name}" for x in graph.input if "past" in x.name}
    first = helper.make_graph(graph.node, "first", [], graph.output)
    for node in first.node:
        node.input[:] = [empty.get(name, name) for name in node.input]
    first.initializer.extend(
        helper.make_tensor(name, onnx.TensorProto.FLOAT, [1, 2, 0, 16], []) for name in empty.values()
    )
    branches = {"then_branch": helper.make_graph(graph.node, "later", [], graph.output), "else_branch": first}
    del graph.node[:]
    graph.node.append(helper.make_node("If", ["use_cache_branch"], [x.name for x in graph.output], **branches))
    graph.input.append(helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1]))
    return model.SerializeToString()


def test_a_merged_decoder_takes_its_branch_without_a_round_trip(gpu, example, plain):
    model = merged(plain)
    decoder = example.Decoder(InferenceSession(model, context=gpu))
    assert_decodes_steadily(decoder, ReferenceDecoder(model, heads=2, width=16), PROMPT, 256)


@pytest.mark.parametrize("bits", [4, 8])
def test_a_plain_export_quantised_by_onnxruntime(gpu, example, plain, bits):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(plain), bits=bits, block_size=32)
    quantizer.process()
    assert any(node.op_type == "MatMulNBits" for node in quantizer.model.model.graph.node)
    model = quantizer.model.model.SerializeToString()
    decoder = example.Decoder(InferenceSession(model, context=gpu))
    assert_decodes_steadily(decoder, ReferenceDecoder(model, heads=2, width=16), PROMPT, 256)
