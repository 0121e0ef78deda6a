"""The losses beyond plain classification, each held to NumPy and finite differences."""

import itertools

import numpy as np
import pytest

import headrace
from support import assert_close, make_model
from training_support import (
    Net,
    assert_follows_differences,
    assert_same_arrays,
    cnn,
    cross_entropy,
    draw_batch,
    floats,
    mlp,
    run_exactly,
)

WEIGHTS = np.array([1, 4, 0.5])


def log_softmax(scores):
    return scores - np.log(np.exp(scores).sum(-1, keepdims=True))


def per_token(classes=3):
    net = Net(x=floats("n", "t", 4))
    net.MatMul("x", net.weight(4, classes, name="w"))
    return net


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("loss", ["cross_entropy", "soft_cross_entropy"])
def test_soft_labels(rng, loss, weights):
    x, labels = draw_batch(mlp(), rng)[0], rng.dirichlet([1, 1, 1], 6).astype("f4")
    targets = (0.9 * labels + 0.1 / 3) * (1 if weights is None else weights)
    options = {"loss": loss, "class_weights": weights, "label_smoothing": 0.1}
    assert_follows_differences(
        mlp(), x, labels, lambda y: -(targets * log_softmax(y)).sum(1).mean(), **options
    )


def test_class_weights(rng):
    x, labels = draw_batch(mlp(), rng)[0], np.array([0, 1, 2, 1, -100, 0])
    rows = np.flatnonzero(labels >= 0)
    weights = WEIGHTS[labels[rows]]

    def loss(y):
        return -(weights * log_softmax(y)[rows, labels[rows]]).sum() / weights.sum()

    whole = assert_follows_differences(mlp(), x, labels, loss, class_weights=[1, 4, 0.5])
    parts = headrace.Trainer(mlp().model(), class_weights="1,4,0.5", accumulate=2)
    parts.step(x[:2], labels[:2])
    parts.step(x[2:], labels[2:])
    assert_same_arrays(parts.gradients(), whole, 1e-6)
    with pytest.raises(headrace.Error, match="2 class weights; expected 3"):
        headrace.Trainer(mlp().model(), class_weights=[1, 2])


def test_the_weights_of_positive_terms(rng):
    x, labels = draw_batch(mlp(), rng)[0], rng.random((6, 3)).astype("f4")

    def loss(y):
        return (WEIGHTS * labels * np.logaddexp(0, -y) + (1 - labels) * np.logaddexp(0, y)).mean()

    options = {"loss": "binary_cross_entropy", "class_weights": WEIGHTS}
    assert_follows_differences(mlp(), x, labels, loss, **options)


def ctc_by_all_paths(scores, labels, blank):
    losses = []
    for logs, row in zip(log_softmax(scores), labels, strict=True):
        wanted, frames = [label for label in row if label >= 0 and label != blank], range(len(logs))
        total = sum(
            np.exp(logs[frames, path].sum())
            for path in itertools.product(range(logs.shape[1]), repeat=len(logs))
            if [c for c, _ in itertools.groupby(path) if c != blank] == wanted
        )
        losses.append(-np.log(total) / max(len(wanted), 1))
    return np.mean(losses)


@pytest.mark.parametrize("ending", ["logits", "softmax", "frames first"])
@pytest.mark.parametrize("blank", [0, 2])
def test_ctc(rng, blank, ending):
    net, other = per_token(), 2 - blank
    y = net.nodes[-1].output[0]
    if ending != "logits":
        net.Softmax(y) if ending == "softmax" else net.Transpose(y, perm=[1, 0, 2])
    x = rng.normal(size=(4, 4, 4)).astype("f4")
    labels = np.array([[1, other, 1], [1, 1, -100], [other, blank, blank], [-1, -1, -1]])
    assert_follows_differences(
        net,
        x,
        labels,
        lambda y: ctc_by_all_paths(y, labels, blank),
        per_token(),
        loss="ctc",
        blank=blank,
    )


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([[1, 1]], "need 3 frames; the output has 2"),
        ([[3, 0]], "is 3"),
        ([[0, 1]], "after a blank"),
    ],
)
def test_ctc_refuses_labels_that_no_path_spells(labels, message):
    with pytest.raises(headrace.Error, match=message):
        headrace.Trainer(per_token().model(), loss="ctc").step(np.ones((1, 2, 4), "f4"), labels)


