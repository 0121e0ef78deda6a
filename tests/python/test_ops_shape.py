"""The operators that move data, against NumPy and ONNX Runtime."""

import numpy as np
import pytest

import headrace
from support import assert_matches_onnxruntime, make_model, make_op, node

DTYPES = [np.bool_, np.int8, np.uint16, np.int32, np.int64, np.float16, np.float32, np.float64]
BIG = 2**63 - 1


def ints(*values):
    return np.array(values, np.int64)


def data(*shape, dtype=np.float32):
    values = np.random.default_rng(len(shape)).integers(-99, 99, shape)
    return np.asarray(values > 0 if dtype is np.bool_ else values).astype(dtype)


def run(op, *inputs, outputs=1, fed=1, opset=21, **attributes):
    """Feeds the first `fed` inputs, with free dimensions; the others are constants."""
    named = [(f"x{i}", np.asarray(x)) for i, x in enumerate(inputs)]
    feeds, names = dict(named[:fed]), [f"y{i}" for i in range(outputs)]
    declared = {name: (x.dtype, [None] * x.ndim) for name, x in feeds.items()}
    only = node(op, [name for name, _ in named], names, **attributes)
    model = make_model([only], declared, names, dict(named[fed:]), opset)
    return list(headrace.load(model, threads=2).run(feeds).values())


