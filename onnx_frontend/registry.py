"""Which code handles which ONNX operator."""

from __future__ import annotations

import functools
import importlib
import inspect
import os
from collections.abc import Callable, Collection, Container, Iterator, Mapping
from typing import Any, Literal, TypeVar

import onnx
from attrs import field, frozen

from onnx_frontend.model import Node
from onnx_frontend.values import Concrete, Tensors

_OPS_FOLDER = os.path.join(os.path.dirname(__file__), "ops", "")

Function = TypeVar("Function", bound=Callable[..., Any])
Kind = Literal["translation", "host", "control", "sequence", "stages"]
# For some attributes, the values that are supported.
Only = Mapping[str, Container[Any]]


@frozen
class Handler:
    function: Callable[..., Any]
    kind: Kind
    since: int
    until: int | None
    attributes: Collection[str] | None = None
    only: Only = field(factory=dict)

    @property
    def is_built_in(self) -> bool:
        code = getattr(self.function, "__code__", None)
        return code is not None and code.co_filename.startswith(_OPS_FOLDER)


_HANDLERS: dict[tuple[str, str], list[Handler]] = {}
# Function bodies of our own, by operator, for those that ONNX gives none. Each makes the nodes that stand for one.
BODIES: dict[str, Callable[[Node], list[Node]]] = {}


def handlers() -> dict[tuple[str, str], list[Handler]]:
    """By domain and operator, the latest first. The built-in ones are registered before any other."""
    _register_built_ins()
    return _HANDLERS


@functools.cache
def _register_built_ins() -> None:
    importlib.import_module("onnx_frontend.ops")


def _register(
    kind: Kind, op_types: tuple[str, ...], domain: str, since: int, until: int | None, **options: Any
) -> Callable[[Function], Function]:
    if not op_types or not all(isinstance(op_type, str) for op_type in op_types):
        raise TypeError('the decorator takes the names of operators, as in @translation("Snake", domain="com.example")')
    domain = "" if domain == "ai.onnx" else domain

    def register(function: Function) -> Function:
        for op_type in op_types:
            handler = Handler(function, kind, since, until, **options)
            (_HANDLERS if handler.is_built_in else handlers()).setdefault((domain, op_type), []).insert(0, handler)
        return function

    return register


def translation(
    *op_types: str,
    domain: str = "",
    since: int = 1,
    until: int | None = None,
    attributes: Collection[str] | None = None,
    only: Only | None = None,
) -> Callable[[Function], Function]:
    """Register `function(call, *inputs)` as the builder calls for operators, in opsets `since` to `until`.

    It gets a `NodeCall`, then an MLOperand for each input (None for an omitted one, `Operands` for a sequence). It
    returns a result for each output, or a single one: an MLOperand, or `Typed` where ONNX's schema does not
    settle the type. The latest registration wins.

    A model is refused when it loads if a node has an input that the function does not take, an attribute that is not
    in `attributes` (by default those of ONNX's schema, if there is one), or a value that `only` does not list for its
    attribute.
    """
    return _register("translation", op_types, domain, since, until, attributes=attributes, only=only or {})


def on_host(
    *op_types: str, domain: str = "", since: int = 1, until: int | None = None
) -> Callable[[Function], Function]:
    """Register `function(call, *arrays)`, in numpy, for operators whose output size depends on their data.

    It returns an array for each output, or `Varying` to say which axis will change between runs.
    """
    return _register("host", op_types, domain, since, until)


def in_stages(*op_types: str) -> Callable[[Function], Function]:
    """Register `function(node, *inputs)`, which gets the model's Values and returns the node's stages."""
    return _register("stages", op_types, "", 1, None)


def on_sequence(*op_types: str) -> Callable[[Function], Function]:
    """Register `function(call, *values)`, which gets concrete values, for when the first input is a concrete sequence.

    A loop's sequence has a new length on each iteration, so no graph that took it in could be used twice.
    """
    return _register("sequence", op_types, "", 1, None)


def handler_of(node: Node, concrete: Mapping[Any, Concrete] | None = None) -> Handler | None:
    """`concrete` has the values that exist before the node is reached."""
    if node.stage is not None:
        own: Handler = node.stage.handler
        return own
    for handler in handlers().get((node.domain, node.op_type), ()):
        if handler.since <= node.opset <= (handler.until or node.opset) and (
            handler.kind != "sequence"
            or (concrete and node.inputs and isinstance(concrete.get(node.inputs[0]), Tensors))
        ):
            return handler
    return None


def listing() -> str:
    """A text that changes with every registration."""
    rows = (
        (key, x.kind, x.since, x.until, x.is_built_in and x.function.__name__)
        for key, own in sorted(handlers().items())
        for x in own
    )
    return repr(list(rows))


def refused_options(node: Node, handler: Handler) -> Iterator[str]:
    """What the node asks for that its handler does not support."""
    names = (
        _attribute_names(node.op_type, node.opset, node.domain) if handler.attributes is None else handler.attributes
    )
    for name, value in node.attributes.items():
        if names is not None and name not in names:
            yield f"the attribute {name}"
        elif name in handler.only:
            items = value if isinstance(value, list) else [value]
            yield from (f"{name} = {item!r}" for item in items if item not in handler.only[name])
    if (most := _most_inputs(handler.function)) is not None and (extra := node.inputs[most:]):
        schema = schema_of(node)
        if schema is None or len(node.inputs) <= schema.max_input:  # or else the node is invalid
            yield from (f"the input at position {at}" for at, value in enumerate(extra, most) if value is not None)


@functools.cache
def _most_inputs(function: Callable[..., Any]) -> int | None:
    kinds = [parameter.kind for parameter in inspect.signature(function).parameters.values()]
    return None if inspect.Parameter.VAR_POSITIONAL in kinds else len(kinds) - 1


@functools.lru_cache(maxsize=1024)
def _attribute_names(op_type: str, opset: int, domain: str) -> frozenset[str] | None:
    schema = _schema(op_type, opset, domain)
    return None if schema is None else frozenset(schema.attributes)


def schema_of(node: Node) -> onnx.defs.OpSchema | None:
    return _schema(node.op_type, node.opset, node.domain)


@functools.lru_cache(maxsize=1024)
def _schema(op_type: str, opset: int, domain: str) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None
