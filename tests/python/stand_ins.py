"""Tiny models and data under the file names that the manual's examples use."""

import gzip
import json
import shutil
import struct

import numpy as np
from PIL import Image

from support import MODELS, ROOT, make_model, node

# The examples that name one of these skip where the real models are missing.
REAL_MODELS = {
    "ch_PP-OCRv3_det": "paddle/ppocr_v3_det",
    "ultraface.onnx": "onnx/ultraface/model.onnx",
    "silero_vad.onnx": "onnx/silero_vad/model.onnx",
}

rng = np.random.default_rng(0)


def floats(*shape):
    return rng.uniform(-1, 1, shape).astype(np.float32)


def classifier(size, classes):
    nodes = [
        node("Conv", ["x", "conv1.weight"], ["conv1"], "conv1", strides=[4, 4]),
        node("Relu", ["conv1"], ["relu1"]),
        node("Conv", ["relu1", "layer4.weight"], ["layer4"], "layer4", strides=[2, 2]),
        node("GlobalAveragePool", ["layer4"], ["pool5"]),
        node("Flatten", ["pool5"], ["features"]),
        node("Gemm", ["features", "fc.weight", "fc.bias"], ["logits"], "fc", transB=1),
    ]
    weights = {
        "conv1.weight": floats(16, 3, 3, 3) / 4,
        "layer4.weight": floats(16, 16, 3, 3) / 8,
        "fc.weight": floats(classes, 16),
        "fc.bias": floats(classes),
    }
    inputs = {"x": (np.float32, ["batch", 3, size, size])}
    return make_model(nodes, inputs, {"logits": (np.float32, ["batch", classes])}, weights)


def encoder():
    nodes = [
        node("Gather", ["embeddings", "input_ids"], ["tokens"]),
        node("MatMul", ["tokens", "weight"], ["last_hidden_state"]),
    ]
    inputs = dict.fromkeys(["input_ids", "attention_mask"], (np.int64, ["batch", "sequence"]))
    weights = {"embeddings": floats(200, 32), "weight": floats(32, 32)}
    return make_model(nodes, inputs, ["last_hidden_state"], weights)


def mxnet_symbol():
    data = {"op": "null", "name": "data", "inputs": []}
    layer = {"op": "Flatten", "name": "fc1", "inputs": [[0, 0, 0]]}
    return json.dumps({"nodes": [data, layer], "arg_nodes": [0], "heads": [[1, 0, 0]]})


def variables():
    """Those that a Python example may use without defining them."""
    return {
        "array": floats(1, 3, 32, 32),
        "faces": floats(2, 3, 8, 8),
    }


def write_image(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(rng.integers(0, 256, (48, 64, 3), np.uint8)).save(path)


def write_idx(path, array):
    header = struct.pack(f">2xBB{array.ndim}I", 8, array.ndim, *array.shape)
    path.write_bytes(gzip.compress(header + array.tobytes()))


def write_all(folder):
    models = {"model": classifier(32, 10), "bert": encoder()}
    for name, model in (
        models | dict.fromkeys(["resnet18", "resnet50"], classifier(224, 1000))
    ).items():
        (folder / f"{name}.onnx").write_bytes(model)
    (folder / "model-symbol.json").write_text(mxnet_symbol())
    (folder / "model-0000.params").write_bytes(struct.pack("<4Q", 0x112, 0, 0, 0))
    arrays = {
        "x": floats(64, 3, 32, 32),
        "y": rng.integers(0, 10, 64),
        "face": floats(1, 3, 8, 8),
        "page": floats(1, 3, 64, 64),
    }
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    np.savez(folder / "samples.npz", x=arrays["x"][:16])
    shutil.copy(ROOT / "examples" / "demo" / "fashion.onnx", folder / "cnn.onnx")
    for part in ("train", "t10k"):
        pixels = rng.integers(0, 256, (64, 28, 28), np.uint8)
        write_idx(folder / f"{part}-images-idx3-ubyte.gz", pixels)
        write_idx(folder / f"{part}-labels-idx1-ubyte.gz", arrays["y"].astype(np.uint8))
    (folder / "imagenet.txt").write_text("".join(f"class {index}\n" for index in range(1000)))
    photos = [f"photos/{kind}/{index}.jpg" for kind in ("cats", "dogs") for index in range(10)]
    for name in ["cat.jpg", "chelsea.png", "people.jpg", *photos]:
        write_image(folder / name)
    (folder / "shoes").symlink_to("photos")
    for name, source in REAL_MODELS.items():
        if (MODELS / source).exists():
            (folder / name).symlink_to(MODELS / source)
    for name in ("examples", "include"):
        shutil.copytree(ROOT / name, folder / name)
