"""Every translated operator, over its attributes and defaults."""

import mxnet as mx
import numpy as np
from mxnet import sym

rng = np.random.RandomState(1)
contrib, internal = sym.contrib, sym._internal
cases = {}


def case(function, *inputs, **attributes):
    """An input is an array or a shape. Variables that MXNet adds get weights."""
    name = function.__name__.strip("_<>")
    number = sum(key.rpartition("-")[0].lower() == name.lower() for key in cases)
    arrays = [uniform(*value) if isinstance(value, tuple) else value for value in inputs]
    cases[f"{name}-{number}"] = (lambda *values: function(*values, **attributes), arrays)


def uniform(*shape, low=-2.0, high=2.0):
    return rng.uniform(low, high, shape).astype(np.float32)


def floats(values):
    return np.array(values, np.float32)


def numpy_style(function):
    def npi(*values, **attributes):
        results = function(*(value.as_np_ndarray() for value in values), **attributes)
        return results.as_nd_ndarray()

    return npi


PICTURE, BLOCK, MATRIX = (2, 4, 7, 6), (2, 3, 4), (3, 4)
HALVES = floats([[-2.5, -1.5, -0.5, 0], [0.5, 1.5, 2.5, 0.3], [-1.7, 1, 2, -1]])

# These take any numbers, and have a NumPy form of the same name.
COMMON = "negative sign ceil floor exp sin cos tanh arctan square cbrt"
WITHOUT_ATTRIBUTES = f"""{COMMON} relu sigmoid softsign erf abs reciprocal tan sinh cosh arcsinh
    rcbrt expm1 degrees radians hard_sigmoid identity BlockGrad MakeLoss zeros_like ones_like
    shape_array size_array Flatten Dropout softmin log_softmax SoftmaxActivation SoftmaxOutput
    LinearRegressionOutput LogisticRegressionOutput MAERegressionOutput L2Normalization transpose
    sort argsort topk norm argmax argmin"""
for name in WITHOUT_ATTRIBUTES.split():
    case(getattr(sym, name), BLOCK)
for name in ["sqrt", "rsqrt", "log", "log2", "log10", "log1p", "arccosh"]:
    case(getattr(sym, name), uniform(*MATRIX, low=1, high=5))
for name in ["arcsin", "arccos", "arctanh"]:
    case(getattr(sym, name), uniform(*MATRIX, low=-0.9, high=0.9))
for name in ["round", "rint", "trunc", "fix", "logical_not"]:
    case(getattr(sym, name), HALVES)
# These have a broadcasting form and a scalar one.
BINARY = ["mul", "div", "mod", "maximum", "minimum", "hypot"]
BINARY += ["equal", "not_equal", "greater", "greater_equal", "lesser", "lesser_equal"]
for name in ["add", "sub", *BINARY, "logical_and", "logical_or", "logical_xor"]:
    case(getattr(sym, f"broadcast_{name}"), HALVES, floats([[0.5, 1.5, 2, -1]]))
for name in ["plus", "minus", "rminus", "rdiv", "rmod", "rpower", *BINARY, "logical_and"]:
    case(getattr(internal, f"_{name}_scalar"), HALVES + (name == "rdiv") * 3, scalar=1.5)
for name in ["add", "sub", "mul", "div"]:
    case(getattr(sym, f"elemwise_{name}"), MATRIX, MATRIX)
case(sym.broadcast_power, uniform(*MATRIX, low=0.1), (1, 4))
case(internal._power_scalar, MATRIX, scalar=3)
case(lambda x: sym.minimum(sym.maximum(x, -1), 0.5), MATRIX)
case(lambda x: sym.minimum(sym.maximum(x, 1), 0.5) + x, MATRIX)
case(sym.add_n, MATRIX, MATRIX, MATRIX)
case(sym.clip, MATRIX, a_min=-1, a_max=0.5)
case(sym.smooth_l1, MATRIX, scalar=1.2)
case(sym.hard_sigmoid, MATRIX, alpha=0.4, beta=0.3)
case(contrib.div_sqrt_dim, BLOCK)
case(sym.where, HALVES, MATRIX, MATRIX)
case(sym.where, floats([1, 0, 2]), MATRIX, MATRIX)
for dtype in ("int32", "float64", "float16"):
    case(sym.Cast, MATRIX, dtype=dtype)

