"""Operators that move, pick and make elements."""

import numpy as np
from drawing import ANY, NUMBERS, Node, draws, ints
from onnx import numpy_helper

FAR = (2**31 - 1, 2**63 - 1, -(2**31), -(2**63), -(2**63) + 1, 10**9)


def anything(d, least=0, most=4, empty=True):
    return d.array(d.shape(least, most, empty), d.choice(ANY))


def cuts(d, total, count):
    return np.diff([0, *sorted(d.some(count - 1, 0, total)), total]).tolist()


@draws("Identity Size NonZero")
def whole(d, op):
    return Node([anything(d)])


@draws("Shape")
def shape_of(d, op):
    return Node([anything(d)], {name: d.maybe(d.randint(-6, 6)) for name in ("start", "end")})


@draws("Reshape")
def reshape(d, op):
    x = anything(d)
    sizes = d.pick(list(x.shape), d.sample(x.shape, x.ndim), [x.size], [1, x.size, 1])
    for value in (0, -1):
        if sizes and d.flag():
            sizes[d.randrange(len(sizes))] = value
    return Node([x, ints(sizes)], {"allowzero": d.flag()})


@draws("Flatten")
def flatten(d, op):
    x = anything(d, 1)
    return Node([x], {"axis": d.maybe(d.randint(-x.ndim, x.ndim))})


@draws("Squeeze Unsqueeze")
def unit_axes(d, op):
    x = anything(d)
    axes = [i - d.pick(0, x.ndim) for i, size in enumerate(x.shape) if size == 1 and d.flag()]
    if op == "Unsqueeze":
        count = d.randint(1, 2)
        axes = [i - d.pick(0, x.ndim + count) for i in d.sample(range(x.ndim + count), count)]
    return d.pick(Node([x, ints(axes)]), Node([x], {"axes": axes or None}, opset=11))


@draws("Transpose")
def transpose(d, op):
    x = anything(d, 1, 5)
    return Node([x], {"perm": d.maybe(d.sample(range(x.ndim), x.ndim))})


@draws("Slice")
def slice_of(d, op):
    x = anything(d, 1)
    axes = d.axes(x.ndim, 1)
    starts, ends = ([d.pick(d.choice(FAR), *d.some(2, -6, 6)) for _ in axes] for _ in range(2))
    if d.random() < 0.2:
        return Node([x], {"starts": starts, "ends": ends, "axes": d.maybe(axes)}, opset=9)
    steps = [d.pick(1, 2, 7, -1, -1, -2, -7) for _ in axes]
    return Node([x, ints(starts), ints(ends), d.maybe(ints(axes)), d.maybe(ints(steps))])


@draws("Split")
def split(d, op):
    x, count = anything(d, 1), d.randint(1, 4)
    axis = d.axis(x.ndim)
    sizes = cuts(d, x.shape[axis], count)
    return d.pick(
        Node([x, ints(sizes)], {"axis": axis}, count),
        Node([x], {"axis": axis, "num_outputs": count}, count),
        Node([x], {"axis": axis, "split": d.maybe(sizes)}, count, 11),
    )


@draws("SplitToSequence")
def split_to_sequence(d, op):
    x = d.normal(*d.shape(1))
    axis = d.axis(x.ndim)
    sizes = d.pick(None, 1, 2, cuts(d, x.shape[axis], 3), [1] * x.shape[axis])
    return Node([x, ints(sizes)], {"axis": axis, "keepdims": d.flag()})


@draws("Concat")
def concat(d, op):
    shape, dtype, parts = d.shape(1, empty=True), d.choice(ANY), []
    axis = d.axis(len(shape))
    for _ in range(d.randint(1, 4)):
        shape[axis] = d.pick(0, 1, 3, 16)
        parts.append(d.array(shape, dtype))
    return Node(parts, {"axis": axis})


@draws("Expand Tile")
def repeat(d, op):
    if op == "Tile":
        x = anything(d)
        return Node([x, ints(d.some(x.ndim, 0, 3))])
    shape = d.shape(empty=True)
    return Node([d.array(d.stretching(shape), d.choice(ANY)), ints(d.stretching(shape))])


@draws("Pad")
def pad(d, op):
    x = d.array(d.shape(1), d.choice(NUMBERS))
    axes, mode = d.maybe(d.axes(x.ndim, 1)), d.pick(None, "reflect", "edge", "wrap")
    pads = d.some(2 * (len(axes) if axes else x.ndim), d.pick(0, 0, -1), d.pick(1, 3))
    return Node([x, ints(pads), d.maybe(d.array([], x.dtype)), ints(axes)], {"mode": mode})


