"""Seeded calls of every operator, in every data type that it claims, against the independent reference.

MLGRAPH_TEST_SEEDS multiplies the number of calls.
"""

import inspect
import os
from typing import Literal, get_args, get_origin

import numpy as np
import pytest

import mlgraph
from mlgraph.ir.graph import Graph
from mlgraph.ir.verify import verify
from mlgraph.ops.declare import OPERATORS
from mlgraph.ops.limits import support_limits
from mlgraph.spelling import camel
from spec.values import distance
from tests.webnn import reference
from tests.webnn.samples import data_types, sample, tolerance

SEEDS = int(os.environ.get("MLGRAPH_TEST_SEEDS", "1"))
HOST_SEEDS = 8
LIMITS = support_limits()
EXTRA_TYPES = {
    method: sorted(takes.extended - takes.dtypes)
    for method, operator in OPERATORS.items()
    if (takes := next(iter(operator.operands.values()))).extended
}

every_operator = pytest.mark.parametrize("method", OPERATORS)


def seeds(context):
    """Compiling is what takes the time, so numpy can afford more."""
    return range(SEEDS * (1 if context.accelerated else HOST_SEEDS))


def types_of(method):
    return data_types(LIMITS[camel(method)])


def check(context, method, calls, *, constants=(), apart=(), extended=False):
    """Build one graph that serves all the calls, naming each size in which they differ, and run it for each.

    Equal sizes share a name, except that each size of the operands in `apart` has its own.
    """
    builder = mlgraph.MLGraphBuilder(context, extended=extended)
    feeds, sizes = [{} for _ in calls], [{} for _ in calls]

    def merged(name, values):
        first = values[0]
        if isinstance(first, np.ndarray) and name in constants:
            return builder.constant(first)
        if isinstance(first, np.ndarray):
            for feed, value in zip(feeds, values, strict=True):
                feed[name] = value
            shape = merged(name, [list(value.shape) for value in values])
            return builder.input(name, data_type=first.dtype.name, shape=shape)
        if isinstance(first, list):
            return [merged(f"{name}_{k}", items) for k, items in enumerate(zip(*values, strict=True))]
        is_apart = name.rstrip("_0123456789") in apart and values != (1,) * len(calls)
        if all(value == first for value in values) and not is_apart:
            return first
        offset = 1 if 0 in values else 0  # a named size is at least 1
        dimension = name if is_apart else "_".join(["n", *(str(value + offset) for value in values)])
        for bound, value in zip(sizes, values, strict=True):
            bound[dimension] = value + offset
        return mlgraph.named(dimension) - offset

    result = getattr(builder, method)(**{name: merged(name, [call[name] for call in calls]) for name in calls[0]})
    operands = {f"output{k}": operand for k, operand in enumerate(result if isinstance(result, list) else [result])}
    verify(Graph({name: operand._node for name, operand in operands.items()}))
    with builder.build(operands) as graph:
        assert extended or graph.inputs.keys() == feeds[0].keys()
        for call, feed, bound in zip(calls, feeds, sizes, strict=True):
            actual = list(context.compute(graph, {name: feed[name] for name in graph.inputs}, sizes=bound).values())
            expected = reference.evaluate(method, call)
            assert [(x.dtype, x.shape) for x in actual] == [(x.dtype, x.shape) for x in expected], described(call)
            metric, allowed = tolerance(method, call, expected)
            for ours, theirs in zip(actual, expected, strict=True):
                assert distance(ours, theirs, metric) <= allowed, f"{metric} of {method} with {described(call)}"


def described(value):
    if isinstance(value, dict):
        return {name: described(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(described, value))
    return f"{value.dtype}{list(value.shape)}" if isinstance(value, np.ndarray) else value


def fixed_calls(method):
    """Each with the names of its constants: half the time, all operands but the first, as weights are."""
    for seed in range(SEEDS * HOST_SEEDS):
        for nth, data_type in enumerate(types_of(method)):
            call = sample(method, data_type, seed)
            yield call, list(call)[1:] if (seed + nth) % 2 else ()


def features(call):
    """The arguments that a call gives, the value of each enumeration and flag, and each operand's type and rank."""
    found = set(call)
    for name, value in call.items():
        if isinstance(value, str | bool):
            found.add((name, value))
        elif isinstance(value, np.ndarray):
            found |= {(name, value.dtype.name), (name, value.ndim)}
    return found


@every_operator
def test_the_calls_give_every_option_and_every_choice(method):
    function = inspect.unwrap(getattr(mlgraph.MLGraphBuilder, method))
    given = set().union(*(features(call) for call, _ in fixed_calls(method)))
    for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
        kind = parameter.annotation
        choices = get_args(kind) if get_origin(kind) is Literal else (False, True) if kind is bool else ()
        assert name in given | {"self", "label"}
        assert {(name, choice) for choice in choices if choice != parameter.default} <= given


@every_operator
def test_fixed_sizes(context, method):
    """Shaders get the first calls of each data type, and then only those that bring a new feature."""
    unconditional, seen = len(seeds(context)) * len(types_of(method)), set()
    for nth, (call, constants) in enumerate(fixed_calls(method)):
        if nth < unconditional or not features(call) <= seen:
            check(context, method, [call], constants=constants)
            seen |= features(call)


@every_operator
def test_named_sizes(context, method):
    types = types_of(method)
    for seed in seeds(context):
        data_type = types[seed % len(types)]
        check(context, method, [sample(method, data_type, f"named {seed}", variant=variant) for variant in range(3)])


@every_operator
def test_sizes_that_only_constraints_make_equal(host, method):
    for seed in seeds(host):
        call = sample(method, types_of(method)[0], f"apart {seed}")
        operands = [
            name for name in call if name in OPERATORS[method].operands and not (name == "indices" and "_nd" in method)
        ]
        check(host, method, [call], apart=operands[seed % 2 :: 1 + seed % 3])


@pytest.mark.parametrize("method", EXTRA_TYPES)
def test_integer_types_of_an_extended_builder(context, method):
    for seed in seeds(context):
        for data_type in EXTRA_TYPES[method]:
            check(context, method, [sample(method, data_type.value, seed)], extended=True)


def test_float64_of_an_extended_builder(host):
    for method in OPERATORS:
        if "float32" in types_of(method):
            check(host, method, [sample(method, "float64", 0)], extended=True)
