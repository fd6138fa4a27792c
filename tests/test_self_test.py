"""The checks of `mlgraph devices --test` pass, reach every family of kernel, and notice what is wrong."""

import re
from pathlib import Path

import attrs
import numpy as np
import pytest

import mlgraph
from mlgraph.device_profiles import FAMILIES
from mlgraph.self_test import CHECKS, Check, values
from mlgraph.target import Target
from tests.devices import context_like


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.name)
def test_the_adapter_passes(gpu, check):
    assert not check.run(gpu).faults


@pytest.mark.parametrize("check", [x for x in values.FLOAT_CHECKS if x.has_sums], ids=lambda check: check.name)
def test_a_gpu_s_kernels_keep_special_values(gpu, check):
    assert not check.run(context_like("small GPU")).faults


def families(host, check, target):
    program = check.graph(host, {f"x{k}": x for k, x in enumerate(check.inputs())})._variants.compiler.program(
        target, {}
    )
    return {re.sub(r" \d\S*", "", kernel.kind) for kernel in program.kernels}


def test_every_family_of_kernel_is_reached(host):
    source = "".join(path.read_text("utf-8") for path in Path(mlgraph.__file__).parent.glob("compiler/kernels/**/*.py"))
    written = set(re.findall(r'(?:\.workgroups\(|each_thread\([^"()]*|Product\(writer, )f?"([a-z8 ]*[a-z8])', source))
    assert len(written) > 12
    gpu = Target(FAMILIES["nvidia"], workgroup_bytes=48 << 10, max_iterations=1 << 31)
    reached = set().union(*(families(host, check, gpu) for check in CHECKS))
    with_units = attrs.evolve(gpu, matrix_side=16, subgroup_sizes=(32, 32))
    reached = reached.union(*(families(host, x, with_units) for x in CHECKS if "float16" in x.name))
    assert reached >= written | {"attention", "attention on matrix units", "reduction"}


@pytest.mark.parametrize(
    ("right", "wrong", "has_sums"),
    [
        (1, 1.001, False),
        (1e-9, 2e-9, False),
        (1, 1.1, True),
        (np.inf, 3e38, True),
        (np.nan, 0, True),
        (0, np.nan, True),
    ],
)
def test_a_wrong_value_is_reported(gpu, right, wrong, has_sums):
    def outputs(builder, x):
        return {"y": x * builder.constant(np.float32([100, wrong if builder._context is gpu else right]))}

    check = Check("spoilt", outputs, lambda: [np.ones(2, "f4")], 1e-5, has_sums)
    (fault,) = check.run(gpu).faults
    assert fault.startswith(f"y: 1 of 2 are wrong, such as {np.float32(wrong)}, not {np.float32(right)}")
