"""Finding an MXNet model's files, reading every layout of them, and refusing bad ones."""

import json
import shutil
import struct
import subprocess

import numpy as np
import pytest

import headrace
from mxnet_support import CASES, assert_runs_as_recorded, recorded
from support import assert_close

FACES = "face_proposals"
WEIGHT = np.float32([[0, 1, 2], [0, 0, 0], [3, 0, 0], [0, 0, -4]])  # of the case "layouts"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(CASES / FACES, tmp_path / "visages détectés 人脸")


def edit_symbol(folder, change):
    path = folder / "model-symbol.json"
    symbol = json.loads(path.read_text())
    change(symbol, {node["name"]: node for node in symbol["nodes"]})
    path.write_text(json.dumps(symbol))


def old_params(arrays, has_magic=False):
    """A file of MXNet 0.11, or without the magic word, of an earlier one."""
    data = struct.pack("<3Q", 0x112, 0, len(arrays))
    for array in arrays.values():
        layout = f"<II{array.ndim}q" if has_magic else f"<I{array.ndim}I"
        data += struct.pack(layout, *[0xF993FAC8] * has_magic, array.ndim, *array.shape)
        data += struct.pack("<3i", 1, 0, 0) + array.tobytes()
    names = [struct.pack("<Q", len(name)) + name.encode() for name in arrays]
    return data + struct.pack("<Q", len(arrays)) + b"".join(names)


@pytest.mark.parametrize("part", ["", "model", "model-symbol.json", "model-0000.params"])
def test_folder_prefix_or_either_file(folder, part):
    model = headrace.load(folder / part)
    assert model.info["format"] == "mxnet"
    assert_runs_as_recorded(FACES, model)


@pytest.mark.parametrize("part", ["", "graph", "trained"])
def test_content_tells_the_files_apart(folder, part):
    (folder / "model-symbol.json").rename(folder / "graph")
    (folder / "model-0000.params").rename(folder / "trained")
    assert_runs_as_recorded(FACES, headrace.load(folder / part))


def test_the_tool_runs_it(folder, tool):
    np.save(folder / "x.npy", recorded(FACES, "in")["data"])
    command = [tool, "run", folder / "model", "-i", f"data={folder}/x.npy", "-o", folder / "y.npz"]
    subprocess.run(command, check=True, capture_output=True)
    assert_close(np.load(folder / "y.npz")["prob1_output"], recorded(FACES, "out")["0"])


def test_the_latest_epoch_unless_another_is_named(folder):
    (folder / "model-0000.params").rename(folder / "model-0010.params")
    for name in ("model-0009.params", "model-2-0011.params"):
        (folder / name).write_bytes(old_params({"arg:other": WEIGHT}))
    model = headrace.load(folder)
    assert "model-0010.params, the latest of 2" in " ".join(model.info["notices"])
    assert_runs_as_recorded(FACES, model)
    with pytest.raises(headrace.Error, match="'conv1_weight' is missing from .*model-0009"):
        headrace.load(folder, weights=folder / "model-0009.params")


def test_two_symbols_need_a_choice(folder):
    shutil.copy(CASES / "layouts" / "model-symbol.json", folder / "another-symbol.json")
    with pytest.raises(headrace.Error, match="2 MXNet symbols"):
        headrace.load(folder)
    assert_runs_as_recorded(FACES, headrace.load(folder / "model-0000.params"))
    with pytest.raises(headrace.Error, match="'fc_weight' is missing: no .params"):
        headrace.load(folder / "another")


def test_weights_without_a_symbol(folder):
    (folder / "model-symbol.json").unlink()
    with pytest.raises(headrace.Error, match="only MXNet weights.*export"):
        headrace.load(folder / "model-0000.params")


def test_a_byte_order_mark_and_crlf(folder):
    path = folder / "model-symbol.json"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert_runs_as_recorded(FACES, headrace.load(folder))


@pytest.mark.parametrize("key", ["attr", "param"])
def test_old_symbols(folder, key):
    def age(symbol, nodes):
        del symbol["attrs"]
        for node in nodes.values():
            node[key] = {k: v.replace(", ", "L,") for k, v in node.pop("attrs", {}).items()}
            node["inputs"] = [entry[:2] for entry in node["inputs"]]
            node["op"] = {"elemwise_add": "_Plus", "SoftmaxOutput": "Softmax"}.get(
                node["op"], node["op"]
            )
        del nodes["bn2"]["inputs"][3:]

    edit_symbol(folder, age)
    assert_runs_as_recorded(FACES, headrace.load(folder))


@pytest.mark.parametrize("layout", ["csr", "row_sparse", "v3"])
def test_layouts_that_mxnet_wrote(layout):
    model = headrace.load(CASES / "layouts", weights=CASES / "layouts" / layout)
    assert_runs_as_recorded("layouts", model)


@pytest.mark.parametrize("has_magic", [False, True])
def test_old_layouts(tmp_path, has_magic):
    (tmp_path / "old").write_bytes(old_params({"arg:fc_weight": WEIGHT}, has_magic))
    assert_runs_as_recorded("layouts", headrace.load(CASES / "layouts", weights=tmp_path / "old"))


