"""The Python side of training and quantizing: conversions, callbacks, threads and lifetimes."""

import gc
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple

import numpy as np
import pytest

import headrace
from headrace._model import ENGINE_OPTIONS, FILE_OPTIONS
from support import ROOT, assert_close, make_model, node

_rng = np.random.default_rng(1)
W = _rng.standard_normal((32, 16), np.float32) / 4
X = _rng.standard_normal((20, 32), np.float32)
Y = _rng.integers(0, 16, 20)


def linear(weight=W, batch="batch"):
    inputs = {"x": (np.float32, [batch, len(weight)])}
    outputs = {"y": (np.float32, [batch, weight.shape[1]])}
    return make_model([node("MatMul", ["x", "w"], ["y"])], inputs, outputs, {"w": weight})


def cross_entropy():
    """The loss and its gradient."""
    chances = np.exp(X @ W) / np.exp(X @ W).sum(1, keepdims=True)
    loss = -np.log(chances[np.arange(len(Y)), Y]).mean()
    return loss, X.T @ (chances - np.eye(16, dtype=np.float32)[Y]) / len(Y)


@pytest.fixture
def trainer():
    return headrace.Trainer(linear(), optimizer="sgd", momentum=0, lr=0.5, threads=1)


def test_the_statuses_are_those_of_the_header():
    enum = re.search(r"enum hr_status {(.*?)}", (ROOT / "include/headrace.h").read_text(), re.S)
    declared = {name: int(value) for name, value in re.findall(r"HR_(\w+) = (\d+)", enum[1])}
    assert declared == {"OK": 0} | {status.name: status.value for status in headrace.Status}


def test_a_step_gives_metrics_gradients_and_parameters(trainer):
    loss, gradient = cross_entropy()
    correct = ((X @ W).argmax(1) == Y).sum()
    metrics = trainer.step({"x": X}, Y)
    expected = (loss, 20, correct, 1, 0.5, np.linalg.norm(gradient))
    assert astuple(metrics) == pytest.approx(expected, 1e-5)
    assert metrics.accuracy == correct / 20
    assert_close(trainer.gradients()["w"], gradient)
    assert_close(trainer.parameters()["w"], W - 0.5 * gradient)
    assert [port.name for port in trainer.inputs] == ["x"] and trainer.labels.dtype == np.int64


@pytest.mark.parametrize(
    "labels", [Y.tolist(), Y.astype(np.uint8), Y.astype(float), Y[:, None], headrace.Tensor(Y)]
)
def test_labels_are_converted(trainer, labels):
    assert trainer.evaluate(X, labels).loss == pytest.approx(cross_entropy()[0], 1e-5)


@pytest.mark.parametrize(
    ("labels", "message"),
    [(None, "missing"), (Y + 0.5, "class number"), (Y * np.nan, "nan"), (["cat"] * 20, "numbers")],
)
def test_bad_labels_are_refused(trainer, labels, message):
    with pytest.raises(headrace.Error, match=message):
        trainer.step(X, labels)


def test_targets_take_the_type_and_last_axis_of_the_output():
    metrics = headrace.Trainer(linear(W[:, :1]), loss="mse").evaluate(X, Y)
    assert metrics.loss == pytest.approx(np.mean((X @ W[:, 0] - Y) ** 2), 1e-5)
    assert metrics.correct is None and metrics.accuracy is None


def test_a_loss_that_is_not_finite_has_its_status(trainer):
    with pytest.raises(headrace.Error) as caught:
        trainer.step(X * np.float32("inf"), Y)
    assert caught.value.status == headrace.Status.NOT_FINITE


def test_checkpoints_and_built_models(trainer, tmp_path):
    trainer.step(X, Y)
    expected = X @ trainer.parameters()["w"]
    trainer.save_checkpoint(tmp_path / "state", note="época 1")
    trainer.step(X, Y)
    assert trainer.load_checkpoint(tmp_path / "state") == "época 1"
    trainer.save(tmp_path / "out.onnx")
    built = trainer.build()
    trainer.step(X, Y)
    assert_close(headrace.load(tmp_path / "out.onnx").run(X)["y"], expected)
    assert_close(built.check(X)["y"], expected)


def test_a_trainer_outlives_its_model_and_keeps_its_options():
    trainer = headrace.Trainer(headrace.load(linear(), kernels="plain"))
    gc.collect()
    trainer.step(X, Y)
    assert {step["provider"] for step in trainer.info["plan"]["steps"]} == {"plain"}


