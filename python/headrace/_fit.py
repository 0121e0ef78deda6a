"""Trainer.fit: epochs over a data set, in the order and the batches that the tool takes."""

from __future__ import annotations

import json
import math
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _core
from ._data import check_output, open_dataset
from ._progress import ProgressBar
from ._values import Array, Error

if TYPE_CHECKING:
    from ._trainer import Metrics, Trainer

_DEFAULT_BATCH, _MEASURED_BATCHES = 32, 32
_UPDATES, _PATIENCE = 3, 7  # of hr_metric


@dataclass
class _Tally:
    loss: float = 0
    labels: int = 0
    correct: float = 0

    def add(self, metrics: Metrics) -> None:
        self.loss += metrics.loss * metrics.labels if metrics.labels else 0
        self.labels += metrics.labels
        self.correct += math.nan if metrics.correct is None else metrics.correct

    @property
    def mean(self) -> float:
        return self.loss / self.labels if self.labels else math.nan

    @property
    def accuracy(self) -> float | None:
        return self.correct / self.labels if self.labels and not math.isnan(self.correct) else None

    def __str__(self) -> str:
        accuracy = "" if self.accuracy is None else f", accuracy {self.accuracy:.2%}"
        return f"loss {self.mean:.4g}{accuracy}"


@dataclass
class _Samples:
    """Some of a data set's samples, and where their batches end."""

    dataset: _core.Dataset
    numbers: Array
    ends: list[int]

    @staticmethod
    def cut(dataset: _core.Dataset, numbers: Array, batch: int, is_fixed: bool) -> _Samples:
        count = len(numbers) - (len(numbers) % batch if is_fixed else 0)
        if not count:
            raise Error(f"found {len(numbers)} samples; expected a batch of {batch}")
        return _Samples(dataset, numbers, [*range(batch, count, batch), count])

    def batches(self, trainer: Trainer, epoch: int) -> Iterator[tuple[int, tuple[object, object]]]:
        """Each one's size, inputs and labels. Images are augmented unless `epoch` is 0."""
        parts = np.split(self.numbers, self.ends)[:-1]
        for part, following in zip(parts, [*parts[1:], self.numbers[:0]], strict=True):
            values = self.dataset.batch(part, following, epoch)
            labels = values.pop() if trainer.labels else None
            yield len(part), (tuple(values), labels)

    def run(self, trainer: Trainer, epoch: int, bar: ProgressBar) -> _Tally:
        """Trains, or evaluates if `epoch` is 0."""
        tally = _Tally()
        for size, batch in self.batches(trainer, epoch):
            tally.add((trainer.step if epoch else trainer.evaluate)(*batch))
            bar.advance(size, str(tally))
        return tally


def fit(
    self: Trainer,
    data: Any,
    labels: Any = None,
    *,
    epochs: int = 1,
    batch: int | None = None,
    val_data: Any = None,
    val_labels: Any = None,
    val_split: float = 0,
    shuffle: bool = True,
    checkpoint: str | os.PathLike[str] | None = None,
    resume: bool = False,
    progress: bool = True,
    **options: object,
) -> list[dict[str, Any]]:
    """Trains for some epochs as `headrace train` does, and returns the figures of each.

    `data` is a folder of images, a file, an array, a mapping of those by input, or a pair of such
    data and its labels. `labels` are an array, a file or a column's name. The options are those of
    hr_data_options_set: preset, resize, mean, std, augment and so on. The trained model stores how
    its inputs were prepared, and its class names.

    `checkpoint` is written after each epoch. With `resume`, training goes on from it if it exists.
    """
    if epochs < 1 or (batch is not None and batch < 1) or not 0 <= val_split < 1:
        raise Error("expected epochs and batch of at least 1, and a val_split from 0 to below 1")
    if val_split and val_data is not None:
        raise Error("found val_data and val_split; expected one of them")
    if resume and checkpoint is None:
        raise Error("found resume without a checkpoint; expected its path")
    if checkpoint is not None:
        check_output(checkpoint, [self._model._source, data, labels, val_data, val_labels])
    seed = self.info["options"]["seed"]
    notices: list[str] = []
    dataset, held_out = _open(self, (data, labels), (val_data, val_labels), options, notices)
    training, validation = _split(self, dataset, held_out, val_split, batch, notices)
    for notice in [*notices, *self.info["notices"]] if progress else ():
        shown = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in notice)
        print(f"headrace: note: {shown}", file=sys.stderr)

    order = [dataset.facts()[2], len(training.numbers), training.ends[0], seed, shuffle]
    first, done = self._epochs_done, 0
    if resume and checkpoint is not None and os.path.exists(checkpoint):
        first, done = _resume(self, checkpoint, order)
    history = []
    while done < epochs and not self._core.metric(_PATIENCE) <= 0:
        done += 1
        self._epochs_done = first + done
        numbers = training.numbers
        if shuffle:
            numbers = _core.shuffled(numbers, seed, self._epochs_done)
        samples = _Samples(dataset, numbers, training.ends)
        figures = _run_epoch(self, samples, validation, f"epoch {done}/{epochs}", progress)
        history.append({"epoch": done} | figures)
        if checkpoint is not None:
            self.save_checkpoint(checkpoint, json.dumps({"fit": [first, done], "order": order}))
    return history


