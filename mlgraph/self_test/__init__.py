"""Runs each family of kernel, the special values and the integer types on a device, and compares them with numpy."""

from mlgraph.self_test import kernels, values
from mlgraph.self_test.check import Check, Outcome

CHECKS = (*kernels.CHECKS, *values.FLOAT_CHECKS, *values.INTEGER_CHECKS)

__all__ = ["CHECKS", "Check", "Outcome"]
