"""No shader indexes a vector by a run-time value: on Direct3D 12, an infinite neighbour would make the element NaN."""

import re

import numpy as np
import pytest

import mlgraph
from mlgraph.compiler.wgsl import library
from mlgraph.shader_compilers import ANY_DRIVER
from tests.devices import context_like
from tests.kernels.cases import built
from tests.kernels.test_against_interpreter import CASES


def vector_indices(source):
    """Each subscript that is not a number, unless it comes straight after the name of a declared array."""
    source = re.sub(r"//.*", "", source)
    arrays = set(re.findall(r"(\w+)(?:: array<| = array[(<])", source))
    subscripts = re.finditer(r"([\w.]*)\[(?!\d+[ui]?\])", source)
    return [
        source[max(x.start() - 20, 0) : x.end() + 20] for x in subscripts if x[1].removeprefix("arrays.") not in arrays
    ]


@pytest.mark.parametrize("text", ["unpack2x16float(w)[i]", "a[i / 4u][i % 4u]", "v[1u + i]", "a[v[i]]", "v.a[i]"])
def test_the_search_finds_an_index(text):
    declarations = "var<workgroup> a: array<vec4f, 4>; var b = array(1u, 2u); let c = a[b[i]][2] + v[1u];"
    assert not vector_indices(declarations)
    assert len(vector_indices(f"{declarations} let d = {text};")) == 1


def test_the_library_has_none():
    assert not vector_indices("\n".join(library._library(ANY_DRIVER).values()))


@pytest.mark.parametrize("profile", ["software", "large GPU"])
def test_no_kind_of_kernel_has_one(gpu, profile):
    context = context_like(profile)
    for name in CASES:
        builder, outputs, _, sizes = built(context, CASES[name])
        for kernel in context.kernels(builder.build(outputs), sizes=sizes):
            assert not vector_indices(kernel.wgsl), name


def misaligned(b, x):
    """Reads of one, two and four neighbours from one buffer, at positions that only the run knows."""
    pairs = b.reshape(b.reverse(b.reshape(x, [512, 2]), axes=[0]), [32, 32])
    return b.max(b.max(x, b.transpose(x)), pairs)


USES = {
    "input": misaligned,
    "loop state": lambda b, x: b.reshape(
        b.slice(b.ext.repeat(x, 2, lambda state, _: misaligned(b, state)), [1, 0, 0], [1, 32, 32]), [32, 32]
    ),
}


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("use", USES)
def test_an_element_is_read_apart_from_its_neighbours(gpu, use, dtype):
    builder = mlgraph.MLGraphBuilder(gpu)
    graph = builder.build({"y": USES[use](builder, builder.input("x", data_type=dtype, shape=[32, 32]))})
    assert not any(vector_indices(kernel.wgsl) for kernel in gpu.kernels(graph))
    x = np.arange(1024, dtype=dtype).reshape(32, 32)
    x.flat[::3] = -np.inf
    expected = np.max([x, x.T, x.reshape(512, 2)[::-1].reshape(32, 32)], 0)
    np.testing.assert_array_equal(gpu.compute(graph, {"x": x})["y"], expected)
