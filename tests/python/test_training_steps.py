"""Steps: optimisers, schedules, accumulation, failures and the gradient hook."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import headrace
from training_support import (
    Net,
    assert_same_arrays,
    bag_of_words,
    cnn,
    draw_batch,
    expected_update,
    floats,
    mlp,
)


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


def test_labels_may_have_any_strides(rng):
    x, labels = draw_batch(mlp(), rng)
    trainer = headrace.Trainer(mlp().model())
    assert trainer.evaluate(x, np.repeat(labels, 2)[::2]).loss == trainer.evaluate(x, labels).loss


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
