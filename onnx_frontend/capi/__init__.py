"""The paths at which programs written for onnxruntime look for its exceptions."""

from onnx_frontend.capi import onnxruntime_pybind11_state

__all__ = ["onnxruntime_pybind11_state"]
