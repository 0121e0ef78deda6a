"""Our own kernels on seeded random problems, judged by onnxruntime and by check mode."""

import numpy as np
import pytest

import headrace
from agreement import Judge
from support import assert_agrees, assert_close, make_model, node


def normal(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def running_steps(model, feeds):
    return [step for step in model.plan(feeds)["steps"] if step["runs"] and step["nodes"]]


def assert_same_from_other_layouts(nodes, feeds, constants, expected):
    """Each feed comes through a Transpose, so the kernels are offered its axes in any order."""
    rng, front, turned = np.random.default_rng([value.size for value in feeds.values()]), [], {}
    for name, value in feeds.items():
        order = rng.permutation(value.ndim)
        turned[f"turned_{name}"] = value.transpose(np.argsort(order)).copy()
        perm = {"perm": order.tolist()} if value.ndim else {}
        front.append(node("Transpose", [f"turned_{name}"], [name], **perm))
    source = make_model(front + nodes, turned, list(expected), constants)
    for name, actual in headrace.load(source, kernels="simd", threads=1).run(turned).items():
        assert_close(actual, expected[name])


def judge(nodes, feeds, constants, kernel, outputs=("y",), step_count=1):
    """Runs with declared and with free sizes, and returns the step that has the kernel."""
    for threads, is_free in (1, False), (3, True), (16, False):
        inputs = {
            name: (value.dtype, [None] * value.ndim if is_free else value.shape)
            for name, value in feeds.items()
        }
        source = make_model(nodes, inputs, outputs, constants)
        model = headrace.load(source, kernels="simd", check=True, threads=threads)
        results = model.run(feeds)
        assert_agrees(Judge(source), feeds, results)
        if threads == 1:
            steps = running_steps(model, feeds)
    assert_same_from_other_layouts(nodes, feeds, constants, results)
    assert kernel in [step["kernel"] for step in steps], steps
    assert len(steps) == step_count, steps
    return next(step for step in steps if step["kernel"] == kernel)


def with_epilogue(rng, nodes, feeds, constants, shape, channel_axis=1):
    """Appends up to three random elementwise nodes to the value "t0", ending in "y"."""
    per_channel = [size if axis == channel_axis else 1 for axis, size in enumerate(shape)]
    count = rng.integers(4)
    for i in range(count):
        last, operand, result = f"t{i}", f"operand{i}", [f"t{i + 1}"]
        kind = rng.integers(4)
        if kind == 0:
            op = rng.choice(["Relu", "Sigmoid", "Tanh", "HardSwish", "Gelu", "LeakyRelu", "Elu"])
            nodes.append(node(str(op), [last], result))
            continue
        if kind == 1:
            feeds[operand] = normal(rng, *shape)
        elif kind == 2:
            constants[operand] = normal(rng, *per_channel)
        else:
            feeds[operand] = normal(rng, *[size if rng.random() < 0.5 else 1 for size in shape])
        op = str(rng.choice(["Add", "Add", "Sub", "Mul", "Max"]))
        nodes.append(node(op, [last, operand][:: rng.choice([1, -1])], result))
    nodes.append(node("Identity", [f"t{count}"], ["y"]))


def judge_with_epilogue(rng, first, feeds, constants, kernel, channel_axis=1):
    shape = Judge(make_model([first], feeds, ["t0"], constants)).run(feeds)["t0"].shape
    nodes = [first]
    with_epilogue(rng, nodes, feeds, constants, shape, channel_axis % len(shape))
    return judge(nodes, feeds, constants, kernel)


def random_window(rng, spatial, kernels=(1, 2, 3, 5)):
    kernel = [int(k) for k in rng.choice(kernels, spatial)]
    attributes = {
        "kernel_shape": kernel,
        "strides": rng.integers(1, 4, spatial).tolist(),
        "dilations": rng.choice([1, 1, 2], spatial).tolist(),
        "pads": [int(rng.integers(k)) for k in kernel * 2],
    }
    return attributes, [int(rng.integers(2 * k - 1, 2 * k + 30 // spatial)) for k in kernel]


def judge_conv(rng, op, x, w, kernel, **attributes):
    constants = {"w": w / np.float32(np.sqrt(w[0].size))}
    if rng.random() < 0.7:
        channels = len(w) if op == "Conv" else w.shape[1] * attributes["group"]
        constants["b"] = normal(rng, channels)
    first = node(op, ["x", *constants], ["t0"], **attributes)
    return judge_with_epilogue(rng, first, {"x": x}, constants, kernel)


@pytest.mark.parametrize("seed", range(30))
def test_direct_convolution(seed):
    rng = np.random.default_rng(seed)
    attributes, size = random_window(rng, rng.integers(1, 4), (1, 2, 5))
    groups, inputs, outputs = rng.choice([1, 1, 3]), rng.choice([2, 3, 17, 70]), rng.integers(4, 40)
    if inputs <= 3 and attributes["kernel_shape"][-1] == 5:
        inputs = 17  # or it could be a first layer, which slides
    x = normal(rng, rng.integers(1, 3), groups * inputs, *size)
    w = normal(rng, groups * outputs, inputs, *attributes["kernel_shape"])
    judge_conv(rng, "Conv", x, w, "simd_conv", group=int(groups), **attributes)


@pytest.mark.parametrize("outputs", [8, 9, 24, 37])
@pytest.mark.parametrize(("side", "stride"), [(3, 1), (3, 2), (5, 1), (7, 2)])
@pytest.mark.parametrize("width", [6, 14, 17])
def test_a_first_layer_need_not_fill_its_vectors(outputs, side, stride, width):
    rng = np.random.default_rng(outputs)
    x, w = normal(rng, 2, 3, 9, width), normal(rng, outputs, 3, side, side)
    judge_conv(rng, "Conv", x, w, "simd_sliding", strides=[stride] * 2, pads=[side // 2] * 4)


@pytest.mark.parametrize("shape", [(1, 24, 160, 161), (2, 70, 90, 91)])
def test_threads_share_out_the_pixels_of_a_global_pool(shape):
    rng = np.random.default_rng(0)
    nodes = [
        node("Conv", ["x", "w"], ["t"], group=shape[1]),
        node("GlobalAveragePool", ["t"], ["y"]),
    ]
    feeds, constants = {"x": normal(rng, *shape) + 1}, {"w": normal(rng, shape[1], 1, 3, 3)}
    judge(nodes, feeds, constants, "simd_reduce", step_count=2)


@pytest.mark.parametrize(
    ("shape", "outputs", "algorithm"),
    [
        ((1, 64, 20, 20), 64, "F(4x4,3x3)"),
        ((2, 35, 41, 30), 43, "F(4x4,3x3)"),
        ((1, 600, 19, 18), 72, "F(4x4,3x3)"),
        ((1, 130, 5, 9), 100, "F(2x2,3x3)"),
        ((1, 9, 3, 3), 8, "direct"),
    ],
)
@pytest.mark.parametrize("pads", [[1, 1, 1, 1], [0, 2, 2, 0]])
def test_winograd_convolution(shape, outputs, algorithm, pads):
    rng = np.random.default_rng([outputs, *pads])
    x, w = normal(rng, *shape), normal(rng, outputs, shape[1], 3, 3)
    assert judge_conv(rng, "Conv", x, w, "simd_winograd", pads=pads)["implementation"] == algorithm


@pytest.mark.parametrize("seed", range(30))
def test_depthwise_convolution(seed):
    rng = np.random.default_rng(seed)
    attributes, size = random_window(rng, rng.integers(1, 3), (2, 3, 3, 5, 7))
    channels = int(rng.choice([5, 8, 20, 67]))
    x = normal(rng, rng.integers(1, 3), channels, *size)
    w = normal(rng, channels, 1, *attributes["kernel_shape"])
    judge_conv(rng, "Conv", x, w, "simd_sliding", group=channels, **attributes)


@pytest.mark.parametrize("seed", range(25))
def test_transposed_convolution(seed):
    rng = np.random.default_rng(seed)
    attributes, size = random_window(rng, rng.integers(1, 4), (1, 2, 3, 4, 5))
    attributes["output_padding"] = [int(rng.integers(s)) for s in attributes["strides"]]
    groups, inputs = int(rng.choice([1, 1, 2])), rng.choice([1, 5, 24])
    x = normal(rng, rng.integers(1, 3), groups * inputs, *size)
    w = normal(rng, groups * inputs, rng.integers(1, 30), *attributes["kernel_shape"])
    judge_conv(rng, "ConvTranspose", x, w, "simd_conv_transpose", group=groups, **attributes)


@pytest.mark.parametrize("seed", range(30))
def test_matrix_products(seed):
    rng = np.random.default_rng(seed)
    rows, depth, columns = (int(rng.choice([1, 2, 7, 13, 33, 300, 650])) for _ in range(3))
    batches = [([], []), ([2], []), ([2, 3], [3]), ([2, 1], [1, 2])][seed % 4]
    feeds, constants = {"a": normal(rng, *batches[0], rows, depth)}, {}
    b = normal(rng, *batches[1], depth, columns) / np.float32(np.sqrt(depth))
    first = node("MatMul", ["a", "b"], ["t0"])
    if seed % 8 == 0:
        b, constants["c"] = b.T.copy(), normal(rng, columns)
        first = node("Gemm", ["a", "b", "c"], ["t0"], transB=1)
    (constants if rng.random() < 0.6 else feeds)["b"] = b
    judge_with_epilogue(rng, first, feeds, constants, "simd_matmul", channel_axis=-1)


@pytest.mark.parametrize("columns", [12, 24, 48])
@pytest.mark.parametrize(("rows", "depth"), [(13, 8), (7, 5)])
def test_products_that_end_in_three_vectors(rng, columns, rows, depth):
    feeds, constants = {"a": normal(rng, rows, depth)}, {"b": normal(rng, depth, columns)}
    judge([node("MatMul", ["a", "b"], ["y"])], feeds, constants, "simd_matmul")


@pytest.mark.parametrize(("queries", "keys", "size"), [(1, 9, 8), (5, 5, 3), (101, 70, 20)])
@pytest.mark.parametrize("is_guarded", [False, True])
def test_attention_is_one_step_without_reorders(rng, queries, keys, size, is_guarded):
    feeds = {
        name: normal(rng, 2, n, 3, size)
        for name, n in zip("qkv", (queries, keys, keys), strict=True)
    }
    feeds["mask"] = np.where(rng.random((2, 1, queries, keys)) < 0.3, -np.inf, 0).astype(np.float32)
    feeds["mask"][..., 0] = 0
    if is_guarded:
        feeds["mask"][0, 0, 0] = -np.inf
    guard = [node("IsNaN", ["p"], ["lost"]), node("Where", ["lost", "zero", "p"], ["kept"])]
    nodes = [
        node("Transpose", ["q"], ["qt"], perm=[0, 2, 1, 3]),
        node("Transpose", ["k"], ["kt"], perm=[0, 2, 3, 1]),
        node("Transpose", ["v"], ["vt"], perm=[0, 2, 1, 3]),
        node("Mul", ["qt", "scale"], ["qs"]),
        node("MatMul", ["qs", "kt"], ["scores"]),
        node("Add", ["scores", "mask"], ["masked"]),
        node("Softmax", ["masked"], ["p"]),
        *(guard if is_guarded else []),
        node("MatMul", ["kept" if is_guarded else "p", "vt"], ["mixed"]),
        node("Transpose", ["mixed"], ["y"], perm=[0, 2, 1, 3]),
    ]
    constants = {"scale": np.float32(0.3), "zero": np.float32(0)}
    judge(nodes, feeds, constants, "simd_attention")
    assert headrace.load(make_model(nodes, feeds, ["y"], constants)).plan(feeds)["reorders"] == 0


@pytest.mark.parametrize("seed", range(20))
def test_pooling(seed):
    rng = np.random.default_rng(seed)
    attributes, size = random_window(rng, rng.integers(1, 3), (2, 3))
    attributes |= {"ceil_mode": seed // 4 % 2, "dilations": [1] * len(size)}
    op = ["MaxPool", "AveragePool", "AveragePool", "GlobalMaxPool"][seed % 4]
    if op == "AveragePool":
        attributes["count_include_pad"] = int(rng.integers(2))
    only = node(op, ["x"], ["y"], **({} if op.startswith("Global") else attributes))
    judge([only], {"x": normal(rng, 2, rng.choice([5, 16, 150]), *size)}, {}, "simd_pool")


@pytest.mark.parametrize("seed", range(60))
def test_windows_into_few_channels(seed):
    rng = np.random.default_rng(seed)
    attributes, size = random_window(rng, rng.integers(1, 3), (1, 2, 3, 9))
    size[-1] += int(rng.choice([0, 130, 2500]))
    channels, op = int(rng.integers(1, 4)), ["Conv", "MaxPool", "AveragePool"][seed % 3]
    if op == "Conv":
        groups, inputs = int(rng.choice([1, channels])), int(rng.choice([1, 2, 40]))
        x, w = (
            normal(rng, 2, groups * inputs, *size),
            normal(rng, channels, inputs, *attributes["kernel_shape"]),
        )
        judge_conv(rng, op, x, w, "simd_planar", group=groups, **attributes)
        return
    attributes |= {"ceil_mode": seed // 3 % 2, "dilations": [1] * len(size)}
    if op == "AveragePool":
        attributes["count_include_pad"] = int(rng.integers(2))
    nodes = [node(op, ["x"], ["pooled"], **attributes), node("Tanh", ["pooled"], ["y"])]
    judge(nodes, {"x": normal(rng, 2, channels, *size)}, {}, "simd_planar")


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize(("side", "stride", "pad"), [(2, 2, 0), (3, 2, 1), (3, 1, 2)])
def test_small_square_pools_of_whole_vectors(rng, op, side, stride, pad):
    only = node(op, ["x"], ["y"], kernel_shape=[side] * 2, strides=[stride] * 2, pads=[pad] * 4)
    judge([only], {"x": normal(rng, 2, 32, 7, 10)}, {}, "simd_pool")


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("scales", [(2, 2), (0.6, 1), (1, 3.5)])
def test_resize(rng, mode, scales):
    first = node("Resize", ["x", "", "scales"], ["t0"], mode=mode)
    feeds, constants = {"x": normal(rng, 2, 11, 9, 7)}, {"scales": np.float32([1, 1, *scales])}
    judge_with_epilogue(rng, first, feeds, constants, "simd_resize")


def test_a_resize_takes_a_bias_and_a_clamp(rng):
    nodes = [node("Resize", ["x", "", "scales"], ["large"], mode="linear")]
    nodes += [node("Add", ["large", "bias"], ["shifted"]), node("Relu", ["shifted"], ["y"])]
    constants = {"scales": np.float32([1, 1, 2, 2]), "bias": normal(rng, 11, 1, 1)}
    judge(nodes, {"x": normal(rng, 2, 11, 5, 4)}, constants, "simd_resize")


FUNCTIONS = ["Exp", "Log", "Sigmoid", "Tanh", "Erf", "Sin", "Cos", "Round", "Abs"]
ACTIVATIONS = ["Relu", "Gelu", "Mish", "Elu", "HardSwish", "Softplus"]


@pytest.mark.parametrize("op", FUNCTIONS + ACTIVATIONS)
def test_activations_keep_their_digits_and_nan(op):
    """Judged element by element, against the plain kernel in f64."""
    sizes = np.concatenate(
        [np.geomspace(1e-20, 80, 2000), np.arange(0, 9, 0.5), [999, 8000, 1e4, 1e30]]
    )
    x = np.concatenate([sizes, -sizes, [np.nan]]).astype(np.float32)

    def run(values, kernels):
        source = make_model([node(op, ["x"], ["y"])], {"x": values}, ["y"])
        return headrace.load(source, kernels=kernels).run({"x": values})["y"]

    slack = {"Gelu": 5e-7, "HardSwish": 5e-7, "Sin": 1e-10, "Cos": 1e-10}.get(op, 1e-33)
    np.testing.assert_allclose(run(x, "simd"), run(x.astype(np.float64), "plain"), 3e-6, slack)


@pytest.mark.parametrize("shape", [(), (5,), (3, 1500), (2, 7, 5, 3), (40, 50, 9)])
def test_a_chain_with_branches_is_one_pass(rng, shape):
    feeds = {"x": normal(rng, *shape), "row": normal(rng, *shape[-1:])}
    feeds["column"] = normal(rng, *shape[:-1], *[1] * len(shape[-1:]))
    nodes = [
        node("Sub", ["column", "x"], ["a"]),
        node("Tanh", ["a"], ["b"]),
        node("Mul", ["a", "row"], ["c"]),
        node("PRelu", ["c", "b"], ["d"]),
        node("Exp", ["b"], ["e"]),
        node("Div", ["d", "e"], ["f"]),
        node("Min", ["f", "a"], ["y"]),
    ]
    judge(nodes, feeds, {}, "simd_elementwise")


@pytest.mark.parametrize("length", [1, 7, 16, 45, 1000])
def test_softmax_and_layer_norm(rng, length):
    feeds = {"x": normal(rng, 3, length, 5) * 10 - 300}
    judge([node("Softmax", ["x"], ["y"], axis=1)], feeds, {}, "simd_softmax")
    constants = {"scale": normal(rng, length), "bias": normal(rng, length)}
    only = node("LayerNormalization", ["x", *constants], ["y"])
    judge([only], {"x": normal(rng, 3, 5, length) + 3}, constants, "simd_layer_norm")


@pytest.mark.parametrize("op", ["LSTM", "GRU"])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("has_lengths", [False, True])
def test_recurrent_layers(rng, op, direction, has_lengths):
    ways, hidden, states = 1 + (direction == "bidirectional"), 19, ["h", "c"][: 1 + (op == "LSTM")]
    width = hidden * (2 + len(states))
    constants = {"w": normal(rng, ways, width, 11) / 3, "r": normal(rng, ways, width, hidden) / 4}
    constants["b"] = normal(rng, ways, 2 * width)
    feeds = {"x": normal(rng, 6, 3, 11)} | {name: normal(rng, ways, 3, hidden) for name in states}
    if has_lengths:
        feeds["lengths"] = np.int32([6, 1, 4])
    inputs = ["x", "w", "r", "b", "lengths" if has_lengths else "", *states]
    outputs = ["y", *(f"last_{name}" for name in states)]
    attributes = {"linear_before_reset": 1} if op == "GRU" else {}
    only = node(op, inputs, outputs, hidden_size=hidden, direction=direction, **attributes)
    judge([only], feeds, constants, "simd_recurrent", outputs)


@pytest.mark.parametrize(
    ("op", "attributes", "has_peepholes"),
    [
        ("RNN", {}, False),
        ("RNN", {"activations": ["Relu", "Tanh"]}, False),
        ("GRU", {}, False),
        ("GRU", {"activations": ["HardSigmoid", "Tanh"] * 2, "clip": 0.7}, False),
        ("LSTM", {}, True),
        ("LSTM", {"input_forget": 1}, False),
        ("LSTM", {"activations": ["HardSigmoid", "Tanh", "Relu"] * 2}, True),
    ],
)
@pytest.mark.parametrize(("hidden", "batch"), [(19, 9), (400, 2)])
def test_recurrent_variants(rng, op, attributes, has_peepholes, hidden, batch):
    """The larger layer shares each step out over the threads, and the smaller its sequences."""
    width = hidden * {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    constants = {"w": normal(rng, 2, width, 5) / 3, "r": normal(rng, 2, width, hidden) / hidden}
    constants["b"] = normal(rng, 2, 2 * width) / 2
    inputs = ["x", "w", "r", "b"]
    if has_peepholes:
        constants["p"] = normal(rng, 2, 3 * hidden)
        inputs += ["", "", "", "p"]
    if "HardSigmoid" in attributes.get("activations", []):
        attributes = attributes | {"activation_alpha": [0.2] * 2, "activation_beta": [0.5] * 2}
    only = node(op, inputs, ["y", "h"], hidden_size=hidden, direction="bidirectional", **attributes)
    judge([only], {"x": normal(rng, 4, batch, 5)}, constants, "simd_recurrent", ("y", "h"))


@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMean"])
@pytest.mark.parametrize("axes", [[0], [1], [2, 3], [3], [1, 2, 3]])
@pytest.mark.parametrize("order", [[0, 1, 2, 3], [0, 3, 1, 2], [2, 1, 3, 0]])
def test_reductions_in_any_layout(rng, op, axes, order):
    nodes = [
        node("Transpose", ["x"], ["t"], perm=order),
        node(op, ["t", "axes"], ["y"], keepdims=int(rng.integers(2))),
    ]
    judge(nodes, {"x": normal(rng, 2, 9, 13, 75) + 1}, {"axes": np.int64(axes)}, "simd_reduce")


@pytest.mark.parametrize("groups", [1, 4, 12, 36])
def test_group_norm(rng, groups):
    constants = {"scale": normal(rng, 36), "bias": normal(rng, 36)}
    first = node("GroupNormalization", ["x", *constants], ["t0"], num_groups=groups)
    if groups == 36:
        first = node("InstanceNormalization", ["x", *constants], ["t0"])
    feeds = {"x": normal(rng, 2, 36, 15, 11) + 5}
    judge_with_epilogue(rng, first, feeds, constants, "simd_group_norm")


@pytest.mark.parametrize("count", [2, 3, 6])
@pytest.mark.parametrize("second_length", [1, 700])
def test_a_sum_of_many_is_one_pass(rng, count, second_length):
    feeds = {f"x{i}": normal(rng, 3, second_length if i == 1 else 700) for i in range(count)}
    judge([node("Sum", [*feeds, "x0"], ["y"])], feeds, {}, "simd_elementwise")


@pytest.mark.parametrize("stages", ["ed", "dp", "edp"])
@pytest.mark.parametrize("size", [(9, 7), (141, 100)])
@pytest.mark.parametrize(
    ("side", "stride", "dilation"), [(3, 1, 1), (5, 2, 1), (3, 1, 2), (2, 3, 1)]
)
def test_separable_convolutions_are_one_step(rng, stages, size, side, stride, dilation):
    """Expand, depthwise and project, with a residual where the shapes allow one."""
    wide, narrow = 44, 12
    window = {"strides": [stride] * 2, "dilations": [dilation] * 2, "group": wide}
    window["pads"] = [side // 2 * dilation] * 4
    layers = {
        "e": (normal(rng, wide, narrow, 1, 1) / 3, {}, "Relu"),
        "d": (normal(rng, wide, 1, side, side) / side, window, "HardSwish"),
        "p": (normal(rng, narrow, wide, 1, 1) / 6, {}, "Identity"),
    }
    nodes, constants, last = [], {}, "x"
    for stage in stages:
        w, attributes, activation = layers[stage]
        constants |= {f"w{stage}": w, f"b{stage}": normal(rng, len(w))}
        nodes.append(node("Conv", [last, f"w{stage}", f"b{stage}"], [stage], **attributes))
        nodes.append(node(activation, [stage], [last := f"after_{stage}"]))
    has_residual = stages == "edp" and stride == 1
    nodes.append(node("Add", [last, "x"], ["y"]) if has_residual else node("Neg", [last], ["y"]))
    feeds = {"x": normal(rng, 2, narrow if "e" in stages else wide, *size)}
    step = judge(nodes, feeds, constants, "simd_bands")
    assert size == (9, 7) or step["implementation"] == "fused"


@pytest.mark.parametrize("seed", range(30))
def test_any_chain_of_convolutions_and_pools_is_one_step(seed):
    rng = np.random.default_rng(seed)
    channels = int(rng.choice([3, 20]))
    feeds = {"x": normal(rng, rng.integers(1, 3), channels, *rng.integers(70, 130, 2))}
    nodes, constants, last = [], {}, "x"
    for i in range(rng.integers(2, 6)):
        kind = rng.choice(
            ["pointwise", "depthwise", "dense", "MaxPool", "AveragePool"][: 5 if i else 3]
        )
        side = 1 if kind == "pointwise" else int(rng.choice([2, 3, 5]))
        stride = 2 if (kind == "dense" and side == 3) or rng.random() < 0.25 else 1
        window = {"kernel_shape": [side] * 2, "strides": [stride] * 2}
        window["pads"] = rng.integers(0, side // 2 + 1, 4).tolist()
        if kind.endswith("Pool") and channels > 3:
            nodes.append(node(str(kind), [last], [f"s{i}"], **window))
        else:
            groups = channels if kind == "depthwise" else 1
            outputs = channels if groups > 1 else int(rng.choice([8, 32, 70]))
            w = normal(rng, outputs, channels // groups, side, side)
            constants |= {
                f"w{i}": w / np.float32(np.sqrt(w[0].size)),
                f"b{i}": normal(rng, outputs),
            }
            nodes.append(node("Conv", [last, f"w{i}", f"b{i}"], [f"s{i}"], group=groups, **window))
            channels = outputs
        nodes.append(node(str(rng.choice(["Relu", "Tanh"])), [f"s{i}"], [last := f"a{i}"]))
    judge([*nodes, node("Identity", [last], ["y"])], feeds, constants, "simd_bands")


def test_a_norm_and_a_relu_are_the_prologue_of_a_pointwise_convolution(rng):
    constants = {"scale": normal(rng, 37, 1, 1), "shift": normal(rng, 37, 1, 1)}
    constants["w"] = normal(rng, 90, 37, 1, 1) / 6
    nodes = [node("Mul", ["x", "scale"], ["a"]), node("Add", ["a", "shift"], ["b"])]
    nodes += [node("Relu", ["b"], ["c"]), node("Conv", ["c", "w"], ["y"])]
    judge(nodes, {"x": normal(rng, 2, 37, 31, 17)}, constants, "simd_bands")


@pytest.mark.parametrize("mask_shape", [(2, 1, 1, 70), (1, 1, 50, 70), (2, 3, 50, 1)])
def test_attention_masked_by_where_is_one_step(rng, mask_shape):
    feeds = {
        "q": normal(rng, 2, 3, 50, 8),
        "k": normal(rng, 2, 3, 8, 70),
        "v": normal(rng, 2, 3, 70, 9),
    }
    feeds["keep"] = rng.random(mask_shape) < 0.7
    nodes = [node("MatMul", ["q", "k"], ["s"]), node("Where", ["keep", "s", "low"], ["t"])]
    nodes += [node("Softmax", ["t"], ["p"]), node("MatMul", ["p", "v"], ["y"])]
    judge(nodes, feeds, {"low": np.float32(-1e4)}, "simd_attention")


@pytest.mark.parametrize("dilations", [(12, 12), (1, 30), (30, 1)])
def test_taps_that_see_only_padding(rng, dilations):
    x, w = normal(rng, 2, 40, 20, 19), normal(rng, 50, 40, 3, 3)
    judge_conv(rng, "Conv", x, w, "simd_conv", dilations=dilations, pads=dilations * 2)


@pytest.mark.parametrize("seed", range(40))
def test_convolutions_that_read_few_channels(seed):
    """First layers and narrow groups, at each unrolled window and any width."""
    rng = np.random.default_rng(seed)
    groups, inputs, outputs = [(1, 1, 16), (1, 3, 48), (5, 4, 4), (3, 8, 16), (2, 1, 16)][seed % 5]
    side, stride = [(3, 1), (3, 2), (5, 1), (7, 2)][seed // 5 % (2 if inputs == 4 else 4)]
    if inputs == 4 and headrace.library_info()["isa"] in ("baseline", "neon"):
        pytest.skip("with four lanes these groups are as any other")
    x = normal(rng, 2, groups * inputs, *rng.integers(side, 40, 2))
    w = normal(rng, groups * outputs, inputs, side, side)
    window = {"strides": [stride] * 2, "pads": rng.integers(0, side // 2 + 2, 4).tolist()}
    judge_conv(rng, "Conv", x, w, "simd_sliding", group=groups, **window)


@pytest.mark.parametrize("width", range(1, 24))
@pytest.mark.parametrize(("side", "stride", "dilation"), [(3, 1, 1), (5, 2, 1), (7, 1, 2)])
def test_depthwise_convolution_at_every_width(rng, width, side, stride, dilation):
    x, w = normal(rng, 1, 35, 19, width), normal(rng, 35, 1, side, side)
    window = {"strides": [stride] * 2, "dilations": [dilation] * 2}
    judge_conv(
        rng, "Conv", x, w, "simd_sliding", group=35, pads=[side // 2 * dilation] * 4, **window
    )


@pytest.mark.parametrize(("outputs", "patch"), [(1, [2, 2]), (3, [4, 3]), (2, [5])])
def test_transposed_convolution_into_few_channels(rng, outputs, patch):
    x = normal(rng, 2, 11, *[5, 101][-len(patch) :])
    w = normal(rng, 11, outputs, *patch)
    judge_conv(rng, "ConvTranspose", x, w, "simd_conv_transpose", group=1, strides=patch)


@pytest.mark.parametrize("size", [(5, 4), (33, 31)])
@pytest.mark.parametrize("gates", [1, 3])
def test_a_gate_joins_the_convolution_after_it(rng, size, gates):
    feeds = {"x": normal(rng, 3, 21, *size), "g": normal(rng, gates, 21, 1, 1)}
    feeds["r"] = normal(rng, 3, 19, *size)
    nodes = [node("Mul", ["g", "x"], ["s"]), node("Conv", ["s", "w"], ["c"])]
    nodes.append(node("Add", ["c", "r"], ["y"]))
    judge(nodes, feeds, {"w": normal(rng, 19, 21, 1, 1)}, "simd_bands")


def test_a_gate_may_lie_with_its_channels_outermost(rng):
    feeds = {"x": normal(rng, 3, 21, 5, 4), "turned": normal(rng, 21, 3, 1, 1)}
    nodes = [node("Transpose", ["turned"], ["g"], perm=[1, 0, 2, 3])]
    nodes += [node("Mul", ["x", "g"], ["s"]), node("Conv", ["s", "w"], ["y"])]
    judge(nodes, feeds, {"w": normal(rng, 19, 21, 1, 1)}, "simd_bands")


def test_results_are_written_into_their_concatenation(rng):
    """One of each kernel that can, a part that is read again, and one that is joined twice."""
    weights = {"w1": (9, 16, 1, 1), "w3": (24, 16, 3, 3), "wd": (16, 1, 3, 3), "wp": (5, 16, 1, 1)}
    constants = {name: normal(rng, *shape) / 4 for name, shape in weights.items()}
    constants |= {"w0": normal(rng, 16, 8, 1, 1), "twice": np.float32([1, 1, 2, 2])}
    nodes = [
        node("Conv", ["x", "w0"], ["small"]),
        node("Resize", ["small", "", "twice"], ["t"]),
        node("Conv", ["t", "w1"], ["a"]),
        node("Conv", ["t", "w3"], ["b"], pads=[1] * 4),
        node("Conv", ["t", "wd"], ["c"], pads=[1] * 4, group=16),
        node("Conv", ["t", "wd"], ["d0"], pads=[2] * 4, dilations=[2, 2], group=16),
        node("Conv", ["d0", "wp"], ["d"]),
        node("Tanh", ["c"], ["e"]),
        node("Resize", ["small", "", "twice"], ["f"], mode="linear"),
        node("Concat", ["a", "b", "t", "c", "d", "e", "f", "a"], ["all"], axis=1),
        node("Concat", ["e", "all"], ["more"], axis=-3),
        node("Relu", ["more"], ["y"]),
    ]
    judge(nodes, {"x": normal(rng, 2, 8, 11, 9)}, constants, "simd_concat", step_count=11)


def test_a_concatenation_takes_no_memory_for_its_parts(rng):
    constants = {f"w{i}": normal(rng, 64, 4, 1, 1) for i in range(3)}
    nodes = [node("Conv", ["x", f"w{i}"], [f"c{i}"]) for i in range(3)]
    nodes += [node("Concat", ["c0", "c1", "c2"], ["all"], axis=1)]
    nodes += [node("GlobalAveragePool", ["all"], ["y"])]
    feeds = {"x": normal(rng, 1, 4, 32, 32)}
    plan = headrace.load(make_model(nodes, feeds, ["y"], constants), kernels="simd").plan(feeds)
    assert plan["arena_bytes"] < 1.1 * 192 * 32 * 32 * 4


def test_excitation_of_a_pointwise_convolution_joins_it(rng):
    """The mean moves before the convolution, and x + x g becomes one product."""
    constants = {"w": normal(rng, 24, 8, 1, 1), "b": normal(rng, 24)}
    nodes = [node("Conv", ["x", "w", "b"], ["c"]), node("GlobalAveragePool", ["c"], ["mean"])]
    nodes += [node("Sigmoid", ["mean"], ["g"]), node("Mul", ["c", "g"], ["gated"])]
    nodes += [node("Add", ["c", "gated"], ["y"])]
    judge(nodes, {"x": normal(rng, 2, 8, 9, 7)}, constants, "simd_conv", step_count=3)


def test_a_scale_and_a_residual_pass_a_transpose_to_join_the_product(rng):
    constants = {"w": normal(rng, 12, 12), "scale": normal(rng, 12, 1, 1)}
    nodes = [
        node("Transpose", ["x"], ["rows"], perm=[0, 2, 3, 1]),
        node("MatMul", ["rows", "w"], ["product"]),
        node("Transpose", ["product"], ["picture"], perm=[0, 3, 1, 2]),
        node("Mul", ["scale", "picture"], ["scaled"]),
        node("Add", ["x", "scaled"], ["y"]),
    ]
    judge(nodes, {"x": normal(rng, 2, 12, 5, 7)}, constants, "simd_matmul")


@pytest.mark.parametrize(("depthwise", "step_count"), [("", 1), ("abc", 1), ("ab", 3)])
def test_narrow_heads_are_one_convolution(rng, depthwise, step_count):
    nodes, constants = [], {}
    for name, channels in zip("abc", (1, 4, 10), strict=True):
        constants |= {
            f"w{name}": normal(rng, channels, 20, 1, 1),
            f"b{name}": normal(rng, channels),
        }
        head = f"wide_{name}" if name in depthwise else name
        nodes.append(node("Conv", ["x", f"w{name}", f"b{name}"], [head]))
        if name in depthwise:
            constants[f"d{name}"] = normal(rng, channels, 1, 3, 3)
            operands = [head, f"d{name}", f"b{name}"]
            nodes.append(node("Conv", operands, [name], group=channels, pads=[1] * 4))
    source = make_model(nodes, feeds := {"x": normal(rng, 2, 20, 9, 8)}, list("abc"), constants)
    model = headrace.load(source, kernels="simd", check=True)
    assert_agrees(Judge(source), feeds, model.run(feeds))
    steps = [step for step in running_steps(model, feeds) if step["nodes"][0]["op"] == "Conv"]
    assert len(steps) == step_count


@pytest.mark.parametrize("seed", range(40))
def test_concatenations_of_any_parts(seed):
    """Parts of any width, from any kernel, which other nodes read and join again."""
    rng = np.random.default_rng(seed)
    size = rng.choice([1, 2, 9, 13], rng.integers(1, 3)).tolist()
    nodes, constants, channels = [], {}, {"x": 9}
    for name in (f"v{i}" for i in range(14)):
        source, kind = rng.choice(list(channels)), rng.integers(5) if len(channels) > 2 else 0
        count = channels[source]
        if kind < 2:
            side, groups = int(rng.choice([1, 3])), count if kind else 1
            count = count if kind else int(rng.choice([1, 2, 4, 5, 16]))
            w = normal(rng, count, channels[source] // groups, *[side] * len(size))
            constants[f"w{name}"] = w / np.float32(np.sqrt(w[0].size))
            window = {"pads": [side // 2] * 2 * len(size), "group": groups}
            nodes.append(node("Conv", [source, f"w{name}"], [name], **window))
        elif kind == 2:
            nodes.append(node("Tanh", [source], [name]))
        else:
            parts = [source, *rng.choice(list(channels), 2)]
            count = sum(channels[part] for part in parts)
            nodes.append(node("Concat", parts, [name], axis=1))
        channels[name] = count
    nodes.append(node("Concat", list(channels), ["y"], axis=1))
    source = make_model(nodes, feeds := {"x": normal(rng, 2, 9, *size)}, ["y"], constants)
    model = headrace.load(source, kernels="simd", check=True)
    assert_agrees(Judge(source), feeds, model.run(feeds))


@pytest.mark.parametrize("statistics", [(), ("mean",), ("mean", "inverse")])
def test_layer_norm_that_names_its_statistics(statistics):
    rng = np.random.default_rng(0)
    nodes = [node("LayerNormalization", ["x", "scale"], ["y", "mean", "inverse"])]
    feeds, constants = {"x": normal(rng, 3, 20)}, {"scale": normal(rng, 20)}
    kernel = "plain" if statistics else "simd_layer_norm"
    judge(nodes, feeds, constants, kernel, outputs=("y", *statistics))
