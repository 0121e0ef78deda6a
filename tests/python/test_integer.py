"""The integer kernels: exact sums against NumPy in i64, and whole layers against onnxruntime."""

import itertools

import numpy as np
import onnxruntime
import pytest

import headrace
from support import make_model, node

BYTES = [np.uint8, np.int8]


def random_bytes(rng, dtype, *shape):
    return rng.integers(0, 256, shape, np.uint8).view(dtype)


def kernels_of(model, feeds):
    return [step["kernel"] for step in model.plan(feeds)["steps"]]


def run_integer(op, x, constants, **attributes):
    """The result of one node, which must run on an integer kernel, and that kernel's step."""
    source = make_model(
        [node(op, ["x", *constants], ["y"], **attributes)], {"x": x}, ["y"], constants
    )
    model = headrace.load(source, kernels="simd", threads=2)
    (step,) = (s for s in model.plan({"x": x})["steps"] if "integer" in s["kernel"])
    return model.run({"x": x})["y"], step


def convolve(x, w, strides, pads, dilations, group):
    rank = x.ndim - 2
    x = np.pad(x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
    spans = [(k - 1) * d + 1 for k, d in zip(w.shape[2:], dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, spans, range(2, x.ndim))
    windows = windows[(..., *(slice(None, None, step) for step in (*strides, *dilations)))]
    space = windows.shape[2 : x.ndim]
    patches = windows.reshape(len(x), group, w.shape[1], np.prod(space), -1)
    filters = w.reshape(group, len(w) // group, w.shape[1], -1)
    return np.einsum("ngcpt,gfct->ngfp", patches, filters).reshape(len(x), len(w), *space)


# Each fills the range of a 16-bit sum, for runs of 2 to 16 steps, or just exceeds it.
@pytest.mark.parametrize(
    "size", [8, 9, 10, 11, 16, 17, 21, 22, 25, 26, 32, 33, 42, 43, 64, 65, 127]
)
def test_sums_are_exact_at_the_extremes(rng, size):
    signs = rng.choice([-1, 1], (203, 37))
    signs[:, :2] = [1, -1]
    w = (signs * size).astype(np.int8)
    x = np.concatenate([255 * (signs.T > 0), 255 * (signs.T < 0)]).astype(np.uint8)
    y, step = run_integer("MatMulInteger", x, {"w": w})
    np.testing.assert_array_equal(y, x.astype(np.int64) @ w)
    isa = headrace.library_info()["isa"]
    if size <= 64 and isa not in ("baseline", "neon"):
        assert step["implementation"].removesuffix(", AMX") == "8-bit"
    elif isa != "avx2_vnni":  # which an old compiler builds without VNNI
        assert step["implementation"].removesuffix(", AMX") == (
            "8-bit" if isa in ("avx512_vnni", "amx") else "16-bit"
        )


@pytest.mark.parametrize("pair", [(127, 1), (127, 2), (-128, 0), (-128, -1), (127, -128)])
def test_one_large_pair_among_small_weights(rng, pair):
    w = np.zeros((64, 40), np.int8)
    w[42:44, 39] = pair
    x = rng.choice(np.uint8([0, 255]), (29, 64))
    np.testing.assert_array_equal(run_integer("MatMulInteger", x, {"w": w})[0], x @ np.int64(w))


@pytest.mark.parametrize("size", [3, 8, 15, 25])
def test_weights_with_outliers_are_exact_at_their_extremes(rng, size):
    """Each row drives every 16-bit sum of one column to an end of its range."""
    zeros = rng.integers(0, 256, 45, np.uint8)
    w = np.uint8(np.clip(zeros + size * rng.standard_t(3, (333, 45)), 0, 255))
    centred = np.int64(w) - zeros
    x = np.concatenate([255 * (centred.T > 0), 255 * (centred.T < 0)]).astype(np.uint8)
    y, _ = run_integer("MatMulInteger", x, {"w": w, "xz": np.uint8(0), "wz": zeros})
    np.testing.assert_array_equal(y, x @ centred)


@pytest.mark.parametrize(("x_type", "w_type"), [*itertools.product(BYTES, BYTES)])
def test_sums_of_the_farthest_values_from_their_zero_points(x_type, w_type):
    x_range, w_range = np.iinfo(x_type), np.iinfo(w_type)
    zeros = np.array([w_range.min, w_range.max] * 9, w_type)
    constants = {"w": np.tile(zeros[::-1], (30000, 1)), "xz": x_type(x_range.min), "wz": zeros}
    y, _ = run_integer("MatMulInteger", np.full((3, 30000), x_range.max, x_type), constants)
    np.testing.assert_array_equal(y, np.tile([255 * 255 * 30000, -255 * 255 * 30000], (3, 9)))


def random_weights(rng, shape, columns):
    """Weights and zero points of either type, whose differences are of any size."""
    dtype, spread = BYTES[rng.integers(2)], rng.choice([12, 40, 64, 255])
    limits = np.iinfo(dtype)
    zeros = rng.integers(limits.min, limits.max + 1, columns)
    w = np.clip(zeros + rng.integers(-spread, spread + 1, shape), limits.min, limits.max)
    return w.astype(dtype), zeros.astype(dtype).ravel(), w - zeros


@pytest.mark.parametrize("seed", range(30))
def test_random_matrix_products(seed):
    rng = np.random.default_rng(seed)
    depth, columns = rng.integers(1, 400, 2)
    x = random_bytes(rng, BYTES[seed % 2], *rng.integers(1, 20, seed % 4), depth)
    w, zeros, centred = random_weights(rng, (depth, columns), [columns, 1][seed % 3 == 0])
    x_zero = random_bytes(rng, x.dtype)
    y, _ = run_integer("MatMulInteger", x, {"w": w, "xz": x_zero, "wz": zeros})
    np.testing.assert_array_equal(y, (np.int64(x) - x_zero) @ centred)


@pytest.mark.parametrize("seed", range(160))
def test_random_convolutions(seed):
    rng = np.random.default_rng(seed)
    rank = [2, 2, 2, 1, 2, 2, 3][seed % 7]
    group, inputs, outputs = [
        (rng.integers(1, 150), 1, 1),
        (1, *rng.integers(1, 50, 2)),
        (1, rng.integers(1, 5), rng.integers(1, 40)),
        (rng.integers(2, 5), *rng.integers(1, 20, 2)),
    ][seed % 4]
    is_pointwise = seed % 5 == 0
    kernel = rng.integers(1, 2 if is_pointwise else 8 - rank, rank)
    window = {
        "strides": rng.integers(1, 2 if is_pointwise else 4, rank).tolist(),
        "pads": rng.integers(0, 1 if is_pointwise else 4, 2 * rank).tolist(),
        "dilations": rng.choice([1, 1, 2, 3], rank).tolist(),
        "group": int(group),
    }
    space = (kernel - 1) * window["dilations"] + rng.integers(1, [700, 50, 6][rank - 1], rank)
    x = random_bytes(rng, BYTES[rng.integers(2)], rng.integers(1, 3), group * inputs, *space)
    columns = (group * outputs if seed % 3 else 1,) + (1,) * (rank + 1)
    w, zeros, centred = random_weights(rng, (group * outputs, inputs, *kernel), columns)
    x_zero = random_bytes(rng, x.dtype)
    y, _ = run_integer("ConvInteger", x, {"w": w, "xz": x_zero, "wz": zeros}, **window)
    np.testing.assert_array_equal(y, convolve(np.int64(x) - x_zero, centred, **window))


class Layers:
    """Writes a graph in the QDQ form. Its input `x` is bytes, and `self.x` is them dequantized."""

    def __init__(self, rng, dtype, *shape):
        self.rng, self.dtype, self.nodes, self.constants, self.feeds = rng, dtype, [], {}, {}
        self.grid = self.grid_of(0.031, 90)
        self.x = self.input(*shape)

    def input(self, *shape):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = random_bytes(self.rng, self.dtype, *shape)
        return self.add("DequantizeLinear", name, *self.grid)

    def grid_of(self, scale, zero):
        return np.float32(scale), self.dtype(zero + np.iinfo(self.dtype).min)

    def name(self, value):
        if not isinstance(value, str):
            self.constants[f"c{len(self.constants)}"] = value
        return value if isinstance(value, str) else f"c{len(self.constants) - 1}"

    def add(self, op, *inputs, **attributes):
        result = f"v{len(self.nodes)}"
        self.nodes.append(node(op, [self.name(i) for i in inputs], [result], **attributes))
        return result

    def rounded(self, x, scale=0.047, zero=120):
        grid = self.grid_of(scale, zero)
        return self.add("DequantizeLinear", self.add("QuantizeLinear", x, *grid), *grid)

    def weights(self, shape, axis=0):
        """Dequantized weights, and a bias that fits them and the input."""
        columns = shape[axis]
        scales = np.float32(
            self.rng.uniform(1, 2, columns) / 80 / (np.prod(shape) / columns) ** 0.5
        )
        w = self.rng.integers(-63, 64, shape, np.int8)
        bias = self.rng.integers(-2000, 2000, columns, np.int32)
        return (
            self.add("DequantizeLinear", w, scales, np.zeros(columns, np.int8), axis=axis),
            self.add("DequantizeLinear", bias, scales * self.grid[0], axis=0),
        )

    def conv(self, *shape, **attributes):
        return self.add(
            "Conv", self.x, *self.weights(shape), pads=[shape[2] // 2] * 4, **attributes
        )

    def judge(self, y, step=0.047):
        """Runs in check mode. All but a few ties must match onnxruntime. Gives the kernels."""
        source = make_model(self.nodes, self.feeds, [y], self.constants)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        (expected,) = onnxruntime.InferenceSession(source, options).run(None, self.feeds)
        model = headrace.load(source, kernels="simd", threads=2, check=True)
        errors = np.abs(model.run(self.feeds)[y] - expected)
        assert len(np.unique(expected)) > 20
        assert errors.max() <= 1.001 * step + 1e-5 * np.abs(expected).max()
        assert np.mean(errors > 1e-5 * np.abs(expected).max()) < 0.002
        kernels = [k for k in kernels_of(model, self.feeds) if "reorder" not in k]
        return [k.removeprefix("simd_").removeprefix("integer_") for k in kernels]


@pytest.fixture(params=BYTES)
def g(request, rng):
    return Layers(rng, request.param, 2, 20, 23, 17)


ACTIVATIONS = {
    "none": lambda g, y: y,
    "relu": lambda g, y: g.add("Relu", y),
    "clip": lambda g, y: g.add("Clip", y, np.float32(-0.4), np.float32(3)),
    "hard swish": lambda g, y: g.add("HardSwish", y),
    "prelu": lambda g, y: g.add("PRelu", y, np.float32(g.rng.random((20, 1, 1)))),
}


@pytest.mark.parametrize("activation", ACTIVATIONS.values(), ids=ACTIVATIONS)
@pytest.mark.parametrize(("group", "kernel"), [(1, "product"), (4, "product"), (20, "depthwise")])
def test_a_convolution_takes_its_activation_and_quantizer(g, activation, group, kernel):
    y = activation(g, g.conv(20, 20 // group, 3, 3, group=group))
    assert g.judge(g.rounded(y)) == [kernel, "elementwise"]


@pytest.mark.parametrize("group", [1, 20])
def test_a_result_in_floats_takes_a_residual(g, group):
    y = g.add("Relu", g.add("Add", g.conv(20, 20 // group, 1, 1, group=group), g.x))
    assert len(g.judge(y, step=0)) == 1


def test_a_residual_block_stays_in_bytes(g):
    y = g.add("Relu", g.add("Add", g.x, g.input(2, 20, 23, 17)))
    g.x = g.rounded(y, g.grid[0], 90)
    assert g.judge(g.conv(7, 20, 1, 1), step=0) == ["elementwise", "product"]


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Max"])
@pytest.mark.parametrize("shape", [(2, 20, 23, 17), (2, 20, 1, 1), (17,), (3, 1, 1, 23, 1)])
def test_binary_operators_broadcast(g, op, shape):
    y = g.add(op, g.input(*shape), g.x)
    assert set(g.judge(g.rounded(y, 0.0473), 0.0473)) == {"elementwise"}


@pytest.mark.parametrize("activation", ["none", "relu", "hard swish"])
def test_batch_normalisation_of_bytes_is_one_step(g, activation):
    terms = np.float32(g.rng.uniform(0.5, 1.5, (4, 20)))
    y = ACTIVATIONS[activation](g, g.add("BatchNormalization", g.x, *terms))
    assert g.judge(y, step=0) == ["elementwise"]
    assert g.judge(g.rounded(y)) == ["elementwise"]


@pytest.mark.parametrize("shape", [(20, 1, 1), (17,), (3, 1, 1, 23, 1)])
def test_a_sum_of_bytes_is_taken_from_a_constant(g, shape):
    y = g.add("Add", g.x, g.input(2, 20, 23, 17))
    y = g.add("Sub", np.float32(g.rng.uniform(2, 3, shape)), y)
    assert set(g.judge(g.rounded(y))) == {"elementwise"}


def test_a_function_of_one_byte_is_a_table(g):
    y = g.add("Mul", g.x, g.rounded(g.add("Sigmoid", g.x), 1 / 255, 0))
    assert g.judge(g.rounded(y), step=0) == ["lookup", "elementwise"]


@pytest.mark.parametrize("channels", [3, 16, 41])
@pytest.mark.parametrize(
    "window",
    [
        {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1},
        {"kernel_shape": [3, 3], "strides": [2, 1], "pads": [1, 2, 0, 1], "dilations": [1, 2]},
    ],
)
@pytest.mark.parametrize("dtype", BYTES)
def test_pooling_resizing_and_joining_stay_in_bytes(rng, dtype, channels, window):
    g = Layers(rng, dtype, 2, channels, 13, 15)
    pooled = g.rounded(g.add("MaxPool", g.x, **window), g.grid[0], 90)
    y = g.add("Resize", pooled, "", np.float32([1, 1, 2, 1.5]))
    y = g.rounded(g.add("Concat", y, y, axis=1), g.grid[0], 90)
    resize = "resize" if channels > 3 else "plain"
    assert g.judge(y, step=0) == ["pool", resize, "concat", "elementwise"]


AVERAGES = {
    "global": ((19, 53), {}),
    "global line": ((61,), {}),
    "line": ((61,), {"kernel_shape": [5], "strides": [2], "pads": [2, 1]}),
    "padded": ((9, 53), {"kernel_shape": [3, 3], "pads": [1] * 4}),
    "padding counts": ((9, 8), {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 1}),
    "ceiling": ((9, 11), {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}),
    "dilated": ((12, 9), {"kernel_shape": [3, 2], "dilations": [2, 3], "pads": [1, 0, 2, 1]}),
}


@pytest.mark.parametrize(("space", "window"), AVERAGES.values(), ids=AVERAGES)
@pytest.mark.parametrize(("dtype", "channels"), [(np.uint8, 3), (np.int8, 16), (np.uint8, 41)])
def test_an_average_is_one_step_on_bytes(rng, dtype, channels, space, window):
    g = Layers(rng, dtype, 20, channels, *space)
    y = g.add("AveragePool" if window else "GlobalAveragePool", g.x, **window)
    assert g.judge(y, step=0) == ["average"]
    scale = 0.017137 if window else 0.007319  # in no simple ratio to the input's, so ties are rare
    assert g.judge(g.rounded(y, scale, 40), scale) == ["average", "elementwise"]


def test_averages_of_the_same_bytes_each_read_them(g):
    y = g.add(
        "Add", g.add("AveragePool", g.x, kernel_shape=[2, 3]), g.add("GlobalAveragePool", g.x)
    )
    assert g.judge(y, step=0)[:2] == ["average", "average"]


def test_concat_brings_its_parts_to_one_grid(g):
    y = g.add("Concat", g.rounded(g.conv(9, 20, 1, 1)), g.x, axis=1)
    assert g.judge(g.rounded(y)) == ["product", "elementwise", "concat", "elementwise"]


@pytest.mark.parametrize(("trans_a", "trans_b"), [*itertools.product([0, 1], [0, 1])])
@pytest.mark.parametrize(("alpha", "beta"), [(1.0, 1.0), (0.5, 0.5), (1.5, -2.0)])
def test_gemm(rng, trans_a, trans_b, alpha, beta):
    g = Layers(rng, np.uint8, *((70, 45) if trans_a else (45, 70)))
    w = g.weights((90, 70)) if trans_b else g.weights((70, 90), axis=1)
    y = g.add("Gemm", g.x, *w, transA=trans_a, transB=trans_b, alpha=alpha, beta=beta)
    assert "product" in g.judge(g.rounded(y))


def test_weights_scaled_along_the_depth_stay_in_floats(g):
    y = g.add("MatMul", g.x, g.weights((17, 17), axis=0)[0])
    assert "product" not in g.judge(y, step=0)


def test_a_bias_that_would_overflow_the_sums_is_added_in_floats(g):
    w, _ = g.weights((8, 20, 1, 1))
    bias = g.constants[g.nodes[-1].input[0]]
    bias[:] = np.iinfo(np.int32).max - 1000 * np.arange(8)
    assert g.judge(g.add("Conv", g.x, w, g.nodes[-1].output[0]), step=0) == ["product"]


def test_results_far_beyond_their_grid_saturate(g):
    y = g.add("Mul", g.conv(8, 20, 1, 1), np.float32([1e9, -1e12, 1, 1, 1, 1, 1, 1])[:, None, None])
    assert g.judge(g.rounded(y)) == ["product", "elementwise"]


@pytest.mark.parametrize("offset", [-9, 0, 9])
def test_a_dynamic_layer_is_one_product(rng, offset):
    g = Layers(rng, np.uint8, 2, 33, 600)
    g.nodes.append(node("DynamicQuantizeLinear", [g.add("Neg", g.x)], ["q", "scale", "zero"]))
    g.constants["c1"] = np.uint8(128 + 14 * offset)
    w, zeros = rng.integers(0, 128, (600, 50), np.uint8), rng.integers(60, 70, 50, np.uint8)
    y = g.add("Cast", g.add("MatMulInteger", "q", w, "zero", zeros), to=1)
    y = g.add("Mul", y, g.add("Mul", "scale", np.float32(rng.random(50) / 300)))
    y = g.add("Gelu", g.add("Add", np.float32(rng.random(50)), y))
    kernels = g.judge(y, step=0)
    assert kernels[1] == "dynamic_quantize"
    assert kernels[-1] == "product"


@pytest.mark.parametrize("dtype", BYTES)
def test_a_quantizer_rounds_ties_to_even_and_saturates(dtype):
    x = np.float32([*np.arange(-300, 300.5, 0.5), 3e9, -3e9, np.inf, -np.inf]) / 4
    constants = {"scale": np.float32(0.25), "zero": dtype(7)}
    source = make_model(
        [node("QuantizeLinear", ["x", *constants], ["y"])], {"x": x}, ["y"], constants
    )
    expected = np.clip(np.rint(4 * x) + 7, np.iinfo(dtype).min, np.iinfo(dtype).max)
    np.testing.assert_array_equal(headrace.load(source).run({"x": x})["y"], expected)


@pytest.mark.parametrize("depth", [64, 258, 259, 70001])
@pytest.mark.parametrize("is_cast", [False, True])
def test_a_product_of_two_activations_is_exact_and_wraps(rng, depth, is_cast):
    feeds = {
        "a": rng.integers(250, 256, (2, 5, depth), np.uint8),
        "b": rng.integers(-128, -120, (2, depth, 7), np.int8),
    }
    constants = {"az": np.uint8(1), "bz": np.int8(127)}
    nodes = [node("MatMulInteger", ["a", "b", "az", "bz"], ["sums"])]
    nodes += [node("Cast", ["sums"], ["y"], to=1)] * is_cast
    model = headrace.load(make_model(nodes, feeds, nodes[-1].output, constants))
    (found,) = model.run(feeds).values()
    exact = ((np.int64(feeds["a"]) - 1) @ (np.int64(feeds["b"]) - 127)).astype(np.int32)
    np.testing.assert_array_equal(found, np.float32(exact) if is_cast else exact, strict=True)
    assert "simd_matmul" in str(model.plan(feeds))
