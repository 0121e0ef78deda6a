"""The rewrites: each is seen to happen in the plan, and onnxruntime judges the result."""

import math

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import headrace
from support import assert_matches_onnxruntime, make_model, node


class Formula:
    """Writes nodes from nested tuples: ("Mul", "x", ("Sigmoid", "x")). Numbers are constants."""

    def __init__(self):
        self.nodes, self.constants, self.seen = [], {}, {}

    def name(self, term):
        if isinstance(term, str):
            return term
        if not isinstance(term, tuple):
            name = f"constant{len(self.constants)}"
            self.constants[name] = term if isinstance(term, np.ndarray) else np.float32(term)
            return name
        if id(term) not in self.seen:
            attributes = term[-1] if isinstance(term[-1], dict) else {}
            inputs = [self.name(part) for part in term[1 : len(term) - bool(attributes)]]
            self.seen[id(term)] = f"value{len(self.nodes)}"
            self.nodes.append(node(term[0], inputs, [self.seen[id(term)]], **attributes))
        return self.seen[id(term)]


def operators_after_passes(term, x, declared=None, every_step=False, **options):
    formula = Formula()
    output = formula.name(term)
    source = make_model(formula.nodes, {"x": declared or x}, [output], formula.constants)
    assert_matches_onnxruntime(source, {"x": x}, check=True, **options)
    steps = headrace.load(source, **options).plan({"x": x})["steps"]
    return [entry["op"] for step in steps if step["runs"] or every_step for entry in step["nodes"]]


def normal(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


TAILS = np.float32([-1e9, -1e3, -80, -30, -17, -5, -3, -1, 0, 1e-6, 1, 3, 5, 17, 30, 1e3, 1e9])
TAILS = np.append(TAILS, np.float32([np.nan, np.inf, -np.inf]))


def assert_same_at_each(term, x, atol=0.0):
    """Element by element, against ONNX's reference, which rewrites nothing."""
    formula = Formula()
    output = formula.name(term)
    source = make_model(formula.nodes, {"x": x}, [output], formula.constants)
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(source).run(None, {"x": x})
    np.testing.assert_allclose(headrace.load(source).run(x)[output], expected, 2e-5, atol)


ERF = ("Add", ("Erf", ("Div", "x", math.sqrt(2))), 1)
CUBIC = ("Add", "x", ("Mul", 0.044715, ("Pow", "x", 3)))
FACTORED = ("Mul", ("Mul", "x", 0.7978845608), ("Add", 1, ("Mul", ("Mul", 0.044715, "x"), "x")))
RELU6 = ("Clip", ("Add", "x", 3), 0, 6)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        (("Mul", ("Mul", "x", ERF), 0.5), "Gelu"),
        (("Mul", ("Mul", 0.5, "x"), ERF), "Gelu"),
        (("Mul", "x", ("Div", ERF, 2)), "Gelu"),
        (("Mul", ("Mul", "x", 0.5), ("Add", 1, ("Tanh", ("Mul", CUBIC, 0.7978846)))), "Gelu"),
        (("Mul", ("Mul", "x", 0.5), ("Add", ("Tanh", FACTORED), 1)), "Gelu"),
        (("Mul", ("Sigmoid", "x"), "x"), "Swish"),
        (("Div", "x", ("Add", 1, ("Exp", ("Neg", "x")))), "Swish"),
        (("Mul", "x", ("Sigmoid", ("Mul", "x", 1.702))), "Swish"),
        (("Div", ("Mul", "x", RELU6), 6), "HardSwish"),
        (("Mul", "x", ("HardSigmoid", "x", {"alpha": 1 / 6})), "HardSwish"),
        (("Div", RELU6, 6), "HardSigmoid"),
        (("Mul", "x", ("Tanh", ("Softplus", "x"))), "Mish"),
        (("Mul", "x", ("Tanh", ("Log", ("Add", ("Exp", "x"), 1)))), "Mish"),
        (("Mul", ("Mul", "x", 0.5), ("Add", ("Erf", ("Div", "x", 1.4142)), 1)), "Gelu"),
        (("Mul", ("Mul", "x", 0.5), ("Add", ("Erf", ("Mul", "x", 0.70703125)), 1)), "Gelu"),
        (("Mul", ("Mul", "x", 0.5), ("Sub", 1, ("Erf", ("Mul", ("Neg", "x"), 0.70711)))), "Gelu"),
        (("Mul", "x", ("Sigmoid", ("Mul", CUBIC, 1.5957691))), "Gelu"),
        (("Mul", "x", ("Mul", ("Min", ("Relu", ("Add", "x", 3)), 6), 0.16666667)), "HardSwish"),
        (("Mul", "x", ("HardSigmoid", "x", {"alpha": 0.166667})), "HardSwish"),
        (("Add", ("Div", ("Clip", "x", -3, 3), 6), 0.5), "HardSigmoid"),
        (("Reciprocal", ("Add", 1, ("Exp", ("Neg", "x")))), "Sigmoid"),
    ],
)
def test_activations_are_recognised_in_any_spelling(rng, term, expected):
    assert operators_after_passes(term, normal(rng, 4, 50) * 3) == [expected]
    assert_same_at_each(term, TAILS, atol=5e-5)


