"""Our own kernels for matrices, rows and elements, on seeded random problems."""

import numpy as np
import pytest

import headrace
from simd_support import (
    judge,
    judge_with_epilogue,
    normal,
    running_steps,
)
from support import make_model, node


@pytest.mark.parametrize("seed", range(30))
def test_matrix_products(seed):
    rng = np.random.default_rng(seed)
    rows, depth, columns = (int(rng.choice([1, 2, 7, 13, 33, 300, 650])) for _ in range(3))
    batches = [([], []), ([2], []), ([2, 3], [3]), ([2, 1], [1, 2])][seed % 4]
    feeds, constants = {"a": normal(rng, *batches[0], rows, depth)}, {}
    b = normal(rng, *batches[1], depth, columns) / np.float32(np.sqrt(depth))
    first = node("MatMul", ["a", "b"], ["t0"])
    if seed % 8 == 0:
        b, constants["c"] = b.T.copy(), normal(rng, columns)
        first = node("Gemm", ["a", "b", "c"], ["t0"], transB=1)
    (constants if rng.random() < 0.6 else feeds)["b"] = b
    judge_with_epilogue(rng, first, feeds, constants, "simd_matmul", channel_axis=-1)


@pytest.mark.parametrize("columns", [12, 24, 48])
@pytest.mark.parametrize(("rows", "depth"), [(13, 8), (7, 5)])
def test_products_that_end_in_three_vectors(rng, columns, rows, depth):
    feeds, constants = {"a": normal(rng, rows, depth)}, {"b": normal(rng, depth, columns)}
    judge([node("MatMul", ["a", "b"], ["y"])], feeds, constants, "simd_matmul")


@pytest.mark.parametrize(("queries", "keys", "size"), [(1, 9, 8), (5, 5, 3), (101, 70, 20)])
@pytest.mark.parametrize("is_guarded", [False, True])
def test_attention_is_one_step_without_reorders(rng, queries, keys, size, is_guarded):
    feeds = {
        name: normal(rng, 2, n, 3, size)
        for name, n in zip("qkv", (queries, keys, keys), strict=True)
    }
    feeds["mask"] = np.where(rng.random((2, 1, queries, keys)) < 0.3, -np.inf, 0).astype(np.float32)
    feeds["mask"][..., 0] = 0
    if is_guarded:
        feeds["mask"][0, 0, 0] = -np.inf
    guard = [node("IsNaN", ["p"], ["lost"]), node("Where", ["lost", "zero", "p"], ["kept"])]
    nodes = [
        node("Transpose", ["q"], ["qt"], perm=[0, 2, 1, 3]),
        node("Transpose", ["k"], ["kt"], perm=[0, 2, 3, 1]),
        node("Transpose", ["v"], ["vt"], perm=[0, 2, 1, 3]),
        node("Mul", ["qt", "scale"], ["qs"]),
        node("MatMul", ["qs", "kt"], ["scores"]),
        node("Add", ["scores", "mask"], ["masked"]),
        node("Softmax", ["masked"], ["p"]),
        *(guard if is_guarded else []),
        node("MatMul", ["kept" if is_guarded else "p", "vt"], ["mixed"]),
        node("Transpose", ["mixed"], ["y"], perm=[0, 2, 1, 3]),
    ]
    constants = {"scale": np.float32(0.3), "zero": np.float32(0)}
    judge(nodes, feeds, constants, "simd_attention")
    assert headrace.load(make_model(nodes, feeds, ["y"], constants)).plan(feeds)["reorders"] == 0


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("scales", [(2, 2), (0.6, 1), (1, 3.5)])
def test_resize(rng, mode, scales):
    first = node("Resize", ["x", "", "scales"], ["t0"], mode=mode)
    feeds, constants = {"x": normal(rng, 2, 11, 9, 7)}, {"scales": np.float32([1, 1, *scales])}
    judge_with_epilogue(rng, first, feeds, constants, "simd_resize")


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(("size", "scales"), [((700,), (2.5,)), ((3, 4, 5), (2, 0.6, 3))])
def test_resize_along_one_or_three_axes(rng, mode, size, scales):
    first = node("Resize", ["x", "", "scales"], ["t0"], mode=mode)
    feeds, constants = {"x": normal(rng, 2, 21, *size)}, {"scales": np.float32([1, 1, *scales])}
    judge_with_epilogue(rng, first, feeds, constants, "simd_resize")


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(3, 3, 3), (4, 4, 1), (1, 70, 1), (2, 33, 90), (9, 40, 1), (1, 5, 300)],
)
@pytest.mark.parametrize("batches", [([50], [50]), ([3, 1], [1, 7])])
def test_batches_of_small_matrices(rng, rows, depth, columns, batches):
    feeds = {
        "a": normal(rng, *batches[0], rows, depth),
        "b": normal(rng, *batches[1], depth, columns),
    }
    judge_with_epilogue(rng, node("MatMul", ["a", "b"], ["t0"]), feeds, {}, "simd_matmul", -1)


