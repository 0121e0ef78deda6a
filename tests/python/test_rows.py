"""Rows that no output needs are not computed. ONNX Runtime, which computes all, is the judge."""

import numpy as np
import pytest

import headrace
from agreement import Judge
from support import assert_agrees, make_model
from test_passes import Formula, normal

WIDTH, HEADS, SIZE = 24, 3, 8
LOWEST = np.finfo(np.float32).min


def ints(*values):
    return np.int64(values)


def linear(rng, x, depth, width):
    return ("Add", ("MatMul", x, normal(rng, depth, width) / depth**0.5), normal(rng, width))


def reshaped(x, like, *rest):
    """As exporters do it, with the batch and the length read from a tensor."""
    sizes = ("Concat", ("Shape", like, {"end": 2}), ints(*rest), {"axis": 0})
    return ("Reshape", x, sizes)


def layer(rng, x, guarded, like=None):
    like = like or x

    def heads(*order):
        split = reshaped(linear(rng, x, WIDTH, WIDTH), like, -1, SIZE)
        return ("Transpose", split, {"perm": order})

    def norm(y):
        return ("LayerNormalization", y, normal(rng, WIDTH), normal(rng, WIDTH))

    scores = ("Div", ("MatMul", heads(0, 2, 1, 3), heads(0, 2, 3, 1)), SIZE**0.5)
    weights = ("Softmax", ("Add", scores, "mask"))
    if guarded:
        weights = ("Where", ("IsNaN", weights), 0, weights)
    mixed = ("MatMul", weights, heads(0, 2, 1, 3))
    if guarded and like is x:  # as PyTorch's scaled_dot_product_attention is traced
        length = ("Shape", x, {"start": 1, "end": 2})
        sizes = ("Concat", ("Shape", mixed, {"end": 1}), ints(-1), length, ints(SIZE), {"axis": 0})
        mixed = ("Reshape", mixed, sizes)
    mixed = ("Transpose", mixed, {"perm": [0, 2, 1, 3]})
    y = norm(("Add", linear(rng, reshaped(mixed, like, -1), WIDTH, WIDTH), x))
    return norm(("Add", linear(rng, ("Gelu", linear(rng, y, WIDTH, 40)), 40, WIDTH), y))


def mean_by_weights(y):
    weights = ("Expand", ("Unsqueeze", "weights", ints(2)), ("Shape", y))
    return ("ReduceSum", ("Mul", y, weights), ints(1))


ENDS = {
    "first": lambda y: ("Gather", y, np.array(0), {"axis": 1}),
    "last": lambda y: ("Slice", y, ints(-2), ints(2**63 - 1), ints(1)),
    "pooled": mean_by_weights,
    "filled": lambda y: ("Where", ("Equal", ("Unsqueeze", "weights", ints(2)), 0), -7, y),
    "kept": lambda y: ("Where", ("Greater", ("Unsqueeze", "weights", ints(2)), 0), y, 0),
    "multiplied": lambda y: ("MatMul", ("Unsqueeze", "weights", ints(1)), y),
    "all": lambda y: y,
    "mean": lambda y: ("ReduceMean", y, ints(1)),
    "fourth": lambda y: ("Gather", y, np.array(3), {"axis": 1}),
}


def encoder(rng, end, guarded=False, shapes=None):
    formula = Formula()
    output = formula.name(
        ENDS[end](layer(rng, layer(rng, layer(rng, "x", guarded), guarded), guarded))
    )
    shapes = shapes or {"x": ["b", "t", WIDTH], "mask": [None] * 4, "weights": ["b", "t"]}
    inputs = {name: (np.float32, shape) for name, shape in shapes.items()}
    return make_model(formula.nodes, inputs, [output], formula.constants)


def padded(rng, lengths=(12, 5, 1, 7), hidden=LOWEST, length=12):
    live = np.arange(length) < np.array(lengths)[:, None]
    mask = np.float32(np.where(live, 0, hidden))[:, None, None, :]
    return {
        "x": normal(rng, len(lengths), length, WIDTH),
        "mask": mask,
        "weights": np.float32(live),
    }


def rows_of_products(source, feeds):
    """Checks the outputs, and returns the rows of each product with weights."""
    assert_agrees(Judge(source), feeds, headrace.load(source, check=True).run(feeds))
    return [
        int(np.prod(step["outputs"][0]["shape"][:-1]))
        for step in headrace.load(source).plan(feeds)["steps"]
        for _ in range(count_layers(step))
    ]


def count_layers(step):
    operators = [entry["op"] for entry in step["nodes"]]
    return operators.count("MatMul") * ("Softmax" not in operators)


