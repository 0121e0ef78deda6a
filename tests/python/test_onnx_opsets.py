"""Operators that are translated on import: older opsets and com.microsoft, against ONNX Runtime."""

import numpy as np
import pytest

import headrace
from agreement import Judge
from support import assert_agrees, assert_close, make_graph, make_model, node

RNG = np.random.default_rng(7)


def real(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def positive(*shape):
    return np.abs(real(*shape)) + np.float32(0.5)


def codes(dtype, *shape):
    """Within 7 bits, where ONNX Runtime's integer kernels cannot saturate."""
    low = -60 if dtype == np.int8 else 0
    return RNG.integers(low, low + 120, shape).astype(dtype)


def f32(*values):
    return np.array(values, np.float32)


def i32(*values):
    return np.array(values, np.int32)


def case(op, inputs, outputs=1, opset=21, **attributes):
    """`inputs` holds None for one that is left out; `outputs` is a count or a list of names."""
    names = ["" if value is None else f"x{i}" for i, value in enumerate(inputs)]
    values = {name: np.asarray(value) for name, value in zip(names, inputs, strict=True) if name}
    results = [f"y{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
    return pytest.param(node(op, names, results, **attributes), values, opset, id=f"{op}-{opset}")


def microsoft(op, inputs, outputs=1, **attributes):
    return case(op, inputs, outputs, domain="com.microsoft", **attributes)


def one_node(only, values, opset, knows_ranks=True):
    """The first input is fed and the others are constants."""
    (name, x), *constants = values.items()
    declared = {name: (x.dtype, x.shape if knows_ranks else None)}
    outputs = [output for output in only.output if output]
    return make_model([only], declared, outputs, dict(constants), opset), {name: x}


IMAGE = real(2, 4, 6, 8)
TOKENS = real(2, 5, 12)
STATISTICS = [real(4), real(4), real(4), positive(4)]
RECTANGLES = [f32([0, 1, 5, 4], [1.5, 0.5, 7, 5]), np.array([1, 0])]

OLDER = [
    case("BatchNormalization", [IMAGE, *STATISTICS], opset=7, spatial=1, epsilon=0.1),
    case("BatchNormalization", [IMAGE, *(positive(4, 6, 8) for _ in "sbmv")], opset=7, spatial=0),
    case("Clip", [IMAGE], opset=7, min=-0.5),
    case("Clip", [IMAGE], opset=10, min=-0.5, max=0.25),
    case("DFT", [real(2, 6, 4, 1)], opset=17),
    case("Dropout", [IMAGE], opset=7, ratio=0.3),
    case("GlobalLpPool", [IMAGE], p=3),
    case("GridSample", [IMAGE, real(2, 3, 3, 2)], opset=16, mode="bicubic"),
    case("Hardmax", [IMAGE], opset=11, axis=2),
    case("LogSoftmax", [IMAGE], opset=11, axis=-3),
    case("Pad", [IMAGE], opset=10, pads=[0, 0, 1, 2, 0, 1, 0, 3], value=1.5),
    case("Pad", [IMAGE], opset=10, pads=[0, 0, 1, 2, 0, 0, 0, 3], mode="reflect"),
    case("ReduceL2", [IMAGE], opset=13, axes=[1, -1], keepdims=0),
    case("ReduceMean", [IMAGE], opset=11),
    case("ReduceSum", [IMAGE], opset=11, axes=[2]),
    case("Resize", [IMAGE, f32(1, 1, 1.7, 2)], opset=10, mode="linear"),
    case("Resize", [IMAGE, f32(1, 1, 0.6, 1.7)], opset=10),
    case("Resize", [IMAGE, f32(), f32(), np.array([2, 4, 9, 5])], opset=11, mode="linear"),
    case(
        "Resize",
        [IMAGE, f32(), f32(1, 1, 1.5, 0.7)],
        opset=11,
        coordinate_transformation_mode="tf_half_pixel_for_nn",
    ),
    case("RoiAlign", [IMAGE, *RECTANGLES], opset=10, output_height=2, output_width=3),
    case("Scatter", [real(3, 3), np.array([[1, 0, 2]]), real(1, 3)], opset=9),
    case("Slice", [IMAGE], opset=9, starts=[1, -4], ends=[3, 1000], axes=[1, 3]),
    case("Slice", [IMAGE], opset=9, starts=[1], ends=[2]),
    case("Softmax", [IMAGE], opset=11),
    case("Softmax", [real(2, 5, 1, 1)], opset=9),
    case("Split", [IMAGE], 2, opset=11, axis=3, split=[3, 5]),
    case("Split", [IMAGE], 3, opset=13, axis=2),
    case("Squeeze", [real(1, 3, 1)], opset=11),
    case("Squeeze", [real(1, 3, 1)], opset=11, axes=[-1]),
    case("TopK", [IMAGE], 2, opset=9, k=3, axis=2),
    case("Unsqueeze", [IMAGE], opset=11, axes=[0, -1]),
    case("Upsample", [IMAGE], opset=7, scales=[1.0, 1.0, 2.0, 1.5]),
    case("Upsample", [IMAGE, f32(1, 1, 2, 3)], opset=9, mode="linear"),
]

WITHDRAWN = [
    case("Affine", [IMAGE], opset=7, alpha=0.5, beta=-1.0),
    case("Crop", [IMAGE], opset=7, border=[1, 2, 3, 0]),
    case("Crop", [IMAGE], opset=7, border=[1, 2, 0, 0], scale=[3, 5]),
    case("DynamicSlice", [IMAGE, i32(1, -4), i32(3, 99), i32(1, 3)], opset=9),
    case("ImageScaler", [IMAGE], opset=7, scale=0.5, bias=[1.0, -2.0, 0.0, 3.0]),
    case("ParametricSoftplus", [IMAGE], opset=7, alpha=0.5, beta=2.0),
    case("Scale", [IMAGE], opset=7, scale=3.0),
    case("ScaledTanh", [IMAGE], opset=7, alpha=0.5, beta=2.0),
]

FILTERS = [real(3, 4, 3, 3), real(3)]
PROJECTION = [real(12, 36) / 3, real(36)]
MASK = i32([1, 1, 1, 0, 0], [1, 1, 1, 1, 1])
IDS = i32([3, 1, 4, 1, 5], [0, 2, 6, 5, 3])
TABLES = [real(7, 12), real(9, 12), real(2, 12), real(12), real(12)]

FUSED = [
    microsoft("FusedConv", [IMAGE, *FILTERS], activation="Clip", activation_params=[0.0, 2.0]),
    microsoft("FusedConv", [IMAGE, *FILTERS, real(2, 3, 4, 6)], activation="Relu"),
    microsoft(
        "FusedConv",
        [IMAGE, *FILTERS],
        activation="HardSigmoid",
        activation_params=[0.1, 0.4],
        strides=[2, 1],
    ),
    microsoft(
        "FusedGemm",
        [real(3, 4), real(5, 4), real(5)],
        transB=1,
        activation="LeakyRelu",
        activation_alpha=0.3,
    ),
    microsoft("FusedMatMul", [real(2, 4, 3), real(2, 5, 4)], transA=1, transB=1, alpha=0.5),
    microsoft(
        "FusedMatMul", [real(3, 2, 6, 4), real(5, 2, 6, 4)], transBatchA=1, transBatchB=1, transB=1
    ),
    microsoft("Gelu", [TOKENS]),
    microsoft("BiasGelu", [TOKENS, real(12)]),
    microsoft("FastGelu", [TOKENS, real(12)]),
    microsoft("QuickGelu", [TOKENS]),
    microsoft("SkipLayerNormalization", [TOKENS, real(2, 5, 12), real(12)]),
    microsoft(
        "SkipLayerNormalization",
        [TOKENS, real(5, 12), real(12), real(12), real(12)],
        ["y", "", "", "sum"],
        epsilon=0.1,
    ),
    microsoft(
        "SkipSimplifiedLayerNormalization",
        [TOKENS, real(2, 5, 12), real(12), real(12)],
        ["y", "", "", "sum"],
    ),
    case("SimplifiedLayerNormalization", [TOKENS, real(12)], epsilon=0.1),
    microsoft("EmbedLayerNormalization", [IDS, MASK, *TABLES, MASK], 3),
    microsoft(
        "EmbedLayerNormalization", [IDS, None, *TABLES[:2], None, *TABLES[3:], None, IDS[:1]], 2
    ),
    microsoft("Attention", [TOKENS, *PROJECTION], num_heads=3, scale=0.7),
    microsoft("Attention", [TOKENS, *PROJECTION, MASK, None, real(1, 3, 5, 5)], num_heads=3),
    microsoft("Attention", [TOKENS, *PROJECTION, i32(3, 5)], num_heads=2, mask_filter_value=-2.0),
    microsoft("Attention", [TOKENS, *PROJECTION, i32(3, 5, 1, 2)], num_heads=2),
    microsoft("Attention", [TOKENS, *PROJECTION, np.int32(real(2, 5, 5) > -1)], num_heads=2),
    microsoft("Attention", [TOKENS, *PROJECTION], num_heads=2, qkv_hidden_sizes=[10, 10, 16]),
    microsoft(
        "Attention",
        [TOKENS, *PROJECTION, None, real(2, 2, 3, 2, 4)],
        2,
        num_heads=3,
        unidirectional=1,
    ),
    microsoft(
        "MultiHeadAttention", [real(2, 3, 12), TOKENS, real(2, 5, 6), real(30), MASK], num_heads=3
    ),
    microsoft("MultiHeadAttention", [TOKENS, real(2, 3, 7, 4), real(2, 3, 7, 4)], num_heads=3),
    microsoft(
        "MultiHeadAttention",
        [
            TOKENS,
            real(2, 5, 12),
            real(2, 5, 12),
            None,
            None,
            None,
            real(2, 3, 2, 4),
            real(2, 3, 2, 4),
        ],
        3,
        num_heads=3,
        unidirectional=1,
    ),
]


def quantized(*shape):
    return [codes(np.uint8, *shape), np.float32(0.0213), np.uint8(57)]


RESULT = [np.float32(0.0371), np.uint8(101)]
WEIGHTS, WEIGHT_SCALES = codes(np.int8, 12, 36), positive(36) / 100
WEIGHT_ZEROS = np.zeros(36, np.int8)
INPUT, INPUT_SCALE, INPUT_ZERO = quantized(2, 5, 12)
PER_FILTER = [codes(np.int8, 3, 4, 3, 3), positive(3) / 100, np.zeros(3, np.int8)]

QUANTIZED = [
    case(
        "QLinearConv",
        [*quantized(1, 4, 6, 6), *PER_FILTER, *RESULT, i32(900, -70, 4)],
        pads=[1] * 4,
    ),
    microsoft("QLinearConv", [*quantized(1, 6, 5, 4), *PER_FILTER, *RESULT], channels_last=1),
    microsoft("QLinearAdd", [*quantized(3, 20), *quantized(20), *RESULT]),
    microsoft("QLinearMul", [*quantized(3, 20), *quantized(3, 1), RESULT[0]]),
    microsoft("QLinearSigmoid", [*quantized(60), np.float32(1 / 256), np.uint8(0)]),
    microsoft("QLinearLeakyRelu", [*quantized(60), *RESULT], alpha=0.3),
    microsoft("QLinearAveragePool", [*quantized(1, 2, 6, 6), *RESULT], kernel_shape=[2, 3]),
    microsoft("QLinearGlobalAveragePool", [*quantized(2, 2, 2, 9), *RESULT], channels_last=1),
    microsoft("QLinearConcat", [*RESULT, *quantized(2, 3), *quantized(2, 4)], axis=1),
    microsoft("QLinearWhere", [real(4, 5) > 0, *quantized(4, 5), *quantized(5), *RESULT]),
    pytest.param(
        node(
            "QLinearSoftmax",
            ["x", "a", "b", "c", "d"],
            ["y"],
            domain="com.microsoft",
            axis=1,
            opset=11,
        ),
        dict(zip("xabcd", [*quantized(2, 3, 2), np.float32(1 / 256), np.uint8(0)], strict=True)),
        21,
        id="QLinearSoftmax",
    ),
    microsoft(
        "QGemm",
        [*quantized(3, 12), WEIGHTS, WEIGHT_SCALES, WEIGHT_ZEROS, codes(np.int32, 36) * 9],
        alpha=0.5,
    ),
    microsoft(
        "QGemm",
        [*quantized(3, 12), WEIGHTS.T, WEIGHT_SCALES, WEIGHT_ZEROS, None, *RESULT],
        transB=1,
    ),
    microsoft("QuantizeLinear", [TOKENS, np.float32(0.001), np.int16(3)]),
    microsoft(
        "QEmbedLayerNormalization",
        [
            IDS,
            MASK,
            *(codes(np.uint8, *table.shape) for table in TABLES),
            MASK,
            *positive(5) / 50,
            *codes(np.uint8, 5),
        ],
        2,
    ),
    microsoft("DequantizeLinear", quantized(4, 3)),
    microsoft("DynamicQuantizeMatMul", [TOKENS, WEIGHTS, WEIGHT_SCALES, WEIGHT_ZEROS, real(36)]),
    microsoft(
        "MatMulIntegerToFloat",
        [INPUT, WEIGHTS, INPUT_SCALE, WEIGHT_SCALES, INPUT_ZERO, None, real(36)],
    ),
    microsoft(
        "QAttention",
        [INPUT, WEIGHTS, real(36), INPUT_SCALE, WEIGHT_SCALES, MASK, INPUT_ZERO, WEIGHT_ZEROS],
        num_heads=3,
    ),
]


@pytest.mark.parametrize("knows_ranks", [True, False])
@pytest.mark.parametrize(("only", "values", "opset"), OLDER + WITHDRAWN + FUSED + QUANTIZED)
def test_agrees_with_onnxruntime(only, values, opset, knows_ranks):
    judge = Judge(one_node(only, values, opset)[0])
    model, feeds = one_node(only, values, opset, knows_ranks)
    outputs = headrace.load(model).run(feeds)
    if only.op_type.startswith("QLinear"):
        for name, expected in judge.run(feeds).items():
            assert (outputs[name].dtype, outputs[name].shape) == (expected.dtype, expected.shape)
            assert np.abs(outputs[name].astype(int) - expected).max() <= 1 < np.ptp(expected)
    else:
        assert_agrees(judge, feeds, outputs)


# ONNX Runtime does not run these forms.
def per_channel(values):
    return values[:, None, None]


def normalize_groups(x, scale, bias):
    groups = x.reshape(2, 2, -1)
    unit = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    return (unit * scale[:, None] + bias[:, None]).reshape(x.shape)


def norms_of_pairs(x):
    return np.sqrt((x.reshape(2, 4, 3, 2, 8) ** 2).sum(3))


WITHOUT_A_RUNTIME = [
    (case("LpPool", [IMAGE], opset=1, p=2.0, kernel_shape=[2, 1], strides=[2, 1]), norms_of_pairs),
    (case("Sub", [IMAGE, real(4, 6)], opset=6, broadcast=1, axis=1), lambda x, y: x - y[..., None]),
    (case("Mul", [IMAGE, real(8)], opset=1, broadcast=1, consumed_inputs=[0]), np.multiply),
    (case("PRelu", [IMAGE, real(4)], opset=6), lambda x, a: np.where(x > 0, x, x * per_channel(a))),
    (case("Cast", [IMAGE * 9], opset=1, to="INT32"), np.int32),
    (case("Concat", [IMAGE, IMAGE * 2], opset=1), lambda *parts: np.concatenate(parts, 1)),
    (case("Reshape", [IMAGE], opset=1, shape=[0, -1]), lambda x: x.reshape(2, -1)),
    (case("Tile", [IMAGE, np.int64(3), np.int64(2)], opset=1), lambda x, *_: np.tile(x, (3, 1))),
    (
        case("Upsample", [IMAGE], opset=1, height_scale=2.0, width_scale=1.0),
        lambda x: x.repeat(2, 2),
    ),
    (
        case("GroupNormalization", [IMAGE, real(2), real(2)], opset=18, num_groups=2),
        normalize_groups,
    ),
]


@pytest.mark.parametrize("knows_ranks", [True, False])
@pytest.mark.parametrize(
    ("example", "reference"), WITHOUT_A_RUNTIME, ids=[c.id for c, _ in WITHOUT_A_RUNTIME]
)
def test_agrees_with_numpy(example, reference, knows_ranks):
    only, values, opset = example.values
    model, feeds = one_node(only, values, opset, knows_ranks)
    assert_close(headrace.load(model).run(feeds)["y0"], reference(*values.values()))


@pytest.mark.parametrize(("spatial", "axes"), [(1, (0, 2, 3)), (0, (0,))])
def test_old_batch_normalization_in_training(spatial, axes):
    mean, variance = IMAGE.mean(axes), IMAGE.var(axes)
    scale, bias, old_mean, old_variance = (positive(*mean.shape) for _ in range(4))
    operands = [IMAGE, scale, bias, old_mean, old_variance]
    example = case("BatchNormalization", operands, 5, opset=7, spatial=spatial, momentum=0.75)
    model, feeds = one_node(*example.values)
    spread = per_channel if spatial else np.asarray
    expected = [
        (IMAGE - spread(mean)) * spread(scale / np.sqrt(variance + 1e-5)) + spread(bias),
        0.75 * old_mean + 0.25 * mean,
        0.75 * old_variance + 0.25 * variance,
        mean,
        variance,
    ]
    for actual, wanted in zip(headrace.load(model).run(feeds).values(), expected, strict=True):
        assert_close(actual, wanted)


@pytest.mark.parametrize(("opset", "dtype"), [(7, np.float32), (10, np.bool_)])
def test_the_mask_of_an_idle_dropout_keeps_all(opset, dtype):
    model, feeds = one_node(*case("Dropout", [IMAGE], 2, opset=opset).values)
    assert_close(headrace.load(model).run(feeds)["y1"], np.ones(IMAGE.shape, dtype))


@pytest.mark.parametrize("lengths", ["", "lengths"])
def test_scan_with_a_batch_axis(lengths):
    item = (np.float32, [3])
    steps = [node("Add", ["sum", "item"], ["next"]), node("Mul", ["next", "scale"], ["shown"])]
    body = make_graph(steps, {"sum": item, "item": item}, {"next": item, "shown": item})
    scan = node(
        "Scan",
        [lengths, "start", "items"],
        ["end", "all"],
        body=body,
        num_scan_inputs=1,
        directions=[1],
    )
    feeds = {
        "start": real(2, 3),
        "items": real(2, 4, 3),
        "scale": real(3),
        "lengths": np.array([4, 2]),
    }
    model = make_model([scan], feeds, ["end", "all"], opset=8)
    assert_agrees(Judge(model), feeds, headrace.load(model).run(feeds))
