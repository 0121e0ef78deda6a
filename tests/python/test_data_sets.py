"""Data sets as people keep them, what a trained model remembers of them, and Trainer.fit."""

import json
import shutil

import numpy as np
import onnx
import pytest
from PIL import Image

import headrace
import llama
import mxnet_support
from decoder_support import tiny, tokens
from headrace._data import open_dataset
from tool_samples import assert_same_weights, linear, node, parameters, small_cnn, weights
from tool_support import port

TRAIN = ["train", "model.onnx", "-o", "out.onnx", "--threads", "1"]
FEATURES = np.array([[1.5, -2, 0.25, 1234.5], [0.5, 3, 4, 5], [7, 8, 9.75, 1], [2, 0.125, 1, 6]])
NAMES, NUMBERS = ["dog", "cat, wild", "café", "dog"], [2, 1, 0, 2]


def image_folder(cli, levels, count=6, kinds=("png",)):
    rng = np.random.default_rng(0)
    for (name, level), kind in zip(levels.items(), kinds * 3, strict=False):
        (cli.folder / "images" / name).mkdir(parents=True)
        for i in range(count):
            pixels = rng.integers(level, level + 80, (12, 10, 3), np.uint8)
            Image.fromarray(pixels).save(cli.folder / f"images/{name}/{i}.{kind}")
    return cli.folder / "images"


def samples_of(cli, data, labels=None, epoch=0, **options):
    """All inputs, their labels and the class names, as a trainer of model.onnx gets them."""
    trainer = headrace.Trainer(cli.folder / "model.onnx", threads=1)
    dataset = open_dataset(trainer._model, trainer._core, data, labels, options, [])
    dataset.attach(trainer._core, True)
    x, y = dataset.batch(np.arange(dataset.facts()[0]), np.arange(0), epoch)
    return x, y.tolist(), trainer.build().classes


def rows(separator=",", decimal=".", labels=NAMES, index=False):
    lines = []
    for i, row in enumerate(FEATURES):
        cells = [str(i)] * index + [f"{value:g}".replace(".", decimal) for value in row]
        cells += [str(labels[i])] if labels else []
        lines.append(separator.join(f'"{c}"' if separator in c else c for c in cells))
    return "\n".join(lines) + "\n"


TABLES = {
    "plain": rows(),
    "header": "a,b,c,d,kind\n" + rows(),
    "pandas": ",0,1,2,3,label\n" + rows(index=True),
    "unnamed index": rows(index=True),
    "R": '"a" "b" "c" "d" "kind"\n' + rows(" ", index=True),
    "German Excel": "sep=;\nId;a;b;c;d;Art\n" + rows(";", ",", index=True) + ";;;;;\n",
    "quoted decimal commas": rows(",", ","),
    "thousands": rows().replace("1234.5", '"1,234.5"'),
    "title and tabs": "Measurements\n\na\tb\tc\td\tkind\n" + rows("\t").replace("\n", "\t\n"),
}


@pytest.mark.parametrize("form", TABLES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_tables_as_people_save_them(cli, form, encoding):
    linear(cli)
    (cli.folder / "d.csv").write_text(TABLES[form], encoding, newline="\r\n")
    x, y, classes = samples_of(cli, cli.folder / "d.csv")
    np.testing.assert_array_equal(x, FEATURES)
    assert (y, classes) == (NUMBERS, ["café", "cat, wild", "dog"])


@pytest.mark.parametrize(
    "text",
    [
        "2\n1\n0\n2",
        "label\n2.0\n1.0\n0.0\n2.0\n\n",
        ",0\n7,2\n3,1\n5,0\n1,2\n",
        "1,2\n2,1\n3,0\n4,2\n",
        "id;label\n10;dog\n20;cat\n30;bird\n40;dog\n",
        'animal\ndog\n"cat, wild"\nbird of prey\ndog\n',
        "a,b,c\n0,0,1\n0,1,0\n1,0,0\n0,0,1\n",
        "name\nimage\nfile\nname\n",
        '["z", "y", "x", "z"]',
    ],
)
def test_labels_in_a_file_of_their_own(cli, text):
    linear(cli)
    (cli.folder / "y.txt").write_text(text)
    assert samples_of(cli, FEATURES, cli.folder / "y.txt")[1] == NUMBERS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,2,3,4,0\n5,6,7,8,1\n2,2,2,2,2\n", "which of the 5 columns"),
        ("0,1,2,3,4\n5,6,7,8,1\n2,2,2,2,2\n", "--header yes"),
        ("1,234;1;1;1;a\n2,345;1;1;1;b\n", "'1,234', whose comma"),
        (rows().replace(",3,", ",,"), "line 2 .* '' in column 2"),
        ("a,1,2,3\nb,1,2,3,4\nc,1,2,3,4\n", "line 1 .* '' in column 5"),
        (rows().replace("-2", "-2o"), "'-2o' in column 2"),
        (rows().replace(",3,", ",3,3,"), "line 2 .* 6 cells"),
        ("a,b,c,d,e,y\n" + rows().replace(",", ",1,", 1).split("\n")[0], "5 columns of features"),
        (rows(), r"line 3\); save it as UTF-8"),
    ],
)
def test_unclear_tables_are_refused(cli, text, cause):
    linear(cli)
    (cli.folder / "d.csv").write_text(text, "cp1252" if "UTF" in cause else "utf-8")
    with pytest.raises(headrace.Error, match=cause):
        samples_of(cli, cli.folder / "d.csv")