@pytest.mark.parametrize("group", [2, 3])
def test_contrastive(rng, group):
    net, x = mlp(), rng.normal(size=(4, group, 4)).astype("f4")

    def loss(**replaced):
        y = run_exactly(net, x.reshape(-1, 4), **replaced).reshape(4, group, -1)
        y = y / np.linalg.norm(y, axis=-1, keepdims=True)
        return cross_entropy(
            y[:, 0] @ np.concatenate(y[:, 1:].swapaxes(0, 1)).T / 0.2, np.arange(4)
        )

    trainer = headrace.Trainer(net.model(), loss="contrastive", temperature=0.2)
    assert trainer.step(x).loss == pytest.approx(loss(), 1e-5)
    name, nudge = "hidden.weight", 1e-6 * rng.normal(size=(5, 4))
    above, below = (loss(**{name: net.constants[name] + sign * nudge}) for sign in (1, -1))
    assert (trainer.gradients()[name] * nudge).sum() == pytest.approx((above - below) / 2, 1e-3)
    with pytest.raises(headrace.Error, match="along axis 1"):
        trainer.step(x[:, 0])


def language_model(ending, words=20):
    net = Net(ids=(np.int64, ("n", "t")))
    table = net.weight(words, 4, name="table")
    hidden = net.Tanh(net.CumSum(net.Gather(table, "ids"), 1))
    y = net.MatMul(hidden, net.Transpose(table) if ending == "tied" else net.weight(4, words))
    if ending == "capped":
        net.Mul(net.Tanh(net.Add(y, net.weight(words))), net.constant(np.float32(3), "7"))
    elif ending == "mixed":
        net.CumSum(y, 1)
    return net


@pytest.mark.parametrize("length", [2, 9])
@pytest.mark.parametrize("ending", ["plain", "tied", "capped", "mixed"])
def test_next_token(rng, ending, length):
    ids = rng.integers(0, 20, (3, length))
    labels = np.where(np.arange(ids.size).reshape(ids.shape) % 4 == 3, -100, ids)
    for given in None, labels:
        wanted = (ids if given is None else labels)[:, 1:]
        assert_follows_differences(
            language_model(ending),
            ids,
            given,
            lambda y, w=wanted: cross_entropy(y[:, :-1], w),
            loss="next_token",
        )


def test_next_token_never_holds_all_logits(rng):
    words, ids = 2000, rng.integers(0, 20, (4, 64))
    trainer = headrace.Trainer(language_model("plain", words).model(), loss="next_token", threads=1)
    trainer.step(ids)
    assert trainer.info["plan"]["arena_bytes"] < 0.6 * ids.size * words * 4


@pytest.mark.parametrize("loss", ["cross_entropy", "mse"])
def test_transposed_labels_are_refused(rng, loss):
    trainer = headrace.Trainer(per_token().model(), loss=loss)
    x = rng.normal(size=(2, 4, 4)).astype("f4")
    labels = rng.integers(0, 3, (2, 4, 3) if loss == "mse" else (2, 4))
    for call in trainer.step, trainer.evaluate:
        with pytest.raises(headrace.Error, match=r"labels are \[4,2.*expected \[2,4"):
            call(x, labels.swapaxes(0, 1))
    assert trainer.evaluate(x, labels.ravel()).loss == trainer.evaluate(x, labels).loss


@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_custom_loss_equals_the_built_in_one(rng, accumulate):
    own, custom = (
        headrace.Trainer(cnn().model(), loss=loss, accumulate=accumulate)
        for loss in ("mse", "custom")
    )
    for _ in range(4):
        x, labels = draw_batch(cnn(), rng)[0], rng.random((6, 3))
        expected = own.step(x, labels)
        ((name, y),) = custom.forward(x).items()
        x[...] = 0
        assert ((y - labels) ** 2).mean() == pytest.approx(expected.loss, 1e-5)
        assert custom.backward({name: 2 * (y - labels) / y.size}).updates == expected.updates
    assert_same_arrays(custom.parameters(), own.parameters(), 1e-5)
    assert_close(custom.forward(x, training=False)[name], custom.build().run(x)[name])


def test_a_custom_loss_may_read_any_of_the_outputs(rng):
    net = Net(x=floats("n", 4))
    a, b = (net.dense("x", 4, 3, name) for name in "ab")
    model = make_model(net.nodes, net.inputs, [a, b, best := net.ArgMax(a)], net.constants)
    trainer, x = headrace.Trainer(model, loss="custom"), draw_batch(net, rng)[0]
    gradient = rng.normal(size=(3, 6)).astype("f4").T
    with pytest.raises(headrace.Error, match="needs a forward pass"):
        trainer.backward({a: gradient})
    assert list(trainer.forward(x)) == [a, b, best]
    for wrong, message in [
        ({"c": gradient}, "no output 'c'"),
        ({b: gradient.T}, r"shape \[6,3\]"),
        ({best: gradient}, "has no gradient"),
        ({}, "no gradient was given"),
    ]:
        with pytest.raises(headrace.Error, match=message):
            trainer.backward(wrong)
    trainer.backward({b: gradient})
    assert_close(trainer.gradients()["b.weight"], gradient.T @ x)
    assert not trainer.gradients()["a.weight"].any()
    with pytest.raises(headrace.Error, match="needs a forward pass"):
        trainer.backward({b: gradient})
    with pytest.raises(headrace.Error, match="forward and backward"):
        trainer.step(x)
