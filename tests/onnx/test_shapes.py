"""Shapes, views, cutting and padding, and tensors made by a rule."""

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

from tests.onnx.models import Case, Const, cases, check, compare, f32, floats, graphs_built, i64, integers, model, node

END = 2**63 - 1


def lists(*values):
    return [None if each is None else Const(i64(each)) for each in values]


@cases(
    Case("Shape", lambda n: [floats(n, 2, 3)], {"start": -3, "end": 2}, sizes=[2, 5, 0], graphs=0),
    Case("Size", lambda n: [floats(n, 3)], sizes=[2, 5, 0], graphs=0),
    Case("Reshape", lambda n: [floats(n, 6), *lists([0, -1, 2])], sizes=[2, 1, 5], graphs=1),
    Case("Reshape", lambda n: [floats(n), *lists([-1, 2])], sizes=[4, 2, 10], graphs=1),
    Case("Reshape", lambda n: [floats(12), i64([n, -1])], sizes=[2, 3, 4, 6, 1], graphs=2),
    Case("Reshape", [floats(0, 3), *lists([3, 0])], {"allowzero": 1}),
    Case("Flatten", lambda n: [floats(2, n, 3)], {"axis": -1}, sizes=[2, 3], graphs=1),
    Case("Flatten", [floats(2, 3)], {"axis": 2}),
    Case("Squeeze", lambda n: [floats(1, n, 2)], sizes=[3, 1, 4], graphs=2),
    Case("Squeeze", [floats(1, 2, 1)], {"axes": [-1]}, opset=11),
    Case("Unsqueeze", lambda n: [floats(n, 2), *lists([-1, 0])], sizes=[3, 1], graphs=1),
    Case("Unsqueeze", [floats(2)], {"axes": [0, 2]}, opset=9),
    Case("Transpose", lambda n: [integers(0, 2**40, n, 2, 3)], {"perm": [2, 0, 1]}, sizes=[2, 5, 0], graphs=1),
    Case("Expand", lambda n, m: [floats(n, 1), i64([2, m, 3])], sizes=[(4, 1), (1, 5), (3, 3), (1, 0)]),
    Case("Tile", lambda n: [floats(n, 2), *lists([2, 3])], sizes=[3, 1, 0], graphs=1),
    Case("DepthToSpace", lambda n: [floats(1, 8, n, 3)], {"blocksize": 2}, sizes=[2, 3], graphs=1),
    Case("DepthToSpace", [floats(2, 8, 2, 3)], {"blocksize": 2, "mode": "CRD"}),
    Case("SpaceToDepth", lambda n: [floats(1, 3, n, 4)], {"blocksize": 2}, sizes=[2, 6], graphs=1),
)
def test_views(context, case):
    check(context, case)


@pytest.mark.parametrize("step", [1, 3, -1, -2, END])
def test_every_kind_of_slice_bound(host, step):
    bounds = [-END, -9, -3, -1, 0, 2, 9, END]
    for start in bounds:
        for end in bounds[:-1] if step < 0 else bounds:  # onnxruntime takes a backward slice to END to mean -END
            check(
                host,
                Case(
                    "Slice", lambda n, at=(start, end): [floats(n), *lists(*zip((*at, 0, step)))], sizes=[5, 1, 12, 0]
                ),
            )