def test_the_tool_trains_and_runs_on_a_table(cli):
    linear(cli, classes=5)
    (cli.folder / "d.csv").write_text("id,a,b,c,d,kind\n" + rows(index=True))
    cli(*TRAIN, "--data", "d.csv", "--labels", "kind", "--val-data", "d.csv")
    trained = weights(cli)
    (w,), (b,) = ([each for each in trained.values() if each.ndim == rank] for rank in (2, 1))
    scores = cli.outputs("out.onnx", "-i", "d.csv")["scores"]
    np.testing.assert_allclose(scores, FEATURES @ w + b, rtol=1e-5, atol=1e-5)
    lines = ["note,d,c,b,a", *(",".join(["-", *map(str, row[::-1])]) for row in FEATURES)]
    (cli.folder / "other.csv").write_text("\n".join(lines))
    np.testing.assert_array_equal(cli.outputs("out.onnx", "-i", "other.csv")["scores"], scores)
    linear(cli)
    found = samples_of(cli, f"{cli.folder}/d.csv:d,c,b,a", "last")[0]
    np.testing.assert_array_equal(found, FEATURES[:, ::-1])
    assert "cat, wild" in cli("run", "out.onnx", "-i", "d.csv").stdout


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "tench\r\ntabby, cat \r\nhen\r\n\r\n"),
        ("a.csv", 'name\ntench\n"tabby, cat"\nhen\n'),
        ("a.txt", "index;name\n2;hen\n0;tench\n1;tabby, cat\n"),
    ],
)
def test_class_names(cli, name, text):
    (cli.folder / name).write_text(text, "utf-16")
    words = ["-i", cli.array("x.npy", np.array([[3, 2, 1]], "f4")), "--labels", name]
    lines = cli("run", cli.echo_model(port("x", "f4", [1, 3])), *words).stdout.splitlines()
    assert [line.split(None, 2)[2] for line in lines[1:]] == ["tench", "tabby, cat", "hen"]


def test_unused_members_may_be_of_any_type(cli):
    linear(cli)
    other = {"names": np.array(NAMES), "notes": np.array([{}]), "z": np.ones(2, "c8")}
    np.savez(cli.folder / "d.npz", x=FEATURES, y=NUMBERS, **other)
    assert samples_of(cli, cli.folder / "d.npz")[1] == NUMBERS
    np.savez(cli.folder / "d.npz", x=np.ones((4, 4), "c8"), other=FEATURES, y=NUMBERS)
    with pytest.raises(headrace.Error, match="member 'x'.*'<c8'"):
        samples_of(cli, cli.folder / "d.npz")


def test_no_class_vanishes(cli):
    small_cnn(cli)
    folder = image_folder(cli, {"a": 0, "b": 80, "c": 160}, 2, ("webp", "bmp", "tiff"))
    assert samples_of(cli, folder)[1:] == ([0, 0, 1, 1, 2, 2], ["a", "b", "c"])
    for path in (folder / "b").iterdir():
        path.write_bytes(b"P5 1 1 255 \0")
    with pytest.raises(headrace.Error, match="class folder .*/b has files"):
        samples_of(cli, folder)


def test_a_table_labels_images(cli):
    small_cnn(cli)
    folder = image_folder(cli, {"a": 0, "b": 160}, 2)
    x = samples_of(cli, folder)[0]
    (cli.folder / "y.csv").write_text("file,kind\nb\\1.png,up\nimages/a/0.png,down\nb/0,side\n")
    found, y, classes = samples_of(cli, folder, cli.folder / "y.csv")
    np.testing.assert_array_equal(found, x[[3, 0, 2]])
    assert (y, classes) == ([2, 0, 1], ["down", "side", "up"])


