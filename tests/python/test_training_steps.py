"""Steps: optimisers, schedules, accumulation, failures, the gradient hook and checkpoints."""

import json
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import headrace
from support import ROOT
from training_support import Net, assert_same_arrays, bag_of_words, cnn, draw_batch, floats, mlp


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


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": "adam"},
        {"optimizer": "adam", "weight_decay": 0.1},
        {"optimizer": "adamw"},
        {"optimizer": "sgd", "clip_norm": 0.1},
        {"optimizer": "sgd", "momentum": 0, "weight_decay": 0.1},
    ],
    ids=str,
)
def test_updates_are_those_of_dense_gradients(rng, options):
    net, options = bag_of_words(), options | {"lr": 0.05}
    trainer = headrace.Trainer(net.model(), **options)
    values = {name: value.astype(np.float64) for name, value in trainer.parameters().items()}
    moments = {name: [0, 0] for name in values}
    for number in range(1, 7):
        metrics = trainer.step(*draw_batch(net, rng, 2))
        gradients = trainer.gradients()
        norm = np.sqrt(sum((gradient**2).sum() for gradient in gradients.values()))
        assert metrics.gradient_norm == pytest.approx(norm, rel=1e-5)
        clipping = min(1, options.get("clip_norm", np.inf) / norm)
        for name, gradient in gradients.items():
            clipped = clipping * gradient.astype(np.float64)
            values[name] = expected_update(options, number, values[name], clipped, moments[name])
    assert_same_arrays(trainer.parameters(), values, 1e-5)


@pytest.mark.parametrize(
    ("options", "rates"),
    [
        ({"warmup_steps": 4}, [0.25, 0.5, 0.75, 1, 1]),
        ({"schedule": "step", "decay_steps": 2, "decay": 0.5}, [1, 1, 0.5, 0.5, 0.25]),
        (
            {"schedule": "cosine", "warmup_steps": 2, "total_steps": 5},
            [0.5, 1, 1, 0.75, 0.25, 0, 0],
        ),
    ],
)
def test_schedules(rng, options, rates):
    trainer = headrace.Trainer(mlp().model(), optimizer="sgd", momentum=0, lr=1, **options)
    for rate in rates:
        before = trainer.parameters()["head.bias"]
        assert trainer.step(*draw_batch(mlp(), rng)).learning_rate == pytest.approx(rate)
        moved = before - trainer.parameters()["head.bias"]
        np.testing.assert_allclose(moved, rate * trainer.gradients()["head.bias"], atol=1e-6)


@pytest.mark.parametrize("make", [mlp, bag_of_words])
def test_accumulated_batches_equal_one(rng, make):
    whole = headrace.Trainer(make().model(), lr=0.05)
    parts = headrace.Trainer(make().model(), lr=0.05, accumulate=3)
    for cuts in ([1, 4], [0, 3], [2, 6]):
        x, labels = draw_batch(make(), rng)
        expected = whole.step(x, labels)
        for batch in zip(np.split(x, cuts), np.split(labels, cuts), strict=True):
            metrics = parts.step(*batch)
        assert metrics.updates == expected.updates
        assert metrics.gradient_norm == pytest.approx(expected.gradient_norm, rel=1e-5)
    assert_same_arrays(parts.parameters(), whole.parameters(), 1e-5)


@pytest.mark.parametrize("make", [cnn, bag_of_words])
def test_a_steady_step_creates_nothing(rng, make):
    trainer = headrace.Trainer(make().model())
    x, labels = draw_batch(make(), rng)

    def cost(call):
        before = headrace.counters()
        call(x, labels)
        return {key: count - before[key] for key, count in headrace.counters().items()}

    for call in (trainer.step, trainer.evaluate) * 2:
        cost(call)
    for spent in cost(trainer.step), cost(trainer.evaluate):
        assert spent.pop("allocations") <= 4  # the handles of the two arrays
        assert {key for key, count in spent.items() if count} <= {"steps_run", "reorders_run"}


@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_failed_step_changes_nothing(rng, tmp_path, accumulate):
    trainer = headrace.Trainer(cnn().model(), accumulate=accumulate)
    x, labels = draw_batch(cnn(), rng)
    trainer.step(x, labels)
    trainer.save_checkpoint(tmp_path / "before")
    for batch, message in [
        ((x, labels + 2), "of the batch is [34]; expected 0 to 2"),
        ((x, labels[:4]), "there are 4 labels; expected 6"),
        ((x[:, :1], labels), "input 'x'"),
        ((x * np.float32("nan"), labels), "not finite"),
        ((x * np.float32(1e30), labels), "not finite"),
    ]:
        with pytest.raises(headrace.Error, match=message):
            trainer.step(*batch)
    trainer.save_checkpoint(tmp_path / "after")
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()


def test_a_gradient_that_is_not_finite_is_named():
    net = Net(x=floats("n", 2))
    net.Sqrt(net.MatMul("x", net.weight(2, 2, name="w")))
    with pytest.raises(headrace.Error, match="gradient of 'w'") as failure:
        headrace.Trainer(net.model()).step(np.zeros((1, 2), np.float32), [0])
    assert failure.value.status == headrace.Status.NOT_FINITE


