"""MXNet models give MXNet's answers, as they are and after conversion to ONNX."""

import gzip
import json
import re
import shutil

import numpy as np
import onnx
import pytest

import headrace
from agreement import onnxruntime_session
from mxnet_support import CASES, NAMES, assert_as_recorded, assert_runs_as_recorded, recorded
from support import ROOT, assert_close, shared_model


@pytest.mark.parametrize("name", NAMES)
def test_agrees_with_mxnet(name):
    assert_runs_as_recorded(name, headrace.load(CASES / name))


def cases_whose_first_input_is(kind):
    firsts = {name: recorded(name, "in").get("x0") for name in NAMES}
    return [name for name, x in firsts.items() if x is not None and x.dtype.kind == kind]


def load_undeclared(name, folder):
    shutil.copytree(CASES / name, folder, dirs_exist_ok=True)
    path = folder / "model-symbol.json"
    symbol = json.loads(path.read_text())
    for node in symbol["nodes"]:
        if node["name"] in recorded(name, "in"):
            del node["attrs"]
    path.write_text(json.dumps(symbol))
    return headrace.load(path)


@pytest.mark.parametrize("name", cases_whose_first_input_is("f"))
def test_needs_no_declared_type_or_rank(name, tmp_path):
    assert_runs_as_recorded(name, load_undeclared(name, tmp_path))


@pytest.mark.parametrize("name", cases_whose_first_input_is("i"))
def test_undeclared_integers_are_refused_where_they_would_become_floats(name, tmp_path):
    model = load_undeclared(name, tmp_path)
    if recorded(name, "out")["0"].dtype.kind == "i":
        assert_runs_as_recorded(name, model)
        return
    with pytest.raises(headrace.Error, match="is i32; expected f32"):
        model.run(recorded(name, "in"))


@pytest.mark.parametrize("name", NAMES)
def test_converts_to_onnx(name, tmp_path):
    path = tmp_path / "model.onnx"
    headrace.load(CASES / name).save(path)
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime_session(path)
    feeds = recorded(name, "in")
    for port in session.get_inputs():
        if len(port.shape) == 2:  # Nothing tells the rank of what a dense layer flattens.
            feeds[port.name] = feeds[port.name].reshape(len(feeds[port.name]), -1)
    assert_as_recorded(name, session.run(None, feeds))


def test_every_translation_has_a_case():
    seen = {kind for name in NAMES for kind in headrace.load(CASES / name).info["operators"]}
    sources = (ROOT / "src" / "formats" / "mxnet" / "rules").glob("*.c")
    tables = "".join(path.read_text().partition("const hr_mx_rule")[2] for path in sources)
    rules = re.findall(r'\{"([^"]*)"', tables)
    assert len(rules) > 150
    assert not [names for names in rules if not seen & set(names.split())]


def test_outputs_have_mxnets_names_and_any_can_be_chosen():
    feeds = recorded("face_proposals", "in")
    whole = headrace.load(CASES / "face_proposals")
    assert [port.name for port in whole.inputs] == ["data"]
    assert [port.name for port in whole.outputs] == ["prob1_output", "boxes_output"]
    cut = headrace.load(CASES / "face_proposals", output=["pool1_output", "boxes"]).run(feeds)
    assert cut["pool1_output"].shape == (1, 8, 6, 8)
    assert_close(cut["boxes"], recorded("face_proposals", "out")["1"])
    with pytest.raises(headrace.Error, match="no value 'absent_output'"):
        headrace.load(CASES / "face_proposals", output=["absent_output"])


def test_one_model_takes_any_size():
    model = headrace.load(CASES / "face_proposals")
    x = recorded("face_proposals", "in")["data"]
    assert model.run({"data": np.ones((2, 3, 20, 9), np.float32)})["boxes_output"].shape[2] == 18
    twice = model.run({"data": np.concatenate([x, x])})["boxes_output"]
    assert_close(twice[1:], recorded("face_proposals", "out")["1"])


def test_published_digit_classifier():
    folder = shared_model("mxnet/mnist-mlp")
    images = np.frombuffer(gzip.decompress((folder / "images.gz").read_bytes()), np.uint8, -1, 16)
    labels = np.frombuffer(gzip.decompress((folder / "labels.gz").read_bytes()), np.uint8, -1, 8)
    feeds = {"data": images.reshape(-1, 1, 28, 28)[:20].astype(np.float32) / 255}
    (chances,) = headrace.load(folder).run(feeds).values()
    assert (chances.argmax(1) == labels[:20]).all()
    logits = [-2.80523, -0.47683, 4.69598, 5.00794, -6.50784, -3.37391, -13.2202, 13.44524]
    assert_close(np.log(chances[0, :8] / chances[0, 7]), np.float32(logits) - np.float32(logits[7]))


def test_published_face_embedding_has_unit_length(rng):
    model = headrace.load(shared_model("mxnet/mobileface-v1"))
    (y,) = model.run({"data": rng.uniform(-1, 1, (2, 1, 100, 100)).astype(np.float32)}).values()
    assert y.shape == (2, 256)
    assert np.linalg.norm(y, axis=1) == pytest.approx(1, abs=1e-5)
