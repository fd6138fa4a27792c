"""Guesses at the sizes that a model leaves open, from their names, their places and the weights that they meet."""

from __future__ import annotations

import enum
import keyword
import re
from collections.abc import Iterator, Mapping, Sequence

from onnx_frontend.cli.common.status import UsageError
from onnx_frontend.cli.data.formulas import Formula, formula_of, formulas
from onnx_frontend.loading.reader import Model
from onnx_frontend.model import Graph, Value


class Role(enum.Enum):
    BATCH = enum.auto()
    PAST = enum.auto()
    LENGTH = enum.auto()
    SAMPLES = enum.auto()
    CHANNELS = enum.auto()
    IMAGE = enum.auto()
    # The side of a latent image or a volume, which costs far more than a photograph's of the same size.
    GRID = enum.auto()


_BY_NAME = {
    Role.BATCH: "batch|^bs?$",
    Role.PAST: "past|cache",
    Role.SAMPLES: "samples|audio|wave",
    Role.CHANNELS: "channel|^c$",
    Role.LENGTH: "seq|len|token|time|step|frame",
}
_LEAST_SIDE = 8
_AUDIO_INPUTS = "audio|wave|pcm|signal|input_values"

# No two are equal, so that a runtime that mistakes one axis for another goes wrong.
_USUAL = {Role.PAST: 5, Role.LENGTH: 16, Role.SAMPLES: 16000, Role.CHANNELS: 3, Role.IMAGE: 224, Role.GRID: 32}
# What to change, in turn, if the model refuses those.
_OTHERS: list[dict[Role, int]] = [
    {},
    {Role.LENGTH: 1},  # a decoder that takes one token at a time
    {Role.PAST: 0},
    *({Role.IMAGE: side, Role.GRID: 64} for side in (256, 384, 512, 640, 32)),
    *({Role.LENGTH: length} for length in (64, 512, 3000)),  # the last is Whisper's 30 seconds
    {Role.SAMPLES: 512},
    {Role.CHANNELS: 1},
    dict.fromkeys(Role, 16),
    dict.fromkeys(Role, 1),
]


def axis_names(value: Value) -> list[int | str]:
    """An input's declared shape, with a name made up for each open axis that has none."""
    shape = (value.declared and value.declared.shape) or ()
    return [f"axis {axis} of {value.name}" if size is None else size for axis, size in enumerate(shape)]