def test_an_image_that_changes_is_not_mixed_in(cli):
    trainer = headrace.Trainer(cli.folder / small_cnn(cli), threads=1)
    folder = image_folder(cli, {"a": 0, "b": 160}, 1)
    dataset = open_dataset(trainer._model, trainer._core, folder, None, {}, [])
    dataset.attach(trainer._core, False)
    Image.new("RGB", (8, 8)).save(folder / "b/0.png")
    with pytest.raises(headrace.Error, match="b/0.png has changed"):
        dataset.batch(np.arange(2), np.arange(0), 0)


def test_the_model_remembers_its_preparation(cli):
    small_cnn(cli)
    folder = image_folder(cli, {"dark": 0, "light": 160})
    flags = ["--resize", "9", "--mean", "0.4,0.5,0.6", "--std", "0.2", "--bgr"]
    cli(*TRAIN, "--data", "images", *flags)
    image = ["-i", "images/dark/0.png"]
    right = cli("run", "out.onnx", *image, "--preset", "none", *flags, "--labels", "out.labels.txt")
    cli("convert", "out.onnx", "copy.onnx")
    assert cli("run", "copy.onnx", *image).stdout == right.stdout
    assert cli("run", "copy.onnx", *image, "--preset", "none").stdout != right.stdout
    cli.array("bytes.npy", np.asarray(Image.open(folder / "dark/0.png")))
    assert cli("run", "out.onnx", "-i", "bytes.npy").stdout == right.stdout
    cli.array("ready.npy", headrace.load_image(folder / "dark/0.png", cli.folder / "out.onnx"))
    assert cli("run", "out.onnx", "-i", "ready.npy").stdout == right.stdout

    quantize = ["quantize", "out.onnx", "--calibration", "images", "--threads", "1", "-o"]
    cli(*quantize, "told.onnx", "--preset", "none", *flags)
    cli(*quantize, "untold.onnx")
    headrace.quantize(cli.folder / "out.onnx", cli.folder / "python.onnx", folder, threads=1)
    for name in ("untold.onnx", "python.onnx"):
        assert_same_weights(weights(cli, name), weights(cli, "told.onnx"), 0)
    cli("train", "out.onnx", "--data", "images", "-o", "again.onnx", "--threads", "1")
    stored = headrace.load(cli.folder / "out.onnx").info["metadata"]
    assert json.loads(stored["headrace.classes"]) == ["dark", "light"]
    for name in ("untold.onnx", "again.onnx"):
        assert headrace.load(cli.folder / name).info["metadata"] == stored


@pytest.mark.parametrize("last", ["Identity", "Sigmoid"])
def test_one_output_names_the_right_class(cli, last):
    nodes = [node(last, ["x"], ["p"]), node("Flatten", ["p"], ["y"])]
    model = cli.model(nodes, [port("x", "f4", ["n", 1])], [port("y", "f4", ["n", 1])])
    (cli.folder / "names.txt").write_text("no\nyes\n")
    words = ["-i", cli.array("x.npy", np.array([[0.3], [-0.3]], "f4")), "--labels", "names.txt"]
    lines = cli("run", model, *words, "--top", "1").stdout.splitlines()
    assert [line.strip() for line in lines[2::2]] == ["1  0.5744  yes", "0  0.5744  no"]


def test_calibration_uses_the_remainder_and_all_of_a_stream(cli, rng):
    shape = [4, 64]
    nodes, w = [node("MatMul", ["x", "w"], ["y"])], parameters(w=(64, 64))
    path = cli.folder / cli.model(
        nodes, [port("x", "f4", shape)], [port("y", "f4", shape)], initializer=w
    )
    x, exact = rng.standard_normal((256, 64), "f4"), onnx.numpy_helper.to_array(w[0])

    def error(model, batches):
        found = np.concatenate([model.run(batch)["y"] for batch in batches])
        wanted = np.concatenate(batches) @ exact
        return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)

    loud = np.concatenate([x[:4], 10 * x[4:7]])
    assert error(headrace.quantize(path, calibration=loud, threads=1)[0], [loud[3:]]) < 0.1
    x[:64] /= 20
    model, report = headrace.quantize(path, calibration=np.split(x, 64), threads=1)
    assert report["outputs"][0]["error"] == pytest.approx(error(model, np.split(x, 64)), rel=0.3)


