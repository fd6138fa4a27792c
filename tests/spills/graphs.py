"""The kernels in which models spend their time. Run as a program, it compiles each on the default adapter."""

import ctypes
import os
import re
import sys
from functools import partial

import ml_dtypes
import numpy as np

import mlgraph

MARK = "\n@kernel "
_LOG_BUFFER = ctypes.create_string_buffer(1 << 16)
# For the graphs that have named sizes.
SIZES = {"tokens": 1024, "past": 2000, "images": 8, "side": 56}


def given(b, *shape, data_type="float32"):
    return b.input(f"x{len(b.ext.inputs)}", data_type=data_type, shape=shape)


def weights(b, *shape, data_type="float32"):
    values = np.zeros(shape, data_type)
    values.flat[0] = 1  # or the compiler would see that they are all equal
    return b.constant(values)


def linear(b, rows, columns, depth, data_type="float32", after=lambda y: y):
    own = partial(weights, b, data_type=data_type)
    return after(given(b, rows, depth, data_type=data_type) @ own(depth, columns) + own(columns))


def convolution(b, images, side, inputs, outputs, window=3, stride=1, groups=1, layout="nhwc", data_type="float32"):
    shape = (images, side, side, inputs) if layout == "nhwc" else (images, inputs, side, side)
    own, x = partial(weights, b, data_type=data_type), given(b, *shape, data_type=data_type)
    options = {"padding": [window // 2] * 4, "strides": [stride] * 2, "groups": groups, "input_layout": layout}
    return b.relu(b.conv2d(x, own(outputs, inputs // groups, window, window), bias=own(outputs), **options))


def attention(b, queries, keys, head, heads=16, shared_by=1, data_type="float32", is_biased=False, **options):
    counts = (heads, queries), (heads // shared_by, keys), (heads // shared_by, keys)
    operands = [given(b, 1, *count, head, data_type=data_type) for count in counts]
    bias = given(b, 1, 1, queries, keys, data_type=data_type) if is_biased else None
    return b.ext.attention(*operands, bias=bias, **options)


def dequantised(b, columns, depth, stored=ml_dtypes.uint4, block=32, data_type="float32"):
    codes, zeros = (weights(b, columns, count, data_type=stored) for count in (depth, depth // block))
    return b.dequantize_linear(codes, weights(b, columns, depth // block, data_type=data_type), zeros)


def quantised(b, rows, data_type, is_rounded=False, **storage):
    multiply = b.ext.matmul_low_precision if is_rounded else b.matmul
    return multiply(
        given(b, rows, 2048, data_type=data_type), dequantised(b, 4096, 2048, data_type=data_type, **storage).T
    )


def gated(b, rows, data_type):
    """The first half of a decoder's feed-forward block, whose norm and gate may join its products."""
    x = b.ext.rms_norm(given(b, rows, 2048, data_type=data_type), scale=weights(b, 2048, data_type=data_type))
    gate, up = (x @ dequantised(b, 2048, 2048, data_type=data_type).T for _ in range(2))
    return gate * b.sigmoid(gate) * up


def recurrent(b, cell, gates, hidden, batch=1):
    own = [weights(b, 2, gates * hidden, depth) for depth in (80, hidden)]
    options = {"bias": weights(b, 2, gates * hidden), "direction": "both", "return_sequence": True}
    return getattr(b, cell)(given(b, 200, batch, 80), *own, 200, hidden, **options)[-1]


def _graphs():
    for data_type in ("float32", "float16"):
        typed = {"data_type": data_type}
        for rows in (1, 4, 32, 128, 197, 4096, "tokens"):
            yield f"linear {rows} {data_type}", partial(linear, rows=rows, columns=2048, depth=768, **typed)
        yield f"linear gelu {data_type}", lambda b, typed=typed: linear(b, 2048, 3072, 768, after=b.gelu, **typed)
        for sizes in (
            (8, 28, 128, 128),
            (1, 14, 256, 256),
            (1, 256, 96, 32),
            (8, 56, 64, 256, 1),
            (8, 224, 3, 64, 7, 2, 1, "nchw"),
            (1, 512, 64, 3),
            (8, 28, 128, 128, 3, 1, 1, "nchw"),
            ("images", "side", 128, 128),
            (8, 56, 128, 128, 3, 1, 32),
        ):
            yield f"convolution {sizes} {data_type}", lambda b, x=sizes, typed=typed: convolution(b, *x, **typed)
        for sizes in ((3, 1, "nhwc"), (3, 2, "nhwc"), (5, 1, "nhwc"), (7, 1, "nhwc"), (3, 1, "nchw"), (7, 1, "nchw")):
            shape = dict(zip(("window", "stride", "layout"), sizes, strict=True), inputs=96, outputs=96, groups=96)
            yield f"depthwise {sizes} {data_type}", partial(convolution, images=8, side=56, **shape, **typed)
        yield (
            f"depthwise named {data_type}",
            lambda b, x=typed: convolution(b, "images", "side", 96, 96, groups=96, **x),
        )
        for head in (32, 64, 80, 128, 160):
            for count, heads in ((77, 8), (1024, 32)):
                sizes = {"queries": count, "keys": count, "head": head, "heads": heads}
                yield f"attention {count} head {head} {data_type}", partial(attention, **sizes, **typed)
        for head in (64, 128):
            own = partial(attention, head=head, **typed)
            yield f"attention biased head {head} {data_type}", partial(own, queries=512, keys=512, is_biased=True)
            causal = partial(own, keys="past", shared_by=4, window=(None, 0))
            yield f"attention causal head {head} {data_type}", partial(causal, queries="tokens")
            yield f"attention three tokens head {head} {data_type}", partial(causal, queries=3, heads=8)
            yield f"attention one query head {head} {data_type}", partial(own, queries=1, keys="past", shared_by=4)
        for rows in (1, 2, 4, 8, 16, 64, 512, "tokens"):
            yield f"4 bits {rows} {data_type}", partial(quantised, rows=rows, **typed)
        for rows in (8, 16, 64, 512, "tokens"):
            yield f"4 bits by 8 {rows} {data_type}", partial(quantised, rows=rows, is_rounded=True, **typed)
        for rows in (1, 2, 3, 16, 512):
            yield f"4 bits gated {rows} {data_type}", partial(gated, rows=rows, **typed)
        for rows in (1, 512):
            yield f"8 bits {rows} {data_type}", partial(quantised, rows=rows, stored=np.uint8, block=128, **typed)
        for length in (768, 4096):
            rows = partial(lambda b, *shape, **x: given(b, 512, *shape, **x), **typed)
            yield (
                f"layer norm {length} {data_type}",
                lambda b, n=length, x=rows: b.layer_normalization(x(b, n), axes=[1]),
            )
            yield f"softmax {length} {data_type}", lambda b, n=length, x=rows: b.softmax(x(b, n), 1)
    for left in ("int8", "uint8"):
        yield (
            f"integer product {left}",
            lambda b, left=left: b.ext.matmul_integer(
                given(b, 2048, 768, data_type=left), weights(b, 768, 2048, data_type="int8")
            ),
        )
    for cell, gates in (("lstm", 4), ("gru", 3)):
        for hidden, batch in ((32, 1), (64, 1), (128, 1), (256, 1), (512, 1), (128, 32)):
            sizes = {"cell": cell, "gates": gates, "hidden": hidden, "batch": batch}
            yield f"{cell} {hidden} batch {batch}", partial(recurrent, **sizes)
    for shape in ((4096, 64), (64, 4096), (1, 150_000)):
        for data_type in ("float32", "int64"):
            rows = lambda b, shape=shape, data_type=data_type: given(b, *shape, data_type=data_type)  # noqa: E731
            yield f"sort {shape} {data_type}", lambda b, x=rows: b.ext.arg_sort(x(b), 1)
            for k in (5, 50):
                yield f"top {k} {shape} {data_type}", lambda b, x=rows, k=k: b.ext.top_k(x(b), k, 1)[1]
            yield f"cumulative sum {shape} {data_type}", lambda b, x=rows: b.cumulative_sum(x(b), 1)
    yield (
        "transposed convolution",
        lambda b: b.conv_transpose2d(
            given(b, 4, 128, 64, 64), weights(b, 128, 64, 4, 4), strides=[2, 2], padding=[1] * 4
        ),
    )
    yield "instance norm", lambda b: b.instance_normalization(given(b, 4, 64, 128, 128))
    yield "gelu", lambda b: b.gelu(given(b, 2048, 3072, data_type="float16"))
    yield "transpose", lambda b: b.transpose(given(b, 2048, 2048))
    yield "max pool", lambda b: b.max_pool2d(given(b, 8, 64, 112, 112), window_dimensions=[3, 3], strides=[2, 2])
    yield "resample", lambda b: b.resample2d(given(b, 1, 64, 128, 128), mode="linear", scales=[2, 2])


GRAPHS = dict(_graphs())


def compile_each(pattern):
    """Whatever the driver prints of a kernel follows that kernel's MARK."""
    backend, host, seen = mlgraph.create_context()._backend, mlgraph.create_context(accelerated=False), set()
    device, libc = backend._device(), ctypes.CDLL(None)
    # Intel's driver lists every instruction, a few bytes at a time.
    libc.setvbuf(ctypes.c_void_p.in_dll(libc, "stderr"), _LOG_BUFFER, 0, len(_LOG_BUFFER))
    for name in filter(re.compile(pattern).search, GRAPHS):
        builder = mlgraph.MLGraphBuilder(host)
        graph = builder.build({"y": GRAPHS[name](builder)})
        for kernel in graph._live().compiler.program(backend.target, SIZES).kernels:
            if kernel.source not in seen:
                seen.add(kernel.source)
                print(f"{MARK}{name}: {kernel.kind}", flush=True)
                device.pipeline(kernel.source, kernel.writes)
                libc.fflush(None)


if __name__ == "__main__":
    compile_each(sys.argv[1])
    os._exit(0)  # closing the device would wait for a GPU that is not there