@pytest.mark.parametrize(
    "term",
    [
        ("Mul", "x", ("Sigmoid", ("Mul", "x", 1.001))),
        ("Mul", "x", ("HardSigmoid", "x")),
        ("Min", ("Mul", "x", ("Sigmoid", "x")), 3e6),
        ("Div", ("Mul", "x", ("Clip", ("Add", "x", 3), 0, 6.01)), 6),
        ("Mul", ("Mul", "x", 0.5), ("Add", ("Erf", ("Div", "x", 1.414)), 1)),
        ("Mul", ("Mul", "x", 0.5), ("Add", ("Erf", ("Div", "x", 1.4142135)), 1.000001)),
        ("Mul", ("Mul", "x", 0.5), ("Add", 1, ("Tanh", ("Mul", CUBIC, 0.798)))),
        ("Mul", "x", ("Sigmoid", ("Add", "x", 1e-6))),
        ("Div", "x", ("Add", 1.000001, ("Exp", ("Neg", "x")))),
        ("Mul", RELU6, 0.1666665),
        ("Mul", ("Sigmoid", "x"), 0.9999999),
        ("Sub", ("Add", ("Sigmoid", "x"), 1), 1),
        ("Mul", "x", ("Sigmoid", ("Clip", "x", -30, 30))),
    ],
)
def test_a_near_miss_is_left_as_it_is(rng, term):
    assert len(operators_after_passes(term, normal(rng, 4, 50) * 3)) > 1


SIGMOID, HARD = ("Sigmoid", "x"), ("HardSigmoid", "x", {"alpha": 1 / 6})


@pytest.mark.parametrize(
    "term",
    [
        ("Log", ("Add", SIGMOID, 1e-6)),
        ("Log", ("Add", SIGMOID, 1e-20)),
        ("Log", ("Max", SIGMOID, 1e-6)),
        ("Reciprocal", ("Add", HARD, 1e-6)),
        ("Reciprocal", ("Sub", 1, ("Min", HARD, 1 - 2**-20))),
        ("Reciprocal", ("Add", ("Div", ("Mul", "x", RELU6), 6), 1e-7)),
    ],
)
def test_a_guard_after_an_activation_survives(term):
    assert_same_at_each(term, TAILS)


def test_adding_zero_clears_the_sign_of_a_divisor():
    assert_same_at_each(("Div", 1, ("Add", "x", 0)), np.float32([-0.0, 0.0, 2]))


def test_a_dequantized_zero_is_positive():
    grid = (0.5, np.asarray(np.int8(0)))
    rounded = ("DequantizeLinear", ("QuantizeLinear", "x", *grid), *grid)
    assert_same_at_each(("Reciprocal", rounded), np.float32([-0.1, 0.1, 2]))


