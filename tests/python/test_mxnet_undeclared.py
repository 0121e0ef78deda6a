"""MXNet symbols whose inputs have no declared type or rank."""

import json
import shutil

import numpy as np
import onnx
import pytest

import headrace
from agreement import onnxruntime_session
from mxnet_support import CASES, NAMES, assert_as_recorded, recorded

RECURRENT = [name for name in NAMES if "RNN" in (CASES / name / "model-symbol.json").read_text()]


@pytest.mark.parametrize("dtype", ["u1", "i1", "i4", "i8", "f2", "f4"])
@pytest.mark.parametrize("bounds", [(-1, 300), (-1000, 200), (-3e10, 3e10), (-1e30, 1e30)])
def test_clip_bounds_do_not_wrap(dtype, bounds, tmp_path):
    attrs = {"a_min": str(bounds[0]), "a_max": str(bounds[1])}
    nodes = [
        {"op": "null", "name": "data", "inputs": []},
        {"op": "clip", "name": "clip", "attrs": attrs, "inputs": [[0, 0, 0]]},
    ]
    path = tmp_path / "model-symbol.json"
    path.write_text(json.dumps({"nodes": nodes, "arg_nodes": [0], "heads": [[1, 0, 0]]}))
    x = np.int64([0, 1, 100, 127, 250, -128, -2000, 40000]).astype(dtype)
    (y,) = headrace.load(path).run(x).values()
    np.testing.assert_array_equal(y, np.clip(x.astype("f8"), *bounds).astype(dtype), strict=True)


@pytest.mark.parametrize("name", RECURRENT)
def test_recurrent_layers_convert(name, tmp_path):
    shutil.copytree(CASES / name, tmp_path, dirs_exist_ok=True)
    path, feeds = tmp_path / "model-symbol.json", recorded(name, "in")
    symbol = json.loads(path.read_text())
    for node in symbol["nodes"]:
        if node["name"] in feeds:
            del node["attrs"]
    path.write_text(json.dumps(symbol))
    headrace.load(path).save(tmp_path / "model.onnx")
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    assert_as_recorded(name, onnxruntime_session(tmp_path / "model.onnx").run(None, feeds))
