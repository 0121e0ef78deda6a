"""Windows, resampling, detection, signals and recurrent layers."""

import numpy as np
from drawing import MICROSOFT, Node, draws, ints

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def window(d, rank, dilates=True):
    kernel = d.some(rank, 1, 4)
    auto_pad = d.pick(None, None, None, "VALID", "SAME_UPPER", "SAME_LOWER")
    pads = None if auto_pad else d.maybe([d.randrange(size) for size in kernel * 2])
    return {
        "kernel_shape": kernel,
        "auto_pad": auto_pad,
        "pads": pads,
        "strides": d.maybe(d.some(rank, 1, 3)),
        "dilations": d.maybe(d.some(rank, 1, 2)) if dilates else None,
    }


def image(d, rank=2, channels=None):
    return d.normal(d.randint(1, 2), channels or d.pick(1, 3, 16, 19), *d.some(rank, 1, 8))


@draws("MaxPool AveragePool LpPool")
def pool(d, op):
    rank = d.pick(1, 2, 2, 3)
    x, attributes = d.with_nan(image(d, rank)), window(d, rank) | {"ceil_mode": d.flag()}
    opset = d.pick(12, 21)
    if op == "MaxPool":
        outputs = 1 if np.isnan(x).any() else d.pick(1, 1, 2)
        return Node([x], attributes | {"storage_order": d.flag()}, outputs, opset)
    own = {"p": d.pick(None, 1, 3)} if op == "LpPool" else {"count_include_pad": d.flag()}
    return Node([x], attributes | own, opset=opset)


@draws("GlobalMaxPool GlobalAveragePool GlobalLpPool")
def global_pool(d, op):
    attributes = {"p": d.pick(None, 1, 3)} if "Lp" in op else {}
    return Node([d.with_nan(image(d, d.randint(1, 3)))], attributes)


@draws("MaxUnpool")
def unpool(d, op):
    x = image(d)
    indices = d.numpy.permutation(x.size * 4)[: x.size].reshape(x.shape)
    shape = [*x.shape[:2], *(2 * size + d.pick(0, 0, 1) for size in x.shape[2:])]
    return Node([x, indices, d.maybe(ints(shape))], {"kernel_shape": [2, 2], "strides": [2, 2]})


@draws("Conv ConvTranspose ConvInteger QLinearConv")
def convolution(d, op):
    rank, group = d.pick(1, 2, 2, 3), d.pick(1, 1, 2, 16)
    depth, filters = (d.pick(1, 2, 3 if group > 2 else 16) for _ in range(2))
    attributes = window(d, rank) | {"group": group}
    x = image(d, rank, group * depth)
    first = (group * depth, filters) if op == "ConvTranspose" else (group * filters, depth)
    w = d.normal(*first, *attributes["kernel_shape"])
    if op == "ConvTranspose":
        strides = attributes["strides"] or [1] * rank
        attributes["output_padding"] = d.maybe([d.randrange(stride) for stride in strides])
        if d.random() < 0.2:
            sizes = zip(x.shape[2:], strides, strict=True)
            attributes["output_shape"] = [size * stride + d.randint(0, 1) for size, stride in sizes]
    if op in ("Conv", "ConvTranspose"):
        return Node([d.with_nan(x), w, d.maybe(d.normal(group * filters))], attributes)
    x, w = d.bytes("u1", *x.shape), d.bytes(d.pick("u1", "i1"), *w.shape) // 2
    if op == "ConvInteger":
        return Node([x, w, d.maybe(d.bytes("u1")), d.maybe(d.bytes(w.dtype))], attributes)
    weights = [w, d.scale(*d.pick([], [len(w)])), np.zeros((), w.dtype)]
    result = [np.array(1, "f4"), d.bytes("u1"), d.maybe(d.integers(-999, 999, len(w), dtype="i4"))]
    return Node([x, d.scale(), d.bytes("u1"), *weights, *result], attributes, tolerance=1)


@draws("DeformConv")
def deformable(d, op):
    batch, height, width = 2, *d.some(2, 2, 5)
    groups = d.pick(1, 2)
    offsets = d.normal(batch, groups * 18, height, width) * d.pick(0, 1, 3)
    mask = d.maybe(d.normal(batch, groups * 9, height, width))
    inputs = [
        d.normal(batch, 4, height, width),
        d.normal(3, 4, 3, 3),
        offsets,
        d.maybe(d.normal(3)),
    ]
    return Node([*inputs, mask], {"pads": [1] * 4, "offset_group": groups})


