"""The importers keep dropout, which training needs, and inference does not run it."""

import numpy as np
import onnx
import pytest

import headrace
import mxnet_support
import paddle_support
from support import make_op

X = {"x": np.ones(3, np.float32)}


def saved_ratios(model, folder):
    model.save(folder / "saved.onnx")
    graph = onnx.load(folder / "saved.onnx").graph
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    return [constants[node.input[1]] for node in graph.node if node.op_type == "Dropout"]


@pytest.mark.parametrize(
    ("source", "ratios"),
    [
        (make_op("Dropout", X), [0.5]),
        (make_op("Dropout", X, opset=10, ratio=0.25), [0.25]),
        (make_op("Dropout", X, {"ratio": np.float32(0.25)}), [0.25]),
        (make_op("Dropout", X, {"ratio": np.float32(0)}), []),
    ],
    ids=["default", "attribute", "input", "zero"],
)
def test_onnx(source, ratios, tmp_path):
    model = headrace.load(source)
    assert saved_ratios(model, tmp_path) == ratios
    assert "Dropout" not in str(model.plan(X)["steps"])
    np.testing.assert_array_equal(model.run(X)["y0"], X["x"])


@pytest.mark.parametrize("name", ["paddle2-dropout", "paddle3-dropout"])
def test_paddle(name, tmp_path):
    ratios = saved_ratios(headrace.load(paddle_support.CASES / name), tmp_path)
    assert ratios
    assert all(0 < ratio < 1 for ratio in ratios)


def test_mxnet():
    model = headrace.load(mxnet_support.CASES / "Dropout-0", passes=False)
    steps = model.plan(mxnet_support.recorded("Dropout-0", "in"))["steps"]
    assert "Dropout" in [node["op"] for step in steps for node in step["nodes"]]
