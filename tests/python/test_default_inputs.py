"""Initializers that a file also lists as inputs may be fed."""

import numpy as np
import onnx
import pytest

import headrace
from support import assert_close, make_model, node
from tool_support import Tool

X = np.arange(12, dtype=np.float32).reshape(3, 4)
STORED = {"w": np.eye(4, dtype=np.float32), "k": np.float32([2]), "shape": np.int64([2, 6])}


def with_defaults(ir_version=10):
    nodes = [
        node("MatMul", ["x", "w"], ["product"]),
        node("Neg", ["k"], ["folded"]),
        node("Mul", ["product", "folded"], ["scaled"]),
        node("Reshape", ["scaled", "shape"], ["y"]),
    ]
    model = onnx.load_from_string(make_model(nodes, STORED | {"x": X}, ["y"], STORED))
    model.ir_version = ir_version
    return model


def expected(x, w, k, shape):
    return (x @ w * -k).reshape(shape)


def test_any_of_them_may_be_fed_in_any_run(tmp_path):
    onnx.save(with_defaults(), tmp_path / "model.onnx")
    model = headrace.load(tmp_path / "model.onnx")
    (tmp_path / "model.onnx").unlink()
    others = {"w": X.T @ X, "k": np.float32([5]), "shape": np.int64([12, 1])}
    for names in [], ["k"], ["shape", "w"], [], list(others), ["k"]:
        feeds = {"x": X} | {name: others[name] for name in names}
        assert_close(model.run(feeds)["y"], expected(**STORED | feeds))
    assert [port.name for port in model.inputs] == ["x"]


def test_the_tool_feeds_them_by_name_or_from_an_archive(tool, tmp_path):
    onnx.save(with_defaults(), tmp_path / "model.onnx")
    np.savez(tmp_path / "in.npz", x=X, w=X.T @ X)
    np.save(tmp_path / "shape.npy", np.int64([12, 1]))
    words = "-i", "in.npz", "-i", "shape=shape.npy", "--fill", "k=5"
    got = Tool(tool, tmp_path).outputs("model.onnx", *words)["y"]
    assert_close(got, expected(X, X.T @ X, np.float32([5]), (12, 1)))


def test_they_are_constants_unless_fed():
    model = headrace.load(with_defaults())

    def operators(feeds):
        return {entry["op"] for step in model.plan(feeds)["steps"] for entry in step["nodes"]}

    assert "Neg" not in operators({"x": X}) | operators({"x": X, "w": STORED["w"]})
    assert "Neg" in operators({"x": X, "k": STORED["k"]})


def test_they_are_checked_like_other_inputs():
    with pytest.raises(headrace.Error, match=r"input 'k' is f32\[2\]"):
        headrace.load(with_defaults()).run({"x": X, "k": np.float32([1, 2])})


def test_old_files_had_to_list_every_initializer():
    with pytest.raises(headrace.Error, match="'k'"):
        headrace.load(with_defaults(3)).run({"x": X, "k": STORED["k"]})
