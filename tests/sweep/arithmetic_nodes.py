"""Elementwise operators, reductions, normalisations and products."""

import numpy as np
from drawing import ANY, FLOATS, MICROSOFT, NUMBERS, Node, draws, ints
from onnx import helper

PARAMETERS = {
    "Celu": ["alpha"],
    "Elu": ["alpha"],
    "HardSigmoid": ["alpha", "beta"],
    "LeakyRelu": ["alpha"],
    "Selu": ["alpha", "gamma"],
    "Shrink": ["bias", "lambd"],
    "ThresholdedRelu": ["alpha"],
}


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@draws("Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Gelu HardSwish IsInf IsNaN")
@draws("Log Mish Reciprocal Round Sigmoid Sin Sinh Softplus Softsign Sqrt Tan Tanh")
@draws("Abs Neg Relu Sign " + " ".join(PARAMETERS))
def unary(d, op):
    attributes = {name: d.pick(None, 0.5, 2.0, 1.0) for name in PARAMETERS.get(op, [])}
    if op == "Gelu":
        attributes["approximate"] = d.pick(None, "tanh")
    if op == "IsInf":
        attributes = {"detect_negative": d.flag(), "detect_positive": d.flag()}
    dtype = d.choice(NUMBERS if op in ("Abs", "Neg", "Relu", "Sign") else FLOATS)
    return Node([d.array(d.shape(empty=True), dtype, special=True)], attributes)


def broadcast(d, count, dtype, special=True):
    shape = d.shape(empty=True)
    return [d.array(d.pick(shape, d.stretching(shape)), dtype, special) for _ in range(count)]


@draws("Add Sub Mul Div Mod Pow Equal Greater GreaterOrEqual Less LessOrEqual")
def binary(d, op):
    a, b = broadcast(d, 2, d.choice(NUMBERS))
    is_float = a.dtype.kind == "f"
    if op in ("Div", "Mod") and not is_float:
        b[b == 0] = 3
    if op == "Pow":
        b = d.pick(b, np.array(d.pick(0, 1, 2, 3, -1, -2, 1.5)).astype(d.pick(a.dtype, "f4")))
        b = b if is_float else np.asarray(abs(b)).astype("i8")
    return Node([a, b], {"fmod": 1 if is_float else d.flag()} if op == "Mod" else {})


@draws("And Or Xor Not BitwiseAnd BitwiseOr BitwiseXor BitwiseNot BitShift")
def logic(d, op):
    if op == "BitShift":
        return Node(
            broadcast(d, 2, d.pick("u1", "u4", "u8")), {"direction": d.pick("LEFT", "RIGHT")}
        )
    dtype = d.pick("i1", "u2", "i4", "i8") if op.startswith("Bit") else "?"
    return Node(broadcast(d, 1 if op.endswith("Not") else 2, dtype))


@draws("Min Max Sum Mean")
def variadic(d, op):
    return Node(broadcast(d, d.randint(1, 4), d.choice(NUMBERS if len(op) == 3 else FLOATS)))


@draws("Where")
def where(d, op):
    x, y, condition = broadcast(d, 3, d.choice(ANY))
    return Node([np.asarray(condition > 0), x, y])


@draws("PRelu")
def prelu(d, op):
    shape = d.shape(1)
    return Node([d.array(shape, special=True), d.array(d.stretching(shape))])


@draws("Clip")
def clip(d, op):
    x = d.array(d.shape(), d.choice(NUMBERS), special=True)
    if d.random() < 0.3:
        return Node([x], {"min": d.pick(-1.0, 2.0), "max": d.pick(0.0, 1.0)}, opset=10)
    return Node([x, d.maybe(d.array([], x.dtype)), d.maybe(d.array([], x.dtype))])


@draws("Cast")
def cast(d, op):
    x, to = d.array(d.shape(), d.choice(ANY)), d.choice(ANY)
    # C leaves open what a negative float becomes in an unsigned type.
    return Node([np.asarray(abs(x)) if to == "u1" and x.dtype.kind == "f" else x], {"to": code(to)})


