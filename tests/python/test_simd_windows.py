"""Our own convolutions and pools, on seeded random problems."""

import numpy as np
import pytest

import headrace
from agreement import Judge
from simd_support import (
    judge,
    judge_conv,
    normal,
    random_window,
)
from support import assert_agrees, make_model, node


@pytest.mark.parametrize("seed", range(30))
def test_direct_convolution(seed):
    rng = np.random.default_rng(seed)
    attributes, size = random_window(rng, rng.integers(1, 4), (1, 2, 5))
    groups, inputs, outputs = rng.choice([1, 1, 3]), rng.choice([2, 3, 17, 70]), rng.integers(5, 40)
    if inputs <= 3 and attributes["kernel_shape"][-1] == 5:
        inputs = 17  # or it could be a first layer, which slides
    x = normal(rng, rng.integers(1, 3), groups * inputs, *size)
    w = normal(rng, groups * outputs, inputs, *attributes["kernel_shape"])
    if groups == 1 and set(attributes["strides"]) == {1}:
        w = w[:15]  # or Winograd's kernel could take it
    judge_conv(rng, "Conv", x, w, "simd_conv", group=int(groups), **attributes)


@pytest.mark.parametrize("outputs", [8, 9, 24, 37])
@pytest.mark.parametrize(("side", "stride"), [(3, 1), (3, 2), (5, 1), (7, 2)])
@pytest.mark.parametrize("width", [6, 14, 17])
def test_a_first_layer_need_not_fill_its_vectors(outputs, side, stride, width):
    rng = np.random.default_rng(outputs)
    x, w = normal(rng, 2, 3, 9, width), normal(rng, outputs, 3, side, side)
    judge_conv(rng, "Conv", x, w, "simd_sliding", strides=[stride] * 2, pads=[side // 2] * 4)


@pytest.mark.parametrize("shape", [(1, 24, 160, 161), (2, 70, 90, 91)])
def test_threads_share_out_the_pixels_of_a_global_pool(shape):
    rng = np.random.default_rng(0)
    nodes = [
        node("Conv", ["x", "w"], ["t"], group=shape[1]),
        node("GlobalAveragePool", ["t"], ["y"]),
    ]
    feeds, constants = {"x": normal(rng, *shape) + 1}, {"w": normal(rng, shape[1], 1, 3, 3)}
    judge(nodes, feeds, constants, "simd_reduce", step_count=2)


@pytest.mark.parametrize(
    ("shape", "outputs", "algorithm"),
    [
        ((1, 64, 20, 20), 64, "F(4x4,3x3)"),
        ((2, 35, 41, 30), 43, "F(4x4,3x3)"),
        ((1, 600, 19, 18), 72, "F(4x4,3x3)"),
        ((1, 130, 5, 9), 100, "F(2x2,3x3)"),
        ((1, 9, 3, 3), 8, "direct"),
    ],
)
@pytest.mark.parametrize("pads", [[1, 1, 1, 1], [0, 2, 2, 0]])
def test_winograd_convolution(shape, outputs, algorithm, pads):
    rng = np.random.default_rng([outputs, *pads])
    x, w = normal(rng, *shape), normal(rng, outputs, shape[1], 3, 3)
    assert judge_conv(rng, "Conv", x, w, "simd_winograd", pads=pads)["implementation"] == algorithm


@pytest.mark.parametrize(
    ("shape", "outputs"), [((1, 256, 7, 7), 250), ((1, 96, 4, 11), 512), ((2, 128, 3, 8), 200)]
)
def test_winograd_on_small_images_reads_only_the_taps(rng, shape, outputs):
    x, w = normal(rng, *shape), normal(rng, outputs, shape[1], 3, 3)
    step = judge_conv(rng, "Conv", x, w, "simd_winograd", pads=[1] * 4)
    has_32_registers = headrace.library_info()["isa"].startswith(("avx512", "amx"))
    assert step["implementation"].endswith("from taps") == has_32_registers


@pytest.mark.parametrize("inputs", range(1, 10))
@pytest.mark.parametrize("groups", [1, 2, 7])
@pytest.mark.parametrize("stride", [1, 2])
def test_every_small_count_of_channels(rng, inputs, groups, stride):
    """Several kernels meet here, and where depends on the width of the vectors."""
    feeds = {"x": normal(rng, 1, groups * inputs, 9, 23)}
    weights = {f"w{n}": normal(rng, groups * n, inputs, 3, 3) for n in (*range(1, 10), 16)}
    window = {"group": groups, "strides": [stride] * 2, "pads": [1] * 4}
    nodes = [node("Conv", ["x", name], [f"y{name}"], **window) for name in weights]
    source = make_model(nodes, feeds, [f"y{name}" for name in weights], weights)
    assert_agrees(Judge(source), feeds, headrace.load(source, passes=False).run(feeds))


@pytest.mark.parametrize("seed", range(30))
def test_depthwise_convolution(seed):
    rng = np.random.default_rng(seed)
    attributes, size = random_window(rng, rng.integers(1, 3), (2, 3, 3, 5, 7))
    channels = int(rng.choice([5, 8, 20, 67]))
    x = normal(rng, rng.integers(1, 3), channels, *size)
    w = normal(rng, channels, 1, *attributes["kernel_shape"])
    judge_conv(rng, "Conv", x, w, "simd_sliding", group=channels, **attributes)


@pytest.mark.parametrize("seed", range(25))
def test_transposed_convolution(seed):
    rng = np.random.default_rng(seed)
    attributes, size = random_window(rng, rng.integers(1, 4), (1, 2, 3, 4, 5))
    attributes["output_padding"] = [int(rng.integers(s)) for s in attributes["strides"]]
    groups, inputs = int(rng.choice([1, 1, 2])), rng.choice([1, 5, 24])
    x = normal(rng, rng.integers(1, 3), groups * inputs, *size)
    w = normal(
        rng, groups * inputs, rng.integers(1 + 4 * (inputs > 5), 30), *attributes["kernel_shape"]
    )
    judge_conv(rng, "ConvTranspose", x, w, "simd_conv_transpose", group=groups, **attributes)


@pytest.mark.parametrize("seed", range(20))
def test_pooling(seed):
    rng = np.random.default_rng(seed)
    attributes, size = random_window(rng, rng.integers(1, 3), (2, 3))
    attributes |= {"ceil_mode": seed // 4 % 2, "dilations": [1] * len(size)}
    op = ["MaxPool", "AveragePool", "AveragePool", "GlobalMaxPool"][seed % 4]
    if op == "AveragePool":
        attributes["count_include_pad"] = int(rng.integers(2))
    only = node(op, ["x"], ["y"], **({} if op.startswith("Global") else attributes))
    kernel = "simd_reduce" if op.startswith("Global") else "simd_pool"
    judge([only], {"x": normal(rng, 2, rng.choice([5, 16, 150]), *size)}, {}, kernel)


@pytest.mark.parametrize("seed", range(60))
def test_windows_into_few_channels(seed):
    rng = np.random.default_rng(seed)
    attributes, size = random_window(rng, rng.integers(1, 3), (1, 2, 3, 9))
    size[-1] += int(rng.choice([0, 130, 2500]))
    channels, op = int(rng.integers(1, 4)), ["Conv", "MaxPool", "AveragePool"][seed % 3]
    if op == "Conv":
        groups, inputs = int(rng.choice([1, channels])), int(rng.choice([1, 2, 7]))
        x, w = (
            normal(rng, 2, groups * inputs, *size),
            normal(rng, channels, inputs, *attributes["kernel_shape"]),
        )
        judge_conv(rng, op, x, w, "simd_planar", group=groups, **attributes)
        return
    attributes |= {"ceil_mode": seed // 3 % 2, "dilations": [1] * len(size)}
    if op == "AveragePool":
        attributes["count_include_pad"] = int(rng.integers(2))
    nodes = [node(op, ["x"], ["pooled"], **attributes), node("Tanh", ["pooled"], ["y"])]
    judge(nodes, {"x": normal(rng, 2, channels, *size)}, {}, "simd_planar")


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize(("side", "stride", "pad"), [(2, 2, 0), (3, 2, 1), (3, 1, 2)])
def test_small_square_pools_of_whole_vectors(rng, op, side, stride, pad):
    only = node(op, ["x"], ["y"], kernel_shape=[side] * 2, strides=[stride] * 2, pads=[pad] * 4)
    judge([only], {"x": normal(rng, 2, 32, 7, 10)}, {}, "simd_pool")


@pytest.mark.parametrize("dilations", [(12, 12), (1, 30), (30, 1)])
def test_taps_that_see_only_padding(rng, dilations):
    x, w = normal(rng, 2, 40, 20, 19), normal(rng, 15, 40, 3, 3)
    judge_conv(rng, "Conv", x, w, "simd_conv", dilations=dilations, pads=dilations * 2)
    w = normal(rng, 50, 40, 3, 3)
    judge_conv(rng, "Conv", x, w, "simd_winograd_1d", dilations=dilations, pads=dilations * 2)


@pytest.mark.parametrize("seed", range(40))
def test_convolutions_that_read_few_channels(seed):
    """First layers and narrow groups, at each unrolled window and any width."""
    rng = np.random.default_rng(seed)
    groups, inputs, outputs = [(1, 1, 16), (1, 3, 48), (5, 4, 4), (3, 8, 16), (2, 1, 16)][seed % 5]
    side, stride = [(3, 1), (3, 2), (5, 1), (7, 2)][seed // 5 % (2 if inputs == 4 else 4)]
    if inputs == 4 and headrace.library_info()["isa"] in ("baseline", "neon"):
        pytest.skip("with four lanes these groups are as any other")
    x = normal(rng, 2, groups * inputs, *rng.integers(side, 40, 2))
    w = normal(rng, groups * outputs, inputs, side, side)
    window = {"strides": [stride] * 2, "pads": rng.integers(0, side // 2 + 2, 4).tolist()}
    judge_conv(rng, "Conv", x, w, "simd_sliding", group=groups, **window)


@pytest.mark.parametrize("width", range(1, 24))
@pytest.mark.parametrize(("side", "stride", "dilation"), [(3, 1, 1), (5, 2, 1), (7, 1, 2)])
def test_depthwise_convolution_at_every_width(rng, width, side, stride, dilation):
    x, w = normal(rng, 1, 35, 19, width), normal(rng, 35, 1, side, side)
    window = {"strides": [stride] * 2, "dilations": [dilation] * 2}
    judge_conv(
        rng, "Conv", x, w, "simd_sliding", group=35, pads=[side // 2 * dilation] * 4, **window
    )


@pytest.mark.parametrize(("outputs", "patch"), [(1, [2, 2]), (3, [4, 3]), (2, [5])])
def test_transposed_convolution_into_few_channels(rng, outputs, patch):
    x = normal(rng, 2, 7, *[5, 101][-len(patch) :])
    w = normal(rng, 7, outputs, *patch)
    judge_conv(rng, "ConvTranspose", x, w, "simd_conv_transpose", group=1, strides=patch)


@pytest.mark.parametrize("seed", range(40))
def test_many_channels_into_a_few(seed):
    rng = np.random.default_rng(seed)
    attributes, size = random_window(rng, rng.integers(1, 4), (1, 2, 3, 4, 5))
    size[-1] += int(rng.choice([0, 130, 700]))
    inputs, outputs = int(rng.choice([8, 21])), int(rng.integers(1, 5))
    x, kernel = normal(rng, rng.integers(1, 3), inputs, *size), attributes["kernel_shape"]
    if seed % 2:
        attributes["strides"][-1] = 1
        op, w = "Conv", normal(rng, outputs, inputs, *kernel)
    else:
        attributes["strides"][0] = min(attributes["strides"][0], 5 - len(size))
        attributes["output_padding"] = [int(rng.integers(s)) for s in attributes["strides"]]
        outputs = min(outputs, 24 // int(np.prod(attributes["strides"])))
        op, w = "ConvTranspose", normal(rng, inputs, outputs, *kernel)
    judge_conv(rng, op, x, w, "simd_overlap_add", group=1, **attributes)


@pytest.mark.parametrize("seed", range(24))
def test_depthwise_convolution_that_is_transposed_or_has_three_axes(seed):
    rng = np.random.default_rng(seed)
    attributes, size = random_window(rng, rng.integers(1, 4) if seed % 3 else 3, (1, 2, 3, 4))
    if seed % 3:
        attributes["output_padding"] = [int(rng.integers(s)) for s in attributes["strides"]]
    channels = int(rng.choice([2, 16, 37]))
    x, w = normal(rng, 2, channels, *size), normal(rng, channels, 1, *attributes["kernel_shape"])
    op = "ConvTranspose" if seed % 3 else "Conv"
    judge_conv(rng, op, x, w, "simd_depthwise", group=channels, **attributes)


@pytest.mark.parametrize(
    ("size", "kernel", "dilations", "algorithm"),
    [
        ([1001], [3], [1], "F(4,3)"),
        ([700], [4], [2], "F(4,4)"),
        ([333], [5], [1], "F(4,5)"),
        ([900], [7], [3], "F(4,4)"),
        ([500], [9], [1], "F(4,5)"),
        ([1200], [11], [5], "F(4,4)"),
        ([400], [33], [1], "F(4,4)"),
        ([19, 23], [5, 5], [1, 1], "F(4,5)"),
        ([20, 24], [3, 3], [2, 2], "F(4,3)"),
        ([17, 19], [1, 7], [1, 1], "F(4,4)"),
        ([60, 5], [7, 1], [1, 1], "F(4,4)"),
        ([4, 9, 15], [3, 2, 3], [1, 1, 1], "F(4,3)"),
        ([31, 3, 4], [3, 1, 1], [1, 1, 1], "F(4,3)"),
        ([9], [3], [1], "direct"),
    ],
)
@pytest.mark.parametrize(("inputs", "outputs"), [(64, 80), (75, 270)])
def test_winograd_along_one_axis(size, kernel, dilations, algorithm, inputs, outputs):
    rng = np.random.default_rng([outputs, *size])
    pads = [int(rng.integers(k)) * d for k, d in zip(kernel * 2, dilations * 2, strict=True)]
    x, w = normal(rng, 1 + (inputs > 64), inputs, *size), normal(rng, outputs, inputs, *kernel)
    step = judge_conv(rng, "Conv", x, w, "simd_winograd_1d", pads=pads, dilations=dilations)
    assert step["implementation"] == algorithm
