"""Run one small network twice: written with the WebNN builder, and as an ONNX model.

    python examples/quickstart.py

It downloads nothing. With no GPU and no software driver, it runs in numpy.
"""

import numpy as np
import onnx.parser
from onnx import numpy_helper

import mlgraph
from onnx_frontend import InferenceSession

WEIGHTS = np.array([[1, 0, -1], [0, 2, 0], [-1, 0, 1], [0, -1, 1]], np.float32)
BATCH = np.array([[3, 0, 1, 0], [0, 1, 0, 0], [0, 0, 1, 1]], np.float32)

MODEL = """
<ir_version: 10, opset_import: ["": 21]>
classifier (float[batch, 4] x) => (float[batch, 3] probabilities, int64[batch] best) {
    scores = MatMul(x, weights)
    probabilities = Softmax(scores)
    best = ArgMax<axis = 1, keepdims = 0>(scores)
}
"""


def with_builder(context):
    builder = mlgraph.MLGraphBuilder(context)
    x = builder.input("x", data_type="float32", shape=BATCH.shape)
    scores = x @ builder.constant(WEIGHTS)
    graph = builder.build({"probabilities": builder.softmax(scores, 1), "best": builder.arg_max(scores, 1)})
    outputs = context.compute(graph, {"x": BATCH})
    return outputs["probabilities"], outputs["best"]


def with_onnx(context):
    model = onnx.parser.parse_model(MODEL)
    model.graph.initializer.append(numpy_helper.from_array(WEIGHTS, "weights"))
    session = InferenceSession(model, context=context)  # a path works too
    return session.run(None, {"x": BATCH})


def main():
    context = mlgraph.create_context()
    print("Adapter:", context.adapter)
    for title, run in (("WebNN builder", with_builder), ("ONNX model", with_onnx)):
        probabilities, best = run(context)
        print(f"\n{title}: best classes {best.tolist()}")
        print(np.array2string(probabilities, precision=3))


if __name__ == "__main__":
    main()
