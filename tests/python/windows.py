"""Random convolutions and pools."""

import numpy as np

CHANNELS = [1, 3, 8, 17, 20, 32]


def normal(rng, *shape):
    return np.asarray(rng.normal(size=shape), np.float32)


def draw_window(rng, channels):
    """An input, and the attributes that convolutions and pools share."""
    rank = int(rng.choice([1, 2, 2, 3]))
    kernel = rng.integers(1, 5 if rank < 3 else 4, rank)
    space = rng.integers(7, 24 if rank < 3 else 9, rank)
    attributes = {
        "kernel_shape": kernel.tolist(),
        "strides": rng.integers(1, 4, rank).tolist(),
        "dilations": rng.integers(1, rng.choice([2, 2, 3]), rank).tolist(),
        "pads": rng.integers(0, np.tile(kernel, 2)).tolist(),
    }
    return normal(rng, rng.integers(1, 4), channels, *space), attributes


def draw_convolution(rng, op):
    """The input, weights, bias and attributes: dense, grouped or depthwise."""
    groups, inputs, outputs = int(rng.choice([1, 1, 2, 3])), *rng.choice(CHANNELS, 2)
    if rng.random() < 0.25:
        groups, inputs, outputs = int(inputs), 1, rng.choice([1, 1, 2])
    x, attributes = draw_window(rng, groups * inputs)
    filters = (groups * outputs, inputs)
    if op == "ConvTranspose":
        filters = (groups * inputs, outputs)
        attributes["output_padding"] = rng.integers(0, attributes["strides"]).tolist()
    w = normal(rng, *filters, *attributes["kernel_shape"])
    return x, w, normal(rng, groups * outputs), attributes | {"group": groups}


def draw_pool(rng, op):
    x, attributes = draw_window(rng, rng.choice(CHANNELS))
    attributes["ceil_mode"] = int(rng.integers(2))
    if op == "AveragePool":
        attributes["count_include_pad"] = int(rng.integers(2))
    if op == "LpPool":
        attributes["p"] = int(rng.integers(1, 4))
    return x, attributes
