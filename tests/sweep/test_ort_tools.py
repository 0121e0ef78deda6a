"""What ONNX Runtime's quantizers and graph optimizer write gives ONNX Runtime's answers."""

import numpy as np
import pytest
from ort_tools import TOOLS, outcome_of

from support import make_model, node


def convolutional(rng):
    """Has each layout of filters that the optimizer knows, and channels that it must pad."""
    filters = {"first": (24, 3, 3, 3), "depthwise": (24, 1, 3, 3), "point": (32, 24, 1, 1)}
    filters |= {"grouped": (32, 16, 3, 3), "gate": (32, 32, 1, 1), "last": (20, 64, 1, 1)}
    shapes = filters | {"bias": (24,), "dense": (20, 5), "shift": (5,)}
    weights = {
        name: rng.normal(0, np.prod(s[1:]) ** -0.5, s).astype("f4") for name, s in shapes.items()
    }
    weights["scales"] = np.float32([1, 1, 2, 2])
    nodes = [
        node("Conv", ["x", "first", "bias"], ["a"], pads=[1] * 4),
        node("Relu", ["a"], ["b"]),
        node("MaxPool", ["b"], ["c"], kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", ["c", "depthwise"], ["d"], pads=[1] * 4, group=24),
        node("LeakyRelu", ["d"], ["e"]),
        node("Conv", ["e", "point"], ["f"]),
        node("Conv", ["f", "grouped"], ["g"], pads=[1] * 4, group=2),
        node("Add", ["f", "g"], ["h"]),
        node("GlobalAveragePool", ["h"], ["i"]),
        node("Conv", ["i", "gate"], ["j"]),
        node("Sigmoid", ["j"], ["k"]),
        node("Mul", ["h", "k"], ["l"]),
        node("Add", ["l", "j"], ["m"]),
        node("Concat", ["m", "f"], ["n"], axis=1),
        node("Conv", ["n", "last"], ["o"]),
        node("Resize", ["o", "", "scales"], ["p"], mode="linear"),
        node("AveragePool", ["p"], ["features"], kernel_shape=[3, 3]),
        node("GlobalMaxPool", ["features"], ["q"]),
        node("Flatten", ["q"], ["r"]),
        node("Gemm", ["r", "dense", "shift"], ["s"]),
        node("Tanh", ["s"], ["y"]),
    ]
    feeds = {"x": rng.normal(size=(2, 3, 8, 10)).astype("f4")}
    outputs = {"features": ("f4", [2, 20, 6, 8]), "y": ("f4", [2, 5])}
    return make_model(nodes, feeds, outputs, weights, 17), feeds


def recurrent(rng):
    shapes = {"w": (2, 24, 5), "r": (2, 24, 6), "b": (2, 48), "dense": (6, 4)}
    weights = {name: rng.normal(0, 0.4, shape).astype("f4") for name, shape in shapes.items()}
    nodes = [
        node("LSTM", ["x", "w", "r", "b"], ["states"], hidden_size=6, direction="bidirectional"),
        node("MatMul", ["states", "dense"], ["y"]),
    ]
    feeds = {"x": rng.normal(size=(4, 3, 5)).astype("f4")}
    return make_model(nodes, feeds, {"y": ("f4", [4, 2, 3, 4])}, weights, 17), feeds


@pytest.mark.parametrize(
    ("build", "name"),
    [(convolutional, name) for name in TOOLS]
    + [(recurrent, name) for name in TOOLS if "dynamic" in name],
)
def test_files_of_its_tools(build, name, tmp_path):
    model, feeds = build(np.random.default_rng(0))
    (tmp_path / "source.onnx").write_bytes(model)
    outcome, detail = outcome_of(*TOOLS[name], tmp_path / "source.onnx", tmp_path / "m.onnx", feeds)
    if outcome == "skipped: ONNX Runtime fails":
        pytest.skip(f"ONNX Runtime fails: {detail}")
    assert outcome == "agrees", detail
