"""A model of one node, with its inputs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 23


@dataclass(frozen=True)
class Random:
    """A tensor of uniformly random values. It is fed to the model, unless it is constant."""

    shape: tuple[int, ...]
    dtype: str
    low: float
    high: float
    is_constant: bool = False

    def draw(self, random: np.random.Generator) -> np.ndarray:
        values = np.asarray(random.uniform(self.low, self.high, self.shape))
        if self.dtype == "bool":
            return np.asarray(values > 0)
        return (values if "float" in self.dtype else np.floor(values)).astype(self.dtype)

    def __str__(self) -> str:
        sizes = "x".join(map(str, self.shape)) or "()"
        return sizes if self.dtype == "float32" else f"{self.dtype}:{sizes}"


def x(*shape: int, dtype: str = "float32", low: float = -3, high: float = 3) -> Random:
    return Random(shape, dtype, 0 if dtype.startswith("u") and low < 0 else low, high)


def w(*shape: int, dtype: str = "float32", low: float = -0.1, high: float = 0.1) -> Random:
    return replace(x(*shape, dtype=dtype, low=low, high=high), is_constant=True)


def index(*shape: int, below: int) -> Random:
    return x(*shape, dtype="int64", low=0, high=below)


def pixels(*shape: int) -> Random:
    return x(*shape, dtype="uint8", high=256)


class Node:
    """An input that is not Random is a constant, with floats in f32; None leaves it out."""

    def __init__(self, op: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> None:
        self.op, self.inputs, self.outputs, self.attributes = op, inputs, outputs, attributes

    def __str__(self) -> str:
        inputs = [str(each) for each in self.inputs if each is not None]
        settings = [f"{name}={value}" for name, value in self.attributes.items()]
        return " ".join([self.op, *(text.replace(" ", "") for text in inputs + settings)])

    def build(self) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
        random = np.random.default_rng(0)
        names = ["" if each is None else f"x{i}" for i, each in enumerate(self.inputs)]
        feeds, constants = {}, []
        for name, each in zip(names, self.inputs, strict=True):
            if isinstance(each, Random) and not each.is_constant:
                feeds[name] = each.draw(random)
            elif isinstance(each, Random):
                constants.append(numpy_helper.from_array(each.draw(random), name))
            elif name:
                array = np.asarray(each)
                is_plain_float = array.dtype == np.float64 and isinstance(each, float | list)
                array = array.astype(np.float32) if is_plain_float else array
                constants.append(numpy_helper.from_array(array, name))
        outputs = [f"y{i}" for i in range(self.outputs)]
        graph = helper.make_graph(
            [helper.make_node(self.op, names, outputs, **self.attributes)],
            self.op,
            [
                helper.make_tensor_value_info(
                    name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
                )
                for name, array in feeds.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            constants,
        )
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds
