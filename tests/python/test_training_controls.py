"""Rates by pattern and from outside, the best model, early stopping and running statistics."""

import re

import numpy as np
import pytest
from PIL import Image

import headrace
from decoder_support import tiny, tokens
from support import ROOT
from training_support import (
    Net,
    assert_same_arrays,
    draw_batch,
    expected_update,
    floats,
    mlp,
    stored_in,
)


def test_rates_and_decay_by_pattern_and_from_outside(rng):
    rates, decays = {"*": 0.01, "head.*": 0.1}, {"*": 0.3, "*.bias": 0}
    trainer = headrace.Trainer(mlp().model(), optimizer="adamw", lr=rates, weight_decay=decays)
    values = trainer.parameters()
    moments = {name: [0, 0] for name in values}
    for number, rate in enumerate([0.01, 0.02, 0.005], 1):
        if number > 1:
            trainer.set_learning_rate(rate)
        assert trainer.step(*draw_batch(mlp(), rng)).learning_rate == rate
        for name, gradient in trainer.gradients().items():
            own = {
                "lr": rate * (10 if "head" in name else 1),
                "weight_decay": 0.3 * ("weight" in name),
            }
            values[name] = expected_update(
                own | {"optimizer": "adamw"}, number, values[name], gradient, moments[name]
            )
    assert_same_arrays(trainer.parameters(), values, 1e-5)
    with pytest.raises(headrace.Error, match="option lr: 'tail' matches no parameter"):
        headrace.Trainer(mlp().model(), lr={"tail": 0.1})
    with pytest.raises(headrace.Error, match="expected 0 or more"):
        trainer.set_learning_rate(float("nan"))


def test_the_best_model_is_kept_through_a_checkpoint(rng, tmp_path):
    trainer, (x, labels) = headrace.Trainer(mlp().model(), patience=2), draw_batch(mlp(), rng)
    outputs = []
    for loss in 0.9, 0.3, 0.3:
        trainer.step(x, labels)
        outputs.append(headrace.load(mlp().model(**trainer.parameters())).run(x))
        assert not trainer.record_validation(loss)
    trainer.save_checkpoint(tmp_path / "state")
    resumed = headrace.Trainer(mlp().model(), patience=2)
    resumed.load_checkpoint(tmp_path / "state")
    assert resumed.record_validation(float("nan")) and resumed.best_loss == 0.3
    assert_same_arrays(resumed.build().run(x), outputs[1])
    latest = headrace.Trainer(mlp().model())
    latest.load_checkpoint(tmp_path / "state")
    assert_same_arrays(latest.build().run(x), outputs[2])


def normalised(momentum=0.9):
    net = Net(x=floats("n", 4))
    y = net.batch_norm(net.MatMul("x", net.weight(4, 8, name="w")), 8, "norm", momentum=momentum)
    net.dense(net.Relu(y), 8, 3, "head")
    return net


def far_from_zero(rng, count):
    labels = rng.integers(0, 3, count)
    return (20 + np.eye(3, 4)[labels] + 0.1 * rng.normal(size=(count, 4))).astype("f4"), labels


@pytest.mark.parametrize("momentum", [0.99, 1.0])
def test_slow_statistics_follow_the_batches(rng, momentum):
    trainer, (x, labels) = (
        headrace.Trainer(normalised(momentum).model(), lr=0),
        far_from_zero(rng, 64),
    )
    for _ in range(3):
        reported = trainer.step(x, labels).loss
    assert trainer.evaluate(x, labels).loss == pytest.approx(reported, 0.02)


def test_statistics_are_measured_anew_where_they_lag(rng):
    net, batches = normalised(), [far_from_zero(rng, 32) for _ in range(3)]
    trainer = headrace.Trainer(net.model())
    assert not trainer.refresh_statistics(batches, above=1e6)
    assert trainer.refresh_statistics(batches, above=1)
    y = np.array([x @ net.constants["w"] for x, _ in batches], "f8")
    measured = {"norm.mean": y.mean((0, 1)), "norm.variance": y.var(1, ddof=1).mean(0)}
    assert_same_arrays(trainer.parameters(), net.constants | measured, 1e-4)


def test_batch_norm_over_one_value_is_refused(rng):
    batch = far_from_zero(rng, 1)
    with pytest.raises(headrace.Error, match=r"one value per channel.*batch_norm=frozen"):
        headrace.Trainer(normalised().model()).step(*batch)
    assert headrace.Trainer(normalised().model(), batch_norm="frozen").step(*batch).updates == 1


