"""Any thread count gives the right answer, and the same bits whichever worker takes a task."""

import numpy as np
import pytest

import headrace
from agreement import Judge
from real_models import SAMPLES
from support import assert_agrees, make_model, node, shared_model
from windows import normal


def convolutional(rng):
    shapes = {"a": (32, 3, 3, 3), "b": (32, 32, 3, 3), "c": (96, 32, 1, 1), "d": (96, 1, 3, 3)}
    shapes |= {"e": (32, 96, 1, 1), "f": (32, 16, 2, 2)}
    weights = {
        name: normal(rng, *s) / np.float32(np.prod(s[1:])) ** 0.5 for name, s in shapes.items()
    }
    nodes = [
        node("Conv", ["x", "a"], ["t0"], pads=[1] * 4),
        node("MaxPool", ["t0"], ["t1"], kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", ["t1", "b"], ["t2"], pads=[1] * 4),
        node("Conv", ["t2", "c"], ["t3"]),
        node("Relu", ["t3"], ["t4"]),
        node("Conv", ["t4", "d"], ["t5"], pads=[1] * 4, group=96),
        node("Relu", ["t5"], ["t6"]),
        node("Conv", ["t6", "e"], ["t7"]),
        node("Add", ["t7", "t2"], ["t8"]),
        node("ConvTranspose", ["t8", "f"], ["y"], strides=[2, 2]),
    ]
    feeds = {"x": normal(rng, 1, 3, 118, 90)}
    return make_model(nodes, feeds, ["y"], weights), feeds


def transformer(rng):
    weights = {name: normal(rng, 192, 192) / 14 for name in "qkvo"}
    weights |= {"heads": np.array([1, -1, 6, 32]), "rows": np.array([1, -1, 192])}
    weights |= {"scale": normal(rng, 192)}
    nodes = [node("LayerNormalization", ["x", "scale"], ["n"])]
    for name, order in ("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3]):
        nodes += [
            node("MatMul", ["n", name], [f"{name}1"]),
            node("Reshape", [f"{name}1", "heads"], [f"{name}2"]),
            node("Transpose", [f"{name}2"], [f"{name}3"], perm=order),
        ]
    nodes += [
        node("MatMul", ["q3", "k3"], ["s"]),
        node("Softmax", ["s"], ["p"]),
        node("MatMul", ["p", "v3"], ["a"]),
        node("Transpose", ["a"], ["b"], perm=[0, 2, 1, 3]),
        node("Reshape", ["b", "rows"], ["c"]),
        node("MatMul", ["c", "o"], ["d"]),
        node("Gelu", ["d"], ["y"]),
    ]
    feeds = {"x": normal(rng, 1, 203, 192)}
    return make_model(nodes, feeds, ["y"], weights), feeds


def check(source, feeds, threads, **options):
    """Sleeping workers come late, so the caller takes over parts that spinning ones do."""
    models = [headrace.load(source, threads, wait=wait, **options) for wait in ("spin", "sleep")]
    first, *others = [model.run(feeds) for model in models * 2]
    assert_agrees(Judge(source), feeds, first)
    for outputs in others:
        for name, y in outputs.items():
            np.testing.assert_array_equal(y, first[name])


@pytest.mark.parametrize("threads", [1, 3, 16, 64])
@pytest.mark.parametrize("kernels", ["all", "onednn"])
@pytest.mark.parametrize("network", [convolutional, transformer])
def test_small_networks(rng, network, kernels, threads):
    check(*network(rng), threads, kernels=kernels)


@pytest.mark.parametrize("name", ["ppocr_det", "ppocr_rec", "yunet_dynamic", "silero_vad"])
def test_trained_models_at_16_threads(name):
    shared_model("images")
    check(shared_model(f"onnx/{name}/model.onnx"), SAMPLES[name]()[0], 16)