for name in [*COMMON.split(), "absolute", "rint"]:
    case(numpy_style(getattr(sym.np, name)), HALVES)
for name in ["sqrt", "log", "log1p", "reciprocal"]:
    case(numpy_style(getattr(sym.np, name)), uniform(*MATRIX, low=0.1))
NUMPY_BINARY = "add subtract multiply true_divide mod power maximum minimum greater less"
for name in NUMPY_BINARY.split():
    function = getattr(sym.np, name)
    case(numpy_style(function), uniform(*MATRIX, low=0.1), (4,))
    case(numpy_style(lambda x, f=function: f(x, 1.5)), uniform(*MATRIX, low=0.1))
    case(numpy_style(lambda x, f=function: f(1.5, x)), uniform(*MATRIX, low=0.1))
case(numpy_style(sym.np.sum), BLOCK)
case(numpy_style(sym.np.mean), BLOCK, axis=(0, 2))
case(numpy_style(sym.np.argmax), BLOCK, axis=1)
case(numpy_style(sym.np.transpose), BLOCK, axes=(1, 0, 2))
case(numpy_style(lambda x: sym.np.reshape(x, (4, -1))), BLOCK)
case(numpy_style(lambda a, b: sym.np.concatenate([a, b], axis=-1)), BLOCK, BLOCK)
case(numpy_style(sym.np.sum), BLOCK, axis=())
WHOLE = rng.randint(-9, 9, MATRIX).astype(np.int32)
case(numpy_style(sym.np.mean), WHOLE, axis=1)
for function in (sym.np.multiply, sym.np.mod, sym.np.maximum, sym.np.greater):
    case(numpy_style(lambda x, f=function: f(x, 1.5)), WHOLE)
case(numpy_style(lambda x: sym.np.clip(x, 0, None)), WHOLE)
case(sym.clip, (WHOLE + 100).astype(np.uint8), a_min=98, a_max=300)
for shape in [(-2, -1), (-5, -4), (-2, -2, -6, 2, -1)]:
    case(numpy_style(sym.npx.reshape), BLOCK, newshape=shape)

for settings in [
    {},
    {"stride": (2, 1), "pad": (1, 2), "no_bias": True},
    {"dilate": (2, 1), "num_group": 2, "no_bias": False},
    {"num_group": 4},
]:
    case(sym.Convolution, PICTURE, kernel=(3, 2), num_filter=4, **settings)
    case(sym.Deconvolution, PICTURE, kernel=(3, 4), num_filter=4, **settings)
case(sym.Convolution, (2, 3, 9), kernel=(3,), num_filter=2, pad=(1,))
case(sym.Convolution, (1, 2, 4, 4, 4), kernel=(2, 3, 1), num_filter=2)
case(sym.Deconvolution, PICTURE, kernel=(3, 3), num_filter=2, stride=(2, 2), adj=(1, 0))
# MXNet's oneDNN path fails unless `pad` is what the target implies.
target = {"target_shape": (14, 12), "pad": (1, 1)}
case(sym.Deconvolution, PICTURE, kernel=(4, 4), num_filter=2, stride=(2, 2), **target)
for kind in ("max", "avg", "sum", "lp"):
    pool = {"pool_type": kind, "p_value": 2}
    case(sym.Pooling, PICTURE, kernel=(2, 3), **pool)
    case(sym.Pooling, PICTURE, kernel=(2, 2), global_pool=True, **pool)
    for convention in ("valid", "full"):
        pool.update(stride=(2, 2), pooling_convention=convention)
        case(sym.Pooling, PICTURE, kernel=(3, 3), pad=(1, 1), **pool)
        case(sym.Pooling, PICTURE, kernel=(2, 3), **pool)
case(sym.Pooling, PICTURE, kernel=(3, 3), pad=(1, 1), pool_type="avg", count_include_pad=False)
case(sym.Pooling, (2, 3, 8), kernel=(3,), stride=(2,), pooling_convention="full")
case(sym.Pooling, (1, 2, 4, 4, 4), kernel=(2, 2, 2), stride=(2, 1, 2))
case(sym.Pooling, PICTURE, kernel=(2, 2), layout="NHWC")