@draws("ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceLogSum")
@draws("ReduceLogSumExp ReduceSumSquare")
def reduction(d, op):
    dtype = d.pick("f4", "f4", "f8", "f4" if "Log" in op or "Prod" in op else "i4")
    x = d.array(d.shape(empty=op != "ReduceMean"), dtype)
    x = d.with_nan(x) if x.dtype.kind == "f" else x
    x = np.asarray(abs(x)) if op == "ReduceLogSum" else x
    axes = d.maybe(d.axes(x.ndim))
    if d.random() < 0.3:
        return Node([x], {"axes": axes or None, "keepdims": d.flag()}, opset=11)
    return Node([x, ints(axes)], {"keepdims": d.flag(), "noop_with_empty_axes": d.flag()})


@draws("ArgMax ArgMin")
def arg_extreme(d, op):
    x = d.array(d.shape(1), d.choice(NUMBERS))
    axis = d.maybe(d.axis(x.ndim))
    return Node([x], {"axis": axis, "keepdims": d.flag(), "select_last_index": d.flag()})


@draws("TopK")
def top_k(d, op):
    x = d.array(d.shape(1), d.pick("f4", "f8", "i8"))
    axis = d.axis(x.ndim)
    return Node([x, ints([d.randint(0, x.shape[axis])])], {"axis": axis, "largest": d.flag()}, 2)


@draws("CumSum")
def cumulative(d, op):
    x = d.array(d.shape(1, empty=True), d.pick("f4", "f8", "i4", "i8"))
    axis = np.array(d.axis(x.ndim), d.pick("i4", "i8")).reshape(d.pick((), (1,)))
    return Node([x, axis], {"exclusive": d.flag(), "reverse": d.flag()})


@draws("Softmax LogSoftmax Hardmax")
def softmax(d, op):
    x = d.array(d.shape(2, empty=True)) * d.pick(1, 1, 50)
    if op != "Hardmax":
        d.with_nan(x)[x < d.pick(-1, -1000)] = -np.inf
    return Node([x], {"axis": d.maybe(d.axis(x.ndim))}, opset=d.pick(11, 13))