def test_recurrent_weights_that_overflow_the_cache(rng):
    constants = {"w": normal(rng, 1, 2400, 5), "r": normal(rng, 1, 2400, 600) / 25}
    constants["b"] = normal(rng, 1, 4800)
    only = node("LSTM", ["x", *constants], ["y"], hidden_size=600)
    judge([only], {"x": normal(rng, 4, 1, 5)}, constants, "simd_recurrent")


def test_a_resize_takes_a_bias_and_a_clamp(rng):
    nodes = [node("Resize", ["x", "", "scales"], ["large"], mode="linear")]
    nodes += [node("Add", ["large", "bias"], ["shifted"]), node("Relu", ["shifted"], ["y"])]
    constants = {"scales": np.float32([1, 1, 2, 2]), "bias": normal(rng, 11, 1, 1)}
    judge(nodes, {"x": normal(rng, 2, 11, 5, 4)}, constants, "simd_resize")


FUNCTIONS = ["Exp", "Log", "Sigmoid", "Tanh", "Erf", "Sin", "Cos", "Round", "Abs"]
FUNCTIONS += ["Atan", "Asin", "Acos", "Floor", "Ceil", "Sign"]
ACTIVATIONS = ["Relu", "Gelu", "Mish", "Elu", "HardSwish", "Softplus"]
ACTIVATIONS += ["Selu", "Celu", "Softsign", "ThresholdedRelu"]


@pytest.mark.parametrize("op", FUNCTIONS + ACTIVATIONS)
def test_activations_keep_their_digits_and_nan(op):
    """Judged element by element, against the plain kernel in f64."""
    sizes = np.concatenate(
        [np.geomspace(1e-20, 80, 2000), np.arange(0, 9, 0.5), [999, 8000, 1e4, 1e30]]
    )
    x = np.concatenate([sizes, -sizes, [np.nan]]).astype(np.float32)

    def run(values, kernels):
        source = make_model([node(op, ["x"], ["y"])], {"x": values}, ["y"])
        return headrace.load(source, kernels=kernels).run({"x": values})["y"]

    slack = {"Gelu": 5e-7, "HardSwish": 5e-7, "Sin": 1e-10, "Cos": 1e-10}.get(op, 1e-33)
    np.testing.assert_allclose(run(x, "simd"), run(x.astype(np.float64), "plain"), 3e-6, slack)


@pytest.mark.parametrize("length", [1, 7, 16, 45, 1000])
def test_softmax_and_layer_norm(rng, length):
    feeds = {"x": normal(rng, 3, length, 5) * 10 - 300}
    judge([node("Softmax", ["x"], ["y"], axis=1)], feeds, {}, "simd_softmax")
    for op, shape in [
        ("Softmax", (2, length, 37)),
        ("LogSoftmax", (2, length, 300)),
        ("LogSoftmax", (37, length)),
    ]:
        judge([node(op, ["x"], ["y"], axis=1)], {"x": normal(rng, *shape) * 10}, {}, "simd_softmax")
    constants = {"scale": normal(rng, length), "bias": normal(rng, length)}
    only = node("LayerNormalization", ["x", *constants], ["y"])
    judge([only], {"x": normal(rng, 3, 7, length) + 3}, constants, "simd_layer_norm")


