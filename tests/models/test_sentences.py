"""MiniLM, whose inputs have another shape on every call."""

import itertools
import statistics
import time

import numpy as np
import pytest

import mlgraph
from onnx_frontend import InferenceSession
from tests.models.catalogue import MINILM
from tests.models.inputs import feeds
from tests.models.references import TOLERANCE, onnxruntime_session, relative_error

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
    for texts in (SENTENCES[:3], ["Yes"], SENTENCES, [" ".join(SENTENCES)], SENTENCES[4:6]):
        assert relative_error(embed(texts), expected(texts)) < TOLERANCE


def test_unseen_shapes_cost_almost_nothing(gpu):
    session = InferenceSession(MINILM.fetch(), context=gpu)
    shapes = np.random.default_rng(0).permutation(list(itertools.product(range(1, 9), range(2, 30)))).tolist()

    def seconds(batch, tokens):
        given = feeds(MINILM.inputs, {"batch": batch, "tokens": tokens})
        started = time.process_time()
        session.run(None, given)
        return time.process_time() - started

    for shape in shapes[:20]:
        seconds(*shape)
    before, ratios = gpu.usage["shaders"], []
    for count, shape in enumerate(shapes[20:220]):
        unseen = seconds(*shape)
        if count % 5 == 0:
            ratios.append(unseen / seconds(*shape))
    compiled, ratio = gpu.usage["shaders"] - before, statistics.median(ratios)
    print(f"200 unseen shapes compiled {compiled} shaders, and took {ratio:.2f} times as long as repeats")
    assert compiled <= 10
    assert ratio <= 1.3
