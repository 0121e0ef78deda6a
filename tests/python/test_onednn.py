"""The oneDNN kernels against ONNX Runtime and the reference kernels, in each layout."""

import itertools
import os
import platform

import numpy as np
import pytest

import headrace
from agreement import Judge
from support import assert_agrees, make_model, node
from windows import draw_convolution, draw_pool, normal

SEEDS = range(int(os.environ.get("HEADRACE_TEST_SEEDS", "16")))
LAYOUTS = ["channels_last", "nChw8c", "nChw16c"]
# Elsewhere oneDNN has little but its own reference code, and ours takes its place.
IS_GENERATED = platform.machine() == "x86_64" and headrace.library_info()["isa"] != "baseline"

pytestmark = pytest.mark.skipif(
    not headrace.library_info()["onednn"], reason="the library was built without oneDNN"
)


def check(nodes, feeds, constants=None, layout=LAYOUTS[0], threads=2, declared=None):
    """Runs twice, the second time on other values at other addresses, and returns the plan."""
    outputs = list(nodes[-1].output)
    source = make_model(nodes, feeds | (declared or {}), outputs, constants, opset=22)
    model = headrace.load(source, kernels="onednn", check=True, layout=layout, threads=threads)
    judge, others = Judge(source), {name: np.array(np.flip(x)) for name, x in feeds.items()}
    for inputs in (feeds, others):
        assert_agrees(judge, inputs, model.run(inputs))
    return model.plan(feeds)


def step_of(plan, op):
    return [s for s in plan["steps"] if op in [n["op"] for n in s["nodes"]]][-1]


def assert_ran(plan, op, kernel):
    step = step_of(plan, op)
    # With AVX2 some windows need oneDNN's GEMM convolution, which its threadpool build lacks.
    is_avx2 = headrace.library_info()["isa"].startswith("avx2")
    if op == "Conv" and is_avx2 and "only slow code" in str(step["declined"]):
        pytest.skip("the result agrees, but oneDNN has no fast code for this convolution")
    assert step["kernel"] == f"onednn_{kernel}" or not IS_GENERATED, step["declined"]
    assert step["implementation"] or not IS_GENERATED
    return step


def check_in_layout(layout, nodes, feeds, constants=None, threads=2):
    """Gives `nodes` each feed in that layout, and fused with nothing before it."""
    front, constants = [], dict(constants or {})
    for name, x in feeds.items():
        channels, unit = x.shape[1], [1] * (x.ndim - 2)
        constants[f"{name}_ones"] = np.ones((channels, 1, *unit), np.float32)
        front += [
            node("Conv", [f"{name}_in", f"{name}_ones"], [f"{name}_laid"], group=channels),
            node("MaxPool", [f"{name}_laid"], [name], kernel_shape=unit),
        ]
    return check(
        front + nodes, {f"{k}_in": x for k, x in feeds.items()}, constants, layout, threads
    )


def assert_layout_passes(plan, op, kernel, layout):
    step = assert_ran(plan, op, kernel)
    assert step["inputs"][0]["layout"] == step["outputs"][0]["layout"] == layout


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("seed", SEEDS)
def test_convolution(op, seed):
    x, w, bias, attributes = draw_convolution(np.random.default_rng(seed), op)
    feeds, constants = {"x": x}, {"b": bias}
    (constants if seed % 3 else feeds)["w"] = w
    only = node(op, ["x", "w", "b"][: 2 + seed % 2], ["y"], **attributes)
    for turn, layout in enumerate(LAYOUTS):
        plan = check([only], feeds, constants, layout, 1 + (seed + turn) % 3)
        assert step_of(plan, op)["outputs"][0]["layout"] == layout
        if op == "Conv":
            assert_ran(plan, op, "convolution")