def write_task(cli, net, x, labels):
    (cli.folder / "m.onnx").write_bytes(net.model())
    np.savez(cli.folder / "data.npz", x=x, labels=labels)


TRAIN = ["train", "m.onnx", "--data", "data.npz", "-o", "out.onnx"]


@pytest.mark.parametrize("momentum", [0.9, 1.0])
def test_the_tool_saves_a_model_as_good_as_it_reports(cli, rng, momentum):
    x, labels = far_from_zero(rng, 128)
    write_task(cli, normalised(momentum), x, labels)
    reported = re.findall(r"accuracy ([\d.]+)%", cli(*TRAIN, "--epochs", "5", "--lr", "0.1").stdout)
    (y,) = headrace.load(cli.folder / "out.onnx").run(x).values()
    assert (y.argmax(1) == labels).mean() >= float(reported[-1]) / 100 - 0.02 > 0.9


def test_the_tool_stops_early_and_writes_the_best_model(cli, rng):
    x, labels = draw_batch(mlp(), rng, 32)
    write_task(cli, mlp(), x, labels)
    np.savez(cli.folder / "other.npz", x=x, labels=(labels + 1) % 3)
    flags = [
        *TRAIN,
        *["--val-data", "other.npz", "--epochs", "50", "--lr", "0.1", "--patience", "2"],
    ]
    shown = cli(*flags).stdout
    losses = [float(loss) for loss in re.findall(r"; validation loss ([\d.]+)", shown)]
    assert np.argmin(losses) == len(losses) - 3 and f"stopped after epoch {len(losses)}" in shown
    assert "epoch 1/" not in cli(*flags, "--resume").stdout
    saved = headrace.Trainer(cli.folder / "out.onnx").evaluate(x, (labels + 1) % 3).loss
    assert saved == pytest.approx(min(losses), 1e-3)


def test_a_launchers_single_task_trains_alone(cli, rng, monkeypatch):
    if (cli.path.parents[1] / "lib" / "libheadrace_mpi.so").exists():
        pytest.skip("this build has MPI")
    write_task(cli, mlp(), *draw_batch(mlp(), rng))
    monkeypatch.setenv("PMIX_RANK", "0")
    assert "wrote out.onnx" in cli(*TRAIN).stdout
    monkeypatch.setenv("PMIX_RANK", "1")
    assert "cannot train under mpirun" in cli.error(*TRAIN)


def test_a_frozen_classifier_of_as_many_classes_is_replaced(cli, rng):
    net = Net(x=floats("n", 3, 2, 2))
    net.dense(net.Tanh(net.dense(net.Flatten("x"), 12, 5, "hidden")), 5, 2, "head")
    (cli.folder / "m.onnx").write_bytes(net.model())
    for name in "ab":
        (cli.folder / "images" / name).mkdir(parents=True)
        pixels = rng.integers(0, 256, (2, 2, 3), np.uint8)
        Image.fromarray(pixels).save(cli.folder / "images" / name / "0.png")
    cli("train", "m.onnx", "--data", "images", "--freeze", "head.*", "-o", "out.onnx")
    assert (stored_in(cli.folder / "out.onnx")["head.weight"] != net.constants["head.weight"]).all()


def test_the_tool_adapts_a_language_model_without_labels(cli):
    (cli.folder / "m.onnx").write_bytes(tiny("grouped"))
    np.savez(cli.folder / "data.npz", input_ids=(ids := tokens(5, 4)))
    shown = cli(*TRAIN, "--loss", "next_token", "--lora", "*q_proj", "--lora-rank", "2").stdout
    loss = headrace.Trainer(tiny("grouped"), loss="next_token", lora="*q_proj").evaluate(ids).loss
    assert "training 768 of" in shown and f"loss {loss:.4g}" in shown


def test_the_stated_defaults_are_the_trainers(cli):
    defaults = headrace.Trainer(mlp().model()).info["options"]
    header = (ROOT / "include" / "headrace.h").read_text()
    stated = re.findall(r"^ \*   (\w+)[ +]+.*?([-\w.]+) (?:by default|\(default\))", header, re.M)
    stated += re.findall(r"--([\w-]+) .*default: (-?\d[-\de.]*)", cli("train", "--help").stdout)
    stated = [(name.replace("-", "_"), text) for name, text in stated]
    stated = [(name, text) for name, text in stated if name in defaults]
    assert len(stated) > 30
    for name, text in stated:
        value = {"on": True, "off": False}.get(text, text)
        assert defaults[name] == type(defaults[name])(value), name
