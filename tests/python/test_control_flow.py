"""If, Loop, Scan, sequences and optionals, against NumPy and ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import headrace
from support import assert_matches_onnxruntime, make_graph, make_model, node

COUNT, FLAG, VECTOR = (np.int64, []), (np.bool_, []), (np.float32, [None])
TENSOR = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
SEQUENCE = helper.make_sequence_type_proto(TENSOR)


def loop_body(nodes, carried, outputs):
    """A body that never asks to stop."""
    inputs = {"i": COUNT, "going": FLAG} | carried
    return make_graph([node("Identity", ["going"], ["on"]), *nodes], inputs, {"on": FLAG} | outputs)


def branch(op, inputs, output):
    return make_graph([node(op, inputs, [output])], {}, {output: VECTOR})


def nested_model():
    """A loop whose branches read the loop's values and the outermost graph's."""
    choice = node(
        "If",
        ["early"],
        ["next"],
        then_branch=branch("Add", ["sum", "x"], "added"),
        else_branch=branch("Mul", ["sum", "scale"], "scaled"),
    )
    body = loop_body(
        [node("Less", ["i", "two"], ["early"]), choice, node("Neg", ["sum"], ["seen"])],
        {"sum": VECTOR},
        {"next": VECTOR, "seen": (np.float32, [3])},
    )
    loop = node("Loop", ["n", "", "x"], ["total", "history"], body=body)
    constants = {"two": np.int64(2), "scale": np.float32([0.5])}
    return make_model([loop], {"n": COUNT, "x": VECTOR}, ["total", "history"], constants)


@pytest.mark.parametrize("trips", [0, 1, 2, 5, 40])
def test_nested_bodies_read_outer_values(trips):
    feeds = {"n": np.array(trips), "x": np.float32([1, -2, 3])}
    outputs = assert_matches_onnxruntime(nested_model(), feeds)
    assert outputs["history"].shape == (trips, 3)


def test_one_model_serves_changing_trip_counts():
    model, x = headrace.load(nested_model()), np.float32([1, -2, 3])
    for trips in [30, 1, 0, 4, 31]:
        expected = x * (1 + min(trips, 2)) * 0.5 ** max(trips - 2, 0)
        np.testing.assert_array_equal(model.run({"n": np.array(trips), "x": x})["total"], expected)


def test_allocations_do_not_follow_the_trip_count():
    model, x = headrace.load(nested_model()), np.float32([1, -2, 3])

    def allocations(trips):
        feeds = {"n": np.array(trips), "x": x}
        model.run(feeds)
        before = headrace.counters()["allocations"]
        model.run(feeds)
        return headrace.counters()["allocations"] - before

    assert allocations(2000) == allocations(5)


def test_a_seeded_node_draws_anew_on_every_trip_and_in_every_run():
    draw = node("RandomUniform", [], ["r"], shape=[1], seed=7.0)
    inner = node("Loop", ["n", ""], ["rs"], body=loop_body([draw], {}, {"r": VECTOR}))
    outer = node("Loop", ["n", ""], ["y"], body=loop_body([inner], {}, {"rs": TENSOR}))
    source, feeds = make_model([outer], {"n": COUNT}, ["y"]), {"n": np.array(4)}
    first, again = headrace.load(source), headrace.load(source)
    draws = [first.run(feeds)["y"] for _ in range(3)]
    assert len(np.unique(draws)) == 3 * 4 * 4
    np.testing.assert_array_equal(draws, [again.run(feeds)["y"] for _ in range(3)])


@pytest.mark.parametrize("op", ["Gather", "Reshape"])
def test_a_branch_that_cannot_be_folded_fails_only_when_taken(op):
    arms = {"then_branch": branch("Neg", ["x"], "a"), "else_branch": branch(op, ["w", "i"], "b")}
    constants = {"w": np.float32([1, 2, 3]), "i": np.int64([9])}
    source = make_model(
        [node("If", ["c"], ["y"], **arms)], {"c": FLAG, "x": VECTOR}, ["y"], constants
    )
    model, x = headrace.load(source), np.float32([1, 2])
    with pytest.raises(headrace.Error, match=op):
        model.run({"c": np.array(False), "x": x})
    np.testing.assert_array_equal(model.run({"c": np.array(True), "x": x})["y"], -x)


@pytest.mark.parametrize("trips", [0, 1, 5])
def test_what_a_loop_carries_unchanged_is_not_its_result(trips):
    nodes = [
        node("Identity", ["table"], ["same"]),
        node("Gather", ["table", "i"], ["entry"]),
        node("Add", ["sum", "entry"], ["next"]),
    ]
    outputs = {"same": VECTOR, "next": VECTOR, "entry": (np.float32, [])}
    body = loop_body(nodes, {"table": VECTOR, "sum": VECTOR}, outputs)
    loop = node("Loop", ["n", "", "x", "x"], ["kept", "total", "entries"], body=body)
    source = make_model([loop], {"n": COUNT, "x": VECTOR}, ["kept", "total", "entries"])
    feeds = {"n": np.array(trips), "x": np.float32([1, -2, 3, 4, 5])}
    assert_matches_onnxruntime(source, feeds, check=True)


@pytest.mark.parametrize("op", ["Loop", "Scan", "If"])
def test_an_unchanged_value_is_not_copied_by_the_body(op):
    """Two copies of it would not fit into the run's memory."""
    nodes = [node("Identity", ["table"], ["same"]), node("Gather", ["table", "i"], ["entry"])]
    outputs = {"same": VECTOR, "entry": (np.float32, [])}
    if op == "If":
        arms = dict.fromkeys(["then_branch", "else_branch"], make_graph(nodes, {}, outputs))
        nodes = [node("If", ["going"], ["passed", "picked"], **arms)]
        outputs = {"passed": VECTOR, "picked": (np.float32, [])}
    if op != "Scan":
        body = loop_body(nodes, {"table": VECTOR}, outputs)
        loop = node("Loop", ["n", "", "x"], ["kept", "y"], body=body)
    else:
        body = make_graph(nodes, {"table": VECTOR, "i": COUNT}, outputs)
        loop = node(op, ["x", "places"], ["kept", "y"], body=body, num_scan_inputs=1)
    constants = {"n": np.int64(3), "places": np.arange(3)}
    model = headrace.load(make_model([loop], {"x": VECTOR}, ["y"], constants), run_bytes=1 << 16)
    assert model.run(np.arange(1 << 16, dtype=np.float32))["y"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("trips", [0, 3, 200])
@pytest.mark.parametrize("use", ["append", "filter", "read"])
def test_a_loop_appends_to_a_sequence(use, trips):
    def arm(op, inputs):
        return make_graph([node(op, inputs, [op])], {}, {op: SEQUENCE})

    nodes = [
        node("SequenceAt", ["list", "last"], ["v"]) if use == "read" else node("Neg", ["x"], ["v"]),
        node("Cast", ["i"], ["f"], to=TensorProto.FLOAT),
        node("Add", ["v", "f"], ["item"]),
    ]
    if use == "filter":
        arms = {
            "then_branch": arm("SequenceInsert", ["list", "item"]),
            "else_branch": arm("Identity", ["list"]),
        }
        nodes += [
            node("Cast", ["i"], ["c"], to=TensorProto.BOOL),
            node("If", ["c"], ["longer"], **arms),
        ]
    else:
        nodes += [node("SequenceInsert", ["list", "item"], ["longer"])]
    body = loop_body(nodes, {"list": SEQUENCE}, {"longer": SEQUENCE})
    outer = [
        node("SequenceConstruct", ["x"], ["start"]),
        node("Loop", ["n", "", "start"], ["all"], body=body),
        node("ConcatFromSequence", ["all"], ["y"], axis=0),
    ]
    source = make_model(outer, {"n": COUNT, "x": VECTOR}, ["y"], {"last": np.int64(-1)})
    feeds = {"n": np.array(trips), "x": np.float32([1, -2])}
    expected, model = assert_matches_onnxruntime(source, feeds)["y"], headrace.load(source)
    for _ in range(2):
        np.testing.assert_array_equal(model.run(feeds)["y"], expected)


def growing_model(scanned):
    """Doubles a vector until it has more than 20 elements."""
    nodes = [
        node("Concat", ["v", "v"], ["w"], axis=0),
        node("Size", ["w"], ["size"]),
        node("LessOrEqual", ["size", "most"], ["on"]),
        node("Identity", [scanned], ["seen"]),
    ]
    outputs = {"on": FLAG, "w": VECTOR, "seen": VECTOR if scanned == "w" else COUNT}
    body = make_graph(nodes, {"i": COUNT, "going": FLAG, "v": VECTOR}, outputs)
    loop = node("Loop", ["", "start", "x"], ["y", "all"], body=body)
    return make_model([loop], {"start": FLAG, "x": VECTOR}, ["y", "all"], {"most": np.int64(20)})


@pytest.mark.parametrize("start", [True, False])
def test_while_loop_with_a_growing_value(start):
    feeds = {"start": np.array(start), "x": np.float32([1, 2, 3])}
    assert_matches_onnxruntime(growing_model("size"), feeds)


def test_scan_output_may_not_change_shape():
    with pytest.raises(headrace.Error, match=r"scan output 0 is f32\[4\] in iteration 1"):
        headrace.load(growing_model("w")).run({"start": np.array(True), "x": np.float32([1])})


def scatter_loop(before=(), after=(), updates="row", op="ScatterND", dtype=np.float32, **attrs):
    """Writes row i % 5 of a carried table. `seen` is stacked, and is the row unless given."""
    table = (dtype, [5, 3])
    nodes = [
        node("Mod", ["i", "five"], ["place"]),
        node("Reshape", ["place", "ones"], ["index"]),
        node("Expand", ["index", "row_shape"], ["indices"]),
        node("Cast", ["indices"], ["row"], to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype))),
        *before,
        node(
            op, ["table", "index" if op == "ScatterND" else "indices", updates], ["next"], **attrs
        ),
        *(after or [node("Identity", ["row"], ["seen"])]),
    ]
    body = loop_body(nodes, {"table": table}, {"next": table, "seen": (dtype, [None, 3])})
    loop = node("Loop", ["n", "", "x"], ["y", "history"], body=body)
    constants = {"five": np.int64(5), "ones": np.int64([1, 1]), "row_shape": np.int64([1, 3])}
    constants |= {"zero": np.int64([0]), "one": np.int64([1])}
    return make_model([loop], {"n": COUNT, "x": table}, ["y", "history"], constants)


