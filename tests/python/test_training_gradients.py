"""The trainer's losses and gradients, against NumPy and finite differences."""

import numpy as np
import pytest

import headrace
from paddle_support import CASES, array_of, recorded
from training_support import (
    Net,
    assert_follows_differences,
    bag_of_words,
    check_with_mse,
    cross_entropy,
    draw_batch,
    floats,
    mlp,
)


@pytest.mark.parametrize("ending", ["", "Softmax", "LogSoftmax", "Softmax Log", "Softmax Flatten"])
def test_cross_entropy_applies_one_softmax(rng, ending):
    net = mlp()
    for op in ending.split():
        getattr(net, op)(net.nodes[-1].output[0])
    x, labels = draw_batch(net, rng)
    labels[2] = -100
    assert_follows_differences(
        net,
        x,
        labels,
        lambda y: cross_entropy(y, labels, smoothing=0.1),
        mlp(),
        label_smoothing=0.1,
    )


def test_a_softmax_that_is_spelled_out_is_not_applied_twice(rng):
    net = mlp()
    scores = net.nodes[-1].output[0]
    weights = net.Exp(net.Sub(scores, net.ReduceMax(scores, [1])))
    net.Div(weights, net.ReduceSum(weights, [1]))
    x, labels = draw_batch(net, rng)
    assert_follows_differences(net, x, labels, lambda y: cross_entropy(y, labels), mlp())


@pytest.mark.parametrize("has_sigmoid", [False, True])
def test_binary_cross_entropy(rng, has_sigmoid):
    net = mlp(classes=1)
    if has_sigmoid:
        net.Sigmoid(net.nodes[-1].output[0])
    x, labels = draw_batch(net, rng)[0], rng.uniform(size=(6, 1)).astype(np.float32)

    def loss(y):
        return (np.logaddexp(0, y) - y * labels).mean()

    assert_follows_differences(net, x, labels, loss, mlp(classes=1), loss="binary_cross_entropy")


def test_binary_cross_entropy_takes_a_softmax_as_probabilities(rng):
    net = mlp()
    net.Softmax(net.nodes[-1].output[0])
    x, labels = draw_batch(net, rng)[0], rng.uniform(size=(6, 3)).astype(np.float32)

    def loss(p):
        return -(labels * np.log(p) + (1 - labels) * np.log(1 - p)).mean()

    assert_follows_differences(net, x, labels, loss, loss="binary_cross_entropy")


def test_the_classes_follow_a_softmax_through_a_transpose(rng):
    net = Net(x=floats("n", 4, 2))
    net.Transpose(net.Softmax(net.MatMul("x", net.weight(2, 5)), axis=1), perm=[0, 2, 1])
    x, labels = draw_batch(net, rng)[0], rng.integers(0, 4, (6, 5))
    assert_follows_differences(net, x, labels, lambda p: cross_entropy(np.log(p), labels))


def test_a_softmax_with_a_guard_against_nan(rng):
    net = Net(x=floats("n", 4))
    shares = net.Softmax(net.dense("x", 4, 5, "scores"))
    net.dense(net.Where(net.IsNaN(shares), np.float32(0), shares), 5, 3, "head")
    check_with_mse(net, rng)


def test_a_scalar_output_is_a_loss(rng):
    net = mlp()
    net.ReduceSumSquare(net.nodes[-1].output[0], keepdims=0)
    assert_follows_differences(net, draw_batch(net, rng)[0], None, float, loss="output")


@pytest.mark.parametrize("channels_last", [False, True])
def test_labels_per_pixel(rng, channels_last):
    net = Net(x=floats("n", 2, 4, 5))
    y = net.Conv("x", net.weight(3, 2, 1, 1), net.weight(3))
    if channels_last:
        net.Transpose(y, perm=[0, 2, 3, 1])
    x, labels = draw_batch(net, rng)[0], rng.integers(0, 3, (6, 4, 5))
    axis = -1 if channels_last else 1
    assert_follows_differences(net, x, labels, lambda y: cross_entropy(y, labels, axis))


