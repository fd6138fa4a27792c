"""What tests of decoders share: a check of steady decoding, and a record of what crosses to and from the device."""

import contextlib

import numpy as np
import pytest

from tests.onnx.models import graphs_built


def assert_decodes_steadily(context, generator, reference, prompt):
    """Tokens are onnxruntime's. After the first few, nothing compiles and no logits or caches move."""
    expected = reference.greedy(generator.tokens + prompt, 9)
    tokens = generator.generate(prompt, max_tokens=9, temperature=0)
    assert [next(tokens) for _ in range(3)] == expected[:3]
    before = context.usage["shaders"]
    with graphs_built() as built, transfers(context) as moved:
        assert list(tokens) == expected[3:]
    assert not built and context.usage["shaders"] == before
    assert all(np.prod(shape) <= generator.capacity for shape in moved)


@contextlib.contextmanager
def transfers(context):
    """A list that collects the shape of each array that goes to the device or comes from it."""
    shapes = []

    def recording(method):
        def recorded(*arguments, **options):
            result = method(*arguments, **options)
            for x in (*arguments, result):
                shapes.extend(y.shape for y in (x.values() if isinstance(x, dict) else [x]) if type(y) is np.ndarray)
            return result

        return recorded

    with pytest.MonkeyPatch.context() as patch:
        for name in ("compute", "write_tensor", "read_tensor"):
            patch.setattr(context, name, recording(getattr(context, name)))
        yield shapes