SCATTERS = {
    "rows": {},
    "elements": {"op": "ScatterElements"},
    "f16": {"dtype": np.float16},
    "adds": {"reduction": "add"},
    "reads first": {
        "before": [node("GatherND", ["table", "index"], ["old"]), node("Neg", ["old"], ["new"])],
        "updates": "new",
    },
    "updates are a view": {
        "before": [node("Slice", ["table", "zero", "one"], ["first"])],
        "updates": "first",
        "reduction": "add",
    },
    "reads the old value later": {"after": [node("Sub", ["next", "table"], ["seen"])]},
    "stacks the old value": {"after": [node("Identity", ["table"], ["seen"])]},
    "stacks the new value": {"after": [node("Identity", ["next"], ["seen"])]},
    "has two segments": {
        "before": [
            node("Add", ["indices", "one"], ["positive"]),
            node("NonZero", ["positive"], ["found"]),
            node("Gather", ["table", "found"], ["picked"]),
            node("Flatten", ["picked"], ["rows"], axis=2),
        ],
        "after": [node("Add", ["rows", "row"], ["seen"])],
    },
}


@pytest.mark.parametrize("case", SCATTERS)
def test_a_loop_scatters_into_what_it_carries(case):
    x = np.arange(15, dtype=SCATTERS[case].get("dtype", np.float32)).reshape(5, 3)
    for trips in (1, 2, 8):
        feeds = {"n": np.array(trips), "x": x.copy()}
        assert_matches_onnxruntime(scatter_loop(**SCATTERS[case]), feeds)
        np.testing.assert_array_equal(feeds["x"], x)