@draws("CenterCropPad")
def crop_or_pad(d, op):
    x = d.normal(*d.shape(1))
    axes = d.maybe(d.axes(x.ndim, 1))
    return Node([x, ints(d.some(len(axes) if axes else x.ndim, 1, 6))], {"axes": axes})


@draws("Gather")
def gather(d, op):
    x = anything(d, 1, 3, empty=False)
    axis = d.axis(x.ndim)
    size, dtype = x.shape[axis], d.pick("i4", "i8")
    return Node([x, d.integers(-size, size - 1, *d.shape(0, 2, True), dtype=dtype)], {"axis": axis})


def reduction_of(d):
    return d.pick("add", "mul", "max", "min")


@draws("GatherElements ScatterElements")
def by_element(d, op):
    x = d.array(d.shape(1), d.pick("f4", "i8"))
    axis, shape = d.axis(x.ndim), [d.randint(1, size) for size in x.shape]
    shape[axis] = d.randint(0, 4)
    indices = d.integers(-x.shape[axis], x.shape[axis] - 1, *shape)
    if op == "GatherElements":
        return Node([x, indices], {"axis": axis})
    reduction = d.maybe(reduction_of(d))
    return Node([x, indices, d.array(shape, x.dtype)], {"axis": axis, "reduction": reduction})


@draws("GatherND ScatterND")
def by_tuple(d, op):
    x = d.array(d.shape(1), d.pick("f4", "i8"))
    batch = d.randrange(x.ndim) if op == "GatherND" else 0
    end, outer = d.randint(batch + 1, x.ndim), [*x.shape[:batch], *d.shape(0, 2, True)]
    indices = np.stack([d.integers(-size, size - 1, *outer) for size in x.shape[batch:end]], -1)
    if op == "GatherND":
        return Node([x, indices], {"batch_dims": batch})
    updates = d.array([*outer, *x.shape[end:]], x.dtype)
    return Node([x, indices, updates], {"reduction": d.maybe(reduction_of(d))})


@draws("Compress")
def compress(d, op):
    x = anything(d, 1)
    axis = d.maybe(d.axis(x.ndim))
    size = x.size if axis is None else x.shape[axis]
    return Node([x, d.array([d.randint(0, size + 1)], "?")], {"axis": axis})


@draws("Unique")
def unique(d, op):
    x = d.integers(0, 2, *d.shape(1, 3), dtype=d.pick("f4", "i8", "i1"))
    return Node([x], {"axis": d.maybe(d.axis(x.ndim)), "sorted": d.flag()}, d.randint(1, 4))


@draws("OneHot")
def one_hot(d, op):
    indices = d.integers(-6, 6, *d.shape(1, 3), dtype=d.pick("i8", "f4"))
    depth = np.array(d.randint(1, 5), d.pick("i8", "f4")).reshape(d.pick((), (1,)))
    values = d.array([2], d.pick("i8", "f4"))
    return Node([indices, depth, values], {"axis": d.maybe(d.axis(indices.ndim + 1))})


@draws("Range")
def arange(d, op):
    dtype = d.pick("f4", "f8", "i4", "i8")
    unit = d.pick(1, 0.1, 0.3) if dtype[0] == "f" else 1
    bounds = *d.some(2, -9, 9), d.pick(1, 2, 3, -1, -2)
    return Node([np.array(bound * unit, dtype) for bound in bounds])


@draws("ConstantOfShape")
def fill(d, op):
    value = numpy_helper.from_array(d.array([1], d.choice(ANY)))
    return Node([ints(d.shape(empty=True))], {"value": d.maybe(value)})


@draws("EyeLike")
def eye(d, op):
    return Node(
        [d.normal(*d.shape(2, 2))], {"k": d.maybe(d.randint(-6, 6)), "dtype": d.pick(None, 7)}
    )


@draws("Trilu")
def triangle(d, op):
    return Node([anything(d, 2), d.maybe(ints(d.randint(-6, 6)))], {"upper": d.flag()})


@draws("ReverseSequence")
def reverse(d, op):
    x, batch = d.normal(*d.shape(2)), d.pick(0, 1)
    lengths = d.integers(0, x.shape[1 - batch], x.shape[batch])
    return Node([x, lengths], {"batch_axis": batch, "time_axis": 1 - batch})


@draws("DepthToSpace SpaceToDepth")
def depth_and_space(d, op):
    side, (batch, channels, height, width) = d.randint(1, 3), d.shape(4, 4)
    if op == "SpaceToDepth":
        return Node([d.normal(batch, channels, height * side, width * side)], {"blocksize": side})
    x = d.normal(batch, channels * side * side, height, width)
    return Node([x], {"blocksize": side, "mode": d.pick(None, "CRD")})


@draws("Dropout")
def dropout(d, op):
    return Node([d.normal(*d.shape()), d.maybe(d.scale())], outputs=d.randint(1, 2))
