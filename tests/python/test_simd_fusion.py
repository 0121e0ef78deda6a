"""Groups of nodes that our own kernels run as one step."""

import numpy as np
import pytest

import headrace
from agreement import Judge
from simd_support import (
    judge,
    normal,
    running_steps,
)
from support import assert_agrees, make_model, node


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
        stride = 2 if (kind == "dense" and side > 2) or rng.random() < 0.25 else 1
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


def test_a_dense_block_grows_in_place(rng):
    nodes, constants = [node("Conv", ["x", "w"], ["f0"])], {"w": normal(rng, 64, 4, 1, 1)}
    for i in range(1, 7):
        constants[f"w{i}"] = normal(rng, 16, 48 + 16 * i, 1, 1) / 8
        nodes += [node("Concat", [f"f{k}" for k in range(i)], [f"all{i}"], axis=1)]
        nodes += [node("Relu", [f"all{i}"], [f"r{i}"]), node("Conv", [f"r{i}", f"w{i}"], [f"f{i}"])]
    nodes += [node("Concat", [f"f{k}" for k in range(7)], ["all"], axis=1)]
    nodes += [node("MaxPool", ["all"], ["y"], kernel_shape=[16, 16], strides=[16, 16])]
    feeds = {"x": normal(rng, 1, 4, 96, 96)}
    judge(nodes, feeds, constants, "simd_concat", step_count=14)
    plan = headrace.load(make_model(nodes, feeds, ["y"], constants), threads=1).plan(feeds)
    assert plan["arena_bytes"] < 1.2 * 160 * 96 * 96 * 4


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
