"""Linear quantization and the integer products."""

import numpy as np
import pytest

import headrace
from single_node import Case, pick


def integers(rng, dtype, shape=()):
    limits = np.iinfo(dtype)
    return np.asarray(rng.integers(limits.min, limits.max, shape, endpoint=True), dtype)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16])
@pytest.mark.parametrize("seed", range(12))
def test_quantize_and_dequantize(seed, dtype):
    rng = np.random.default_rng(seed)
    shape = pick(rng, [9], [5, 7], [3, 10, 5], [50, 41, 37])
    axis = int(rng.integers(-len(shape), len(shape)))
    blocks = list(shape)
    blocks[axis] = -(-shape[axis] // 4)
    layout = [(), (shape[axis],), blocks][seed % 3]
    attributes = {"axis": axis, "block_size": 4 if seed % 3 == 2 else 0}
    scale = np.asarray(rng.uniform(0.5, 2, layout), np.float32)
    zero = None if seed >= 9 else integers(rng, dtype, layout)
    x = (rng.standard_normal(shape) * np.iinfo(dtype).max).astype(np.float32)
    for case in (
        Case("QuantizeLinear", [x, scale, zero], **attributes),
        Case("DequantizeLinear", [integers(rng, dtype, shape), scale, zero], **attributes),
    ):
        case.check(case.reference(), 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
def test_quantize_rounds_to_even_and_saturates(dtype):
    x = np.array([0.5, 1.5, 2.5, -0.5, -1.5, 300, -300, np.inf, -np.inf], dtype)
    expected = np.array([1, 3, 3, 1, -1, 127, -128, 127, -128], np.int8)
    Case("QuantizeLinear", [x, np.array(1, dtype), np.array(1, np.int8)]).check([expected])


def test_quantize_divides_in_the_precision_asked_for(rng):
    inputs = [rng.uniform(0, 9000, 100).astype(np.float32), np.array(0.3, np.float32)]
    case = Case("QuantizeLinear", inputs, opset=23, precision=10, output_dtype=5)
    case.check(case.reference())


def test_dequantize_a_bias(rng):
    case = Case(
        "DequantizeLinear", [integers(rng, np.int32, 9), rng.random(9).astype(np.float32)], axis=0
    )
    case.check(case.onnxruntime(), 0)


@pytest.mark.parametrize(("dtype", "scale_type"), [(np.int8, np.float64), (np.uint32, np.float32)])
@pytest.mark.parametrize("axis", [0, 1])
def test_dequantize_rare_types(rng, dtype, scale_type, axis):
    x, zeros = integers(rng, dtype, (4, 4)), integers(rng, dtype, 4)
    scales = rng.random(4).astype(scale_type)
    along = (4, 1) if axis == 0 else (1, 4)
    expected = (x.astype(np.float64) - zeros.reshape(along)) * scales.reshape(along)
    Case("DequantizeLinear", [x, scales, zeros], axis=axis).check([expected.astype(scale_type)], 0)


@pytest.mark.parametrize("zeros", ["none", "scalar", "vector", "full"])
@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((1, 1), (1, 1)),
        ((130, 77), (77, 67)),
        ((2, 3, 5, 16), (16, 33)),
        ((2, 1, 5, 9), (3, 9, 4)),
        ((3, 0), (0, 2)),
        ((0, 3), (3, 2)),
    ],
)
def test_matmul_integer(rng, a_shape, b_shape, zeros):
    for a_type, b_type in (np.uint8, np.int8), (np.int8, np.uint8):
        a, b = integers(rng, a_type, a_shape), integers(rng, b_type, b_shape)
        a_layout, b_layout = {
            "vector": (a_shape[-2], b_shape[-1]),
            "full": ((*a_shape[:-1], 1), (*b_shape[:-2], 1, b_shape[-1])),
        }.get(zeros, ((), ()))
        a_zero, b_zero = integers(rng, a_type, a_layout), integers(rng, b_type, b_layout)
        if zeros == "none":
            case, a_zero, b_zero = Case("MatMulInteger", [a, b]), 0, 0
        else:
            case = Case("MatMulInteger", [a, b, a_zero, b_zero])
        a_zero = a_zero[:, None] if zeros == "vector" else a_zero
        case.check([(a.astype(np.int32) - a_zero) @ (b.astype(np.int32) - b_zero)])


def test_matmul_integer_of_vectors_wraps():
    x = np.full(70001, 255, np.uint8)
    Case("MatMulInteger", [x, x]).check([np.array(70001 * 255 * 255).astype(np.int32)])


@pytest.mark.parametrize("seed", range(24))
def test_conv_integer(seed):
    rng = np.random.default_rng(seed)
    rank, groups = 1 + seed % 3, pick(rng, 1, 2, 6)
    filters = groups * pick(rng, 1, 5)
    x = integers(rng, pick(rng, np.uint8, np.int8), (2, 6, *rng.integers(5, 14, rank)))
    w = integers(
        rng, pick(rng, np.uint8, np.int8), (filters, 6 // groups, *rng.integers(1, 4, rank))
    )
    x_zero, w_zero = integers(rng, x.dtype), integers(rng, w.dtype, pick(rng, (), filters))
    attributes = {
        "group": groups,
        "strides": rng.integers(1, 3, rank).tolist(),
        "dilations": rng.integers(1, 3, rank).tolist(),
        "pads": rng.integers(0, 3, 2 * rank).tolist(),
    }
    # Every sum is below 2^24, so that f32 is exact.
    centred = [
        x.astype(np.float32) - x_zero,
        w.astype(np.float32) - w_zero.reshape(-1, *[1] * (rank + 1)),
    ]
    expected = Case("Conv", centred, **attributes).onnxruntime()[0].astype(np.int32)
    Case("ConvInteger", [x, w, x_zero, w_zero], **attributes).check([expected])


def ones(dtype, *shape):
    return np.ones(shape, dtype)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("QuantizeLinear", [ones("f", 2, 3), ones("f", 2)], {}, r"expected \[3\]"),
        (
            "QuantizeLinear",
            [ones("f", 2, 6), ones("f", 2, 2)],
            {"block_size": 2},
            r"expected \[2,3\]",
        ),
        ("QuantizeLinear", [ones("f", 2), ones("f")], {"output_dtype": 1}, "output_dtype"),
        ("DequantizeLinear", [ones("B", 2, 3), ones("f", 3), ones("B", 2)], {}, r"expected \[3\]"),
        ("DequantizeLinear", [ones("B", 2), ones("f"), ones("b")], {}, "expected u8"),
        ("MatMulInteger", [ones("B", 2, 3), ones("B", 2, 3)], {}, "as many columns"),
        ("MatMulInteger", [ones("B", 2, 3), ones("B", 3, 2), ones("B", 3)], {}, "broadcasts"),
        (
            "ConvInteger",
            [ones("B", 1, 1, 3), ones("B", 3, 1, 1), None, ones("B", 2)],
            {},
            "expected 3 elements",
        ),
    ],
)
def test_bad_inputs_are_refused(op, inputs, attributes, message):
    with pytest.raises(headrace.Error, match=message):
        Case(op, inputs, **attributes).run()
