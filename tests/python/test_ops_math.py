"""Elementwise operators, reductions, TopK and the random operators, on their reference kernels."""

import functools
import math

import numpy as np
import onnx
import pytest

import headrace
from support import assert_matches_onnxruntime, make_model, make_op, node

FLOATS = [np.float16, np.float32, np.float64]
SIGNED = [np.int8, np.int16, np.int32, np.int64]
INTEGERS = [*SIGNED, np.uint8, np.uint16, np.uint32, np.uint64]
NUMBERS = FLOATS + INTEGERS
PRECISION = {np.float16: 2e-3, np.float32: 2e-6, np.float64: 1e-13}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def load(op, feeds, outputs=1, threads=2, **attributes):
    model = make_op(op, feeds, outputs=outputs, opset=onnx.defs.onnx_opset_version(), **attributes)
    return headrace.load(model, threads=threads, kernels="plain", passes=False)


def run(op, *inputs, **settings):
    feeds = {f"x{index}": np.asarray(x) for index, x in enumerate(inputs)}
    results = list(load(op, feeds, **settings).run(feeds).values())
    return results[0] if len(results) == 1 else results


def check(actual, expected, slack=1):
    """Element by element: floats to their own precision, and the rest exactly."""
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f":
        tolerance = slack * PRECISION[expected.dtype.type]
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(actual, expected)


def sample(rng, shape, dtype):
    """Integers cover their whole range."""
    if np.dtype(dtype).kind == "f":
        return np.asarray(rng.normal(0, 2, shape), dtype)
    if dtype is np.bool_:
        return np.asarray(rng.random(shape) < 0.5)
    return np.asarray(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, True))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def erf(x):
    return np.vectorize(math.erf)(x)


FLOAT_FUNCTIONS = [
    *[
        (op, {}, getattr(np, op.lower()))
        for op in [
            "Abs",
            "Sign",
            "Ceil",
            "Floor",
            "Round",
            "Reciprocal",
            "Sqrt",
            "Exp",
            "Log",
            "Sin",
            "Cos",
            "Tan",
            "Sinh",
            "Cosh",
            "Tanh",
        ]
    ],
    *[
        (f"A{op}", {}, getattr(np, f"arc{op}"))
        for op in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]
    ],
    ("Neg", {}, np.negative),
    ("Erf", {}, erf),
    ("Relu", {}, lambda x: np.maximum(x, 0)),
    ("LeakyRelu", {"alpha": 0.25}, lambda x: np.where(x < 0, x / 4, x)),
    ("Elu", {"alpha": 2.0}, lambda x: np.where(x < 0, 2 * np.expm1(x), x)),
    ("Selu", {"alpha": 2.0, "gamma": 3.0}, lambda x: 3 * np.where(x < 0, 2 * np.expm1(x), x)),
    ("Celu", {"alpha": 2.0}, lambda x: np.where(x < 0, 2 * np.expm1(x / 2), x)),
    ("ThresholdedRelu", {}, lambda x: np.where(x > 1, x, 0)),
    ("Shrink", {"bias": 0.25}, lambda x: np.where(abs(x) > 0.5, x - np.sign(x) / 4, 0)),
    ("Sigmoid", {}, sigmoid),
    ("HardSigmoid", {"alpha": 0.25}, lambda x: np.clip(x / 4 + 0.5, 0, 1)),
    ("HardSwish", {}, lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    ("Swish", {"alpha": 0.5}, lambda x: x * sigmoid(x / 2)),
    ("Softplus", {}, lambda x: np.logaddexp(x, 0)),
    ("Mish", {}, lambda x: x * np.tanh(np.logaddexp(x, 0))),
    ("Softsign", {}, lambda x: x / (1 + abs(x))),
    ("Gelu", {}, lambda x: x * (1 + erf(x / 2**0.5)) / 2),
    (
        "Gelu",
        {"approximate": "tanh"},
        lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    ),
]


@pytest.mark.parametrize(("op", "attributes", "function"), FLOAT_FUNCTIONS)
def test_float_functions(rng, op, attributes, function):
    special = [0, -0.0, 0.5, 1.5, -2.5, 1, -1, 200, -200, np.inf, -np.inf, np.nan]
    for dtype in FLOATS:
        x = np.append(rng.normal(0, 2, 1031), special).astype(dtype)
        check(run(op, x, **attributes), function(x.astype(np.float64)).astype(dtype))