case(sym.FullyConnected, BLOCK, num_hidden=5)
case(sym.FullyConnected, BLOCK, num_hidden=5, flatten=False)
case(sym.FullyConnected, MATRIX, num_hidden=5, no_bias=True)
for kind in ["relu", "sigmoid", "tanh", "softrelu", "softsign"]:
    case(sym.Activation, MATRIX, act_type=kind)
for kind in ["leaky", "elu", "prelu", "selu", "gelu"]:
    case(sym.LeakyReLU, BLOCK, act_type=kind)
case(sym.LeakyReLU, MATRIX, slope=0.1)
case(sym.LeakyReLU, MATRIX, act_type="prelu")
for shape in (PICTURE, MATRIX):
    case(sym.BatchNorm, shape)
    case(sym.BatchNorm, shape, fix_gamma=False, eps=0.1, use_global_stats=True)
for axis in (0, 1, -1):
    case(sym.BatchNorm, BLOCK, fix_gamma=False, axis=axis)
    case(sym.LayerNorm, BLOCK, axis=axis)
    case(sym.softmax, BLOCK, axis=axis, temperature=2)
    case(sym.argmax, BLOCK, axis=axis, keepdims=axis == 1)
    case(sym.topk, BLOCK, axis=axis, k=2, ret_typ="both", is_ascend=axis == 1, dtype="int32")
    case(sym.repeat, BLOCK, repeats=2, axis=axis)
    case(sym.stack, MATRIX, MATRIX, axis=axis)
    case(sym.expand_dims, MATRIX, axis=axis)
    case(sym.swapaxes, BLOCK, dim1=axis, dim2=1)
    for mode in ("clip", "wrap"):
        case(sym.take, BLOCK, floats([[0, 7], [-1, 1]]), axis=axis, mode=mode)
case(contrib.BatchNormWithReLU, PICTURE)
case(sym.InstanceNorm, PICTURE)
case(sym.GroupNorm, PICTURE, num_groups=2)
for mode in ("channel", "spatial"):
    case(sym.L2Normalization, PICTURE, mode=mode)
case(sym.LRN, PICTURE, nsize=3)
case(sym.LRN, PICTURE, nsize=3, alpha=0.5, beta=0.6, knorm=1)
case(sym.softmax, MATRIX, np.array([1, 4, 2], np.int32), use_length=True)
case(sym.SoftmaxActivation, PICTURE, mode="channel")
case(sym.SoftmaxOutput, PICTURE, multi_output=True)
case(sym.SoftmaxOutput, BLOCK, preserve_shape=True)
case(sym.SoftmaxOutput, (4,))
case(sym.L2Normalization, (4,))
case(sym.dot, BLOCK, (4, 2, 2))
case(sym.dot, (4,), (4,))
case(sym.dot, MATRIX, (5, 3), transpose_a=True, transpose_b=True)
case(sym.batch_dot, BLOCK, BLOCK, transpose_b=True)
case(sym.linalg.gemm2, BLOCK, BLOCK, transpose_a=True, alpha=2)

for shape in [(0, -1), (-1, 0), (-2,), (-3, -2), (0, -3), (0, 0, -4, -1, 2), (-4, 1, 2, -2, 1)]:
    case(sym.Reshape, BLOCK, shape=shape)
for shape in [(-1, 0), (-2, -3), (0, 2, -1, -4, 0)]:
    case(sym.Reshape, (3, 6, 4), shape=shape, reverse=True)
case(sym.Reshape, BLOCK, target_shape=(0, 6))
case(sym.reshape_like, BLOCK, (6, 4))
case(sym.reshape_like, (6, 4), BLOCK, lhs_begin=0, lhs_end=1, rhs_begin=0, rhs_end=-1)
case(lambda x: x.reshape((1, 3, 1)).squeeze(), (3,))
case(lambda x: x.reshape((1, 1)).squeeze(), (1,))
case(sym.squeeze, (1, 3, 1), axis=-1)
case(sym.transpose, BLOCK, axes=(1, 2, 0))
case(sym.Concat, BLOCK, BLOCK)
case(sym.Concat, BLOCK, (2, 3, 1), dim=-1)
for repeats in [(2,), (2, 1), (2, 1, 3)]:
    case(sym.tile, MATRIX, reps=repeats)
