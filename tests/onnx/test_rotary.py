"""RotaryEmbedding with a count of heads that changes between runs."""

from tests.onnx.models import Case, Const, cases, check, floats, i64, integers

SIZES = [(2, 3, 5), (3, 2, 4), (2, 7, 3), (2, 1, 2)]


def inputs(*, is_merged, width=8, is_microsoft=False):
    def given(batch, heads, tokens):
        x = floats(batch, tokens, heads * width) if is_merged else floats(batch, heads, tokens, width)
        tables, positions = [Const(floats(16, 4, seed=seed)) for seed in (1, 2)], integers(0, 16, batch, tokens)
        return [x, positions, *tables] if is_microsoft else [x, *tables, positions]

    return given


MICROSOFT = "com.microsoft.RotaryEmbedding"


@cases(
    *(
        Case(op_type, given, {"interleaved": interleaved, **attributes}, opset=23, sizes=SIZES, graphs=1)
        for interleaved in (0, 1)
        for op_type, given, attributes in [
            ("RotaryEmbedding", inputs(is_merged=False), {}),
            ("RotaryEmbedding", inputs(is_merged=False, width=12), {"rotary_embedding_dim": 8}),
            (MICROSOFT, inputs(is_merged=False, is_microsoft=True), {}),
            (MICROSOFT, inputs(is_merged=True, is_microsoft=True), {}),
        ]
    ),
    Case(
        "RotaryEmbedding",
        lambda width: inputs(is_merged=True, width=width)(2, 3, 5),
        {"num_heads": 3, "rotary_embedding_dim": 8},
        opset=23,
        sizes=[12, 16, 10],
        graphs=1,
    ),
    Case(MICROSOFT, [floats(1, 2, 12), i64([0]), floats(4, 4), floats(4, 4)], error="12"),
)
def test_one_graph_serves_every_count_of_heads(context, case):
    check(context, case)
