"""Images and data sets, which the same library prepares for the tool."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from . import _core
from ._model import Model, Source, load
from ._values import Array, Error, LoDTensor, Port, as_array, option_pairs

PREPARATION_OPTIONS = frozenset(
    {"preset", "resize", "crop", "filter", "scale", "mean", "std", "bgr", "grey", "nhwc", "header"}
)
_SEPARATORS = {"resize": "x", "crop": "x", "shape": "x", "mean": ",", "std": ","}


def load_image(path: str | os.PathLike[str], model: Model | Source, **options: object) -> Array:
    """An image file as the model takes it: upright, resized and normalised, in a batch of one.

    A model that headrace has trained says how. The options are those of hr_data_options_set, and
    override that: preset="imagenet", resize=(240, 320), mean=[0.5, 0.5, 0.5], bgr=True and so on.
    """
    if not isinstance(model, Model):
        model = load(model)
    return _core.load_image(path, model, _data_option_pairs(options))


def _data_option_pairs(options: Mapping[str, object]) -> list[tuple[str, bytes]]:
    spelled = dict(options)
    for name, separator in _SEPARATORS.items():
        if not isinstance(spelled.get(name), str | None):
            numbers = as_array(spelled[name], None).ravel().tolist()
            spelled[name] = separator.join(map(str, numbers))
    return option_pairs(spelled)


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def check_output(path: str | os.PathLike[str], sources: Any) -> None:
    """Refuses to write a file that is among the paths in `sources`, at any depth."""
    if isinstance(sources, Mapping | list | tuple):
        for source in sources.values() if isinstance(sources, Mapping) else sources:
            check_output(path, source)
    elif is_path(sources) and os.path.exists(path):
        file = sources if os.path.exists(sources) else os.fsdecode(sources).rpartition(":")[0]
        if os.path.exists(file) and os.path.samefile(path, file):
            raise Error(f"writing {os.fsdecode(path)} would replace an input; give another name")


def open_dataset(
    model: Model,
    trainer: _core.Trainer | None,
    data: Any,
    labels: Any,
    options: Mapping[str, object],
    notices: list[str],
    training: _core.Dataset | None = None,
) -> _core.Dataset:
    """`data` is a path, an array, or a mapping of those by input. `labels` are either, or None."""
    ports = [Port(*fields) for fields in trainer.inputs()] if trainer else model.inputs
    types = {port.name: port.dtype for port in ports}
    sources = []
    arrays: dict[str, object] = {}
    for name, value in data.items() if isinstance(data, Mapping) else [("", data)]:
        if is_path(value):
            sources.append(f"{name}={os.fsdecode(value)}" if name else os.fsdecode(value))
        elif value is not None:
            arrays |= _named_arrays(name, value, types.get(name) if name else ports[0].dtype)
    if labels is not None and not is_path(labels):
        if sources and not arrays:
            raise Error("found an array of labels for data in files; expected a file or a column")
        arrays |= _named_arrays("<labels>", labels, None)
        labels = "<labels>"
    pairs = _data_option_pairs({**options, "data": sources, "labels": labels})
    named = [(name.encode(errors="surrogateescape"), array) for name, array in arrays.items()]
    return _core.Dataset(model, trainer, pairs, named, training, notices)


def _named_arrays(name: str, value: Any, element_type: Any) -> dict[str, object]:
    """Sequence offsets go beside their rows, as in a .npz."""
    if isinstance(value, LoDTensor):
        levels = {f"{name}.lod{i}": as_array(level, "int64") for i, level in enumerate(value.lod)}
        return {name: value.array, **levels}
    return {name: value if isinstance(value, _core.Tensor) else as_array(value, element_type)}
