"""Feeding a decoder: its tokens, mask, positions and KV cache, which go by their names."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ._model import Model
from ._values import Array, Error, Port

# A prompt runs in parts of this many tokens, which bounds its activations and its mask.
_CHUNK = 512


def _is_past(port: Port) -> bool:
    return port.name.startswith("past") and len(port.shape or ()) >= 4


def _size(port: Port, axis: int) -> int | str | None:
    return port.shape[axis] if port.shape else None


def _is_encoders(name: str) -> bool:
    return "encoder" in name or "cross" in name


def _keeps_length(model: Model, length: int | str | None) -> bool:
    """Whether the cache has a fixed capacity, within which it is written."""
    if isinstance(length, int):
        return True
    info = model.info
    presents = [shape for shape in info["output_shapes"] if len(shape or ()) >= 4]
    return "TensorScatter" in info["operators"] or bool(
        length and presents and presents[0][-2] == length
    )


def _logits_index(model: Model) -> int:
    return next((i for i, port in enumerate(model.outputs) if port.name == "logits"), 0)


def _for_last_position(model: Model) -> Model:
    """The model with logits for the last position only. It lives as long as `model`."""
    index = _logits_index(model)
    shape = model.outputs[index].shape
    if shape is not None and len(shape) != 3:
        return model
    if "_last_position" not in vars(model):
        vars(model)["_last_position"] = model._keep_last_position(index)
    last: Model = vars(model)["_last_position"]
    return last


class Decoder:
    """One sequence's KV cache, and the inputs that follow from how much of it is filled."""

    def __init__(self, models: list[Model], given: dict[str, object], longest: int) -> None:
        self.models = [_for_last_position(model) for model in models]
        self.given = given
        self.filled = 0
        ports = {port.name: port for model in models for port in model.inputs}
        if unknown := sorted(given.keys() - ports.keys()):
            raise Error(f"the model has no input {unknown[0]!r}; it takes {list(ports)}")
        self.ids = next(
            (
                port
                for port in models[-1].inputs
                if port.name in ("input_ids", "decoder_input_ids") and port.name not in given
            ),
            models[-1].inputs[0],
        )
        pasts = [port for port in models[-1].inputs if _is_past(port)]
        length = _size(pasts[0], -2) if pasts else None
        is_fixed = pasts and _keeps_length(models[-1], length)
        self.capacity = (length if isinstance(length, int) else longest) if is_fixed else 0
        self.capacity_name = length if is_fixed else None
        self.past = {port.name: self._empty(port) for port in pasts}
        self.chunk = 1 if _size(self.ids, -1) == 1 and len(models) == 1 else _CHUNK
        if not pasts or len(models) > 1 or "use_cache_branch" in ports:
            self.chunk = longest
        for model in models:
            self.feeds(model, [0])  # refuses a model that takes something else

    def _empty(self, port: Port) -> Array:
        shape = [size if isinstance(size, int) else 1 for size in port.shape or ()]
        shape[-2] = 1 if _is_encoders(port.name) else self.capacity
        return np.zeros(shape, port.dtype)

    def _feed(self, port: Port, tokens: list[int]) -> object:
        start, end = self.filled, self.filled + len(tokens)
        name = port.name
        values: Any
        if name in self.given or name in self.past:
            return self.given[name] if name in self.given else self.past[name]
        if name == self.ids.name:
            values = tokens
        elif name in ("attention_mask", "decoder_attention_mask"):
            size = _size(port, -1)
            is_whole = self.capacity and size == self.capacity_name
            values = (
                np.arange(size if isinstance(size, int) else self.capacity if is_whole else end)
                < end
            )
        elif name in ("position_ids", "cache_position"):
            values = range(start, end)
        elif name == "encoder_attention_mask" and "encoder_hidden_states" in self.given:
            values = np.ones(np.asarray(self.given["encoder_hidden_states"]).shape[1])
        else:
            counts = {
                "use_cache_branch": start > 0,
                "past_sequence_length": start,
                "write_indices": start,
                "total_sequence_length": end,
                "nonpad_kv_seqlen": end,
                "seqlens_k": end - 1,
            }
            if name not in counts:
                raise Error(f"the model takes {name!r}, which is not among `inputs`")
            values = counts[name]
        rank = 2 if port.shape is None else len(port.shape)
        return np.array(values, port.dtype or np.int64, ndmin=rank)

    def feeds(self, model: Model, tokens: list[int]) -> dict[str, object]:
        return {port.name: self._feed(port, tokens) for port in model.inputs}

    def _past_of(self, output: str) -> str | None:
        ending = output.removeprefix("present")
        starts = ("past_key_values", "past_key_value", "past")
        return next((start + ending for start in starts if start + ending in self.past), None)

    def _run(self, tokens: list[int]) -> Array:
        model = self.models[-1 if self.filled else 0]
        feeds = self.feeds(model, tokens)
        pasts = [self._past_of(port.name) for port in model.outputs]
        if self.capacity:
            targets = tuple(
                self.past[name] if name and not _is_encoders(name) else None for name in pasts
            )
            outputs = model._run_with(feeds, targets, None, False)[0]
        else:
            outputs = model.run(feeds)
        if lacking := [name for name in self.past if name not in pasts and not _is_encoders(name)]:
            raise Error(f"the model gives no present for its input {lacking[0]!r}")
        for name, present in zip(pasts, outputs.values(), strict=True):
            # An encoder's keys and values are computed once.
            if name and not (self.filled and _is_encoders(name)):
                self.past[name] = present
        logits: Array = outputs[model.outputs[_logits_index(model)].name]
        return np.asarray(logits.reshape(-1, logits.shape[-1])[-1])

    def next_logits(self, tokens: list[int]) -> Array:
        """Runs the tokens that the cache does not hold yet."""
        if self.capacity and len(tokens) > self.capacity:
            raise Error(
                f"a context of {len(tokens)} tokens is past the model's cache of {self.capacity}"
            )
        while True:
            part = tokens[self.filled : self.filled + self.chunk]
            try:
                logits = self._run(part)
            except Error as error:
                raise Error(
                    f"with a context of {len(tokens)} tokens: {error}", error.status
                ) from None
            if not self.past:
                return logits
            self.filled += len(part)
            if self.filled == len(tokens):
                return logits


