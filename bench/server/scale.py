"""CPU time per node to open, plan and first run graphs of several forms and sizes."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable

import numpy as np
import onnx
from onnx import helper, numpy_helper

import headrace

Nodes = list[onnx.NodeProto]
SHAPE = (1, 8, 2, 2)


def node(op: str, inputs: list[str], index: int) -> onnx.NodeProto:
    return helper.make_node(op, inputs, [f"v{index}"])


def chain(count: int) -> Nodes:
    return [node(("Tanh", "Neg", "Softmax")[i % 3], [f"v{i}"], i + 1) for i in range(count)]


def elementwise(count: int) -> Nodes:
    return [node(("Add", "Mul")[i % 2], [f"v{i}", "v0"], i + 1) for i in range(count)]


def constants(count: int) -> Nodes:
    return [node(("Add", "Mul")[i % 2], [f"v{i}", f"c{i}"], i + 1) for i in range(count)]


def convolutions(count: int) -> Nodes:
    return [
        node("Relu", [f"v{i}"], i + 1) if i % 2 else node("Conv", [f"v{i}", f"c{i}"], i + 1)
        for i in range(count)
    ]


def fan_out(count: int) -> Nodes:
    """Every value is alive until the end."""
    branches = [node("Add", ["v0", f"c{i}"], i + 1) for i in range(count - 1)]
    names = [branch.output[0] for branch in branches]
    return [*branches, helper.make_node("Concat", names, [f"v{count}"], axis=0)]


def mirror(count: int) -> Nodes:
    """The second half reads the first in reverse, as a backward pass does."""
    half = count // 2
    return chain(half) + [
        node("Add", [f"v{i}", f"v{count - i - 1}"], i + 1) for i in range(half, count)
    ]


def views(count: int) -> Nodes:
    return [node(("Transpose", "Identity", "Abs")[i % 3], [f"v{i}"], i + 1) for i in range(count)]


def holes(count: int) -> Nodes:
    """Every second value dies early, and leaves a gap too small for those that follow."""
    quarter = count // 4
    values = [node("Softmax", [f"v{i}"], i + 1) for i in range(2 * quarter)]
    odd, even = ([f"v{i}" for i in range(first, 2 * quarter + 1, 2)] for first in (1, 2))
    pairs = [helper.make_node("Concat", [name, f"v{count}"], [f"p{name}"], axis=0) for name in even]
    joined = [
        helper.make_node("Concat", odd, ["odd"], axis=0),
        node("ReduceMax", ["odd"], count + 1),
        node("Add", ["v0", f"v{count + 1}"], count),
    ]
    last = helper.make_node("Concat", [f"p{name}" for name in even] + even, ["y"], axis=0)
    return [*values, *joined, *pairs, last]


def segments(count: int) -> Nodes:
    """The shapes depend on data at every third node."""
    nodes = []
    for i in range(0, count - 2, 3):
        nodes.append(node("NonZero", [f"v{i}"], i + 1))
        nodes.append(helper.make_node("Cast", [f"v{i + 1}"], [f"v{i + 2}"], to=1))
        nodes.append(node("ReduceSum", [f"v{i + 2}"], i + 3))
    return nodes


def outputs(count: int) -> Nodes:
    return [node("Add", ["v0", f"c{i}"], i + 1) for i in range(count)]


FORMS: dict[str, Callable[[int], Nodes]] = {
    form.__name__: form
    for form in (
        chain,
        elementwise,
        constants,
        convolutions,
        fan_out,
        mirror,
        views,
        holes,
        segments,
        outputs,
    )
}


def serialise(nodes: Nodes) -> bytes:
    rng = np.random.default_rng(0)
    weights = [
        numpy_helper.from_array(
            rng.random((8, 8, 1, 1) if reader.op_type == "Conv" else (8, 1, 1), np.float32), name
        )
        for reader in nodes
        for name in reader.input
        if name.startswith("c")
    ]
    x = helper.make_tensor_value_info("v0", onnx.TensorProto.FLOAT, SHAPE)
    read = {name for reader in nodes for name in reader.input}
    ends = [
        helper.make_empty_tensor_value_info(n.output[0]) for n in nodes if n.output[0] not in read
    ]
    graph = helper.make_graph(nodes, "scale", [x], ends, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    return bytes(model.SerializeToString())


def microseconds_per_node(form: str, count: int) -> str:
    source, start = serialise(FORMS[form](count)), time.process_time()
    model = headrace.load(source, threads=1)
    opened = time.process_time()
    model.run(np.ones(SHAPE, np.float32))
    return " + ".join(
        f"{1e6 * seconds / count:.1f}" for seconds in (opened - start, time.process_time() - opened)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("forms", nargs="*", default=list(FORMS), help=", ".join(FORMS))
    parser.add_argument("--nodes", type=int, nargs="+", default=[10000, 100000])
    arguments = parser.parse_args()
    titles = (f"{count:,} nodes: µs to open + plan, each" for count in arguments.nodes)
    print(f"| graph | {' | '.join(titles)} |\n" + "|---" * (len(arguments.nodes) + 1) + "|")
    for form in arguments.forms:
        cells = (microseconds_per_node(form, count) for count in arguments.nodes)
        print(f"| {form} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
