"""Buffers and textures shared with the user's own wgpu code."""

import numpy as np
import pytest

import mlgraph

USAGE = "STORAGE|COPY_SRC|COPY_DST"


def doubling(context, count):
    builder = mlgraph.MLGraphBuilder(context)
    return builder.build({"y": builder.input("x", data_type="float32", shape=[count]) * 2.0})


def floats(context, buffer):
    return np.frombuffer(context.device.queue.read_buffer(buffer), np.float32).tolist()


def texture(context, format, width, height, usage="COPY_SRC|COPY_DST"):
    return context.device.create_texture(size=(width, height, 1), format=format, usage=usage)


def test_a_graph_reads_and_writes_the_users_buffers_and_nothing_past_the_tensor(gpu):
    source, target = (gpu.device.create_buffer_with_data(data=np.arange(8, dtype="f4"), usage=USAGE) for _ in "ab")
    x, y = (gpu.wrap_buffer(buffer, data_type="float32", shape=[3]) for buffer in (source, target))
    gpu.dispatch(doubling(gpu, 3), {"x": x}, {"y": y})
    y.destroy()
    assert floats(gpu, target) == [0, 2, 4, 3, 4, 5, 6, 7]


def test_a_tensors_buffer_outlives_the_tensor(gpu):
    tensor = gpu.compute(doubling(gpu, 4), {"x": [1, 2, 3, 4]}, on_device=["y"])["y"]
    buffer = gpu.buffer_of(tensor)
    tensor.destroy()
    assert floats(gpu, buffer) == [2, 4, 6, 8]


def test_a_failed_check_is_raised_before_its_data_is_handed_out(gpu):
    builder = mlgraph.MLGraphBuilder(gpu)
    x = builder.input("x", data_type="float32", shape=[4])
    builder.ext.check(x > 0.0, "x must be positive")
    tensor = gpu.compute(builder.build({"y": builder.sqrt(x)}), {"x": [1, -2, 3, 4]}, on_device=["y"])["y"]
    with pytest.raises(mlgraph.CheckError, match="x must be positive"):
        gpu.buffer_of(tensor)


def test_a_buffer_that_its_owner_destroyed_raises_and_leaves_the_context_working(gpu):
    buffer = gpu.device.create_buffer(size=16, usage=USAGE)
    tensor, graph = gpu.wrap_buffer(buffer, data_type="float32", shape=[4]), doubling(gpu, 4)
    builder = mlgraph.MLGraphBuilder(gpu)
    state, news = (builder.input(name, data_type="float32", shape=[n]) for name, n in (("state", 4), ("news", 1)))
    start = builder.constant(np.array(0, np.int32))
    updating = builder.build({"y": builder.ext.update(state, news, axis=0, start=start) + 1.0})
    gpu.compute(updating, {"state": tensor, "news": [1]})
    buffer.destroy()
    for use in (
        lambda: gpu.compute(graph, {"x": tensor}),
        lambda: gpu.compute(updating, {"state": tensor, "news": [1]}),
        lambda: gpu.read_tensor(tensor),
        lambda: gpu.write_tensor(tensor, [1, 2, 3, 4]),
    ):
        with pytest.raises(mlgraph.MLError, match="destroyed"):
            use()
    assert gpu.compute(graph, {"x": [1, 2, 3, 4]})["y"].tolist() == [2, 4, 6, 8]


def test_unsuitable_buffers_are_refused(gpu, host):
    def wrap(context, buffer):
        context.wrap_buffer(buffer, data_type="float32", shape=[5])

    other = mlgraph.create_context()
    for buffer, complaint in [
        (gpu.device.create_buffer(size=20, usage=USAGE), "has 20 bytes, but must have from 32"),
        (gpu.device.create_buffer(size=32, usage="VERTEX"), "usage must include STORAGE"),
        (gpu.device.create_buffer(size=32, usage=USAGE, mapped_at_creation=True), "is mapped"),
        (other.device.create_buffer(size=32, usage=USAGE), "another device"),
        (np.zeros(8), "must be a wgpu.GPUBuffer, not ndarray"),
    ]:
        with pytest.raises(TypeError, match=complaint):
            wrap(gpu, buffer)
    assert host.device is None
    with pytest.raises(mlgraph.NotSupportedError, match="numpy"):
        wrap(host, None)


@pytest.mark.parametrize(
    ("format", "dtype", "shape"),
    [
        ("rgba8unorm", "uint8", (3, 64, 4)),
        ("bgra8unorm", "uint8", (1, 5, 7, 4)),
        ("r8uint", "uint8", (4, 3, 1)),
        ("rgba16float", "float16", (2, 33, 4)),
        ("rg32float", "float32", (3, 5, 2)),
    ],
)
def test_textures_are_copied_bit_for_bit(gpu, format, dtype, shape):
    *_, height, width, _ = shape
    texels = np.random.default_rng(0).uniform(0, 255, shape).astype(dtype)
    layout, size = {"bytes_per_row": texels.nbytes // height}, (width, height, 1)
    source, target = (texture(gpu, format, width, height) for _ in "ab")
    gpu.device.queue.write_texture({"texture": source}, texels, layout, size)
    tensor = gpu.create_tensor(data_type=dtype, shape=shape, readable=True)
    gpu.copy_from_texture(tensor, source)
    np.testing.assert_array_equal(gpu.read_tensor(tensor), texels)
    gpu.copy_to_texture(tensor, target)
    assert bytes(gpu.device.queue.read_texture({"texture": target}, layout, size)) == texels.tobytes()


def test_unsuitable_textures_are_refused(gpu):
    tensor = gpu.create_tensor(data_type="uint8", shape=[2, 3, 4])
    for image, complaint in [
        (texture(gpu, "rgba8unorm", 2, 3), r"needs a uint8\[3, 2, 4\] tensor, not uint8\[2, 3, 4\]"),
        (texture(gpu, "r32float", 3, 2), r"needs a float32\[2, 3, 1\] tensor"),
        (texture(gpu, "rgba16uint", 3, 2), "no tensor can hold a rgba16uint texture"),
        (texture(gpu, "rgba8unorm", 3, 2, "TEXTURE_BINDING"), "usage must include COPY_SRC"),
    ]:
        with pytest.raises(TypeError, match=complaint):
            gpu.copy_from_texture(tensor, image)
    (image := texture(gpu, "rgba8unorm", 3, 2)).destroy()
    with pytest.raises(mlgraph.OperationError, match=r"(?i)destroyed"):
        gpu.copy_to_texture(tensor, image)