@draws("Col2Im")
def columns_to_image(d, op):
    size, block, strides, dilations = (
        np.array(d.some(2, *r)) for r in ((5, 8), (1, 3), (1, 3), (1, 2))
    )
    pads = d.some(4, 0, 2)
    places = (size + pads[:2] + pads[2:] - (block - 1) * dilations - 1) // strides + 1
    attributes = {"pads": pads, "strides": strides.tolist(), "dilations": dilations.tolist()}
    return Node([d.normal(2, 2 * block.prod(), places.prod()), size, block], attributes)


@draws("Resize")
def resize(d, op):
    x = image(d, d.pick(1, 2, 2, 2, 3))
    rank, mode = x.ndim - 2, d.pick("nearest", "linear", "linear", "cubic")
    scales = np.array([1, 1, *d.choices((1, 2, 3, 0.5, 0.6, 1.2, 1.5, 2.5), k=rank)], "f4")
    if mode != "cubic" and d.random() < 0.2:
        return Node([x, scales], {"mode": mode}, opset=10)
    placing = d.pick(
        "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"
    )
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": placing,
        "nearest_mode": d.pick(None, "round_prefer_ceil", "floor", "ceil"),
        "cubic_coeff_a": d.maybe(-0.5),
        "exclude_outside": d.flag() if mode == "cubic" else None,
        "antialias": d.pick(None, None, 1) if mode != "nearest" else None,
    }
    target = d.pick([scales], [None, ints([*x.shape[:2], *d.some(rank, 1, 9)])])
    return Node([x, None, *target], attributes)


@draws("GridSample")
def grid_sample(d, op):
    rank = d.pick(2, 2, 3)
    x = image(d, rank)
    grid = d.uniform_array(-2.5, 2.5, len(x), *d.some(rank, 1, 4), rank)
    attributes = {
        "mode": d.pick(None, "nearest", "cubic"),
        "padding_mode": d.pick(None, "border", "reflection"),
        "align_corners": d.flag(),
    }
    return Node([x, d.pick(grid, np.round(grid * 2) / 2)], attributes)


@draws("AffineGrid")
def affine_grid(d, op):
    rank = d.pick(2, 3)
    size = ints([2, 1, *d.some(rank, 1, 4)])
    return Node([d.normal(2, rank, rank + 1), size], {"align_corners": d.flag()}, needs_sizes=True)


def boxes(d, *shape):
    corners = d.uniform_array(-2, 7, *shape, 2)
    both = np.concatenate([corners, corners + d.uniform_array(0, 6, *shape, 2)], -1)
    return d.pick(both, np.round(both))


@draws("RoiAlign MaxRoiPool")
def regions(d, op):
    x, count = image(d), d.randint(1, 4)
    owners, scale = d.integers(0, len(x) - 1, count), {"spatial_scale": d.maybe(0.5)}
    if op == "MaxRoiPool":
        listed = np.c_[owners, boxes(d, count)].astype("f4")
        return Node([x, listed], scale | {"pooled_shape": d.some(2, 1, 3)})
    attributes = {
        "mode": d.pick(None, "max"),
        "output_height": d.randint(1, 3),
        "output_width": d.randint(1, 3),
        "sampling_ratio": d.pick(None, 1, 2),
    }
    return Node([x, boxes(d, count), owners], scale | attributes, opset=d.pick(11, 21))


@draws("NonMaxSuppression")
def suppression(d, op):
    batch, classes, count = d.randint(1, 2), d.randint(1, 3), d.randint(0, 9)
    corners = boxes(d, batch, count)[..., d.pick([0, 1, 2, 3], [2, 3, 0, 1])].copy()
    limits = [ints([d.pick(0, 2, 2**63 - 1)]), *(np.array([d.pick(0, 0.5, 1)], "f4") for _ in "is")]
    inputs = [corners, d.array([batch, classes, count]), *map(d.maybe, limits)]
    return Node(inputs, {"center_point_box": d.flag()})


@draws("DFT")
def fourier(d, op):
    x = d.normal(2, *d.some(d.randint(1, 2), 2, 9), d.pick(1, 2))
    inputs = [x, d.maybe(ints(d.randint(2, 9)))]
    attributes = {"inverse": d.flag(), "onesided": d.flag()}
    axis = d.maybe(d.randint(1, x.ndim - 2))
    old = Node(inputs, attributes | {"axis": axis}, opset=17)
    # ONNX Runtime crashes on an axis that is listed with an empty name.
    return d.pick(old, Node([*inputs, ints(axis or -2)], attributes))


