"""ONNX's own rules: what a node may be given, and the types of what it returns."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

import onnx

from onnx_frontend import types
from onnx_frontend.errors import ModelError
from onnx_frontend.model import Node
from onnx_frontend.registry import schema_of
from onnx_frontend.types import ElementType

_OpSchema = onnx.defs.OpSchema
# ONNX writes a flag as an integer. Runtimes disagree on what 2 would mean.
_FLAGS = frozenset({
    "align_corners", "allowzero", "antialias", "causal", "ceil_mode", "center_point_box", "channels_last",
    "count_include_pad", "detect_negative", "detect_positive", "do_rotary", "exclude_outside", "exclusive", "fmod",
    "interleaved", "inverse", "is_causal", "keepdims", "largest", "new_axis", "noop_with_empty_axes", "onesided",
    "periodic", "reverse", "rotary_interleaved", "saturate", "select_last_index", "sliding_window_cache", "sorted",
    "storage_order", "training_mode", "unidirectional",
})  # fmt: skip
# The attributes that name a data type: that of a node's output, or that in which it computes.
TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
PRECISION_ATTRIBUTES = ("stash_type", "softmax_precision", "precision")


def check_node(node: Node) -> None:
    """Check what needs no types, so that a translation may rely on it."""
    if node.domain in ("", "com.microsoft"):
        for name in _FLAGS.intersection(node.attributes):
            if node.attributes[name] not in (0, 1):
                raise ModelError(f"{node}: {name} is {node.attributes[name]!r}, but must be 0 or 1")
    if (schema := schema_of(node)) is None:
        return
    for kind, given, least, most in (
        ("inputs", len(node.inputs), schema.min_input, schema.max_input),
        ("outputs", len(node.outputs), schema.min_output, schema.max_output),
    ):
        if not least <= given <= most:
            counts = least if least == most else f"at least {least}" if given < least else f"at most {most}"
            raise ModelError(f"{node}: it has {given} {kind}, but must have {counts}")
    for position, value in enumerate(node.inputs):
        if value is None and (formal := _input(schema, position)).option != _OpSchema.FormalParameterOption.Optional:
            raise ModelError(f"{node}: the input {formal.name} is missing")
    if node.op_type == "If" and any(branch.inputs for branch in node.subgraphs):
        raise ModelError(f"{node}: a branch has inputs, but must have none")


def refused_types(node: Node) -> Iterator[str]:
    """The data types that the node's attributes name, and that are not supported."""
    for name in () if node.domain else TYPE_ATTRIBUTES + PRECISION_ATTRIBUTES:
        if isinstance(code := node.attributes.get(name), int) and code in types.REFUSED:
            yield f"the data type {types.REFUSED[code]}"


@functools.lru_cache(maxsize=4096)
def output_types(
    schema: onnx.defs.OpSchema, inputs: tuple[ElementType | None, ...], count: int
) -> tuple[ElementType | None, ...]:
    """Check the element types of a node's inputs, and give those of its outputs where they follow."""
    bound: dict[str, tuple[str, ElementType]] = {}
    for position, element in enumerate(inputs):
        formal = _input(schema, position)
        if element is None:
            continue
        if element not in (allowed := _elements(formal)):
            raise ModelError(f"input {formal.name} is {element}, but must be one of {', '.join(map(str, allowed))}")
        if (
            formal.is_homogeneous
            and (first := bound.setdefault(formal.type_str, (formal.name, element)))[1] is not element
        ):
            raise ModelError(
                f"input {first[0]} is {first[1]} and input {formal.name} is {element}, but they must match"
            )

    def follows(formal: onnx.defs.OpSchema.FormalParameter) -> ElementType | None:
        if formal.type_str in bound:
            return bound[formal.type_str][1]
        return _elements(formal)[0] if len(formal.types) == 1 else None

    return tuple(follows(schema.outputs[min(position, len(schema.outputs) - 1)]) for position in range(count))


def check_sequences(schema: onnx.defs.OpSchema, are_sequences: Sequence[bool | None]) -> None:
    """Check that each input, other than those that are None, is a tensor or a sequence as its operator needs."""
    for position, is_sequence in enumerate(are_sequences):
        name, allowed = _containers(schema, position)
        if is_sequence is not None and is_sequence not in allowed:
            raise ModelError(f"input {name} must {'not ' if is_sequence else ''}be a sequence")


@functools.lru_cache(maxsize=4096)
def _containers(schema: onnx.defs.OpSchema, position: int) -> tuple[str, set[bool]]:
    formal = _input(schema, position)
    return formal.name, {"seq(" in text for text in formal.types}


def _input(schema: onnx.defs.OpSchema, position: int) -> onnx.defs.OpSchema.FormalParameter:
    """The formal parameter for an input. A schema's last one also serves all later positions."""
    return schema.inputs[min(position, len(schema.inputs) - 1)]


def _elements(formal: onnx.defs.OpSchema.FormalParameter) -> list[ElementType]:
    names = {text.rstrip(")").rpartition("(")[2] for text in formal.types}
    return [element for element in types.ALL if element.name in names]
