"""How an operator declares what it accepts."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

from attrs import frozen

from mlgraph.ir import dims
from mlgraph.ir.dims import Dim
from mlgraph.ir.dtypes import DataType

MAX_RANK = 8
MAX_EXTENDED_RANK = 16
MAX_COUNT = MAX_BYTES = dims.MAX_SIZE
MAX_TENSORS = 8192  # of one concat or split

FLOATS = frozenset({DataType.FLOAT32, DataType.FLOAT16})
INTEGERS = frozenset(dtype for dtype in DataType if not dtype.is_float and dtype.bits > 4)
SIGNED = frozenset(dtype for dtype in FLOATS | INTEGERS if dtype.is_signed)
NUMBERS = FLOATS | INTEGERS
NIBBLES = frozenset({DataType.INT4, DataType.UINT4})
BOOLEAN = frozenset({DataType.UINT8})
BYTES = frozenset({DataType.INT8, DataType.UINT8})
ANY = NUMBERS | NIBBLES

# A size as users give it: an integer, the name of a dimension, or an expression taken from an operand's shape.
Size: TypeAlias = Dim | str


@frozen
class Takes:
    """The data types and ranks of one operand. An extended builder also accepts the `extended` types."""

    dtypes: frozenset[DataType] = NUMBERS
    min_rank: int = 0
    max_rank: int = MAX_RANK
    extended: frozenset[DataType] = frozenset()


TAKES_ANY = Takes(ANY)
TAKES_NUMBERS = Takes()
TAKES_FLOATS = Takes(FLOATS)
TAKES_SIGNED = Takes(SIGNED, extended=INTEGERS)


@frozen
class Operator:
    """`lower(call, **arguments)` validates a call and returns its node or nodes. Operands arrive as nodes."""

    name: str
    lower: Callable[..., Any]
    operands: Mapping[str, Takes]
    outputs: Mapping[str, Takes]
    optional: frozenset[str]
    lists: frozenset[str]


# The specification's operators, by name. `op_support_limits` is derived from this.
OPERATORS: dict[str, Operator] = {}


def operator(
    output: Takes | Mapping[str, Takes],
    *,
    name: str = "",
    extension: bool = False,
    optional: Collection[str] = (),
    **operands: Takes,
) -> Callable[[Callable[..., Any]], Operator]:
    """Declare an operator, with the limits of each argument that is an operand or a list of them.

    An operand annotated `Node | None` or named in `optional` may be left out, and one annotated `list[Node]` is a
    list. An operator that returns a list gives its outputs' limits by name.
    """
    outputs = {"output": output} if isinstance(output, Takes) else output

    def declare(lower: Callable[..., Any]) -> Operator:
        nullable, lists = (
            frozenset(argument for argument in operands if lower.__annotations__.get(argument) == annotation)
            for annotation in ("Node | None", "list[Node]")
        )
        omissible = nullable | (operands.keys() & optional)
        declared = Operator(name or lower.__name__.rstrip("_"), lower, operands, outputs, omissible, lists)
        if not extension:
            OPERATORS[declared.name] = declared
        return declared

    return declare
