"""Name what photos show, with a ResNet-18 written with the builder and trained on ImageNet.

    pip install pillow huggingface_hub safetensors
    python examples/classify_photo.py photo.jpg ...

The first run downloads the weights (47 MB) from the Hugging Face Hub.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

import mlgraph
from mlgraph import images

WEIGHTS = ("timm/resnet18.a1_in1k", "model.safetensors")
LABELS = ("microsoft/resnet-50", "config.json")  # ImageNet's classes, in the same order
SIZE = (224, 224)


def resnet18(context, weights):
    builder = mlgraph.MLGraphBuilder(context)

    def constant(name):
        return builder.constant(weights[name])

    def convolve(x, name, norm, stride):
        kernel = constant(f"{name}.weight")
        x = builder.conv2d(x, kernel, padding=[kernel.shape[-1] // 2] * 4, strides=[stride, stride], label=name)
        mean, variance, scale, bias = (
            constant(f"{norm}.{x}") for x in ("running_mean", "running_var", "weight", "bias")
        )
        return builder.batch_normalization(x, mean, variance, scale=scale, bias=bias)

    def block(x, name, stride):
        y = builder.relu(convolve(x, f"{name}.conv1", f"{name}.bn1", stride))
        y = convolve(y, f"{name}.conv2", f"{name}.bn2", 1)
        shortcut = x if stride == 1 else convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return builder.relu(y + shortcut)

    x = builder.input("image", data_type="float32", shape=[1, 3, *SIZE])
    x = builder.relu(convolve(x, "conv1", "bn1", 2))
    x = builder.max_pool2d(x, window_dimensions=[3, 3], padding=[1, 1, 1, 1], strides=[2, 2])
    for layer, stride in enumerate((1, 2, 2, 2), 1):
        x = block(block(x, f"layer{layer}.0", stride), f"layer{layer}.1", 1)
    features = builder.reduce_mean(x, axes=[2, 3])
    logits = builder.gemm(features, constant("fc.weight"), c=constant("fc.bias"), b_transpose=True)
    return builder.build({"probabilities": builder.softmax(logits, 1)})


def main():
    parser = argparse.ArgumentParser(description="Name what photos show.")
    parser.add_argument("photos", nargs="+", type=Path)
    paths = parser.parse_args().photos
    try:
        photos = [images.to_tensor(x, size=SIZE, mean=images.IMAGENET_MEAN, std=images.IMAGENET_STD) for x in paths]
    except (OSError, ValueError) as error:
        parser.error(str(error))

    labels = json.loads(Path(hf_hub_download(*LABELS)).read_bytes())["id2label"]
    context = mlgraph.create_context()
    graph = resnet18(context, load_file(hf_hub_download(*WEIGHTS)))
    for path, photo in zip(paths, photos, strict=True):
        (probabilities,) = context.compute(graph, {"image": photo})["probabilities"]
        print(path.name)
        for index in np.argsort(-probabilities)[:3]:
            print(f"  {probabilities[index]:6.1%}  {labels[str(index)]}")


if __name__ == "__main__":
    main()