def test_an_encoder_with_labels_per_token(rng):
    net = Net(ids=(np.int64, ("n", 5)))
    x = net.Add(net.Gather(net.weight(30, 8), "ids"), net.weight(1, 5, 8))
    centred = net.Sub(x, net.ReduceMean(x, [-1]))
    variance = net.Add(net.ReduceMean(net.Mul(centred, centred), [-1]), np.float32(1e-5))
    x = net.Add(net.Mul(net.Div(centred, net.Sqrt(variance)), net.weight(8)), net.weight(8))
    scores = net.Einsum(net.MatMul(x, net.weight(8, 8)), x, equation="nqd,nkd->nqk")
    mask = np.triu(np.full((5, 5), -1e4, np.float32), 1)
    x = net.MatMul(net.Softmax(net.Add(net.Mul(scores, np.float32([0.35])), mask)), x)
    ramp = net.Add(net.Erf(net.Div(x, np.float32(2**0.5))), np.float32(1))
    net.Add(net.MatMul(net.Mul(net.Mul(x, ramp), np.float32(0.5)), net.weight(8, 3)), net.weight(3))
    ids, labels = draw_batch(net, rng)[0], rng.integers(0, 3, (6, 5))
    gradients = assert_follows_differences(net, ids, labels, lambda y: cross_entropy(y, labels))
    assert gradients.keys() == {name for name in net.constants if name.startswith("w")}
    trainer = headrace.Trainer(net.model())
    trainer.step(ids, labels)
    ops = {each["op"] for step in trainer.info["plan"]["steps"] for each in step["nodes"]}
    assert {"Gelu", "LayerNormalizationGrad", "EmbeddingGrad"} <= ops


@pytest.mark.parametrize("mode", ["train", "frozen"])
@pytest.mark.parametrize("kernels", ["all", "onednn", "plain"])
def test_batch_norm(rng, mode, kernels):
    def make(**attributes):
        net = Net(x=floats("n", 3, 4, 4))
        y = net.batch_norm(net.Conv("x", net.weight(8, 3, 3, 3)), 8, "norm", **attributes)
        net.dense(net.Flatten(net.Relu(y[0] if attributes else y)), 32, 3, "head")
        return net

    judge = make(training_mode=1, outputs=3) if mode == "train" else make()
    x, labels = draw_batch(judge, rng)
    assert_follows_differences(
        make(),
        x,
        labels,
        lambda y: cross_entropy(y, labels),
        judge,
        batch_norm=mode,
        kernels=kernels,
    )


def test_an_embedding_has_sparse_gradients(rng):
    net = bag_of_words()
    ids, labels = draw_batch(net, rng)
    assert_follows_differences(net, ids, labels, lambda y: cross_entropy(y, labels))
    trainer = headrace.Trainer(net.model())
    trainer.step(ids[::-1] + 9, labels)
    trainer.step(ids, labels)
    assert list(trainer.gradients(sparse=True)["table"].items[0].numpy()) == sorted(
        set(ids.ravel() % 40)
    )


RESIZES = [
    {"mode": "nearest"},
    {"mode": "linear"},
    {"mode": "linear", "coordinate_transformation_mode": "align_corners"},
    {"mode": "cubic", "antialias": 1},
    {"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize"},
]


@pytest.mark.parametrize("attributes", RESIZES, ids=str)
def test_resize(rng, attributes):
    net = Net(x=floats("n", 2, 4, 6))
    region = np.float32([0, 0, 0.1, -0.4, 1, 1, 0.8, 0.9])
    scales = net.constant(np.float32([1, 1, 2.25, 0.5]), "f32 scales")
    net.Resize(net.Conv("x", net.weight(3, 2, 1, 1)), region, scales, **attributes)
    assert len(check_with_mse(net, rng)) == 1


