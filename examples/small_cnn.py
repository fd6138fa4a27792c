"""A small convolutional network, written with the builder, that tells which way noisy stripes run.

    python examples/small_cnn.py

Its weights are line detectors, set here rather than trained, so there is nothing to download.
"""

import numpy as np

import mlgraph
from mlgraph import profiling

SIZE = 32
# For each class, a step (down, right) along its stripes.
DIRECTIONS = {"horizontal": (0, 1), "vertical": (1, 0), "falling": (1, 1), "rising": (-1, 1)}


def line_detectors():
    """Filters [class, 1, 3, 3] that sum to zero, and answer most to a bright line in their direction."""
    filters = np.full((len(DIRECTIONS), 1, 3, 3), -1 / 6, np.float32)
    for index, (down, right) in enumerate(DIRECTIONS.values()):
        for step in (-1, 0, 1):
            filters[index, 0, 1 + step * down, 1 + step * right] = 1 / 3
    return filters


def build(context, batch):
    builder = mlgraph.MLGraphBuilder(context)
    classes = len(DIRECTIONS)
    smoothing = np.full((classes, 1, 3, 3), 1 / 9, np.float32)
    contrast = 8 * (np.eye(classes, dtype=np.float32) - 1 / classes)

    x = builder.input("images", data_type="float32", shape=[batch, 1, SIZE, SIZE])
    x = builder.relu(builder.conv2d(x, builder.constant(line_detectors()), padding=[1, 1, 1, 1], label="lines"))
    x = builder.max_pool2d(x, window_dimensions=[2, 2], strides=[2, 2])
    x = builder.conv2d(x, builder.constant(smoothing), groups=classes, label="smooth")
    x = builder.reshape(builder.average_pool2d(x), [batch, classes])
    return builder.build({"probabilities": builder.softmax(builder.gemm(x, builder.constant(contrast)), 1)})


def stripes(direction, random):
    down, right = direction
    rows, columns = np.mgrid[:SIZE, :SIZE]
    return ((rows * right - columns * down) % 4 == 0) + random.normal(0, 0.2, (SIZE, SIZE))


def main():
    random = np.random.default_rng(0)
    images = np.array([[stripes(direction, random)] for direction in DIRECTIONS.values()], np.float32)
    context = mlgraph.create_context()
    graph = build(context, len(images))
    probabilities = context.compute(graph, {"images": images})["probabilities"]
    for drawn, row in zip(DIRECTIONS, probabilities, strict=True):
        print(f"{drawn} stripes look {list(DIRECTIONS)[row.argmax()]} ({row.max():.0%})")
    if context.accelerated:
        print(f"\nThe kernels on {context.adapter}:\n{profiling.table(context.kernels(graph))}")


if __name__ == "__main__":
    main()