@pytest.mark.parametrize("dtype", NUMBERS)
def test_arithmetic_and_comparisons_of_every_type(rng, dtype):
    a, b = sample(rng, (7, 37), dtype), sample(rng, 37, dtype)
    a[3] = b
    for op, function in {
        "Add": np.add,
        "Sub": np.subtract,
        "Mul": np.multiply,
        "Min": np.minimum,
        "Max": np.maximum,
        "Mod": np.mod,
        "Equal": np.equal,
        "Less": np.less,
        "LessOrEqual": np.less_equal,
        "Greater": np.greater,
        "GreaterOrEqual": np.greater_equal,
        "PRelu": lambda x, slope: np.where(x < 0, x * slope, x),
    }.items():
        check(run(op, a, b), function(a, b))
    check(run("Mod", a, b, fmod=1), np.fmod(a, b))
    check(run("Div", a, b), a / b if dtype in FLOATS else (a - np.fmod(a, b)) // b)
    check(run("Where", a > b, a, b), np.maximum(a, b))
    check(run("Clip", a, b.min(), b[0]), np.clip(a, b.min(), b[0]))
    for op, function in {"Abs": np.abs, "Neg": np.negative, "Sign": np.sign}.items():
        check(run(op, a), function(a))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_bit_operators(rng, dtype):
    a, b = sample(rng, 70, dtype), sample(rng, 70, dtype)
    check(run("BitwiseAnd", a, b), a & b)
    check(run("BitwiseOr", a, b), a | b)
    check(run("BitwiseXor", a, b), a ^ b)
    check(run("BitwiseNot", a), ~a)
    bits = np.arange(-1, 69).astype(dtype)
    check(run("BitShift", a, bits, direction="LEFT"), a << bits)
    check(run("BitShift", a, bits, direction="RIGHT"), a >> bits)


def test_logic_and_tests(rng):
    a, b = sample(rng, (5, 33), np.bool_), sample(rng, (5, 1), np.bool_)
    for op, expected in {"And": a & b, "Or": a | b, "Xor": a ^ b, "Equal": a == b}.items():
        check(run(op, a, b), expected)
    check(run("Not", a), ~a)
    check(run("Where", a, b, ~a), np.where(a, b, ~a))
    for dtype in FLOATS:
        x = np.array([1, np.inf, -np.inf, np.nan] * 9, dtype)
        check(run("IsNaN", x), np.isnan(x))
        check(run("IsInf", x), np.isinf(x))
        check(run("IsInf", x, detect_positive=0), np.isneginf(x))


@pytest.mark.parametrize("dtype", SIGNED)
def test_integer_division_never_traps(dtype):
    lowest = np.iinfo(dtype).min
    a, b = np.array([lowest, 7, -7], dtype), np.array([-1, 0, 0], dtype)
    check(run("Div", a, b), np.array([lowest, 0, 0], dtype))
    check(run("Mod", a, b), np.zeros(3, dtype))
    check(run("Mod", a, b, fmod=1), np.zeros(3, dtype))


def test_nan_passes_through_selections():
    a, b = np.float32([np.nan, 1, 2] * 9), np.float32([0, np.nan, 1] * 9)
    check(run("Min", a, b), np.minimum(a, b))
    check(run("Max", a, b), np.maximum(a, b))
    check(run("Clip", a, np.float32(0), np.float32(1.5)), np.clip(a, 0, 1.5))
    for size in (3, 300):
        x = np.where(np.eye(size), np.nan, 1).astype(np.float32)
        for axis in (0, 1):
            assert np.isnan(run("ReduceMax", x, [axis])).all()
            assert np.isnan(run("ReduceMin", x, [axis])).all()
            check(run("ArgMin", x, axis=axis, keepdims=0), np.arange(size))


@pytest.mark.parametrize(
    "shapes",
    [
        [(), ()],
        [(1,), ()],
        [(70001,), ()],
        [(0, 3), (3,)],
        [(2, 1, 0), (5, 1)],
        [(9001, 5), (5,)],
        [(9001, 5), (9001, 1)],
        [(3, 101, 127), (3, 1, 127)],
        [(3, 67, 13, 13), (67, 1, 1)],
        [(41, 1), (1, 1031)],
        [(5, 1, 171, 1, 3), (7, 1, 9, 3)],
    ],
)
def test_broadcasting_on_either_side(rng, shapes):
    for dtype in (np.float32, np.float16, np.int8):
        a, b = (sample(rng, shape, dtype) for shape in shapes)
        check(run("Sub", a, b), a - b)
        check(run("Sub", b, a), b - a)
        check(run("Less", a, b), a < b)


@pytest.mark.parametrize("count", [1, 2, 3, 7, 8, 13, 14, 40])
def test_any_number_of_inputs(rng, count):
    shapes = [(31,), (23, 31), (23, 1), ()]
    terms = [sample(rng, shapes[index % 4], np.float32) for index in range(count)]
    for op, function in {"Sum": np.add, "Min": np.minimum, "Max": np.maximum}.items():
        check(run(op, *terms), functools.reduce(function, terms))


def test_powers(rng):
    x = np.abs(sample(rng, (3, 35), np.float32))
    for exponent in (2, 3, 0.5, 1, -1, 0, 2.5):
        check(run("Pow", x, np.float32(exponent)), x**exponent)
    whole = rng.integers(-3, 4, 35)
    check(run("Pow", -x, whole), ((-x) ** whole).astype(np.float32))
    check(run("Pow", x[0], np.full((2, 1), 2.0)), np.tile(x[0] ** 2, (2, 1)))
    check(run("Pow", np.int32([2, 9, 10]), np.float32([3, 0.5, 0.5])), np.int32([8, 3, 3]))
    check(
        run("Pow", np.int64([3, -1, 2, 0]), np.int32([39, -3, -1, 0])), np.int64([3**39, -1, 0, 1])
    )


@pytest.mark.parametrize("source", [*NUMBERS, np.bool_])
def test_casts(rng, source):
    x = rng.uniform(0, 127, 1500).astype(source) if source in FLOATS else sample(rng, 1500, source)
    for target in [*NUMBERS, np.bool_]:
        code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(target))
        check(run("Cast", x, to=code), x.astype(target))
        check(run("CastLike", x, np.zeros((2, 7), target)), x.astype(target))
        if target in INTEGERS and np.dtype(target).itemsize == x.itemsize:
            check(run("BitCast", x, to=code), x.view(target))


