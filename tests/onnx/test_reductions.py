"""Reductions, rankings, scans and matrix products."""

import numpy as np
import onnx.parser
import pytest

from tests.onnx.models import Case, Const, cases, check, compare, f32, floats, i64, integers, model, node

REDUCTIONS = "Sum Prod Mean Max Min L1 L2 SumSquare LogSum LogSumExp"


@pytest.mark.parametrize("opset", [11, 18])
def test_every_reduction(context, opset):
    inputs, options = ("x", {"axes": [-1, 0]}) if opset < 18 else ("x axes", {"keepdims": 0})
    nodes = [node(f"Reduce{name}", inputs, name, **options) for name in REDUCTIONS.split()]
    runs = [{"x": np.abs(floats(n, 2, 3))} for n in (2, 1, 5)]
    compare(context, model(nodes, runs, REDUCTIONS, {"axes": i64([-1, 0])}, opset), runs)


@cases(
    Case("ReduceSum", lambda n: [integers(0, 2**50, n, 3)], sizes=[2, 4, 0], expected=lambda x: x.sum(keepdims=True)),
    Case("ReduceSum", [floats(2, 3)], {"noop_with_empty_axes": 1}),
    Case("ReduceSumSquare", [floats(2, 3)], {"noop_with_empty_axes": 1}, expected=np.square),
    Case("ReduceMean", [np.int32([[-7, 2], [5, 2]]), i64([1])]),
    Case("ReduceMean", [np.full(5000, 60000, np.float16)], expected=lambda x: x[:1]),
    Case("ReduceMean", [floats(0, 2), i64([0])]),
    Case("ReduceL2", [i64([3 * 10**8, 4 * 10**8])]),
    Case("ReduceMax", [floats(0, 2), i64([0])]),
    Case("ReduceMin", [np.zeros((0, 2), bool), i64([0])], expected=lambda *_: np.ones((1, 2), bool)),
    Case("ReduceLogSumExp", [f32([[1000, 1000], [-np.inf, -np.inf]]), i64([1])]),
    *(
        Case(
            name, lambda n: [f32(integers(0, 3, 2, n))], {"axis": 1, "select_last_index": last}, sizes=[9, 1], graphs=1
        )
        for name in ("ArgMax", "ArgMin")
        for last in (0, 1)
    ),
    Case("ArgMax", [i64([[2**40, 2**40 + 1], [5, 2**41]])], {"keepdims": 0}),
)
def test_reductions(context, case):
    check(context, case)


@cases(
    Case("TopK", lambda n: [f32(integers(0, 5, 2, n)), Const(i64([3]))], outputs=2, sizes=[9, 3], graphs=1),
    Case("TopK", lambda k: [integers(0, 5, 6, 2), i64([k])], {"axis": 0, "largest": 0}, outputs=2, sizes=[2, 4, 0]),
    Case("TopK", [f32([1, 3, 3])], {"k": 1}, opset=9, outputs=2),
    Case("CumSum", lambda n: [floats(n, 3), Const(i64(0))], {"exclusive": 1, "reverse": 1}, sizes=[4, 1, 0], graphs=1),
    Case("CumSum", [i64([2**40, 1, -(2**41)]), np.array(-1, np.int32)]),
    Case("CumProd", [f32([2, 3, 4]), i64(0)], {"exclusive": 1}, opset=26, expected=lambda *_: f32([1, 2, 6])),
    Case(
        "LogCumSumExp",
        lambda n: [f32([-np.inf, -np.inf, -200, 100, 101, np.inf, 0])[:n]],
        opset=29,
        sizes=[7, 5],
        expected=np.logaddexp.accumulate,
        graphs=1,
    ),
)
def test_rankings_and_scans(context, case):
    check(context, case)


@cases(
    *(
        Case(name, lambda n: [9 * floats(2, n, 3)], {"axis": 1}, opset, sizes=[4, 1, 0], graphs=1)
        for name in ("Softmax", "LogSoftmax", "Hardmax")
        for opset in (11, 13)
    ),
    Case("Softmax", [np.float16([6e4, 6e4, -6e4])], expected=lambda _: np.float16([0.5, 0.5, 0])),
    Case("LogSoftmax", [f32([0, -30])], expected=lambda _: f32([-np.exp(-30), -30]), atol=0),
    Case("LogSoftmax", [f32([2, 2, -np.inf])], expected=lambda _: f32([-np.log(2), -np.log(2), -np.inf])),
)
def test_softmax(context, case):
    check(context, case)