def draw_epilogue(rng, shape, feeds, constants):
    """Nodes from "y0" on. Operands are scalars, per channel, full or any other broadcast."""
    nodes = []
    for index in range(rng.integers(1, 5)):
        source, result, name = f"y{index}", f"y{index + 1}", f"operand{index}"
        op = rng.choice(["Add", "Add", "Sub", "Mul", "Div", "Sub", "Relu", "Sigmoid", "HardSwish"])
        if op in ("Relu", "Sigmoid", "HardSwish"):
            nodes.append(node(op, [source], [result]))
            continue
        axes = np.arange(len(shape))
        kept = rng.choice(
            [axes < 0, axes == 1, axes == axes[-1], axes >= 0, rng.random(len(shape)) < 0.5]
        )
        operand = normal(rng, *np.where(kept, shape, 1))
        (feeds if rng.random() < 0.5 else constants)[name] = (
            1 + abs(operand) if op == "Div" else operand
        )
        nodes.append(node(op, [source, name], [result]))
    return nodes


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("seed", SEEDS)
def test_convolution_with_an_epilogue(op, seed):
    rng = np.random.default_rng([seed, 1])
    x, w, bias, attributes = draw_convolution(rng, op)
    feeds, constants = {"x": x}, {"w": w / np.sqrt(w[0].size, dtype=np.float32), "b": bias}
    first = node(op, ["x", "w", "b"], ["y0"], **attributes)
    shape = Judge(make_model([first], feeds, ["y0"], constants)).run(feeds)["y0"].shape
    nodes = [first, *draw_epilogue(rng, shape, feeds, constants)]
    for turn, layout in enumerate(LAYOUTS):
        plan = check(nodes, feeds, constants, layout, 1 + (seed + turn) % 3)
        assert len([step for step in plan["steps"] if step["nodes"]]) == 1
        if op == "Conv":
            assert_ran(plan, op, "convolution")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "residual", [(2, 20, 6, 7), (1, 20, 1, 1), (2, 20, 1, 1), (1, 20, 6, 7), (2, 1, 6, 7)]
)
def test_a_residual_may_turn_out_to_be_a_broadcast(rng, layout, residual):
    nodes = [
        node("Conv", ["x", "w"], ["c"]),
        node("Add", ["c", "r"], ["s"]),
        node("Tanh", ["s"], ["y"]),
    ]
    feeds = {"x": normal(rng, 2, 8, 6, 7), "r": normal(rng, *residual)}
    declared = {"x": (np.float32, ["n", 8, "h", "w"]), "r": (np.float32, ["a", "b", "c", "d"])}
    plan = check(nodes, feeds, {"w": normal(rng, 20, 8, 1, 1) / 4}, layout, declared=declared)
    assert len(assert_ran(plan, "Conv", "convolution")["nodes"]) == 3


@pytest.mark.parametrize("seed", range(3 * len(SEEDS)))
def test_matmul(seed):
    rng = np.random.default_rng(seed)
    m, k, n = rng.choice([1, 2, 7, 16, 33, 100], 3)
    batch = rng.integers(1, 4, rng.choice([0, 1, 2, 2, 2, 3]))
    feeds, constants, nodes = {}, {}, []
    for name, matrix in (("a", [m, k]), ("b", [k, n])):
        own = np.where(rng.random(len(batch)) < 0.8, batch, 1)[rng.choice([0, 0, 1, 2]) :]
        x = normal(rng, *own, *matrix)
        if name == "b" and rng.random() < 0.4:
            constants[name] = x
            continue
        orders = [np.arange(x.ndim), rng.permutation(x.ndim)]
        order = rng.choice(orders + ([[0, 2, 1, 3], [0, 2, 3, 1]] if x.ndim == 4 else []))
        feeds[f"{name}_in"] = x.transpose(np.argsort(order)).copy()
        nodes.append(node("Transpose", [f"{name}_in"], [name], perm=order.tolist()))
    nodes.append(node("MatMul", ["a", "b"], ["y0"]))
    shape = Judge(make_model(nodes, feeds, ["y0"], constants)).run(feeds)["y0"].shape
    if seed % 3:
        nodes += draw_epilogue(rng, shape, feeds, constants)
    check(nodes, feeds, constants, threads=1 + seed % 3)