def log_sum_exp(x, **where):
    return np.log(np.exp(x).sum(**where))


REDUCTIONS = {
    "ReduceSum": np.sum,
    "ReduceMean": np.mean,
    "ReduceMax": np.max,
    "ReduceMin": np.min,
    "ReduceProd": np.prod,
    "ReduceLogSumExp": log_sum_exp,
}


@pytest.mark.parametrize("op", REDUCTIONS)
@pytest.mark.parametrize("shape", [(3, 1, 5, 2), (2, 70, 1031), (4099, 3, 5), (3, 40001)])
def test_reductions_over_every_set_of_axes(rng, op, shape):
    x = rng.normal(1, 0.003, shape)
    feeds = {"x": x, "axes": (np.int64, ["count"])}
    alone, shared = (load(op, feeds, threads=threads) for threads in (1, 2))
    for bits in range(1, 2 ** len(shape)):
        axes = tuple(axis for axis in range(len(shape)) if bits >> axis & 1)
        feeds = {"x": x, "axes": np.array(axes) - len(shape) * (bits % 2)}
        result = shared.run(feeds)["y0"]
        check(result, REDUCTIONS[op](x, axis=axes, keepdims=True), slack=100)
        np.testing.assert_array_equal(alone.run(feeds)["y0"], result)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_reductions_of_every_type(rng, dtype):
    x = sample(rng, (5, 67, 19), dtype)
    for axis in (1, 2):
        check(run("ReduceMax", x, [axis], keepdims=0), x.max(axis))
        check(run("ReduceMin", x, [axis], keepdims=0), x.min(axis))
        total = x.sum(axis, np.float64 if dtype in FLOATS else dtype).astype(dtype)
        check(run("ReduceSum", x, [axis], keepdims=0), total, slack=4)
    small = rng.integers(0, 100, (4, 50)).astype(dtype)
    check(run("ReduceMean", small, [1], keepdims=0), small.mean(1, np.float64).astype(dtype))


def test_reductions_of_nothing():
    x = np.zeros((2, 0), np.float32)
    for op, value in {
        "ReduceSum": 0,
        "ReduceProd": 1,
        "ReduceMax": -np.inf,
        "ReduceMin": np.inf,
        "ReduceLogSumExp": -np.inf,
    }.items():
        check(run(op, x, [1]), np.full((2, 1), value, np.float32))
        check(run(op, x, [0]), np.zeros((1, 0), np.float32))
    check(run("ReduceMax", x.astype(np.int8), keepdims=0), np.int8(-128))
    check(run("ReduceMin", x.astype(np.uint64), keepdims=0), np.uint64(2**64 - 1))
    check(run("ReduceMin", x.astype(bool)).view(np.uint8), np.uint8([[1]]))
    check(run("ReduceMax", x.astype(bool), keepdims=0), False)
    check(run("ReduceSum", np.float32([1, 2]), noop_with_empty_axes=1), np.float32([1, 2]))


