"""Fluid's operators: those over LoD, and those that later versions changed or dropped."""

import numpy as np
from paddle.fluid import ParamAttr
from paddle.fluid import layers as L

from cases import Cases, Sequences, boxes, grid, integers, normal, uniform

cases = Cases()
add, vary = cases.add, cases.vary
LOD = [[0, 4, 5, 8]]


def rows(width, lod=LOD):
    return Sequences(normal(lod[-1][-1], width) / 2, lod)


add(
    "activations",
    lambda x: [
        L.relu6(x, 2.0),
        L.leaky_relu(x),
        L.brelu(x),
        L.swish(x, 2.0),
        L.hard_swish(x),
        L.hard_swish(x, 4.0, 5.0, 1.0),
        L.hard_sigmoid(x),
        L.softshrink(x),
        L.hard_shrink(x),
        L.softplus(x),
        L.gelu(x),
        L.pow(x, 2.0),
        L.clip(x, -1.0, 1.0),
        L.round(x),
        L.dropout(x, 0.3, True),
    ],
    normal(3, 11),
)
vary("prelu", L.prelu, grid(mode=["all", "channel", "element"]), normal(2, 3, 2, 2))
add(
    "elementwise_axis",
    lambda x, y, z: [
        L.elementwise_add(x, y, 1),
        L.elementwise_sub(y, x, 1),
        L.elementwise_mul(x, z, 0),
        L.elementwise_div(x, L.reshape(y, [3, 1]), 1),
        L.elementwise_max(x, y, 1),
        L.sums([x, x, x * x]),
    ],
    normal(2, 3, 4, 2),
    normal(3),
    normal(2, 3),
)
add(
    "mul",
    lambda x, y: [
        L.mul(x, L.reshape(y, [12, 2])),
        L.mul(x, L.reshape(y, [4, 2, 3]), 2, 1),
        L.mul(x, L.reshape(y, [3, 4, 2]), 1, 2),
        L.matmul(x, x, False, True, 0.5),
    ],
    normal(2, 3, 4),
    normal(24),
)
add(
    "fc",
    lambda x, y: [L.fc(x, 3), L.fc(x, 2, 2, act="tanh"), L.fc([x, y], 4, act="softmax")],
    normal(2, 3, 4),
    normal(2, 5),
)
vary(
    "lookup_table",
    L.embedding,
    grid(size=[[6, 3]], padding_idx=[None, 2]),
    Sequences(integers(0, 6, 8, 1), LOD),
)
add(
    "reductions",
    lambda x: [
        L.mean(x),
        L.reduce_sum(x),
        L.reduce_max(x, [0, 2], True),
        L.reduce_mean(x, 1),
        L.argmax(x, 1),
        L.topk(x, 2),
        L.l2_normalize(x, 1),
        L.cos_sim(x, x * x),
        L.cumsum(x, 1, True, True),
    ],
    normal(2, 3, 4),
)
add(
    "norms",
    lambda x: [
        L.batch_norm(x, is_test=True),
        L.layer_norm(x),
        L.lrn(x),
        L.lrn(x, 3, 2.0, 0.1, 0.5),
        L.affine_channel(x, L.reduce_mean(x, [0, 2, 3]), L.reduce_max(x, [0, 2, 3])),
    ],
    normal(2, 6, 2, 3),
)
vary(
    "pool2d",
    L.pool2d,
    grid(
        pool_size=[3],
        pool_stride=[2],
        pool_type=["max", "avg"],
        pool_padding=[0, 1],
        ceil_mode=[False, True],
    )
    + grid(pool_type=["max", "avg"], global_pooling=[True]),
    normal(1, 2, 8, 7),
)
add(
    "convolutions",
    lambda x: [
        L.conv2d(x, 3, 3, 2, 1, act="relu"),
        L.conv2d(x, 2, 3, groups=2, use_cudnn=False),
        L.conv2d_transpose(x, 2, filter_size=3, stride=2),
        L.adaptive_pool2d(x, [2, 3], "avg"),
    ],
    normal(1, 2, 5, 4),
)
vary(
    "resize",
    lambda x, **k: [
        L.resize_nearest(x, **k),
        L.resize_bilinear(x, **k),
        L.resize_bilinear(x, align_mode=0, **k),
    ],
    grid(scale=[2.0, 1.7], align_corners=[True, False])
    + grid(out_shape=[[3, 7]], align_corners=[True, False]),
    normal(1, 1, 4, 5),
)
vary(
    "pad2d",
    L.pad2d,
    grid(
        paddings=[[1, 0, 2, 1]], mode=["constant", "reflect", "edge"], data_format=["NCHW", "NHWC"]
    ),
    normal(1, 3, 3, 4),
)
add(
    "shapes",
    lambda x: [
        L.flatten(x, 2),
        L.expand(x, [1, 2, 1]),
        L.expand_as(x, L.concat([x, x], 2)),
        L.reverse(x, [1]),
        L.slice(L.shape(x), [0], [0], [1]),
        x[0][1][2],
        L.fill_constant_batch_size_like(x, [2, -1], "float32", 1.5, 0, 1),
        L.zeros_like(x),
        L.increment(L.mean(x), 2.0, in_place=False),
        L.shuffle_channel(L.unsqueeze(x, [3]), 2),
        L.assign(np.int32([1, 2])),
    ],
    normal(2, 4, 3),
)
add("one_hot", lambda i: L.one_hot(i, 5), integers(0, 5, 4, 1))

