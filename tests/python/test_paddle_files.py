"""Finding a Paddle model's files, and refusing bad ones."""

import contextlib
import json
import shutil

import pytest

import headrace
from paddle_support import CASES, assert_runs_as_recorded, recorded

SEPARATE, COMBINED = "paddle1-digits", "paddle1-ssd"
PDMODEL, PIR = "paddle2-segmenter", "paddle3-segmenter"


@pytest.fixture
def copy(tmp_path):
    return lambda name: shutil.copytree(CASES / name, tmp_path / "mes modèles 模型 v1.0")


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        (SEPARATE, ["__model__"]),
        (COMBINED, ["__model__", "__params__"]),
        (PDMODEL, ["inference", "inference.pdmodel", "inference.pdiparams"]),
        (PIR, ["inference", "inference.json", "inference.pdiparams"]),
    ],
)
def test_the_folder_the_prefix_or_either_file(name, parts, copy, monkeypatch):
    folder = copy(name)
    for part in ["", *parts]:
        assert assert_runs_as_recorded(name, f"{folder}/{part}").info["format"] == "paddle"
    monkeypatch.chdir(folder)
    assert_runs_as_recorded(name, parts[-1])


def test_one_of_the_separate_weights_leads_to_the_model():
    assert_runs_as_recorded(SEPARATE, next((CASES / SEPARATE).glob("fc_*.w_0")))


@pytest.mark.parametrize("name", [COMBINED, PIR])
def test_files_are_told_by_content(name, copy):
    folder = copy(name)
    for number, path in enumerate(sorted(folder.iterdir())):
        path.rename(folder / f"file{number}.onnx")
    assert_runs_as_recorded(name, folder)


def test_the_latest_weights_are_taken_unless_others_are_named(copy):
    folder = copy(PDMODEL)
    weights = (folder / "inference.pdiparams").rename(folder / "pass-10")
    (folder / "pass-9").write_bytes(weights.read_bytes()[:-4] + b"\0\0\x80\x3f")
    assert "pass-10" in assert_runs_as_recorded(PDMODEL, folder).info["notices"][0]
    with pytest.raises(AssertionError, match="output 0"):
        assert_runs_as_recorded(PDMODEL, folder, weights=folder / "pass-9")


def test_several_programs_need_a_choice(copy):
    folder = copy(PDMODEL)
    shutil.copy(folder / "inference.pdmodel", folder / "other.pdmodel")
    with pytest.raises(headrace.Error, match="inference.pdmodel and other.pdmodel"):
        headrace.load(folder)


def test_json_in_any_formatting(copy):
    path = copy(PIR) / "inference.json"
    program = dict(reversed(json.loads(path.read_text(), parse_int=float).items()))
    path.write_text("\n" + json.dumps(program, indent="\t"), "utf-8-sig", newline="\r\n")
    assert_runs_as_recorded(PIR, path)


def test_unsupported_operators_are_listed_together(copy):
    path = copy(PIR) / "inference.json"
    path.write_text(
        path.read_text().replace('"1.hardswish"', '"1.odd"').replace('"1.sigmoid"', '"1.even"')
    )
    with pytest.raises(headrace.Error, match=r"odd \(2\), even \(1\)") as caught:
        headrace.load(path)
    assert caught.value.status == headrace.Status.UNSUPPORTED


@pytest.mark.parametrize(
    ("attribute", "message"),
    [
        ({"N": "groups", "AT": {"#": "0.a_i32", "D": None}}, "'groups' lacks a number"),
        ({"N": "fuse_relu", "AT": {"#": "0.a_bool", "D": True}}, "fuse_relu is set"),
    ],
)
def test_attributes_that_cannot_be_passed_over(attribute, message, copy):
    path = copy(PIR) / "inference.json"
    start = '"1.conv2d","A":['
    path.write_text(path.read_text().replace(start, f"{start}{json.dumps(attribute)},"))
    with pytest.raises(headrace.Error, match=message):
        headrace.load(path)


def test_a_missing_weight_is_named(copy):
    weight = next(copy(SEPARATE).glob("fc_*.b_0"))
    weight.unlink()
    with pytest.raises(headrace.Error, match=f"weight '{weight.name}'"):
        headrace.load(weight.parent)


def test_a_weight_of_another_shape_is_named(copy):
    weight = next(copy(SEPARATE).glob("fc_*.b_0"))
    shutil.copy(weight.with_suffix(".w_0"), weight)
    with pytest.raises(headrace.Error, match=rf"'{weight.name}'.*\[5,10\].*declares f32 \[10\]"):
        headrace.load(weight.parent)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-1], r"weight 'conv2d.*cut short"),
        (lambda data: data + data, "belongs to another program"),
        (lambda data: b"", "weight 'batch_norm.*empty"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        (lambda data: (CASES / "paddle2-ernie" / "inference.pdiparams").read_bytes(), "declares"),
    ],
)
def test_bad_combined_weights(change, message, copy):
    path = copy(PDMODEL) / "inference.pdiparams"
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(headrace.Error, match=message):
        headrace.load(path.parent)


def test_no_weights_at_all(copy):
    folder = copy(PIR)
    (folder / "inference.pdiparams").unlink()
    with pytest.raises(headrace.Error, match="weight 'batch_norm.* is missing"):
        headrace.load(folder)


def test_a_weights_name_cannot_leave_the_folder(copy):
    folder = copy(SEPARATE)
    weight = next(folder.glob("fc_*.b_0"))
    outside = "../" + weight.name[3:]
    weight.rename(folder / outside)
    program = folder / "__model__"
    program.write_bytes(program.read_bytes().replace(weight.name.encode(), outside.encode()))
    with pytest.raises(headrace.Error, match="leads out of"):
        headrace.load(folder)


FILES = [
    (COMBINED, "__model__"),
    (COMBINED, "__params__"),
    (PIR, "inference.json"),
    ("paddle1-gru_tagger", "__model__"),
]


@pytest.mark.parametrize(("name", "file"), FILES)
def test_truncated_files_are_refused(name, file, copy):
    path = copy(name) / file
    data = path.read_bytes()
    for twentieths in range(16):
        path.write_bytes(data[: len(data) * twentieths // 20])
        with pytest.raises(headrace.Error):
            headrace.load(path.parent)


@pytest.mark.parametrize(("name", "file"), FILES)
def test_damaged_files_run_or_give_an_error(name, file, copy, rng):
    path = copy(name) / file
    data = path.read_bytes()
    for place in rng.integers(len(data), size=60):
        path.write_bytes(
            data[:place] + bytes([data[place] ^ 1 << rng.integers(4)]) + data[place + 1 :]
        )
        with contextlib.suppress(headrace.Error):
            headrace.load(path.parent).run(recorded(name, "in"))
    path.write_bytes(data)
    assert_runs_as_recorded(name, path.parent)
