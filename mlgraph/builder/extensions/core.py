"""builder.ext: modes of the builder, shared weights, checks, and values that are known while building."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mlgraph.builder.core import BuilderCore
from mlgraph.ir.dtypes import Array, DataType
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Constant, Node, Reindex
from mlgraph.ir.symbolic import Dependence, SymbolicEvaluator
from mlgraph.ir.weights import Weights
from mlgraph.operand import MLOperand
from mlgraph.ops.call import BuilderCall
from mlgraph.signature import Descriptor


class ExtensionCore:
    def __init__(self, builder: BuilderCore) -> None:
        self._builder = builder
        # The nodes that have been seen to be in no loop's body.
        self._outside_loops: set[Node] = set()

    @contextlib.contextmanager
    def scope(self, origin: str) -> Iterator[None]:
        """Have profiles and printed shaders credit the operators made inside to `origin`."""
        outer, self._builder._scope = self._builder._scope, origin
        try:
            yield
        finally:
            self._builder._scope = outer

    @property
    def guards(self) -> Guards:
        """What the graph assumes of its named sizes."""
        return self._builder._guards

    @property
    def inputs(self) -> dict[str, Descriptor]:
        """The data type and shape of each input so far, in order."""
        return {name: Descriptor(node.dtype, node.shape) for name, node in self._builder._inputs.items()}

    @property
    def checks(self) -> list[str]:
        """The message of each check so far."""
        return list(self._builder._checks.values())

    @contextlib.contextmanager
    def extended(self, guards: Guards) -> Iterator[None]:
        """For importers of other formats: inside, the builder is an extended one, and records in `guards`."""
        builder = self._builder
        outer = builder._extended, builder._guards, builder._known, builder._fitting
        builder._extended, builder._guards, builder._known = True, guards, SymbolicEvaluator(guards)
        builder._fitting = set()
        try:
            yield
        finally:
            builder._extended, builder._guards, builder._known, builder._fitting = outer

    def weights(self, weights: Weights) -> MLOperand:
        """A constant that is not copied, and that is packed and uploaded once for all graphs of the context."""
        call = self._builder._call("weights", "")
        call.require(isinstance(weights, Weights), f"weights must be a Weights object, not {type(weights).__name__}")
        call.check_size("the constant", call.data_type("the data type", weights.dtype.value), weights.shape)
        return self._builder._weights(weights)

    def weights_of(self, operand: MLOperand) -> Weights | None:
        """The weights that the operand is, perhaps reshaped, or None if it is anything else."""
        node = self._node("weights_of", operand)
        source = node.inputs[0] if isinstance(node, Reindex) and node.view.keeps_order else node
        return source.weights if isinstance(source, Constant) and source.count == node.count else None

    def sources(self, operand: MLOperand) -> frozenset[str]:
        """The names of the inputs whose data the operand depends on."""
        return self._builder._known.sources(self._node("sources", operand))

    def is_known(self, operand: MLOperand) -> bool:
        """Whether the operand depends only on constants and sizes, so that `evaluate` can give its value."""
        return self._builder._known.dependence(self._node("is_known", operand)) <= Dependence.SIZES

    def is_constant(self, operand: MLOperand) -> bool:
        """Whether the operand is known, and does not depend on named sizes either."""
        return self._builder._known.dependence(self._node("is_constant", operand)) is Dependence.NOTHING

    def evaluate(
        self, operand: MLOperand, feeds: Mapping[str, Any] | None = None, *, sizes: Mapping[str, int] | None = None
    ) -> Array:
        """Any operand's value, computed on the context. The builder stays usable, and may already have built.

        `feeds` and `sizes` are as for `MLContext.compute`, but need only what this operand depends on. No `check` is
        made, and no state changes.

        With neither, the operand must be known. Its value is then read-only, and elements that depend on named sizes
        make it an array of objects.
        """
        if feeds is not None or sizes is not None:
            return self._builder._evaluate(operand, {} if feeds is None else feeds, sizes)
        if not self.is_known(operand):
            raise TypeError(
                f"evaluate: {operand} depends on an input, so give feeds for {sorted(self.sources(operand))}"
            )
        value = self._builder._known.evaluate(operand._node)
        with np.errstate(over="ignore"):
            value = (
                value.view() if value.dtype == object else value.astype(operand._node.dtype.numpy, copy=False).view()
            )
        value.flags.writeable = False
        return value

    def check(self, condition: MLOperand, message: str) -> None:
        """Have a run raise CheckError(message) if any element of the uint8 `condition` is 0.

        It costs no round trip: the outcome comes back with the outputs, or with the next read that depends on them.
        """
        node = self._builder._node(self._builder._call("check", ""), "the argument", condition)
        if node.dtype is not DataType.UINT8:
            raise TypeError(f"check: condition is {node.dtype}, but must be uint8")
        if 0 not in node.shape:
            self._builder._checks.setdefault(node, message)

    def _node(self, method: str, operand: MLOperand) -> Node:
        """Looking at an operand needs no builder that can still build."""
        return self._builder._node(BuilderCall(method, "", self.guards, False), "the argument", operand)

    def _like(self, call: BuilderCall, argument: str, operand: MLOperand, model: Node) -> Node:
        """What the caller's function returned, checked to have the type and shape of `model`."""
        node = self._builder._node(call, argument, operand)
        call.require(node.dtype is model.dtype, f"{argument} is {node.dtype}, but must be {model.dtype}")
        return call.shaped(argument, node, model.shape)
