"""Resize, the sampling operators, Col2Im and NonMaxSuppression."""

import numpy as np
import pytest

import headrace
from single_node import Case, pick

TRANSFORMATIONS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
]


def normal(rng, *shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def floats(*values):
    return np.array(values, np.float32)


def ints(*values):
    return np.array(values, np.int64)


def zeros(*shape):
    return np.zeros(shape, np.float32)


@pytest.mark.parametrize("seed", range(90))
def test_resize_interpolates_along_any_axes(seed):
    rng = np.random.default_rng(seed)
    x = normal(
        rng, *rng.integers(3, 9, rng.integers(1, 6)), dtype=pick(rng, np.float32, np.float64)
    )
    axes = rng.permutation(x.ndim)[: rng.integers(1, x.ndim + 1)]
    transformation = TRANSFORMATIONS[seed % 6]
    roi = scales = sizes = None
    attributes = {}
    if transformation == "tf_crop_and_resize":
        roi = floats(*rng.uniform(-0.2, 0.4, len(axes)), *rng.uniform(0.6, 1.2, len(axes)))
    if rng.random() < 0.5:
        scales = floats(*rng.uniform(0.4, 2.5, len(axes)))
    else:
        sizes = rng.integers(2, 14, len(axes))
    # The reference picks wrong taps just below a whole position, which this pairing often meets.
    if sizes is not None and transformation != "half_pixel_symmetric":
        attributes["keep_aspect_ratio_policy"] = pick(rng, "stretch", "not_larger", "not_smaller")
    case = Case(
        "Resize",
        [x, roi, scales, sizes],
        axes=axes.tolist(),
        mode=pick(rng, "linear", "cubic"),
        antialias=pick(rng, 0, 1),
        exclude_outside=pick(rng, 0, 1),
        cubic_coeff_a=pick(rng, -0.5, -0.75),
        extrapolation_value=7.0,
        coordinate_transformation_mode=transformation,
        **attributes,
    )
    case.check(case.reference())


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_resize_keeps_the_aspect_ratio_symmetrically(rng, policy):
    case = Case(
        "Resize",
        [normal(rng, 7, 4), None, None, ints(12, 9)],
        mode="linear",
        keep_aspect_ratio_policy=policy,
        coordinate_transformation_mode="half_pixel_symmetric",
    )
    case.check(case.onnxruntime())


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
@pytest.mark.parametrize("transformation", [*TRANSFORMATIONS, "tf_half_pixel_for_nn"])
def test_resize_picks_the_same_neighbours_as_onnxruntime(rng, transformation, rounding):
    old = transformation == "tf_half_pixel_for_nn"
    roi = floats(0, 0, -0.1, 0.2, 1, 1, 0.8, 1.1) if "crop" in transformation else floats()
    for dtype in [np.float32, np.uint8, np.int32] * 2:
        x = rng.integers(0, 250, (2, 3, *rng.integers(2, 30, 2))).astype(dtype)
        sizes = ints(
            2, 3, *(pick(rng, 2 * n, n // 2, n + rng.integers(1, 40)) for n in x.shape[2:])
        )
        case = Case(
            "Resize",
            [x, roi, floats() if old else None, sizes],
            opset=11 if old else 19,
            nearest_mode=rounding,
            coordinate_transformation_mode=transformation,
        )
        case.check(case.onnxruntime(), 0)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("shape", "scales"),
    [
        ((1, 16, 60, 70), (1, 1, 2, 2)),
        ((1, 3, 200, 210), (1, 1, 0.7, 1.3)),
        ((1, 90, 80, 8), (1, 2, 1.5, 1)),
    ],
)
def test_resize_on_several_threads(rng, mode, shape, scales):
    case = Case("Resize", [normal(rng, *shape), None, floats(*scales)], mode=mode)
    case.check(case.onnxruntime())


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int32])
def test_resize_rounds_and_saturates_integers(rng, dtype):
    limits = np.iinfo(dtype)
    x = rng.choice([limits.min, 3, limits.max], (2, 6, 7))
    exact = Case("Resize", [x.astype(np.float64), None, floats(1, 2, 2)], mode="cubic").reference()[
        0
    ]
    expected = np.clip(np.rint(exact), limits.min, limits.max).astype(dtype)
    Case("Resize", [x.astype(dtype), None, floats(1, 2, 2)], mode="cubic").check([expected])


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("aligns", [0, 1])
@pytest.mark.parametrize(
    ("mode", "rank"), [("linear", 2), ("nearest", 2), ("cubic", 2), ("linear", 3), ("nearest", 3)]
)
def test_grid_sample(rng, mode, rank, aligns, padding):
    x = normal(rng, 3, 6, *rng.integers(2, 9, rank))
    grid = normal(rng, 3, *rng.integers(9, 24, rank), rank)
    case = Case("GridSample", [x, grid], mode=mode, padding_mode=padding, align_corners=aligns)
    case.check(case.onnxruntime())