def test_counts_stay_exact_through_scales_and_guards(rng):
    mask = np.float32(rng.random((1, 1, 12, 12)) < 0.9)
    count = ("Conv", "x", np.ones((1, 1, 7, 7), np.float32))
    assert_same_at_each(("Floor", ("Mul", ("Mul", count, 0.1), 10)), mask)
    missing = ("Conv", "x", -np.ones((1, 1, 3, 3), np.float32), np.float32([9]))
    assert_same_at_each(("Log", ("Add", missing, 1e-8)), mask)


def test_a_difference_of_channels_is_taken_before_their_mean(rng):
    x = np.float32(1e7 + rng.integers(0, 9, (1, 2, 6, 6)))
    weights = np.float32([[1, -1], [-1, 1]]).reshape(2, 2, 1, 1)
    assert_same_at_each(("GlobalAveragePool", ("Conv", "x", weights)), x)


def test_extreme_scales_stay_where_they_keep_values_in_range(rng):
    x = np.abs(normal(rng, 1, 2, 3, 3))
    weights = np.abs(normal(rng, 2, 2, 1, 1))
    assert_same_at_each(("Mul", ("Conv", "x", weights * 1e10), 1e30), x * 1e-20)
    assert_same_at_each(("Mul", ("Conv", "x", weights * 1e-10), 1e-30), x * 1e30)
    scaled = ("Mul", "x", 1e-3)
    assert_same_at_each(("MatMul", scaled, ("Mul", ("Abs", "x"), 1e-3)), x * 1e20)


def test_a_residual_keeps_its_nan_where_the_factor_is_no_gate():
    x = np.float32([np.inf, 1, 2, 3]).reshape(1, 1, 2, 2)
    factor = ("Neg", ("ReduceMin", "x", np.int64([2, 3])))
    assert_same_at_each(("Add", "x", ("Mul", "x", ("Mul", factor, 0.5))), x)


def layer_norms(scale, bias):
    axes = np.int64([-1])
    mean = ("ReduceMean", "x", axes)
    centred = ("Sub", "x", mean)
    variance = ("Add", ("ReduceMean", ("Pow", centred, 2), axes), 1e-5)
    by_product = ("Add", 1e-5, ("ReduceMean", ("Mul", centred, centred), axes))
    factor = ("Mul", ("Reciprocal", ("Sqrt", by_product)), scale)
    return [
        ("Add", ("Mul", ("Div", centred, ("Sqrt", variance)), scale), bias),
        ("Div", ("Sub", "x", mean), ("Sqrt", variance)),
        ("Mul", scale, ("Mul", ("Pow", by_product, -0.5), centred)),
        ("Add", ("Mul", "x", factor), ("Sub", bias, ("Mul", mean, factor))),
    ]


@pytest.mark.parametrize("spelling", range(4))
def test_layer_norm_is_recognised(rng, spelling):
    term = layer_norms(normal(rng, 24), normal(rng, 1, 1, 24))[spelling]
    found = operators_after_passes(term, normal(rng, 2, 5, 24), (np.float32, ["n", "t", 24]))
    assert found == ["LayerNormalization"]


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_batch_norm_and_constant_arithmetic_fold_into_the_weights(rng, op):
    product = (op, "x", normal(rng, 60, 30, 3, 3), {"group": 2})
    statistics = [normal(rng, 60) for _ in range(3)] + [rng.random(60, np.float32) + 0.5]
    normalised = ("BatchNormalization", product, *statistics)
    term = ("Add", ("Mul", normalised, normal(rng, 60, 1, 1)), 0.25)
    assert operators_after_passes(term, normal(rng, 2, 60, 6, 6), fusion=False) == [op]


def test_padding_folds_into_the_convolution(rng):
    padded = ("Pad", "x", np.int64([0, 0, 1, 0, 0, 0, 2, 1]))
    term = ("Conv", padded, normal(rng, 4, 3, 3, 3), {"pads": [0, 1, 0, 0]})
    assert operators_after_passes(term, normal(rng, 1, 3, 6, 6)) == ["Conv"]


