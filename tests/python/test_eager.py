"""Eager operators from Python, with NumPy as the judge of what each name means."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import headrace
from headrace import LoDTensor, Operator, Tensor


def close(actual, expected):
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=1e-4, atol=1e-5)


def draw(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def tanh_gelu(x):
    return x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2


@pytest.mark.parametrize(
    ("name", "attributes", "function"),
    [
        ("relu", {}, lambda x: np.maximum(x, 0)),
        ("leaky_relu", {"alpha": 0.1}, lambda x: np.where(x > 0, x, 0.1 * x)),
        ("tanh", {}, np.tanh),
        ("abs", {}, np.abs),
        ("exp", {}, np.exp),
        ("square", {}, np.square),
        ("sigmoid", {}, sigmoid),
        ("elu", {}, lambda x: np.where(x > 0, x, np.expm1(x))),
        ("gelu", {"approximate": "tanh"}, tanh_gelu),
        ("swish", {"alpha": 2}, lambda x: x * sigmoid(2 * x)),
        ("hard_swish", {}, lambda x: x * np.clip(x + 3, 0, 6) / 6),
        ("clip", {"min": -0.5, "max": None}, lambda x: np.maximum(x, -0.5)),
        ("softmax", {"axis": 1}, lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True)),
        ("max_pool", {"global": True}, lambda x: x.max((2, 3), keepdims=True)),
        ("Transpose", {"perm": (0, 2, 3, 1)}, lambda x: x.transpose(0, 2, 3, 1)),
    ],
)
def test_operators_of_one_input(rng, name, attributes, function):
    x = draw(rng, 2, 17, 3, 4)
    close(Operator(name, **attributes)(Tensor(x).convert(layout="nChw8c")), function(x))


def test_axis_aligns_the_operand_of_lower_rank(rng):
    x, y = draw(rng, 3, 3, 3), draw(rng, 3)
    close(Operator("sub")(x, y), x - y)
    close(Operator("sub", axis=1)(x, y), x - y[:, None])
    close(Operator("div", axis=0)(y, x), y[:, None, None] / x)


def test_products(rng):
    x, y = draw(rng, 2, 3, 4, 5), draw(rng, 2, 10, 6, 7)
    product = Operator("flat_matmul", x_num_col_dims=2, y_num_col_dims=2)(x, y)
    close(product, (x.reshape(6, 20) @ y.reshape(20, 42)).reshape(2, 3, 6, 7))
    other, w0, w1, bias = draw(rng, 2, 9), draw(rng, 60, 4), draw(rng, 9, 4), draw(rng, 4)
    expected = np.tanh(x.reshape(2, 60) @ w0 + other @ w1 + bias)
    close(Operator("fc", activation="tanh")(x, w0, other, w1, bias), expected)


def test_pools():
    x = np.float32([[[1, 2, 3, 4, 5]]])
    padded = {"kernel_shape": [2], "strides": [2], "pads": [1, 0]}
    close(Operator("avg_pool", **padded)(x), [[[1, 2.5, 4.5]]])
    close(Operator("avg_pool", exclusive=False, **padded)(x), [[[0.5, 2.5, 4.5]]])
    close(Operator("max_pool", kernel_shape=2, strides=2, ceil_mode=True)(x), [[[2, 4, 5]]])
    close(Operator("avg_pool", output_size=[3])(x), [[[1.5, 3, 4.5]]])


def test_sum_skips_empty_inputs_and_takes_every_kind():
    x, empty = np.float32([[1], [2]]), np.zeros((2, 0), np.float32)
    sparse = Tensor.sparse_rows(2, [1, 1], x)
    close(Operator("sum", scales=[5, 2, 10])(empty, x, sparse), [[2], [34]])
    ids, rows = Operator("sum")(sparse, sparse).items
    assert np.asarray(ids).tolist() == [1] * 4
    close(rows, [[1], [2], [1], [2]])
    first, second = Operator("sum")([x], [x, x]).items
    close(first, 2 * x)
    close(second, x)


def test_sequences():
    table = np.float32([[1], [10], [100]])
    embedding = Operator("embedding", sparse=True)
    rows, saved = embedding.forward(table, LoDTensor([0, 1, 2, 1], [[0, 3, 4]]))
    windows = Operator("sequence_conv", context_start=-1, context_length=2)
    mixed = windows(rows, np.float32([[2], [1]]))
    close(mixed, [[1], [12], [120], [10]])
    assert mixed.lod == [[0, 3, 4]]
    close(Operator("sequence_pool", pooltype="MAX")(mixed), [[120], [10]])
    grad, of_ids = embedding.backward(saved, rows)
    assert (grad.kind, of_ids) == ("sparse_rows", None)
    close(grad, [[1], [20], [100]])


def test_promotion():
    integers = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"]
    floats = ["float16", "float32", "float64"]
    add = Operator("add")
    for a, b in itertools.combinations(integers + floats, 2):
        expected = np.dtype(b) if a in integers and b in floats else np.promote_types(a, b)
        for pair in ((a, b), (b, a)):
            result = add(*(np.ones(2, dtype) for dtype in pair))
            assert (result.dtype, np.asarray(result).tolist()) == (expected, [2, 2])
    half = Tensor(np.ones(2, np.float16))
    assert add(half, half.convert("bf16")).dtype == np.float32
    assert add(half, 0.5).dtype == np.float16
    with pytest.raises(headrace.Error, match="no type holds"):
        add(np.ones(2, np.uint64), np.ones(2, np.int8))
    for name, dtype in itertools.product(["tanh", "exp", "sqrt"], integers):
        result = Operator(name)(np.ones(2, dtype))
        assert result.dtype == np.float32
        close(result, getattr(np, name)([1.0, 1.0]))
    assert Operator("square")(np.int8([3])).dtype == np.int8
    close(Operator("clip", min=-1.5, max=1000)(np.int8([-5, 127])), [-1, 127])


def test_backward_and_requests(rng):
    x, w, bias, dy = draw(rng, 5, 3), draw(rng, 3, 4), draw(rng, 4), draw(rng, 5, 4)
    fc = Operator("fc", activation="relu")
    y, saved = fc.forward(x, w, bias)
    dz = dy * (np.asarray(y) > 0)
    expected = [dz @ w.T, x.T @ dz, dz.sum(0)]
    x[:] = np.nan
    for grad, values in zip(fc.backward(saved, dy), expected, strict=True):
        close(grad, values)
    total = np.ones_like(w)
    grads = fc.backward(saved, dy, out=[None, total, None], requests=["skip", "add_to", "skip"])
    assert grads[0] is None
    close(total, 1 + expected[1])


def test_sizes_that_are_inputs_have_gradients_round_them(rng):
    x = draw(rng, 2, 3, 4)
    reduce = Operator("ReduceSum", keepdims=0)
    for axes in ([0, 1], [0, 2]):
        y, saved = reduce.forward(x, np.int64([axes[0], -1, axes[1]])[::2])
        close(y, x.sum(tuple(axes)))
        close(reduce.backward(saved, y)[0], x * 0 + x.sum(tuple(axes), keepdims=True))


def test_several_outputs(rng):
    x, scale, dy = draw(rng, 3, 5), draw(rng, 5), draw(rng, 3, 5)
    norm = Operator("layer_norm")
    (_, mean), saved = norm.run_forward([x, scale], [None, None], ["skip", "write"])
    close(mean, x.mean(1, keepdims=True))
    normalised = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    close(norm.backward(saved, dy, None)[1], (dy * normalised).sum(0))
    split = Operator("Split", axis=1)
    _, saved = split.run_forward([x, [2, 3]], [None, None])
    close(split.backward(saved, None, dy[:, 2:])[0], dy * [0, 0, 1, 1, 1])
    close(split.backward(saved, None, None)[0], 0 * x)


def test_outputs_in_arrays():
    x = np.float32([-1, 2, -3, 4])
    strided = x[::2]
    Operator("abs")(strided, out=strided, request="in_place")
    close(x, [1, 2, 3, 4])
    x.flags.writeable = False
    for out in (x, Tensor(x), Tensor(LoDTensor(x, [[0, 4]]))):
        with pytest.raises(headrace.Error, match="read-only"):
            Operator("exp")(x, out=out)
    with pytest.raises(headrace.Error, match="byte order"):
        Operator("exp")(x, out=x.astype(x.dtype.newbyteorder()))
    with pytest.raises(headrace.Error, match="found the request"):
        Operator("exp")(x, request="append")


def test_an_array_outlasts_the_reuse_of_its_tensor():
    relu = Operator("relu")
    y = relu(np.float32([1, 2]))
    view = y.numpy()
    assert relu(np.zeros(100_000, np.float32), out=y) is y
    close(view, [1, 2])


def test_options_and_threads(rng):
    w = Tensor(draw(rng, 8, 8, 3, 3)).mark_constant()
    images = [draw(rng, n, 8, 6, 6) for n in range(1, 9)]
    plain, fast = Operator("conv", options={"kernels": "plain"}), Operator("conv")
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(images, pool.map(lambda x: fast(x, w), images), strict=True):
            close(y, np.asarray(plain(x, w)))
    assert [step["provider"] for step in plain.plan()["steps"]] == ["plain"]
