"""MiniLM, whose inputs have another shape on every call."""

import itertools
import math
import time

import onnx
import pytest

import mlgraph
from onnx_frontend import InferenceSession
from tests.models.catalogue import MINILM
from tests.models.distance import relative_error
from tests.models.references import TOLERANCE, onnxruntime_session
from tests.models.shapes import cost_of_unseen_shapes

pytestmark = pytest.mark.integration


def test_the_example_ranks_by_meaning(gpu, tmp_path, capsys):
    from examples import sentence_search

    path = tmp_path / "notes.txt"
    path.write_bytes("\ufeffThe café serves strong espresso.\r\n\r\nMy bicycle has a flat tyre.\r\n".encode())
    for arguments, best in [
        ([], "Knead the dough"),
        (["Where can I get coffee?", "--sentences", str(path)], "The café"),
    ]:
        sentence_search.main(arguments)
        assert capsys.readouterr().out.splitlines()[1].split(maxsplit=1)[1].startswith(best)


@pytest.mark.parametrize("api", ["vulkan", "opengl"])
def test_embeddings_match_onnxruntime(api):
    from examples.sentence_search import SENTENCES, Embedder

    try:
        context = mlgraph.create_context(adapter=api)
    except mlgraph.NotSupportedError as error:
        pytest.skip(str(error))
    embed = Embedder(InferenceSession(MINILM.fetch(), context=context))
    expected = Embedder(onnxruntime_session(MINILM.fetch()))
    for texts in (SENTENCES[3:6], ["Yes"], [" ".join(SENTENCES[:3])], SENTENCES[6:]):
        assert relative_error(embed(texts), expected(texts)) < TOLERANCE


def test_unseen_shapes_cost_almost_nothing(gpu):
    """The first of six layers has all the shaders and a sixth of the work, so a new shape's cost shows more."""
    model = onnx.load(MINILM.fetch())
    model.graph.output[0].name = "/encoder/layer.0/output/LayerNorm/Add_1_output_0"
    shapes = [shape for shape in itertools.product(range(1, 55), repeat=2) if math.prod(shape) < 55]
    cost = cost_of_unseen_shapes(InferenceSession(model, context=gpu), shapes, time.process_time)
    assert cost.shaders <= 10 and cost.ratio <= 1.3
