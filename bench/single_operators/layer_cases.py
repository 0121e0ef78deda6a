"""Layers, in the shapes that audio, vision, text and scientific models give them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from single_operators.nodes import Node, index, pixels, w, x

Shape = tuple[int, ...]


def conv(
    shape: Shape, outputs: int, kernel: Shape, stride: int = 1, dilation: int = 1, group: int = 1
) -> Node:
    window: dict[str, Any] = {"pads": [dilation * (k // 2) for k in kernel] * 2}
    if stride > 1:
        window["strides"] = [stride] * len(kernel)
    if dilation > 1:
        window["dilations"] = [dilation] * len(kernel)
    if group > 1:
        window["group"] = group
    return Node("Conv", x(*shape), w(outputs, shape[1] // group, *kernel), w(outputs), **window)


def convolutions() -> Iterator[Node]:
    yield conv((1, 1, 48000), 1, (475,), stride=3)
    yield conv((1, 1, 16000), 512, (10,), stride=5)
    yield conv((1, 1, 16000), 258, (256,), stride=128)
    yield conv((1, 1, 16000), 40, (251,))
    yield conv((1, 32, 32000), 1, (7,))
    yield conv((1, 80, 3000), 384, (3,))
    yield conv((1, 64, 8000), 64, (11,), dilation=5)
    yield conv((1, 256, 100), 256, (3,))
    yield conv((1, 256, 500), 256, (31,), group=256)
    yield conv((1, 512, 2000), 512, (3,), dilation=64, group=512)
    yield conv((1, 768, 100), 768, (128,), group=16)
    yield conv((1, 192, 300), 384, (1,))
    yield conv((32, 12, 1000), 16, (7,))
    yield conv((1, 3, 224, 224), 64, (7, 7), stride=2)
    yield conv((1, 3, 256, 256), 3, (3, 3))
    yield conv((1, 3, 256, 256), 3, (11, 11), group=3)
    yield conv((1, 3, 256, 256), 32, (9, 9))
    yield conv((1, 1, 224, 224), 64, (5, 5))
    yield conv((64, 1, 28, 28), 8, (5, 5))
    yield conv((1, 4, 256, 256), 4, (3, 3))
    yield conv((1, 8, 128, 128), 8, (3, 3))
    yield conv((1, 32, 224, 224), 3, (9, 9))
    yield conv((1, 64, 128, 128), 1, (1, 1))
    yield conv((1, 64, 128, 128), 3, (3, 3))
    yield conv((1, 256, 20, 20), 2, (3, 3))
    yield conv((1, 2, 56, 56), 1, (7, 7))
    yield conv((1, 32, 128, 128), 9, (3, 3))
    yield conv((1, 64, 56, 56), 64, (3, 3))
    yield conv((1, 64, 56, 56), 256, (1, 1))
    yield conv((1, 512, 7, 7), 512, (3, 3))
    yield conv((1, 128, 17, 17), 128, (1, 7))
    yield conv((1, 128, 17, 17), 128, (7, 1))
    yield conv((1, 256, 33, 33), 256, (3, 3), dilation=12)
    yield conv((1, 128, 56, 56), 128, (3, 3), group=32)
    yield conv((1, 96, 28, 28), 96, (3, 3), group=12)
    yield conv((1, 240, 28, 28), 240, (1, 1), group=3)
    yield conv((1, 96, 56, 56), 96, (7, 7), group=96)
    yield conv((1, 128, 28, 28), 128, (31, 31), group=128)
    yield conv((1, 144, 56, 56), 144, (3, 3), stride=2, group=144)
    yield conv((1, 32, 64, 64), 64, (3, 3), group=32)
    yield conv((1, 1, 48, 48, 48), 16, (3, 3, 3))
    yield conv((1, 16, 32, 32, 32), 16, (3, 3, 3))
    yield conv((1, 64, 8, 28, 28), 64, (3, 1, 1))
    yield conv((1, 64, 8, 28, 28), 64, (3, 3, 3), group=64)
    yield conv((1, 16, 32, 32, 32), 2, (1, 1, 1))
    yield conv((1, 3, 8, 112, 112), 64, (3, 7, 7), stride=2)
    yield Node("Conv", x(1, 3, 224, 224), w(384, 3, 16, 16), strides=[16, 16])
    yield Node("Conv", x(1, 256, 26, 26), x(256, 1, 4, 4), group=256)
    weights = w(64, 64, 3, 3, dtype="float16")
    yield Node("Conv", x(1, 64, 28, 28, dtype="float16"), weights, pads=[1] * 4)
    yield Node("DeformConv", x(1, 64, 32, 32), w(64, 64, 3, 3), x(1, 18, 32, 32), pads=[1, 1, 1, 1])


def transposed_convolutions() -> Iterator[Node]:
    for shape, outputs, kernel, stride, group in [
        ((1, 514, 300), 1, 512, 128, 1),
        ((1, 22, 12000), 1, 20, 5, 1),
        ((1, 256, 2000), 1, 16, 8, 1),
        ((1, 4, 8000), 1, 63, 4, 1),
        ((1, 256, 200), 128, 16, 8, 1),
        ((1, 512, 200), 512, 3, 2, 512),
        ((1, 64, 64, 64), 3, 4, 2, 1),
        ((1, 56, 64, 64), 1, 9, 3, 1),
        ((1, 24, 160, 160), 1, 2, 2, 1),
        ((1, 16, 128, 128), 3, 3, 1, 1),
        ((1, 128, 32, 32), 64, 2, 2, 1),
        ((1, 256, 16, 12), 256, 4, 2, 1),
        ((1, 128, 28, 28), 64, 3, 2, 1),
        ((1, 100, 1, 1), 512, 4, 1, 1),
        ((1, 21, 16, 16), 21, 16, 8, 1),
        ((1, 64, 64, 64), 64, 4, 2, 64),
        ((1, 32, 16, 16, 16), 16, 2, 2, 1),
        ((1, 32, 8, 16, 16), 16, 4, 2, 1),
    ]:
        axes = len(shape) - 2
        yield Node(
            "ConvTranspose",
            x(*shape),
            w(shape[1], outputs // group, *[kernel] * axes),
            strides=[stride] * axes,
            pads=[(kernel - stride) // 2 * (shape[-1] > 1)] * (2 * axes),
            group=group,
        )


def pools() -> Iterator[Node]:
    for shape, kernel, stride in [
        ((1, 1, 480, 640), 9, 1),
        ((1, 1, 512, 512), 3, 1),
        ((1, 3, 512, 512), 2, 2),
        ((1, 64, 112, 112), 3, 2),
        ((1, 64, 112, 112), 2, 2),
        ((1, 80, 128, 128), 3, 1),
        ((1, 256, 20, 20), 5, 1),
        ((1, 256, 20, 20), 13, 1),
        ((1, 512, 32, 32), 8, 8),
        ((1, 64, 16000), 4, 4),
        ((32, 7, 512), 25, 1),
        ((1, 32, 32, 32, 32), 2, 2),
        ((1, 64, 8, 28, 28), 3, 1),
    ]:
        axes = len(shape) - 2
        window: dict[str, Any] = {
            "kernel_shape": [kernel] * axes,
            "strides": [stride] * axes,
            "pads": [(kernel - 1) // 2 * (kernel > stride)] * (2 * axes),
        }
        yield Node("MaxPool", x(*shape), **window)
        yield Node("AveragePool", x(*shape), **window)
    halving: dict[str, Any] = {"kernel_shape": [2, 2], "strides": [2, 2]}
    yield Node("MaxPool", x(1, 64, 112, 112), outputs=2, **halving)
    yield Node("MaxPool", pixels(1, 64, 112, 112), **halving)
    yield Node("LpPool", x(1, 64, 56, 56), **halving)
    for op in ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"):
        yield Node(op, x(1, 2048, 7, 7))
        yield Node(op, x(1, 64, 112, 112))


def matrix_multiplications() -> Iterator[Node]:
    for rows, depth, columns in [
        (1, 768, 3072),
        (4, 1024, 1024),
        (128, 768, 768),
        (4096, 64, 64),
        (50000, 3, 3),
        (10000, 2, 64),
        (10000, 128, 1),
        (3000, 201, 80),
    ]:
        yield Node("MatMul", x(rows, depth), w(depth, columns))
    for left, right in [
        ((12, 128, 64), (12, 64, 128)),
        ((12, 1, 64), (12, 64, 1500)),
        ((12, 1, 1500), (12, 1500, 64)),
        ((192, 49, 32), (192, 32, 49)),
        ((20000, 3, 3), (20000, 3, 3)),
        ((20000, 4, 4), (20000, 4, 1)),
        ((4096, 8, 8), (4096, 8, 8)),
        ((4096, 1, 64), (4096, 64, 1)),
        ((256, 64, 1), (256, 1, 64)),
        ((2048, 2048), (2048,)),
        ((2048,), (2048, 2048)),
        ((512, 512), (512, 512)),
    ]:
        yield Node("MatMul", x(*left), x(*right))
    yield Node("MatMul", w(80, 201), x(4, 201, 1000))
    for dtype in ("float64", "float16", "int32", "int64"):
        yield Node("MatMul", x(256, 256, dtype=dtype), x(256, 256, dtype=dtype))
    yield Node("MatMul", x(1, 1024, dtype="float64"), w(1024, 1024, dtype="float64"))
    yield Node("MatMul", x(5000, 20, dtype="float64"), w(20, 3, dtype="float64"))
    yield Node("Gemm", x(1, 2048), w(1000, 2048), w(1000), transB=1)
    yield Node("Gemm", x(256, 512), x(256, 512), transB=1, alpha=-2.0)
    yield Node("Gemm", x(512, 256), x(512, 256), x(256, 256), transA=1, beta=0.5)
    doubles = x(512, 256, dtype="float64"), w(128, 256, dtype="float64"), w(128, dtype="float64")
    yield Node("Gemm", *doubles, transB=1)
    einsums: list[tuple[str, list[Shape]]] = [
        ("bhqd,bhkd->bhqk", [(1, 8, 128, 64), (1, 8, 128, 64)]),
        ("bqc,bchw->bqhw", [(1, 100, 64), (1, 64, 64, 64)]),
        ("nctv,vw->nctw", [(1, 64, 100, 25), (25, 25)]),
        ("bi,bi->b", [(4096, 128), (4096, 128)]),
        ("i,j->ij", [(1024,), (256,)]),
        ("bixy,ioxy->boxy", [(4, 32, 12, 12), (32, 32, 12, 12)]),
    ]
    for equation, shapes in einsums:
        yield Node("Einsum", *(x(*shape) for shape in shapes), equation=equation)
    yield Node("Det", x(10000, 3, 3))
    yield Node("Det", x(16, 64, 64, low=-0.3, high=0.3))


def normalizations() -> Iterator[Node]:
    for shape in [(128, 768), (3136, 96), (20000, 8), (4, 65536)]:
        yield Node("LayerNormalization", x(*shape), w(shape[-1]), w(shape[-1]))
        yield Node("RMSNormalization", x(*shape), w(shape[-1]))
    for image in [(1, 64, 128, 128), (1, 256, 2000), (1, 3, 256, 256), (1, 16, 32, 32, 32)]:
        channels = w(image[1])
        variance = w(image[1], low=0.5, high=2)
        yield Node("InstanceNormalization", x(*image), channels, channels)
        yield Node("BatchNormalization", x(*image), channels, channels, channels, variance)
    yield Node("GroupNormalization", x(1, 320, 32, 32), w(320), w(320), num_groups=32)
    yield Node("GroupNormalization", x(1, 256, 2000), w(256), w(256), num_groups=1)
    yield Node("LRN", x(1, 96, 55, 55), size=5)
    yield Node("LpNormalization", x(1000, 384))
    yield Node("LpNormalization", x(1, 256, 60, 80), axis=1)
    yield Node("MeanVarianceNormalization", x(4, 32, 56, 56))
    for scores, axis in [
        ((12, 128, 128), -1),
        ((4, 50257), -1),
        ((50000, 2), -1),
        ((8732, 21), -1),
        ((1, 21, 128, 128), 1),
        ((1, 2, 256, 256), 1),
        ((1, 16, 4, 8400), 1),
    ]:
        yield Node("Softmax", x(*scores), axis=axis)
        yield Node("LogSoftmax", x(*scores), axis=axis)
    yield Node("Softmax", x(1000, 100, dtype="float64"))
    yield Node("Hardmax", x(1000, 500))
    yield Node("SoftmaxCrossEntropyLoss", x(256, 1000), index(256, below=1000))


def sequences() -> Iterator[Node]:
    for op, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
        for steps, batch, size in [(100, 1, 128), (100, 16, 128), (1, 1, 512), (500, 1, 16)]:
            matrix = w(1, gates * size, size)
            yield Node(op, x(steps, batch, size), matrix, matrix, hidden_size=size)
        both = w(2, gates * 256, 256)
        yield Node(op, x(40, 1, 256), both, both, hidden_size=256, direction="bidirectional")
    for queries, keys, causal in [(128, 128, 0), (512, 512, 1), (1, 1500, 0), (1500, 77, 0)]:
        past = x(1, 8, keys, 64)
        yield Node("Attention", x(1, 8, queries, 64), past, past, is_causal=causal)
    angles = w(512, 32)
    yield Node("RotaryEmbedding", x(1, 8, 512, 64), angles, angles, index(1, 512, below=512))


def quantized() -> Iterator[Node]:
    zero, signed_zero = np.uint8(128), np.int8(0)
    yield Node("QuantizeLinear", x(1, 64, 112, 112), 0.03, zero)
    yield Node("QuantizeLinear", x(1, 64, 112, 112), w(64, low=0.02, high=0.04))
    yield Node("QuantizeLinear", x(512, 768), 0.001, np.int16(0))
    yield Node("DequantizeLinear", pixels(1, 64, 112, 112), 0.03, zero)
    yield Node("DequantizeLinear", pixels(1, 64, 112, 112), w(64, low=0.02, high=0.04))
    yield Node("DequantizeLinear", x(512, 768, dtype="int32", high=9999), 0.03)
    yield Node("DynamicQuantizeLinear", x(512, 768), outputs=3)
    for rows in (1, 128):
        matrix = w(768, 768, dtype="int8", low=-64, high=64)
        yield Node("MatMulInteger", pixels(rows, 768), matrix, zero)
    yield Node("MatMulInteger", pixels(12, 128, 64), pixels(12, 64, 128), zero, zero)
    scales = 2.0**-5, 2.0**-7, 2.0**-1
    left, right = (pixels(128, 768), scales[0], zero), (matrix, scales[1], signed_zero)
    yield Node("QLinearMatMul", *left, *right, scales[2], zero)
    for inputs, group in ((64, 1), (1, 64)):
        image, taps = pixels(1, 64, 56, 56), w(64, inputs, 3, 3, dtype="int8", low=-64, high=64)
        left, right = (image, scales[0], zero), (taps, scales[1], signed_zero)
        yield Node("QLinearConv", *left, *right, scales[2], zero, pads=[1] * 4, group=group)
    yield Node("ConvInteger", image, w(64, 64, 3, 3, dtype="uint8", high=256), zero, zero)


FAMILIES = (
    convolutions,
    transposed_convolutions,
    pools,
    matrix_multiplications,
    normalizations,
    sequences,
    quantized,
)
