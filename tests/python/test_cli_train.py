"""`headrace train`: its data, its arithmetic against NumPy, and its failures."""

import gzip
import os
import pty
import struct
import subprocess

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from paddle_support import CASES, array_of, recorded
from support import shared_model
from tool_samples import (
    FILES,
    PLAIN_SGD,
    assert_same_weights,
    linear,
    node,
    parameters,
    records,
    samples,
    small_cnn,
    weights,
)
from tool_support import port

TRAIN = ["train", "model.onnx", "-o", "out.onnx", "--threads", "1"]
IN_ORDER = [*TRAIN, *PLAIN_SGD, "--no-shuffle", "--batch", "4"]


def softmax(scores):
    return np.exp(scores) / np.exp(scores).sum(1, keepdims=True)


def descend(cli, x, y, rates=None, slope=None):
    """The weights of the linear model after plain SGD on batches of 4, in order."""
    w, b = (weights(cli, "model.onnx")[name].astype("f8") for name in "wb")
    slope = slope or (lambda scores, labels: softmax(scores) - np.eye(len(b))[labels])
    starts = range(0, len(x), 4)
    for step, rate in enumerate([0.1] * len(starts) if rates is None else rates):
        part = slice(starts[step % len(starts)], starts[step % len(starts)] + 4)
        rows = x[part].reshape(len(x[part]), -1)
        gradient = slope(rows @ w + b, y[part]) / len(rows)
        w, b = w - rate * rows.T @ gradient, b - rate * gradient.sum(0)
    return {"w": w, "b": b}


@pytest.mark.parametrize(
    ("flags", "rates"),
    [
        ([], [0.1] * 6),
        (["--schedule", "cosine"], 0.05 * (1 + np.cos(np.pi * np.arange(6) / 6))),
        (["--schedule", "step", "--decay", "0.5"], [0.1] * 3 + [0.05] * 3),
    ],
)
def test_epochs_with_a_short_last_batch(cli, flags, rates):
    linear(cli)
    x, y = samples(cli, 10)
    cli(*IN_ORDER, *FILES, "--epochs", "2", "--log", "log.jsonl", *flags)
    assert_same_weights(weights(cli), descend(cli, x, y, rates))
    np.testing.assert_allclose([step["lr"] for step in records(cli, "step")], rates, rtol=1e-5)


@pytest.mark.parametrize("form", ["i4", "u1", "f4", "f8", "column", "one-hot"])
def test_forms_of_labels(cli, form):
    linear(cli)
    x, y = samples(cli, 10)
    forms = {"column": y[:, None], "one-hot": np.eye(3, dtype="f4")[y]}
    cli.array("y.npy", forms[form] if form in forms else y.astype(form))
    cli.array("x.npy", x.astype("f8"))
    notes = cli(*IN_ORDER, *FILES).stderr
    assert "from f64 to f32" in notes
    assert form == "column" or "labels" in notes
    assert_same_weights(weights(cli), descend(cli, x, y))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_labels_as_text(cli, encoding):
    linear(cli)
    x, y = samples(cli, 10)
    text = "".join(f"{label:e} \r\n" for label in y) + "  \r\n"
    (cli.folder / "Y.TXT").write_bytes(text.encode(encoding))
    cli(*IN_ORDER, "--data", "x.npy", "--labels", "Y.TXT")
    assert_same_weights(weights(cli), descend(cli, x, y))


@pytest.mark.parametrize(
    ("names", "flags"),
    [
        (["x", "labels"], "--data d.npz"),
        (["images", "y"], "--data d.npz"),
        (["arr_0", "arr_1"], "--data d.npz"),
        (["x", "y"], "--data x=d.npz --labels d.npz"),
        (["a", "b"], "--data d.npz --labels b"),
        (["x_train", "y_train"], "--data d.npz:x_train --labels d.npz:y_train"),
    ],
)
def test_arrays_of_an_archive(cli, names, flags):
    linear(cli)
    x, y = samples(cli, 10)
    np.savez(cli.folder / "d.npz", **dict(zip(names, [x, y], strict=True)))
    cli(*IN_ORDER, *flags.split())
    assert_same_weights(weights(cli), descend(cli, x, y))