def test_a_second_training_goes_on_from_the_first():
    first = headrace.Trainer(linear(), classes=20, reinit="*", lr=0.1, kernels="plain")
    first.step(X, Y)
    second = headrace.Trainer(first.build())
    assert_close(second.parameters()["w"], first.parameters()["w"], 0)
    assert second.step(X, Y).learning_rate == pytest.approx(0.001)
    assert {step["provider"] for step in second.info["plan"]["steps"]} == {"plain"}


def test_the_options_of_a_model_are_those_of_the_header():
    header = (ROOT / "include/headrace.h").read_text()
    listing = header[header.index("/* Sets one option") : header.index("hr_status hr_options_set")]
    assert set(re.findall(r"(?m)^ \*   (\w+)", listing)) == ENGINE_OPTIONS | FILE_OPTIONS


@pytest.mark.parametrize("in_place", [False, True])
def test_two_threads_with_hooks_make_the_update_of_the_whole_batch(in_place):
    barrier, offers = threading.Barrier(2, timeout=60), [None, None]

    def train(rank):
        def add_up(values):
            offers[rank] = values.copy()
            barrier.wait()
            total = offers[0] + offers[1]
            barrier.wait()
            return np.copyto(values, total) if in_place else total

        trainer = headrace.Trainer(linear(), gradient_hook=add_up, optimizer="sgd", lr=0.5)
        trainer.step(X[rank::2], Y[rank::2])
        return trainer.parameters()["w"]

    with ThreadPoolExecutor(2) as pool:
        for weight in pool.map(train, range(2)):
            assert_close(weight, W - 0.5 * cross_entropy()[1])


def test_a_hook_that_raises_changes_nothing(trainer):
    def fail(values):
        raise ConnectionError("the peer left")

    for hook, error, message in [
        (fail, ConnectionError, "the peer left"),
        (lambda values: values[:0], headrace.Error, "returned shape"),
        (lambda values: trainer.parameters(), headrace.Error, "busy"),
        (lambda values: signal.raise_signal(signal.SIGINT), KeyboardInterrupt, None),
    ]:
        trainer.gradient_hook = hook
        with pytest.raises(error, match=message):
            trainer.step(X, Y)
        assert np.array_equal(trainer.parameters()["w"], W)
    trainer.gradient_hook = None
    assert trainer.step(X, Y).updates == 1


def test_trim_frees_what_the_next_run_makes_again():
    model = headrace.load(linear())
    model.run(X)
    model.trim()
    before = headrace.counters()
    assert_close(model.run(X)["y"], X @ W)
    assert headrace.counters()["plans_bound"] > before["plans_bound"]


class Reader:
    def __init__(self):
        self.batches = [{"x": X[:10]}, {"x": X[10:]}]

    def get_next(self):
        return self.batches.pop() if self.batches else None


@pytest.mark.parametrize("form", ["array", "mapping", "batches", "reader", "npy", "npz", "both"])
@pytest.mark.parametrize("batch", ["batch", 10])
def test_calibration_data_in_every_form(tmp_path, form, batch):
    np.save(tmp_path / "x.npy", X)
    np.savez(tmp_path / "x.npz", X)
    with (tmp_path / "x.both").open("wb") as file:
        np.savez(file, labels=Y, x=X)
    forms = {"array": X, "mapping": {"x": X}, "batches": iter([X[:10], X[10:]]), "reader": Reader()}
    calibration = forms.get(form, tmp_path / f"x.{form}")
    model, report = headrace.quantize(linear(batch=batch), tmp_path / "out.onnx", calibration)
    assert report["mode"] == "static" and report["int8_share"] == 1
    result = model.run(X[:10])["y"]
    assert_close(result, X[:10] @ W, 0.05)
    assert_close(headrace.load(tmp_path / "out.onnx").run(X[:10])["y"], result)


def test_without_calibration_data_the_mode_is_dynamic():
    assert headrace.quantize(headrace.load(linear()))[1]["mode"] == "dynamic"


@pytest.mark.parametrize(
    ("calibration", "message"),
    [
        ([], "no samples"),
        (3, "int"),
        (ROOT / "include", "holds no images"),
        ("missing.npz", "missing.npz"),
        (__file__, "expected .npy"),
    ],
)
def test_bad_calibration_data_is_refused(calibration, message):
    with pytest.raises(headrace.Error, match=message):
        headrace.quantize(linear(), calibration=calibration)
