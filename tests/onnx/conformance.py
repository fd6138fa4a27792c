"""Runs ONNX's node tests and the field cases, which are in `../shared`, and prints the totals.

python -m tests.onnx.conformance [--numpy] [PATTERN]
"""

import argparse
import collections
import functools
import importlib.util
import re
import sys
from pathlib import Path

import mlgraph
from onnx_frontend import InferenceSession
from tests.onnx.models import assert_same, reference

SHARED = Path(__file__).parents[3] / "shared"


@functools.cache
def shared(name):
    spec = importlib.util.spec_from_file_location(name, SHARED / f"{name}.py")
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def outcome(case, context):
    """A verdict on one node test, and what went amiss.

    "refused" is an UnsupportedError. "disputed" is a mismatch where onnxruntime fails the case too, and agrees
    with us. Any other mismatch or exception is "wrong".
    """
    suite, sessions = shared("onnx_node_suite"), []

    def load(model):
        sessions.append(InferenceSession(model, context=context))
        return sessions[0]

    complaint = suite.check_case(case, load)
    if complaint is None:
        return "passed on the host" if sessions[0].host_nodes else "passed", ""
    if re.match(r"\w+: UnsupportedError", complaint):
        return "refused", complaint
    second_opinion = suite.check_case(case, lambda _: reference(case.model)) or ""
    if complaint.startswith("mismatch") and second_opinion.startswith("mismatch"):
        try:
            assert_same(sessions[0].run(None, case.inputs), reference(case.model).run(None, case.inputs))
        except AssertionError:
            return "wrong", complaint
        return "disputed", complaint
    return "wrong", complaint


def check_field_case(name, context):
    field = shared("field_cases")
    field.check(field.CASES[name](), lambda model: InferenceSession(model, context=context))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the cases whose names match")
    parser.add_argument("--numpy", action="store_true", help="use the unaccelerated context")
    options = parser.parse_args()
    context = mlgraph.create_context(accelerated=not options.numpy)
    counts = collections.Counter()
    for case in shared("onnx_node_suite").in_scope_cases():
        if re.search(options.pattern, case.name):
            verdict, complaint = outcome(case, context)
            counts[verdict] += 1
            if complaint:
                print(f"{verdict} {case.name}: {complaint[:200]}", flush=True)
    field = [name for name in shared("field_cases").CASES if re.search(options.pattern, name)]
    failed = 0
    for name in field:
        try:
            check_field_case(name, context)
        except AssertionError as error:
            failed += 1
            print(f"wrong {name}: {error}", flush=True)
    print(
        f"On {context.adapter}:\n"
        f"{counts.total()} node cases: {counts['passed'] + counts['passed on the host']} passed "
        f"({counts['passed']} with no host nodes), {counts['refused']} refused, {counts['disputed']} disputed, "
        f"{counts['wrong']} wrong\n"
        f"{len(field)} field cases: {len(field) - failed} passed"
    )
    return int(bool(failed or counts["wrong"]))


if __name__ == "__main__":
    sys.exit(main())
