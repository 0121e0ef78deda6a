"""Convolutions, pools, norms, softmax and matrix multiplications, on their reference kernels."""

import itertools

import numpy as np
import pytest

import headrace
from support import assert_close, assert_matches_onnxruntime, make_op
from windows import draw_convolution, draw_pool, normal

SEEDS = range(40)


def run(op, *inputs, outputs=1, **attributes):
    feeds = {f"x{index}": x for index, x in enumerate(inputs)}
    model = make_op(op, feeds, outputs=outputs, opset=22, **attributes)
    results = list(headrace.load(model, threads=2, kernels="plain").run(feeds).values())
    return results[0] if outputs == 1 else results


def check(op, *inputs, outputs=1, **attributes):
    """Against ONNX Runtime in f32, and then the f64 kernel against that."""
    feeds = {f"x{index}": x for index, x in enumerate(inputs)}
    model = make_op(op, feeds, outputs=outputs, opset=22, **attributes)
    results = assert_matches_onnxruntime(model, feeds, threads=2, kernels="plain")
    if inputs[0].dtype == np.float32 and outputs == 1:
        wide = run(op, *(x.astype(np.float64) for x in inputs), **attributes)
        assert_close(wide, results["y0"].astype(np.float64))


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("seed", SEEDS)
def test_convolution(op, seed):
    x, w, bias, attributes = draw_convolution(np.random.default_rng(seed), op)
    check(op, x, w, *([bias] if seed % 2 else []), **attributes)


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER", "VALID"])
@pytest.mark.parametrize("stride", [1, 2, 3])
def test_automatic_padding(rng, mode, stride):
    x, window = normal(rng, 2, 3, 9, 10), {"auto_pad": mode, "strides": [stride] * 2}
    check("Conv", x, normal(rng, 4, 3, 4, 3), **window)
    check("ConvTranspose", x, normal(rng, 3, 4, 4, 3), **window)
    check("MaxPool", x, kernel_shape=[4, 3], **window)
    check("AveragePool", x, kernel_shape=[4, 3], count_include_pad=1, **window)


def test_output_shape_may_be_as_long_as_a_recording(rng):
    feeds = {"x": normal(rng, 1, 1, 2**14 + 1)}
    window = {"strides": [64], "output_shape": [2**20 + 64]}
    model = make_op("ConvTranspose", feeds, {"w": normal(rng, 1, 1, 67)}, **window)
    for kernels in "plain", "all":
        assert_matches_onnxruntime(model, feeds, kernels=kernels)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize("seed", SEEDS)
def test_pool(op, seed):
    x, attributes = draw_pool(np.random.default_rng(seed), op)
    check(op, x, **attributes)


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint8])
@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("space", [(9,), (6, 7), (4, 5, 6)])
def test_indices_are_those_of_the_first_maximum(rng, dtype, order, space):
    x = rng.integers(-3, 4, (2, 3, *space)).astype(dtype)
    check("MaxPool", x, outputs=2, kernel_shape=[3] * len(space), storage_order=order)


def test_unpooling_puts_maxima_back_and_rejects_a_bad_index(rng):
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    maxima, indices = run("MaxPool", normal(rng, 2, 3, 6, 8), outputs=2, **window)
    expected = np.zeros((2, 3, 6, 8), np.float32)
    expected.flat[indices] = maxima
    np.testing.assert_array_equal(run("MaxUnpool", maxima, indices, **window), expected)
    with pytest.raises(headrace.Error, match="expected 0 to 287"):
        run("MaxUnpool", maxima, indices + 288, **window)


@pytest.mark.parametrize("shape", [(2, 6, 7), (2, 6, 9, 11), (1, 6, 3, 4, 5), (2, 6, 2, 3, 2, 3)])
def test_global_pools_and_channel_norms(rng, shape):
    x, (scale, bias, mean) = normal(rng, *shape) + 3, normal(rng, 3, 6)
    space = tuple(range(2, x.ndim))
    assert_close(run("GlobalAveragePool", x), x.mean(space, keepdims=True))
    assert_close(run("GlobalMaxPool", x), x.max(space, keepdims=True))
    statistics = (x, scale, bias, mean, mean**2)
    check("BatchNormalization", *statistics, epsilon=0.01)
    check("BatchNormalization", *statistics, outputs=3, training_mode=1, momentum=0.7)
    check("InstanceNormalization", x, scale, bias)
    check("GroupNormalization", x, scale, bias, num_groups=2)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_layer_norm(rng, axis):
    x = normal(rng, 5, 9, 33) + 2
    check("LayerNormalization", x, *normal(rng, 2, *x.shape[axis:]), outputs=3, axis=axis)
    scale, bias = normal(rng, 9, 1), normal(rng, 5, 1, 33)
    axes = tuple(range(axis % 3, 3))
    normalised = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)
    assert_close(run("LayerNormalization", x, scale, bias, axis=axis), normalised * scale + bias)