def test_attention_reads_its_heads_where_they_are(rng):
    nodes = [
        node("Transpose", ["q"], ["queries"], perm=[0, 2, 1, 3]),
        node("Transpose", ["k"], ["keys"], perm=[0, 2, 3, 1]),
        node("MatMul", ["queries", "keys"], ["scores"]),
        node("Add", ["scores", "mask"], ["masked"]),
        node("Softmax", ["masked"], ["y"]),
    ]
    mask = np.where(np.arange(40) % 3, 0, -np.inf).astype(np.float32).reshape(2, 1, 1, 20)
    plan = check(
        nodes, {"q": normal(rng, 2, 20, 4, 16), "k": normal(rng, 2, 20, 4, 16), "mask": mask}
    )
    assert len(assert_ran(plan, "MatMul", "matmul")["nodes"]) == 2
    assert_ran(plan, "Softmax", "softmax")
    assert plan["reorders"] == 0


@pytest.mark.parametrize("c", [(), (40,), (9, 1), (9, 40)])
@pytest.mark.parametrize(("alpha", "beta"), [(1.0, 1.0), (0.5, -2.0), (2.0, 0.0)])
@pytest.mark.parametrize("is_constant", [False, True])
def test_gemm(rng, c, alpha, beta, is_constant):
    for flip_a, flip_b in itertools.product([0, 1], repeat=2):
        feeds = {"a": normal(rng, *((33, 9) if flip_a else (9, 33)))}
        weights = {"b": normal(rng, *((40, 33) if flip_b else (33, 40))), "c": normal(rng, *c)}
        gemm = node(
            "Gemm", ["a", "b", "c"], ["g"], alpha=alpha, beta=beta, transA=flip_a, transB=flip_b
        )
        operands = (feeds, weights) if is_constant else (feeds | weights, {})
        assert_ran(check([gemm, node("Relu", ["g"], ["y"])], *operands), "Gemm", "matmul")


def test_a_product_of_depth_0_is_its_bias(rng):
    feeds = {"a": normal(rng, 4, 0), "b": normal(rng, 0, 5), "c": normal(rng, 5)}
    nodes = [node("MatMul", ["a", "b"], ["p"]), node("Add", ["p", "c"], ["y"])]
    y = headrace.load(make_model(nodes, feeds, ["y"]), kernels="onednn").run(feeds)["y"]
    np.testing.assert_array_equal(y, np.tile(feeds["c"], (4, 1)))


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("seed", SEEDS)
def test_pool(op, seed):
    x, attributes = draw_pool(np.random.default_rng(seed), op)
    nodes = [node(op, ["x"], ["y"], **attributes)]
    check(nodes, {"x": x})
    overhangs = attributes["ceil_mode"] and attributes.get("count_include_pad")
    for turn, layout in enumerate(LAYOUTS):
        plan = check_in_layout(layout, nodes, {"x": x}, threads=1 + (seed + turn) % 3)
        if max(attributes["dilations"]) == 1 and not overhangs:
            assert_layout_passes(plan, op, "pooling", layout)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_maximum_of_only_minus_infinity_is_that(rng, layout):
    x = normal(rng, 2, 17, 6, 8)
    x[:, ::2, :4], x[:, 1, 2:] = -np.inf, np.finfo(np.float32).min
    nodes = [
        node("Conv", ["x", "w"], ["c"], group=17),
        node("MaxPool", ["c"], ["y"], kernel_shape=[2, 2], strides=[2, 2]),
    ]
    source = make_model(nodes, {"x": x}, ["y"], {"w": np.ones((17, 1, 1, 1), np.float32)})
    model = headrace.load(source, kernels="onednn", layout=layout)
    np.testing.assert_array_equal(
        model.run({"x": x})["y"], x.reshape(2, 17, 3, 2, 4, 2).max((3, 5))
    )
    assert_ran(model.plan({"x": x}), "MaxPool", "pooling")


@pytest.fixture(params=list(zip(LAYOUTS * 2, [3, 17, 20, 20, 3, 17], strict=True)), ids=str)
def image(request, rng):
    """A layout, and a tensor that is large enough for two threads."""
    layout, channels = request.param
    return layout, normal(rng, 2, channels, 31, 33)


