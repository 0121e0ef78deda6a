"""Quantizing a model to 8 bits, and the forms in which its calibration data may come."""

from __future__ import annotations

import json
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from . import _core
from ._data import PREPARATION_OPTIONS, check_output, is_path, open_dataset
from ._decoder import has_past, prompts_in
from ._model import Model, Source, starting_point
from ._values import Error, Status, complete_feeds, option_pairs

_DATA_OPTIONS = PREPARATION_OPTIONS | {"samples", "batch"}


def quantize(
    model: Model | Source,
    path: str | os.PathLike[str] | None = None,
    calibration: object = None,
    **options: Any,
) -> tuple[Model, dict[str, Any]]:
    """An 8-bit model, also saved to `path` if that is given, and a report of its errors.

    `calibration` holds typical inputs: an array or a mapping of arrays with the samples along
    their first axis, a file of those or a folder of images, an iterable of batches in any form
    that Model.run takes, or an object with onnxruntime's `get_next`. Without it, activations are
    measured at each run. A language model needs only rows of token ids.
    The options are those of the C library's hr_quantizer_create, and those
    of hr_data_options_set that prepare and choose samples.
    """
    data_options = {name: options.pop(name) for name in _DATA_OPTIONS & options.keys()}
    model, options = starting_point(model, options)
    if path is not None:
        check_output(path, calibration if is_path(calibration) else None)
    notices: list[str] = []
    batches: Iterable[object] = ()
    if _is_data_set(calibration, model):
        data_options["threads"] = options.get("threads")
        if not is_path(calibration):
            calibration = complete_feeds(calibration, model._ports()[0])
        batches = [open_dataset(model, None, calibration, None, data_options, notices)]
    elif data_options:
        raise Error(f"the options {sorted(data_options)} need arrays, a file or a folder")
    elif calibration is not None:
        batches = _at_least_one(_batches(calibration, model))
    quantized, report = _core.quantize(model, option_pairs(options), batches, Model)
    quantized._options = options
    if path is not None:
        quantized.save(path)
    described = json.loads(report)
    described["notices"][:0] = notices
    return quantized, described


def _is_data_set(calibration: object, model: Model) -> bool:
    """Arrays for a model that takes a sequence are one batch, and a decoder's are prompts."""
    if has_past(model):
        return False
    has_arrays = isinstance(calibration, Mapping) or hasattr(calibration, "__array__")
    is_dense = all(port.kind == "dense" for port in model.inputs)
    return is_path(calibration) or (has_arrays and is_dense)


def _at_least_one(batches: Iterable[object]) -> Iterator[object]:
    is_empty = True
    for batch in batches:
        is_empty = False
        yield batch
    if is_empty:
        raise Error("found no samples in the calibration data; expected at least one")


def _read_tokens(path: str) -> object:
    try:
        content = np.load(path)
        if isinstance(content, np.ndarray):
            return content
        with content:
            return next(iter(content.values())) if len(content) == 1 else dict(content)
    except OSError as error:
        raise Error(f"{path}: {error.strerror or error}", Status.IO_ERROR) from error
    except (EOFError, ValueError, zipfile.BadZipFile) as error:
        raise Error(f"{path}: expected token ids in .npy or .npz", Status.BAD_FILE) from error


def _batches(calibration: Any, model: Model) -> Iterable[object]:
    if hasattr(calibration, "get_next"):
        return iter(calibration.get_next, None)
    if has_past(model):
        is_file = is_path(calibration)
        return prompts_in(_read_tokens(os.fsdecode(calibration)) if is_file else calibration, model)
    if isinstance(calibration, Mapping) or hasattr(calibration, "__array__"):
        return [calibration]
    if isinstance(calibration, Iterable):
        return calibration
    raise Error(f"found a {type(calibration).__name__} as calibration data; expected arrays")
