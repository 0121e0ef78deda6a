"""Inputs and outputs as onnxruntime describes and checks them."""

from __future__ import annotations

import mmap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._model import Model
from ._session_errors import MissingInputError, failure
from ._session_options import SessionOptions
from ._session_values import type_name, unwrap
from ._values import Port

Dim = int | str | None


@dataclass(frozen=True, slots=True)
class NodeArg:
    name: str
    type: str
    shape: list[Dim]


def _node_arg(port: Port, shape: list[Dim]) -> NodeArg:
    text = "tensor(bfloat16)" if port.element_type == "bf16" else type_name(port.dtype)
    if port.kind == "sequence":
        text, shape = f"seq({text})", []
    return NodeArg(port.name, f"optional({text})" if port.optional else text, shape)


def _varint(message: memoryview, place: int) -> tuple[int, int]:
    number = shift = 0
    while message[place] & 0x80:
        number |= (message[place] & 0x7F) << shift
        place, shift = place + 1, shift + 7
    return number | message[place] << shift, place + 1


def _members(message: memoryview, *path: int) -> Iterator[memoryview]:
    """The strings or messages that these field numbers lead to, in a valid protobuf message."""
    place = 0
    while place < len(message):
        tag, place = _varint(message, place)
        size = {1: 8, 5: 4}.get(tag & 7, 0)
        if not size:
            number, place = _varint(message, place)
            size = number if tag & 7 == 2 else 0
        if tag == path[0] << 3 | 2:
            member = message[place : place + size]
            yield from _members(member, *path[1:]) if path[1:] else [member]
        place += size


def _denotations(model: Model) -> dict[str, list[str]]:
    """By input, what the file says that each dimension stands for, such as "data_batch"."""
    content: Any = model._source
    if model.info["format"] != "onnx":
        return {}
    if isinstance(content, str):
        with open(content, "rb") as file:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    graph_inputs, name, dims, denotation = (7, 11), 1, (2, 1, 2, 1), 3

    def text(message: memoryview, field: int) -> str:
        return b"".join(_members(message, field)).decode(errors="replace")

    return {
        text(port, name): [text(dim, denotation).lower() for dim in _members(port, *dims)]
        for port in _members(memoryview(content), *graph_inputs)
    }


def describe_ports(model: Model, options: SessionOptions) -> tuple[list[NodeArg], list[NodeArg]]:
    """The inputs and the outputs, with sizes that are overridden or inferred filled in."""
    sizes: dict[Any, int] = dict(options._sizes_by_name)
    denotations = _denotations(model) if options._sizes_by_denotation else {}
    inputs = []
    for port in model.inputs:
        shape = [sizes.get(dim, dim) for dim in port.shape or ()]
        for axis, denotation in enumerate(denotations.get(port.name, ())):
            size = options._sizes_by_denotation.get(denotation)
            if size is not None and isinstance(shape[axis], int) and shape[axis] != size:
                message = f"input {port.name!r} has the size {shape[axis]} for {denotation}"
                raise failure("InvalidArgument", f"{message}, which cannot become {size}")
            if size is not None:
                if isinstance(shape[axis], str):
                    sizes[shape[axis]] = size
                shape[axis] = size
        inputs.append(_node_arg(port, shape))
    outputs = []
    for port, inferred in zip(model.outputs, model.info["output_shapes"], strict=True):
        shape = list((inferred if port.shape is None else port.shape) or ())
        for axis, dim in enumerate(inferred if len(inferred or ()) == len(shape) > 0 else ()):
            if isinstance(sizes.get(dim, dim), int) or shape[axis] is None:
                shape[axis] = dim
        outputs.append(_node_arg(port, [sizes.get(dim, dim) for dim in shape]))
    return inputs, outputs


def describe_defaults(model: Model) -> list[NodeArg]:
    """The initializers that may be fed."""
    ports = (Port(*fields) for fields in model._default_inputs())
    return [_node_arg(port, list(port.shape or ())) for port in ports]


def _check_array(arg: NodeArg, array: np.ndarray[Any, Any]) -> None:
    pairs = zip(arg.shape, array.shape, strict=False)
    has_shape = len(arg.shape) in (0, array.ndim) and all(
        dim == size for dim, size in pairs if isinstance(dim, int)
    )
    found = type_name(array.dtype)
    if not has_shape or not (found in arg.type or "undefined" in arg.type):
        message = f"input {arg.name!r} is {found}{list(array.shape)}"
        raise failure("InvalidArgument", f"{message}; expected {arg.type}{arg.shape}")


def check_feed(
    feed: Mapping[str, object], required: list[NodeArg], feedable: Mapping[str, NodeArg]
) -> dict[str, object]:
    """The feed as `Model.run` takes it. Raises what onnxruntime does for a wrong one."""
    names = [arg.name for arg in required if not arg.type.startswith("optional")]
    if missing := [name for name in names if name not in feed]:
        raise MissingInputError(f"the inputs {missing} are missing; the model takes {names}")
    checked = {}
    for name, value in feed.items():
        if value is None and name not in names:
            continue
        if name not in feedable:
            message = f"the model has no input {name!r}; it takes {list(feedable)}"
            raise failure("InvalidArgument", message)
        checked[name] = array = unwrap(value)
        if isinstance(array, np.ndarray):
            _check_array(feedable[name], array)
    return checked
