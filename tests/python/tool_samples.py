"""Small models and data for the tool's train and quantize commands."""

import json
import time

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tool_support import port

node = helper.make_node
PLAIN_SGD = ["--optimizer", "sgd", "--momentum", "0", "--lr", "0.1"]
FILES = ["--data", "x.npy", "--labels", "y.npy"]


def parameters(**shapes):
    rng = np.random.default_rng(1)
    return [
        numpy_helper.from_array(rng.uniform(-0.3, 0.3, shape).astype("f4"), name)
        for name, shape in shapes.items()
    ]


def linear(cli, shape=(4,), classes=3, batch="batch"):
    """scores = flatten(x) @ w + b"""
    return cli.model(
        [node("Flatten", ["x"], ["flat"]), node("Gemm", ["flat", "w", "b"], ["scores"], "fc")],
        [port("x", "f4", [batch, *shape])],
        [port("scores", "f4", [batch, classes])],
        initializer=parameters(w=(np.prod(shape), classes), b=classes),
    )


def small_cnn(cli, side=8):
    """With batch norm and dropout, so that all kinds of state matter."""
    fixed = {"var": np.ones(8, "f4"), "ratio": np.float32(0.2)}
    return cli.model(
        [
            node("Conv", ["x", "k"], ["conv"], "conv", pads=[1] * 4),
            node("BatchNormalization", ["conv", "gain", "shift", "mean", "var"], ["norm"]),
            node("Relu", ["norm"], ["relu"]),
            node("GlobalAveragePool", ["relu"], ["pool"]),
            node("Flatten", ["pool"], ["flat"]),
            node("Dropout", ["flat", "ratio"], ["kept"]),
            node("Gemm", ["kept", "w", "b"], ["scores"], "fc"),
        ],
        [port("x", "f4", ["batch", 3, side, side])],
        [port("scores", "f4", ["batch", 3])],
        initializer=parameters(k=(8, 3, 3, 3), gain=8, shift=8, mean=8, w=(8, 3), b=3)
        + [numpy_helper.from_array(np.asarray(value), name) for name, value in fixed.items()],
    )


def samples(cli, count, shape=(4,)):
    """Saves x.npy and y.npy, and returns both."""
    rng = np.random.default_rng(2)
    x, y = rng.normal(size=(count, *shape)).astype("f4"), rng.integers(0, 3, count)
    cli.array("x.npy", x)
    cli.array("y.npy", y)
    return x, y


def weights(cli, name="out.onnx"):
    model = onnx.load(cli.folder / name)
    return {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}


def assert_same_weights(actual, expected, tolerance=1e-5):
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, rtol=0, atol=tolerance, err_msg=name)


def records(cli, event, name="log.jsonl"):
    lines = (cli.folder / name).read_text().splitlines()
    return [record for record in map(json.loads, lines) if record["event"] == event]


def wait_for_steps(process, log, count):
    while not log.exists() or log.read_bytes().count(b"\n") < count:
        assert process.poll() is None, process.communicate()
        time.sleep(0.001)
