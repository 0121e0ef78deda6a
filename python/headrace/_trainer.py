"""Training and fine-tuning a model, a batch at a time."""

from __future__ import annotations

import itertools
import json
import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _core
from ._fit import fit
from ._model import Model, Source, starting_point
from ._values import Array, Error, LoDTensor, Port, as_array, complete_feeds, option_pairs

GradientHook = Callable[[Array], ArrayLike | None]

_BEST_LOSS, _PATIENCE = 6, 7  # of hr_metric
_TRIAL_BATCHES, _LAG = 8, 0.05  # how running statistics are found to lag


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
    `lr` and `weight_decay` may be dicts by pattern, in which "*" gives the common value.

    `gradient_hook` makes this one of several processes that share each batch. It is given f32
    vectors, and either replaces each with its sum over all processes or returns that sum.
    """

    __module__ = "headrace"

    def __init__(
        self, model: Model | Source, *, gradient_hook: GradientHook | None = None, **options: Any
    ) -> None:
        self._model, self._options = starting_point(model, _spelled_out(options))
        self.gradient_hook = gradient_hook
        self._epochs_done = 0  # by fit
        self._start()

    def _start(self) -> None:
        model = self._model
        self._core = _core.Trainer(model, option_pairs(self._options))
        self._input_fields = self._core.inputs()[: len(model.inputs)]
        ports = [Port(*fields) for fields in self._core.inputs()]
        self.inputs: list[Port] = ports[: len(model.inputs)]
        self.labels: Port | None = ports[-1] if len(ports) > len(self.inputs) else None

    @property
    def info(self) -> dict[str, Any]:
        """The loss, optimiser, classes, notices and parameters, and the plan of the latest step."""
        return dict(json.loads(self._core.describe()))

    fit = fit

    def step(self, inputs: object, labels: object = None) -> Metrics:
        """Learns from a batch, given in any form that Model.run takes. A failure changes nothing.

        `labels` are class numbers or probabilities for cross_entropy; see docs/reference/losses.md.
        """
        return self._run(inputs, labels, learns=True)

    def evaluate(self, inputs: object, labels: object = None) -> Metrics:
        """Measures a batch as the saved model would run it."""
        return self._run(inputs, labels, learns=False)

    def forward(self, inputs: object, training: bool = True) -> dict[str, Any]:
        """With loss="custom": the outputs by name, from which to compute a loss for `backward`.

        Without `training`, they are those of the saved model, and no `backward` follows.
        """
        outputs = self._core.forward(self._batch(inputs, None), training)
        return {
            name: tensor.numpy() if tensor.kind == "dense" else tensor
            for name, tensor in outputs.items()
        }

    def backward(self, gradients: Mapping[str, object]) -> Metrics:
        """Completes the step, given the gradient of the loss by each output that it reads."""
        if not isinstance(gradients, Mapping):
            raise Error(f"found a {type(gradients).__name__}; expected gradients by output name")
        pairs = [
            (name, _core.Tensor(as_array(gradient, None)))
            for name, gradient in gradients.items()
            if gradient is not None
        ]
        return _metrics(self._core.backward(pairs, self._hook()))

    def set_learning_rate(self, rate: float) -> None:
        """Replaces `lr` from the next update on. The rates of patterns change in proportion."""
        self._core.set_learning_rate(rate)

    def record_validation(self, loss: float) -> bool:
        """Reports a figure of which less is better. Returns whether `patience` has run out."""
        self._core.record_validation(loss)
        return self._core.metric(_PATIENCE) <= 0

    @property
    def best_loss(self) -> float | None:
        """The least that `record_validation` was given."""
        best = self._core.metric(_BEST_LOSS)
        return None if math.isnan(best) else best

    def refresh_statistics(
        self, batches: Iterable[tuple[object, object]], above: float | None = None
    ) -> bool:
        """Measures batch norm's running statistics anew, on pairs of inputs and labels.

        With `above`, it does so only if the saved model's loss on them is clearly higher than that,
        and returns whether it was.
        """
        if above is not None:
            batches, trials = itertools.tee(batches)
            results = [self.evaluate(*batch) for batch in itertools.islice(trials, _TRIAL_BATCHES)]
            del trials  # it would keep every later batch alive
            sums = np.array([[each.loss * each.labels, each.labels] for each in results], "f4")
            sums = sums.reshape(-1, 2).sum(0)
            if hook := self._hook():
                hook(sums)
            if sums[0] <= (above + _LAG * abs(above)) * sums[1]:
                return False
        for earlier, batch in enumerate(batches):
            self._core.refresh_statistics(self._batch(*batch), earlier, self._hook())
        return True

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
        """Writes all that changed as safetensors, with a note such as the position in the data."""
        self._core.save_checkpoint(path, note)

    def load_checkpoint(self, path: str | os.PathLike[str]) -> str:
        """Takes up the state of a trainer of the same model and optimiser, and returns its note."""
        return self._core.load_checkpoint(path)

    def build(self, **options: object) -> Model:
        """A model with a copy of the present, or best, parameters. The options are `load`'s."""
        options = self._options | options
        model = self._core.build(option_pairs(options), Model)
        model._options = options
        return model

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model that `build` gives as ONNX."""
        self.build().save(path)

    def _batch(self, inputs: object, labels: object) -> tuple[object, ...]:
        batch = tuple(complete_feeds(inputs, self._input_fields).values())
        if self.labels is None:
            if labels is not None:
                raise Error("found labels; expected none, since this loss takes none")
            return batch
        is_left_out = labels is None and self.labels.optional
        return (*batch, None if is_left_out else _as_labels(labels, self.labels))

    def _hook(self) -> Callable[[Array], None] | None:
        return None if self.gradient_hook is None else _in_place(self.gradient_hook)

    def _run(self, inputs: object, labels: object, learns: bool) -> Metrics:
        return _metrics(self._core.run(self._batch(inputs, labels), learns, self._hook()))


def _metrics(figures: tuple[float, ...]) -> Metrics:
    loss, terms, correct, updates, rate, norm = figures
    predicted = None if math.isnan(correct) else int(correct)
    return Metrics(loss, int(terms), predicted, int(updates), rate, norm)


def _spelled_out(options: dict[str, Any]) -> dict[str, Any]:
    """With dicts by pattern and vectors of numbers as the C library spells them."""
    options = dict(options)
    for name in ("lr", "weight_decay"):
        if isinstance(options.get(name), Mapping):
            options[name] = [
                value if pattern == "*" else f"{pattern}={value}"
                for pattern, value in options[name].items()
            ]
    if not isinstance(weights := options.get("class_weights"), str | None):
        options["class_weights"] = ",".join(map(str, as_array(weights, None).ravel().tolist()))
    return options


def _as_labels(labels: object, port: Port) -> Array | LoDTensor:
    """Labels come in whatever type a data set stores, with or without a last axis of one."""
    if labels is None:
        raise Error("the labels are missing")
    found = labels.numpy() if isinstance(labels, _core.Tensor) else as_array(labels, None)
    if not np.can_cast(found.dtype, np.float64, "same_kind"):
        raise Error(f"found labels of type {found.dtype}; expected numbers")
    has_class_axis = port.shape is not None and found.ndim == len(port.shape) + 1
    if (
        found.dtype.kind == "f"
        and np.dtype(port.dtype).kind == "i"
        and has_class_axis
        and found.shape[-1] != 1
    ):
        return found.astype(np.float32, copy=False)  # probabilities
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