case(sym.repeat, MATRIX, repeats=2)
case(sym.broadcast_to, (2, 1, 1), shape=(0, 3, 2))
case(sym.broadcast_axis, (1, 2, 1), axis=(0, 2), size=(2, 3))
case(sym.broadcast_like, (1, 4), MATRIX)
case(sym.broadcast_like, (2, 1), BLOCK, lhs_axes=(1,), rhs_axes=(2,))
case(lambda x: x + sym.zeros((0, 4)) + sym.ones(MATRIX) * sym.full(MATRIX, 2.5), MATRIX)
case(lambda x: x + sym.arange(4) + sym.arange(1, 2, 0.5, repeat=2), (4,))
case(contrib.arange_like, MATRIX, start=1, step=2)
case(contrib.arange_like, MATRIX, axis=-1)
case(sym.slice, BLOCK, begin=(None, 1), end=(1, None))
case(sym.slice, BLOCK, begin=(0, None, -1), end=(2, None, 0), step=(None, -1, -2))
case(sym.slice_axis, BLOCK, axis=-1, begin=1, end=None)
case(sym.slice_axis, BLOCK, axis=1, begin=-3, end=-1)
case(sym.slice_like, BLOCK, (1, 2, 3))
case(sym.slice_like, BLOCK, (1, 2, 3), axes=(0, -1))
case(sym.split, PICTURE, num_outputs=2)
case(sym.split, BLOCK, num_outputs=4, axis=-1, squeeze_axis=True)
case(sym.split_v2, BLOCK, indices_or_sections=(1, 3), axis=2)
case(sym.reverse, BLOCK, axis=(0, 2))
case(sym.Embedding, floats([[0, 4], [2, 2]]), input_dim=5, output_dim=3)
case(sym.pick, MATRIX, floats([0, 9, 2]))
case(sym.pick, MATRIX, floats([0, 4, 2, 1]), axis=0, keepdims=True, mode="wrap")
case(lambda x, at: sym.gather_nd(x, at.reshape((2, -1))), BLOCK, floats([[0, 1, 1], [2, 0, 1]]))
case(sym.one_hot, floats([0, 2, -1, 5]), depth=3, on_value=2, off_value=-1)
for mode in ("constant", "edge", "reflect"):
    case(sym.Pad, PICTURE, mode=mode, pad_width=(0, 0, 0, 0, 1, 2, 3, 0), constant_value=1.5)
for function in (sym.SequenceMask, sym.SequenceLast, sym.SequenceReverse):
    case(function, (4, 2, 3))
    case(function, (4, 2, 3), floats([3, 1]), use_sequence_length=True)
for function in (sym.SequenceMask, sym.SequenceLast):
    case(function, BLOCK, floats([2, 1]), use_sequence_length=True, axis=1)
for function in (sym.sum, sym.mean, sym.prod, sym.max, sym.min):
    case(function, BLOCK)
    case(function, BLOCK, axis=(0, -1), keepdims=True)
    case(function, BLOCK, axis=1, exclude=True)
case(sym.norm, BLOCK, ord=1, axis=1)
case(sym.topk, BLOCK, k=3, ret_typ="value")

case(sym.UpSampling, PICTURE, scale=3, sample_type="nearest")
for mode in ("concat", "sum"):
    nearest = {"sample_type": "nearest", "multi_input_mode": mode}
    case(sym.UpSampling, (1, 2, 2, 3), (1, 2, 4, 6), scale=2, **nearest)
for scale in (2, 3):
    case(sym.UpSampling, (1, 2, 3, 3), scale=scale, sample_type="bilinear", num_filter=2)
for corners in (True, False):
    case(contrib.BilinearResize2D, PICTURE, height=9, width=4, align_corners=corners)
    case(contrib.BilinearResize2D, PICTURE, height=1, width=1, align_corners=corners)
case(contrib.BilinearResize2D, PICTURE, (1, 1, 3, 8), mode="like")
for mode in ("size", "odd_scale"):
    case(contrib.BilinearResize2D, (1, 1, 7, 6), scale_height=2, scale_width=1.5, mode=mode)
