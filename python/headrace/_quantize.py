"""Quantising a model to 8 bits, and the forms in which its calibration data may come."""

from __future__ import annotations

import json
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from . import _core
from ._model import Model, Source, starting_point
from ._values import Array, Error, LoDTensor, Port, Status, complete_feeds, option_pairs

# Where the model leaves the batch size free. It bounds the memory of a calibration run.
_BATCH_SIZE = 8


def quantize(
    model: Model | Source,
    path: str | os.PathLike[str] | None = None,
    calibration: object = None,
    **options: Any,
) -> tuple[Model, dict[str, Any]]:
    """An 8-bit model, also saved to `path` if that is given, and a report of its errors.

    `calibration` holds typical inputs: an array or a mapping of arrays with the samples along
    their first axis, a .npy or .npz file of those, an iterable of batches in any form that
    Model.run takes, or an object with onnxruntime's `get_next`. Without it, activations are
    measured at each run. The options are those of the C library's hr_quantizer_create.
    """
    model, options = starting_point(model, options)
    batches = () if calibration is None else _at_least_one(_batches(calibration, model))
    quantized, report = _core.quantize(model, option_pairs(options), batches, Model)
    quantized._options = options
    if path is not None:
        quantized.save(path)
    return quantized, json.loads(report)


def _at_least_one(batches: Iterable[object]) -> Iterator[object]:
    is_empty = True
    for batch in batches:
        is_empty = False
        yield batch
    if is_empty:
        raise Error("found no samples in the calibration data; expected at least one")


def _batches(calibration: Any, model: Model) -> Iterable[object]:
    if isinstance(calibration, str | os.PathLike):
        calibration = _read(os.fsdecode(calibration), model)
    if hasattr(calibration, "get_next"):
        return iter(calibration.get_next, None)
    if isinstance(calibration, Mapping) or hasattr(calibration, "__array__"):
        return _split(complete_feeds(calibration, model._ports()[0]), model.inputs)
    if isinstance(calibration, Iterable):
        return calibration
    raise Error(f"found a {type(calibration).__name__} as calibration data; expected arrays")


def _read(path: str, model: Model) -> Array | dict[str, Array]:
    if os.path.isdir(path):
        raise Error(f"{path} is a folder; expected .npy or .npz, as only the tool reads pictures")
    try:
        content = np.load(path, mmap_mode="r")
        if isinstance(content, np.ndarray):
            return content
        with content:
            arrays: dict[str, Array] = dict(content)
    except OSError as error:
        raise Error(f"{path}: {error.strerror or error}", Status.IO_ERROR) from error
    except (EOFError, ValueError, zipfile.BadZipFile) as error:
        raise Error(f"{path}: expected .npy or .npz of numbers", Status.BAD_FILE) from error
    if len(arrays) == len(model.inputs) == 1:
        return next(iter(arrays.values()))
    # A file of training data also holds labels.
    return {port.name: arrays[port.name] for port in model.inputs if port.name in arrays} or arrays


def _split(feeds: dict[str, Any], ports: list[Port]) -> Iterator[dict[str, Any]]:
    """Cuts samples into batches that the model takes. Where it cannot tell how, they are one."""
    arrays = {
        port: feeds[port.name]
        for port in ports
        if port.shape and len(getattr(feeds[port.name], "shape", ())) == len(port.shape)
    }
    counts = {array.shape[0] for array in arrays.values()}
    fixed = {port.shape[0] for port in arrays if port.shape and isinstance(port.shape[0], int)}
    is_whole = any(isinstance(array, LoDTensor | _core.Tensor) for array in arrays.values())
    if len(counts) != 1 or len(fixed) > 1 or is_whole:
        yield feeds
        return
    size = max(fixed, default=0) or _BATCH_SIZE
    count = counts.pop()
    if fixed and count > size:
        count -= count % size
    for start in range(0, count, size):
        yield feeds | {port.name: array[start : start + size] for port, array in arrays.items()}
