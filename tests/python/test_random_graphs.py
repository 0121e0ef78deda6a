"""Seeded random graphs give the same results optimised as on reference kernels, as imported."""

import numpy as np
import pytest

import headrace
from support import assert_close, make_model, node

UNARY = ["Relu", "Sigmoid", "Tanh", "HardSwish", "Gelu", "Abs", "Neg", "LeakyRelu", "Identity"]


class RandomGraph:
    """Grows a graph of rank-4 values. Only the batch may be free, so it stays on axis 0."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.constants = [], {}
        self.sizes = (self.pick([1, 3, 8, 17, 20]), *self.rng.choice([1, 4, 7, 12], 2).tolist())
        self.values = {"a": self.sizes, "b": self.sizes}
        makers = [self.unary, self.binary, self.binary, self.conv, self.conv, self.batch_norm]
        makers += [self.pool, self.transpose, self.concat, self.slice, self.reshape, self.matmul]
        makers += [self.softmax, self.resize, self.swish, self.gate, self.pad, self.mean]
        makers += [self.heads, self.split, self.deconv, self.layer_norm, self.group_norm]
        makers += [self.attention, self.gated_residual, self.channels_last_layer]
        for _ in range(self.rng.integers(4, 25)):
            name = self.pick(list(self.values)[-4:])
            self.pick(makers)(name, self.values[name])
        names = list(self.values)[2:]
        self.outputs = list(dict.fromkeys([names[-1], self.pick(names), self.pick(names)]))

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def constant(self, value):
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def weights(self, *shape, scale=1.0):
        return self.constant((self.rng.standard_normal(shape) * scale).astype(np.float32))

    def add(self, op, inputs, sizes, **attributes):
        name = f"v{len(self.nodes)}"
        self.nodes.append(node(op, inputs, [name], **attributes))
        self.values[name] = tuple(sizes)
        return name

    def like(self, sizes):
        return self.pick([name for name, other in self.values.items() if other == sizes])

    def unary(self, x, sizes):
        self.add(self.pick(UNARY), [x], sizes)

    def swish(self, x, sizes):
        self.add("Mul", [x, self.add("Sigmoid", [x], sizes)], sizes)

    def binary(self, x, sizes):
        broadcast = [self.pick([1, size]) for size in sizes][self.rng.integers(4) :]
        other = self.pick([self.like(sizes), self.like(sizes), self.weights(*broadcast)])
        op = self.pick(["Add", "Add", "Sub", "Mul", "Max", "Sum"])
        self.add(op, [x, other][:: self.pick([1, -1])], sizes)

    def gate(self, x, sizes):
        pooled = self.add("GlobalAveragePool", [x], (sizes[0], 1, 1))
        gate = self.add("Sigmoid", [pooled], (sizes[0], 1, 1))
        self.conv(self.add("Mul", [x, gate], sizes), sizes)

    def conv(self, x, sizes):
        groups, side, stride = (
            self.pick([1, 1, sizes[0]]),
            self.pick([1, 1, 3]),
            self.pick([1, 1, 2]),
        )
        channels, fan_in = (
            self.pick([sizes[0], 16, 37]) if groups == 1 else groups,
            sizes[0] // groups,
        )
        w = self.weights(channels, fan_in, side, side, scale=1 / side / np.sqrt(fan_in))
        inputs = [x, w, self.weights(channels)][: self.pick([2, 3])]
        result = (channels, *((size - 1) // stride + 1 for size in sizes[1:]))
        self.add("Conv", inputs, result, group=groups, pads=[side // 2] * 4, strides=[stride] * 2)

    def batch_norm(self, x, sizes):
        variance = self.constant(self.rng.random(sizes[0], np.float32) + 0.5)
        self.add(
            "BatchNormalization", [x, *(self.weights(sizes[0]) for _ in range(3)), variance], sizes
        )

    def pool(self, x, sizes):
        self.add(
            self.pick(["MaxPool", "AveragePool"]), [x], sizes, kernel_shape=[3, 3], pads=[1] * 4
        )

    def resize(self, x, sizes):
        scales = self.constant(np.float32([1, 1, 2, 1]))
        mode = self.pick(["nearest", "linear"])
        self.add("Resize", [x, "", scales], (sizes[0], 2 * sizes[1], sizes[2]), mode=mode)

    def transpose(self, x, sizes):
        order = self.rng.permutation(3).tolist()
        self.add("Transpose", [x], [sizes[i] for i in order], perm=[0, *(i + 1 for i in order)])

    def concat(self, x, sizes):
        axis = int(self.rng.integers(3))
        result = [size * (1 + (i == axis)) for i, size in enumerate(sizes)]
        self.add("Concat", [x, self.like(sizes)], result, axis=axis + 1)

    def slice(self, x, sizes):
        axis, step = int(self.rng.integers(3)), self.pick([1, 1, 2])
        start = int(self.rng.integers(sizes[axis]))
        bounds = [self.constant(np.int64([v])) for v in (start, sizes[axis], axis + 1, step)]
        result = [len(range(start, n, step)) if i == axis else n for i, n in enumerate(sizes)]
        self.add("Slice", [x, *bounds], result)

    def reshape(self, x, sizes):
        result = [sizes[i] for i in self.rng.permutation(3)]
        self.add("Reshape", [x, self.constant(np.int64([0, *result]))], result)

    def matmul(self, x, sizes):
        columns = self.pick([5, 16, sizes[2]])
        w = self.weights(sizes[2], columns, scale=1 / np.sqrt(sizes[2]))
        self.add("MatMul", [x, w], (*sizes[:2], columns))

    def pad(self, x, sizes):
        pads = self.rng.integers(0, 2, (2, 3))
        amounts = self.constant(np.pad(pads, [(0, 0), (1, 0)]).ravel())
        result = (np.array(sizes) + pads.sum(0)).tolist()
        self.add("Pad", [x, amounts], result, mode=self.pick(["constant", "edge"]))

    def mean(self, x, sizes):
        axis = int(self.rng.integers(3))
        reduced = [1 if i == axis else size for i, size in enumerate(sizes)]
        mean = self.add("ReduceMean", [x, self.constant(np.int64([axis + 1]))], reduced)
        self.add("Mul", [self.like(sizes), mean], sizes)

    def softmax(self, x, sizes):
        self.add("Softmax", [x], sizes, axis=int(self.rng.integers(1, 4)))

    def heads(self, x, sizes):
        """Narrow convolutions of one value, each of which is read before the next is made."""
        parts, total = [], 0
        for _ in range(self.pick([2, 3, 11])):
            channels, side = self.pick([1, 1, 2, 10]), self.pick([1, 1, 3])
            w = self.weights(channels, sizes[0], side, side, scale=1 / side / np.sqrt(sizes[0]))
            result = (channels, *sizes[1:])
            head = self.add("Conv", [x, w, self.weights(channels)], result, pads=[side // 2] * 4)
            parts.append(self.add(self.pick(UNARY), [head], result))
            total += channels
        self.add("Concat", parts, (total, *sizes[1:]), axis=1)

    def split(self, x, sizes):
        axis = int(self.rng.integers(3))
        if sizes[axis] == 1:
            self.unary(x, sizes)
            return
        first = int(self.rng.integers(1, sizes[axis]))
        lengths = [first, sizes[axis] - first]
        names = [f"v{len(self.nodes)}_{i}" for i in range(2)]
        self.nodes.append(
            node("Split", [x, self.constant(np.int64(lengths))], names, axis=axis + 1)
        )
        for name, length in zip(names, lengths, strict=True):
            self.values[name] = tuple(length if i == axis else n for i, n in enumerate(sizes))

    def deconv(self, x, sizes):
        channels, side = self.pick([1, 6, 16]), self.pick([2, 4])
        w = self.weights(sizes[0], channels, side, 1, scale=1 / np.sqrt(sizes[0]))
        result = (channels, 2 * sizes[1], sizes[2])
        self.add("ConvTranspose", [x, w], result, strides=[2, 1], pads=[side // 2 - 1, 0] * 2)

    # A large epsilon keeps rows of nearly equal values from magnifying their rounding.
    def layer_norm(self, x, sizes):
        axis = int(self.rng.integers(3))
        operands = [x, self.weights(*sizes[axis:]), self.weights(*sizes[axis:])]
        self.add("LayerNormalization", operands, sizes, axis=axis + 1, epsilon=0.1)

    def group_norm(self, x, sizes):
        groups = self.pick([n for n in range(1, sizes[0] + 1) if sizes[0] % n == 0])
        operands = [x, self.weights(sizes[0]), self.weights(sizes[0])]
        self.add("GroupNormalization", operands, sizes, num_groups=groups, epsilon=0.1)

    def attention(self, x, sizes):
        heads, length, width = sizes
        square = (heads, length, length)
        keys = self.add("Tanh", [self.like(sizes)], sizes)
        keys = self.add("Transpose", [keys], (heads, width, length), perm=[0, 1, 3, 2])
        scores = self.add("MatMul", [x, keys], square)
        scores = self.add("Mul", [scores, self.constant(np.float32(1 / width))], square)
        shares = self.add("Softmax", [scores], square)
        self.add("MatMul", [shares, self.like(sizes)], sizes)

    def gated_residual(self, x, sizes):
        pooled = self.add("GlobalAveragePool", [x], (sizes[0], 1, 1))
        gate = self.add("HardSigmoid", [pooled], (sizes[0], 1, 1))
        self.add("Add", [x, self.add("Mul", [x, gate], sizes)], sizes)

    def channels_last_layer(self, x, sizes):
        """As in ConvNeXt."""
        last = (*sizes[1:], sizes[0])
        y = self.add("Transpose", [x], last, perm=[0, 2, 3, 1])
        y = self.add("MatMul", [y, self.weights(sizes[0], sizes[0], scale=sizes[0] ** -0.5)], last)
        y = self.add("Transpose", [y], sizes, perm=[0, 3, 1, 2])
        self.add("Add", [self.add("Mul", [y, self.weights(sizes[0], 1, 1)], sizes), x], sizes)


SETTINGS = [
    {},
    {"threads": 3, "check": True},
    {"kernels": "onednn", "layout": "nChw8c"},
    {"layout": "nChw16c", "fusion": False},
    {"kernels": "onednn", "plain_op": ["Conv", "Add"]},
]


@pytest.mark.parametrize("seed", range(150))
def test_optimised_equals_plain(seed):
    graph = RandomGraph(seed)
    declared = (
        np.float32,
        ["batch", *graph.sizes] if seed % 2 else ["batch", graph.sizes[0], "h", "w"],
    )
    source = make_model(graph.nodes, {"a": declared, "b": declared}, graph.outputs, graph.constants)
    plain = headrace.load(source, kernels="plain", passes=False, fusion=False)
    models = [
        headrace.load(source, **options) for options in (SETTINGS[0], graph.pick(SETTINGS[1:]))
    ]
    for batch in 2, 1:
        feeds = {
            name: graph.rng.standard_normal((batch, *graph.sizes), np.float32) for name in "ab"
        }
        expected = plain.run(feeds)
        for model in models:
            for name, actual in model.run(feeds).items():
                assert_close(actual, expected[name])
