"""Operators that are called one at a time, forward and backward."""

from __future__ import annotations

import json
import threading
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from . import _core
from ._core import Tensor
from ._values import Array, Error, option_pairs

Request = Literal["write", "skip", "in_place", "add_to"]
Attribute = int | float | str | Sequence[int] | Sequence[float] | Sequence[str] | Array | None
Output = Tensor | Array | None

_REQUESTS = {"write": 0, "skip": 1, "in_place": 2, "add_to": 3}


class Saved:
    """What a forward call leaves for `Operator.backward`. Dropping it frees the values."""

    __module__ = "headrace"
    __slots__ = ("_has_gradient", "_state")

    def __init__(self, state: object, has_gradient: tuple[bool, ...]) -> None:
        self._state = state
        self._has_gradient = has_gradient  # per input


def _attribute_text(name: str, value: Attribute) -> str:
    items = np.ravel(np.asarray(value, object)).tolist()
    text = ",".join(str(int(item) if isinstance(item, bool | np.bool_) else item) for item in items)
    if len(f"{name}={text}".split()) != 1:
        raise Error(f"found the attribute {name}={text!r}; expected no spaces")
    return f"{name}={text}"


def _is_float(tensor: Tensor | None) -> bool:
    if (
        tensor is None
        or tensor.kind == "absent"
        or (tensor.kind == "sequence" and not tensor.items)
    ):
        return False
    return tensor.dtype.kind not in "biu"


def _as_inputs(values: Sequence[object]) -> list[Tensor | None]:
    tensors = [v if v is None or isinstance(v, Tensor) else Tensor(v) for v in values]
    # Python's floats have no width of their own, and must not widen the others to f64.
    if numbers := [i for i, value in enumerate(values) if type(value) is float]:
        floats = (t.dtype for i, t in enumerate(tensors) if t and i not in numbers and _is_float(t))
        dtype = next(floats, np.dtype(np.float32))
        for i in numbers:
            tensors[i] = Tensor(np.asarray(values[i], dtype))
    return tensors


def _as_output(
    value: Output, values: Sequence[object], inputs: list[Tensor | None]
) -> Tensor | None:
    if value is None or isinstance(value, Tensor):
        return value
    if not (isinstance(value, np.ndarray) and value.flags.aligned and value.dtype.isnative):
        raise Error("an output must be a Tensor, or an aligned array in native byte order")
    same = (tensor for given, tensor in zip(values, inputs, strict=True) if given is value)
    return next(same, None) or Tensor(value)


def _request_codes(requests: Sequence[Request]) -> bytes:
    try:
        return bytes([_REQUESTS[request] for request in requests])
    except KeyError as error:
        raise Error(f"found the request {error}; expected one of {list(_REQUESTS)}") from None


class Operator:
    """An operator with its attributes, such as Operator("conv", pads=[1, 1, 1, 1]).

    Inputs are Tensors or whatever makes one. Results are Tensors, in the layout that their kernel
    prefers. `options` are those of `load`. Threads that share an operator take turns.
    """

    __module__ = "headrace"

    def __init__(
        self, name: str, /, options: Mapping[str, object] | None = None, **attributes: Attribute
    ) -> None:
        text = " ".join(
            _attribute_text(*item) for item in attributes.items() if item[1] is not None
        )
        self._handle = _core.create_operator(name, text, option_pairs(options or {}))
        self._label = f"{name} {text}".strip()
        self._lock = threading.Lock()

    def __call__(self, *inputs: object, out: Output = None, request: Request = "write") -> Tensor:
        """The first output. With `out`, it is written there as `request` says."""
        return _only(self.run(inputs, [out], [request]))

    def run(
        self,
        inputs: Sequence[object],
        outputs: Sequence[Output] = (None,),
        requests: Sequence[Request] | None = None,
    ) -> list[Tensor | None]:
        """For several outputs. Each None becomes a new tensor, unless it is skipped."""
        return self._call(False, inputs, _as_inputs(inputs), outputs, requests)[0]

    def forward(
        self, *inputs: object, out: Output = None, request: Request = "write"
    ) -> tuple[Tensor, Saved]:
        """As a call, for training: it also returns what `backward` needs."""
        outputs, saved = self.run_forward(inputs, [out], [request])
        return _only(outputs), saved

    def run_forward(
        self,
        inputs: Sequence[object],
        outputs: Sequence[Output] = (None,),
        requests: Sequence[Request] | None = None,
    ) -> tuple[list[Tensor | None], Saved]:
        """As `run`, for training."""
        tensors = _as_inputs(inputs)
        has_gradient = tuple(map(_is_float, tensors))
        results, state = self._call(True, inputs, tensors, outputs, requests)
        return results, Saved(state, has_gradient)

    def backward(
        self,
        saved: Saved,
        *output_grads: object,
        out: Sequence[Output] | None = None,
        requests: Sequence[Request] | None = None,
    ) -> list[Tensor | None]:
        """The gradient of each input, given that of each output, or None for zero.

        By default every float input gets a new tensor, and the others None. One that only sets a
        size, as the scales of Resize do, has no gradient: give `requests` with "skip" for it.
        """
        if requests is None:
            requests = ["write" if wanted else "skip" for wanted in saved._has_gradient]
        grads = [None] * len(saved._has_gradient) if out is None else out
        return self._call(saved._state, output_grads, _as_inputs(output_grads), grads, requests)[0]

    def plan(self) -> dict[str, Any]:
        """The steps of the latest call, as Model.plan gives them: kernels, providers, layouts."""
        with self._lock:
            return dict(json.loads(_core.describe_operator(self._handle)))

    def _call(
        self,
        saved: object,
        values: Sequence[object],
        inputs: list[Tensor | None],
        outputs: Sequence[Output],
        requests: Sequence[Request] | None,
    ) -> tuple[list[Tensor | None], object]:
        targets = tuple([_as_output(output, values, inputs) for output in outputs])
        codes = bytes(len(targets)) if requests is None else _request_codes(requests)
        with self._lock:
            return _core.call_operator(self._handle, saved, tuple(inputs), targets, codes)

    def __repr__(self) -> str:
        return f"<headrace.Operator {self._label}>"


def _only(outputs: list[Tensor | None]) -> Tensor:
    if outputs[0] is None:
        raise Error("the only output was skipped; use run or run_forward for that")
    return outputs[0]