@cases(
    Case("Slice", lambda n: [floats(n, 5), *lists([1, -1], [END, -END], [0, 1], [2, -2])], sizes=[6, 3, 9], graphs=1),
    Case("Slice", lambda n: [floats(9), i64([1]), i64([n])], sizes=[3, 5, 8, 2], graphs=2),
    Case("Slice", [floats(4, 5)], {"starts": [1], "ends": [-1], "axes": [1]}, opset=9),
    Case("Split", lambda n: [floats(2, n)], {"axis": 1, "num_outputs": 3}, outputs=3, sizes=[7, 9], graphs=1),
    Case("Split", [floats(5), *lists([2, 0, 3])], outputs=3),
    Case("Split", [floats(6)], opset=11, outputs=2),
    Case("Split", [floats(6)], {"split": [1, 5]}, opset=11, outputs=2),
    Case("Concat", lambda n, m: [floats(2, n), floats(2, m)], {"axis": -1}, sizes=[(1, 2), (3, 3), (0, 2), (0, 0)]),
    Case("Concat", [floats(0, 0), floats(2, 3)], {"axis": 0}, expected=lambda _, x: x),
    Case("Pad", lambda n: [floats(n, 3), *lists([1, -1, 2, 2]), f32(7)], sizes=[2, 4, 0], graphs=2),
    Case("Pad", [i64([1, 2]), *lists([1, 1], 2**60 + 1)]),
    Case("Pad", [floats(2, 3)], {"pads": [0, 1, 1, 0], "value": 1.5}, opset=10),
    *(
        Case("Pad", lambda n: [floats(2, n), *lists([2, 1], None, [-1])], {"mode": mode}, sizes=[4, 6], graphs=1)
        for mode in ("reflect", "edge", "wrap")
    ),
    *(
        Case(
            "Pad",
            lambda n: [floats(n), *lists([7, 5])],
            {"mode": mode},
            sizes=[3, 1, 2],
            expected=lambda x, _, mode=mode: np.pad(x, (7, 5), mode),
        )
        for mode in ("reflect", "wrap")
    ),
    Case("CenterCropPad", lambda n: [floats(n, 3), *lists([4, 4])], sizes=[7, 2]),
)
def test_cutting_and_padding(context, case):
    check(context, case)


@cases(
    Case("ConstantOfShape", lambda n: [i64([n, 2])], {"value": numpy_helper.from_array(i64([2**40]))}, sizes=[1, 3, 0]),
    Case("ConstantOfShape", [i64([])]),
    Case("Range", lambda n: [i64(1), i64(n), i64(2)], sizes=[6, 9, 14, 1, -4], graphs=1),
    Case("Range", [np.array(number, np.int16) for number in (9, -3, -4)]),
    Case("Range", [i64(2**40), i64(2**42), i64(2**40 - 1)]),
    Case("Range", lambda n: [i64(5), i64(n * 10**7), i64(10**7)], sizes=[3, 7, 150, 900, 50_000]),
    Case("Range", lambda n: [i64(0), i64(2**30 + n), i64(2**29 + n)], sizes=[3, 7, 150], graphs=1),
    Case("EyeLike", [floats(2, 3)], {"k": 2**32}, expected=np.zeros_like),
    Case("Range", [f32(0.1), f32(0.7), f32(0.1)]),
    Case("EyeLike", lambda n: [floats(n, 3)], {"k": -1, "dtype": TensorProto.INT64}, sizes=[2, 4], graphs=1),
    Case("Trilu", lambda n, k: [floats(2, n, 4), i64(k)], sizes=[(3, 1), (5, -2), (2, 2**40)], graphs=1),
    Case("Trilu", [integers(1, 9, 3, 3)], {"upper": 0}),
    Case("OneHot", lambda n: [integers(-6, 6, n, 2), *lists(4), f32([-1, 3])], {"axis": 1}, sizes=[3, 5], graphs=1),
    Case("OneHot", [f32([0, 2.7]), f32(3), f32([0, 1])]),
    Case("OneHot", [i64([-1, 1]), *lists(2, [0, 1])], opset=9, expected=lambda *_: i64([[0, 0], [0, 1]])),
)
def test_generators(context, case):
    check(context, case)


