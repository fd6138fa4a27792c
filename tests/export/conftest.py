"""A context whose graphs are exported and then run as ONNX models, so that the builder's tests also test the export."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import mlgraph
import onnx_frontend

_NIBBLES = {onnx.TensorProto.INT4: ml_dtypes.int4, onnx.TensorProto.UINT4: ml_dtypes.uint4}


class Exported:
    """Stands in for an MLGraph."""

    def __init__(self, outputs, load):
        self.model = onnx_frontend.export_model(outputs)
        onnx.checker.check_model(self.model, full_check=True)
        self.run = load(self.model)
        declared = next(iter(outputs.values())).builder.ext.inputs
        self.inputs = {x.name: declared[x.name] for x in self.model.graph.input if x.name in declared}

    def compute(self, feeds=None, sizes=None):
        given = {name: np.array(size, np.int64) for name, size in (sizes or {}).items()} | (feeds or {})
        results = self.run({x.name: np.asarray(given[x.name]) for x in self.model.graph.input})
        return {x.name: result for x, result in zip(self.model.graph.output, results, strict=True)}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


def in_onnxruntime(model):
    """It has no arrays of 4 bits, so those cross as bytes."""
    model = onnx.load_from_string(model.SerializeToString())
    graph = model.graph
    narrow = {x.name: _NIBBLES.get(x.type.tensor_type.elem_type) for x in (*graph.input, *graph.output)}
    outputs = [x.name for x in graph.output]
    for x in (*graph.input, *graph.output):
        if narrow[x.name]:
            inner, code, is_input = x.name, x.type.tensor_type.elem_type, x in graph.input
            x.name, x.type.tensor_type.elem_type = f"{inner} as bytes", onnx.TensorProto.INT8
            ends, to = ((x.name, inner), code) if is_input else ((inner, x.name), onnx.TensorProto.INT8)
            graph.node.insert(
                0 if is_input else len(graph.node), onnx.helper.make_node("Cast", ends[:1], ends[1:], to=to)
            )
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])

    def run(feeds):
        fed = {f"{n} as bytes" if narrow[n] else n: x.astype(np.int8) if narrow[n] else x for n, x in feeds.items()}
        return [y.astype(narrow[name] or y.dtype) for name, y in zip(outputs, session.run(None, fed), strict=True)]

    return run


@pytest.fixture(params=["reloaded", "onnxruntime"])
def runtime(request, host):
    """A function from a model to a function from its feeds to its outputs."""

    def reloaded(model):
        session = onnx_frontend.InferenceSession(model.SerializeToString(), context=host)
        return lambda feeds: session.run(None, feeds)

    return reloaded if request.param == "reloaded" else in_onnxruntime


@pytest.fixture
def exporting(runtime, monkeypatch):
    context, build = mlgraph.create_context(accelerated=False), mlgraph.MLGraphBuilder.build

    def export_or_build(builder, outputs, **options):
        return Exported(outputs, runtime) if builder._context is context else build(builder, outputs, **options)

    monkeypatch.setattr(mlgraph.MLGraphBuilder, "build", export_or_build)
    monkeypatch.setattr(context, "compute", Exported.compute)
    return context
