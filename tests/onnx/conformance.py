"""Runs ONNX's node tests and the field cases, and prints the totals.

The two scripts that hold them, onnx_node_suite.py and field_cases.py, are not part of the project. MLGRAPH_SUITES
names their folder.
"""

import argparse
import collections
import functools
import importlib.util
import multiprocessing
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np

import mlgraph
from onnx_frontend import InferenceSession
from tests.onnx.models import graphs_built, reference
from tests.suites import SUITES

IN_GRAPHS = "passed with all arithmetic in shaders"
FOLDED = "passed with nothing to dispatch (shapes, constants and empty tensors)"
ON_HOST = "passed with host nodes"
PASSED = (IN_GRAPHS, FOLDED, ON_HOST)
REFUSED = "refused"
DISPUTED = "right, where the case's expectation is not"
WRONG = "WRONG"


class Outcome(NamedTuple):
    name: str
    verdict: str
    complaint: str = ""


@functools.cache
def suite(name):
    spec = importlib.util.spec_from_file_location(name, SUITES / f"{name}.py")
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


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
    check, sessions = suite("onnx_node_suite").check_case, []

    def load(model):
        sessions.append(InferenceSession(model, context=context))
        return sessions[-1]

    with graphs_built() as built:
        complaint = check(case, load)
    if complaint is None:
        return Outcome(case.name, ON_HOST if sessions[0].host_nodes else IN_GRAPHS if built else FOLDED)
    if re.match(r"\w+: UnsupportedError", complaint):
        return Outcome(case.name, REFUSED, complaint)
    for pattern, correct in _CORRECTIONS.items():
        if re.fullmatch(pattern, case.name) and check(case._replace(expected=correct(case)), load) is None:
            return Outcome(case.name, DISPUTED)
    return Outcome(case.name, WRONG, complaint)


def check_field_case(name, context):
    field = suite("field_cases")
    field.check(field.CASES[name](), lambda model: InferenceSession(model, context=context))


def _field_outcome(name, context):
    try:
        check_field_case(name, context)
    except AssertionError as error:
        return Outcome(name, WRONG, str(error))
    return Outcome(name, "passed")


def _run_share(options, share):
    """One process's part of both suites. A wrong case is printed at once, in case the process dies later."""

    def reported(outcome):
        if outcome.verdict == WRONG or (options.verbose and outcome.verdict != IN_GRAPHS):
            print(f"{outcome.name}: {outcome.verdict} {outcome.complaint[:240]}", flush=True)
        return outcome

    context, mine = mlgraph.create_context(accelerated=not options.numpy), slice(share, None, options.jobs)
    cases = [case for case in suite("onnx_node_suite").in_scope_cases() if re.search(options.pattern, case.name)]
    names = [name for name in suite("field_cases").CASES if re.search(options.pattern, name)]
    nodes = [reported(node_outcome(case, context)) for case in cases[mine]]
    return str(context.adapter), nodes, [reported(_field_outcome(name, context)) for name in names[mine]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the cases whose names match")
    parser.add_argument("--jobs", type=int, default=1, help="the number of processes")
    parser.add_argument("--numpy", action="store_true", help="use the unaccelerated context")
    parser.add_argument("--verbose", action="store_true", help="name every case that did not pass in shaders")
    options = parser.parse_args()
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        adapters, *shares = zip(*pool.map(functools.partial(_run_share, options), range(options.jobs)), strict=True)
    nodes, field = (collections.Counter(x.verdict for share in each for x in share) for each in shares)
    print(f"On {adapters[0]}:\n{sum(nodes[x] for x in PASSED)} of {nodes.total()} node cases passed")
    for verdict in (*PASSED, REFUSED, DISPUTED, WRONG):
        print(f"{nodes[verdict]:6} {verdict}")
    print(f"{field['passed']} of {field.total()} field cases passed")
    return int(bool(nodes[WRONG] or field[WRONG]))


if __name__ == "__main__":
    sys.exit(main())