@pytest.mark.parametrize("rank", [1, 3])
def test_grid_sample_cubic_at_other_ranks(rng, rank):
    x = normal(rng, 1, 2, *[4] * rank, dtype=np.float64)
    case = Case(
        "GridSample", [x, normal(rng, 1, *[3] * rank, rank, dtype=np.float64) / 2], mode="cubic"
    )
    case.check(case.reference())


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
def test_grid_sample_gives_zeros_far_outside(mode):
    grid = floats(np.nan, 0, np.inf, 0, 0, -1e30, 9, 9).reshape(1, 1, 4, 2)
    Case("GridSample", [zeros(1, 1, 3, 3) + np.inf, grid], mode=mode).check([zeros(1, 1, 1, 4)])


def regions(rng, count, size):
    corner = rng.uniform(-0.2 * size, size, (count, 2))
    return np.hstack([corner, corner + rng.uniform(0, size, (count, 2))]).astype(np.float32)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("transformation", ["half_pixel", "output_half_pixel"])
@pytest.mark.parametrize(
    ("ratio", "bins", "channels"), [(0, 1, 5), (0, 7, 3), (2, 7, 130), (3, 20, 4)]
)
def test_roi_align(rng, mode, transformation, ratio, bins, channels):
    inputs = [normal(rng, 2, channels, 50, 44), regions(rng, 20, 100), rng.integers(0, 2, 20)]
    case = Case(
        "RoiAlign",
        inputs,
        mode=mode,
        coordinate_transformation_mode=transformation,
        sampling_ratio=ratio,
        output_height=bins,
        output_width=bins + 1,
        spatial_scale=0.5,
    )
    case.check(case.onnxruntime())


def test_roi_align_takes_no_time_over_vast_regions():
    rois = floats(-1e12, -1e12, 1e12, 1e12, np.nan, 0, np.inf, 1).reshape(2, 4)
    (y,) = Case("RoiAlign", [zeros(1, 1, 4, 4) + 1, rois, ints(0, 0)]).run()
    np.testing.assert_allclose(y, 0, atol=1e-12)


@pytest.mark.parametrize("bins", [(1, 1), (3, 2), (7, 7)])
def test_max_roi_pool(rng, bins):
    rois = np.hstack([rng.integers(0, 2, (30, 1)).astype(np.float32), regions(rng, 30, 100)])
    case = Case(
        "MaxRoiPool", [normal(rng, 2, 5, 50, 44), rois], pooled_shape=bins, spatial_scale=0.5
    )
    case.check(case.onnxruntime(), 0)


def random_window(rng, rank):
    """The image, the kernel, the positions that it takes, and its attributes."""
    image, kernel = rng.integers(5, 12, rank), rng.integers(1, 4, rank)
    strides, dilations, pads = (
        rng.integers(1, 3, rank),
        rng.integers(1, 3, rank),
        rng.integers(0, 3, 2 * rank),
    )
    positions = (image + pads[:rank] + pads[rank:] - (kernel - 1) * dilations - 1) // strides + 1
    return (
        image,
        kernel,
        positions,
        {"strides": strides.tolist(), "dilations": dilations.tolist(), "pads": pads.tolist()},
    )