def has_past(model: Model) -> bool:
    return any(map(_is_past, model.inputs))


def prompts_in(samples: Any, model: Model) -> Iterator[object]:
    """Whole inputs for calibration data that may hold no more than token ids, a row to a sample."""
    names = [port.name for port in model.inputs]
    if isinstance(samples, tuple) or (
        isinstance(samples, Mapping) and samples.keys() >= set(names)
    ):
        yield samples
    elif isinstance(samples, Mapping):
        arrays = {name: np.asarray(samples[name]) for name in names if name in samples}
        if "input_ids" not in arrays:
            raise Error(f"the calibration data has {list(samples)}; expected 'input_ids'")
        rows = np.atleast_2d(arrays.pop("input_ids"))
        if rows.dtype.kind not in "iu" or rows.ndim != 2:
            raise Error(
                f"the calibration data is {rows.dtype}{list(rows.shape)}; expected token ids"
            )
        masks = np.atleast_2d(arrays.pop("attention_mask", np.ones_like(rows)))
        arrays.pop("position_ids", None)
        for i, (row, mask) in enumerate(zip(rows, masks, strict=True)):
            if tokens := row[mask != 0].tolist():
                given: dict[str, object] = {
                    name: array[i : i + 1] for name, array in arrays.items()
                }
                yield Decoder([model], given, len(tokens)).feeds(model, tokens)
    elif hasattr(samples, "__array__") or (
        isinstance(samples, list) and samples and np.isscalar(samples[0])
    ):
        yield from prompts_in({"input_ids": samples}, model)
    elif isinstance(samples, Iterable) and not isinstance(samples, str | bytes):
        for part in samples:
            yield from prompts_in(part, model)
    else:
        raise Error(f"found a {type(samples).__name__} as calibration data; expected token ids")
