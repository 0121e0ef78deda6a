"""Train a small CNN on Fashion-MNIST with the tool, and score the saved file in ONNX Runtime.

Fails unless both give the same accuracy on the test set, and that is at least 90%.
"""

import argparse
import gzip
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import helper, numpy_helper

GOAL = 0.9
# A picture whose two best scores differ by a rounding error may go either way.
TIES = 2


def build_network() -> onnx.ModelProto:
    """conv32-BN-ReLU-pool, conv64-BN-ReLU-pool, fc128, fc10, with PyTorch's initial ranges."""
    rng = np.random.default_rng(0)
    nodes: list[onnx.NodeProto] = []
    weights: list[onnx.TensorProto] = []

    def add(op: str, name: str, values: dict[str, NDArray[np.float64]], **more: object) -> None:
        own = [numpy_helper.from_array(v.astype("f4"), f"{name}.{k}") for k, v in values.items()]
        inputs = [nodes[-1].output[0] if nodes else "picture", *(each.name for each in own)]
        nodes.append(helper.make_node(op, inputs, [name], name))
        nodes[-1].attribute.extend(helper.make_attribute(*entry) for entry in more.items())
        weights.extend(own)

    def draw(*shape: int) -> dict[str, NDArray[np.float64]]:
        bound = np.prod(shape[1:]) ** -0.5
        return {
            "weight": rng.uniform(-bound, bound, shape),
            "bias": rng.uniform(-bound, bound, shape[:1]),
        }

    for stage, (inputs, channels) in enumerate([(1, 32), (32, 64)], 1):
        ones, zeros = np.ones(channels), np.zeros(channels)
        norm = {"weight": ones, "bias": zeros, "running_mean": zeros, "running_var": ones}
        add("Conv", f"conv{stage}", draw(channels, inputs, 3, 3), pads=[1] * 4)
        add("BatchNormalization", f"norm{stage}", norm)
        add("Relu", f"relu{stage}", {})
        add("MaxPool", f"pool{stage}", {}, kernel_shape=[2, 2], strides=[2, 2])
    add("Flatten", "flat", {})
    add("Gemm", "fc1", draw(128, 64 * 7 * 7), transB=1)
    add("Relu", "relu3", {})
    add("Gemm", "scores", draw(10, 128), transB=1)
    graph = helper.make_graph(
        nodes,
        "fashion",
        [helper.make_tensor_value_info("picture", onnx.TensorProto.FLOAT, ["batch", 1, 28, 28])],
        [helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, ["batch", 10])],
        weights,
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def read_idx(path: Path, header_size: int) -> NDArray[np.uint8]:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder; results go to its fashion/")
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    arguments, flags = parser.parse_known_args()
    folder, data = arguments.build / "fashion", arguments.data
    folder.mkdir(exist_ok=True)
    onnx.save(build_network(), folder / "untrained.onnx")

    pictures, labels = data / "t10k-images-idx3-ubyte.gz", data / "t10k-labels-idx1-ubyte.gz"
    files = {
        "data": data / "train-images-idx3-ubyte.gz",
        "labels": data / "train-labels-idx1-ubyte.gz",
        "val-data": pictures,
        "val-labels": labels,
        "log": folder / "log.jsonl",
        "out": folder / "cnn.onnx",
    }
    command = [arguments.build / "bin" / "headrace", "train", folder / "untrained.onnx"]
    command += [f"--{name}={path}" for name, path in files.items()]
    subprocess.run([*command, "--epochs=3", "--batch=64", "--schedule=cosine", *flags], check=True)
    reported = json.loads(files["log"].read_text().splitlines()[-1])["val_accuracy"]

    session = onnxruntime.InferenceSession(files["out"])
    batches = (read_idx(pictures, 16) / np.float32(255)).reshape(-1, 100, 1, 28, 28)
    scores = np.concatenate([session.run(None, {"picture": batch})[0] for batch in batches])
    judged = np.mean(scores.argmax(1) == read_idx(labels, 8))
    print(f"test accuracy: {reported:.2%} in headrace, {judged:.2%} in ONNX Runtime")
    if judged < GOAL or round(abs(judged - reported) * len(scores)) > TIES:
        sys.exit(f"expected the same in both, and at least {GOAL:.0%}")


if __name__ == "__main__":
    main()
