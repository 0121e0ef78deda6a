"""`headrace quantize`: its sources of calibration data and its report."""

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

from tool_samples import node, parameters
from tool_support import port

QUANTIZE = ["quantize", "model.onnx", "-o", "out.onnx", "--threads", "1"]


def network(cli, batch="batch"):
    cli.model(
        [
            node("Conv", ["x", "k1"], ["first"], "first", pads=[1] * 4),
            node("Relu", ["first"], ["relu"]),
            node("Conv", ["relu", "k2"], ["second"], "second"),
            node("Flatten", ["second"], ["flat"]),
            node("MatMul", ["flat", "w"], ["scores"], "last"),
        ],
        [port("x", "f4", [batch, 3, 6, 6])],
        [port("scores", "f4", [batch, 32])],
        initializer=parameters(k1=(32, 3, 3, 3), k2=(32, 32, 3, 3), w=(512, 32)),
    )


def error_in_onnxruntime(cli, x):
    sessions = [onnxruntime.InferenceSession(cli.folder / n) for n in ["model.onnx", "out.onnx"]]
    exact, rough = (np.stack([s.run(None, {"x": each[None]})[0] for each in x]) for s in sessions)
    return np.linalg.norm(rough - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize("batch", ["batch", 1])
@pytest.mark.parametrize("source", ["x.npz", "x=x.npy", "stack.npy", "bytes.npy", "pictures"])
def test_sources_of_calibration(cli, rng, source, batch):
    network(cli, batch)
    pixels = rng.integers(0, 256, (19, 6, 6, 3), "u1")
    x = (pixels / 255).transpose(0, 3, 1, 2)
    np.savez(cli.folder / "x.npz", x=x, labels=np.zeros(19))
    for name, array in {"x.npy": x, "stack.npy": x[:, None], "bytes.npy": pixels}.items():
        cli.array(name, array)
    (cli.folder / "pictures").mkdir()
    for index, picture in enumerate(pixels):
        Image.fromarray(picture).save(cli.folder / "pictures" / f"{index}.png")

    report = cli.json(*QUANTIZE, "--calibration", source)
    assert report["mode"] == "static"
    error = error_in_onnxruntime(cli, x.astype("f4"))
    assert 0 < error < 0.05
    assert report["outputs"][0]["error"] == pytest.approx(error, rel=0.3)


def test_dynamic_without_data(cli, rng):
    network(cli)
    assert "dynamic" in cli(*QUANTIZE).stdout
    assert 0 < error_in_onnxruntime(cli, rng.random((4, 3, 6, 6), "f4")) < 0.05


def test_the_table_kept_layers_and_the_budget(cli, rng):
    network(cli)
    x = rng.random((16, 3, 6, 6), "f4")
    command = [*QUANTIZE, "--calibration", cli.array("x.npy", x)]
    result = cli(*command, "--keep-f32", "sec*", "--samples", "10")
    assert "calibrating: 10/10" in result.stderr
    assert "scores" in result.stdout
    assert "second" in result.stdout.split("in f32")[1]
    assert "QuantizeLinear" in {n.op_type for n in onnx.load(cli.folder / "out.onnx").graph.node}

    budget = 0.8 * cli.json(*command)["outputs"][0]["error"]
    report = cli.json(*command, "--error-budget", str(budget))
    assert report["outputs"][0]["error"] <= budget
    assert not all(layer["quantized"] for layer in report["layers"])


def test_refusals(cli):
    network(cli)
    assert "--out is needed" in cli.error("quantize", "model.onnx", status=2)
    assert "weight_bits" in cli.error(*QUANTIZE, "--weight-bits", "3", status=2)
    cli.array("x.npy", np.zeros((4, 5), "f4"))
    assert "x.npy is f32[4,5]" in cli.error(*QUANTIZE, "--calibration", "x.npy")
    cli.array("x.npy", np.full((1, 3, 6, 6), np.nan, "f4"))
    assert "sample 0 of x.npy holds NaN" in cli.error(*QUANTIZE, "--calibration", "x.npy")
    assert not (cli.folder / "out.onnx").exists()
