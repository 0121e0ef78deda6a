"""An open model is beyond the reach of what happens to its files, and outputs spare inputs."""

import os
import re
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from PIL import Image

import headrace
import mxnet_support
import paddle_support
from tool_samples import linear
from tool_support import port


def export(path, value, rows, is_external=False):
    """A table, which runs read where it lies, and a matrix, which is packed."""
    weights = [
        numpy_helper.from_array(np.full(shape, value, "f4"), name)
        for name, shape in {"table": (rows, 64), "w": (64, 8)}.items()
    ]
    nodes = [
        helper.make_node("Gather", ["table", "x"], ["e"]),
        helper.make_node("MatMul", ["e", "w"], ["y"]),
    ]
    ports = [port("x", "i8", ["n"])], [port("y", "f4", ["n", 8])]
    graph = helper.make_graph(nodes, "g", *ports, weights)
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    onnx.save(model, path, save_as_external_data=is_external, location="weights.bin")


def overwrite(path):
    with path.open("r+b") as file:
        file.write(b"\x7f" * path.stat().st_size)


@pytest.mark.parametrize("rows", [100, 5000], ids=["in memory", "on disk"])
@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize("change", [overwrite, lambda path: os.truncate(path, 0), os.remove])
def test_an_open_model_keeps_its_answers(tmp_path, rows, is_external, change):
    export(tmp_path / "m.onnx", 1, rows, is_external)
    cold, warm = (headrace.load(tmp_path / "m.onnx", threads=1) for _ in range(2))
    warm.run(np.array([0]))
    warm.trim()
    for path in list(tmp_path.iterdir()):
        change(path)
    feed = np.full(40, rows - 1)
    for outputs in (cold.run(feed), warm.run(feed), cold.check(feed)):
        np.testing.assert_array_equal(outputs["y"], np.full((40, 8), 64))
    assert warm.profile(feed, runs=1)["steps"]
    cold.save(tmp_path / "again.onnx")
    assert headrace.load(tmp_path / "again.onnx").run(feed)["y"][0, 0] == 64


@pytest.mark.parametrize(
    ("support", "pattern"), [(paddle_support, "*/*.pdiparams"), (mxnet_support, "*/*.params")]
)
def test_weights_of_other_formats_may_be_overwritten(cli, support, pattern):
    weights = max(support.CASES.glob(pattern), key=lambda path: path.stat().st_size)
    name = weights.parent.name
    folder = shutil.copytree(weights.parent, cli.folder / name)
    message = cli.error("convert", name, f"{name}/{weights.name}", status=2)
    assert "a file of the model" in message
    model = headrace.load(folder, threads=1)
    overwrite(folder / weights.name)
    support.assert_as_recorded(name, model.run(support.recorded(name, "in")).values())


def test_a_model_opens_where_no_file_may_be_written(tmp_path):
    export(tmp_path / "m.onnx", 1, 5000)
    program = "import headrace; print(headrace.load('m.onnx').run([4999])['y'][0, 0])"
    done = subprocess.run(
        [sys.executable, "-B", "-c", program],
        cwd=tmp_path,
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)),
    )
    assert done.stdout == b"64.0\n"


@pytest.mark.parametrize("exists", [False, True])
def test_saving_through_links_writes_their_target(tmp_path, exists):
    export(tmp_path / "m.onnx", 1, 10)
    (tmp_path / "versions").mkdir()
    if exists:
        (tmp_path / "versions/3.onnx").write_text("old")
    (tmp_path / "versions/latest").symlink_to("3.onnx")
    (tmp_path / "link.onnx").symlink_to(tmp_path / "versions/latest")
    model = headrace.load(tmp_path / "m.onnx")
    model.save(tmp_path / "link.onnx")
    assert (tmp_path / "link.onnx").is_symlink() and (tmp_path / "versions/latest").is_symlink()
    onnx.checker.check_model(tmp_path / "versions/3.onnx")
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(headrace.Error, match="symbolic links"):
        model.save(tmp_path / "loop")


@pytest.mark.parametrize(
    "command",
    [
        "run m.onnx -i d.npz -o m.onnx",
        "run m.onnx -i x=d.npz -o ./soft",
        "run m.onnx -i soft -o hard",
        "run m.onnx -i d.npz -o weights.bin",
        "bench m.onnx --runs 1 --trace m.onnx",
        "convert m.onnx weights.bin",
        "quantize m.onnx --calibration d.npz:x -o d.npz",
        "quantize m.onnx --calibration images -o images/a/1.png",
        "train m.onnx --data d.npz -o t.onnx --log d.npz",
        "train m.onnx --data d.npz -o t.onnx --log m.onnx",
        "train m.onnx --data d.npz -o t.onnx --log ./t.onnx",
        "train m.onnx --data d.npz --checkpoint m.onnx",
        "train m.onnx --data d.npz --val-data t.checkpoint.safetensors -o t.onnx",
    ],
)
def test_an_output_never_replaces_an_input(cli, command):
    model = onnx.load(cli.folder / linear(cli))
    external = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    onnx.save(model, cli.folder / "m.onnx", **external)
    np.savez(cli.folder / "d.npz", x=np.ones((8, 4), "f4"), y=np.arange(8) % 2)
    shutil.copy(cli.folder / "d.npz", cli.folder / "t.checkpoint.safetensors")
    (cli.folder / "soft").symlink_to("d.npz")
    os.link(cli.folder / "d.npz", cli.folder / "hard")
    (cli.folder / "images/a").mkdir(parents=True)
    Image.new("L", (2, 2)).save(cli.folder / "images/a/1.png")
    before = {path: path.read_bytes() for path in cli.folder.rglob("*") if path.is_file()}
    assert re.search("would replace|the same file", cli.error(*command.split(), status=2))
    assert {path: path.read_bytes() for path in cli.folder.rglob("*") if path.is_file()} == before


def test_a_model_may_replace_its_source(cli):
    np.savez(cli.folder / "d.npz", x=np.ones((8, 4), "f4"), y=np.arange(8) % 2)
    cli("convert", linear(cli), "model.onnx")
    cli("train", "model.onnx", "--data", "d.npz", "-o", "model.onnx", "--threads", "1")
    cli("quantize", "model.onnx", "-o", "./model.onnx", "--threads", "1")
    with pytest.raises(headrace.Error, match="would replace an input"):
        headrace.quantize(cli.folder / "model.onnx", cli.folder / "d.npz", cli.folder / "d.npz")


def test_no_run_path_leads_to_the_current_folder(cli):
    build = Path(cli.path).parents[1]
    patterns = "lib/*.so", "lib/headrace/*.so*", "python/headrace/*.so"
    files = [cli.path, *(file for pattern in patterns for file in build.glob(pattern))]
    headers = subprocess.run(["objdump", "-p", *files], capture_output=True, text=True).stdout
    entries = ":".join(re.findall(r"^ +R(?:UN)?PATH +(.*)$", headers, re.M)).split(":")
    assert [entry for entry in entries if not entry.startswith(("/", "$ORIGIN"))] == []
