"""Fast kernels keep what the definition keeps: NaN, counts, denormals, and a window's bounds."""

import numpy as np
import pytest

import headrace
from support import make_model, node


def run(nodes, feeds, constants=None, **options):
    model = headrace.load(make_model(nodes, feeds, ["y"], constants or {}), **options)
    return model.run(feeds)["y"], model.plan(feeds)["steps"]


def convolved(x, w):
    """In f64, with a padding of 1."""
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    with np.errstate(invalid="ignore"):
        return np.einsum("nchwij,ocij->nohw", windows, w.astype(np.float64))


def conv(output="y"):
    return node("Conv", ["x", "w"], [output], pads=[1] * 4)


SIZES = [(32, 40, 45), (130, 7, 9), (128, 7, 12)]  # for tiles of 4x4, of 2x2, and of 4x4 from taps


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("value", [-1e9, -9999, 3e38, np.inf, np.nan])
@pytest.mark.parametrize(("is_constant", "threads"), [(True, 1), (True, 16), (False, 3)])
def test_winograd_keeps_a_huge_value_inside_its_windows(rng, size, value, is_constant, threads):
    x = rng.standard_normal((2, *size)).astype(np.float32)
    w = (rng.standard_normal((70, size[0], 3, 3)) / size[0]).astype(np.float32)
    x[0, 3, 2, 5] = x[1, 0, -1, 0] = value
    x[1, :, 3:, 5:] = 0
    x[1, 7, 5, 8] = value
    if np.isfinite(value):
        w[:, :, 2] = 0  # as in a masked convolution
    feeds = {"x": x, "r": rng.standard_normal((2, 70, *size[1:])).astype(np.float32)}
    nodes = [conv("s"), node("Neg", ["r"], ["n"]), node("Add", ["s", "n"], ["y"])]
    feeds, constants = (feeds, {"w": w}) if is_constant else (feeds | {"w": w}, {})
    y, steps = run(nodes, feeds, constants, threads=threads)
    assert any(step.get("implementation", "").startswith("F(") for step in steps)
    sizes = convolved(
        np.nan_to_num(np.abs(x), posinf=0), np.abs(w).max((2, 3), keepdims=True) * (w != 0)
    )
    expected = convolved(x, w) - feeds["r"]
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(y[~is_finite], expected[~is_finite])
    assert np.all(np.abs(y[is_finite] - expected[is_finite]) <= 1e-5 * (1 + sizes[is_finite]))


def filtered(x, w, dilation):
    """Along one axis, in f64."""
    reach = (w.shape[2] - 1) * dilation + 1
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(np.float64), reach, 2)
    with np.errstate(invalid="ignore"):
        return np.einsum("ncwi,oci->now", windows[..., ::dilation], w.astype(np.float64))


@pytest.mark.parametrize(("taps", "dilation"), [(3, 1), (6, 1), (7, 3), (9, 2)])
@pytest.mark.parametrize("value", [-1e9, -9999, 3e38, np.inf, np.nan])
def test_winograd_along_one_axis_keeps_a_huge_value_inside_its_windows(rng, taps, dilation, value):
    x = rng.standard_normal((2, 64, 2000)).astype(np.float32)
    w = (rng.standard_normal((48, 64, taps)) / 64).astype(np.float32)
    x[0, 3, 2] = x[0, 9, 1203] = x[1, 0, -1] = value
    only = node("Conv", ["x", "w"], ["y"], dilations=[dilation])
    y, steps = run([only], {"x": x}, {"w": w}, threads=3)
    assert any(step.get("implementation", "").startswith("F(") for step in steps)
    expected = filtered(x, w, dilation)
    sizes = filtered(np.nan_to_num(np.abs(x), posinf=0), np.abs(w), dilation)
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(y[~is_finite], expected[~is_finite])
    assert np.all(np.abs(y[is_finite] - expected[is_finite]) <= 1e-5 * (1 + sizes[is_finite]))


def test_integer_weights_count_exactly_along_one_axis(rng):
    x = (rng.random((1, 64, 500)) < 0.7).astype(np.float32)
    w = rng.integers(-3, 4, (64, 64, 7)).astype(np.float32)
    y, _ = run([node("Conv", ["x", "w"], ["y"])], {"x": x}, {"w": w})
    np.testing.assert_array_equal(y, filtered(x, w, 1))


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("is_constant", [True, False])
def test_integer_weights_count_exactly(rng, size, is_constant):
    x = (rng.random((1, *size)) < 0.7).astype(np.float32)
    w = rng.standard_normal((40, size[0], 3, 3)).astype(np.float32)
    w[-1] = rng.integers(-3, 4, w[0].shape)
    feeds, constants = ({"x": x}, {"w": w}) if is_constant else ({"x": x, "w": w}, {})
    np.testing.assert_array_equal(run([conv()], feeds, constants)[0][:, -1], convolved(x, w)[:, -1])


@pytest.mark.parametrize("op", ["Sqrt", "Sign", "Log"])
def test_a_convolution_before_a_sensitive_operator_keeps_its_zeros(rng, op):
    x = rng.random((1, 32, 40, 45)).astype(np.float32)
    x[:, :, 5:22, 7:25] = 0
    w = rng.random((32, 32, 3, 3)).astype(np.float32)
    y, _ = run([conv("s"), node(op, ["s"], ["y"])], {"x": x}, {"w": w})
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(y, getattr(np, op.lower())(convolved(x, w)), 1e-5)


@pytest.mark.parametrize("channels", [1, 5, 32, 70])
@pytest.mark.parametrize("side", [2, 3, 5])
def test_max_pooling_keeps_nan_from_any_tap(rng, channels, side):
    x = rng.standard_normal((1, channels, 3 * side, 4 * side)).astype(np.float32)
    x[rng.random(x.shape) < 0.05] = np.nan
    y, _ = run(
        [node("MaxPool", ["x"], ["y"], kernel_shape=[side] * 2, strides=[side] * 2)], {"x": x}
    )
    np.testing.assert_array_equal(y, x.reshape(1, channels, 3, side, 4, side).max((3, 5)))


@pytest.mark.parametrize("count", [41, 47, 55, 61, 97, 1001])
def test_the_mean_of_ones_is_one(count):
    x = {"x": np.ones((2, 20, count, 3), np.float32)}
    means = [
        node("ReduceMean", ["x", "down"], ["y"]),
        node("ReduceMean", ["x", "both"], ["y"]),
        node("GlobalAveragePool", ["x"], ["y"]),
        node("AveragePool", ["x"], ["y"], kernel_shape=[count, 1]),
        node("AveragePool", ["x"], ["y"], kernel_shape=[count, 3], pads=[0, 1, 0, 1]),
    ]
    for mean in means:
        assert np.all(run([mean], x, {"down": np.int64([2]), "both": np.int64([2, 3])})[0] == 1)


def test_log_and_exp_know_denormals():
    x = np.geomspace(1.5e-45, 1e-37, 100).astype(np.float32)
    logs = np.log(x.astype(np.float64))
    np.testing.assert_allclose(run([node("Log", ["x"], ["y"])], {"x": x})[0], logs, 1e-6)
    y, _ = run([node("Exp", ["x"], ["y"])], {"x": logs.astype(np.float32)})
    np.testing.assert_allclose(y, x, 1e-5, 1.5e-45)