class Sizes:
    """The open dimensions of a model's inputs."""

    def __init__(self, model: Model, inputs: Sequence[Value]) -> None:
        self._places: dict[str, tuple[Value, int]] = {}
        for value in inputs:
            for axis, name in enumerate(axis_names(value)):
                if isinstance(name, str):
                    self._places.setdefault(name, (value, axis))
        from onnx_frontend.generation.caches import implied_sizes  # which `mlgraph --help` should not wait for

        of_caches = implied_sizes(model.proto.graph)
        self._implied = {
            name: of_caches.get((value.name, axis)) or _size_in_weights(model.graph, value, axis)
            for name, (value, axis) in self._places.items()
        }
        self._formulas = formulas(self._places) | self._totals(inputs)
        declared = [name for name, (value, axis) in self._places.items() if _is_named(value, axis)]
        self.names = list(dict.fromkeys([*declared, *(name for x in self._formulas.values() for name in x.names)]))

    def _totals(self, inputs: Sequence[Value]) -> dict[str, Formula]:
        """A decoder's total length is its past one and that of its first input, whether or not the name says so."""
        plain = [name for name in self._places if name.isidentifier() and not keyword.iskeyword(name)]
        pasts = [name for name in plain if "past" in name and not self._implied[name]]
        new = [name for value in inputs[:1] for name in axis_names(value)[1:2] if name in plain]
        totals = [name for name in plain if "total" in name and name not in (*pasts, *new)]
        return {name: formula_of(f"{pasts[0]} + {new[0]}") for name in totals if pasts and new}

    def guesses(self, wanted: Sequence[str], known: Mapping[str, int], batch: int) -> Iterator[dict[str, int]]:
        """Sizes for the `wanted` names and those that they follow from, the likeliest first, each set only once."""
        seen = []
        for changes in [{Role.BATCH: batch}, *_OTHERS]:
            sizes = self._guess(wanted, known, {Role.BATCH: 1} | _USUAL | changes)
            if sizes is not None and sizes not in seen:
                seen.append(sizes)
                yield sizes
        if not seen:
            given = ", ".join(f"{name}={size}" for name, size in known.items())
            raise UsageError(f"no sizes fit {list(self._formulas)}{given and f' with {given}'}: set them with --dim")

    def _guess(
        self, wanted: Sequence[str], known: Mapping[str, int], usual: Mapping[Role, int]
    ) -> dict[str, int] | None:
        sizes = dict(known)

        def choose(names: Sequence[str]) -> None:
            for name in names:
                sizes.setdefault(name, self._implied.get(name) or usual[self._role(name)])

        for name, formula in self._formulas.items():
            # What is past may be of any length, even 0, so it is what takes up the slack.
            unset = sorted((x for x in formula.names if x not in sizes), key=lambda x: self._role(x) is Role.PAST)
            if name in known and unset:
                choose(unset[:-1])
                if (solution := formula.solve(unset[-1], known[name], sizes)) is None:
                    return None
                sizes[unset[-1]] = solution
        for name in wanted:
            if name in self._formulas and name not in sizes:
                choose(self._formulas[name].names)
                if (size := self._formulas[name].size(sizes)) is None:
                    return None
                sizes[name] = size
            choose([name])
        needed = {*wanted, *(x for name in wanted if name in self._formulas for x in self._formulas[name].names)}
        return {name: size for name, size in sizes.items() if name in needed and name not in known}

    def _role(self, name: str) -> Role:
        value, axis = self._places.get(name, (None, 0))
        if value is None or _is_named(value, axis):
            for role, pattern in _BY_NAME.items():
                if re.search(pattern, name, re.IGNORECASE):
                    return role
        if value is None:
            return Role.LENGTH
        shape = axis_names(value)
        if axis == 0 and len(shape) > 1:
            return Role.BATCH
        if re.search(_BY_NAME[Role.PAST], value.name, re.IGNORECASE):
            return Role.PAST
        if len(shape) < 4:
            is_audio = re.search(_AUDIO_INPUTS, value.name, re.IGNORECASE) and axis == len(shape) - 1
            return Role.SAMPLES if is_audio else Role.LENGTH
        channels, *sides = (shape[-1], *shape[1:-1]) if shape[-1] in (1, 3) else shape[1:]
        if name == channels:
            return Role.CHANNELS
        if any(isinstance(side, int) and side < _LEAST_SIDE for side in sides):
            return Role.LENGTH
        count = channels if isinstance(channels, int) else self._implied.get(channels) or 3
        return Role.IMAGE if len(shape) == 4 and count in (1, 3) else Role.GRID


def _size_in_weights(graph: Graph, value: Value, axis: int) -> int | None:
    """The size of an axis that a convolution or a product reads straight from the input."""
    for node in graph.nodes:
        first, second, *_ = *node.inputs, None, None
        if first is value and second is not None and second.constant is not None:
            weights, is_last = second.constant.data.shape, axis == len(axis_names(value)) - 1
            if node.kind == "Conv" and axis == 1 and len(weights) > 2:
                return int(weights[1] * node.attributes.get("group", 1))
            if node.kind in ("MatMul", "Gemm") and is_last and len(weights) == 2 and not node.attributes.get("transA"):
                return int(weights[bool(node.attributes.get("transB"))])
    return None


def _is_named(value: Value, axis: int) -> bool:
    return bool(value.declared and value.declared.shape and value.declared.shape[axis])
