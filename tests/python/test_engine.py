"""The planner and the executor, on a small residual network."""

import os

import numpy as np
import pytest
from onnx import helper

import headrace
from support import assert_close, assert_matches_onnxruntime, make_model, node


@pytest.fixture
def network(rng):
    nodes, constants, last = [], {}, "x"

    def conv(name, x, outputs, inputs, side, **attributes):
        w = rng.standard_normal((outputs, inputs, side, side), np.float32)
        constants[f"{name}.w"] = w / np.float32(side * np.sqrt(inputs))
        pads = [side // 2] * 4
        nodes.append(node("Conv", [x, f"{name}.w"], [name], name, pads=pads, **attributes))
        return name

    last = conv("stem", last, 20, 3, 3)
    for i in range(6):
        nodes.append(node("Relu", [conv(f"wide{i}", last, 40, 20, 3)], [f"active{i}"]))
        spread = conv(f"spread{i}", f"active{i}", 40, 1, 3, group=40)
        nodes.append(node("Add", [conv(f"narrow{i}", spread, 20, 40, 1), last], [f"sum{i}"]))
        last = f"sum{i}"
    nodes.append(node("Concat", [last, "stem"], ["both"], axis=1))
    nodes.append(node("MaxPool", ["both"], ["y"], kernel_shape=[2, 2], strides=[2, 2]))
    return make_model(nodes, {"x": (np.float32, ["n", 3, "h", "w"])}, ["y"], constants)


@pytest.fixture
def feeds(rng):
    return {"x": rng.standard_normal((1, 3, 40, 36), np.float32)}


def running(model, feeds):
    return [step for step in model.plan(feeds)["steps"] if step["runs"]]


def counted(action):
    before = headrace.counters()
    action()
    return {name: count - before[name] for name, count in headrace.counters().items()}


@pytest.mark.parametrize("kernels", ["all", "onednn", "plain"])
@pytest.mark.parametrize("threads", [1, 2, 3, 8, 32])
def test_any_number_of_threads(network, feeds, threads, kernels):
    assert_matches_onnxruntime(network, feeds, threads=threads, kernels=kernels)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("kernels", ["all", "onednn"])
def test_both_sides_of_a_fork_go_on(network, feeds, kernels):
    model = headrace.load(network, threads=2, kernels=kernels)
    expected = model.run(feeds)["y"]
    child = os.fork()
    if child == 0:
        model.run({"x": feeds["x"][:, :, :20]})
        os._exit(not np.array_equal(model.run(feeds)["y"], expected))
    np.testing.assert_array_equal(model.run(feeds)["y"], expected)
    assert os.waitpid(child, 0)[1] == 0


def test_a_new_shape_is_bound_without_compiling(network, feeds):
    model = headrace.load(network)
    model.run(feeds)
    work = counted(lambda: model.run({"x": feeds["x"][:, :, :36]}))
    assert (work["programs_compiled"], work["plans_bound"]) == (0, 1)
    work = counted(lambda: model.run(feeds))
    assert work["plans_bound"] == work["primitives_created"] == work["weights_packed"] == 0


def test_evicted_plans_are_made_again(network, feeds):
    model = headrace.load(network, cache_bytes=0)
    expected = model.run(feeds)["y"]
    model.run({"x": feeds["x"][:, :, :6, :6]})
    assert counted(lambda: assert_close(model.run(feeds)["y"], expected, 0))["plans_bound"] == 1


def test_activations_share_the_arena(network, feeds):
    plan = headrace.load(network, threads=1, kernels="plain").plan(feeds)
    sizes = [4 * np.prod(port["shape"]) for step in plan["steps"] for port in step["outputs"]]
    assert plan["arena_bytes"] < sum(sizes) / 3


@pytest.mark.parametrize("kernels", ["all", "onednn"])
def test_layouts_change_only_at_the_ends(network, feeds, kernels):
    assert headrace.load(network, kernels=kernels).plan(feeds)["reorders"] <= 2


def test_fusion_can_be_turned_off(network, feeds):
    assert any(len(step["nodes"]) > 1 for step in running(headrace.load(network), feeds))
    assert all(
        len(step["nodes"]) <= 1 for step in running(headrace.load(network, fusion=False), feeds)
    )
    assert_matches_onnxruntime(network, feeds, fusion=False)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"plain_node": ["narrow2"]}, {"narrow2"}),
        ({"plain_op": ["MaxPool", "Concat"]}, {"both", "y"}),
    ],
)
def test_plain_kernels_can_be_forced(network, feeds, options, expected):
    steps = running(headrace.load(network, **options), feeds)
    plain = {
        entry["name"] for step in steps if step["provider"] == "plain" for entry in step["nodes"]
    }
    assert plain == expected
    assert_matches_onnxruntime(network, feeds, **options)