class Ranks:
    """Two trainers that step together in threads, and sum through their hooks."""

    def __init__(self, model, **options):
        self.meeting, self.given = threading.Barrier(2, timeout=60), [None, None]
        self.trainers = [
            headrace.Trainer(
                model, gradient_hook=self.hook_of(rank), replica=rank, threads=1, **options
            )
            for rank in range(2)
        ]

    def hook_of(self, rank):
        def add_up(values):
            self.given[rank] = values.copy()
            self.meeting.wait()
            values[:] = self.given[0] + self.given[1]
            self.meeting.wait()

        return add_up

    def step(self, x, labels, cut):
        """The exception of each, or None."""
        with ThreadPoolExecutor(2) as pool:
            shares = zip(self.trainers, np.split(x, [cut]), np.split(labels, [cut]), strict=True)
            futures = [pool.submit(trainer.step, *batch) for trainer, *batch in shares]
        return [future.exception() for future in futures]


@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize("make", [mlp, bag_of_words])
def test_two_ranks_equal_one_process(rng, make, accumulate):
    options = {"lr": 0.05, "accumulate": accumulate}
    ranks, alone = Ranks(make().model(), **options), headrace.Trainer(make().model(), **options)
    for cut in (3, 1, 0, 6):
        x, labels = draw_batch(make(), rng)
        failures = ranks.step(x, np.where(np.arange(6) == 5, 9, labels), 3)
        assert "another process" in str(failures[0])
        assert "is 9" in str(failures[1])
        labels[0] = -100
        assert ranks.step(x, labels, cut) == [None, None]
        alone.step(x, labels)
    assert_same_arrays(ranks.trainers[0].parameters(), ranks.trainers[1].parameters())
    assert_same_arrays(ranks.trainers[0].parameters(), alone.parameters(), 1e-5)


def test_ranks_share_their_running_statistics(rng):
    ranks, alone = Ranks(cnn().model()), headrace.Trainer(cnn().model())
    x, labels = draw_batch(cnn(), rng)
    ranks.step(x, labels, 2)
    alone.step(x, labels)
    first, second = (trainer.parameters() for trainer in ranks.trainers)
    assert_same_arrays(first, second)
    np.testing.assert_allclose(first["norm.mean"], alone.parameters()["norm.mean"], atol=1e-6)


@pytest.mark.parametrize(
    "options", [{}, {"optimizer": "sgd", "accumulate": 2}, {"freeze": "head.*"}], ids=str
)
@pytest.mark.parametrize("make", [cnn, bag_of_words])
def test_a_resumed_run_is_bit_exact(rng, tmp_path, make, options):
    options = options | {"lr": 0.05, "schedule": "cosine", "total_steps": 8}
    batches = [draw_batch(make(), rng, 3) for _ in range(6)]
    unbroken = headrace.Trainer(make().model(), seed=5, **options)
    resumed = headrace.Trainer(make().model(), **options)
    resumed.step(*batches[-1])
    for batch in batches[:3]:
        unbroken.step(*batch)
    unbroken.save_checkpoint(tmp_path / "state", 'epoch "1" é')
    assert resumed.load_checkpoint(tmp_path / "state") == 'epoch "1" é'
    for batch in batches[3:]:
        assert resumed.step(*batch).loss == unbroken.step(*batch).loss
    assert_same_arrays(resumed.parameters(), unbroken.parameters())


# Of mlp(), after three steps of Adam. Never write it again: every release must open it.
VERSION_1 = ROOT / "tests" / "python" / "checkpoint_v1.safetensors"


def test_a_version_1_checkpoint_opens():
    content = VERSION_1.read_bytes()
    (length,) = struct.unpack_from("<Q", content)
    header, data = json.loads(content[8 : 8 + length]), content[8 + length :]
    trainer = headrace.Trainer(mlp().model())
    assert trainer.load_checkpoint(VERSION_1) == "three steps"
    for name, value in trainer.parameters().items():
        assert value.tobytes() == data[slice(*header[name]["data_offsets"])]
    assert trainer.step(np.ones((1, 4), np.float32), [0]).updates == 4


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda data: data[:-9], {}, "truncated"),
        (lambda data: data[:40], {}, "truncated"),
        (lambda data: b"PK" * 20, {}, "not safetensors"),
        (lambda data: data[:-1] + b"\x7f", {}, "checksum"),
        (lambda data: data.replace(b'"version":"1"', b'"version":"7"'), {}, "version 7"),
        (lambda data: data.replace(b'"updates":"3"', b'"updates":"x"'), {}, "'updates' is 'x'"),
        (bytes, {"optimizer": "sgd"}, "optimizer is adam; expected sgd"),
        (bytes, {"classes": 4}, r"'head.weight' is f32\[3,5\]; expected f32\[4,5\]"),
        (bytes, {"freeze": "hidden.*"}, "is frozen"),
    ],
)
def test_a_wrong_checkpoint_is_refused(tmp_path, spoil, options, message):
    (tmp_path / "wrong").write_bytes(spoil(VERSION_1.read_bytes()))
    trainer = headrace.Trainer(mlp().model(), **options)
    before = trainer.parameters()
    with pytest.raises(headrace.Error, match=message):
        trainer.load_checkpoint(tmp_path / "wrong")
    assert_same_arrays(trainer.parameters(), before)
