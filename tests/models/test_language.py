"""Language models in the forms in which they are published, driven by Generator and Chat."""

import onnx
import pytest
from onnx import helper

from onnx_frontend import InferenceSession
from onnx_frontend.generation import Chat, ContextFullError, Generator
from tests.generation.models import Reference
from tests.models.checks import prepared
from tests.models.decoders import assert_decodes_steadily

pytestmark = pytest.mark.integration

PROMPT = [5, 90, 17, 200, 31, 8]


def exactly(path):
    """The model without the permission, which onnxruntime uses, to round activations to 8 bits."""
    model = onnx.load(path)
    for attribute in (x for node in model.graph.node for x in node.attribute if x.name == "accuracy_level"):
        attribute.i = 1
    return model.SerializeToString()


@pytest.mark.parametrize("precision", ["fp32", "int4"])
def test_smollm2_chats_as_on_onnxruntime(gpu, precision):
    from transformers import AutoTokenizer

    from examples.export_smollm2 import built

    folder = built(precision)
    chat, reference = Chat(folder, capacity=80, context=gpu), Reference(exactly(folder / "model.onnx"), head_size=64)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    answer = "".join(chat.reply("What is the capital of France?", max_tokens=12))
    prompt = tokenizer.apply_chat_template(chat.messages[:1], add_generation_prompt=True)["input_ids"]
    *expected, end = reference.greedy(prompt, chat.statistics.tokens + 1)
    assert chat.generator.tokens == prompt + expected and end == tokenizer.eos_token_id
    assert answer == tokenizer.decode(expected) and "Paris" in answer

    with pytest.raises(ContextFullError, match="capacity of 80"):
        chat.reply("again " * 40)
    assert_decodes_steadily(gpu, chat.generator, reference, tokenizer.encode(" It lies on the river"))


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return prepared("llama-small", "torchscript", tmp_path_factory.mktemp("llama"), offline=False).path


def test_a_plain_export_keeps_its_growing_cache_on_the_device(gpu, plain):
    assert_decodes_steadily(gpu, Generator(InferenceSession(plain, context=gpu), 32), Reference(plain), PROMPT)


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


def test_a_merged_decoder_takes_its_branch_without_a_round_trip(gpu, plain):
    model = merged(plain)
    assert_decodes_steadily(gpu, Generator(InferenceSession(model, context=gpu), 32), Reference(model), PROMPT)


@pytest.mark.parametrize("bits", [4, 8])
def test_a_plain_export_quantised_by_onnxruntime(gpu, plain, bits):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(plain), bits=bits, block_size=32)
    quantizer.process()
    assert any(node.op_type == "MatMulNBits" for node in quantizer.model.model.graph.node)
    model = quantizer.model.model.SerializeToString()
    assert_decodes_steadily(gpu, Generator(InferenceSession(model, context=gpu), 32), Reference(model), PROMPT)
