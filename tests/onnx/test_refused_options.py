"""An option that is not supported is refused when the model loads."""

import onnx
import pytest
from onnxruntime.capi._pybind_state import get_all_operator_schema

from onnx_frontend import InferenceSession, UnsupportedError, registry
from tests.onnx.models import compare, floats, model, node

FEEDS = {"x": floats(2, 3)}


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "option"),
    [
        ("com.microsoft.QMoE", 6, {"quant_type": "nvfp4"}, "quant_type = 'nvfp4'"),
        ("com.microsoft.MoE", 5, {"use_sparse_mixer": 1}, "use_sparse_mixer = 1"),
        ("com.microsoft.MatMulNBits", 3, {"weight_prepacked": 1}, "weight_prepacked = 1"),
        ("com.microsoft.LinearAttention", 3, {"state_window": 2}, "state_window = 2"),
        ("com.microsoft.CausalConvWithState", 2, {"ndim": 2}, "ndim = 2"),
        ("com.microsoft.GroupQueryAttention", 7, {"novelty": 1}, "the attribute novelty"),
        ("com.microsoft.GatedAdd", 4, {}, "the input at position 3"),
        ("LSTM", 3, {"activations": ["Sigmoid", "Mish", "tanh"]}, "activations = 'Mish'"),
        ("Relu", 1, {"alpha": 1.0}, "the attribute alpha"),
        ("Cast", 1, {"to": onnx.TensorProto.STRING}, "the data type string"),
    ],
)
def test_refusal_needs_no_run(host, op_type, inputs, attributes, option):
    proto = model([node(op_type, "x " * inputs, "y", **attributes)], [FEEDS], "y")
    with pytest.raises(UnsupportedError, match=rf"{op_type}, opset \d+: 'y' \({option} is not supported\)$"):
        InferenceSession(proto, context=host)


def test_a_translation_of_your_own_declares_its_options(host, monkeypatch):
    monkeypatch.setitem(registry.handlers(), ("com.example", "Twice"), [])
    registry.translation("Twice", domain="com.example", attributes=["mode"], only={"mode": ["exact"]})(
        lambda _, x: x + x
    )

    def load(**attributes):
        return InferenceSession(model([node("com.example.Twice", "x", "y", **attributes)], [FEEDS], "y"), context=host)

    assert (load(mode="exact").run(None, FEEDS)[0] == 2 * FEEDS["x"]).all()
    with pytest.raises(UnsupportedError, match=r"mode = 'fast' is not supported.*the attribute speed is not"):
        load(mode="fast", speed=2)


def test_every_attribute_in_onnxruntimes_schemas_is_listed():
    checked = 0
    for schema in get_all_operator_schema():
        for handler in registry.handlers().get((schema.domain, schema.name), ()):
            if schema.domain == "com.microsoft":
                assert set(schema.attributes) <= set(handler.attributes), schema.name
                checked += 1
    assert checked > 50


def test_com_microsoft_need_not_be_imported(host):
    proto = model([node("com.microsoft.Gelu", "x", "y")], [FEEDS], "y")
    del proto.opset_import[1:]
    compare(host, proto, [FEEDS])