def einsum(equation, *shapes, dtype=np.float32):
    inputs = [integers(-5, 5, *shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]
    return Case("Einsum", inputs, {"equation": equation}, expected=lambda *xs: np.einsum(equation, *xs))


@cases(
    Case("MatMul", lambda n: [floats(2, n, 5), Const(floats(5, 3))], sizes=[3, 2, 0], graphs=1),
    Case("MatMul", [floats(5), floats(2, 5, 3)]),
    Case("MatMul", [floats(5), floats(5)]),
    Case("MatMul", [floats(2, 0), floats(0, 3)]),
    Case("MatMul", [i64([[2**40, 1]]), i64([[3], [5]])]),
    Case("Gemm", [floats(5, 2), floats(3, 5), floats(3)], {"transA": 1, "transB": 1, "alpha": 0.5, "beta": -2.0}),
    Case("Gemm", [floats(2, 5), floats(5, 3), f32(np.nan)], {"beta": 0.0}),
    Case("Gemm", [i64([[3]]), i64([[5]])], {"alpha": 0.5}, expected=lambda *_: i64([[7]])),
    Case("Einsum", lambda n: [floats(2, n, 3), floats(2, n, 3)], {"equation": "bqd,bkd->bqk"}, sizes=[4, 5], graphs=1),
    Case("Einsum", lambda n, m: [floats(n, 3), floats(m, 3)], {"equation": "ij,ij->i"}, sizes=[(1, 4), (1, 1), (2, 1)]),
    einsum("ii->i", (3, 3)),
    einsum("iji", (3, 2, 3)),
    einsum("bA", (2, 3)),
    einsum("i,j->ji", (2,), (3,)),
    einsum("...ij, ...jk", (2, 1, 3, 4), (5, 4, 2)),
    einsum("a...b,b->...", (2, 3, 4), (1,)),
    einsum("ab,bc,ca,->", (2, 3), (3, 4), (4, 2), (), dtype=np.int64),
    einsum("ij,jk->ik", (2, 0), (0, 3)),
)
def test_products(context, case):
    check(context, case)


@cases(
    Case("ReduceSum", [floats(2), i64([1])], error="axis 1 is out of range"),
    Case("ReduceSum", [floats(2)], {"axes": [0]}, error="attribute axes"),
    Case("ArgMax", [floats(0)], error="has no max"),
    Case("TopK", [floats(2), i64([3])], outputs=2, error="K is 3"),
    Case("CumSum", [floats(2), i64([0, 0])], error="axis has 2 elements"),
    Case("MatMul", [floats(2, 3), floats(2, 3)], error="columns must match"),
    Case("MatMul", [f32(1), floats(2)], error="rank must be at least 1"),
    Case("Gemm", [floats(1, 2), floats(2, 2), floats(3, 2)], error="c has shape .* does not broadcast"),
    Case("Einsum", [floats(2, 3)], {"equation": "i->i"}, error="does not fit"),
    Case("Einsum", [floats(2, 3)], {"equation": "ij->k"}, error="only labels of the inputs"),
    Case("Einsum", [floats(2)], {"equation": "1"}, error="a term is letters"),
    Case("Einsum", [floats(2), floats(3)], {"equation": "i,i"}, error="sizes 2 and 3"),
)
def test_bad_input(host, case):
    check(host, case)


def test_a_reduction_through_a_view_whose_size_is_a_quotient(gpu):
    proto = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 19]>
        g (float[N,64] x, int64[1] n) => (int64[] at)
        <int64[1] zero={0}, int64[1] one={1}, int64[1] two={2}, int64[1] all={64}, int64[1] window={39},
         int64[7] zeros={0,0,0,0,0,0,0}> {
            half = Div(n, two)  rows = Max(half, one)  columns = Div(all, rows)
            shape = Concat<axis=0>(zero, columns, rows)  r = Reshape(x, shape)
            t = Transpose<perm=[0,2,1]>(r)  image = Unsqueeze(t, zero)
            rest = Mod(columns, window)  lack = Sub(window, rest)  width = Mod(lack, window)
            pads = Concat<axis=0>(zeros, width)  padded = Pad(image, pads)
            y, at = MaxPool<kernel_shape=[1,39], strides=[1,39]>(padded)
        }""")
    compare(gpu, proto, [{"x": floats(rows, 64), "n": i64([n])} for rows, n in [(12, 0), (9, 1), (2, 2), (3, 8)]])