@draws("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def layer_norm(d, op):
    x = d.with_nan(d.array(d.shape(1)))
    axis = d.axis(x.ndim)
    inputs = [x, d.normal(*x.shape[axis:])]
    attributes = {"axis": axis, "epsilon": d.maybe(0.1)}
    if op == "LayerNormalization":
        return Node([*inputs, d.maybe(d.normal(*x.shape[axis:]))], attributes, d.randint(1, 3))
    if op == "RMSNormalization":
        return Node(inputs, attributes, opset=23)
    return Node(inputs, attributes, d.randint(1, 2))


@draws("SkipLayerNormalization SkipSimplifiedLayerNormalization")
def skip_norm(d, op):
    x = d.normal(*d.shape(3, 3))
    width = x.shape[-1]
    skip = d.normal(*d.pick(x.shape, x.shape[1:], (1, *x.shape[1:])))
    optional = [d.maybe(d.normal(width)) for _ in range(1 if "Simplified" in op else 2)]
    return Node(
        [x, skip, d.normal(width), *optional], {"epsilon": d.pick(1e-5, 0.1)}, domain=MICROSOFT
    )


@draws("BatchNormalization InstanceNormalization GroupNormalization")
def channel_norm(d, op):
    groups = d.randint(1, 3)
    channels = groups * d.pick(1, 2, 8)
    x = d.with_nan(d.normal(d.randint(1, 3), channels, *d.some(d.randint(1, 3), 2, 5)))
    inputs, attributes = [x, d.normal(channels), d.normal(channels)], {"epsilon": d.maybe(0.1)}
    if op == "GroupNormalization":
        attributes["num_groups"] = groups
    if op == "BatchNormalization":
        inputs += [d.normal(channels), d.uniform_array(0, 2, channels)]
    return Node(inputs, attributes)


@draws("LpNormalization")
def lp_norm(d, op):
    x = d.array(d.shape(1))
    return Node([x], {"axis": d.maybe(d.axis(x.ndim)), "p": d.pick(None, 1, 2)})


@draws("MeanVarianceNormalization")
def mean_variance_norm(d, op):
    return Node([d.normal(*d.some(4, 3, 5))], {"axes": d.maybe(d.axes(4, 1))}, tolerance=1e-3)


@draws("LRN")
def response_norm(d, op):
    attributes = {name: d.pick(None, 0.5, 2.0) for name in ("alpha", "beta", "bias")}
    return Node([d.normal(*d.shape(4, 4))], attributes | {"size": d.pick(1, 3, 5)})


@draws("MatMul")
def matmul(d, op):
    batch, (rows, depth, columns) = d.shape(0, 2), d.shape(3, 3, empty=True)
    a = d.pick([depth], [*d.stretching(batch), rows, depth], [*batch, rows, depth])
    b = d.pick([depth], [*d.stretching(batch), depth, columns], [depth, columns])
    dtype = d.pick("f4", "f4", "f8", "i4")
    return Node([d.array(a, dtype), d.array(b, dtype)])


@draws("Gemm")
def gemm(d, op):
    rows, depth, columns = d.shape(3, 3, empty=True)
    a, b, turns = d.with_nan(d.normal(rows, depth)), d.normal(depth, columns), (d.flag(), d.flag())
    inputs = [x.T.copy() if turn else x for x, turn in zip((a, b), turns, strict=True)]
    attributes = {name: d.pick(None, 0.5, -2.0, 0.0) for name in ("alpha", "beta")}
    bias = d.maybe(d.normal(*d.stretching([rows, columns])))
    return Node([*inputs, bias], attributes | {"transA": turns[0], "transB": turns[1]})


@draws("Einsum")
def einsum(d, op):
    sizes = dict(zip("abcD", d.shape(4, 4), strict=True))
    terms = ["".join(d.choices("abcD", k=d.randint(1, 3))) for _ in range(d.randint(1, 3))]
    used, dots = sorted(set("".join(terms))), d.pick("", "", "...")
    result = "".join(d.sample(used, d.randint(0, len(used))))
    equation = d.pick(",", ", ").join(dots + term for term in terms) + d.pick(
        "", f"->{dots}{result}"
    )
    inputs = [d.normal(*[2] * bool(dots), *map(sizes.get, term)) for term in terms]
    return Node(inputs, {"equation": equation})


@draws("Det")
def determinant(d, op):
    side = d.randint(1, 4)
    return Node([d.normal(*d.shape(0, 2), side, side)])


@draws("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(d, op):
    batch, classes, *rest = d.shape(2)
    inputs = [d.normal(batch, classes, *rest), d.integers(0, classes - 1, batch, *rest)]
    attributes = {"reduction": d.pick(None, "sum", "none"), "ignore_index": d.pick(None, 0, -100)}
    return Node([*inputs, d.maybe(d.uniform_array(0.5, 2, classes))], attributes)


@draws("QuantizeLinear DequantizeLinear")
def quantize(d, op):
    shape, dtype = d.shape(1), d.pick("u1", "i1", "u2", "i2")
    axis, block = d.axis(len(shape)), d.pick(None, None, 2)
    grid = d.pick([], [1], [shape[axis]])
    if block:
        grid = list(shape)
        grid[axis] = -(-shape[axis] // block)
    x = d.array(shape) * d.pick(1, 100) if op == "QuantizeLinear" else d.bytes(dtype, *shape)
    scale = d.pick(d.scale(*grid), np.full(grid, 2, "f4"))
    return Node([x, scale, d.maybe(d.bytes(dtype, *grid))], {"axis": axis, "block_size": block})


@draws("DynamicQuantizeLinear")
def dynamic_quantize(d, op):
    x = d.array(d.shape(1))
    return Node([d.pick(x, abs(x), -abs(x), 0 * x)], outputs=3)


@draws("MatMulInteger QLinearMatMul")
def integer_matmul(d, op):
    rows, depth, columns = d.shape(3, 3)
    dtype, grid = d.pick("u1", "i1"), d.pick([], [1], [columns])
    # Without VNNI, ONNX Runtime saturates on weights of more than 7 bits.
    a, b = d.bytes(dtype, *d.shape(0, 1), rows, depth), d.bytes("i1", depth, columns) // 2
    zeros = d.bytes(dtype), d.bytes("i1", *grid) // 16
    if op == "MatMulInteger":
        return Node([a, b, d.maybe(zeros[0]), d.maybe(zeros[1])])
    result = [np.array(0.5, "f4"), d.bytes(dtype)]
    return Node([a, d.scale(), zeros[0], b, d.scale(*grid), zeros[1], *result], tolerance=1)
