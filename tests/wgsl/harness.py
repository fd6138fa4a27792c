"""Runs many scalar functions as the outputs of one graph."""

import numpy as np

import mlgraph
from mlgraph.ir.functions import FUNCTIONS


def run(context, outputs, **arrays):
    """Computes `outputs(builder, *inputs)`, a dict of operands, whose keys may be anything."""
    builder = mlgraph.MLGraphBuilder(context)
    inputs = [builder.input(name, data_type=x.dtype.name, shape=x.shape) for name, x in arrays.items()]
    operands = outputs(builder, *inputs)
    graph = builder.build({str(key): x for key, x in operands.items()})
    results = context.compute(graph, {name: arrays[name] for name in graph.inputs})
    return {key: results[str(key)] for key in operands}


def run_functions(context, names, a, b):
    """Each function's result, on `a` alone if it takes one operand."""

    def outputs(builder, *inputs):
        return {name: builder.ext.apply(name, *inputs[: FUNCTIONS[name].arity]) for name in names}

    return run(context, outputs, **({"a": a, "b": b} if any(FUNCTIONS[n].arity == 2 for n in names) else {"a": a}))


def pairs(values):
    return np.repeat(values, len(values)), np.tile(values, len(values))


def assert_same(name, got, expected, *operands):
    """Exactly equal, or both NaN. A failure shows the operands of the first few that are not."""
    assert got.dtype == expected.dtype
    wrong = np.flatnonzero((got != expected) & ((got == got) | (expected == expected)))
    cases = [f"{tuple(x[i].item() for x in operands)} gave {got[i]}, not {expected[i]}" for i in wrong[:5]]
    assert not cases, f"{name} is wrong in {len(wrong)} of {len(got)} cases: {'; '.join(cases)}"
