"""The models that are quick to check. `python -m tests.models` checks them all."""

import pytest

from onnx_frontend import InferenceSession
from tests.models.checks import prepared
from tests.models.references import worst_error

pytestmark = pytest.mark.integration


@pytest.mark.parametrize(
    ("name", "source", "axes", "settings"),
    [
        ("minilm-quantized", "published", "named", [True]),
        ("llama-small", "torchscript", "named", [True, False]),
        ("llama-small", "dynamo", "named", [True, False]),
        ("sam-decoder", "torchscript", "fixed", [True]),
        ("wav2vec2", "torchscript", "named", [True]),
        ("unet", "torchscript", "named", [True]),
    ],
)
def test_outputs_match_the_reference(gpu, tmp_path, name, source, axes, settings):
    path, runs = prepared(name, source, tmp_path, offline=False, axes=axes)
    for optimize in settings:
        error, tolerance = worst_error(InferenceSession(path, context=gpu, optimize=optimize), runs)
        assert error <= tolerance