@pytest.mark.parametrize("beta", [0.75, 0.6])
def test_local_response_norm(rng, beta):
    check("LRN", normal(rng, 2, 7, 5, 6), size=5, alpha=0.5, beta=beta, bias=2.0)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_softmax_of_very_negative_and_masked_input(rng, op, axis):
    x = normal(rng, 5, 9, 70) - 10000
    x[1::2, 1::2, 1::2] = -np.inf
    shifted = (x - x.max(axis, keepdims=True)).astype(np.float64)
    logs = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
    expected = logs if op == "LogSoftmax" else np.exp(logs)
    assert_close(run(op, x, axis=axis), expected.astype(np.float32))


@pytest.mark.parametrize(
    "dtype", [np.float32, np.float64, np.int32, np.int64, np.uint32, np.uint64]
)
def test_products_of_small_integers_are_exact(rng, dtype):
    for m, k, n in [(1, 300, 270), (2, 1, 1), (3, 17, 9), (131, 259, 67), (9, 40, 1), (4, 0, 5)]:
        a, b, c = (rng.integers(0, 9, shape).astype(dtype) for shape in [(m, k), (k, n), (n,)])
        np.testing.assert_array_equal(run("MatMul", a, b), a @ b)
        for flip_a, flip_b in itertools.product([0, 1], repeat=2):
            operands = (a.T.copy() if flip_a else a, b.T.copy() if flip_b else b, c)
            y = run("Gemm", *operands, transA=flip_a, transB=flip_b, beta=1.0 + flip_a)
            np.testing.assert_array_equal(y, a @ b + (1 + flip_a) * c)


@pytest.mark.parametrize("a", [(5,), (7, 5), (3, 7, 5), (2, 1, 7, 5)])
@pytest.mark.parametrize("b", [(5,), (5, 9), (3, 5, 9), (1, 1, 5, 9), (4, 2, 3, 5, 9)])
def test_matmul_broadcasts(rng, a, b):
    a, b = normal(rng, *a), normal(rng, *b)
    assert_close(run("MatMul", a, b), np.asarray(a @ b))


@pytest.mark.parametrize(
    ("op", "shapes", "attributes", "message"),
    [
        ("Conv", [(1, 4, 5, 5), (2, 3, 3, 3)], {}, "expected 3 channels"),
        ("Conv", [(1, 4, 5, 5), (3, 2, 3, 3)], {"group": 2}, "'group' is 2"),
        ("Conv", [(1, 3, 2, 2), (2, 3, 3, 3)], {}, "at least the window's 3"),
        ("Conv", [(1, 3, 5, 5), (2, 3, 3, 3), (3,)], {}, r"expected \[2\]"),
        ("Conv", [(1, 3, 5, 5), (2, 3, 3, 3)], {"strides": [0, 1]}, "'strides' holds 0"),
        ("ConvTranspose", [(1, 3, 1), (3, 2, 2)], {"pads": [2, 2]}, "pads remove 4"),
        ("MaxPool", [(1, 3, 5, 5)], {"kernel_shape": [2]}, "has 1 values; expected 2"),
        ("MatMul", [(2, 3), (4, 5)], {}, r"\[2,3\] and \[4,5\]"),
        ("Gemm", [(2, 3), (3, 1), (5,)], {}, r"broadcasts to \[2,1\]"),
        ("GroupNormalization", [(1, 6, 2), (6,), (6,)], {"num_groups": 4}, "'num_groups' is 4"),
        ("LayerNormalization", [(2, 6), (5,)], {}, r"broadcasts to \[2,6\]"),
    ],
)
def test_bad_shapes_are_explained(rng, op, shapes, attributes, message):
    with pytest.raises(headrace.Error, match=message):
        run(op, *(normal(rng, *shape) for shape in shapes), **attributes)


def test_a_label_that_only_rounds_to_the_ignored_one_is_refused(rng):
    loss = headrace.Operator("CrossEntropyLoss", ignore_label=2**53)
    assert not np.asarray(loss(normal(rng, 1, 4), np.int64([2**53]))).any()
    with pytest.raises(headrace.Error, match="expected 0 to 3"):
        loss(normal(rng, 1, 4), np.int64([2**53 + 1]))