def test_a_misspelt_node_is_an_error(network):
    with pytest.raises(headrace.Error, match="no node 'narrow9'"):
        headrace.load(network, plain_node=["narrow9"])


def test_a_declined_shape_falls_back_to_plain_kernels(rng):
    """The sum is fused on the guess that both sides have one shape, and here they do not."""
    nodes = [node("Conv", ["x", "w"], ["t"]), node("Add", ["t", "other"], ["y"])]
    free = (np.float32, [1, 8, None, None])
    w = rng.standard_normal((8, 8, 1, 1), np.float32)
    source = make_model(nodes, {"x": free, "other": free}, ["y"], {"w": w})
    feeds = {
        "x": rng.random((1, 8, 1, 5), np.float32),
        "other": rng.random((1, 8, 4, 5), np.float32),
    }
    assert_matches_onnxruntime(source, feeds)
    [step] = [step for step in running(headrace.load(source), feeds) if step["nodes"]]
    assert step["provider"] == "plain"
    assert "broadcasts the result" in step["declined"][-1]["reason"]


def test_an_empty_batch(network):
    assert headrace.load(network).run({"x": np.zeros((0, 3, 8, 8), np.float32)})["y"].shape == (
        0,
        40,
        4,
        4,
    )


def test_a_rank_that_depends_on_data(rng):
    nodes = [
        node("Reshape", ["x", "sizes"], ["t"]),
        node("Softmax", ["t"], ["p"]),
        node("Neg", ["p"], ["y"]),
    ]
    source = make_model(nodes, {"x": (np.float32, [24]), "sizes": (np.int64, [None])}, ["y"])
    model = headrace.load(source)
    x = rng.random(24, np.float32)
    for sizes in [24], [2, 3, 4], [4, 6], [6, 4]:
        powers = np.exp(x.reshape(sizes))
        assert_close(
            model.run({"x": x, "sizes": np.int64(sizes)})["y"],
            -powers / powers.sum(-1, keepdims=True),
        )


def test_an_arena_with_more_gaps_than_it_tracks(rng):
    """Of 1,200 values side by side, every other one is freed before the rest are read."""
    count = 1200
    constants = {f"c{i}": np.full(1 + i % 40, i, np.float32)[:, None] for i in range(count)}
    nodes = [node("Add", ["x", f"c{i}"], [f"v{i}"]) for i in range(count)]
    for half in 0, 1:
        nodes.append(node("Concat", [f"v{i}" for i in range(half, count, 2)], [f"h{half}"], axis=0))
        nodes.append(node("CumSum", [f"h{half}", "one"], [f"y{half}"]))
    feeds = {"x": rng.standard_normal((1, 3), np.float32)}
    source = make_model(nodes, feeds, ["y0", "y1"], constants | {"one": np.int64(1)})
    assert_matches_onnxruntime(source, feeds, kernels="plain")


def test_halves_whose_count_depends_on_data(rng):
    x = rng.integers(-200, 200, 500).astype(np.float16)
    source = make_model([node("Unique", ["x"], ["y"])], {"x": x}, ["y"])
    y = headrace.load(source, passes=False).run({"x": x})["y"]
    np.testing.assert_array_equal(y, np.unique(x), strict=True)


def test_a_list_of_strided_arrays_passes_through(rng):
    items = [rng.standard_normal((3, 4), np.float32).T, np.ones((2, 2), np.float32)]
    listed = helper.make_sequence_type_proto(helper.make_tensor_type_proto(1, None))
    source = make_model([], {"x": listed}, {"x": listed})
    for got, given in zip(headrace.load(source).run({"x": items})["x"], items, strict=True):
        np.testing.assert_array_equal(got, given, strict=True)


@pytest.mark.parametrize(
    ("attribute", "found"),
    [(1.5, "a float"), ("x", "a string"), ([1], "a list of integers"), ([1.5], "a list of floats")],
)
def test_an_attribute_of_the_wrong_type_is_named(attribute, found):
    source = make_model([node("Softmax", ["x"], ["y"], axis=attribute)], {"x": np.ones(2)}, ["y"])
    with pytest.raises(headrace.Error, match=f"'axis' is {found}; expected an integer"):
        headrace.load(source)


def test_a_wrong_input_is_told_the_names_of_the_free_sizes():
    declared = {"x": (np.float32, ["batch", 3, None, "w" * 99])}
    model = headrace.load(make_model([node("Neg", ["x"], ["y"])], declared, ["y"]))
    with pytest.raises(headrace.Error, match=r"is f32\[3\]; expected f32\[batch,3,\?,w{20}\]"):
        model.run({"x": np.ones(3, np.float32)})
