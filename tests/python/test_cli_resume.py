"""`headrace train` under signals and under mpirun: what is resumed equals an unbroken run."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tool_samples import (
    FILES,
    assert_same_weights,
    linear,
    records,
    samples,
    small_cnn,
    wait_for_steps,
    weights,
)
from tool_support import Tool

TRAIN = ["train", "model.onnx", *FILES, "--threads", "1", "--log", "log.jsonl", "-o", "out.onnx"]
LONG = [*TRAIN, "--epochs", "3", "--batch", "4", "--schedule", "cosine", "--val-split", "0.1"]
MPIRUN = ["mpirun", "-n", "2", "--oversubscribe", "--bind-to", "none", "--allow-run-as-root"]


@pytest.fixture
def mpi(cli):
    """mpirun as a tool, whose first arguments start two ranks of ours."""
    if not shutil.which("mpirun") or not (cli.path.parents[1] / "lib/libheadrace_mpi.so").exists():
        pytest.skip("the tool was built without MPI")
    return lambda *words: Tool(MPIRUN[0], cli.folder)(*MPIRUN[1:], cli.path, *words)


def results(cli):
    """Takes the model and the log's figures out of the folder, and removes the checkpoint."""
    found = (cli.folder / "out.onnx").read_bytes(), records(cli, "step")
    losses = [(epoch["loss"], epoch["val_loss"]) for epoch in records(cli, "epoch")]
    for name in ["out.onnx", "log.jsonl", "out.checkpoint.safetensors"]:
        (cli.folder / name).unlink()
    return *found, losses


def start(cli, command, steps):
    process = subprocess.Popen(
        command, cwd=cli.folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )
    wait_for_steps(process, cli.folder / "log.jsonl", steps)
    return process


@pytest.mark.parametrize(
    "flags", [["--checkpoint-every=100"], ["--checkpoint-every=7", "--accumulate=4"], []]
)
def test_kills_change_nothing(cli, flags):
    small_cnn(cli, 16)
    samples(cli, 811, (3, 16, 16))
    cli(*LONG, *flags)
    unbroken = results(cli)
    # At once, before the first checkpoint, within an epoch, and at the end of one.
    for steps in [0, 3, 120, 183, 184, 301]:
        process = start(cli, [cli.path, *LONG, *flags, "--resume"], steps)
        process.kill()
        process.communicate()
    assert "resuming" in cli(*LONG, *flags, "--resume").stderr
    assert results(cli) == unbroken


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_a_checkpoint(cli, number):
    small_cnn(cli, 16)
    samples(cli, 400, (3, 16, 16))
    command = [*LONG, "--accumulate=3", "--total-steps=100"]
    process = start(cli, [cli.path, *command, "--epochs=1000000"], 5)
    process.send_signal(number)
    assert "add --resume" in process.communicate()[1]
    assert process.returncode == 1
    assert not (cli.folder / "out.onnx").exists()
    last = records(cli, "step")[-1]
    command.append(f"--epochs={last['epoch'] + 1}")
    assert f"at step {last['step']} of" in cli(*command, "--resume").stderr
    resumed = results(cli)
    cli(*command)
    assert resumed == results(cli)


def test_what_must_match(cli):
    linear(cli)
    x, _ = samples(cli, 40)
    cli(*TRAIN, "--epochs=2")
    assert "--batch was 32, and is now 8" in cli.error(*TRAIN, "--resume", "--batch=8")
    assert "--seed was 0" in cli.error(*TRAIN, "--resume", "--seed=1")
    assert "past --epochs 1" in cli.error(*TRAIN, "--resume")
    cli.array("x.npy", x[::-1])
    assert "checksum of the data" in cli.error(*TRAIN, "--resume")
    (cli.folder / "out.checkpoint.safetensors").write_bytes(b"\0" * 20)
    assert "out.checkpoint.safetensors" in cli.error(*TRAIN, "--resume")


def test_a_lone_run_does_not_need_mpi(cli):
    linear(cli)
    samples(cli, 10)
    traced = os.environ | {"LD_DEBUG": "files"}
    run = subprocess.run([cli.path, *TRAIN], cwd=cli.folder, env=traced, capture_output=True)
    assert run.returncode == 0
    assert b"libheadrace" in run.stderr
    assert b"libmpi" not in run.stderr


def test_two_ranks_equal_one_process(cli, mpi):
    """The shares are uneven, and the last batch has fewer samples than there are ranks."""
    small_cnn(cli)
    samples(cli, 40, (3, 8, 8))
    command = [*LONG, "--batch=5", "--batch-norm=frozen", "--no-dropout", "--lr=0.01"]
    alone = cli(*command).stdout
    expected, epochs = weights(cli), records(cli, "epoch")
    assert len(mpi(*command).stdout.splitlines()) == len(alone.splitlines())
    assert_same_weights(weights(cli), expected)
    for shared, own in zip(records(cli, "epoch"), epochs, strict=True):
        for key in ["step", "loss", "accuracy", "val_loss", "val_accuracy"]:
            assert shared[key] == pytest.approx(own[key], 1e-5)


def find_rank(launcher, rank):
    children = Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text().split()
    mark = f"OMPI_COMM_WORLD_RANK={rank}\0".encode()
    return next(int(pid) for pid in children if mark in Path(f"/proc/{pid}/environ").read_bytes())


@pytest.mark.parametrize(
    ("rank", "number"), [(0, signal.SIGKILL), (1, signal.SIGKILL), (1, signal.SIGTERM)]
)
def test_a_lost_rank_leaves_a_checkpoint(cli, mpi, rank, number):
    small_cnn(cli, 16)
    samples(cli, 200, (3, 16, 16))
    command = [*LONG, "--total-steps=100", "--batch=8"]
    launcher = start(cli, [*MPIRUN, cli.path, *command, "--epochs=1000000"], 5)
    os.kill(find_rank(launcher, rank), number)
    launcher.communicate(timeout=60)
    assert launcher.returncode != 0
    command.append(f"--epochs={records(cli, 'step')[-1]['epoch'] + 1}")
    assert "resuming" in mpi(*command, "--resume").stderr
    resumed = results(cli)[0]
    mpi(*command)
    assert resumed == results(cli)[0]
