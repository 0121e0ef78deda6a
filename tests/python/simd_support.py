"""Judging our own kernels by onnxruntime and by check mode."""

import numpy as np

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