@pytest.mark.parametrize("seed", range(12))
def test_deform_conv(seed):
    rng = np.random.default_rng(seed)
    image, kernel, positions, window = random_window(rng, 2)
    groups, offset_groups = pick(rng, 1, 2, 3), pick(rng, 1, 2, 3)
    fields = offset_groups * kernel.prod()
    inputs = [
        normal(rng, 2, 6, *image),
        normal(rng, 12, 6 // groups, *kernel),
        2 * normal(rng, 2, 2 * fields, *positions),
        pick(rng, None, normal(rng, 12)),
        pick(rng, None, normal(rng, 2, fields, *positions)),
    ]
    case = Case("DeformConv", inputs, group=groups, offset_group=offset_groups, **window)
    case.check(case.onnxruntime())


@pytest.mark.parametrize("rank", [1, 3])
def test_deform_conv_without_offsets_is_conv(rng, rank):
    image, kernel, positions, window = random_window(rng, rank)
    x, w = normal(rng, 1, 2, *image), normal(rng, 3, 2, *kernel)
    case = Case("DeformConv", [x, w, zeros(1, rank * kernel.prod(), *positions)], **window)
    case.check(Case("Conv", [x, w], **window).onnxruntime())


@pytest.mark.parametrize("seed", range(12))
def test_col2im(seed):
    rng = np.random.default_rng(seed)
    image, block, positions, window = random_window(rng, 1 + seed % 3)
    case = Case(
        "Col2Im", [normal(rng, 2, 3 * block.prod(), positions.prod()), image, block], **window
    )
    case.check(case.reference())


@pytest.mark.parametrize("seed", range(16))
def test_non_max_suppression_keeps_the_order_of_onnxruntime(seed):
    rng = np.random.default_rng(seed)
    count = pick(rng, 1, 40, 900)
    boxes = rng.integers(0, 30, (2, count, 4)).astype(np.float32)
    scores = np.round(normal(rng, 2, 3, count), 1)
    limits = [
        ints(pick(rng, 5, 2**63 - 1)),
        floats(pick(rng, 0, 0.3, 0.5, 1)),
        pick(rng, None, floats(-0.5)),
    ]
    case = Case("NonMaxSuppression", [boxes, scores, *limits], center_point_box=seed % 2)
    case.check(case.onnxruntime())


@pytest.mark.parametrize(
    ("op", "inputs", "shape"),
    [
        ("Resize", [zeros(0, 2, 3), None, floats(1, 2, 2)], (0, 4, 6)),
        ("GridSample", [zeros(1, 2, 3, 3), zeros(1, 0, 4, 2)], (1, 2, 0, 4)),
        ("GridSample", [zeros(1, 2, 0, 3), zeros(1, 1, 4, 2)], (1, 2, 1, 4)),
        ("RoiAlign", [zeros(1, 2, 3, 3), zeros(0, 4), ints()], (0, 2, 1, 1)),
        ("RoiAlign", [zeros(1, 2, 0, 3), zeros(1, 4), ints(0)], (1, 2, 1, 1)),
        ("DeformConv", [zeros(1, 0, 2, 2), zeros(3, 0, 1, 1), zeros(1, 2, 2, 2)], (1, 3, 2, 2)),
        ("GlobalAveragePool", [zeros(0, 2, 2**20, 2**20, 0)], (0, 2, 1, 1, 1)),
        ("NonMaxSuppression", [zeros(1, 0, 4), zeros(1, 2, 0), ints(3)], (0, 3)),
        ("NonMaxSuppression", [zeros(1, 5, 4), zeros(1, 2, 5)], (0, 3)),
    ],
)
def test_empty_tensors(op, inputs, shape):
    (y,) = Case(op, inputs).run()
    assert y.shape == shape
    assert not y.any()


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("Resize", [zeros(2, 2), None, floats(1, -1)], "expected a positive"),
        ("Resize", [zeros(2, 2), None, floats(1, 1, 1)], "expected 2 elements"),
        ("Resize", [zeros(2, 2), None, floats(1, 1e30)], "at most"),
        ("Resize", [zeros(2, 2), None, floats(1, 1), ints(2, 2)], "both scales and sizes"),
        ("Resize", [zeros(2, 0), None, None, ints(2, 2)], "empty axis"),
        ("GridSample", [zeros(1, 1, 2, 2), zeros(1, 2, 2, 3)], r"expected \["),
        ("RoiAlign", [zeros(1, 1, 2, 2), zeros(1, 4), ints(1)], "batch index 1"),
        (
            "DeformConv",
            [zeros(1, 1, 2, 2), zeros(1, 1, 1, 1), zeros(1, 2, 1, 2)],
            r"expected \[1,2,2,2\]",
        ),
        ("Col2Im", [zeros(1, 4, 5), ints(3, 3), ints(2, 2)], r"expected \[1,4,4\]"),
        ("NonMaxSuppression", [zeros(1, 5, 4), zeros(1, 2, 4)], r"expected \["),
        (
            "NonMaxSuppression",
            [zeros(1, 5, 4), zeros(1, 2, 5), ints(1), floats(2)],
            "iou_threshold",
        ),
    ],
)
def test_bad_inputs_are_refused(op, inputs, message):
    with pytest.raises(headrace.Error, match=message):
        Case(op, inputs).run()


def test_region_maxima_keep_nan():
    x = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)
    x[0, 0, 1, 1] = np.nan
    box = floats(0, 0, 0, 3, 3)[None]
    assert np.isnan(Case("MaxRoiPool", [x, box], pooled_shape=[1, 1]).run()).all()
    assert np.isnan(Case("RoiAlign", [x, box[:, 1:], ints(0)], mode="max").run()).all()
