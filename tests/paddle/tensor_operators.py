"""Arithmetic and indexing in Paddle 2 and 3, over attributes and defaults."""

import numpy as np
import paddle
import paddle.nn.functional as F
from building import each
from paddle import nn

from cases import Cases, grid, integers, normal, uniform

cases = Cases()
add, vary = cases.add, cases.vary

ACTIVATIONS = """relu relu6 sigmoid tanh elu celu selu gelu leaky_relu hardswish hardsigmoid
    hardtanh hardshrink softshrink tanhshrink silu swish mish softplus softsign log_sigmoid
    thresholded_relu"""
add("activations", lambda x: each(F, ACTIVATIONS, x), normal(3, 11) * 2)
add(
    "activation_attributes",
    lambda x: [
        F.leaky_relu(x, 0.3),
        F.elu(x, 0.5),
        F.celu(x, 2.0),
        F.selu(x, 1.5, 2.0),
        F.gelu(x, True),
        F.hardsigmoid(x, 0.3, 0.4),
        F.hardtanh(x, -2.0, 3.0),
        F.hardshrink(x, 1.0),
        F.softshrink(x, 1.0),
        F.softplus(x, 2.0, 1.0),
        F.thresholded_relu(x, 0.3),
        paddle.stanh(x),
        paddle.stanh(x, 0.5, 2.0),
        paddle.clip(x, -1, 2),
        paddle.clip(x, min=0.5),
        paddle.clip(x, max=x.mean()),
    ],
    normal(3, 11),
)
FUNCTIONS = """abs sqrt rsqrt square exp log log2 log10 log1p reciprocal erf sin cos tan asin acos
    atan sinh cosh"""
add("functions", lambda x: [each(paddle, FUNCTIONS, x), x**2.5], uniform(2, 7))
add("rounding", lambda x: each(paddle, "floor ceil round sign", x), np.arange(-3, 3, 0.25, "f4"))
add("specials", lambda x: each(paddle, "isnan isinf", x), np.float32([1, np.nan, -np.inf]))
add(
    "prelu",
    lambda x: [nn.PReLU()(x), nn.PReLU(3)(x), nn.PReLU(5, data_format="NHWC")(x)],
    normal(2, 3, 4, 5),
)
vary(
    "scale",
    paddle.scale,
    grid(scale=[-0.5, 2.5], bias=[0.0, -1.0], bias_after_scale=[True, False]),
    normal(2, 3),
)
vary(
    "dropout",
    lambda x, mode: F.dropout(x, 0.3, training=False, mode=mode),
    grid(mode=["upscale_in_train", "downscale_in_infer"]),
    normal(2, 3),
)
add(
    "copies",
    lambda x: [
        paddle.assign(x),
        paddle.increment(x.sum(), 2.0) * x,
        paddle.add_n([x, x * x, x + 1]),
    ],
    normal(2, 3),
)
vary("cast", paddle.cast, grid(dtype=["int32", "int64", "float64", "bool"]), normal(2, 5))
ARITHMETIC = "add subtract multiply divide maximum minimum remainder"
add(
    "arithmetic",
    lambda x, y: [each(paddle, ARITHMETIC, x, y), x.abs() ** y],
    normal(2, 1, 4),
    normal(3, 1),
)
add(
    "integer_arithmetic",
    lambda x, y: [
        each(
            paddle, "add multiply floor_divide remainder bitwise_and bitwise_or bitwise_xor", x, y
        ),
        ~x,
        x * 2 + 1,
    ],
    integers(-9, 9, 4, 5),
    np.int64([2, -3, 4, -5, 1]),
)
COMPARISONS = "equal not_equal less_than less_equal greater_than greater_equal"
add(
    "comparisons",
    lambda x, y: each(paddle, COMPARISONS, x, y),
    integers(0, 3, 3, 5),
    integers(0, 3, 5),
)
add(
    "logic",
    lambda x, y: [
        each(paddle, "logical_and logical_or logical_xor bitwise_and", x > 0, y > 0),
        paddle.logical_not(x > 0),
        paddle.where(x > y, x, y),
    ],
    normal(3, 5),
    normal(3, 5),
)

AXES = grid(axis=[None, 1, [0, -1]], keepdim=[False, True])
for name in ["sum", "mean", "max", "min", "prod", "logsumexp"]:
    vary(name, getattr(paddle, name), AXES, normal(2, 3, 4))
vary(
    "all_any",
    lambda x, **k: [paddle.all(x > -2, **k), paddle.any(x > 2, **k), (x > 0).sum(**k)],
    AXES,
    normal(2, 3, 4),
)
vary(
    "arg_extremes",
    lambda x, **k: [paddle.argmax(x, **k), paddle.argmin(x, dtype="int32", **k)],
    grid(axis=[None, 1, -1], keepdim=[False, True]),
    normal(2, 3, 4),
)
vary(
    "p_norm",
    paddle.linalg.norm,
    grid(p=[1, 2, 3, np.inf], axis=[1], keepdim=[False, True]),
    normal(2, 3, 4),
)
add("normalize", lambda x: F.normalize(x), normal(2, 5))
vary("cumsum", paddle.cumsum, grid(axis=[None, 0, -1]), normal(3, 4))
vary("topk", paddle.topk, grid(k=[2], axis=[None, 0], largest=[True, False]), normal(3, 5))
vary("argsort", paddle.argsort, grid(axis=[-1, 0], descending=[False, True]), normal(3, 5))