def test_several_inputs_stay_together_when_shuffled(cli, rng):
    cli.model(
        [
            node("Gather", ["table", "ids"], ["rows"]),
            node("Mul", ["rows", "mask"], ["scores"]),
        ],
        [port("ids", "i8", ["n"]), port("mask", "f4", ["n", 1])],
        [port("scores", "f4", ["n", 3])],
        initializer=parameters(table=(6, 3)),
    )
    ids, mask, labels = np.arange(6), rng.uniform(1, 2, (6, 1)), rng.integers(0, 3, 6)
    np.savez(cli.folder / "d.npz", labels=labels, mask=mask, ids=ids.astype("i4"))
    assert "from i32 to i64" in cli(*TRAIN, *PLAIN_SGD, "--data", "d.npz", "--batch", "2").stderr
    table = weights(cli, "model.onnx")["table"]
    expected = table - 0.1 / 2 * mask * (softmax(table * mask) - np.eye(3)[labels])
    assert_same_weights(weights(cli), {"table": expected})

    ids[4] = 77
    np.savez(cli.folder / "d.npz", labels=labels, mask=mask, ids=ids)
    assert "sample 4 of d.npz:ids" in cli(*TRAIN, "--data", "d.npz", status=1).stderr
    np.savez(cli.folder / "d.npz", labels=labels, ids=ids)
    assert "input 'mask' has no data" in cli.error(*TRAIN, "--data", "d.npz")


def write_idx(path, array):
    header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    path.write_bytes(gzip.compress(header + array.astype("u1").tobytes()))


@pytest.mark.parametrize("shape", [(1, 4, 4), (4, 4, 1), (4, 4), (16,)])
def test_idx_pictures_are_scaled_and_reshaped(cli, rng, shape):
    linear(cli, shape)
    x, y = rng.integers(0, 256, (10, 4, 4)), rng.integers(0, 3, 10)
    write_idx(cli.folder / "x.gz", x)
    write_idx(cli.folder / "y.gz", y)
    assert "divided by 255" in cli(*IN_ORDER, "--data", "x.gz", "--labels", "y.gz").stderr
    assert_same_weights(weights(cli), descend(cli, x / 255, y))


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_channels_move_and_are_normalised(cli, rng, dtype):
    linear(cli, (3, 4, 5))
    x, y = rng.integers(0, 256, (10, 4, 5, 3)), samples(cli, 10)[1]
    cli.array("x.npy", x.astype(dtype))
    cli(*IN_ORDER, *FILES, "--scale", "1", "--mean", "100,120,140", "--std", "200")
    expected = ((x - [100, 120, 140]) / 200).transpose(0, 3, 1, 2)
    assert_same_weights(weights(cli), descend(cli, expected, y))


def test_flat_data_and_flags_of_bytes(cli, rng):
    linear(cli, (1, 2, 2))
    x, y = rng.integers(0, 2, (10, 4), "u1"), samples(cli, 10)[1]
    cli.array("x.npy", x)
    cli(*IN_ORDER, *FILES)
    assert_same_weights(weights(cli), descend(cli, x, y))


def test_arrays_of_pictures_are_resized(cli, rng):
    linear(cli, (3, 4, 4))
    x, y = rng.integers(0, 256, (10, 9, 7), "u1"), samples(cli, 10)[1]
    cli.array("x.npy", x)
    cli(*IN_ORDER, *FILES)
    small = [Image.fromarray(each).resize((4, 4), Image.BILINEAR) for each in x]
    assert_same_weights(weights(cli), descend(cli, np.stack([small] * 3, 1) / 255, y))


