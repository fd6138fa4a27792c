"""The activation functions that have options."""

from __future__ import annotations

from mlgraph import MLOperand
from onnx_frontend.export.registry import exports
from onnx_frontend.export.writer import Value, Writer, limits_of


@exports("clamp")
def clamp(w: Writer, input: Value, min_value: float | None, max_value: float | None) -> Value:
    """Both bounds are written, since Clip's defaults are finite. A float bound that is NaN bounds nothing."""
    ends = limits_of(input.data_type)
    bounds = (
        end if bound is None or (input.is_float and bound != bound) else bound
        for bound, end in zip((min_value, max_value), ends, strict=True)
    )
    return w.op("Clip", input, *bounds)


@exports("elu")
def elu(w: Writer, input: Value, alpha: float) -> Value:
    return w.op("Elu", input, alpha=float(alpha))


@exports("leaky_relu")
def leaky_relu(w: Writer, input: Value, alpha: float) -> Value:
    return w.op("LeakyRelu", input, alpha=float(alpha))


@exports("prelu")
def prelu(w: Writer, output: MLOperand, input: Value, slope: Value) -> Value:
    if input.is_float and input.shape == output.shape:  # PRelu stretches only its slope
        return w.op("PRelu", input, slope)
    return w.op("Where", w.op("Less", input, 0), w.op("Mul", input, slope), input)


@exports("linear")
def linear(w: Writer, input: Value, alpha: float, beta: float) -> Value:
    return w.op("Add", w.op("Mul", w.wide(input), alpha), beta)


@exports("hard_sigmoid")
def hard_sigmoid(w: Writer, input: Value, alpha: float, beta: float) -> Value:
    return w.op("HardSigmoid", input, alpha=float(alpha), beta=float(beta))


@exports("softmax")
def softmax(w: Writer, input: Value, axis: int) -> Value:
    return w.op("Softmax", input, axis=axis)