def test_long_sums_stay_accurate(rng):
    x = rng.uniform(1, 2, (1_000_000, 4)).astype(np.float32)
    check(run("ReduceSum", x, keepdims=0), np.float32(x.sum(dtype=np.float64)))
    check(run("ReduceMean", x, [0], keepdims=0), x.mean(0, np.float64).astype(np.float32))


def test_log_sum_exp_of_extreme_values():
    x = np.float32([[1000, 1000], [-1000, -np.inf], [-np.inf, -np.inf], [np.inf, 0]])
    check(run("ReduceLogSumExp", x, [1], keepdims=0), np.logaddexp(x[:, 0], x[:, 1]))


@pytest.mark.parametrize(
    "dtype", [np.float16, np.float32, np.float64, np.int8, np.int64, np.uint64]
)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_searches_and_scans_with_ties(rng, dtype, axis):
    x = rng.integers(0 if dtype is np.uint64 else -4, 5, (9, 13, 301)).astype(dtype)
    length = x.shape[axis]
    for op, function in {"ArgMax": np.argmax, "ArgMin": np.argmin}.items():
        check(run(op, x, axis=axis), function(x, axis, keepdims=True))
        last = length - 1 - function(np.flip(x, axis), axis)
        check(run(op, x, axis=axis, keepdims=0, select_last_index=1), last)
    for largest, k in [(1, 0), (1, 1), (0, 5), (1, length)]:
        order = np.argsort(x.astype(int) * (1 - 2 * largest), axis, "stable").take(range(k), axis)
        values, indices = run("TopK", x, [k], outputs=2, axis=axis, largest=largest)
        check(indices, order)
        check(values, np.take_along_axis(x, order, axis))
    totals = np.cumsum(x, axis, dtype)
    check(run("CumSum", x, axis), totals)
    check(run("CumSum", np.flip(x, axis), axis, exclusive=1, reverse=1), np.flip(totals - x, axis))
    check(run("CumProd", x[:5, :5, :5], axis), np.cumprod(x[:5, :5, :5], axis, dtype))


def test_top_k_takes_nan_as_largest_and_zeros_as_equal():
    x = np.float32([-0.0, np.inf, 0, np.nan, -np.inf])
    check(run("TopK", x, [5], outputs=2)[1], [3, 1, 0, 2, 4])
    check(run("TopK", x, [5], outputs=2, largest=0)[1], [4, 0, 2, 1, 3])


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_hardmax(rng, axis):
    feeds = {"x": rng.integers(0, 3, (4, 5, 6)).astype(np.float32)}
    (y,) = assert_matches_onnxruntime(make_op("Hardmax", feeds, axis=axis), feeds).values()
    np.testing.assert_array_equal(run("Hardmax", feeds["x"].astype(np.float64), axis=axis), y)


def test_determinants(rng):
    for shape in [(1, 1), (3, 2, 5, 5), (300, 9, 9), (2, 0, 0), (0, 3, 3)]:
        x = rng.normal(size=shape)
        check(run("Det", x), np.linalg.det(x), slack=1000)
    check(run("Det", np.float32([[1, 2], [2, 4]])), np.float32(0))


def test_random_distributions():
    uniform = run("RandomUniform", shape=[100_001], low=2.0, high=4.0, seed=1.0)
    counts, _ = np.histogram(uniform, 10, (2, 4))
    assert counts.sum() == uniform.size
    np.testing.assert_allclose(counts, 10_000, rtol=0.05)
    assert run("RandomUniformLike", np.zeros(100_000, np.float16), seed=1.0).max() < 1
    normal = run("RandomNormalLike", np.zeros(100_001), mean=3.0, scale=2.0, seed=1.0)
    np.testing.assert_allclose(
        np.quantile(normal, [0.0228, 0.1587, 0.5, 0.8413]), [-1, 1, 3, 5], atol=0.06
    )
    assert abs(np.corrcoef(normal[1:], normal[:-1])[0, 1]) < 0.02
    shares = np.float32([[0.1, 0, 0.9], [0.5, 0.5, 0]])
    for row, expected in zip(
        run("Multinomial", np.log(shares) + 500, sample_size=20_000, seed=1.0), shares, strict=True
    ):
        np.testing.assert_allclose(np.bincount(row, minlength=3) / row.size, expected, rtol=0.06)


