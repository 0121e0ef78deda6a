"""A model's sample inputs at other sizes, by cutting or repeating them along the free axes."""

from __future__ import annotations

import itertools
import random

import numpy as np

import headrace
from signals import Feeds


def resized(
    feeds: Feeds, ports: list[headrace.Port], batch: int, sizes: tuple[int, ...] = ()
) -> Feeds | None:
    """None if the model has no such axes.

    An input's batch is its first free axis, if the sample has size 1 there. Its other free axes
    take `sizes` in order, the last of which serves for all that remain.
    """
    result, has_batch, has_size = {}, False, False
    for port in ports:
        array = feeds[port.name]
        free = [axis for axis, dim in enumerate(port.shape or ()) if not isinstance(dim, int)]
        targets = {}
        if free and array.shape[free[0]] == 1:
            targets[free.pop(0)], has_batch = batch, True
        if sizes:
            targets |= {axis: sizes[min(index, len(sizes) - 1)] for index, axis in enumerate(free)}
            has_size |= bool(free)
        for axis, size in targets.items():
            array = np.take(array, range(size), axis, mode="wrap")
        result[port.name] = array
    return result if (has_batch or batch == 1) and (has_size or not sizes) else None


def new_shapes(feeds: Feeds, ports: list[headrace.Port], count: int) -> list[Feeds]:
    """Inputs of up to `count` different shapes, all smaller than the sample."""
    shape = feeds[ports[0].name].shape
    if len(shape) == 4:  # Detectors halve a picture five times.
        choices = list(
            itertools.product(*(range(min(96, size), size + 1, 32) for size in shape[2:]))
        )
    else:
        choices = [(length,) for length in range(8, shape[-1] + 1)]
    samples = {shape: feeds}
    for sizes in random.Random(0).sample(choices, min(count, len(choices))):
        if sample := resized(feeds, ports, 1, sizes):
            samples.setdefault(sample[ports[0].name].shape, sample)
    return list(samples.values())[1:]
