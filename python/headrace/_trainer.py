"""Training and fine-tuning a model, a batch at a time."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _core
from ._model import Model, Source, starting_point
from ._values import Array, Error, LoDTensor, Port, as_array, complete_feeds, option_pairs

GradientHook = Callable[[Array], ArrayLike | None]


@dataclass(frozen=True, slots=True)
class Metrics:
    """What a batch gave, and the state of the optimiser after it."""

    loss: float
    """The mean over the batch."""
    labels: int
    """How many terms that mean has."""
    correct: int | None
    """How many of those were predicted; None for a loss without classes."""
    updates: int
    learning_rate: float
    gradient_norm: float
    """Of the latest update, before clipping."""

    @property
    def accuracy(self) -> float | None:
        return self.correct / self.labels if self.correct is not None and self.labels else None


class Trainer:
    """A copy of a model's parameters, with a loss and an optimiser. It takes one call at a time.

    `model` is an open model, whose engine options carry over, or whatever `load` takes. The options
    are those of the C library's hr_trainer_create: loss, optimizer, lr, freeze, classes and so on.

    `gradient_hook` makes this one of several processes that share each batch. It is given f32
    vectors, and either replaces each with its sum over all processes or returns that sum.
    """

    __module__ = "headrace"

    def __init__(
        self, model: Model | Source, *, gradient_hook: GradientHook | None = None, **options: Any
    ) -> None:
        model, self._options = starting_point(model, options)
        self._core = _core.Trainer(model, option_pairs(self._options))
        self._input_fields = self._core.inputs()[: len(model.inputs)]
        ports = [Port(*fields) for fields in self._core.inputs()]
        self.inputs: list[Port] = ports[: len(model.inputs)]
        self.labels: Port | None = ports[-1] if len(ports) > len(self.inputs) else None
        self.gradient_hook = gradient_hook

    @property
    def info(self) -> dict[str, Any]:
        """The loss, optimiser, classes, notices and parameters, and the plan of the latest step."""
        return dict(json.loads(self._core.describe()))

    def step(self, inputs: object, labels: object = None) -> Metrics:
        """Learns from a batch, given in any form that Model.run takes. A failure changes nothing.

        `labels` are class numbers for cross_entropy, and otherwise are shaped like the output.
        """
        return self._run(inputs, labels, learns=True)

    def evaluate(self, inputs: object, labels: object = None) -> Metrics:
        """Measures a batch as the saved model would run it."""
        return self._run(inputs, labels, learns=False)

    def cancel(self) -> None:
        """Makes the batch in progress on another thread raise Error."""
        self._core.cancel()

    def parameters(self) -> dict[str, Array]:
        """Copies of the parameters, frozen ones and running statistics included."""
        return {name: tensor.numpy() for name, tensor in self._core.parameters().items()}

    def gradients(self, sparse: bool = False) -> dict[str, Any]:
        """Copies of the latest step's gradients, before clipping, as arrays.

        With `sparse`, that of an embedding is a Tensor whose `items` are the ids and their rows.
        """
        return {
            name: tensor if sparse and tensor.kind == "sparse_rows" else tensor.numpy()
            for name, tensor in self._core.gradients().items()
        }

    def save_checkpoint(self, path: str | os.PathLike[str], note: str = "") -> None:
        """Writes all state as safetensors, with a note such as the position in the data."""
        self._core.save_checkpoint(path, note)

    def load_checkpoint(self, path: str | os.PathLike[str]) -> str:
        """Takes up the state of a trainer of the same model and optimiser, and returns its note."""
        return self._core.load_checkpoint(path)

    def build(self, **options: object) -> Model:
        """A model with a copy of the present parameters. The options are those of `load`."""
        options = self._options | options
        model = self._core.build(option_pairs(options), Model)
        model._options = options
        return model

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model with its present parameters as standard ONNX."""
        self.build().save(path)

    def _run(self, inputs: object, labels: object, learns: bool) -> Metrics:
        batch = list(complete_feeds(inputs, self._input_fields).values())
        if self.labels is not None:
            batch.append(_as_labels(labels, self.labels))
        elif labels is not None:
            raise Error("found labels; expected none, since the model computes its own loss")
        hook = None if self.gradient_hook is None else _in_place(self.gradient_hook)
        loss, terms, correct, updates, rate, norm = self._core.run(tuple(batch), learns, hook)
        predicted = None if math.isnan(correct) else int(correct)
        return Metrics(loss, int(terms), predicted, int(updates), rate, norm)


def _as_labels(labels: object, port: Port) -> Array | LoDTensor:
    """Labels come in whatever type a data set stores, with or without a last axis of one."""
    if labels is None:
        raise Error("the labels are missing")
    found = labels.numpy() if isinstance(labels, _core.Tensor) else as_array(labels, None)
    if not np.can_cast(found.dtype, np.float64, "same_kind"):
        raise Error(f"found labels of type {found.dtype}; expected numbers")
    with np.errstate(invalid="ignore"):
        array = found.astype(port.dtype, copy=False)
    if array.dtype.kind == "i" and array is not found and (array != found).any():
        raise Error(f"found the label {found[array != found][0]}; expected a class number")
    if port.shape is not None:
        if array.ndim == len(port.shape) + 1 and array.shape[-1] == 1:
            array = array[..., 0]
        elif array.ndim == len(port.shape) - 1 and port.shape[-1] == 1:
            array = array[..., None]
    return LoDTensor(array, labels.lod) if isinstance(labels, LoDTensor) else array


def _in_place(hook: GradientHook) -> Callable[[Array], None]:
    def replace(values: Array) -> None:
        total = hook(values)
        if total is None:
            return
        if np.shape(total) != values.shape:
            raise Error(
                f"the gradient hook returned shape {np.shape(total)}; expected {values.shape}"
            )
        values[...] = total

    return replace
