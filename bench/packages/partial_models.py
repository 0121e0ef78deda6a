"""Networks with operators added that headrace leaves to ONNX Runtime."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from onnx import GraphProto, TensorProto, helper

Feeds = dict[str, Any]
ML = "ai.onnx.ml"


def add_trees(graph: GraphProto, feeds: Feeds) -> Feeds:
    """A hundred stumps on the first output, which is a matrix."""
    trees = range(100)
    forest = helper.make_node(
        "TreeEnsembleRegressor",
        [graph.output[0].name],
        ["score"],
        domain=ML,
        n_targets=1,
        nodes_treeids=[tree for tree in trees for _ in range(3)],
        nodes_nodeids=[0, 1, 2] * len(trees),
        nodes_featureids=[tree for tree in trees for _ in range(3)],
        nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"] * len(trees),
        nodes_values=[0.0] * 3 * len(trees),
        nodes_truenodeids=[1, 0, 0] * len(trees),
        nodes_falsenodeids=[2, 0, 0] * len(trees),
        target_treeids=[tree for tree in trees for _ in range(2)],
        target_nodeids=[1, 2] * len(trees),
        target_ids=[0, 0] * len(trees),
        target_weights=[0.0, 1.0] * len(trees),
    )
    graph.node.append(forest)
    graph.output.append(helper.make_tensor_value_info("score", TensorProto.FLOAT, None))
    return feeds


def add_vocabulary(graph: GraphProto, feeds: Feeds) -> Feeds:
    """The first input, of token numbers, is looked up from strings."""
    port = graph.input[0]
    name, numbers = port.name, np.unique(feeds[port.name]).tolist()
    words = {"keys_strings": list(map(str, numbers)), "values_int64s": numbers}
    graph.node.insert(0, helper.make_node("LabelEncoder", ["words"], [name], domain=ML, **words))
    port.name, port.type.tensor_type.elem_type = "words", TensorProto.STRING
    others = {key: value for key, value in feeds.items() if key != name}
    return others | {"words": feeds[name].astype(str).astype(object)}


def cut(op: str, count: int, graph: GraphProto, feeds: Feeds) -> Feeds:
    """Puts a Scaler that changes nothing after `count` evenly spaced nodes of that operator."""
    places = [index for index, node in enumerate(graph.node) if node.op_type == op]
    for step in range(count, 0, -1):
        index = places[step * len(places) // (count + 1)]
        name = graph.node[index].output[0]
        graph.node[index].output[0] = before = f"{name}/before"
        scaler = helper.make_node("Scaler", [before], [name], domain=ML, offset=[0.0], scale=[1.0])
        graph.node.insert(index + 1, scaler)
    return feeds


# By name, the model to start from, and what changes its graph and gives the new inputs.
PARTIAL_MODELS: dict[str, tuple[str, Callable[[GraphProto, Feeds], Feeds]]] = {
    "resnet18+trees": ("resnet18", add_trees),
    "strings+minilm": ("minilm", add_vocabulary),
    "resnet18-cut-1": ("resnet18", partial(cut, "Relu", 1)),
    "mobilenet_v2-cut-5": ("mobilenet_v2", partial(cut, "Clip", 5)),
    "minilm-cut-5": ("minilm", partial(cut, "Softmax", 5)),
    "minilm-cut-24": ("minilm", partial(cut, "MatMul", 24)),
}