def test_activations_keep_the_layout(image):
    layout, x = image
    any_input = [
        "Relu",
        "LeakyRelu",
        "Sigmoid",
        "HardSigmoid",
        "HardSwish",
        "Tanh",
        "Gelu",
        "Elu",
        "Mish",
        "Abs",
        "Neg",
    ]
    for op in [*any_input, "Sqrt", "Reciprocal"]:
        feeds = {"x": 3 * x if op in any_input else 0.1 + abs(x)}
        assert_layout_passes(
            check_in_layout(layout, [node(op, ["x"], ["y"])], feeds), op, "activation", layout
        )


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div"])
def test_binary_operators_keep_the_layout(rng, image, op):
    layout, x = image
    n, c, h, w = x.shape
    nodes = [node(op, ["x", "z"], ["y"])]
    for shape in [x.shape, (n, c, 1, 1), (1, c, h, w)]:
        plan = check_in_layout(layout, nodes, {"x": x, "z": 1 + abs(normal(rng, *shape))})
        if shape == x.shape:
            assert_layout_passes(plan, op, "binary", layout)
    for shape in [(), (c, 1, 1), (w,), (n, 1, h, w), x.shape]:
        z = {"z": 1 + abs(normal(rng, *shape))}
        check_in_layout(layout, nodes, {"x": x}, z)
        check_in_layout(layout, [node(op, ["z", "x"], ["y"])], {"x": 1 + abs(x)}, z)


@pytest.mark.parametrize("order", [*itertools.permutations(range(4))], ids=str)
def test_axes_of_size_1_in_any_order(rng, order):
    """Their strides say nothing of the layout, but oneDNN looks at them."""
    for ones in ([], [0], [1], [2], [3], [0, 2], [2, 3]):
        shape = [1 if axis in ones else size for axis, size in enumerate([2, 13, 3, 8])]
        x = normal(rng, *shape)
        feeds = {"turned": x.transpose(order).copy()}
        nodes = [node("Transpose", ["turned"], ["x"], perm=np.argsort(order).tolist())]
        nodes.append(node("Concat", ["x", "x"], ["joined"], axis=1))
        expected = {"joined": np.concatenate([x, x], 1)}
        for i, kept in enumerate(itertools.product([False, True], repeat=4)):
            feeds[f"z{i}"] = normal(rng, *np.where(kept, shape, 1))
            nodes.append(node("Sub", ["x", f"z{i}"], [f"y{i}"]))
            expected[f"y{i}"] = x - feeds[f"z{i}"]
        model = headrace.load(make_model(nodes, feeds, list(expected)), kernels="onednn", threads=1)
        for name, actual in model.run(feeds).items():
            np.testing.assert_array_equal(actual, expected[name], f"{name} of {shape}")


@pytest.mark.parametrize("terms", ["xzx", "xxz", "zx", "zxxx"])
def test_sum_may_repeat_a_term(rng, image, terms):
    layout, x = image
    plan = check_in_layout(
        layout, [node("Sum", list(terms), ["y"])], {"x": x, "z": normal(rng, *x.shape)}
    )
    assert_layout_passes(plan, "Sum", "sum", layout)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_concat_and_softmax_keep_the_layout(rng, image, axis):
    layout, x = image
    feeds = {"x": x, "z": np.take(x, range(2), axis) + 1}
    plan = check_in_layout(layout, [node("Concat", ["x", "z", "x"], ["y"], axis=axis)], feeds)
    assert step_of(plan, "Concat")["outputs"][0]["layout"] == layout
    for op in ("Softmax", "LogSoftmax"):
        plan = check_in_layout(layout, [node(op, ["x"], ["y"], axis=axis)], {"x": x - 10000})
        if axis == 1:
            assert_layout_passes(plan, op, "softmax", layout)


