"""A published language model's files, in a folder or a Hugging Face repository, and what its configuration says."""

from __future__ import annotations

import errno
import json
import os
import re
from collections.abc import Callable, Collection
from pathlib import Path, PurePosixPath
from typing import Any

from onnx_frontend.errors import InvalidArgument, ModelError

_GENAI_CONFIG = "genai_config.json"
# What is run where a model comes in several files, best first.
_PREFERRED = ("model_q4.onnx", "model.onnx", "decoder_model_merged.onnx", "decoder_with_past_model.onnx")


class ModelFiles:
    """The files that go with one ONNX file: `file`, or else the best. Each is downloaded when it is first needed."""

    def __init__(self, source: str | os.PathLike[str], file: str | None) -> None:
        self.source, path = os.fspath(source), Path(source).absolute()
        if path.is_file():
            root = path.parents[1 if path.parent.name == "onnx" else 0]
            path, file = root, path.relative_to(root).as_posix()
        if path.is_dir():
            self._names, self._fetch = _folder(path)
        elif isinstance(source, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(?<!\.onnx)", source):
            self._names, self._fetch = _repository(source)
        else:
            raise FileNotFoundError(errno.ENOENT, "no such folder, and not a repository's owner/name", self.source)
        self.model = PurePosixPath(Path(file).as_posix() if file else self._best_model())
        if str(self.model) not in self._names:
            raise InvalidArgument(f"{self.source} has no file {file!r}: its models are {self._models()}")

    def fetch_model(self) -> Path:
        """The ONNX file, once it lies beside its weights, which are in files such as model.onnx_data."""
        for name in self._names:
            if name.startswith(f"{self.model.with_suffix('')}."):
                self._fetch(name)
        return self._fetch(str(self.model))

    def text(self, name: str) -> str | None:
        """The file of this name that is beside the model, or else in the nearest folder above it."""
        return self._text(self._nearest(name))

    def settings(self, name: str) -> dict[str, Any]:
        """Like `text`, for a JSON file. One that is missing has no settings."""
        return self._settings(self._nearest(name))

    def _nearest(self, name: str) -> PurePosixPath:
        paths = [folder / name for folder in self.model.parents]
        return next((path for path in paths if str(path) in self._names), paths[0])

    def _text(self, path: PurePosixPath) -> str | None:
        return self._fetch(str(path)).read_text("utf-8", "replace") if str(path) in self._names else None

    def _settings(self, path: PurePosixPath) -> dict[str, Any]:
        try:
            settings = json.loads(self._text(path) or "{}")
        except ValueError as error:
            raise ModelError(f"{path} of {self.source} is not JSON: {error}") from None
        if not isinstance(settings, dict):
            raise ModelError(f"{path} of {self.source} is not a JSON object")
        return settings

    def _models(self) -> list[str]:
        return sorted(name for name in self._names if name.endswith(".onnx"))

    def _best_model(self) -> str:
        if not (models := self._models()):
            raise ModelError(
                f"{self.source} has no ONNX file. Use an export of the model, or make one: "
                f"python -m onnxruntime_genai.models.builder -m {self.source} -p int4 -e webgpu -o FOLDER "
                "--extra_options hf_token=false"
            )
        configured = []
        for config in (path for path in map(PurePosixPath, self._names) if path.name == _GENAI_CONFIG):
            decoder = section(self._settings(config), "model", "decoder")
            configured.append(str(config.parent / str(decoder.get("filename"))))
        configured = [name for name in models if name in configured]
        for choices in (
            [name for name in configured if "/" not in name],
            *([name for name in configured if word in name.lower()] for word in ("webgpu", "gpu", "cpu", "")),
            *([name for name in models if PurePosixPath(name).name == best] for best in _PREFERRED),
            models,
        ):
            if len(choices) == 1:
                return choices[0]
        raise InvalidArgument(f"{self.source} has several models, so name the file to run: {models}")


def section(settings: dict[str, Any], *keys: str) -> dict[str, Any]:
    """The settings under the keys, each within the one before. A section that is missing has none."""
    for key in keys:
        settings = inner if isinstance(inner := settings.get(key), dict) else {}
    return settings


def _folder(root: Path) -> tuple[Collection[str], Callable[[str], Path]]:
    paths = (path for depth in range(4) for path in root.glob("*/" * depth + "*") if path.is_file())
    return {path.relative_to(root).as_posix() for path in paths}, root.joinpath


def _repository(name: str) -> tuple[Collection[str], Callable[[str], Path]]:
    import huggingface_hub as hub

    try:
        names = set(hub.list_repo_files(name))
    except Exception as error:  # its HTTP library's errors have no common base but this
        try:
            return _folder(Path(hub.snapshot_download(name, local_files_only=True)))
        except OSError:
            raise OSError(
                f"{name} is not a folder, and Hugging Face did not give such a repository: {error}"
            ) from error
    return names, lambda file: Path(hub.hf_hub_download(name, file))