add(
    "reshape",
    lambda x: [
        x.reshape([0, -1]),
        x.reshape([paddle.shape(x)[0], 2, -1]),
        x.reshape(paddle.shape(x.transpose([2, 0, 1]))),
        paddle.shape(x),
        paddle.numel(x),
        x.flatten(),
        x.flatten(1),
        x.flatten(0, 1),
        x.transpose([0, 2, 1]).flatten(1, 1),
    ],
    normal(2, 3, 4),
)
add(
    "squeeze",
    lambda x: [
        x.squeeze(),
        x.squeeze(1),
        x.squeeze([1, 2]),
        x.squeeze(-1),
        x.unsqueeze([0, 2]),
        x.unsqueeze([2, 0]),
        x.unsqueeze(-1),
    ],
    normal(2, 1, 3, 1),
)
add(
    "join",
    lambda x, y: [
        paddle.concat([x, y]),
        paddle.concat([x, y, x], -1),
        paddle.stack([x, y]),
        paddle.stack([x, y], -1),
        paddle.meshgrid(x[0], y[0, :2]),
    ],
    normal(2, 3),
    normal(2, 3),
)
add(
    "split",
    lambda x: [
        paddle.split(x, 3, 1),
        paddle.split(x, [1, -1, 2], 1),
        paddle.split(x, [1, 1], -1),
        paddle.unstack(x, 2),
        paddle.unbind(x, 2),
    ],
    normal(2, 6, 2),
)
add(
    "repeat",
    lambda x, y: [
        x.tile([2]),
        x.tile([2, 1, 1, 2]),
        x.expand([-1, 4, -1]),
        x[:1].expand([paddle.shape(y)[0], -1, -1]),
        x[0].expand_as(y[0]),
    ],
    normal(2, 1, 3),
    normal(4, 5, 3),
)
add(
    "slice",
    lambda x: [
        x[1],
        x[:, -1],
        x[:, 1:, :100],
        x[:, ::2, ::-1],
        x[:, 3:0:-2],
        x[0, 1, 2],
        x[:, : paddle.shape(x)[0]],
        x[:, None, 1],
        x[:, paddle.shape(x)[0] - 3],
        x.flip([0, 2]),
    ],
    normal(2, 4, 5),
)
add(
    "set_value",
    lambda x: [
        paddle.static.setitem(x + 0, (slice(None), slice(1, None, 2)), 7.0),
        paddle.static.setitem(x + 1, (slice(None), 2), x[:, 0]),
    ],
    normal(2, 4, 3),
)
vary(
    "roll",
    paddle.roll,
    [{"shifts": 5}, {"shifts": [-1, 7], "axis": [1, 2]}, {"shifts": 0, "axis": 0}],
    normal(2, 4, 3),
)
add(
    "gather",
    lambda x, i, pairs: [
        paddle.gather(x, i),
        paddle.gather(x, i, 1),
        paddle.index_select(x, i, -1),
        paddle.gather_nd(x, pairs),
        paddle.index_sample(x, pairs),
        paddle.take_along_axis(x, pairs, 1),
    ],
    normal(3, 4),
    integers(0, 3, 5),
    integers(0, 3, 3, 2),
)
add(
    "scatter",
    lambda x, i, u: [
        paddle.scatter(x, i[:2], u[:2]),
        paddle.scatter(x, i, u, False),
        paddle.scatter_nd_add(x, i.unsqueeze(1), u),
    ],
    normal(4, 2),
    np.int64([2, 0, 2]),
    normal(3, 2),
)
add(
    "filters",
    lambda x: [
        paddle.nonzero(x > 0),
        paddle.masked_select(x, x > 0),
        paddle.tril(x),
        paddle.triu(x, 1),
        paddle.tril(x, -1),
    ],
    normal(3, 4),
)
add(
    "fill",
    lambda x: [
        paddle.full([2, 3], 1.5),
        paddle.full([paddle.shape(x)[0], 2], 7, "int64"),
        paddle.full([1], -np.inf),
        paddle.full([2], x.sum()),
        paddle.full([1], 123456789, "int64"),
        paddle.zeros_like(x),
        paddle.full_like(x, 3, "int32"),
        paddle.assign(np.float32([[1, 2.5]])) * 2,
        paddle.assign(np.int64([3, -4])) + 1,
        paddle.arange(1, paddle.shape(x)[0] * 4, 2),
        paddle.arange(0.5, 2, 0.25, "float32"),
        paddle.linspace(-1, 2, 5),
    ],
    normal(2, 3),
)
add(
    "masks",
    lambda i: [F.one_hot(i, 6), F.sequence_mask(i), F.sequence_mask(i, 7, "float32")],
    integers(0, 5, 2, 3),
)
add(
    "small_arguments",
    lambda x: each(paddle, "log1p expm1", x * 1e-6),
    normal(2, 7),
)
add(
    "more_functions",
    lambda x, y: [
        each(paddle, "asinh atanh", x),
        paddle.acosh(x + 1),
        paddle.trunc(y),
        paddle.isfinite(1 / paddle.trunc(y)),
        paddle.lerp(x, y, 0.3),
        paddle.dot(x, y),
        paddle.linalg.norm(y, "fro", [0, 1]),
        paddle.masked_fill(x, y[0] > 0, -1.0),
        paddle.repeat_interleave(x, 3, 1),
        paddle.repeat_interleave(x, 2),
        paddle.static.setitem(x + 0, (slice(None), slice(None, None, -1)), y),
    ],
    uniform(2, 7),
    normal(2, 7),
)
vary(
    "pixel_unshuffle",
    F.pixel_unshuffle,
    grid(downscale_factor=[2], data_format=["NCHW", "NHWC"]),
    normal(2, 2, 4, 6),
)
