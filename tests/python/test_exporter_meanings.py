"""Where ONNX's text says one thing, and the exporters and ONNX Runtime do another."""

import numpy as np
import pytest
from onnx import parser

import headrace
from single_node import Case
from support import assert_close, assert_matches_onnxruntime, make_model, node


def noise(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize(("height", "window"), [(1, 2), (1, 3), (2, 3)])
def test_a_window_may_overhang_the_input(op, height, window, rng):
    case = Case(op, [noise(rng, 2, 19, height, 8)], kernel_shape=[window] * 2, strides=[window] * 2)
    (expected,) = case.onnxruntime()
    assert expected.shape[2] == 1
    case.check([expected])


@pytest.mark.parametrize("op", ["GlobalAveragePool", "GlobalMaxPool"])
def test_a_global_pool_of_nothing_is_refused(op):
    with pytest.raises(headrace.Error, match="expected something to pool"):
        Case(op, [np.zeros((1, 3, 0, 4), np.float32)]).run()


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_a_resize_that_changes_no_size_copies(mode, rng):
    x = noise(rng, 1, 16, 3, 4)
    Case("Resize", [x, None, np.float32([1, 1, 1.2, 1.2])], mode=mode).check([x], 0)


@pytest.mark.parametrize("end", [2**31 - 1, 2**63 - 1])
def test_a_backward_slice_to_the_largest_number_reaches_the_start(end, rng):
    x = noise(rng, 5)
    Case("Slice", [x, *(np.int64([bound]) for bound in (-2, end, 0, -1))]).check([x[-2::-1]])


def test_squeeze_with_no_axes_drops_every_one(rng):
    x = noise(rng, 1, 3, 1, 2)
    Case("Squeeze", [x, np.int64([])]).check([x.reshape(3, 2)])


PHASE = """<ir_version: 9, opset_import: ["": 18]>
phase (float[1, N, 1] signal, int64 length) => (float[1, F, B] angle)
<int64 hop = {5}, int64 first = {0}, int64 second = {1},
 float zero = {0}, float pi = {3.14159265}> {
    spectrum = STFT(signal, hop, , length)
    re = Gather<axis = 3>(spectrum, first)
    im = Gather<axis = 3>(spectrum, second)
    ratio = Div(im, re)
    base = Atan(ratio)
    up = Add(base, pi)
    down = Sub(base, pi)
    above = Greater(im, zero)
    left = Less(re, zero)
    turned = Where(above, up, down)
    angle = Where(left, turned, base)
}"""


@pytest.mark.parametrize("length", [16, 20, 37, 74])
def test_real_bins_of_a_spectrum_have_the_phase_of_atan2(length, rng):
    signal = noise(rng, 200)
    frames = np.lib.stride_tricks.sliding_window_view(signal, length)[::5]
    expected = np.angle(np.fft.rfft(frames.astype(np.float64))).astype(np.float32)
    feeds = {"signal": signal[None, :, None], "length": np.array(length)}
    assert (expected[:, 0] > 3).any()
    assert_close(headrace.load(parser.parse_model(PHASE)).run(feeds)["angle"][0], expected)


@pytest.mark.parametrize("shape", [(1,), (3, 5)])
def test_an_input_without_dimensions_takes_an_array(shape, rng):
    model = make_model([node("Neg", ["x"], ["y"])], {"x": (np.float32, [])}, ["y"])
    assert_matches_onnxruntime(model, {"x": noise(rng, *shape)})


def test_but_not_where_its_shape_is_read(rng):
    model = make_model([node("Size", ["x"], ["y"])], {"x": (np.float32, [])}, ["y"])
    with pytest.raises(headrace.Error, match=r"expected f32\[\]"):
        headrace.load(model).run(noise(rng, 3))


def test_optional_outputs_matter_only_when_read(rng):
    outputs = ["y", "mean", "inverse", "sum"]
    norm = node(
        "SkipSimplifiedLayerNormalization", ["x", "x", "g"], outputs, domain="com.microsoft"
    )
    feeds = {"x": noise(rng, 2, 3, 8), "g": noise(rng, 8)}
    assert_matches_onnxruntime(make_model([norm], feeds, ["y", "sum"]), feeds)
    with pytest.raises(headrace.Error, match="'mean' is an optional output"):
        headrace.load(make_model([norm], feeds, ["mean"]))