@draws("STFT")
def short_time_fourier(d, op):
    length, parts = d.pick(4, 5, 16, 20, 37), d.pick(1, 1, 2)
    inputs = [d.normal(2, length + d.randint(0, 20), parts), ints(d.randint(1, 7))]
    frame = d.pick([d.normal(length)], [None, ints(length)], [d.normal(length), ints(length)])
    return Node(inputs + frame, {"onesided": d.flag() if parts == 1 else 0})


@draws("HannWindow HammingWindow BlackmanWindow")
def taper(d, op):
    return Node([ints(d.randint(1, 9))], {"periodic": d.flag()})


@draws("MelWeightMatrix")
def mel(d, op):
    edges = [np.array(hertz, "f4") for hertz in (d.pick(0, 80), d.pick(3000, 4000))]
    return Node([ints(d.randint(1, 12)), ints(d.pick(16, 33, 400)), ints(8000), *edges])


@draws("RNN GRU LSTM")
def recurrent(d, op):
    steps, batch, width, hidden = d.randint(1, 4), d.randint(1, 3), d.pick(1, 5), d.pick(1, 3, 16)
    direction = d.pick(None, "reverse", "bidirectional")
    ways, rows = 1 + (direction == "bidirectional"), GATES[op] * hidden
    weights = [d.normal(ways, rows, size) / 2 for size in (width, hidden)]
    optional = [d.normal(ways, 2 * rows), d.integers(0, steps, batch, dtype="i4")]
    optional += [d.normal(ways, batch, hidden) for _ in range(1 + (op == "LSTM"))]
    attributes = {"hidden_size": hidden, "direction": direction, "clip": d.pick(None, None, 0.5)}
    if op == "GRU":
        attributes["linear_before_reset"] = d.flag()
    if op == "LSTM":
        optional.append(d.normal(ways, 3 * hidden))
        attributes["input_forget"] = d.flag()
    if d.random() < 0.3:
        count = ways * (min(GATES[op], 2) + (op == "LSTM"))
        attributes["activations"] = d.choices(("Relu", "Tanh", "Sigmoid", "Softsign"), k=count)
    inputs = [d.normal(steps, batch, width), *weights, *map(d.maybe, optional)]
    return Node(inputs, attributes, 2 + (op == "LSTM"))


@draws("MultiHeadAttention")
def multi_head_attention(d, op):
    batch, queries, keys, past = d.randint(1, 3), d.randint(1, 4), d.randint(1, 5), d.pick(0, 0, 2)
    total, ends = keys + past, d.integers(1, keys + past, batch, dtype="i4")
    offsets = [np.arange(batch + 1, dtype="i4") * size for size in (queries, total)]
    marks = d.integers(0, 1, batch, total, dtype="i4")
    marks[:, 0] = 1
    inputs = [d.normal(batch, size, 8) for size in (queries, keys, keys)]
    inputs += [d.maybe(d.normal(24)), d.pick(None, ends, np.concatenate([ends, *offsets]), marks)]
    inputs += [d.maybe(d.normal(d.pick(1, batch), d.pick(1, 2), queries, total))]
    inputs += [d.normal(batch, 2, past, 4) for _ in range(2 * bool(past))]
    attributes = {"num_heads": 2, "unidirectional": d.flag(), "scale": d.maybe(0.3)}
    return Node(inputs, attributes, 3 if past else 1, domain=MICROSOFT)


@draws("Attention")
def attention(d, op):
    batch, queries, keys, heads = d.randint(1, 2), d.randint(1, 4), d.randint(1, 5), d.pick(1, 2)
    past = d.pick(0, 0, 2)
    inputs = [d.normal(batch, *sizes, 4) for sizes in ((2, queries), (heads, keys), (heads, keys))]
    marks = d.array([queries, keys + past], "?")
    marks[:, 0] = True
    inputs += [d.pick(None, marks, d.normal(batch, 1, queries, keys + past))]
    inputs += [d.normal(batch, heads, past, 4) for _ in range(2 * bool(past))]
    attributes = {"is_causal": d.flag(), "scale": d.maybe(0.3), "softcap": d.maybe(2.0)}
    return Node(inputs, attributes, 3 if past else 1, 23)


@draws("RotaryEmbedding")
def rotary(d, op):
    turned = d.pick(4, 8)
    tables = [d.normal(9, turned // 2) for _ in range(2)]
    attributes = {"interleaved": d.flag(), "rotary_embedding_dim": turned}
    return Node([d.normal(2, 3, 5, 8), *tables, d.integers(0, 8, 2, 5)], attributes, opset=23)
