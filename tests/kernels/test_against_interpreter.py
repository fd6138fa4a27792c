"""Every kind of kernel, as each kind of device would run it, against the unfused interpreter."""

import itertools

import numpy as np
import pytest

import mlgraph
from mlgraph.compiler.passes import canonicalise, specialise
from mlgraph.device_profiles import FAMILIES
from mlgraph.ir.graph import Graph
from mlgraph.ir.verify import verify
from mlgraph.target import Target
from tests.devices import PROFILES, context_like
from tests.kernels.cases import Cases, attend, built, check, heads, weights

CASES = case = Cases()


@case(x=[3, 5, 7], y=[5, 1])
def broadcast_and_views(b, x, y):
    return b.transpose(b.relu(x + y)), b.pad(x, [0, 1, 2], [1, 0, 3], value=2), b.concat([x, x * y, x], 2)


@case(x=[70, 132], y=[132, 68])
def matmul_aligned(b, x, y):
    return b.gelu(x @ y + weights(b, 68))


@case(x=[2, 1, 35, 19], y=[3, 19, 33])
def matmul_ragged_batches(b, x, y):
    return x @ y


@case(x=[37, 50], y=[41, 37])
def matmul_both_transposed(b, x, y):
    return b.gemm(x, y, a_transpose=True, b_transpose=True)


@case(x=[8, 1100])
def matmul_split_into_layer_norm(b, x):
    return b.layer_normalization(x @ weights(b, 1100, 24) + weights(b, 24), scale=weights(b, 24))


@case(x=["m=13", "k=21"], y=["k=21", "n=10"])
def matmul_named(b, x, y):
    return b.relu(x @ y)


@case("float16", x=[21, 40], y=[40, 7])
def matmul_float16(b, x, y):
    return x @ y, b.tanh(x @ weights(b, 40, 12, dtype="float16"))


@case("float16", x=[150, 72], y=[136, 150], image=[1, 8, 12, 12])
def products_float16(b, x, y, image):
    convolved = b.relu(b.conv2d(image, weights(b, 40, 8, 3, 3, dtype="float16"), padding=[1, 1, 1, 1]))
    return (
        x @ weights(b, 72, 136, dtype="float16") + b.transpose(y),
        b.gemm(x, y, a_transpose=True, b_transpose=True),
        convolved,
    )


@case(x=[2, 300], y=[45, 300])
def matrix_vector(b, x, y):
    return x @ weights(b, 300, 48), b.gemm(x, y, b_transpose=True)


@case("int8", x=[9, 44], y=[44, 13])
def matmul_integer(b, x, y):
    return b.ext.matmul_integer(x, y)


def signs(b, x, y):
    """The four pairs of 8-bit types."""
    return itertools.product(*((operand, b.ext.bitcast(operand, "uint8")) for operand in (x, y)))


@case("int8", x=[70, 400], y=[400, 72])
def matmul_integer_of_whole_words(b, x, y):
    stored = [b.cast(b.cast(operand, "int32") * b.cast(operand, "int32") / 3, "uint8") for operand in (x, y)]
    return tuple(b.ext.matmul_integer(*pair) for pair in itertools.product((x, stored[0]), (y, stored[1])))


@case("int8", x=[2, 35, 67], y=[2, 67, 21])
def matmul_integer_ragged(b, x, y):
    return tuple(b.ext.matmul_integer(*pair) for pair in signs(b, x, y))


@case("int8", x=[6, 2100], y=[2100, 8])
def matmul_integer_in_parts(b, x, y):
    return b.ext.matmul_integer(b.ext.bitcast(x, "uint8"), y)


@case("int8", x=[72, 12], y=["columns=9", 72])
def matmul_integer_transposed(b, x, y):
    return b.ext.matmul_integer(b.transpose(b.ext.bitcast(x, "uint8")), b.transpose(y))