def test_only_a_seed_repeats_the_draws():
    alone, shared = (run("RandomNormal", shape=[9999], seed=5.0, threads=n) for n in (1, 2))
    np.testing.assert_array_equal(alone, shared)
    assert (alone != run("RandomNormal", shape=[9999], seed=6.0)).mean() > 0.99
    twins = [node("RandomUniform", [], [name], shape=[999]) for name in "ab"]
    model = headrace.load(make_model(twins, {}, ["a", "b"]))
    first, second = model.run({}), model.run({})
    assert (first["a"] != first["b"]).mean() > 0.99
    assert (first["a"] != second["a"]).mean() > 0.99


@pytest.mark.parametrize("dtype", FLOATS)
def test_dropout(rng, dtype):
    x = sample(rng, 50_000, dtype)
    y, mask = run("Dropout", x, np.float32(0.75), True, outputs=2, seed=3)
    assert abs(mask.mean() - 0.25) < 0.01
    check(y, x * mask * 4)
    y, mask = run("Dropout", x, np.float32(0.75), False, outputs=2)
    assert mask.all()
    check(y, x)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("Add", [np.ones(2), np.ones(3)], {}, r"\[2\] and \[3\] do not broadcast"),
        ("Add", [np.ones(2), np.ones(2, np.int32)], {}, "input 1 is i32; expected f64"),
        ("Exp", [[1]], {}, "input 0 is i64"),
        ("PRelu", [np.ones(3), np.ones((2, 3))], {}, "does not broadcast"),
        ("Where", [1.0, 1.0, 1.0], {}, "expected bool"),
        ("Gelu", [1.0], {"approximate": "fast"}, "one of none, tanh"),
        ("BitCast", [1.0], {"to": 1}, "types of one size"),
        ("ReduceSum", [np.ones(2), [1]], {}, "axis 1 is out of range"),
        ("ArgMax", [np.ones((0, 2))], {}, "is empty"),
        ("CumSum", [np.ones(2), -2], {}, "axis -2 is out of range"),
        ("TopK", [np.ones(2), [3]], {"outputs": 2}, "k is 3"),
        ("TopK", [np.ones(2), [-1]], {"outputs": 2}, "k is -1"),
        ("Det", [np.ones((2, 3))], {}, "square"),
        ("Dropout", [np.ones(2), 1.0, True], {}, "ratio is 1"),
        ("RandomNormal", [], {"shape": [-2]}, "negative"),
        ("Multinomial", [np.ones((2, 0))], {}, "no classes"),
    ],
)
def test_errors_name_the_cause(op, inputs, attributes, message):
    with pytest.raises(headrace.Error, match=message):
        run(op, *inputs, **attributes)


@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMin"])
def test_extremes_of_many_terms_are_joined_from_parts(rng, op):
    x = rng.normal(size=(70_000, 2)).astype(np.float32)
    expected = x.max(0) if op == "ReduceMax" else x.min(0)
    np.testing.assert_array_equal(run(op, x, np.int64([0]), keepdims=0), expected)


def test_arrays_are_summed_only_where_their_slots_agree():
    x, total = np.float32([[1], [2], [3]]), headrace.Operator("Sum")
    cut = headrace.LoDTensor(x, [[0, 1, 3]])
    (slot,) = total([cut], [cut]).items
    np.testing.assert_array_equal(np.asarray(slot), 2 * x)
    assert slot.lod == [[0, 1, 3]]
    for other, message in (headrace.LoDTensor(x, [[0, 2, 3]]), "LoD differs"), (x[:2], "shape"):
        with pytest.raises(headrace.Error, match=f"slot 0 of input 1.*{message}"):
            total([cut], [other])


def test_the_remainder_of_floats_is_exact(rng):
    a, b = (np.float32(rng.standard_normal(50000) * 10 ** rng.uniform(-6, 6, 50000)) for _ in "ab")
    a[:20000] = np.nextafter(b[:20000] * np.float32(rng.integers(1, 2**25, 20000)), a[:20000])
    a[-4:], b[-4:] = [-6, 3, np.inf, 1], [3, np.inf, 1, 0]
    with np.errstate(invalid="ignore"):
        expected = np.fmod(a, b)
    np.testing.assert_array_equal(run("Mod", a, b, fmod=1), expected, strict=True)
