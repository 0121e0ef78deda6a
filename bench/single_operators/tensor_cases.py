"""Arithmetic, reductions, indexing and resampling, in the shapes and types that models use."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import helper

from single_operators.nodes import Node, index, pixels, w, x

MAP = (1, 64, 64, 64)
IMAGE = (1, 3, 480, 640)
HALVING: dict[str, Any] = {"kernel_shape": [2, 2], "strides": [2, 2]}
FUNCTIONS = """Abs Neg Sign Ceil Floor Round Exp Erf Sin Cos Tan Atan Sinh Cosh Tanh Asinh Relu
LeakyRelu Elu Selu Celu ThresholdedRelu Shrink Sigmoid HardSigmoid HardSwish Mish Softplus Softsign
Gelu IsNaN IsInf"""
REDUCTIONS = """ReduceSum ReduceMean ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceSumSquare
ReduceLogSumExp"""


def functions() -> Iterator[Node]:
    for op in FUNCTIONS.split():
        yield Node(op, x(*MAP))
    for op in ("Log", "Sqrt", "Reciprocal", "Acosh"):
        yield Node(op, x(*MAP, low=1, high=100))
    for op in ("Asin", "Acos", "Atanh"):
        yield Node(op, x(*MAP, low=-0.99, high=0.99))
    for op in ("Exp", "Log", "Sqrt", "Tanh", "Sigmoid", "Sin", "Relu", "Floor", "Abs"):
        yield Node(op, x(*MAP, dtype="float64", low=0.1))
    for op in ("Sigmoid", "Relu", "Sqrt"):
        yield Node(op, x(*MAP, dtype="float16", low=0.1))
    yield Node("Sin", x(*MAP, high=1e5))
    yield Node("Not", x(*IMAGE, dtype="bool"))
    yield Node("Clip", x(*MAP), 0.0, 1.0)
    yield Node("Clip", index(*MAP, below=999), 5, 500)
    for exponent in (2.0, 3.0, 0.5, -0.5, -1.0, 0.3):
        yield Node("Pow", x(*MAP, low=0.1), exponent)
    yield Node("Pow", 10.0, x(*MAP))
    yield Node("Pow", x(*MAP, low=0.1), x(*MAP))
    for source, target in [
        ("uint8", "float32"),
        ("int16", "float32"),
        ("int32", "float32"),
        ("int64", "float32"),
        ("bool", "float32"),
        ("float16", "float32"),
        ("float64", "float32"),
        ("float32", "float16"),
        ("float32", "float64"),
        ("float32", "uint8"),
        ("float32", "int32"),
        ("float32", "int64"),
        ("float32", "bool"),
        ("int64", "int32"),
        ("int32", "int64"),
        ("int64", "bool"),
        ("bool", "int64"),
    ]:
        to = helper.np_dtype_to_tensor_dtype(np.dtype(target))
        yield Node("Cast", x(*IMAGE, dtype=source, low=0, high=200), to=to)


def arithmetic() -> Iterator[Node]:
    for left, right in [
        (MAP, MAP),
        (MAP, ()),
        (MAP, (64, 1, 1)),
        (MAP, (1, 1, 64, 64)),
        ((1, 480, 640, 3), (3,)),
        ((100000, 2), (100000, 1)),
        ((512, 1), (1, 512)),
        ((300, 1, 3), (1, 300, 3)),
        ((12, 128, 128), (1, 1, 128)),
    ]:
        for op in ("Add", "Div", "Max", "Greater"):
            yield Node(op, x(*left), x(*right, low=1))
    for dtype in ("float64", "float16", "int32", "int64", "uint8"):
        for op in ("Add", "Mul", "Div", "Min", "Less"):
            yield Node(op, x(*MAP, dtype=dtype, high=99), x(*MAP, dtype=dtype, low=1, high=9))
    for op in ("Div", "Mod", "Equal", "BitwiseAnd"):
        yield Node(op, index(*MAP, below=99999), 80)
    yield Node("Mod", x(*MAP), 1.0, fmod=1)
    yield Node("BitShift", pixels(*IMAGE), np.uint8(4), direction="RIGHT")
    yield Node("PRelu", x(*MAP), w(64, 1, 1))
    for op in ("Sum", "Mean"):
        yield Node(op, x(*MAP), x(*MAP), x(*MAP))
    for op in ("And", "Or", "Xor"):
        yield Node(op, x(*IMAGE, dtype="bool"), x(*IMAGE, dtype="bool"))
    yield Node("Where", x(*MAP, dtype="bool"), x(*MAP), x(*MAP))
    yield Node("Where", x(1, 1, 256, 256, dtype="bool"), x(1, 8, 256, 256), -1e9)
    yield Node("Where", x(*MAP, dtype="bool"), index(*MAP, below=9), 0)


def reductions() -> Iterator[Node]:
    for shape, axes in [
        ((512, 768), [1]),
        ((512, 768), [0]),
        ((100000, 3), [1]),
        ((100000, 3), [0]),
        (MAP, [1]),
        (MAP, [2, 3]),
        ((8, 32, 32, 32), [0, 2, 3]),
    ]:
        for op in REDUCTIONS.split():
            yield Node(op, x(*shape), axes)
        if len(axes) == 1:
            yield Node("ArgMax", x(*shape), axis=axes[0])
            yield Node("CumSum", x(*shape), axes[0])
    for dtype in ("float64", "int32", "int64"):
        for op in ("ReduceSum", "ReduceMax"):
            yield Node(op, x(512, 768, dtype=dtype), [1])
    yield Node("ReduceProd", x(20000, 16, low=0.5, high=1.5), [1])
    yield Node("ReduceLogSum", x(512, 768, low=0.1), [1])
    yield Node("ArgMax", x(4, 50257), axis=1)
    yield Node("ArgMin", x(1500, 1024), axis=1)
    yield Node("CumSum", index(64, 2048, below=2), 1)
    for scores, k in [((1, 50257), 50), ((1, 200000), 1000), ((1024, 1024), 20), ((8192, 8), 2)]:
        yield Node("TopK", x(*scores), [k], outputs=2)
    yield Node("TopK", x(1, 20000), [20000], outputs=2)
    yield Node("TopK", x(1, 80, 4096), [1], axis=1, outputs=2)


def moves() -> Iterator[Node]:
    for data, perm in [
        (x(*IMAGE), [0, 2, 3, 1]),
        (x(1, 480, 640, 3), [0, 3, 1, 2]),
        (pixels(1, 480, 640, 3), [0, 3, 1, 2]),
        (pixels(1, 64, 112, 112), [0, 2, 3, 1]),
        (x(*MAP), [0, 2, 3, 1]),
        (x(1, 512, 12, 64), [0, 2, 1, 3]),
        (x(1, 512, 12, 64), [0, 2, 3, 1]),
        (x(1, 8, 7, 8, 7, 96), [0, 1, 3, 2, 4, 5]),
        (x(1, 84, 8400), [0, 2, 1]),
        (x(1024, 1024), [1, 0]),
        (x(512, 512, dtype="float64"), [1, 0]),
        (x(512, 512, dtype="float16"), [1, 0]),
        (x(257, 500, 2), [1, 0, 2]),
    ]:
        yield Node("Transpose", data, perm=perm)
    yield Node("Concat", x(*MAP), x(*MAP), axis=1)
    yield Node("Concat", x(8, 1000, 64), x(8, 1, 64), axis=1)
    yield Node("Concat", x(100000, 1), x(100000, 1), axis=1)
    yield Node("Concat", x(25200, 2), x(25200, 2), x(25200, 81), axis=1)
    yield Node("Split", x(512, 2304), axis=1, num_outputs=3, outputs=3)
    yield Node("Split", x(100000, 4), axis=1, num_outputs=4, outputs=4)
    yield Node("Slice", x(*IMAGE), [0, 1], [480, 640], [2, 3], [2, 2])
    yield Node("Slice", x(*IMAGE), [-1], [-9999], [3], [-1])
    yield Node("Slice", x(1, 480, 640, 3), [-1], [-9], [3], [-1])
    yield Node("Slice", x(8, 512, 64), [32], [64], [2])
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield Node("Pad", x(*MAP), [0, 0, 1, 1] * 2, mode=mode)
        yield Node("Pad", x(1, 224, 224, 3), [0, 4, 4, 0] * 2, mode=mode)
    yield Node("Pad", x(1, 480000), [0, 200] * 2, mode="reflect")
    yield Node("Expand", x(1, 3, 1, 512, 64), [1, 3, 4, 512, 64])
    yield Node("Expand", x(100000, 1), [100000, 4])
    yield Node("Tile", x(1, 256, 1), [4, 1, 1024])
    yield Node("Tile", x(20000, 2), [1, 4])
    for mode in ("DCR", "CRD"):
        yield Node("DepthToSpace", x(*MAP), blocksize=2, mode=mode)
    yield Node("DepthToSpace", x(1, 48, 128, 128), blocksize=4, mode="CRD")
    yield Node("SpaceToDepth", x(*IMAGE), blocksize=2)
    yield Node("Trilu", x(4, 512, 512))
    yield Node("EyeLike", x(512, 512))
    yield Node("OneHot", index(4096, below=100), 100, [0.0, 1.0])
    yield Node("ReverseSequence", x(200, 16, 256), index(16, below=200))
    yield Node("Col2Im", x(1, 576, 1024), [32, 32], [3, 3], pads=[1] * 4)
    yield Node("Col2Im", x(1, 1024, 300), [1, 77568], [1, 1024], strides=[1, 256])
    yield Node("CenterCropPad", x(480, 640, 3), [448, 448], axes=[0, 1])
    places = index(1, 64, 32, 32, below=64 * 64 * 64)
    yield Node("MaxUnpool", x(1, 64, 32, 32, low=1, high=1), places, **HALVING)


def indexing() -> Iterator[Node]:
    yield Node("Gather", w(8000, 768), index(512, below=8000))
    yield Node("Gather", x(10000, 3), index(100000, below=10000))
    yield Node("Gather", x(65536), index(300000, below=65536))
    yield Node("Gather", x(64, 4096), index(4096, below=4096), axis=1)
    yield Node("Gather", x(100000, 4), 2, axis=1)
    yield Node("Gather", x(1, 480, 640, 3), [2, 1, 0], axis=3)
    yield Node("GatherElements", x(12, 128, 512), index(12, 128, 128, below=512), axis=2)
    yield Node("GatherElements", x(1, 8400, 80), index(1, 3000, 80, below=8400), axis=1)
    yield Node("GatherElements", x(100000, 4), index(100000, 1, below=4), axis=1)
    yield Node("GatherND", x(256, 256, 32), index(20000, 2, below=256))
    yield Node("GatherND", x(64, 64, 64), index(100000, 3, below=64))
    yield Node("GatherND", x(16, 512, 256), index(16, 200, 1, below=512), batch_dims=1)
    # Equal updates make the result independent of their order where indices repeat.
    places, ones = index(5000, 64, below=2000), x(5000, 64, low=1, high=1)
    for reduction in ("none", "add", "max"):
        yield Node("ScatterElements", x(2000, 64), places, ones, reduction=reduction)
        yield Node("ScatterND", x(2000, 64), index(5000, 1, below=2000), ones, reduction=reduction)
    yield Node("ScatterElements", x(5000, 128), index(5000, 64, below=128), ones, axis=1)
    yield Node("ScatterND", x(512, 512), index(100000, 2, below=512), x(100000, low=1, high=1))
    yield Node("NonZero", x(480, 640, dtype="bool"))
    yield Node("NonZero", x(480, 640, dtype="bool", low=-99, high=1))
    yield Node("Compress", x(25200, 85), x(25200, dtype="bool"), axis=0)
    yield Node("Compress", x(300000), x(300000, dtype="bool"))
    yield Node("Unique", index(20000, below=5000), outputs=4)


def resampling() -> Iterator[Node]:
    for mode in ("nearest", "linear", "cubic"):
        yield Node("Resize", x(*MAP), None, [1.0, 1.0, 2.0, 2.0], mode=mode)
        yield Node("Resize", x(*IMAGE), None, None, [1, 3, 224, 224], mode=mode)
        yield Node("Resize", x(1, 1, 128, 128), None, None, [1, 1, 720, 1280], mode=mode)
        yield Node("GridSample", x(*MAP), x(1, 64, 64, 2, low=-1, high=1), mode=mode)
    for mode in ("nearest", "linear"):
        yield Node("Resize", x(1, 64, 64, 64), None, [1.0, 2.0, 2.0, 1.0], mode=mode)
        yield Node("Resize", x(1, 480, 640, 3), None, None, [1, 224, 224, 3], mode=mode)
        yield Node("Resize", pixels(1, 480, 640, 3), None, None, [1, 240, 320, 3], mode=mode)
        yield Node("Resize", pixels(1, 3, 240, 320), None, [1.0, 1.0, 2.0, 2.0], mode=mode)
        yield Node("Resize", x(1, 256, 500), None, [1.0, 1.0, 4.0], mode=mode)
        yield Node("Resize", x(1, 9, 200), None, [1.0, 1.0, 300.0], mode=mode)
        yield Node("Resize", x(1, 16, 16, 16, 16), None, [1.0, 1.0, 2.0, 2.0, 2.0], mode=mode)
    yield Node("Resize", x(*IMAGE), None, None, [1, 3, 224, 224], mode="linear", antialias=1)
    for data, grid, padding in [
        ((1, 3, 256, 256), (1, 256, 256, 2), "border"),
        ((1, 3, 256, 256), (1, 256, 256, 2), "reflection"),
        ((8, 32, 40, 40), (8, 300, 4, 2), "zeros"),
        ((1024, 1, 32, 32), (1024, 9, 9, 2), "zeros"),
        ((1, 4, 32, 32, 32), (1, 32, 32, 32, 3), "zeros"),
    ]:
        yield Node("GridSample", x(*data), x(*grid, low=-1.1, high=1.1), padding_mode=padding)
    yield Node("AffineGrid", x(4, 2, 3), [4, 3, 256, 256])
    sizes: dict[str, Any] = {"output_height": 7, "output_width": 7, "sampling_ratio": 2}
    yield Node(
        "RoiAlign", x(1, 256, 50, 50), w(100, 4, low=0, high=50), index(100, below=1), **sizes
    )
    for boxes, classes, threshold in [(8400, 80, 0.99), (4000, 1, 0.0)]:
        scores = x(1, classes, boxes, low=0, high=1)
        yield Node("NonMaxSuppression", x(1, boxes, 4, high=640), scores, [300], [0.5], [threshold])


def signals() -> Iterator[Node]:
    yield Node("STFT", x(1, 48000, 1), 160, w(400, low=0, high=1))
    yield Node("STFT", x(1, 48000, 1), 256, w(1024, low=0, high=1))
    yield Node("DFT", x(300, 512, 1), None, 1, onesided=1)
    yield Node("DFT", x(64, 64, 64, 2), None, 1, inverse=1)
    yield Node("DFT", x(100, 400, 2), None, 1)


FAMILIES = (functions, arithmetic, reductions, moves, indexing, resampling, signals)
