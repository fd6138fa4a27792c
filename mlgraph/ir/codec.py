"""Values as JSON: nodes, sizes, and records of the classes that a caller lists. Decoding runs nothing else.

The text is a table with a row for each distinct value, parts first. A row is a tag and the value's parts. Each is an
integer, a string, null, [the number of an earlier row], or for a float or bool [its text, 0]. Equal values give equal
text, so the text can serve as a key.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from mlgraph.ir import nodes
from mlgraph.ir.dims import Atom, Condition, Expr
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.nodes import Node
from mlgraph.ir.views import View
from mlgraph.ir.weights import Weights

_SCALARS = {type(None), bool, int, float, str}
_NODES = {name: x for name, x in vars(nodes).items() if isinstance(x, type) and issubclass(x, Node)}


def _no_references(value: Any) -> Any:
    raise TypeError(f"{value!r} is not plain data")


def encode(value: Any, refer: Callable[[Any], Any] = _no_references, *, origins: bool = True) -> str:
    """`refer` is asked about whatever is not plain data, such as weights. It gives plain data to stand for it."""
    rows: dict[tuple[Any, ...], int] = {}
    # Values are kept beside their rows, so that no id is used again.
    done: dict[int, tuple[tuple[int], Any]] = {}
    tokens: dict[object, int] = {}

    def parts_of(x: Any) -> tuple[Any, ...]:
        if isinstance(x, Node):
            return type(x).__name__, x.origins if origins else (), *x.fields
        if type(x) is object:
            return "object", tokens.setdefault(x, len(tokens))
        if split := _SPLITS.get(type(x)):
            return type(x).__name__, *split(x)
        return (type(x).__name__, *x) if isinstance(x, tuple | list) else ("reference", refer(x))

    stack: list[tuple[Any, Any]] = [((value,), None)]
    while stack:
        x, parts = stack.pop()
        if parts is not None:
            # 1, 1.0 and True are equal as keys, so all but integers and strings are told apart by their text.
            row = tuple([done[id(p)][0] if type(p) not in _SCALARS else _exact(p) for p in parts])
            done[id(x)] = (rows.setdefault(row, len(rows)),), x
        elif id(x) not in done:
            stack.append((x, parts := parts_of(x)))
            stack += [(part, None) for part in reversed(parts) if type(part) not in _SCALARS]
    return json.dumps(list(rows), separators=(",", ":"))


def decode(text: str, resolve: Callable[[Any], Any] = _no_references, records: Iterable[type] = ()) -> Any:
    """`resolve` undoes the `refer` of `encode`. `records` are the named tuples that the text may hold."""
    joins = {record.__name__: record for record in records} | _JOINS | {"reference": resolve}
    values: list[Any] = []
    for tag, *row in json.loads(text):
        parts = [x if type(x) is not list else values[x[0]] if len(x) == 1 else json.loads(x[0]) for x in row]
        if tag in _NODES and tag not in joins:
            with nodes.originating(*parts[0]):
                values.append(_NODES[tag](*parts[1:]))
        else:
            values.append(joins[tag](*parts))
    return values[-1][0]


def encode_with_weights(value: Any) -> tuple[str, tuple[Weights, ...]]:
    """The text, which names no operator and refers to weights by position, and those weights."""
    positions: dict[Weights, int] = {}
    return encode(value, lambda x: positions.setdefault(x, len(positions)), origins=False), tuple(positions)


def decode_with_weights(text: str, weights: Sequence[Weights]) -> Any:
    return decode(text, weights.__getitem__)


def _exact(scalar: Any) -> Any:
    return (json.dumps(scalar), 0) if type(scalar) in (bool, float) else scalar


def _flat(pairs: Iterable[tuple[Any, Any]]) -> list[Any]:
    return [x for pair in pairs for x in pair]


def _paired(*flat: Any) -> dict[Any, Any]:
    return dict(zip(flat[::2], flat[1::2], strict=True))


_SPLITS: dict[type, Callable[[Any], Iterable[Any]]] = {
    dict: lambda x: _flat(x.items()),
    bytes: lambda x: [x.hex()],
    DataType: lambda x: [x.value],
    Atom: lambda x: [x.kind, x.name, *x.operands],
    Expr: lambda x: _flat(x.ordered()),
    View: lambda x: [x.shape, x.source, x.index, x.valid, x.inverse],
    nodes.Scalar: lambda x: [x.dtype, x.bits],
    **dict.fromkeys((np.int32, np.int64), lambda x: [int(x)]),
}
_JOINS: dict[str, Callable[..., Any]] = {
    "tuple": lambda *parts: parts,
    "list": lambda *parts: list(parts),
    "dict": _paired,
    "bytes": bytes.fromhex,
    "object": lambda _: object(),
    "DataType": DataType,
    "Atom": lambda *parts: Atom.make(*parts).atom,
    "Expr": lambda *flat: Expr(_paired(*flat)),
    "Condition": Condition,
    "View": View,
    "Scalar": nodes.Scalar,
    "int32": int,
    "int64": int,
}