def test_carried_values_may_swap():
    nodes = [node("Identity", ["b"], ["c"]), node("Add", ["a", "b"], ["d"])]
    body = loop_body(nodes, {"a": COUNT, "b": COUNT}, {"c": COUNT, "d": COUNT})
    loop = node("Loop", ["n", "", "zero", "one"], ["fibonacci", "following"], body=body)
    constants = {"zero": np.int64(0), "one": np.int64(1)}
    model = headrace.load(make_model([loop], {"n": COUNT}, ["fibonacci"], constants))
    assert model.run({"n": np.array(50)})["fibonacci"] == 12586269025


def test_the_branch_not_taken_may_be_impossible():
    choice = node(
        "If",
        ["flat"],
        ["y"],
        then_branch=branch("Identity", ["x"], "same"),
        else_branch=branch("Squeeze", ["x", "axis"], "squeezed"),
    )
    inputs = {"flat": FLAG, "x": (np.float32, [3])}
    model = headrace.load(make_model([choice], inputs, ["y"], {"axis": np.int64([1])}))
    x = np.float32([1, 2, 3])
    np.testing.assert_array_equal(model.run({"flat": np.array(True), "x": x})["y"], x)
    with pytest.raises(headrace.Error, match="axis 1 is out of range"):
        model.run({"flat": np.array(False), "x": x})


