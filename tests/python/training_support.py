"""Small networks to train, and judges of their gradients."""

import numpy as np
import onnx
from onnx import numpy_helper

import headrace
from support import make_model, node


class Net:
    """A graph in the making. `net.Gemm("x", net.weight(3, 4))` adds a node and names its output."""

    def __init__(self, **inputs):
        self.inputs = inputs
        self.nodes, self.constants = [], {}
        self.rng = np.random.default_rng(1)

    def constant(self, value, name=None):
        name = name or f"c{len(self.constants)}"
        self.constants[name] = np.asarray(value)
        return name

    def weight(self, *shape, name=None):
        values = self.rng.uniform(-0.7, 0.7, shape).astype(np.float32)
        return self.constant(values, name or f"w{len(self.constants)}")

    def __getattr__(self, op):
        def add(*inputs, outputs=1, **attributes):
            names = [f"v{len(self.nodes)}_{index}" for index in range(outputs)]
            inputs = [each if isinstance(each, str) else self.constant(each) for each in inputs]
            self.nodes.append(node(op, inputs, names, **attributes))
            return names[0] if outputs == 1 else names

        return add

    def dense(self, x, inputs, outputs, name):
        weights = self.weight(outputs, inputs, name=f"{name}.weight")
        return self.Gemm(x, weights, self.weight(outputs, name=f"{name}.bias"), transB=1)

    def batch_norm(self, x, channels, name, **attributes):
        vectors = [
            self.weight(channels, name=f"{name}.{part}") for part in ("scale", "bias", "mean")
        ]
        variance = self.constant(np.full(channels, 1.5, np.float32), f"{name}.variance")
        return self.BatchNormalization(x, *vectors, variance, **attributes)

    def model(self, dtype=np.float32, opset=21, **replaced):
        """With the last node's first output, and all floats in one type."""

        def typed(array):
            return array.astype(dtype) if array.dtype == np.float32 else array

        inputs = {name: (typed(np.empty(0, t)).dtype, s) for name, (t, s) in self.inputs.items()}
        constants = {
            name: value if name.startswith("f32") else typed(replaced.get(name, value))
            for name, value in self.constants.items()
        }
        return make_model(self.nodes, inputs, self.nodes[-1].output[:1], constants, opset)


def floats(*shape):
    return np.float32, shape


def mlp(classes=3):
    net = Net(x=floats("n", 4))
    net.dense(net.Tanh(net.dense("x", 4, 5, "hidden")), 5, classes, "head")
    return net


def cnn():
    """Exported at batch 1, with batch norm, dropout and a final softmax."""
    net = Net(x=floats(1, 2, 6, 6))
    y = net.Conv("x", net.weight(4, 2, 3, 3, name="conv.weight"), pads=[1] * 4)
    y = net.MaxPool(net.Relu(net.batch_norm(y, 4, "norm")), kernel_shape=[2, 2], strides=[2, 2])
    y = net.Dropout(net.Reshape(y, [1, -1]), np.float32(0.25))
    net.Softmax(net.dense(y, 36, 3, "head"))
    return net


def bag_of_words():
    net = Net(ids=(np.int64, ("n", 3)))
    rows = net.Gather(net.weight(40, 4, name="table"), "ids")
    net.dense(net.ReduceMean(rows, [1], keepdims=0), 4, 3, "head")
    return net


def draw_batch(net, rng, size=6):
    """The one input of a network, and labels among three classes."""
    ((dtype, shape),) = net.inputs.values()
    shape = (size, *shape[1:])
    x = rng.integers(-8, 20, shape) if dtype == np.int64 else rng.normal(size=shape)
    return x.astype(dtype), rng.integers(0, 3, size)


def run_exactly(net, x, **replaced):
    model = headrace.load(net.model(np.float64, **replaced), kernels="plain", passes=False)
    feeds = {next(iter(net.inputs)): x.astype(np.float64) if x.dtype == np.float32 else x}
    return next(iter(model.run(feeds).values()))


def cross_entropy(scores, labels, axis=-1, smoothing=0):
    scores = np.moveaxis(scores, axis, -1)[labels != -100]
    logs = scores - np.log(np.exp(scores).sum(-1, keepdims=True))
    picked = logs[np.arange(len(logs)), labels[labels != -100]]
    return -((1 - smoothing) * picked + smoothing * logs.mean(-1)).mean()


def assert_follows_differences(net, x, labels, loss_of_output, judge=None, **options):
    """Holds the loss and each gradient, along a random direction, to central differences in f64."""
    judge = judge or net
    trainer = headrace.Trainer(net.model(), check=True, **options)
    loss = trainer.step(x, labels).loss
    np.testing.assert_allclose(loss, loss_of_output(run_exactly(judge, x)), rtol=1e-4)
    gradients = trainer.gradients()
    for name, gradient in gradients.items():
        nudge = 1e-6 * net.rng.normal(size=gradient.shape)
        above, below = (
            loss_of_output(run_exactly(judge, x, **{name: net.constants[name] + sign * nudge}))
            for sign in (1, -1)
        )
        error = abs((gradient * nudge).sum() - (above - below) / 2)
        assert error <= 1e-4 * np.abs(gradient * nudge).sum() + 1e-13, name
    return gradients


def check_with_mse(net, rng, size=3, **options):
    x, _ = draw_batch(net, rng, size)
    labels = rng.normal(size=run_exactly(net, x).shape).astype(np.float32)
    return assert_follows_differences(
        net, x, labels, lambda y: ((y - labels) ** 2).mean(), loss="mse", **options
    )


def trained_names(trainer):
    return {each["name"] for each in trainer.info["parameters"] if each["trained"]}


def expected_update(options, number, value, gradient, moments):
    """PyTorch's formulas, on dense gradients in f64."""
    method, rate = options["optimizer"], options["lr"]
    decay = options.get("weight_decay", 0.01 if method == "adamw" else 0)
    if method == "adamw":
        value = value * (1 - rate * decay)
    else:
        gradient = gradient + decay * value
    if method == "sgd":
        moments[0] = options.get("momentum", 0.9) * moments[0] + gradient
        return value - rate * moments[0]
    moments[0] = 0.9 * moments[0] + 0.1 * gradient
    moments[1] = 0.999 * moments[1] + 0.001 * gradient**2
    deviation = np.sqrt(moments[1] / (1 - 0.999**number)) + 1e-8
    return value - rate * moments[0] / (1 - 0.9**number) / deviation


def assert_same_arrays(actual, expected, tolerance=0):
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(
            actual[name], value, rtol=tolerance, atol=tolerance, err_msg=name
        )


def stored_in(path):
    return {each.name: numpy_helper.to_array(each) for each in onnx.load(path).graph.initializer}