@case("int8", x=[1, 12, 9, "width=7"], w=[10, 12, 3, 3])
def convolution_integer(b, x, w):
    slidings = [mlgraph.Sliding(3, size, before=1) for size in x.shape[2:]]
    return tuple(b.ext.conv(*pair, slidings) for pair in signs(b, x, w))


@case(x=[1, 64], y=[9, 64])
def matmul_dequantised(b, x, y):
    packed = np.random.default_rng(0).integers(0, 256, 24 * 32, np.uint8)
    nibbles = b.ext.weights(mlgraph.Weights(packed, "uint4", [24, 64]))
    zero = b.constant(np.full(24, 0x88, np.uint8), data_type="uint4", shape=[24, 2])
    matrix = b.transpose(b.dequantize_linear(nibbles, weights(b, 24, 2), zero))
    return x @ matrix, y @ matrix


@case("float16", x=[1, 320], y=["n=3", 320])
def vectors_times_packed_weights(b, x, y):
    codes, results = np.random.default_rng(0).integers(0, 256, 12 * 320, np.uint8), []
    for kind, count in ("uint4", 12 * 160), ("int4", 12 * 160), ("uint8", 12 * 320), ("int8", 12 * 320):
        levels = b.ext.weights(mlgraph.Weights(codes[:count], kind, [12, 320]))
        zero = b.ext.weights(mlgraph.Weights(codes[-count // 32 :], kind, [12, 10]))
        matrix = b.transpose(b.dequantize_linear(levels, weights(b, 12, 10, dtype="float16"), zero))
        results += [b.relu(x @ matrix), y @ matrix]
    return (*results, x @ weights(b, 320, 8, dtype="float16"))


@case("float16", x=[1, "n=2", 96], y=[1, "n=2", 96])
def gated_products_of_a_norm(b, x, y):
    """Its squares would overflow float16."""
    normal = b.ext.rms_norm((x + y) * 300.0, scale=weights(b, 96, dtype="float16"))
    gate, up = (normal @ (weights(b, 96, 20, dtype="float16") + shift) for shift in (0.0, 0.25))
    return gate * b.sigmoid(gate) * up


@case(x=[2, 3, 13, 11])
def residual_convolutions(b, x):
    x = b.relu(b.conv2d(x, weights(b, 8, 3, 3, 3), padding=[1, 1, 1, 1], bias=weights(b, 8)))
    inner = b.relu(b.conv2d(x, weights(b, 8, 1, 3, 3), padding=[1, 1, 1, 1], groups=8))
    x = b.max_pool2d(b.conv2d(inner, weights(b, 8, 8, 1, 1)) + x, window_dimensions=[3, 3], strides=[2, 2])
    return x, b.average_pool2d(x)


@case(x=["n=2", 6, "h=9", "w=7"])
def convolutions_named(b, x):
    grouped = b.conv2d(x, weights(b, 10, 3, 2, 3), groups=2, dilations=[2, 1], padding=[1, 0, 2, 1])
    return grouped, b.conv_transpose2d(x, weights(b, 6, 5, 3, 3), strides=[2, 2])


@case(x=[5, 301], y=[3, 40, 12])
def rows(b, x, y):
    return b.softmax(x, 1), b.softmax(y, 1), b.layer_normalization(y), b.softmax(y, 2)


@case("float16", x=["n=3", "m=77"], y=["n=3", 96])
def rows_named_float16(b, x, y):
    return b.softmax(x, 1), b.layer_normalization(y * 300.0)


@case(x=[3, 9001], y=[700, 12])
def reductions(b, x, y):
    return b.reduce_sum(x, axes=[1]), b.reduce_max(x), b.reduce_mean(y, axes=[0]), b.arg_max(x, 1), b.arg_min(y, 0)


@case("int64", x=[4, 333])
def reductions_int64(b, x):
    return b.reduce_sum(x, axes=[1]), b.reduce_min(x, axes=[0]), b.arg_max(x, 1, output_data_type="int64")


@case(x=[2, 70, 48], bias=[2, 1, 1, 70])
def self_attention(b, x, bias):
    q, k, v = (heads(b, x @ weights(b, 48, 48) * (1.0 + i) + weights(b, 48), 3) for i in range(3))
    return b.reshape(b.transpose(attend(b, q, k, v, bias), permutation=[0, 2, 1, 3]), [2, 70, 48])


@case(q=["b=1", 2, "m=9", 10], k=["b=1", 2, "n=75", 10], v=["b=1", 2, "n=75", 7])
def attention_named(b, q, k, v):
    causal = b.ext.iota([q.shape[2], k.shape[2]], lambda i, j: j - 8 * i) > 0
    return attend(b, q, k, v, b.where(causal, b.constant("float32", -np.inf), b.constant("float32", 0)))


@case(q=[1, 2, 3, 36], k=[1, 2, "n=300", 36], v=[1, 2, "n=300", 36])
def attention_of_few_queries(b, q, k, v):
    return attend(b, q, k, v)


@case(q=[1, 2, 1, 10], k=[1, 1, "n=1100", 10])
def attention_of_few_queries_in_parts(b, q, k):
    """Some parts see only masked keys. The second head's are all at the lowest number, which makes them equal."""
    hidden = b.ext.iota([2, 1, k.shape[2]], lambda head, _, key: key + 2000 * head) > 300
    return attend(b, q, k, k, b.where(hidden, b.constant("float32", -3.4028234e38), b.constant("float32", 0)))


@case(scores=[1, 20, 12], few=[1, 3, 12], v=[1, 12, 8])
def attention_with_nan_as_zero(b, scores, few, v):
    """Rows with a NaN, an infinity, or all keys masked, against values with an infinity."""
    values = v + b.constant(np.where(np.arange(96) == 21, np.inf, 0).reshape(12, 8).astype("f4"))

    def attended(logits):
        bias = np.zeros(logits.shape[1:], "f4")
        bias[0, 3], bias[1, 5], bias[2] = np.nan, np.inf, -np.inf
        weights = b.softmax(logits + b.constant(bias), 2)
        return b.where(b.is_nan(weights), b.constant("float32", 0), weights) @ values

    return attended(scores), attended(few)


@case(x=[1, 16, 260, 40])
def attention_many_tiles(b, x):
    return attend(b, x, x, x)


@case(q=[1, 2, 70, 8], other=[1, 1, 70, 8], k=[1, 1, "n=1020", 8])
def attention_skipping_keys(b, q, other, k):
    """A window in the middle of the keys, and a mask that leaves none to some queries."""
    late = b.ext.iota([70, k.shape[2]], lambda i, j: j - 30 * i + 600) < 0
    return (
        b.ext.attention(q, k, k, window=[200, 0], query_offset=b.constant(np.int32([500]))),
        b.ext.attention(other, k, k, mask=late, zero_masked_rows=True),
    )


@case(q=[1, 1, 70, 8], other=[1, 1, 70, 8], k=[1, 1, "n=1100", 8])
def attention_sharing_masked_keys(b, q, other, k):
    """So few queries for so many keys that workgroups share those out, though some shares are wholly masked."""
    return attention_skipping_keys(b, q, other, k)


@case(x=[1, 8, 9, "w=7"])
def convolutions_of_joined_channels(b, x):
    parts = [x]
    for count in (1, 2, 3):
        joined = b.concat(parts, 1)
        parts.append(b.relu(b.conv2d(joined, weights(b, 8, 8 * count, 3, 3), padding=[1, 1, 1, 1])))
    return parts[-1]


@case("float16", x=[1, 8, 6, "w=4"])
def convolutions_of_views(b, x):
    """Of a slice of channels, of a padded crop, and of slices and an enlarged image that are joined."""

    def convolved(image, outputs, side):
        return b.relu(b.conv2d(image, weights(b, outputs, image.shape[1], side, side, dtype="float16")))

    wide = convolved(x, 24, 1)
    left, right = b.split(wide, [8, 16], axis=1)
    inner = convolved(b.pad(right, [0, 0, 1, 2], [0, 0, 1, 0]), 16, 3)
    enlarged = b.resample2d(convolved(wide[:, :, ::2], 16, 1), scales=[2, 1])
    return convolved(b.concat([right, inner, left, enlarged], 1), 12, 1), convolved(
        b.concat([inner, left, inner], 1), 12, 3
    )


@case(x=[9, 40], y=[9, 40])
def residuals_that_a_norm_also_stores(b, x, y):
    first = x + y
    second = first + b.layer_normalization(first) @ weights(b, 40, 40)
    return second * (b.layer_normalization(second) @ weights(b, 40, 40)), b.transpose(first * first)


@case(x=["steps=5", 2, 6])
def recurrence(b, x):
    def advance(state, step):
        return b.tanh(state @ weights(b, 6, 6) + b.gather(x, step))

    return b.ext.repeat(b.constant(np.zeros((2, 6), np.float32)), x.shape[0], advance)


@case(x=[5, 2, 130, 6], y=[2, 40, 6], z=[3, 1, 8, 1])
def rows_that_are_not_contiguous(b, x, y, z):
    pairs = (x, [1, 3]), (y, [1]), (z, [2])
    return tuple(v + b.reduce_mean(v, axes=axes, keep_dimensions=True) for v, axes in pairs)


@case(x=[40], y=[40])
def sums_that_a_driver_would_cancel(b, x, y):
    infinite = b.exp(b.relu(y) * 200.0)
    return (
        (x + 12582912.0) - 12582912.0,
        x - (x + infinite) + infinite,
        infinite - (infinite + x),
        x * infinite / infinite,
    )


@case("uint8", x=[7, 9, 5])
def packed_bytes(b, x):
    return b.transpose(x) + 200, b.gather(x, b.cast(b.slice(x, [0, 0, 0], [1, 1, 3]), "int32") - 120, axis=1)


@case(x=[150, 150], y=[150, 150])
def larger_than_a_shard(b, x, y):
    return b.where(x > y, x, y * 2.0), b.softmax(x, 1)


@pytest.mark.parametrize("name", CASES)
def test_passes_keep_the_rules_of_the_ir(host, name):
    _, outputs, _, sizes = built(host, CASES[name])
    verify(graph := canonicalise(Graph({key: x._node for key, x in outputs.items()}), True))
    for target in Target(), Target(FAMILIES["software"]), Target(FAMILIES["nvidia"]):
        verify(specialise(graph, target, mlgraph.Guards(sizes), True))


SEGMENTED = {"matmul_aligned", "reductions_int64", "larger_than_a_shard", "self_attention", "residual_convolutions"}
LEAN = {"matmul_split_into_layer_norm", "attention_named", "attention_with_nan_as_zero", "attention_skipping_keys"}


def is_run(profile, name):
    if profile == "lean GPU":  # whose other kernels differ little from those of a small GPU
        return name in LEAN
    return name in SEGMENTED or "shards" not in profile


@pytest.mark.parametrize(("profile", "name"), [(p, name) for p in PROFILES for name in CASES if is_run(p, name)])
def test_kernels_agree_with_the_interpreter(gpu, host, profile, name):
    check(host, context_like(profile), CASES[name])


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("depth", [67, 2100])
def test_a_product_in_eight_bits_wraps(gpu, dtype, depth):
    x, y = (np.random.default_rng(0).integers(0, 256, shape).astype(dtype) for shape in ((9, depth), (depth, 12)))
    context = context_like("large GPU")
    b = mlgraph.MLGraphBuilder(context, extended=True)
    graph = b.build({"z": b.input("x", data_type=dtype, shape=x.shape) @ b.constant(y)})
    np.testing.assert_array_equal(context.compute(graph, {"x": x})["z"], x @ y, strict=True)
