"""Random operands that favour corners, and the registry of what draws nodes from them."""

import random
from dataclasses import dataclass, field

import numpy as np

FLOATS = ("f4", "f4", "f4", "f8", "f2")
NUMBERS = (*FLOATS, "i4", "i8", "u1", "i1")
ANY = (*NUMBERS, "?")
SPECIAL = (0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 2.5, 1e-20, 30.0, -30.0, 200.0, -200.0, np.inf, -np.inf)
MICROSOFT = "com.microsoft"

DRAWERS = {}


def draws(names):
    """Registers a function of (Draw, operator) that returns a Node, for each of the operators."""

    def register(function):
        DRAWERS.update(dict.fromkeys(names.split(), function))
        return function

    return register


@dataclass
class Node:
    """None stands for an input or an attribute that is left out."""

    inputs: list
    attributes: dict = field(default_factory=dict)
    outputs: int = 1
    opset: int = 21
    domain: str = ""
    needs_sizes: bool = False  # headrace refuses it where every dimension is free
    tolerance: float = 1e-4  # for integers, a tolerance of 1 allows a step either way


def ints(values):
    return None if values is None else np.array(values, np.int64)


class Draw(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.numpy = np.random.default_rng(self.getrandbits(64))

    def pick(self, *choices):
        return self.choice(choices)

    def flag(self):
        return self.pick(None, 0, 1)

    def maybe(self, value):
        return self.pick(None, value)

    def some(self, count, low, high):
        return [self.randint(low, high) for _ in range(count)]

    def shape(self, least=0, most=4, empty=False):
        sizes = (1, 1, 2, 3, 4, 5, 17) + (0,) * empty
        return [self.choice(sizes) for _ in range(self.randint(least, most))]

    def stretching(self, shape):
        """A shape that broadcasts to `shape`."""
        return [self.pick(1, size, size) for size in shape[self.randint(0, len(shape)) :]]

    def axis(self, rank):
        return self.randrange(-rank, rank)

    def axes(self, rank, least=0):
        chosen = self.sample(range(rank), self.randint(min(least, rank), rank))
        return [axis - self.pick(0, rank) for axis in chosen]

    def normal(self, *shape, dtype="f4"):
        return np.asarray(self.numpy.standard_normal(shape), dtype)

    def uniform_array(self, low, high, *shape):
        return np.asarray(self.numpy.uniform(low, high, shape), "f4")

    def integers(self, low, high, *shape, dtype="i8"):
        return np.asarray(self.numpy.integers(low, high, shape, endpoint=True), dtype)

    def bytes(self, dtype, *shape):
        return self.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, *shape, dtype=dtype)

    def scale(self, *shape):
        return self.uniform_array(0.01, 0.1, *shape)

    def array(self, shape, dtype="f4", special=False):
        """Noise, or small whole numbers that tie; with `special` also infinities and NaN."""
        kind = np.dtype(dtype).kind
        if kind != "f" or self.random() < 0.25:
            return self.integers(-4 * (kind in "fi"), 1 if kind == "b" else 4, *shape, dtype=dtype)
        if special and self.random() < 0.5:
            return np.asarray(self.numpy.choice([*SPECIAL, np.nan], shape), dtype)
        return self.normal(*shape, dtype=dtype)

    def with_nan(self, x):
        if x.size and self.random() < 0.15:
            x.flat[self.randrange(x.size)] = np.nan
        return x