@pytest.mark.parametrize(("loss", "classes"), [("mse", 1), ("mse", 3), ("binary_cross_entropy", 3)])
def test_other_losses(cli, loss, classes):
    linear(cli, classes=classes)
    x, y = samples(cli, 10)
    cli(*IN_ORDER, *FILES, "--loss", loss)

    def slope(scores, labels):
        targets = np.eye(3)[labels] if classes == 3 else labels[:, None]
        if loss == "mse":
            return 2 * (scores - targets) / classes
        return (1 / (1 + np.exp(-scores)) - targets) / classes

    assert_same_weights(weights(cli), descend(cli, x, y, slope=slope))


def test_the_seed_decides_the_order(cli):
    linear(cli)
    samples(cli, 40)
    results = []
    for seed in "001":
        cli(*TRAIN, *FILES, "--batch", "4", "--seed", seed)
        results.append((cli.folder / "out.onnx").read_bytes())
    assert results[0] == results[1] != results[2]


def test_validation_agrees_with_onnxruntime(cli):
    small_cnn(cli)
    x, y = samples(cli, 21, (3, 8, 8))
    held_out = ["--val-data", "x.npy", "--val-labels", "y.npy"]
    result = cli(*TRAIN, *FILES, *held_out, "--batch", "5", "--log", "log.jsonl", "--check")
    scores = onnxruntime.InferenceSession(cli.folder / "out.onnx").run(None, {"x": x})[0]
    (epoch,) = records(cli, "epoch")
    assert epoch["step"] == 4  # the lone last sample joins the batch before it
    assert epoch["val_accuracy"] == pytest.approx(np.mean(scores.argmax(1) == y))
    assert epoch["val_loss"] == pytest.approx(-np.log(softmax(scores)[range(21), y]).mean(), 1e-5)
    assert "validation loss" in result.stdout
    assert "samples/s" in result.stderr
    assert "\r" not in result.stderr
    assert "\033" not in result.stderr


def test_a_split_is_never_trained_on(cli):
    linear(cli, (20,))
    samples(cli, 20)
    cli.array("x.npy", np.eye(20, dtype="f4"))
    cli(*TRAIN, *FILES, *PLAIN_SGD, "--val-split", "0.25", "--epochs", "3", "--batch", "4")
    assert (weights(cli)["w"] == weights(cli, "model.onnx")["w"]).all(1).sum() == 5


def test_freezing_and_a_model_exported_at_batch_1(cli):
    linear(cli, batch=1)
    samples(cli, 10)
    assert "training 3 of 15" in cli(*IN_ORDER, *FILES, "--freeze", "*", "--unfreeze", "b").stdout
    listed = cli("train", "model.onnx", "--freeze", "w", "--list-parameters").stdout
    assert sorted(" ".join(line.split()) for line in listed.splitlines()) == [
        "b [3] trained",
        "w [4,3] not trained",
    ]
    before, after = weights(cli, "model.onnx"), weights(cli)
    assert (before["w"] == after["w"]).all()
    assert (before["b"] != after["b"]).all()


def test_an_mxnet_model_that_declares_no_shapes(cli):
    model = shared_model("mxnet/mnist-mlp")
    pictures, labels = (
        gzip.decompress((model / n).read_bytes()) for n in ["images.gz", "labels.gz"]
    )
    x, y = np.frombuffer(pictures, "u1", offset=16), np.frombuffer(labels, "u1", offset=8)
    x, y = x.reshape(-1, 28, 28)[:500], (y[:500] + 1) % 10  # labels that it has to learn anew
    np.savez(cli.folder / "d.npz", x=x, y=y)
    cli("train", model, *TRAIN[2:], "--data", "d.npz", "--epochs", "3", "--lr", "0.01")
    session = onnxruntime.InferenceSession(cli.folder / "out.onnx")
    scores = session.run(None, {"data": x.reshape(500, -1) / np.float32(255)})[0]
    assert np.mean(scores.argmax(1) == y) > 0.8