@pytest.mark.parametrize(
    "parts",
    [
        {"": WEIGHT},
        {"/data": WEIGHT[[0, 2, 3]], "/indices": [0, 2, 3], "/shape": [4, 3], "/format": b"rsp"},
        {
            "/data": WEIGHT[WEIGHT != 0],
            "/indices": [1, 2, 0, 2],
            "/indptr": [0, 2, 2, 3, 4],
            "/shape": [4, 3],
            "/format": b"csr",
        },
    ],
)
def test_zips(tmp_path, parts):
    shutil.copy(CASES / "layouts" / "model-symbol.json", tmp_path)
    with (tmp_path / "model-0001.params").open("wb") as file:
        np.savez(file, **{f"arg:fc_weight{part}": array for part, array in parts.items()})
    assert_runs_as_recorded("layouts", headrace.load(tmp_path / "model-0001.params"))


def test_a_weight_of_another_shape_is_named(tmp_path):
    (tmp_path / "w").write_bytes(old_params({"arg:fc_weight": WEIGHT[:3]}))
    with pytest.raises(headrace.Error, match=r"'fc_weight' has shape \[3,3\]; expected \[4,"):
        headrace.load(CASES / "layouts", weights=tmp_path / "w")


def test_an_output_of_unknown_rank_is_not_converted(folder, tmp_path):
    def squeeze_all(symbol, nodes):
        nodes["pool1"] |= {"op": "squeeze", "attrs": {}}

    edit_symbol(folder, squeeze_all)
    with pytest.raises(headrace.Error, match="rank of output 'pool1_output'"):
        headrace.load(folder, output=["pool1_output"]).save(tmp_path / "out.onnx")
    assert not (tmp_path / "out.onnx").exists()


def test_all_unsupported_operators_are_listed(folder):
    def replace(symbol, nodes):
        nodes["pool1"]["op"], nodes["bn2"]["op"] = "Custom", "_contrib_Proposal"

    edit_symbol(folder, replace)
    with pytest.raises(headrace.Error, match="(?=.*Custom)(?=.*_contrib_Proposal)"):
        headrace.load(folder)
    assert headrace.load(folder, output=["prelu1_output"]).outputs


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("inputs", [[99, 0]], "node below"),
        ("inputs", [[0, 3]], "output 3 of 'data'"),
        ("inputs", [], "0 inputs"),
        ("attrs", {"kernel": "(2, two)"}, "kernel is .2, two."),
        ("attrs", {"kernel": "(2, 2)", "stride": "(1, 1, 1)"}, "stride has 3 items"),
        ("attrs", {"kernel": "(2, 2)", "pool_type": "median"}, "pool_type is 'median'"),
        ("attrs", {"kernel": [2, 2]}, "'kernel' is not a string"),
    ],
)
def test_bad_nodes(folder, key, value, message):
    edit_symbol(folder, lambda symbol, nodes: nodes["pool1"].update({key: value}))
    with pytest.raises(headrace.Error, match=message):
        headrace.load(folder)


@pytest.mark.parametrize("name", ["model-symbol.json", "model-0000.params"])
def test_truncated_files(folder, name):
    whole = (folder / name).read_bytes()
    for size in range(0, len(whole) - 1, 37):
        (folder / name).write_bytes(whole[:size])
        with pytest.raises(headrace.Error, match=name):
            headrace.load(folder / name)


@pytest.mark.parametrize("layout", ["csr", "row_sparse", "v3"])
def test_damaged_weights_load_or_fail_cleanly(tmp_path, layout):
    whole, refusals = (CASES / "layouts" / layout).read_bytes(), 0
    for at in range(len(whole)):
        (tmp_path / "w").write_bytes(whole[:at] + b"\xff" + whole[at + 1 :])
        try:
            headrace.load(CASES / "layouts", weights=tmp_path / "w")
        except headrace.Error:
            refusals += 1
    assert 0 < refusals < len(whole)


def test_a_bool_is_0_or_1(tmp_path):
    header = struct.pack("<3Q2I3i", 0x112, 0, 1, 1, 2, 1, 0, 7)
    (tmp_path / "w").write_bytes(header + bytes([1, 2]))
    with pytest.raises(headrace.Error, match="a bool is 2"):
        headrace.load(CASES / "layouts", weights=tmp_path / "w")


@pytest.mark.parametrize(
    ("op", "attrs", "message"),
    [
        ("_linalg_gemm2", {"axis": "1"}, "axis is 1; expected -2"),
        ("Dropout", {"mode": "always"}, "random in inference"),
        ("Reshape", {"shape": "(-9,)"}, "unknown code -9"),
        ("Reshape", {"shape": "(-4, 2)"}, "two sizes of a split"),
        ("RNN", {"state_size": "2", "num_layers": "1", "projection_size": "1"}, "projection_size"),
        ("RNN", {"state_size": "2", "num_layers": "0"}, "1 to 256 layers"),
        ("RNN", {"state_size": "2", "num_layers": "1"}, "does not fit the layers"),
    ],
)
def test_forms_that_are_refused(folder, op, attrs, message):
    def replace(symbol, nodes):
        nodes["pool1"] |= {"op": op, "attrs": attrs, "inputs": nodes["pool1"]["inputs"] * 2}

    edit_symbol(folder, replace)
    with pytest.raises(headrace.Error, match=message):
        headrace.load(folder)
