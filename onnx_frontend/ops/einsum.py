"""Einsum, as views, sums and one matrix product for each further operand."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import mlgraph
from mlgraph import Dim, MLOperand
from onnx_frontend.calls import NodeCall
from onnx_frontend.registry import translation

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


class _Term(NamedTuple):
    """An operand with a label for each axis: a letter, or for an axis of the ellipsis its place from the right."""

    operand: MLOperand
    labels: list[str]

    @property
    def sizes(self) -> dict[str, Dim]:
        return dict(zip(self.labels, self.operand.shape, strict=True))


def _labels(call: NodeCall, text: str, ellipsis_rank: int) -> list[str]:
    match = _TERM.fullmatch(text)
    if match is None:
        call.fail(f"the equation has the term {text!r}, but a term is letters and at most one ellipsis")
    return [*match[1], *(f"...{k}" for k in reversed(range(ellipsis_rank)) if match[2]), *match[3]]


def _parsed(call: NodeCall, operands: Sequence[MLOperand]) -> tuple[list[_Term], list[str]]:
    left, arrow, right = call.attribute("equation").replace(" ", "").partition("->")
    texts = left.split(",")
    call.require(len(texts) == len(operands), f"the equation has {len(texts)} terms for {len(operands)} inputs")
    terms = []
    for text, x in zip(texts, operands, strict=True):
        terms.append(_Term(x, _labels(call, text, x.rank - len(text.replace("...", "")))))
        call.require(len(terms[-1].labels) == x.rank, f"the term {text!r} does not fit the shape {list(x.shape)}")
    used = [label for term in terms for label in term.labels]
    once = "".join(sorted(label for label in used if label.isalpha() and used.count(label) == 1))
    output = _labels(call, right if arrow else f"...{once}", len({label for label in used if not label.isalpha()}))
    is_valid = len(set(output)) == len(output) and set(output) <= set(used)
    call.require(is_valid, f"the output {right!r} must have only labels of the inputs, and each once")
    return terms, output


def _stretched(call: NodeCall, term: _Term, terms: Sequence[_Term]) -> list[str]:
    """The labels that have size 1 in this term, and another size elsewhere."""
    equal = call.guards.equal

    def is_stretched(label: str, size: Dim) -> bool:
        others = [other.sizes[label] for other in terms if other.sizes.get(label, size) != size]
        return bool(others) and equal(size, 1) and not all(equal(other, 1) for other in others)

    return [label for label, size in term.sizes.items() if is_stretched(label, size)]


def _distinct(call: NodeCall, term: _Term, stretched: Collection[str]) -> _Term:
    """The diagonal where a label repeats, and without the `stretched` axes, of size 1, that others will supply."""
    sizes = term.sizes
    for label, size in zip(term.labels, term.operand.shape, strict=True):
        call.require(mlgraph.equal(size, sizes[label]), f"the label {label} has the sizes {size} and {sizes[label]}")
    labels = [label for label in sizes if label not in stretched]

    def locate(*index: Dim) -> list[Dim]:
        return [index[labels.index(label)] if label in labels else 0 for label in term.labels]

    if labels == term.labels:
        return term
    return _Term(call.builder.ext.reindex(term.operand, [sizes[label] for label in labels], locate), labels)


def _summed(call: NodeCall, term: _Term, kept: Collection[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    return _Term(call.builder.reduce_sum(term.operand, axes=axes), [label for label in term.labels if label in kept])


def _ordered(call: NodeCall, term: _Term, labels: Sequence[str]) -> MLOperand:
    return call.builder.transpose(term.operand, permutation=[term.labels.index(label) for label in labels])


def _product(call: NodeCall, a: _Term, b: _Term, kept: Collection[str]) -> _Term:
    a, b = _summed(call, a, {*kept, *b.labels}), _summed(call, b, {*kept, *a.labels})
    builder, sizes = call.builder, b.sizes | a.sizes
    shared = [label for label in a.labels if label in b.labels]
    for label in shared:
        pair = sizes[label], b.sizes[label]
        call.require(mlgraph.equal(*pair), f"the label {label} has the sizes {pair[0]} and {pair[1]}")
    batch, depth = [label for label in shared if label in kept], [label for label in shared if label not in kept]
    rows, columns = ([label for label in term.labels if label not in shared] for term in (a, b))

    def matrices(term: _Term, *groups: list[str]) -> MLOperand:
        shape = [*(sizes[label] for label in batch), *(math.prod(sizes[label] for label in group) for group in groups)]
        return builder.reshape(_ordered(call, term, [*batch, *groups[0], *groups[1]]), shape)

    left, right = matrices(a, rows, depth), matrices(b, depth, columns)
    labels = [*batch, *rows, *columns]
    return _Term(builder.reshape(left @ right if depth else left * right, [sizes[label] for label in labels]), labels)


@translation("Einsum")
def einsum(call: NodeCall, *operands: MLOperand) -> MLOperand:
    terms, output = _parsed(call, operands)
    result, *rest = (_distinct(call, term, _stretched(call, term, terms)) for term in terms)
    for position, term in enumerate(rest):
        result = _product(call, result, term, {*output, *(k for later in rest[position + 1 :] for k in later.labels)})
    return _ordered(call, _summed(call, result, output), output)