def test_shape_arithmetic_stays_symbolic(context):
    nodes = [
        node("Shape", "x", "shape"),
        node("Gather", "shape zero", "batch"),
        node("Slice", "shape one two", "length"),
        node("Unsqueeze", "batch first", "batches"),
        node("Concat", "batches minus length", "wanted", axis=0),
        node("Shape", "wanted", "rank"),
        node("ConstantOfShape", "rank", "ones", value=numpy_helper.from_array(i64([1]))),
        node("Equal", "wanted minus", "is_free"),
        node("Where", "is_free ones wanted", "target"),
        node("Slice", "table first length", "positions"),
        node("Expand", "positions target", "expanded"),
        node("ReduceProd", "shape", "count"),
        node("Div", "count two", "half"),
        node("Mod", "half length", "rest"),
        node("Concat", "half two", "pairs", axis=0),
        node("Reshape", "x pairs", "paired"),
        node("Cast", "batch", "limit", to=TensorProto.FLOAT),
        node("Range", "start limit step", "steps"),
    ]
    constants = {"zero": i64(0), "first": i64([0]), "one": i64([1]), "two": i64([2]), "minus": i64([-1])}
    constants |= {"table": floats(16), "start": f32(0), "step": f32(1)}
    runs = [{"x": floats(batch, length, 4)} for batch, length in [(2, 3), (1, 1), (5, 16), (4, 4)]]
    with graphs_built() as built:
        compare(context, model(nodes, runs, "expanded paired steps rest", constants), runs)
    assert len(built) == 1


@cases(
    Case("Reshape", [floats(6), *lists([4, -1])], error=r"\[6\] cannot be given the shape \[4, -1\]"),
    Case("Reshape", lambda n: [floats(n), *lists([-1, 2])], sizes=[4, 5], error="cannot be given"),
    Case("Reshape", [floats(0, 6), *lists([0, -1])], error="cannot be given"),
    Case("Reshape", [floats(6), *lists([-1, -1])], error="cannot be given"),
    Case("Reshape", [floats(6), *lists([-2, -3])], error="cannot be given"),
    Case("Squeeze", [floats(2, 1), *lists([0])], error="does not have size 1"),
    Case("Unsqueeze", [floats(2), *lists([0, -3])], error="twice"),
    Case("Transpose", [floats(2, 2, 2)], {"perm": [1, 0]}, error="perm is"),
    Case("Expand", [floats(2), *lists([3])], error="does not broadcast"),
    Case("Expand", [floats(2), *lists([[3, 2]])], error="its rank must be 0 to 1"),
    Case("Squeeze", [floats(1), *lists([[0]])], error="its rank must be 0 to 1"),
    Case("Tile", [floats(2), *lists([-1])], error="must not be negative"),
    Case("DepthToSpace", [floats(1, 6, 2, 2)], {"blocksize": 2}, error="do not fill blocks"),
    Case("Slice", [floats(2), *lists([0], [1], [0], [0])], error="a step is 0"),
    Case("Slice", [floats(2), *lists([0], [1], [1])], error="axis 1 is out of range"),
    Case("Split", [floats(5), *lists([2, 2])], outputs=2, error="has size 5"),
    Case("SplitToSequence", [floats(8193), np.ones(8193, np.int64)], error="more than 8192"),
    Case("Split", [floats(5)], opset=13, outputs=2, error="no 2 equal parts"),
    Case("Concat", [floats(2, 3), floats(2, 4)], {"axis": 0}, error="has shape"),
    Case("Concat", [floats(2)], error="axis is missing"),
    Case("Pad", [floats(2), *lists([1])], error="pads has 1 items"),
    Case("Pad", [floats(2), *lists([-2, -1])], error="removes more"),
    Case("Pad", [floats(0), *lists([1, 1])], {"mode": "edge"}, error="nothing to pad with"),
    Case("ConstantOfShape", [i64([2**20, 2**20])], error="at most"),
    Case("Range", [i64(0), i64(3), i64(0)], error="delta is 0"),
    Case("Range", [f32(0), f32(np.inf), f32(1)], error="no end"),
    Case("Range", [i64(0), i64(2**62), i64(1)], error="must be an integer from"),
    Case("OneHot", [i64([0]), i64(0), f32([0, 1])], error="depth is 0"),
)
def test_bad_input(host, case):
    check(host, case)