for mode in ["to_even_down", "to_even_up", "to_odd_down", "to_odd_up"]:
    case(contrib.BilinearResize2D, (1, 1, 7, 6), mode=mode)
case(contrib.AdaptiveAvgPooling2D, PICTURE)
for size in (3, (2, 4)):
    case(contrib.AdaptiveAvgPooling2D, PICTURE, output_size=size)
case(sym.Crop, PICTURE, h_w=(3, 4), offset=(1, 2))
case(sym.Crop, PICTURE, (1, 1, 4, 3), center_crop=True)
case(sym.depth_to_space, (1, 8, 2, 3), block_size=2)
case(sym.space_to_depth, (1, 2, 4, 6), block_size=2)
case(sym.BilinearSampler, PICTURE, uniform(2, 2, 3, 3, low=-1.2, high=1.2))
REGIONS = floats([[0, 0, 0, 8, 10], [1, 2.2, 3.4, 9, 12]])
case(sym.ROIPooling, PICTURE, REGIONS, pooled_size=(2, 2), spatial_scale=0.5)
for settings in ({}, {"sample_ratio": 2, "aligned": True}):
    case(contrib.ROIAlign, PICTURE, REGIONS, pooled_size=(2, 3), spatial_scale=0.5, **settings)


def boxes(*shape):
    low = uniform(*shape, 2, low=0, high=0.4)
    return np.concatenate([low, low + uniform(*shape, 2, low=0.3, high=0.6)], -1)


def scored_boxes(*shape):
    ids, scores = rng.randint(0, 3, (*shape, 1)), uniform(*shape, 1, low=-0.2, high=1)
    return np.concatenate([floats(ids), scores, boxes(*shape)], -1)


for settings in [
    {},
    {"id_index": 0, "topk": 12, "overlap_thresh": 0.3},
    {"id_index": 0, "background_id": 1, "force_suppress": True, "valid_thresh": 0.3},
    {"in_format": "center"},
    {"out_format": "center"},
    {"id_index": 0, "valid_thresh": 2},
]:
    case(contrib.box_nms, scored_boxes(2, 20), **settings)
case(contrib.box_nms, scored_boxes(9))
case(contrib.box_decode, (2, 5, 4), boxes(1, 5))
case(contrib.box_decode, (2, 5, 4), boxes(1, 5), std0=0.1, std3=0.2, clip=0.5, format="corner")
case(contrib.MultiBoxPrior, (1, 1, 2, 3))
case(contrib.MultiBoxPrior, (1, 1, 2, 3), sizes=(0.3, 0.6), ratios=(2, 1, 0.5), clip=True)
case(contrib.MultiBoxPrior, (1, 1, 2, 3), steps=(0.2, 0.3), offsets=(0.1, 0.7))
for settings in [
    {},
    {"threshold": 0.7, "nms_topk": 6, "clip": False, "variances": (0.2, 0.1, 0.3, 0.1)},
    {"force_suppress": True, "nms_threshold": 0.3},
    {"nms_threshold": 0, "threshold": 0.6},
]:
    chances = uniform(2, 4, 20, low=0, high=1)
    case(contrib.MultiBoxDetection, chances, (2, 80), boxes(1, 20), **settings)


def gluon_rnn(x, layer):
    return layer(x)


for mode in ["rnn_relu", "rnn_tanh", "lstm", "gru"]:
    states = 2 if mode == "lstm" else 1
    for layers, both in [(1, False), (2, True)]:

        def recurrent(x, *initial, **attributes):
            named = dict(zip(("state", "state_cell"), initial, strict=False))
            return sym.RNN(x, name="rnn", state_outputs=True, **named, **attributes)

        initial = [(layers * (1 + both), 2, 3)] * states
        settings = {"mode": mode, "num_layers": layers, "bidirectional": both}
        case(recurrent, (5, 2, 4), *initial, state_size=3, **settings)
case(gluon_rnn, (5, 2, 4), layer=mx.gluon.rnn.LSTM(3, 2, bidirectional=True, input_size=4))
case(gluon_rnn, (2, 5, 4), layer=mx.gluon.rnn.GRU(3, layout="NTC", input_size=4))
