"""A model's feeds, from the command line: files, literals, and seeded random values."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from onnx_frontend.cli.common import terminal
from onnx_frontend.cli.common.options import Inputs
from onnx_frontend.cli.common.status import PeerError, UsageError
from onnx_frontend.cli.data import audio, files, images
from onnx_frontend.cli.data.conversion import converted
from onnx_frontend.cli.data.files import Data
from onnx_frontend.cli.data.random_values import index_limit, random_value
from onnx_frontend.cli.data.sizes import Sizes, axis_names
from onnx_frontend.errors import InvalidArgument, ModelError
from onnx_frontend.loading.reader import Model
from onnx_frontend.model import Value
from onnx_frontend.session import feeds

Result = TypeVar("Result")

_LITERAL = re.compile(r"\s*(\[.*|true|false|NaN|-?Infinity|[-+.\d][-+.,\deE\s]*)", re.DOTALL)
_HOW_TO_SET = "with --dim NAME=SIZE or --shape INPUT=2,3"


def described(data: Data) -> str:
    if isinstance(data, list):
        return f"a sequence of {len(data)}"
    return "nothing" if data is None else f"{data.dtype.name}{list(data.shape)}"


class Feeds:
    """The inputs that the command line gives, read and checked, and a way to make up the rest."""

    def __init__(self, model: Model, options: Inputs) -> None:
        graph = model.graph
        self._options = options
        self._inputs = {value.name: value for value in graph.inputs}
        self._required = [value for value in graph.inputs if value.constant is None]
        self._given: dict[str, Data] = {}
        self._sizes = Sizes(model, self._required)
        self._dims = {}
        for name, sizes in _settings("--dim", options.dims, "dimension", self._sizes.names).items():
            if len(sizes) != 1:
                raise UsageError(f"--dim {name} takes one size, not {len(sizes)}")
            self._dims[name] = sizes[0]
        self._shapes = _settings("--shape", options.shapes, "input", [value.name for value in self._required])
        self._missing = self._gather()
        self._index_limits = {value: index_limit(graph, value) for value in self._missing}

    def used(self, use: Callable[[dict[str, Data]], Result], batch: int = 1) -> Result:
        """What `use` gives for the first feeds whose guessed sizes it accepts. Names them on standard error."""
        shapes = {value: self._open_shape(value) for value in self._missing}
        wanted = list(dict.fromkeys(size for shape in shapes.values() for size in shape if isinstance(size, str)))
        failures = []
        for guess in self._sizes.guesses(wanted, self._dims, batch):
            made: dict[str, Data] = {}
            for value, shape in shapes.items():
                sizes = [guess[size] if isinstance(size, str) else size for size in shape]
                made[value.name] = self._random(value, sizes, (self._given | made).get(self._required[0].name))
            try:
                result = use(self._given | made)
            except (ModelError, InvalidArgument, PeerError) as error:
                failures.append((guess, error))
                if guess:
                    continue
                self._tell(made, guess)
                raise
            self._tell(made, guess)
            return result
        (guess, failure), others = failures[0], len(failures) - 1
        raise UsageError(
            f"the model leaves sizes open, and did not run with the guess {_listed(guess)}"
            f"{f' or with {others} more' if others else ''}. Give the sizes that it expects, {_HOW_TO_SET}.\n"
            f"With that guess: {failure}"
        )

    def _tell(self, made: Mapping[str, Data], guess: Mapping[str, int]) -> None:
        if made:
            listed = ", ".join(f"{name} {described(data)}" for name, data in made.items())
            terminal.note(f"Random inputs, seed {self._options.seed}: {listed}")
        if guess:
            terminal.note(f"Sizes chosen: {_listed(guess)}. Set others {_HOW_TO_SET}.")

    def _gather(self) -> list[Value]:
        """Read what is given, and return the inputs that are left."""
        for source in self._options.sources or ():
            for value, data in self._read(source):
                self._give(value, data, source)
        missing = [x for x in self._required if x.name not in self._given]
        missing = [x for x in missing if not (x.declared and x.declared.is_optional)]
        if missing and self._options.sources and not self._options.random:
            listed = ", ".join(repr(value.name) for value in missing)
            raise UsageError(f"these inputs are missing: {listed}. Give them, or add --random to make them up")
        for name, shape in self._shapes.items():
            self._bind(self._inputs[name], shape, f"--shape {name}")
        return missing

    def _give(self, value: Value, raw: Any, source: str) -> None:
        what = f"{source}: input {value.name!r}"
        if value.name in self._given:
            raise UsageError(f"{what} is given twice")
        data: Data
        element = value.declared.element if value.declared else None
        if raw is None and value.declared and value.declared.is_optional:
            data = None
        elif value.declared and value.declared.is_sequence and isinstance(raw, list | np.ndarray):
            data = [converted(item, element, what) for item in raw]
        else:
            data = converted(raw, element, what)
        feeds.accept(value, data)
        self._given[value.name] = data
        if isinstance(data, np.ndarray):
            if self._shapes.get(value.name, data.shape) != data.shape:
                raise UsageError(f"{what} has the shape {list(data.shape)}, which is not that of --shape")
            self._bind(value, data.shape, what)

    def _bind(self, value: Value, shape: Sequence[int], what: str) -> None:
        """Note the size that `shape` gives each named dimension, for the random inputs.

        Two inputs may disagree on a name, since exporters reuse names. Only a conflict with --dim is an error.
        """
        asked = {text.rpartition("=")[0] for text in self._options.dims or ()}
        for name, size in zip((value.declared and value.declared.shape) or (), shape, strict=False):
            if isinstance(name, str) and self._dims.setdefault(name, size) != size and name in asked:
                raise UsageError(f"{what} has {name}={size}, but --dim says {self._dims[name]}")

    def _read(self, source: str) -> Iterator[tuple[Value, Any]]:
        # Names and paths may both hold "=", so the model's names say where to split.
        name = max((name for name in self._inputs if source.startswith(f"{name}=")), key=len, default=None)
        named, text = (None, source) if name is None else (self._inputs[name], source[len(name) + 1 :])
        if _LITERAL.fullmatch(text):
            yield named or self._only(source), files.parse_json(text, repr(text))
            return
        path = Path(text).expanduser()
        if named is None and "=" in text and not path.exists():
            self._find(text.partition("=")[0], source)
        if path.is_dir():
            yield from self._read_folder(path, named)
        elif path.suffix.lower() == ".pb":
            yield self._read_proto(path, named, None)
        elif path.suffix.lower() in files.SUFFIXES:
            is_json = path.suffix.lower() == ".json"
            content = files.parse_json(path.read_bytes(), path) if is_json else files.read_numpy(path)
            yield from self._entries(content, named, source)
        elif path.suffix.lower() in audio.SUFFIXES:
            value = named or self._only(source)
            yield value, audio.read(path, value, self._declared_shape(value), self._options.sample_rate)
        else:
            value = named or self._only(source)
            yield value, images.read(path, value, self._declared_shape(value), self._options)

    def _entries(self, content: Any, named: Value | None, source: str) -> Iterator[tuple[Value, Any]]:
        if not isinstance(content, dict):
            yield named or self._only(source), content
        elif list(content) == ["arr_0"] and "arr_0" not in self._inputs:  # what np.savez calls an unnamed array
            yield named or self._only(source), content["arr_0"]
        elif named is None:
            yield from ((self._find(name, source), data) for name, data in content.items())
        elif named.name in content or len(content) == 1:
            yield named, content.get(named.name, next(iter(content.values())))
        else:
            raise UsageError(f"{source}: the file has no {named.name!r}, but {list(content)}")

    def _read_folder(self, folder: Path, named: Value | None) -> Iterator[tuple[Value, Any]]:
        paths = [folder / f"input_{index}.pb" for index in range(len(self._required))]
        if named or (paths and not paths[0].exists()):
            raise UsageError(f"{folder} is a folder, which can only give all the inputs, as input_0.pb and so on")
        for path, value in zip(paths, self._required, strict=True):
            if path.exists():
                yield self._read_proto(path, None, value)

    def _read_proto(self, path: Path, named: Value | None, by_position: Value | None) -> tuple[Value, Any]:
        expected = named or by_position or (self._required[0] if len(self._required) == 1 else None)
        name, data = files.read_proto(path, expected.declared if expected else None)
        return named or self._inputs.get(name) or by_position or self._only(str(path)), data

    def _find(self, name: str, source: str) -> Value:
        if name not in self._inputs:
            raise UsageError(f"{source}: the model has no input {name!r}; its inputs are {self._names()}")
        return self._inputs[name]

    def _only(self, source: str) -> Value:
        if len(self._required) != 1:
            raise UsageError(f"say which input this is, as in NAME={source}; the model's inputs are {self._names()}")
        return self._required[0]

    def _names(self) -> list[str]:
        return [value.name for value in self._required]

    def _declared_shape(self, value: Value) -> Sequence[int | str | None] | None:
        if value.name in self._shapes:
            return self._shapes[value.name]
        if value.declared is None or value.declared.shape is None:
            return None
        return [self._dims.get(size, size) if isinstance(size, str) else size for size in value.declared.shape]

    def _open_shape(self, value: Value) -> list[int | str]:
        if (shape := self._declared_shape(value)) is None:
            raise UsageError(f"the model gives no shape for input {value.name!r}: add --shape {value.name}=2,3")
        return [axis_names(value)[axis] if size is None else size for axis, size in enumerate(shape)]

    def _random(self, value: Value, shape: Sequence[int], first: Data) -> Data:
        # Seeded by position too, so that an input keeps its values whichever others are given.
        seed = self._options.seed, self._required.index(value)
        data = random_value(value, shape, self._index_limits[value], first, seed)
        feeds.accept(value, data)
        return data


def _listed(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


def _settings(flag: str, texts: Sequence[str] | None, kind: str, known: Sequence[str]) -> Mapping[str, tuple[int, ...]]:
    settings: dict[str, tuple[int, ...]] = {}
    for text in texts or ():
        name, _, sizes = text.rpartition("=")
        numbers = re.split(r"\s*[,x]\s*", sizes.strip("[]() ")) if sizes.strip("[]() ") else []
        if not name or not all(number.isdecimal() for number in numbers):
            raise UsageError(f"{flag} {text}: expected a name, = and whole numbers")
        if name not in known:
            raise UsageError(f"{flag} {text}: the model has no {kind} {name!r}; its {kind}s are {list(known)}")
        if name in settings:
            raise UsageError(f"{flag} {name} is given twice")
        settings[name] = tuple(map(int, numbers))
    return settings