def test_what_changes_nothing_or_is_computed_twice_goes(rng):
    there_and_back = (
        "Transpose",
        ("Transpose", ("Mul", "x", 1), {"perm": [1, 2, 0]}),
        {"perm": [2, 0, 1]},
    )
    same = ("Cast", ("Dropout", ("Add", there_and_back, ("Sub", 2, 2))), {"to": 1})
    term = ("Atan", ("Mul", ("Sin", same), ("Sin", "x")))
    assert operators_after_passes(term, normal(rng, 2, 3, 4)) == ["Sin", "Mul", "Atan"]


def test_sizes_are_worked_out_when_a_shape_is_bound(rng):
    batch = ("Gather", ("Shape", "x"), np.int64([0]))
    term = ("Relu", ("Reshape", "x", ("Concat", batch, np.int64([-1]), {"axis": 0})))
    assert operators_after_passes(term, normal(rng, 2, 3, 4), (np.float32, ["n", "c", 4])) == [
        "Relu"
    ]


@pytest.mark.parametrize("zero", [np.uint8(100), np.int8(-3)])
def test_a_quantizer_and_its_inverse_stay_in_floats(rng, zero):
    grid = (0.01, np.asarray(zero))
    pooled = ("MaxPool", ("QuantizeLinear", "x", *grid), {"kernel_shape": [2, 2]})
    found = operators_after_passes(("DequantizeLinear", pooled, *grid), normal(rng, 1, 8, 5, 5))
    assert found == ["Div", "Round", "Clip", "Mul", "MaxPool"]


def test_pytorchs_group_norm_is_recognised(rng):
    grouped = ("Reshape", "x", np.int64([0, 4, -1]))
    normalised = ("InstanceNormalization", grouped, normal(rng, 4), normal(rng, 4))
    term = ("Reshape", normalised, ("Shape", "x"))
    found = operators_after_passes(
        term, normal(rng, 2, 12, 5, 3), (np.float32, ["n", 12, "h", "w"])
    )
    assert found == ["GroupNormalization"]


@pytest.mark.parametrize("depth", [258, 259])
def test_a_product_of_two_tensors_of_bytes_is_made_in_floats(rng, depth):
    term = ("Cast", ("MatMulInteger", "x", ("Transpose", "x")), {"to": 1})
    assert "MatMul" in operators_after_passes(term, rng.integers(0, 256, (6, depth), np.uint8))


@pytest.mark.parametrize("zero_shape", [(), (4,)])
def test_such_a_product_in_floats_keeps_its_zero_points(rng, zero_shape):
    zeros = np.asarray(np.uint8(9)), np.asarray(rng.integers(0, 256, zero_shape, np.uint8))
    term = ("Cast", ("MatMulInteger", "x", ("Transpose", "x"), *zeros), {"to": 1})
    assert "MatMul" in operators_after_passes(term, rng.integers(0, 256, (4, 30), np.uint8))


@pytest.mark.parametrize("count", [9, 20, 40])
@pytest.mark.parametrize("through_identity", [False, True])
def test_any_number_of_narrow_heads(rng, count, through_identity):
    """More than one convolution can hold, so that heads join others that are read already."""
    nodes, constants = [node("Identity", ["x"], ["same"])], {}
    for i in range(count):
        constants |= {f"w{i}": normal(rng, 1, 4, 1, 1), f"b{i}": normal(rng, 1)}
        operands = ["same" if through_identity else "x", f"w{i}", f"b{i}"]
        nodes += [node("Conv", operands, [f"head{i}"]), node("Tanh", [f"head{i}"], [f"y{i}"])]
    feeds = {"x": normal(rng, 1, 4, 5, 5)}
    outputs = [f"y{i}" for i in range(count)]
    assert_matches_onnxruntime(make_model(nodes, feeds, outputs, constants), feeds)


