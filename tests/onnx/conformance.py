"""Runs every node test of the installed onnx package through our Backend, and prints the totals."""

import argparse
import collections
import functools
import re
import sys
import warnings
from typing import NamedTuple

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import mlgraph
from onnx_frontend import UnsupportedError, backend
from spec.command import in_processes
from tests.onnx.models import assert_same, graphs_built, reference

IN_GRAPHS = "passed with all arithmetic in shaders"
FOLDED = "passed with nothing to dispatch (shapes, constants and empty tensors)"
ON_HOST = "passed with host nodes"
PASSED = (IN_GRAPHS, FOLDED, ON_HOST)
REFUSED = "refused"
RANDOM = "random, so only the types and shapes are compared"
DISPUTED = "right, where the case's expectation is not"
WRONG = "WRONG"


class Outcome(NamedTuple):
    name: str
    verdict: str
    complaint: str = ""


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    inputs: dict
    expected: list
    rtol: float
    atol: float


@functools.cache
def node_cases():
    """The onnx package has no data files for them, but makes them in memory."""
    with warnings.catch_warnings(action="ignore"):  # some generators overflow on purpose
        return [_case(test) for test in sorted(collect_testcases(), key=lambda test: test.name)]


def _case(test):
    ((inputs, outputs),) = test.data_sets
    graph = test.model.graph
    feeds = {info.name: x for info, x in zip(graph.input, _arrays(inputs), strict=True)}
    # ONNX's own runner allows bfloat16 two units in the last place.
    is_coarse = any(info.type.tensor_type.elem_type == onnx.TensorProto.BFLOAT16 for info in graph.output)
    return Case(test.name, test.model, feeds, _arrays(outputs), max(test.rtol, 2**-6 * is_coarse), test.atol)


def _arrays(x):
    if isinstance(x, list | tuple):
        return list(map(_arrays, x))
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else None if x is None else np.asarray(x)


def _is_random(case):
    """Such a case expects the very numbers that numpy's generator drew."""
    return any(
        node.op_type.startswith(("Random", "Bernoulli", "Multinomial"))
        or (node.op_type == "Dropout" and len(node.input) == 3 and all(case.inputs[x] for x in node.input[1:]))
        for node in case.model.graph.node
    )


def _by_onnxruntime(case):
    return reference(case.model).run(None, case.inputs)


def _inverse_dft_in_float64(case):
    y = np.fft.ifft(case.inputs["x"].astype(np.float64) @ [1, 1j], axis=1)
    return [np.stack([y.real, y.imag], -1).astype(np.float32)]


# Cases whose expectation is at fault, and what gives the right one. Their tolerances stay as they are.
_CORRECTIONS = {
    # It counts as padding the part of a last window that lies beyond the padding.
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": _by_onnxruntime,
    # It expects 1.9e-7, a rounding error of numpy's complex64 transform, where the exact result is 0.
    "test_dft_inverse(_opset19)?": _inverse_dft_in_float64,
    # They expect LogSoftmax's precision of a graph that takes Log(ReduceSum(...)) of a sum that rounds to 1.
    "test_logsoftmax_small_log_probability_.*_expanded(_ver18)?": _by_onnxruntime,
}


def node_outcome(case, context):
    try:
        return Outcome(case.name, _verdict(case, context))
    except UnsupportedError as error:
        return Outcome(case.name, REFUSED, " ".join(str(error).split()))
    except Exception as error:  # one broken case should not hide the others
        return Outcome(case.name, WRONG, " ".join(repr(error).split()))


def _verdict(case, context):
    with graphs_built() as built:
        prepared = backend.prepare(case.model.SerializeToString(), context=context)
        actual = list(prepared.run(case.inputs))
    if _is_random(case):
        assert [(x.dtype, x.shape) for x in actual] == [(x.dtype, x.shape) for x in case.expected]
        return RANDOM
    try:
        assert_same(actual, case.expected, case.rtol, case.atol)
    except AssertionError:
        correct = next((f for pattern, f in _CORRECTIONS.items() if re.fullmatch(pattern, case.name)), None)
        if correct is None:
            raise
        assert_same(actual, correct(case), case.rtol, case.atol)
        return DISPUTED
    return ON_HOST if prepared.session.host_nodes else IN_GRAPHS if built else FOLDED


def _run_share(options, share):
    """One process's part. A wrong case is printed at once, in case the process dies later."""
    context, outcomes = mlgraph.create_context(accelerated=not options.numpy), []
    for case in [case for case in node_cases() if re.search(options.pattern, case.name)][share :: options.jobs]:
        outcomes.append(outcome := node_outcome(case, context))
        if outcome.verdict == WRONG or (options.verbose and outcome.verdict != IN_GRAPHS):
            print(f"{outcome.name}: {outcome.verdict} {outcome.complaint[:240]}", flush=True)
    return context.adapter, outcomes


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.onnx.conformance", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the cases whose names match")
    parser.add_argument("--jobs", type=int, default=1, help="the number of processes")
    parser.add_argument("--numpy", action="store_true", help="use the unaccelerated context")
    parser.add_argument("--verbose", action="store_true", help="name every case that did not pass in shaders")
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    shares = list(in_processes(functools.partial(_run_share, options), range(options.jobs), options.jobs))
    counts = collections.Counter(outcome.verdict for _, outcomes in shares for outcome in outcomes)
    if not counts:
        parser.error(f"no case's name matches {options.pattern!r}")
    print(f"ONNX {onnx.__version__} on {shares[0][0]}:")
    print(f"{sum(counts[x] for x in PASSED)} of {counts.total()} node cases passed")
    for verdict in (*PASSED, REFUSED, RANDOM, DISPUTED, WRONG):
        print(f"{counts[verdict]:6} {verdict}")
    return int(counts[WRONG] > 0)


if __name__ == "__main__":
    sys.exit(main())