POOLS = grid(pool_type=["average", "sum", "sqrt", "max", "first", "last"])
vary("sequence_pool", L.sequence_pool, POOLS, rows(3))
vary(
    "sequence_pool_empty",
    L.sequence_pool,
    [{"pad_value": 1.5, **k} for k in POOLS],
    rows(3, [[0, 2, 2, 5]]),
)
add(
    "sequence_pool_nested",
    lambda x: [L.sequence_pool(x, "sum"), L.sequence_pool(L.sequence_pool(x, "max"), "average")],
    rows(3, [[0, 2, 3], [0, 4, 6, 9]]),
)
vary(
    "sequence_conv",
    L.sequence_conv,
    grid(num_filters=[2], filter_size=[1, 3, 4]) + grid(num_filters=[2], padding_start=[0, -3]),
    rows(3),
)
add(
    "sequence_order",
    lambda x: [
        L.sequence_softmax(L.fc(x, 1)),
        L.sequence_reverse(x),
        L.sequence_reshape(x, 2),
        L.fill_constant_batch_size_like(x, [-1, 2], "float32", 1.0),
    ],
    rows(4),
)
add(
    "sequence_expand",
    lambda flat, x, y: [
        L.sequence_expand(flat, y),
        L.sequence_expand(x, y, 0),
        L.sequence_expand_as(flat, y),
        L.sequence_concat([x, y, x]),
    ],
    normal(3, 2),
    rows(2, [[0, 1, 3, 4]]),
    rows(2),
)
add(
    "sequence_slice",
    L.sequence_slice,
    rows(2),
    np.int64([[1], [0], [0]]),
    np.int64([[2], [1], [3]]),
)
add(
    "lod_reset",
    lambda x, y: [L.sequence_pool(L.lod_reset(x, y), "sum"), L.lod_reset(x, target_lod=[0, 3, 8])],
    normal(8, 2),
    rows(1),
)


def pad_and_back(x, maxlen):
    padded, lengths = L.sequence_pad(x, L.fill_constant([1], "float32", -1.0), maxlen)
    return padded, lengths, L.sequence_unpad(padded * 2, lengths)


def lstm(x, **keywords):
    return L.dynamic_lstm(x, 12, **keywords)


def gru(x, **keywords):
    return L.dynamic_gru(x, 3, **keywords)


def crf(scores, lengths=None):
    transitions = L.create_parameter([6, 4], "float32")
    return L.crf_decoding(scores, ParamAttr(transitions.name), length=lengths)


add("crf", crf, rows(4, [[0, 9, 10, 25]]))
add("crf_padded", crf, normal(3, 7, 4) / 2, np.int64([[7], [1], [4]]))
vary("sequence_pad", pad_and_back, grid(maxlen=[None, 6]), rows(2))
vary(
    "lstm",
    lstm,
    grid(use_peepholes=[True, False], is_reverse=[False, True])
    + [
        {"cell_activation": "sigmoid"},
        {"candidate_activation": "relu"},
        {"gate_activation": "tanh", "cell_activation": "identity"},
    ],
    rows(12),
)
vary(
    "gru",
    gru,
    grid(origin_mode=[False, True], is_reverse=[False, True]) + [{"candidate_activation": "relu"}],
    rows(9),
)
vary(
    "recurrent_states",
    lambda x, h, **k: [
        lstm(L.fc(x, 12), h_0=h, c_0=h * 2, **k),
        gru(L.fc(x, 9, bias_attr=False), h_0=h, **k),
    ],
    grid(is_reverse=[False, True]),
    rows(5),
    normal(3, 3) / 2,
)
vary(
    "multiclass_nms",
    L.multiclass_nms,
    grid(score_threshold=[0.3, 0.99], nms_top_k=[10], keep_top_k=[-1, 5]),
    boxes(2, 20),
    uniform(2, 3, 20),
)
