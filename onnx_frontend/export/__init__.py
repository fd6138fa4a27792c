"""Turns the builder's operands into a standard ONNX model."""
