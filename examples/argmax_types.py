"""argMax gives int32 in WebNN and int64 in ONNX, which matters as soon as its result meets an int64 tensor.

    python examples/argmax_types.py

The builder refuses to mix the two, and the ONNX frontend keeps ONNX's types. Neither ever narrows an int64.
"""

import numpy as np
import onnx.parser

import mlgraph
from onnx_frontend import InferenceSession

FEEDS = {
    "scores": np.array([[0.1, 0.7, 0.2], [0.0, 0.4, 0.6]], np.float32),
    "offsets": np.array([10, 2**53 + 1], np.int64),  # the second fits neither an int32 nor a float64
}

MODEL = """
<ir_version: 10, opset_import: ["": 21]>
lookup (float[2, 3] scores, int64[2] offsets) => (int64[2] ids) {
    best = ArgMax<axis = 1, keepdims = 0>(scores)
    ids = Add(best, offsets)
}
"""


def main():
    context = mlgraph.create_context()
    builder = mlgraph.MLGraphBuilder(context)
    scores = builder.input("scores", data_type="float32", shape=[2, 3])
    offsets = builder.input("offsets", data_type="int64", shape=[2])

    try:
        builder.add(builder.arg_max(scores, 1), offsets, label="ids")
    except TypeError as error:
        print("By default:", error)

    asked = builder.arg_max(scores, 1, output_data_type="int64") + offsets
    cast = builder.cast(builder.arg_max(scores, 1), "int64") + offsets
    results = context.compute(builder.build({"Asking for int64": asked, "With a cast": cast}), FEEDS)
    results["From ONNX"] = InferenceSession(onnx.parser.parse_model(MODEL), context=context).run(None, FEEDS)[0]
    for title, ids in results.items():
        print(f"{title}: {ids.dtype} {ids.tolist()}")


if __name__ == "__main__":
    main()