@pytest.mark.parametrize("size", [3, 4])
def test_local_response_norm(rng, size):
    net = Net(x=floats("n", 2, 3, 3))
    net.LRN(net.Conv("x", net.weight(6, 2, 1, 1)), size=size, alpha=0.8, beta=0.6, bias=1.5)
    check_with_mse(net, rng)


@pytest.mark.parametrize("reduction", ["none", "add"])
def test_scatters(rng, reduction):
    net = Net(x=floats(3, 4))
    table, rows = net.dense("x", 4, 2, "a"), net.dense("x", 4, 2, "b")
    y = net.ScatterND(table, [[2], [0]], net.Slice(rows, [0], [2]), reduction=reduction)
    net.ScatterElements(y, [[1], [0], [1]], net.dense("x", 4, 1, "c"), axis=1, reduction=reduction)
    assert len(check_with_mse(net, rng)) == 6


CELLS = [
    ("RNN", {"activations": ["Softsign", "Softplus"]}),
    ("RNN", {"activations": ["Elu", "LeakyRelu"], "activation_alpha": [0.7, 0.2]}),
    ("GRU", {}),
    ("GRU", {"linear_before_reset": 1}),
    ("LSTM", {}),
    ("LSTM", {"input_forget": 1}),
]


@pytest.mark.parametrize("layout", [0, 1])
@pytest.mark.parametrize(("cell", "attributes"), CELLS, ids=str)
def test_recurrent_layers(rng, cell, attributes, layout):
    net = Net(x=floats("n", 3, 4))
    width = 5 * {"RNN": 1, "GRU": 3, "LSTM": 4}[cell]
    inputs = [net.MatMul("x", net.weight(4, 2)), net.weight(2, width, 2), net.weight(2, width, 5)]
    inputs += [net.weight(2, 2 * width), np.int32([3, 0, 2])]
    for _ in range(2 if cell == "LSTM" else 1):
        state = net.Reshape(net.MatMul(net.Flatten("x"), net.weight(12, 10)), [3, 2, 5])
        inputs.append(state if layout else net.Transpose(state, perm=[1, 0, 2]))
    inputs += [net.weight(2, 15)] if cell == "LSTM" else []
    attributes = attributes | {"hidden_size": 5, "direction": "bidirectional", "layout": layout}
    outputs = getattr(net, cell)(*inputs, outputs=3 if cell == "LSTM" else 2, **attributes)
    net.Concat(*(net.Reshape(each, [-1]) for each in outputs), axis=0)
    assert len(check_with_mse(net, rng)) == (7 if cell == "LSTM" else 5)


@pytest.mark.parametrize(
    "case",
    [
        "paddle1-gru",
        "paddle1-lstm",
        "paddle1-stacked_lstm",
        "paddle1-text_convolution",
        "paddle3-lstm",
    ],
)
def test_sequence_models_descend_as_their_gradients_predict(rng, case):
    feeds = recorded(case, "in")
    shape = array_of(next(iter(recorded(case, "out").values()))).shape
    labels = rng.normal(size=shape).astype(np.float32)
    rate = 0.02
    trainer = headrace.Trainer(CASES / case, loss="mse", optimizer="sgd", lr=rate, dropout=False)
    before = trainer.step(feeds, labels)
    fall = before.loss - trainer.evaluate(feeds, labels).loss
    assert fall == pytest.approx(rate * before.gradient_norm**2, rel=0.05)
    assert all(np.any(gradient) for gradient in trainer.gradients().values())


def test_an_operator_without_a_rule_is_named():
    net = Net(x=floats("n", 4))
    net.dense(net.CumProd(net.dense("x", 4, 5, "hidden"), np.int64(1)), 5, 3, "head")
    model = net.model(opset=26)
    with pytest.raises(headrace.Error, match=r"CumProd.*no gradient"):
        headrace.Trainer(model)
    headrace.Trainer(model, freeze="hidden.*")