def test_batch_norm_and_global_pools_keep_the_layout(rng, image):
    layout, x = image
    vectors = dict(zip("sbmv", 0.5 + abs(normal(rng, 4, x.shape[1])), strict=True))
    for outputs in (["y"], ["y", "mean", "variance"]):
        norm = node("BatchNormalization", list("xsbmv"), outputs, training_mode=len(outputs) // 3)
        plan = check_in_layout(layout, [norm], {"x": x + 2}, vectors)
        assert_layout_passes(plan, "BatchNormalization", "batch_norm", layout)
    for op in ("GlobalAveragePool", "GlobalMaxPool"):
        plan = check_in_layout(layout, [node(op, ["x"], ["y"])], {"x": x + 1})
        assert_layout_passes(plan, op, "pooling", layout)


@pytest.mark.parametrize("shape", [(5,), (3, 17), (2, 50, 384)])
@pytest.mark.parametrize("parameters", ["s", "sb"])
def test_layer_norm(rng, shape, parameters):
    vectors = {name: normal(rng, shape[-1]) for name in parameters}
    plan = check(
        [node("LayerNormalization", ["x", *parameters], ["y"])],
        {"x": normal(rng, *shape) + 3},
        vectors,
    )
    assert_ran(plan, "LayerNormalization", "layer_norm")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("axis", [1, 3])
def test_log_probabilities_near_0_keep_their_digits(rng, layout, axis):
    x = normal(rng, 2, 17, 3, 19) - 20
    np.put_along_axis(x, x.argmax(axis, keepdims=True), 0, axis)
    nodes = [node("Conv", ["x", "w"], ["c"], group=17), node("LogSoftmax", ["c"], ["y"], axis=axis)]
    source = make_model(nodes, {"x": x}, ["y"], {"w": np.ones((17, 1, 1, 1), np.float32)})
    expected = x - np.log(np.exp(x.astype(np.float64)).sum(axis, keepdims=True))
    for kernels in ("onednn", "plain"):
        y = headrace.load(source, kernels=kernels, layout=layout).run({"x": x})["y"]
        np.testing.assert_allclose(y, expected, rtol=1e-4)


def test_softplus_stays_positive():
    x = np.linspace(-60, 0, 61, dtype=np.float32)
    source = make_model([node("Softplus", ["x"], ["y"])], {"x": x}, ["y"])
    y = headrace.load(source, kernels="onednn").run({"x": x})["y"]
    np.testing.assert_allclose(y, np.log1p(np.exp(x)), rtol=1e-5)


def test_scalars(rng):
    nodes = [
        node("Tanh", ["x"], ["t"]),
        node("Sub", ["t", "z"], ["d"]),
        node("Sum", ["d", "x", "z"], ["y"]),
    ]
    plan = check(nodes, {"x": normal(rng), "z": normal(rng)})
    assert {step["provider"] for step in plan["steps"]} == {"onednn"} or not IS_GENERATED


def residual_network(rng):
    """Two blocks of one shape, and a head."""
    nodes, constants = (
        [node("Conv", ["x", "w"], ["b0"], pads=[1] * 4)],
        {"w": normal(rng, 24, 3, 3, 3)},
    )
    for i in range(2):
        constants[f"w{i}"] = normal(rng, 24, 24, 3, 3) / 15
        nodes += [
            node("Conv", [f"b{i}", f"w{i}"], [f"c{i}"], pads=[1] * 4),
            node("Add", [f"c{i}", f"b{i}"], [f"s{i}"]),
            node("Relu", [f"s{i}"], [f"b{i + 1}"]),
        ]
    nodes += [
        node("MaxPool", ["b2"], ["p"], kernel_shape=[2, 2]),
        node("Tanh", ["p"], ["t"]),
        node("Concat", ["p", "t"], ["both"], axis=1),
        node("GlobalAveragePool", ["both"], ["y"]),
    ]
    return make_model(nodes, {"x": (np.float32, ["n", 3, 16, 16])}, ["y"], constants)


@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_a_repeated_shape_makes_nothing_and_reorders_only_at_the_ends(rng, layout):
    source = residual_network(rng)
    model, judge = headrace.load(source, kernels="onednn", layout=layout, threads=2), Judge(source)
    for batch in (1, 3, 1):
        feeds = {"x": normal(rng, batch, 3, 16, 16)}
        assert_agrees(judge, feeds, model.run(feeds))
    before = headrace.counters()
    model.run(feeds)
    added = {name: count - before[name] for name, count in headrace.counters().items()}
    assert added["primitives_created"] == added["weights_packed"] == 0
    assert added["reorders_run"] <= 1 or not IS_GENERATED
