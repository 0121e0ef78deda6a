"""Streaming tokens from a decoder, in any of the forms in which they are exported."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._decoder import Decoder
from ._model import Model, Source, load
from ._values import Array, Error


def generate(
    model: Model | Source | tuple[Model | Source, Model | Source],
    token_ids: Iterable[int] | Array,
    max_new_tokens: int = 64,
    temperature: float = 0.0,
    top_k: int = 0,
    top_p: float = 1.0,
    seed: int | None = None,
    stop_tokens: int | Iterable[int] = (),
    suppress_tokens: Iterable[int] = (),
    inputs: Mapping[str, object] | None = None,
) -> Iterator[int]:
    """Yields the tokens that follow `token_ids`, one at a time.

    A temperature of 0 takes the likeliest token. Otherwise one is drawn from the `top_k` likeliest
    (0 for all), and of those from the fewest whose probabilities add up to `top_p`. A stop token
    ends the stream and is not yielded; a suppressed one is never chosen.

    `inputs` holds what else the model takes, such as "encoder_hidden_states". A decoder that is
    exported as two files is given as the pair (without a past, with one).
    """
    prompt = _read_tokens(token_ids, "token_ids")
    if not prompt:
        raise Error("token_ids is empty; expected at least one token")
    if max_new_tokens < 0 or top_k < 0 or not 0 <= temperature < math.inf or not 0 < top_p <= 1:
        raise Error(
            f"found max_new_tokens={max_new_tokens}, temperature={temperature}, top_k={top_k} and "
            f"top_p={top_p}; expected none to be negative, and top_p above 0 and at most 1"
        )
    sources = model if isinstance(model, tuple) else (model,)
    models = [source if isinstance(source, Model) else load(source) for source in sources]
    decoder = Decoder(
        models,
        dict(inputs or {}),
        len(prompt) + max_new_tokens,
    )
    sampler = _Sampler(
        temperature,
        top_k,
        top_p,
        _read_tokens(suppress_tokens, "suppress_tokens"),
        np.random.default_rng(seed),
    )
    return _stream(
        decoder, sampler, prompt, max_new_tokens, _read_tokens(stop_tokens, "stop_tokens")
    )


def _read_tokens(tokens: Any, name: str) -> list[int]:
    is_text = isinstance(tokens, str | bytes)
    array = np.asarray(
        list(tokens)
        if isinstance(tokens, Iterable) and not is_text and not hasattr(tokens, "shape")
        else tokens
    )
    if array.size and (array.dtype.kind not in "iu" or array.min() < 0):
        raise Error(f"{name} must hold token ids, which are integers from 0 on, from a tokenizer")
    if array.ndim > 1 and array.size != array.shape[-1]:
        raise Error(f"{name} has the shape {array.shape}; expected one sequence")
    return [int(token) for token in array.ravel()]


def _stream(
    decoder: Decoder, sampler: _Sampler, tokens: list[int], count: int, stop_tokens: list[int]
) -> Iterator[int]:
    for _ in range(count):
        token = sampler.choose(decoder.next_logits(tokens))
        if token in stop_tokens:
            return
        yield token
        tokens.append(token)


@dataclass
class _Sampler:
    temperature: float
    top_k: int
    top_p: float
    suppressed: list[int]
    rng: np.random.Generator

    def choose(self, logits: Array) -> int:
        logits = logits.astype(np.float32)
        logits[[token for token in self.suppressed if token < len(logits)]] = -np.inf
        best = int(logits.argmax())
        if not np.isfinite(logits[best]):
            raise Error(f"the highest logit is {logits[best]}; expected a finite number")
        if self.temperature == 0:
            return best
        if 0 < self.top_k < len(logits):
            tokens = np.argpartition(logits, -self.top_k)[-self.top_k :]
        else:
            tokens = np.arange(len(logits))
        odds = np.exp((logits[tokens] - logits[best]).astype(np.float64) / self.temperature)
        if self.top_p < 1:
            total = odds.sum()
            # Those below this add up to less than is left out, and sorting them takes long.
            order = np.flatnonzero(odds >= (1 - self.top_p) * total / len(odds))
            order = order[np.argsort(-odds[order], kind="stable")]
            order = order[: np.searchsorted(odds[order].cumsum(), self.top_p * total) + 1]
            tokens, odds = tokens[order], odds[order]
        sums = odds.cumsum()
        return int(tokens[np.searchsorted(sums, self.rng.random() * sums[-1], side="right")])
