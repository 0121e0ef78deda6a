"""Checkpoints: resuming, the frozen format, and files that do not fit."""

import json
import struct

import numpy as np
import pytest

import headrace
from support import ROOT
from training_support import assert_same_arrays, bag_of_words, cnn, draw_batch, expected_update, mlp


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


# Never write these again: every release must open them.
VERSION_1 = ROOT / "tests" / "python" / "checkpoint_v1.safetensors"  # mlp(), three steps of Adam
# cnn() with its head frozen, after three batches of SGD, two to an update.
VERSION_1_PENDING = VERSION_1.with_name("checkpoint_v1_pending.safetensors")


def read_safetensors(path):
    """The metadata and the f32 tensors."""
    content = path.read_bytes()
    (length,) = struct.unpack_from("<Q", content)
    header, data = json.loads(content[8 : 8 + length]), content[8 + length :]
    metadata = header.pop("__metadata__")
    return metadata, {
        name: np.frombuffer(data[slice(*entry["data_offsets"])], "<f4").reshape(entry["shape"])
        for name, entry in header.items()
    }


def test_a_version_1_checkpoint_resumes_adam():
    _, saved = read_safetensors(VERSION_1)
    trainer = headrace.Trainer(mlp().model(), lr=0.1)
    assert trainer.load_checkpoint(VERSION_1) == "three steps"
    assert_same_arrays(trainer.parameters(), {name: saved[name] for name in mlp().constants})
    assert trainer.step(np.ones((1, 4), np.float32), [0]).updates == 4
    expected = {}
    for name, gradient in trainer.gradients().items():
        moments = [saved[f"{which}_moment/{name}"] for which in ("first", "second")]
        options = {"optimizer": "adam", "lr": 0.1}
        expected[name] = expected_update(options, 4, saved[name], gradient, moments)
    assert_same_arrays(trainer.parameters(), expected, 1e-5)


def test_a_version_1_checkpoint_keeps_all_its_state_between_updates(tmp_path):
    trainer = headrace.Trainer(cnn().model(), optimizer="sgd", accumulate=2, freeze="head.*")
    trainer.save_checkpoint(tmp_path / "again", trainer.load_checkpoint(VERSION_1_PENDING))
    metadata, saved = read_safetensors(VERSION_1_PENDING)
    assert {"accumulated/conv.weight", "first_moment/norm.scale", "norm.mean"} < saved.keys()
    progress = [metadata[key] for key in ("seed", "batches", "updates", "pending_labels")]
    assert progress == ["5", "3", "1", "6"]
    metadata_again, saved_again = read_safetensors(tmp_path / "again")
    assert {key for key in metadata if metadata[key] != metadata_again[key]} == {
        "version",
        "checksum",
    }
    assert_same_arrays(saved_again, {k: v for k, v in saved.items() if not k.startswith("head.")})


def test_a_checkpoint_leaves_out_what_is_frozen_but_knows_it(tmp_path):
    net = mlp()
    headrace.Trainer(net.model(), freeze="hidden.*").save_checkpoint(tmp_path / "state")
    assert not [name for name in read_safetensors(tmp_path / "state")[1] if "hidden" in name]
    net.constants["hidden.bias"][0] += 1
    with pytest.raises(headrace.Error, match="frozen weights are not those"):
        headrace.Trainer(net.model(), freeze="hidden.*").load_checkpoint(tmp_path / "state")


def test_a_later_version_is_refused_whatever_else_it_holds(tmp_path):
    header = json.dumps({"__metadata__": {"content": "headrace-checkpoint", "version": "3"}})
    (tmp_path / "later").write_bytes(struct.pack("<Q", len(header)) + header.encode())
    with pytest.raises(headrace.Error, match="version 3, and needs a later headrace") as failure:
        headrace.Trainer(mlp().model()).load_checkpoint(tmp_path / "later")
    assert failure.value.status == headrace.Status.UNSUPPORTED


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"accumulate": 1}, "has accumulated 1 batches"),
        ({"freeze": "head.bias"}, "lacks 'first_moment/head.weight'"),
        ({"momentum": 0}, "has 'first_moment/.*', and this trainer has not"),
    ],
)
def test_a_checkpoint_of_other_state_is_refused(options, message):
    options = {"optimizer": "sgd", "accumulate": 2, "freeze": "head.*"} | options
    with pytest.raises(headrace.Error, match=message):
        headrace.Trainer(cnn().model(), **options).load_checkpoint(VERSION_1_PENDING)


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda data: data[:-9], {}, "truncated"),
        (lambda data: data[:40], {}, "truncated"),
        (lambda data: b"PK" * 20, {}, "not safetensors"),
        (lambda data: data[:-1] + b"\x7f", {}, "checksum"),
        (lambda data: data.replace(b'"version":"1"', b'"version":"7"'), {}, "version 7"),
        (lambda data: data.replace(b'"version":"1"', b'"version":"0"'), {}, "version 0"),
        (lambda data: data.replace(b"headrace-", b"somebody-"), {}, "not a checkpoint"),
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
