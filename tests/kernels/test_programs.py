"""What graphs become, with no device: dispatch counts, planned bytes and launches."""

import functools

import attrs
import numpy as np
import pytest

import mlgraph
from mlgraph.compiler import Compiler
from mlgraph.device_profiles import FAMILIES
from mlgraph.ir import dims
from mlgraph.ir.graph import Graph
from mlgraph.ir.nodes import Constant
from mlgraph.runtime.launches import Launcher
from mlgraph.target import MAX_WORKGROUPS, Target

LARGE_GPU = Target(FAMILIES["nvidia"], workgroup_bytes=48 << 10, shard_bytes=1 << 30, storage_buffers=28)
MATRIX_UNITS = attrs.evolve(LARGE_GPU, matrix_side=16, subgroup_sizes=(32, 32), is_robust=False)


@pytest.fixture
def b(host):
    return mlgraph.MLGraphBuilder(host)


def compiled(output, target=LARGE_GPU, **sizes):
    graph = Graph({"y": output._node})
    return Compiler(graph, [x.weights for x in graph.nodes if isinstance(x, Constant)]).program(target, sizes)


def kinds(program):
    return [program.kernels[dispatch.kernel].kind.split()[0] for dispatch in program.dispatches]


def working_bytes(program):
    slots = {buffer.slot for buffer in program.buffers} - {None}
    return sum(max(buffer.nbytes for buffer in program.buffers if buffer.slot == slot) for slot in slots)


def floats(b, *shape):
    return b.input(f"x{len(b._inputs)}", data_type="float32", shape=shape)


def weights(b, *shape):
    return b.constant(np.zeros(shape, np.float32))


def attend(b, q, k, v):
    return b.softmax(q @ b.transpose(k, permutation=[0, 1, 3, 2]) * 0.125, 3) @ v


def test_a_transformer_layer_is_seven_dispatches_in_little_more_than_its_live_tensors(b):
    x = floats(b, 32, 128, 768)
    q, k, v = (
        b.transpose(b.reshape(x @ weights(b, 768, 768) + weights(b, 768), [32, 128, 12, 64]), permutation=[0, 2, 1, 3])
        for _ in "qkv"
    )
    mixed = b.reshape(b.transpose(attend(b, q, k, v), permutation=[0, 2, 1, 3]), x.shape)
    x = b.layer_normalization(x + mixed @ weights(b, 768, 768), axes=[2])
    program = compiled(b.layer_normalization(x + b.gelu(x @ weights(b, 768, 3072)) @ weights(b, 3072, 768), axes=[2]))
    assert kinds(program) == ["matmul", "attention", "matmul", "rows", "matmul", "matmul", "rows"]
    assert working_bytes(program) <= 1.25 * 6 * 32 * 128 * 768 * 4


