"""NaN and denormals through the fast kernels. NumPy and ONNX Runtime judge."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto

import headrace
from support import make_model, node
from windows import normal

LAYOUTS = ["channels_last", "nChw8c", "nChw16c"]
TYPES = {"f32": TensorProto.FLOAT, "bf16": TensorProto.BFLOAT16}
CONSTANTS = {"low": np.float32(-0.5), "high": np.float32(1)}


def softmax(x, axis):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


# From t, and z where there are two operands.
FUNCTIONS = {
    "Relu": ([], {}, lambda t, z: np.maximum(t, 0)),
    "LeakyRelu": ([], {"alpha": 0.0}, lambda t, z: np.maximum(t, 0)),
    "Clip": (["low", "high"], {}, lambda t, z: np.clip(t, -0.5, 1)),
    "HardSigmoid": ([], {}, lambda t, z: np.clip(0.2 * t + 0.5, 0, 1)),
    "HardSwish": ([], {}, lambda t, z: t * np.clip(t / 6 + 0.5, 0, 1)),
    "Sigmoid": ([], {}, lambda t, z: sigmoid(t)),
    "Tanh": ([], {}, lambda t, z: np.tanh(t)),
    "Elu": ([], {}, lambda t, z: np.where(t < 0, np.expm1(t), t)),
    "Mish": ([], {}, lambda t, z: t * np.tanh(np.log1p(np.exp(t)))),
    "Exp": ([], {}, lambda t, z: np.exp(t)),
    "Max": (["z"], {}, np.maximum),
    "Min": (["z"], {}, np.minimum),
    "Softmax": ([], {"axis": 1}, lambda t, z: softmax(t, 1)),
    "LogSoftmax": ([], {"axis": 3}, lambda t, z: np.log(softmax(t, 3))),
    "GlobalMaxPool": ([], {}, lambda t, z: t.max((2, 3), keepdims=True)),
    "MaxPool": (
        [],
        {"kernel_shape": [2, 2], "strides": [2, 2]},
        lambda t, z: t.reshape(2, -1, 3, 2, 4, 2).max((3, 5)),
    ),
}


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("op", FUNCTIONS)
def test_nan_comes_out_where_it_should_and_nowhere_else(rng, op, dtype):
    """Alone, and after a convolution that may take the operator into its step."""
    operands, attributes, function = FUNCTIONS[op]
    feeds = {name: np.round(16 * normal(rng, 2, 19, 6, 8)) / 16 for name in "xz"}
    for x in feeds.values():
        x.flat[rng.choice(x.size, 12)] = [np.nan, -np.nan] * 6
    constants = CONSTANTS | {"w": np.ones((19, 1, 1, 1), np.float32)}
    casts = [node("Cast", [n], [f"{n}_"], to=TYPES[dtype]) for n in (*feeds, *constants)]
    expected = function(feeds["x"], feeds["z"])
    for source, layout in [("x_", LAYOUTS[0]), *(("t", layout) for layout in LAYOUTS)]:
        nodes = [
            *casts,
            node("Conv", ["x_", "w_"], ["t"], group=19),
            node(op, [source, *(f"{name}_" for name in operands)], ["r"], **attributes),
            node("Cast", ["r"], ["y"], to=TensorProto.FLOAT),
        ]
        model = make_model(nodes, feeds, ["y"], constants, opset=22)
        for kernels in ("all", "onednn"):
            y = headrace.load(model, kernels=kernels, layout=layout, threads=1).run(feeds)["y"]
            np.testing.assert_allclose(y, expected, 1e-4 if dtype == "f32" else 1e-2, atol=1e-6)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
def test_infinity_spoils_a_whole_line_of_a_softmax(op):
    x = np.array([[1, np.inf, 2], [-np.inf] * 3, [-np.inf, 0, 0]], np.float32)
    model = headrace.load(make_model([node(op, ["x"], ["y"])], {"x": x}, ["y"]), kernels="onednn")
    y = model.run(x)["y"]
    assert np.isnan(y[:2]).all()
    np.testing.assert_allclose(y[2] if op == "Softmax" else np.exp(y[2]), [0, 0.5, 0.5], 1e-5)


def test_nan_survives_a_matrix_multiplication_and_its_relu():
    x, w = np.float32([[np.nan] * 8, [-1] * 8, [1] * 8]), np.ones((8, 4), np.float32)
    nodes = [node("Gemm", ["x", "w"], ["t"], alpha=0.5), node("Relu", ["t"], ["y"])]
    for kernels in ("all", "onednn"):
        y = headrace.load(make_model(nodes, {"x": x}, ["y"], {"w": w}), kernels=kernels).run(x)["y"]
        np.testing.assert_array_equal(y[:, 0], [np.nan, 0, 4])


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("source", ["x_", "t"])
def test_gelu_leaves_the_largest_numbers_as_they_are(source, dtype):
    x = np.float32([np.inf, 1.5 * 2.0**127, -(2.0**127), np.nan, 1, -1] * 4)[:, None]
    nodes = [
        *(node("Cast", [name], [f"{name}_"], to=TYPES[dtype]) for name in "xw"),
        node("MatMul", ["x_", "w_"], ["t"]),
        node("Gelu", [source], ["r"]),
        node("Cast", ["r"], ["y"], to=TensorProto.FLOAT),
    ]
    model = make_model(nodes, {"x": x}, ["y"], {"w": np.ones((1, 16), np.float32)}, opset=22)
    expected = [np.inf, 1.5 * 2.0**127, 0, np.nan, 0.841345, -0.158655] * 4
    for kernels in ("all", "onednn"):
        y = headrace.load(model, kernels=kernels, threads=1).run(x)["y"]
        np.testing.assert_allclose(y[:, -1], expected, 1e-4 if dtype == "f32" else 1e-2, 1e-30)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kernels", ["all", "onednn"])
@pytest.mark.parametrize("special", [-np.inf, np.nan])
def test_a_max_pool_passes_on_the_gradient_of_every_window(rng, special, kernels, layout):
    x, dy = normal(rng, 2, 19, 6, 6), normal(rng, 2, 19, 3, 3)
    if np.isnan(special):
        x[:, ::2, 3, 2] = special
    else:
        x[:, ::2, :4, :4] = special
    expected = np.zeros_like(x)
    for n, c, i, j in np.ndindex(dy.shape):
        window = n, c, slice(max(2 * i - 1, 0), 2 * i + 2), slice(max(2 * j - 1, 0), 2 * j + 2)
        expected[window].flat[x[window].argmax()] += dy[n, c, i, j]
    shape = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    pool = headrace.Operator("MaxPool", options={"kernels": kernels, "threads": 1}, **shape)
    _, saved = pool.forward(headrace.Tensor(x).convert(layout=layout))
    (dx,) = pool.backward(saved, dy)
    np.testing.assert_allclose(dx.numpy(), expected, atol=1e-6)


GUARDS = {
    "sum": [node("Add", ["t", "tiny"], ["y"])],
    "log": [node("Add", ["t", "tiny"], ["s"]), node("Log", ["s"], ["y"])],
    "clamp": [node("Max", ["t", "tiny"], ["s"]), node("Log", ["s"], ["y"])],
    "quotient": [node("Add", ["t", "tiny"], ["s"]), node("Div", ["t", "s"], ["y"])],
    "fed": [node("Add", ["t", "fed"], ["s"]), node("Sqrt", ["s"], ["y"])],
    "folded": [node("Log", ["tiny"], ["s"]), node("Add", ["t", "s"], ["y"])],
    "comparison": [node("Mul", ["t", "fed"], ["s"]), node("Sign", ["s"], ["y"])],
    "cast": [node("Mul", ["t", "fed"], ["s"]), node("Cast", ["s"], ["y"], to=TensorProto.BOOL)],
}


@pytest.mark.parametrize("kernels", ["all", "onednn"])
@pytest.mark.parametrize("first", ["Identity", "MatMul", "Conv"])
@pytest.mark.parametrize("guard", GUARDS)
def test_a_denormal_guard_counts(rng, guard, first, kernels):
    """On enough elements for the workers to get some."""
    feeds = {"x": np.float32(rng.random((1, 16, 256, 16)) < 0.5), "fed": np.float32([1e-40])}
    eye = np.eye(16, dtype=np.float32)
    constants = {"tiny": np.float32(1e-42), "w": eye[..., None, None] if first == "Conv" else eye}
    nodes = [node(first, ["x", "w"][: 1 if first == "Identity" else 2], ["t"]), *GUARDS[guard]]
    source = make_model(nodes, feeds, ["y"], constants)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    (expected,) = onnxruntime.InferenceSession(source, options).run(None, feeds)
    y = headrace.load(source, kernels=kernels, threads=3).run(feeds)["y"]
    np.testing.assert_allclose(np.float64(y), np.float64(expected), rtol=1e-5)


def test_eager_calls_keep_denormals():
    x = np.float32([1e-45, 1e-40, 1])
    root = headrace.Operator("Sqrt")(x).numpy()
    np.testing.assert_allclose(root, np.sqrt(np.float64(x)), rtol=1e-6)
    np.testing.assert_array_equal(headrace.Operator("Add")(x, x).numpy(), x + x)


@pytest.mark.parametrize("kernels", ["all", "onednn"])
def test_denormal_weights_of_an_ordinary_layer_are_flushed(kernels):
    """That is what keeps such a layer fast."""
    x, w = np.ones((4, 16), np.float32), np.full((16, 16), 1e-42, np.float32)
    w[:, 0] = 1
    nodes = [node("MatMul", ["x", "w"], ["t"]), node("Relu", ["t"], ["y"])]
    y = headrace.load(make_model(nodes, {"x": x}, ["y"], {"w": w}), kernels=kernels).run(x)["y"]
    np.testing.assert_array_equal(y[0], [16] + [0] * 15)