def scan_model(**attributes):
    matrix, cube = (np.float32, [None] * 2), (np.float32, [None] * 3)
    nodes = [node("Sum", ["state", "p", "bias"], ["new"]), node("Mul", ["new", "q"], ["out"])]
    inputs = dict.fromkeys(["state", "p", "q"], matrix)
    body = make_graph(nodes, inputs, {"new": matrix, "out": matrix})
    scan = node("Scan", ["bias", "a", "b"], ["y", "z"], body=body, num_scan_inputs=2, **attributes)
    return make_model([scan], {"bias": matrix, "a": cube, "b": cube}, ["y", "z"])


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("direction", [0, 1])
def test_scan_axes_and_directions(rng, axis, direction):
    model = scan_model(
        scan_input_axes=[axis, 0],
        scan_input_directions=[direction, 1 - direction],
        scan_output_axes=[axis],
        scan_output_directions=[direction],
    )
    a, b = rng.standard_normal((2, 5, 2, 3), np.float32)
    assert_matches_onnxruntime(model, {"bias": a[0], "a": np.moveaxis(a, 0, axis).copy(), "b": b})


def test_scan_inputs_must_be_equally_long():
    a = np.ones((3, 2, 2), np.float32)
    with pytest.raises(headrace.Error, match="scan input 1 has 2 steps; the first has 3"):
        headrace.load(scan_model()).run({"bias": a[0], "a": a, "b": a[:2]})


def test_a_condition_is_one_element():
    same = branch("Identity", ["x"], "same")
    choice = node("If", ["c"], ["y"], then_branch=same, else_branch=same)
    model = make_model([choice], {"c": (np.bool_, [None]), "x": VECTOR}, ["y"])
    with pytest.raises(headrace.Error, match=r"the condition is bool\[2\]"):
        headrace.load(model).run({"c": np.array([True, True]), "x": np.float32([1])})


@pytest.mark.parametrize("trips", [1, 3, 300])
def test_a_loop_builds_a_sequence(trips):
    nodes = [
        node("Cast", ["i"], ["f"], to=TensorProto.FLOAT),
        node("Add", ["x", "f"], ["item"]),
        node("SequenceInsert", ["list", "item"], ["longer"]),
    ]
    body = loop_body(nodes, {"list": SEQUENCE}, {"longer": SEQUENCE})
    nodes = [
        node("SequenceEmpty", [], ["empty"]),
        node("Loop", ["n", "", "empty"], ["items"], body=body),
        node("ConcatFromSequence", ["items"], ["y"], axis=-1, new_axis=1),
    ]
    model = headrace.load(make_model(nodes, {"n": COUNT, "x": VECTOR}, ["items", "y"]))
    feeds = [np.float32([1, 2]), np.float32([5, 7])]
    results = [model.run({"n": np.array(trips), "x": x}) for x in feeds]
    for x, result in zip(feeds, results, strict=True):
        np.testing.assert_array_equal(result["y"], x[:, None] + np.arange(trips))
        np.testing.assert_array_equal(result["items"], result["y"].T)


def test_sequence_operators(rng):
    nodes = [
        node("SplitToSequence", ["x", "two"], ["parts"], axis=1),
        node("SequenceAt", ["parts", "at"], ["part"]),
        node("Neg", ["part"], ["negated"]),
        node("SequenceInsert", ["parts", "negated", "at"], ["more"]),
        node("SequenceErase", ["more"], ["fewer"]),
        node("SequenceLength", ["more"], ["length"]),
        node("ConcatFromSequence", ["fewer"], ["y"], axis=1),
    ]
    inputs = {"x": (np.float32, [2, None]), "at": COUNT}
    model = make_model(nodes, inputs, ["y", "length"], {"two": np.int64(2)})
    for width in [5, 99]:
        x = rng.standard_normal((2, width), np.float32)
        for at in [-3, 0, 2]:
            assert_matches_onnxruntime(model, {"x": x, "at": np.array(at)})
    with pytest.raises(headrace.Error, match="position 50 is out of range for a sequence of 50"):
        headrace.load(model).run({"x": x, "at": np.array(50)})


def test_an_optional_input_chooses_the_branch():
    nodes = [
        node("OptionalHasElement", ["maybe"], ["given"]),
        node(
            "If",
            ["given"],
            ["y"],
            then_branch=branch("OptionalGetElement", ["maybe"], "element"),
            else_branch=branch("Identity", ["fallback"], "default"),
        ),
    ]
    inputs = {"maybe": helper.make_optional_type_proto(TENSOR)}
    model = headrace.load(make_model(nodes, inputs, ["y"], {"fallback": np.float32([9])}))
    assert model.run({"maybe": np.float32([1, 2])})["y"].tolist() == [1, 2]
    assert model.run({"maybe": None})["y"].tolist() == [9]
