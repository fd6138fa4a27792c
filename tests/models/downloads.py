"""ONNX files as their publishers made them."""

from collections.abc import Mapping, Sequence

import onnx
from attrs import evolve, frozen

from tests.models.inputs import Input, feeds
from tests.models.references import Reference, exact_run, lossy_run, onnxruntime_session


@frozen
class Download:
    repository: str
    file: str
    inputs: Mapping[str, Input]
    sizes: Sequence[Mapping[str, int]] = ({},)
    # Values past which the model magnifies rounding errors without bound. Each is compared as an output, and what
    # follows it starts afresh from onnxruntime's value, so that every node is still checked.
    cuts: Sequence[str] = ()
    # The float32 file, if this one was quantised from it.
    original: str | None = None

    def quantized(self, file, *cuts):
        return evolve(self, file=file, original=self.file, cuts=(*self.cuts, *cuts))

    def fetch(self, file=None):
        import huggingface_hub

        return huggingface_hub.hf_hub_download(self.repository, file or self.file)

    def prepare(self, stem, source, axes, offline):
        original = self.fetch(self.original)
        inputs = [feeds(self.inputs, sizes) for sizes in self.sizes]
        path = self.fetch()
        if self.cuts:
            whole = onnxruntime_session(_exposed(original, self.cuts).SerializeToString())
            inputs = [x | dict(zip(map(_resumed, self.cuts), whole.run(self.cuts, x), strict=True)) for x in inputs]
            original = _cut(original, self.cuts).SerializeToString()
            onnx.save(_cut(path, self.cuts), path := f"{stem}.onnx")
        session = onnxruntime_session(path)
        runs = [exact_run(x, session.run(None, x)) for x in inputs]
        if self.original:
            exact = onnxruntime_session(original)
            runs = [lossy_run(x, expected, expected, exact.run(None, x)) for x, expected, _ in runs]
        return Reference(path, runs)


def _resumed(name):
    return f"{name} resumed"


def _floats(name):
    return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)


def _exposed(path, names):
    model = onnx.load(path)
    model.graph.output.extend(map(_floats, names))
    return model


def _cut(path, names):
    model = _exposed(path, names)
    model.graph.input.extend(_floats(_resumed(name)) for name in names)
    for node in model.graph.node:
        node.input[:] = [_resumed(name) if name in names else name for name in node.input]
    return model