def test_a_split_into_thousands_of_uneven_parts(rng):
    sizes = rng.integers(0, 4, 3000)
    x, parts = normal(rng, sizes.sum(), 8), [f"part{i}" for i in range(len(sizes))]
    nodes = [node("Split", ["x", "sizes"], parts), node("Concat", parts[::-1], ["y"], axis=0)]
    y = headrace.load(make_model(nodes, {"x": x}, ["y"], {"sizes": sizes})).run(x)["y"]
    np.testing.assert_array_equal(y, np.concatenate(np.split(x, sizes.cumsum()[:-1])[::-1]))


def test_a_swap_of_the_last_axes_through_rank_3_is_one_transpose(rng):
    swapped = ("Transpose", ("Reshape", "x", np.int64([-1, 4, 5])), {"perm": [0, 2, 1]})
    term = ("MatMul", "x", ("Reshape", swapped, np.int64([2, 3, 5, 4])))
    x = normal(rng, 2, 3, 4, 5)
    assert "Reshape" not in operators_after_passes(term, x, every_step=True)


def test_a_layer_norm_may_take_its_root_as_a_power(rng):
    last = np.int64([-1])
    centred = ("Sub", "x", ("ReduceMean", "x", last))
    variance = ("ReduceMean", ("Mul", centred, centred), last)
    term = ("Mul", centred, ("Pow", ("Add", variance, 1e-5), -0.5))
    assert operators_after_passes(term, normal(rng, 3, 20)) == ["LayerNormalization"]


@pytest.mark.parametrize(("fill", "expected"), [(0, ["Conv"]), (1, ["Pad", "Conv"])])
def test_only_zeros_are_a_convolutions_own_padding(rng, fill, expected):
    padded = ("Pad", "x", np.int64([0, 0, 1, 0, 0, 0, 2, 1]), fill)
    term = ("Conv", padded, normal(rng, 4, 3, 3, 3), {"strides": [2, 1], "auto_pad": "VALID"})
    assert operators_after_passes(term, normal(rng, 1, 3, 6, 6)) == expected


def test_quantized_weights_may_be_transposed_after_their_dequantizer(rng):
    grid = (0.05, np.asarray(np.uint8(128)))
    x = ("DequantizeLinear", "x", *grid)
    integers, scales = rng.integers(-60, 60, (7, 20), np.int8), rng.random(7, np.float32)
    weights = ("Transpose", ("DequantizeLinear", integers, scales, {"axis": 0}))
    found = operators_after_passes(("MatMul", x, weights), rng.integers(0, 256, (3, 20), np.uint8))
    assert "MatMulInteger" in found


ONE_HOT_SPELLINGS = {
    "compared": ("Cast", ("Equal", ("Unsqueeze", "x", np.int64([-1])), np.arange(7)), {"to": 1}),
    "operator": ("OneHot", "x", np.array(7), np.float32([0, 1])),
}
INDICES = np.int64([[0, 6, 3, 7, 1000], [-1, -7, -8, -(2**40), 2**40]])


@pytest.mark.parametrize("spelling", ONE_HOT_SPELLINGS)
def test_a_product_with_one_hot_rows_is_a_gather(spelling, rng):
    rows, table = ONE_HOT_SPELLINGS[spelling], normal(rng, 7, 5)
    assert "MatMul" not in operators_after_passes(("MatMul", rows, table), INDICES)
    table[2, 1] = np.inf
    assert "MatMul" in operators_after_passes(("MatMul", rows, table), INDICES)


def test_other_encodings_stay_products(rng):
    for rows in [
        ("OneHot", "x", np.array(5), np.float32([0.5, 1])),
        ("OneHot", "x", np.array(5), np.float32([0, 1]), {"axis": 1}),
        ("Cast", ("Equal", "x", np.arange(5)), {"to": 1}),
        ("Cast", ("Equal", ("Unsqueeze", "x", np.int64([-1])), np.arange(1, 6)), {"to": 1}),
    ]:
        assert "MatMul" in operators_after_passes(("MatMul", rows, normal(rng, 5, 3)), INDICES)