def check(expected, op, *inputs, **options):
    """With the operands as constants, and again as inputs."""
    expected = expected if isinstance(expected, list) else [expected]
    for fed in {1, len(inputs)}:
        results = run(op, *inputs, outputs=len(expected), fed=fed, **options)
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_array_equal(result, np.asarray(wanted), strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(2, 3, 5), (1, 1, 1), (3, 0, 2), (5, 131, 257)])
def test_every_type_and_size(dtype, shape):
    x, (a, b, c) = data(*shape, dtype=dtype), shape
    picks = ints(-1, 0, c // 2, 0)
    check(x.reshape(a, b * c), "Reshape", x, ints(0, -1))
    check(x.reshape(a * b, c), "Flatten", x, axis=-1)
    check(x[None, :, :, None], "Unsqueeze", x, ints(-2, 0))
    check(x.transpose(2, 0, 1), "Transpose", x, perm=[2, 0, 1])
    check(x[1:, :, ::-2], "Slice", x, ints(-1, 1), ints(-BIG, BIG), ints(2, 0), ints(-2, 1))
    check(np.split(x, [1], -1), "Split", x, ints(1, c - 1), axis=-1)
    check(np.broadcast_to(x, (2, *shape)), "Expand", x, ints(2, 1, 1, 1))
    check(np.tile(x, (2, 1, 3)), "Tile", x, ints(2, 1, 3))
    check(np.concatenate([x, x[..., :1], x], 2), "Concat", x, x[..., :1], x, axis=2)
    check(np.concatenate([x[:0], x, x]), "Concat", x[:0], x, x, axis=0)
    check(np.pad(x, [(1, 0), (0, 2), (3, 1)]), "Pad", x, ints(1, 0, 3, 0, 2, 1))
    check(x[..., picks], "Gather", x, picks, axis=2)
    check(x[-1], "Gather", x, np.int32(-1))
    check(np.triu(x, 1), "Trilu", x, np.int64(1))
    check(np.tril(x, -2), "Trilu", x, np.int64(-2), upper=0)
    check(np.array(np.nonzero(x)), "NonZero", x)
    check(x[..., :1], "Compress", x, np.array([True]), axis=-1)
    check(ints(b, c), "Shape", x, start=-2)
    check(np.int64(x.size), "Size", x)


def test_slices_match_numpy(rng):
    x = data(5, 6)
    declared = {"x": x} | dict.fromkeys(["starts", "ends", "axes", "steps"], ints(0, 0))
    model = headrace.load(make_op("Slice", declared))
    for _ in range(300):
        starts = rng.choice([-5, -2, -1, 0, 1, 4, 5, 7, BIG], 2)
        ends = rng.choice([-BIG - 1, -7, -5, -1, 0, 1, 5, 6, BIG], 2)
        steps = rng.choice([-BIG - 1, -3, -1, 1, 2, BIG], 2)
        feeds = {"x": x, "starts": starts, "ends": ends, "axes": ints(0, -1), "steps": steps}
        # Unlike in NumPy, the largest number means "to the end" in both directions.
        stops = [None if end == BIG else end for end in ends.tolist()]
        expected = x[tuple(map(slice, starts.tolist(), stops, steps.tolist()))]
        np.testing.assert_array_equal(model.run(feeds)["y0"], expected, strict=True)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pads_match_numpy(rng, mode):
    x = data(3, 5, 4)
    model = headrace.load(make_op("Pad", {"x": x, "pads": ints(*[0] * 6)}, mode=mode))
    for _ in range(100):
        pads = rng.integers(-1, 9, (2, 3))
        crops = np.maximum(-pads, 0)
        kept = x[tuple(map(slice, crops[0], x.shape - crops[1]))]
        result = model.run({"x": x, "pads": pads.ravel()})["y0"]
        np.testing.assert_array_equal(result, np.pad(kept, np.maximum(pads, 0).T, mode))


def test_chains_of_views(rng):
    nodes = [
        node("Transpose", ["x"], ["a"], perm=[0, 2, 3, 1]),
        node("Slice", ["a", "last", "least", "two", "last"], ["b"]),
        node("Unsqueeze", ["b", "two"], ["c"]),
        node("Expand", ["c", "wide"], ["d"]),
        node("Split", ["d"], ["e", "f", "g"], axis=-1, num_outputs=3),
        node("Squeeze", ["g", "last"], ["h"]),
        node("Relu", ["f"], ["i"]),
        node("Concat", ["i", "e"], ["j"], axis=2),
        node("Flatten", ["j"], ["k"], axis=3),
    ]
    constants = {"last": ints(-1), "least": ints(-BIG), "two": ints(2), "wide": ints(2, 1, 1)}
    model = make_model(nodes, {"x": (np.float32, ["n", 7, "h", "w"])}, ["h", "k"], constants)
    for shape in [(1, 7, 1, 1), (2, 7, 3, 5)]:
        assert_matches_onnxruntime(model, {"x": rng.standard_normal(shape, np.float32)})


def test_corner_cases():
    x = data(2, 1, 3)
    check(x[:, 0], "Squeeze", x)
    check(x[:0].reshape(0, 3, 1), "Reshape", x[:0], ints(0, -1, 1))
    check(x[:0].reshape(3, 0), "Reshape", x[:0], ints(3, 0), allowzero=1)
    check(np.float32(4), "Reshape", np.float32([4]), ints())
    check(x, "Concat", data(0), x, axis=1)
    check(np.full((2, 1, 1), 7, np.float32), "Pad", x, ints(-4, 2), np.float32(7), ints(-1))
    deep = data(*[2] * 7)
    check(np.tile(deep, [2] * 7), "Tile", deep, ints(*[2] * 7))
    check(ints(-BIG, 0), "Range", np.int64(-BIG), np.int64(BIG), np.int64(BIG))
    check(np.arange(900, 0, -1.5), "Range", 900.0, 0.0, -1.5)
    check(ints(), "Range", np.int64(3), np.int64(1), np.int64(1))
    check(np.eye(3, 5, -1, np.int32), "EyeLike", data(3, 5), k=-1, dtype=6)
    one_hot = ints([5, 5, 2], [2, 5, 5], [5, 5, 5]).T
    check(one_hot, "OneHot", ints(-1, 0, 3), np.int64(3), ints(5, 2), axis=0)


@pytest.mark.parametrize("shape", [(3, 4, 5), (40, 50, 60)])
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_gathers_and_scatters_of_elements(rng, shape, axis, dtype):
    x = data(*shape, dtype=dtype)
    picks = rng.integers(-shape[axis], shape[axis], np.subtract(shape, 1))
    places = list(np.indices(picks.shape))
    places[axis] = picks
    tuples, places = np.stack(places, -1), tuple(places)
    updates = rng.integers(-2, 3, picks.shape).astype(dtype)
    check(x[places], "GatherElements", x, picks.astype(np.int32), axis=axis)
    check(x[places], "GatherND", x, tuples)
    combinations = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
    for reduction, combine in combinations.items():
        expected = x.copy()
        combine.at(expected, places, updates)
        check(expected, "ScatterElements", x, picks, updates, axis=axis, reduction=reduction)
        check(expected, "ScatterND", x, tuples, updates, reduction=reduction)


def test_scattered_means_round_down_and_do_not_overflow():
    x = np.tile(np.int8([[127], [-128], [5]]), 70)
    updates = np.tile(np.int8([[127], [-127], [126]]), 70)
    expected = np.tile(np.int8([[126], [-128], [5]]), 70)
    check(expected, "ScatterND", x, ints([0], [1], [0]), updates, reduction="mean")
    huge = np.float64([1e308, 1])
    check(huge, "ScatterElements", huge, ints(0, 1), huge, reduction="mean")


@pytest.mark.parametrize("dtype", [np.uint64, np.int8, np.float32])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_unique(rng, dtype, axis):
    x = rng.integers(-1, 2, (9, 30) if axis else (30, 2)).astype(dtype)
    values, first, inverse, counts = np.unique(x, True, True, True, axis)
    attributes = {} if axis is None else {"axis": axis}
    check([values, first, inverse.ravel(), counts], "Unique", x, **attributes)
    order = np.argsort(first)
    unsorted = [values.take(order, axis or 0), first[order], np.argsort(order)[inverse.ravel()]]
    check(unsorted, "Unique", x, sorted=0, **attributes)


X = data(2, 3)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("Reshape", [X, ints(4, -1)], {}, r"cannot reshape \[2,3\]"),
        ("Reshape", [X, ints(-1, -1)], {}, "a single -1"),
        ("Reshape", [X, ints(BIG, BIG, -1)], {}, "cannot reshape"),
        ("Squeeze", [X, ints(0)], {}, "expected size 1"),
        ("Unsqueeze", [X, ints(1, 1)], {}, "twice"),
        ("Transpose", [X], {"perm": [0, 0]}, "twice"),
        ("Expand", [X, ints(2, 2)], {}, "do not broadcast"),
        ("Tile", [X, ints(BIG, 2)], {}, "too large"),
        ("Slice", [X, ints(0), ints(1), ints(0), ints(0)], {}, "step along axis 0 is 0"),
        ("Split", [X, ints(3)], {}, "add up to 3; expected 2"),
        ("Concat", [X, data(2, 4)], {"axis": 0}, r"input 1 is \[2,4\]"),
        ("Pad", [X, ints(0, -2, 0, -2)], {}, "leave nothing"),
        ("Pad", [X, ints(0, BIG, 0, BIG)], {}, "too large"),
        ("Gather", [X, ints(0, 2)], {}, "index 2 is out of range"),
        ("GatherElements", [X, ints([-3])], {}, "index -3 is out of range"),
        ("GatherElements", [X, ints([0] * 4)], {}, "exceeds"),
        ("GatherND", [X, ints(0, 0, 0)], {}, "do not suit"),
        ("ScatterND", [X, ints([1, 3]), data(1)], {}, "index 3 is out of range"),
        ("ScatterND", [X, ints([1]), data(1, 2)], {}, r"expected \[1,3\]"),
        ("ReverseSequence", [X, ints(1, 1, 3)], {}, "length is 3"),
        ("TensorScatter", [X, X, ints(0, 1)], {"axis": 1, "opset": 24}, "do not fit"),
        ("Range", [np.int64(0)] * 3, {}, "delta is 0"),
        ("Range", [0.0, np.nan, 1.0], {}, "nan elements"),
    ],
)
def test_bad_operands_are_named(op, inputs, attributes, message):
    for fed in {1, len(inputs)}:
        with pytest.raises(headrace.Error, match=message):
            run(op, *inputs, fed=fed, **attributes)
