"""One node of a growing model, run alone in onnxruntime to learn its values."""

import functools
import math
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference

from tests.fuzz.models.bounds import Sample, Unfit, need
from tests.onnx.models import reference

MAX_ELEMENTS = 2**23
_MAX_OPERATIONS = 2**25
_MAX_RANK = 6


class Step(NamedTuple):
    """`rule` is from bounds.py. A node with subgraphs has instead `replay(samples)`, which steps through them."""

    node: onnx.NodeProto
    opset: int
    attributes: dict
    rule: Callable | None
    replay: Callable | None = None
    work: int = 1  # operations for each element of the result

    @property
    def reads(self):
        return list(dict.fromkeys(_reads(self.node)))

    def run(self, samples):
        """Add the node's outputs to `samples`, a mapping from names."""
        inputs = {name: samples[name] for name in self.reads}
        need(all(math.isfinite(x.magnitude) for x in inputs.values() if x.dtype.kind == "f"))
        need(self.node.op_type != "Unique" or all(x.data.size for x in inputs.values()))  # or onnxruntime aborts
        radius = self.replay(samples) if self.replay else None
        shapes = {} if self.replay else self._inferred_shapes(inputs)
        for name, y in zip(self.node.output, self._evaluated(inputs), strict=True):
            need(sum(x.size for x in y.arrays) <= MAX_ELEMENTS)
            # Where onnxruntime's shape is not the one that ONNX infers, it cannot be the judge.
            need(name not in shapes or y.data.shape == shapes[name])
            if radius is None:
                radius = self.rule(self.attributes, [inputs[name] for name in self.node.input if name], y)
            samples[name] = Sample(y.data, y.dtype, radius) if radius and y.dtype.kind == "f" else y

    def _inferred_shapes(self, inputs):
        """The shapes that ONNX itself infers, once it has found the node valid and they are seen to be affordable."""
        tensors = {name: x.data for name, x in inputs.items() if not isinstance(x.data, list)}
        types = {name: declared(name, x, np.shape(tensors.get(name))).type for name, x in inputs.items()}
        numbers = {name: numpy_helper.from_array(x) for name, x in tensors.items() if x.size <= 16 and x.ndim < 2}
        try:
            schema = onnx.defs.get_schema(self.node.op_type, self.opset)
            inferred = shape_inference.infer_node_outputs(schema, self.node, types, numbers, _imports(self.opset))
        except (onnx.defs.SchemaError, onnx.checker.ValidationError, shape_inference.InferenceError):
            raise Unfit from None
        shapes = {}
        for name, tensor in ((name, each.tensor_type) for name, each in inferred.items()):
            if tensor.HasField("shape") and all(size.HasField("dim_value") for size in tensor.shape.dim):
                shapes[name] = shape = tuple(size.dim_value for size in tensor.shape.dim)
                count = math.prod(max(size, 1) for size in shape)
                need(len(shape) <= _MAX_RANK and count <= min(MAX_ELEMENTS, _MAX_OPERATIONS // self.work))
        return shapes

    def _evaluated(self, inputs):
        node, names = self.node, {name: name for name in inputs}
        if not self.replay:  # with standard names, one session serves every node like this one
            names = {name: f"x{k}" for k, name in enumerate(inputs)}
            outputs = [f"y{k}" for k in range(len(node.output))]
            operands = [names.get(name, "") for name in node.input]
            node = onnx.NodeProto(op_type=node.op_type, input=operands, output=outputs, attribute=node.attribute)
        signature = tuple((names[name], x.dtype, isinstance(x.data, list)) for name, x in inputs.items())
        try:
            session, dtypes = _session(node.SerializeToString(), signature, self.opset)
            results = session.run(None, {names[name]: x.data for name, x in inputs.items()})
        except Exception as error:  # its exceptions have no base of their own
            raise Unfit from error
        return map(Sample, results, dtypes)


def _reads(node):
    yield from filter(None, node.input)
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {x.name for x in graph.input} | {name for inner in graph.node for name in inner.output}
        yield from (name for inner in graph.node for name in _reads(inner) if name not in own)


def needed(steps, names):
    """The steps that the named values depend on, and all the names that those read."""
    names, kept = set(names), []
    for step in reversed(steps):
        if not names.isdisjoint(step.node.output):
            kept.append(step)
            names.update(step.reads)
    return kept[::-1], names


def declared(name, sample, shape=None):
    code = helper.np_dtype_to_tensor_dtype(sample.dtype)
    if isinstance(sample.data, list):
        return helper.make_tensor_sequence_value_info(name, code, None)
    return helper.make_tensor_value_info(name, code, shape)


def _imports(opset):
    return [helper.make_opsetid("", opset)]


def model_of(nodes, inputs, outputs, opset, constants=()):
    graph = helper.make_graph(nodes, "fuzz", inputs, outputs, constants)
    return helper.make_model(graph, opset_imports=_imports(opset), ir_version=10)


@functools.lru_cache(maxsize=1024)
def _session(serialized, signature, opset):
    node = onnx.NodeProto.FromString(serialized)
    inputs = [declared(name, Sample([] if is_sequence else None, dtype)) for name, dtype, is_sequence in signature]
    session = reference(model_of([node], inputs, [onnx.ValueInfoProto(name=name) for name in node.output], opset))
    codes = [getattr(onnx.TensorProto, re.search(r"(\w+)\)", y.type)[1].upper()) for y in session.get_outputs()]
    return session, [helper.tensor_dtype_to_np_dtype(code) for code in codes]
