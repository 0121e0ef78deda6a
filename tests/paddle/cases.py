"""What a comparison with Paddle is made of. It runs on Python 3.7, as Fluid needs."""

import collections

import numpy as np

# `build` takes one variable for each of `inputs`, and returns one result or several.
Case = collections.namedtuple("Case", "name build inputs")
Sequences = collections.namedtuple("Sequences", "array lod")

rng = np.random.RandomState(0)


def normal(*shape):
    return rng.normal(0, 2, shape).astype(np.float32)


def uniform(*shape, low=0.05, high=0.95):
    return rng.uniform(low, high, shape).astype(np.float32)


def integers(low, high, *shape, dtype=np.int64):
    return rng.randint(low, high, shape).astype(dtype)


def boxes(*shape, size=1.0):
    starts = uniform(*shape, 2, high=0.6)
    return np.concatenate([starts, starts + uniform(*shape, 2, high=0.4)], -1) * np.float32(size)


class Cases(list):
    def add(self, name, build, *inputs):
        self.append(Case(name, build, inputs))

    def vary(self, name, build, settings, *inputs):
        """One program that calls `build` with each of the dicts of keywords."""
        self.add(name, lambda *xs: [build(*xs, **keywords) for keywords in settings], *inputs)


def grid(**choices):
    """Every combination of the keywords' values."""
    settings = [{}]
    for key, values in choices.items():
        settings = [{**keywords, key: value} for keywords in settings for value in values]
    return settings
