"""From a graph and a target to a program. Nothing here needs a device."""

from mlgraph.compiler.driver import Compiler

__all__ = ["Compiler"]