@pytest.mark.parametrize("name", ["paddle1-text_convolution", "paddle1-gru_tagger"])
def test_shuffled_sequences_give_the_loss_of_paddle(cli, rng, name):
    """The first has a label for each sequence, and the second for each word."""
    ((key, words),) = recorded(name, "in").items()
    scores = array_of(*recorded(name, "out").values())
    labels = rng.integers(0, scores.shape[1], len(scores))
    arrays = {key: words.array, f"{key}.lod0": words.lod[0], "labels": labels}
    np.savez(cli.folder / "d.npz", **arrays)
    command = ["train", CASES / name, "--data=d.npz", "--batch=2", "--threads=1", "--lr=1e-12"]
    assert "--checkpoint in place of --out" in cli.error(*command, "-o", "out.onnx")
    cli(*command, "--checkpoint=weights", "--log=log.jsonl", "--epochs=3")
    expected = -np.log(scores[range(len(scores)), labels]).mean()
    assert [e["loss"] for e in records(cli, "epoch")] == pytest.approx([expected] * 3, 1e-5)


@pytest.fixture
def folder(cli, rng):
    """Ten pictures of two classes among stray files; returns them as a 4x4 model gets them."""
    prepared = []
    for index in range(10):
        name = "bee/deeper" if index < 6 else "émeu"
        path = cli.folder / "pets" / name / f"{index}.{'PNG' if index % 2 else 'JPG'}"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (9, 7 + index, 3), "u1")).save(path)
        prepared.append(np.asarray(Image.open(path).resize((4, 4), Image.BILINEAR)))
    for stray in ["README", "bee/Thumbs.db", "bee/._0.JPG", ".cache/a"]:
        (cli.folder / "pets" / stray).parent.mkdir(exist_ok=True)
        (cli.folder / "pets" / stray).write_text("stray")
    return np.stack(prepared).transpose(0, 3, 1, 2) / 255, np.repeat([0, 1], [6, 4])


def test_a_folder_for_each_class(cli, folder):
    linear(cli, (3, 4, 4), classes=2)
    result = cli(*IN_ORDER, "--data", "pets/", "--val-data", "pets", "--threads", "2")
    assert "skipped 3 stray files" in result.stderr
    assert_same_weights(weights(cli), descend(cli, *folder))
    assert (cli.folder / "out.labels.txt").read_text("utf-8") == "bee\némeu\n"

    (cli.folder / "names").write_text("émeu \nbee\t\n", "utf-8")
    cli(*IN_ORDER, "--data", "pets", "--labels", "names")
    assert_same_weights(weights(cli), descend(cli, folder[0], 1 - folder[1]))


@pytest.mark.usefixtures("folder")
def test_a_folder_gets_the_classifier_that_it_needs(cli):
    linear(cli, (3, 4, 4), classes=7)
    assert "one of 2" in cli(*TRAIN, "--data", "pets", "--epochs", "40", "--lr", "0.1").stderr
    ranked = cli("run", "out.onnx", "-i", "pets/émeu/7.PNG", "--labels", "out.labels.txt").stdout
    assert ranked.index("émeu") < ranked.index("bee")


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize("third_class", [False, True])
def test_with_all_frozen_a_folder_trains_a_new_classifier(cli, third_class):
    if third_class:
        (cli.folder / "pets" / "ötter").symlink_to("bee")
    small_cnn(cli)
    assert "of the classes 'bee', 'émeu'" in cli(*TRAIN, "--data", "pets", "--freeze", "*").stderr
    before, after = weights(cli, "model.onnx"), weights(cli)
    assert after["w"].shape == (8, 2 + third_class)
    assert after["b"].any()
    assert (after["k"] == before["k"]).all()
    assert "nowhere" in cli.error(*TRAIN, "--data", "pets", "--freeze", "nowhere")