def test_a_residual_block_is_a_dispatch_a_convolution_once_its_input_is_channels_last(b):
    def convolved(x, channels, side):
        y = b.conv2d(x, weights(b, channels, x.shape[1], side, side), padding=[side // 2] * 4)
        return b.batch_normalization(y, weights(b, channels), weights(b, channels))

    x = convolved(floats(b, 32, 3, 56, 56), 256, 3)
    y = b.relu(x + convolved(b.relu(convolved(b.relu(convolved(x, 64, 1)), 64, 3)), 256, 1))
    assert kinds(compiled(b.reduce_mean(y, axes=[2, 3]))) == ["elementwise", *["matmul"] * 4, "reduction"]


def test_a_small_batch_splits_its_depth_over_the_device(b):
    program = compiled(floats(b, 128, 3072) @ weights(b, 3072, 768))
    assert kinds(program) == ["matmul", "elementwise"]
    assert program.kernels[0].end >= LARGE_GPU.cores


def test_a_decoders_token_is_one_dispatch_in_a_short_context(b):
    program = compiled(attend(b, floats(b, 1, 3, 3, 64), floats(b, 1, 3, "n", 64), floats(b, 1, 3, "n", 64)), n=20)
    assert kinds(program) == ["attention"]
    assert all(guard.holds({"n": n}) for guard in program.guards for n in (2, 129, 1024))


def test_a_decoders_token_shares_a_long_context_over_the_device(b):
    program = compiled(attend(b, floats(b, 1, 3, 3, 64), floats(b, 1, 3, "n", 64), floats(b, 1, 3, "n", 64)), n=2000)
    assert kinds(program) == ["attention", "rows", "reduction"]
    assert program.kernels[0].end >= LARGE_GPU.cores
    assert all(guard.holds({"n": n}) for guard in program.guards for n in (1025, 4097))


def test_a_few_tokens_share_a_long_context_too_and_other_sizes_keep_one_variant(b):
    y = attend(b, floats(b, 1, 3, 3, "m", 64).reshape(1, 3, -1, 64), *(floats(b, 1, 3, "n", 64) for _ in range(2)))
    few, many = (compiled(y, m=count, n=2000) for count in (6, 100))
    assert kinds(few)[:2] == ["attention", "rows"] and dims.evaluate(few.kernels[0].end, {"m": 6}) >= LARGE_GPU.cores
    assert kinds(many) == ["attention"]
    assert all(guard.holds({"m": m, "n": n}) for guard in many.guards for m, n in ((6, 300), (100, 300), (60, 3000)))


@pytest.mark.parametrize("target", [Target(), LARGE_GPU])
def test_long_work_is_cut_short_of_the_watchdog_and_covers_every_workgroup(b, target):
    program = compiled(floats(b, 8192, 4096) @ floats(b, 4096, 8192), target)
    launcher = Launcher(program, target)
    launches = [launch for _, launch, _ in launcher.in_order(launcher.launches({}))]
    assert all(x.work <= target.work_per_submission and x.workgroups <= MAX_WORKGROUPS for x in launches)
    assert sum(x.work for x in launches) >= 2 * 8192 * 4096 * 8192


def test_eight_bit_products_multiply_whole_words_on_a_gpu(b):
    x = b.input("x", data_type="uint8", shape=[256, 512])
    y = b.ext.matmul_integer(x, b.constant(np.zeros((512, 4096), np.int8)))
    (kernel,) = compiled(y).kernels
    assert "dot4I8Packed" in kernel.source
    assert "& 255u" not in kernel.source  # no byte is taken out of its word


def test_a_pooling_window_far_larger_than_its_input_costs_only_the_input(b):
    slidings = [mlgraph.Sliding(1280, 1, stride=1280)] * 2
    (kernel,) = compiled(b.ext.pool(floats(b, 1, 64, 7, 7), "add", slidings)).kernels
    assert kernel.work * kernel.end < 100 * 64 * 7 * 7


def test_attention_loads_float16_keys_as_they_are_stored(b):
    """Their bias is added by the product that makes them, and their scale goes to the scores."""
    x = b.input("x", data_type="float16", shape=[1, 256, 64])
    q, k, v = (
        x @ b.constant(np.full((64, 64), i, "f2")) + b.constant(np.arange(i, i + 64, dtype="f2")) for i in range(3)
    )
    program = compiled(b.softmax(q * 0.3 @ (b.transpose(k, permutation=[0, 2, 1]) * 0.3), 2) @ v, MATRIX_UNITS)
    assert kinds(program) == ["matrix", "attention"]
    assert "unpack" not in program.kernels[1].source.partition("fn load_k")[2].partition("fn finish_logit")[0]


def test_convolutions_read_joined_channels_with_no_copy(b):
    features = b.relu(b.conv2d(floats(b, 1, 3, 256, 256), weights(b, 32, 3, 3, 3)))
    for channels in (32, 64, 96):
        features = b.concat([features, b.relu(b.conv2d(features, weights(b, 32, channels, 1, 1)))], 1)
    program = compiled(b.reduce_mean(b.conv2d(features, weights(b, 32, 128, 3, 3)), axes=[1]))
    assert kinds(program)[1:6] == ["matmul"] * 5


def test_a_long_causal_attention_first_finds_the_keys_that_it_may_skip(b):
    q, k, v = (floats(b, 1, 4, 2048, 64) for _ in "qkv")
    assert kinds(compiled(b.ext.attention(q, k, v, window=[None, 0]))) == ["reduction", "reduction", "attention"]
    assert kinds(compiled(b.ext.attention(q, k, v))) == ["attention"]


def test_without_robustness_a_fed_index_is_clamped_and_an_aligned_product_is_not(b):
    x, indices = b.input("x", data_type="float16", shape=[256, 256]), b.input("i", data_type="int32", shape=[5])
    assert "clamp" not in compiled(x @ x, MATRIX_UNITS).kernels[0].source
    gathering = compiled(b.gather(b.reshape(x, [1 << 16]), indices), MATRIX_UNITS).kernels[-1].source
    assert "clamp(" in gathering


def test_a_tokens_norm_gate_and_up_projection_are_one_dispatch(b):
    normal = b.ext.rms_norm(floats(b, 1, 512), scale=b.constant(np.arange(512, dtype="f4")))
    gate, up = (normal @ b.constant(np.full((512, 1536), k, "f4")) for k in (2, 3))
    assert kinds(compiled(gate * b.sigmoid(gate) * up)) == ["reduction"]


@pytest.mark.parametrize("subgroup_sizes", [(32, 32), (32, 64)], ids=["NVIDIA", "AMD"])
@pytest.mark.parametrize("head", [16, 40, 64, 80, 128, 160, 256])
def test_float16_attention_reaches_matrix_units(b, subgroup_sizes, head):
    q, k, v = (b.input(name, data_type="float16", shape=[1, 4, 300, head]) for name in "qkv")
    (kernel,) = compiled(attend(b, q, k, v), attrs.evolve(MATRIX_UNITS, subgroup_sizes=subgroup_sizes)).kernels
    assert kernel.kind.endswith("on matrix units")


def test_convolutions_read_slices_borders_and_enlargements_with_no_copy(b):
    def convolved(image, side):
        return b.relu(
            b.conv2d(image, weights(b, 64, side, side, image.shape[3]), input_layout="nhwc", filter_layout="ohwi")
        )

    left, right = b.split(convolved(floats(b, 8, 64, 64, 32), 1), 2, axis=3)
    inner = convolved(b.pad(right, [0, 1, 1, 0], [0, 1, 1, 0]), 3)
    enlarged = b.resample2d(convolved(inner[:, ::2, ::2], 1), scales=[2, 2], axes=[1, 2])
    assert kinds(compiled(convolved(b.concat([left, right, inner, enlarged], 3), 1))) == ["matmul"] * 4


def test_a_gate_keeps_the_layout_of_the_convolution_that_it_scales(b):
    x = b.conv2d(floats(b, 8, 32, 64, 64), weights(b, 32, 32, 1, 1))
    gated = x * b.sigmoid(b.average_pool2d(x))
    pooled = b.max_pool2d(gated, window_dimensions=[3, 3])
    assert kinds(compiled(b.transpose(pooled, permutation=[0, 2, 3, 1])))[-2:] == ["elementwise", "stencil"]


def test_positions_and_scales_are_worked_out_where_they_are_used(b):
    ids, step = b.input("ids", data_type="int64", shape=["n", 128]), floats(b, 1)
    assert kinds(compiled(b.gather(weights(b, 1000, 64), ids) * (step * weights(b, 64)), n=2)) == ["elementwise"]


def test_the_totals_of_large_quantised_weights_are_folded(b):
    totals = b.reduce_sum(b.cast(b.constant(np.ones((1024, 1024), np.int8)), "int32"), axes=[0])
    assert kinds(compiled(b.input("x", data_type="int32", shape=[4, 1024]) - totals)) == ["elementwise"]


def test_a_kernel_binds_only_what_its_many_branches_read_in_the_end(b):
    x, y = floats(b, 100), floats(b, 100)
    branches = [b.sin(x * float(k)) for k in range(2, 14)]
    there_and_back = functools.reduce(b.mul, reversed(branches), functools.reduce(b.add, branches, y))
    assert kinds(compiled(there_and_back, Target())) == ["elementwise"]


def test_branches_that_turn_out_to_be_stored_are_spread_over_kernels(b):
    branches = [b.sin(floats(b, 100)) for _ in range(40)]
    total = functools.reduce(b.add, branches)
    program = compiled(total * b.reverse(functools.reduce(b.mul, branches)), Target())
    assert max(len(dispatch.buffers) for dispatch in program.dispatches) <= Target().storage_buffers


def test_a_padded_image_keeps_its_layout(b):
    x = b.conv2d(floats(b, 8, 32, 64, 64), weights(b, 32, 32, 1, 1))
    padded = b.sigmoid(b.pad(x, [0, 0, 1, 1], [0, 0, 1, 1]))
    pooled = b.max_pool2d(padded, window_dimensions=[3, 3])
    assert kinds(compiled(b.transpose(pooled, permutation=[0, 2, 3, 1])))[-2:] == ["elementwise", "stencil"]