def test_a_decoder_is_calibrated_on_tokens_in_any_form(tmp_path):
    source, ids = tiny(next(iter(llama.FORMS))), tokens(6, batch=2)
    np.savez(tmp_path / "ids.npz", ids)
    reports = [
        headrace.quantize(source, calibration=form, threads=1)[1]
        for form in (ids, tmp_path / "ids.npz", {"input_ids": ids})
    ]
    assert reports[0]["samples"] == 2 and reports[0] == reports[1] == reports[2]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_graph_in_json_may_have_been_saved_on_windows(tmp_path, encoding):
    name = mxnet_support.NAMES[0]
    folder = shutil.copytree(mxnet_support.CASES / name, tmp_path / name)
    (symbol,) = folder.glob("*.json")
    symbol.write_text(symbol.read_text(), encoding, newline="\r\n")
    mxnet_support.assert_runs_as_recorded(name, headrace.load(folder, threads=1))


def test_augmentation(cli):
    small_cnn(cli, side=16)
    ramp = np.broadcast_to(np.arange(64, 128, 2, dtype="u1"), (64, 3, 32, 32))
    labels = np.zeros(64, "i8")

    def varied(augment, epoch=1, **options):
        return 255 * samples_of(cli, ramp, labels, epoch, augment=augment, **options)[0][:, 0, 0]

    plain = varied("all", epoch=0)
    np.testing.assert_array_equal(plain, 255 * samples_of(cli, ramp, labels)[0][:, 0, 0])
    flipped = varied("flip")
    is_flipped = (flipped == plain[:, ::-1]).all(1)
    assert (is_flipped ^ (flipped == plain).all(1)).all() and 20 < is_flipped.sum() < 44
    cropped = varied("crop", crop_area=0.25)
    widths = (cropped[:, -1] - cropped[:, 0]) / (plain[0, -1] - plain[0, 0])
    assert 0.38 < widths.min() < 0.6 and 0.9 < widths.max() <= 1.01 and np.ptp(cropped[:, 0]) > 15
    brightness = varied("color", jitter=0.2).mean(1) / plain.mean()
    assert 0.79 < brightness.min() < 0.85 and 1.15 < brightness.max() < 1.21
    np.testing.assert_array_equal(varied("all", threads=2), varied("all", threads=1))
    assert (varied("all") != varied("all", epoch=2)).any()
    assert (varied("all") != varied("all", seed=1)).any()
    with pytest.raises(headrace.Error, match="--augment needs image"):
        samples_of(cli, ramp[..., :16, :16].astype("f4"), labels, augment="flip")


def test_fit_and_resuming_give_the_tools_weights(cli, capsys):
    path = cli.folder / small_cnn(cli)
    folder = image_folder(cli, {"dark": 0, "light": 160})
    flags = [*TRAIN, "--data", "images", "--augment", "all", "--batch", "4", "--val-split", "0.25"]
    cli(*flags, "--epochs", "3", "--log", "log.jsonl")
    expected = weights(cli)
    cli(*flags, "--epochs", "1")
    cli(*flags, "--epochs", "3", "--resume")
    assert_same_weights(weights(cli), expected, 0)

    options = {"augment": "all", "batch": 4, "val_split": 0.25, "checkpoint": cli.folder / "c"}
    headrace.Trainer(path, threads=1).fit(folder, resume=True, **options)
    trainer = headrace.Trainer(path, threads=1)
    history = trainer.fit(folder, epochs=3, resume=True, **options)
    trainer.save(cli.folder / "python.onnx")
    assert_same_weights(weights(cli, "python.onnx"), expected, 0)
    logged = json.loads((cli.folder / "log.jsonl").read_text().splitlines()[-1])
    assert [each["epoch"] for each in history] == [2, 3]
    assert history[-1]["val_loss"] == pytest.approx(logged["val_loss"])
    assert trainer.build().classes == ["dark", "light"]
    assert "epoch 3/3: loss" in capsys.readouterr().err
    with pytest.raises(headrace.Error, match="cannot resume"):
        trainer.fit(folder, resume=True, **options | {"batch": 5})


def test_fit_takes_arrays(cli, capsys):
    trainer = headrace.Trainer(cli.folder / linear(cli), lr=0.1, threads=1)
    x, y = np.eye(4)[:3].repeat(5, 0), np.arange(3).repeat(5)
    history = trainer.fit((x, y), val_data={"x": x}, val_labels=y, epochs=9, progress=False)
    assert history[-1]["val_accuracy"] == 1 and history[-1]["loss"] < history[0]["loss"] / 2
    assert capsys.readouterr().err == ""