@pytest.mark.usefixtures("folder")
def test_bad_folders(cli):
    small_cnn(cli, side="side")
    assert "a batch needs one size" in cli(*TRAIN, "--data", "pets", status=1).stderr
    assert "a folder for each class" in cli.error(*TRAIN, "--data", "pets/émeu")
    assert "class 'deeper'" in cli.error(*TRAIN, "--data", "pets", "--val-data", "pets/bee")
    broken = cli.folder / "pets/émeu/7.PNG"
    broken.write_bytes(broken.read_bytes()[:60])
    assert "7.PNG is not a readable" in cli(*TRAIN, "--data", "pets", "--crop=4", status=1).stderr


@pytest.mark.parametrize("label", [3, -1, 0.5, np.nan, 1e30])
def test_a_bad_label_is_named(cli, label):
    linear(cli)
    y = samples(cli, 10)[1].astype("f8")
    y[7] = label
    cli.array("y.npy", y)
    assert f"sample 7 of y.npy has the label {label:g}" in cli.error(*TRAIN, *FILES)
    assert not (cli.folder / "out.onnx").exists()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_named(cli, value):
    linear(cli)
    x, _ = samples(cli, 10)
    x[9, 2] = value
    cli.array("x.npy", x)
    result = cli(*IN_ORDER, *FILES, "--checkpoint-every", "1", status=1)
    assert "sample 9 of x.npy" in result.stderr
    assert (cli.folder / "out.checkpoint.safetensors").exists()


def test_divergence_keeps_the_last_good_checkpoint(cli):
    linear(cli)
    samples(cli, 10)
    run = [*IN_ORDER, *FILES, "--loss", "mse", "--epochs", "50"]
    result = cli(*run, "--lr", "50", status=1)
    assert "finite" in result.stderr or "infinite" in result.stderr
    assert "checkpoint is kept" in result.stderr
    assert not (cli.folder / "out.onnx").exists()
    assert "--lr was" in cli(*run, "--lr", "0.01", "--resume").stderr


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        ("--labels y.npy", 2, "--data is needed"),
        ("--data x.npy", 2, "no labels"),
        ("--data x.npy --labels y.npy --optimizer best", 2, "best"),
        ("--data x.npy --labels y.npy --lr -1", 2, "lr"),
        ("--data x.npy --labels y.npy --val-split 1", 2, "between 0 and 1"),
        ("--data x.npy --labels y.npy -o nowhere/out.onnx", 1, "cannot write nowhere"),
        ("--data x.npy --labels short.npy", 1, "x.npy has 10 samples, but short.npy has 9"),
        ("--data y.npy --labels y.npy", 1, "but y.npy is i64[10]"),
        ("--data x.npy --labels x.npy", 1, "not one-hot"),
        ("--data empty.npy --labels y.npy", 1, "no samples"),
        ("--data x.npy --labels words.txt", 1, "line 2 of words.txt has 'cat'"),
        ("--data x.npy --labels y.npy --accumulate 2", 1, "no update"),
    ],
)
def test_refusals(cli, flags, status, cause):
    linear(cli)
    samples(cli, 10)
    cli.array("short.npy", np.zeros(9, "i8"))
    cli.array("empty.npy", np.zeros((0, 4), "f4"))
    (cli.folder / "words.txt").write_text("1\ncat\n")
    assert cause in cli.error(*TRAIN, *flags.split(), status=status)


def test_a_terminal_gets_a_bar(cli):
    linear(cli)
    samples(cli, 10)
    ours, theirs = pty.openpty()
    command = [cli.path, *TRAIN, *FILES]
    subprocess.run(command, cwd=cli.folder, stderr=theirs, env={"TERM": "xterm"}, check=True)
    shown = os.read(ours, 4096).decode()
    os.close(ours)
    os.close(theirs)
    for part in ["\repoch 1/1 ", "loss", "accuracy", "samples/s", "left"]:
        assert part in shown
