"""Loops, as ONNX's Loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mlgraph import Dim
from onnx_frontend.export.registry import exports
from onnx_frontend.export.writer import Value, Writer


@exports("ext.loop")
def loop(
    w: Writer, initial: Sequence[Value], steps: Dim, advance: Callable[..., Sequence[Value]], history: Sequence[bool]
) -> list[Value]:
    """`advance(*states, step)` gives the next states."""
    if steps == 0:
        return [w.op("Unsqueeze", x, [0]) if flag else x for x, flag in zip(initial, history, strict=True)]
    kept = [k for k, flag in enumerate(history) if flag]
    with w.subgraph([("int64", ()), ("bool", ()), *((x.data_type, x.shape) for x in initial)]) as body:
        count, going, *states = body.inputs
        given = advance(*states, w.cast(count, "int32"))
        following = [value.shaped(state.shape) for value, state in zip(given, states, strict=True)]
        body.outputs = [going, *following, *(following[k] for k in kept)]
    inputs = [w.size(steps), w.scalar(True, "bool"), *initial]
    results = w.typed("Loop", [x.data_type for x in body.outputs[1:]], inputs, body=body)
    for k, later in zip(kept, results[len(initial) :], strict=True):
        # After no steps, a runtime may not know the shape.
        results[k] = w.op(
            "Concat", w.op("Unsqueeze", initial[k], [0]), w.reshape(later, [steps, *initial[k].shape]), axis=0
        )
    return results[: len(initial)]