def _open(
    trainer: Trainer,
    training: tuple[Any, Any],
    validation: tuple[Any, Any],
    options: dict[str, object],
    notices: list[str],
) -> tuple[_core.Dataset, _core.Dataset | None]:
    """Gives the trainer a new classifier where the data's classes need one."""
    own = trainer.info["options"]
    inherited = {"seed": own["seed"] % 2**64, "threads": trainer._options.get("threads")}
    options = inherited | {"ignore_label": own["ignore_label"]} | options

    def read(data: Any, labels: Any, like: _core.Dataset | None) -> _core.Dataset:
        if isinstance(data, tuple) and len(data) == 2 and labels is None and trainer.labels:
            data, labels = data
        return open_dataset(trainer._model, trainer._core, data, labels, options, notices, like)

    dataset = read(*training, None)
    held_out = None if validation[0] is None else read(*validation, dataset)
    classes = dataset.facts()[3]
    if classes and "classes" not in trainer._options:
        if trainer._core.metric(_UPDATES):
            raise Error(f"the data needs a new classifier; expected Trainer(classes={classes})")
        trainer._options["classes"] = classes
        trainer._start()
    dataset.attach(trainer._core, True)
    if held_out:
        held_out.attach(trainer._core, False)
    return dataset, held_out


def _split(
    trainer: Trainer,
    dataset: _core.Dataset,
    held_out: _core.Dataset | None,
    val_split: float,
    batch: int | None,
    notices: list[str],
) -> tuple[_Samples, _Samples | None]:
    count, fixed, _, _ = dataset.facts()
    if fixed and batch not in (None, fixed):
        raise Error(f"found batch={batch}; the model takes batches of exactly {fixed}")
    batch = batch or fixed or _DEFAULT_BATCH
    numbers, validation = np.arange(count), None
    if held_out:
        validation = _Samples.cut(held_out, np.arange(held_out.facts()[0]), batch, fixed > 0)
    elif val_split:
        seed = trainer.info["options"]["seed"]
        chosen = _core.shuffled(numbers, seed, 0)[: max(int(val_split * count + 0.5), 1)]
        validation = _Samples.cut(dataset, chosen, batch, fixed > 0)
        numbers = np.delete(numbers, chosen.astype(np.intp))
    training = _Samples.cut(dataset, numbers, batch, fixed > 0)
    if left := len(numbers) - training.ends[-1]:
        notices.append(f"batches are of exactly {fixed}, so each epoch leaves {left} samples out")
    # One sample has no variance, so it joins the batch before it.
    is_last_alone = len(training.ends) > 1 and training.ends[-1] % batch == 1
    if is_last_alone and trainer.info["running_statistics"]:
        del training.ends[-2]
    return training, validation


def _resume(trainer: Trainer, path: str | os.PathLike[str], order: list[Any]) -> tuple[int, int]:
    """The epochs before that call of fit, and those that it had done."""
    note = trainer.load_checkpoint(path)
    position = json.loads(note) if note.startswith('{"fit"') else {}
    if position.get("order") != order:
        raise Error(
            f"cannot resume from {os.fsdecode(path)}: fit did not write it with this data, "
            "batch, seed and shuffle"
        )
    first, done = position["fit"]
    trainer._epochs_done = first + done
    return first, done


def _run_epoch(
    trainer: Trainer, samples: _Samples, validation: _Samples | None, title: str, progress: bool
) -> dict[str, Any]:
    bar = ProgressBar(title, samples.ends[-1], progress)
    tally = samples.run(trainer, trainer._epochs_done, bar)
    figures = {"loss": tally.mean, "accuracy": tally.accuracy}
    figures["samples_per_second"] = bar.samples_per_second
    line = f"{title}: {tally}"
    if trainer.info["running_statistics"]:
        # A short last batch would count as much as the others.
        size = samples.ends[0]
        ends = [end for end in samples.ends[:_MEASURED_BATCHES] if end % size == 0]
        measured = _Samples(samples.dataset, samples.numbers, ends).batches(trainer, 0)
        trainer.refresh_statistics((batch for _, batch in measured), above=tally.mean)
    bar.finish()
    if validation:
        bar = ProgressBar("validating", validation.ends[-1], progress)
        tally = validation.run(trainer, 0, bar)
        trainer.record_validation(tally.mean)
        figures |= {"val_loss": tally.mean, "val_accuracy": tally.accuracy}
        line += f"; validation {tally}"
    bar.finish(line)
    return figures