@pytest.mark.parametrize("op", ["LSTM", "GRU"])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("has_lengths", [False, True])
def test_recurrent_layers(rng, op, direction, has_lengths):
    ways, hidden, states = 1 + (direction == "bidirectional"), 19, ["h", "c"][: 1 + (op == "LSTM")]
    width = hidden * (2 + len(states))
    constants = {"w": normal(rng, ways, width, 11) / 3, "r": normal(rng, ways, width, hidden) / 4}
    constants["b"] = normal(rng, ways, 2 * width)
    feeds = {"x": normal(rng, 6, 3, 11)} | {name: normal(rng, ways, 3, hidden) for name in states}
    if has_lengths:
        feeds["lengths"] = np.int32([6, 1, 4])
    inputs = ["x", "w", "r", "b", "lengths" if has_lengths else "", *states]
    outputs = ["y", *(f"last_{name}" for name in states)]
    attributes = {"linear_before_reset": 1} if op == "GRU" else {}
    only = node(op, inputs, outputs, hidden_size=hidden, direction=direction, **attributes)
    judge([only], feeds, constants, "simd_recurrent", outputs)


@pytest.mark.parametrize(
    ("op", "attributes", "has_peepholes"),
    [
        ("RNN", {}, False),
        ("RNN", {"activations": ["Relu", "Tanh"]}, False),
        ("GRU", {}, False),
        ("GRU", {"activations": ["HardSigmoid", "Tanh"] * 2, "clip": 0.7}, False),
        ("LSTM", {}, True),
        ("LSTM", {"input_forget": 1}, False),
        ("LSTM", {"activations": ["HardSigmoid", "Tanh", "Relu"] * 2}, True),
    ],
)
@pytest.mark.parametrize(("hidden", "batch"), [(19, 9), (400, 2)])
def test_recurrent_variants(rng, op, attributes, has_peepholes, hidden, batch):
    """The larger layer shares each step out over the threads, and the smaller its sequences."""
    width = hidden * {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    constants = {"w": normal(rng, 2, width, 5) / 3, "r": normal(rng, 2, width, hidden) / hidden}
    constants["b"] = normal(rng, 2, 2 * width) / 2
    inputs = ["x", "w", "r", "b"]
    if has_peepholes:
        constants["p"] = normal(rng, 2, 3 * hidden)
        inputs += ["", "", "", "p"]
    if "HardSigmoid" in attributes.get("activations", []):
        attributes = attributes | {"activation_alpha": [0.2] * 2, "activation_beta": [0.5] * 2}
    only = node(op, inputs, ["y", "h"], hidden_size=hidden, direction="bidirectional", **attributes)
    judge([only], {"x": normal(rng, 4, batch, 5)}, constants, "simd_recurrent", ("y", "h"))


@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMean"])
@pytest.mark.parametrize("axes", [[0], [1], [2, 3], [3], [1, 2, 3]])
@pytest.mark.parametrize("order", [[0, 1, 2, 3], [0, 3, 1, 2], [2, 1, 3, 0]])
def test_reductions_in_any_layout(rng, op, axes, order):
    nodes = [
        node("Transpose", ["x"], ["t"], perm=order),
        node(op, ["t", "axes"], ["y"], keepdims=int(rng.integers(2))),
    ]
    judge(nodes, {"x": normal(rng, 2, 9, 13, 75) + 1}, {"axes": np.int64(axes)}, "simd_reduce")


@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMin", "ReduceSumSquare"])
@pytest.mark.parametrize("shape", [(37, 3, 1), (5, 300, 1), (2, 5000, 1), (3, 70, 85), (1, 900, 3)])
def test_extremes_and_squares_keep_nan(rng, op, shape):
    x = normal(rng, *shape)
    x[0, shape[1] // 2, 0] = x[-1, -1, -1] = np.nan
    source = make_model([node(op, ["x", "axes"], ["y"])], {"x": x}, ["y"], {"axes": np.int64([1])})
    function = {"ReduceMax": np.max, "ReduceMin": np.min}.get(op, np.sum)
    terms = x.astype(np.float64) ** (2 if function is np.sum else 1)
    for threads in 1, 16:
        model = headrace.load(source, threads=threads)
        np.testing.assert_allclose(
            model.run({"x": x})["y"], function(terms, 1, keepdims=True), 2e-6
        )
        assert [step["kernel"] for step in running_steps(model, {"x": x})] == ["simd_reduce"]


@pytest.mark.parametrize("groups", [1, 4, 12, 36])
@pytest.mark.parametrize("size", [(15, 11), (4100,)])
def test_group_norm(rng, groups, size):
    constants = {"scale": normal(rng, 36), "bias": normal(rng, 36)}
    first = node("GroupNormalization", ["x", *constants], ["t0"], num_groups=groups)
    if groups == 36:
        first = node("InstanceNormalization", ["x", *constants], ["t0"])
    feeds = {"x": normal(rng, 2, 36, *size) + 5}
    judge_with_epilogue(rng, first, feeds, constants, "simd_group_norm")
    turned = node("Transpose", ["last"], ["x"], perm=[0, len(size) + 1, *range(1, len(size) + 1)])
    feeds = {"last": np.moveaxis(feeds["x"], 1, -1).copy()}
    judge([turned, first, node("Tanh", ["t0"], ["y"])], feeds, constants, "simd_group_norm")


@pytest.mark.parametrize("mask_shape", [(2, 1, 1, 70), (1, 1, 50, 70), (2, 3, 50, 1)])
def test_attention_masked_by_where_is_one_step(rng, mask_shape):
    feeds = {
        "q": normal(rng, 2, 3, 50, 8),
        "k": normal(rng, 2, 3, 8, 70),
        "v": normal(rng, 2, 3, 70, 9),
    }
    feeds["keep"] = rng.random(mask_shape) < 0.7
    nodes = [node("MatMul", ["q", "k"], ["s"]), node("Where", ["keep", "s", "low"], ["t"])]
    nodes += [node("Softmax", ["t"], ["p"]), node("MatMul", ["p", "v"], ["y"])]
    judge(nodes, feeds, {"low": np.float32(-1e4)}, "simd_attention")


@pytest.mark.parametrize("statistics", [(), ("mean",), ("mean", "inverse")])
def test_layer_norm_that_names_its_statistics(statistics):
    rng = np.random.default_rng(0)
    nodes = [node("LayerNormalization", ["x", "scale"], ["y", "mean", "inverse"])]
    feeds, constants = {"x": normal(rng, 3, 20)}, {"scale": normal(rng, 20)}
    kernel = "plain" if statistics else "simd_layer_norm"
    judge(nodes, feeds, constants, kernel, outputs=("y", *statistics))


@pytest.mark.parametrize("seed", range(24))
def test_matrix_multiplication_in_f64(seed):
    rng = np.random.default_rng(seed)
    rows, depth, columns = (int(rng.choice([1, 2, 7, 13, 33, 300, 650])) for _ in range(3))
    batches = [([], []), ([2], []), ([2, 3], [3]), ([2, 1], [1, 2])][seed % 4]
    a, b = (
        rng.normal(size=(*batches[0], rows, depth)),
        rng.normal(size=(*batches[1], depth, columns)),
    )
    expected, feeds, constants = a @ b, {"a": a}, {}
    only = node("MatMul", ["a", "b"], ["y"])
    if seed % 4 == 0:
        b, constants["c"] = b.T.copy(), rng.normal(size=columns)
        expected, only = expected + constants["c"], node("Gemm", ["a", "b", "c"], ["y"], transB=1)
    (constants if seed % 3 else feeds)["b"] = b
    model = headrace.load(make_model([only], feeds, ["y"], constants), threads=1 + seed % 5)
    np.testing.assert_allclose(model.run(feeds)["y"], expected, 0, 1e-12)
    assert [step["kernel"] for step in running_steps(model, feeds)] == ["simd_matmul"]


@pytest.mark.parametrize("shape", [(8, 8), (16, 48), (9, 31), (70, 33), (2, 17, 100)])
@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.uint8])
def test_transposition(rng, shape, dtype):
    x, order = (
        rng.integers(0, 256, shape).astype(dtype),
        [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2],
    )
    source = make_model([node("Transpose", ["x"], ["y"], perm=order)], {"x": x}, ["y"])
    np.testing.assert_array_equal(headrace.load(source).run({"x": x})["y"], x.transpose(order))


@pytest.mark.parametrize("exponent", [2, 3, 0.5, -0.5, -1])
def test_the_usual_powers(exponent):
    x = np.float32([0, -0.0, 1e-12, 0.3, 7, 1e12, -2, np.inf, np.nan])
    source = make_model(
        [node("Pow", ["x", "p"], ["y"])], {"x": x}, ["y"], {"p": np.float32(exponent)}
    )
    with np.errstate(all="ignore"):
        expected = np.power(x.astype(np.float64), np.full(x.shape, float(exponent)))
    np.testing.assert_allclose(
        headrace.load(source, kernels="simd").run({"x": x})["y"], expected, 3e-7
    )
