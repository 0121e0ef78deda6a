"""Paddle models give Paddle's answers, as they are and after conversion to ONNX."""

import re
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import headrace
from paddle_support import (
    CASES,
    NAMES,
    array_of,
    assert_as_recorded,
    assert_runs_as_recorded,
    recorded,
)
from support import ROOT, assert_close, shared_model

NOT_IN_ONNX = "LodOffsets|Sequence(Pool|Context|Index|Viterbi)|BoxSuppression|LSTMWithCells"


@pytest.mark.parametrize("name", NAMES)
def test_agrees_with_paddle(name):
    assert_runs_as_recorded(name)


@pytest.mark.parametrize("name", NAMES)
def test_converts_or_refuses_by_name(name, tmp_path):
    path = tmp_path / "model.onnx"
    try:
        headrace.load(CASES / name).save(path)
    except headrace.Error as error:
        assert re.search(NOT_IN_ONNX, str(error))
        assert not path.exists()
        return
    onnx.checker.check_model(path, full_check=True)
    feeds = {key: array_of(value) for key, value in recorded(name, "in").items()}
    outputs = onnxruntime.InferenceSession(path).run(None, feeds)
    assert_as_recorded(name, outputs, with_lod=False)


def test_every_translated_operator_has_a_case():
    seen = {"ProgramDesc": set(), "PIR": set()}
    for name in NAMES:
        info = headrace.load(CASES / name).info
        seen[info["properties"]["program"]] |= set(info["operators"])
    sources = (ROOT / "src" / "formats" / "paddle" / "rules").glob("*.c")
    tables = "".join(path.read_text().partition("const hr_pd_rule")[2] for path in sources)
    rules = re.findall(r'\{"([^"]*)",\s+"([^"]*)"', tables)
    assert len(rules) > 150
    untried = [
        names
        for rule in rules
        for names, kinds in zip(rule, seen.values(), strict=True)
        if names and not kinds & set(names.split())
    ]
    assert not untried, ", ".join(untried)


def test_declared_sizes_are_only_hints():
    model = headrace.load(CASES / "paddle2-max_pool")
    assert model.run({"x0": np.ones((3, 5, 9, 12), np.float32)})[model.outputs[0].name].shape == (
        3,
        5,
        4,
        5,
    )


def test_ports_are_in_column_order():
    """Paddle prepends each feed, so the file lists them backwards."""
    model = headrace.load(CASES / "paddle1-recommender")
    assert [(port.name, port.lod_levels) for port in model.inputs] == [
        ("x0", 0),
        ("x1", 1),
        ("x2", 1),
    ]


def test_an_inner_value_needs_only_its_own_inputs():
    name = "paddle1-word2vec"
    table = re.search(rb"embedding_\d+\.tmp_0", (CASES / name / "__model__").read_bytes())[
        0
    ].decode()
    model = headrace.load(CASES / name, output=[table, "shared_table"])
    (port,) = model.inputs
    ids = recorded(name, "in")[port.name]
    outputs = model.run({port.name: ids})
    assert_close(outputs[table], outputs["shared_table"][ids[:, 0]])
    with pytest.raises(headrace.Error, match="no variable 'absent'"):
        headrace.load(CASES / name, output=["absent"])


def test_sequences_do_not_depend_on_their_batch():
    model = headrace.load(CASES / "paddle1-stacked_lstm")
    words = recorded("paddle1-stacked_lstm", "in")["x0"]
    (together,) = model.run({"x0": words}).values()
    (offsets,) = words.lod
    for index, (start, end) in enumerate(zip(offsets, offsets[1:], strict=False)):
        (alone,) = model.run(
            {"x0": headrace.LoDTensor(words.array[start:end], [[0, end - start]])}
        ).values()
        assert_close(alone[0], together[index])


@pytest.mark.parametrize("word", [-1, 30])
def test_an_id_outside_the_table_is_an_error(word):
    model = headrace.load(CASES / "paddle1-text_convolution")
    with pytest.raises(headrace.Error, match="embedding"):
        model.run({"x0": headrace.LoDTensor(np.array([[1], [word]]), [[0, 2]])})


def test_a_missing_lod_is_an_error():
    with pytest.raises(headrace.Error, match="x0.*LoD"):
        headrace.load(CASES / "paddle1-text_convolution").run({"x0": np.array([[1], [2]])})


def picture(path, size, box=None):
    """BGR from 0 to 1, as [1, 3, height, width]."""
    image = pytest.importorskip("PIL.Image").open(path).convert("RGB").crop(box)
    pixels = np.asarray(image.resize(size, resample=2), np.float32)[..., ::-1] / 255
    return pixels.transpose(2, 0, 1)[None]


def run_one(folder, x):
    (y,) = headrace.load(folder).run({"x": x.astype(np.float32)}).values()
    return y


@pytest.mark.parametrize("turn", [0, 1])
def test_published_direction_classifier(turn):
    folder = shared_model("paddle/ppocr_v2_cls")
    x = picture(folder / f"textline_orientation_test_{turn}_{turn}.png", (192, 48))
    assert run_one(folder, x * 2 - 1)[0, turn] > 0.9999


@pytest.mark.parametrize(
    ("box", "text"),
    [((804, 174, 914, 198), "Web Compiler"), ((366, 174, 462, 198), "Visual Assist")],
)
def test_published_recogniser(box, text):
    folder = shared_model("paddle/ppocr_v2_rec_en")
    x = picture(folder / "vsext.png", ((box[2] - box[0]) * 32 // 24, 32), box)
    classes = run_one(folder, x * 2 - 1)[0].argmax(1)
    letters = ["", *(folder / "en_dict.txt").read_text().splitlines(), " "]
    assert "".join(letters[c] for c in classes[np.diff(classes, prepend=0) != 0]) == text


def test_published_text_detector():
    folder = shared_model("paddle/ppocr_v3_det")
    mean, deviation = np.reshape([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], (2, 3, 1, 1))
    x = (picture(folder / "5ghz.jpg", (320, 96)) - mean) / deviation
    assert (run_one(folder, x) > 0.3).mean() == pytest.approx(0.223, abs=0.002)


def test_the_example_reads_a_page():
    page = shared_model("images/page.png")
    models = shared_model("paddle")
    command = [sys.executable, ROOT / "examples" / "ocr.py", page]
    command += ["--detector", models / "ppocr_v3_det", "--recogniser", models / "ppocr_v2_rec_en"]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert lines[:2] == [
        "Region-based segmentation",
        "Let us first determine markers of the coins and the",
    ]