@pytest.mark.parametrize("guarded", [False, True])
@pytest.mark.parametrize("hidden", [LOWEST, -np.inf])
def test_a_classifier_computes_live_rows_and_ends_with_one(rng, hidden, guarded):
    rows = rows_of_products(encoder(rng, "first", guarded), padded(rng, hidden=hidden))
    assert set(rows) == {25, 4} and rows.count(4) == 4


@pytest.mark.parametrize("end", ["pooled", "filled", "kept", "multiplied"])
def test_a_sentence_encoder_computes_the_rows_that_it_pools(rng, end):
    source, feeds = encoder(rng, end), padded(rng)
    assert max(rows_of_products(source, feeds)) == 25
    feeds["weights"][1, 8] = 0.5
    assert max(rows_of_products(source, feeds)) == 29


def test_padding_may_be_on_the_left(rng):
    feeds = {name: np.flip(x, -1).copy() for name, x in padded(rng).items()}
    assert set(rows_of_products(encoder(rng, "last"), feeds)) == {26, 8}


def test_fixed_shapes_are_packed_too(rng):
    feeds = padded(rng, [7])
    source = encoder(rng, "pooled", shapes={name: x.shape for name, x in feeds.items()})
    assert set(rows_of_products(source, feeds)) == {7}


def test_sizes_may_be_read_from_another_input_of_the_same_names(rng):
    formula = Formula()
    y = layer(rng, layer(rng, "x", True, like="weights"), True, like="weights")
    output = formula.name(mean_by_weights(y))
    shapes = {"x": ["b", "t", WIDTH], "mask": ["b", 1, 1, "t"], "weights": ["b", "t"]}
    inputs = {name: (np.float32, shape) for name, shape in shapes.items()}
    source = make_model(formula.nodes, inputs, [output], formula.constants)
    assert set(rows_of_products(source, padded(rng))) == {25}


def test_sequences_may_be_long(rng):
    feeds = padded(rng, [130, 49, 3, 9], length=140)
    assert set(rows_of_products(encoder(rng, "pooled", guarded=True), feeds)) == {191}


@pytest.mark.parametrize("end", ["all", "mean", "fourth"])
def test_an_output_that_reads_padding_gets_it(rng, end):
    assert set(rows_of_products(encoder(rng, end), padded(rng))) == {48}


@pytest.mark.parametrize("hidden", [-3, -1e4])
def test_a_weak_mask_hides_nothing(rng, hidden):
    assert set(rows_of_products(encoder(rng, "pooled"), padded(rng, hidden=hidden))) == {48}


def test_a_sequence_that_is_masked_wholly_is_computed_wholly(rng):
    assert max(rows_of_products(encoder(rng, "first"), padded(rng, [0, 5]))) == 17


def test_a_key_is_live_if_any_query_sees_it(rng):
    feeds = padded(rng)
    feeds["mask"] = np.tile(feeds["mask"], (1, HEADS, 12, 1)) + normal(rng, 4, HEADS, 12, 12)
    feeds["mask"][1, 2, 0, 9] = 0
    assert set(rows_of_products(encoder(rng, "pooled"), feeds)) == {30}


def test_a_mask_may_broadcast_the_batch(rng):
    feeds = padded(rng)
    feeds["mask"] = feeds["mask"][1:2]
    assert max(rows_of_products(encoder(rng, "first"), feeds)) == 20


@pytest.mark.parametrize("guarded", [False, True])
def test_nan_in_the_padding_reaches_the_result_as_it_would(rng, guarded):
    source, feeds = encoder(rng, "first", guarded), padded(rng)
    feeds["x"][1, 11, 0] = np.nan
    (y,) = headrace.load(source, check=True).run(feeds).values()
    assert np.isnan(y).all(axis=1).tolist() == [False, True, False, False]


@pytest.mark.parametrize("end", ["all", "pooled"])
def test_queries_keys_and_values_are_one_product_read_through_views(rng, end):
    source, feeds = encoder(rng, end), padded(rng)
    assert len(rows_of_products(source, feeds)) == 3 * 4
    steps = headrace.load(source).plan(feeds)["steps"]
    running = {entry["op"] for step in steps if step["runs"] for entry in step["nodes"]}
    assert not running & {"Split", "Reshape", "Transpose"}
    assert all(step["nodes"] for step in steps if step["runs"])


def test_operands_that_do_not_fit_still_fail(rng):
    formula = Formula()
    output = formula.name(ENDS["first"](linear(rng, ("Add", "a", "b"), WIDTH, WIDTH)))
    inputs = dict.fromkeys("ab", (np.float32, [1, None, WIDTH]))
    model = headrace.load(make_model(formula.nodes, inputs, [output], formula.constants))
    with pytest.raises(headrace.Error, match="broadcast"):
        model.run({"a": normal(rng, 1, 5, WIDTH), "b": normal(rng, 1, 7, WIDTH)})
