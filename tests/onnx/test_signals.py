"""Fourier transforms, the mel scale, windows, determinants, n-grams and losses."""

import numpy as np

import mlgraph
from tests.onnx.models import Case, Const, cases, check, compare, f32, floats, i64, integers, model, node


def by_numpy(transform, length=None):
    def expected(x, *_):
        y = transform(x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0], length)
        return (np.stack([y.real, y.imag], -1) if np.iscomplexobj(y) else y[..., None]).astype(x.dtype)

    return expected


NGRAMS = {
    "min_gram_length": 1,
    "max_gram_length": 2,
    "max_skip_count": 2,
    "ngram_counts": [0, 2],
    "pool_int64s": [1, 3, 0, 1, 2, 2],
    "ngram_indexes": [3, 0, 1, 2],
    "weights": [0.5, 2.0, 3.0, 4.0],
}


@cases(
    Case("DFT", lambda n: [floats(n, 12, 1)], {"onesided": 1}, sizes=[2, 3, 5], graphs=2),
    Case("DFT", [floats(2, 7, 3, 2), i64(9)], {"inverse": 1}, opset=17),
    Case("DFT", [floats(2, 7, 2), i64(4), i64(1)], expected=by_numpy(np.fft.fft, 4)),
    Case("DFT", [floats(2, 5, 2)], {"inverse": 1, "onesided": 1}, expected=by_numpy(np.fft.irfft)),
    Case("DFT", [floats(2, 5, 2), i64(7)], {"inverse": 1, "onesided": 1}, expected=by_numpy(np.fft.irfft, 7)),
    Case("DFT", [floats(1, 1500, 1)], {"onesided": 1}, expected=by_numpy(np.fft.rfft), atol=1e-4),
    Case("DFT", [floats(1, 1024, 2)], {"inverse": 1}, expected=by_numpy(np.fft.ifft)),
    Case("DFT", [floats(2, 4099, 1)], {"onesided": 1}, expected=by_numpy(np.fft.rfft), atol=2e-4),
    Case("DFT", [floats(1, 3 * 521, 2)], {"inverse": 1}, expected=by_numpy(np.fft.ifft), atol=1e-7),
    Case("DFT", [floats(1, 100_003, 2, dtype="f8")], expected=by_numpy(np.fft.fft), rtol=1e-12, atol=1e-11),
    Case("DFT", [floats(1, 8, 1, dtype="f2")], expected=by_numpy(np.fft.fft), rtol=2e-3, atol=2e-3),
    Case(
        "STFT", lambda n: [floats(2, n, 1), Const(i64(5)), Const(floats(20))], sizes=[40, 63, 91], graphs=2, atol=5e-5
    ),
    Case("STFT", [floats(1, 30), i64(4), None, i64(8)], {"onesided": 0}),
    Case("MelWeightMatrix", [i64(20), i64(256), i64(16000), f32(60), f32(7600)]),
    Case("HannWindow", [i64(9)], {"periodic": 0}),
    Case("Det", lambda n: [floats(n, 5, 5)], sizes=[2, 3, 7], graphs=2),
    Case("Det", [f32([[[0, 1, 0], [0, 0, 2], [3, 0, 0]], [[0, 1, 2], [0, 3, 4], [0, 5, 6]]])]),
    Case("Det", [f32([[7]])]),
    Case("TfIdfVectorizer", [integers(0, 4, 3, 9)], NGRAMS | {"mode": "TFIDF"}),
    Case("TfIdfVectorizer", [np.int32([2, 2, 1])], NGRAMS | {"mode": "IDF", "min_gram_length": 2}),
    Case(
        "SoftmaxCrossEntropyLoss",
        [floats(3, 5, 2), integers(0, 5, 3, 2), abs(floats(5))],
        {"ignore_index": 1},
        outputs=2,
    ),
    Case("NegativeLogLikelihoodLoss", [floats(4, 3), integers(0, 3, 4)], {"reduction": "none"}),
)
def test_values(context, case):
    check(context, case)


def test_a_determinant_keeps_only_the_last_of_its_steps(gpu):
    runs = [{"x": np.eye(64, dtype="f")[::-1] + floats(64, 64) / 100}]
    with mlgraph.create_context() as context:
        session = compare(context, model([node("Det", "x", "y")], runs, "y"), runs)
        assert session.context.usage["bytes"] < 64 * runs[0]["x"].nbytes  # what the 64 steps alone would take


@cases(
    Case("DFT", [floats(1, 4, 3)], error="1 or 2"),
    Case("DFT", [floats(1, 4, 2)], {"onesided": 1}, error="real signal"),
    Case("DFT", [floats(1, 4, 2), None, i64(-1)], error="may not be the last"),
    Case("DFT", [floats(1, 4, 1), i64(2**24 + 1)], error="more than 16777216"),
    Case("STFT", [floats(1, 6, 1), i64(2), floats(8)], error="fewer than a frame"),
    Case("MelWeightMatrix", [i64(4), i64(16), i64(8000), f32(0), f32(5000)], error="edges"),
    Case("SoftmaxCrossEntropyLoss", [floats(2, 3), i64([0, 0, 0])], error=r"Loss, opset 21\), whose function body has"),
    Case("Det", [floats(2, 3)], error="X has shape"),
    Case("NegativeLogLikelihoodLoss", [floats(2, 3), i64([0, 3])], error="out of range"),
)
def test_bad_input(host, case):
    check(host, case)
