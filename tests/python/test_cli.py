"""The commands of the tool: results, reports and failures."""

import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

from tool_support import port

DEMO = Path(__file__).resolve().parents[2] / "examples" / "demo"
FASHION = DEMO / "fashion.onnx"
COMMANDS = ["run", "info", "bench", "check", "convert", "train", "quantize"]


@pytest.fixture
def difference(cli):
    inputs = [port("a", "f4", ["batch", 3]), port("b=c", "f4", ["batch", 3])]
    nodes = [
        helper.make_node("Sub", ["a", "b=c"], ["inner"]),
        helper.make_node("Relu", ["inner"], ["y"]),
    ]
    cli.array("a.npy", np.array([[5, 1, 7]], "f4"))
    cli.array("b=1.npy", np.array([[1, 2, 3]], "f4"))
    return cli.model(nodes, inputs, [port("y", "f4", ["batch", 3])])


BOTH_INPUTS = ["-i", "a=a.npy", "-i", "b=c=b=1.npy"]


def reference(model, pictures):
    return onnxruntime.InferenceSession(model).run(None, {"picture": pictures})[0]


def test_help_and_version(cli):
    assert cli("--version").stdout.startswith("headrace 0.")
    for command in COMMANDS:
        assert command in cli("--help").stdout
        text = cli(command, "--help").stdout
        assert text.startswith(f"Usage: headrace {command} MODEL")
        assert text == cli("help", command).stdout


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "Usage"),
        ("walk", "no command 'walk'"),
        ("run", "needs MODEL"),
        ("convert m", "needs OUT.onnx"),
        ("run m extra", "'extra'"),
        ("run m --fast", "no option --fast"),
        ("run m -z", "no option -z"),
        ("quantise m", "did you mean quantize?"),
        ("run m --thread 1", "did you mean --threads?"),
        ("run m --gray", "did you mean --grey?"),
        ("train m --weight_decay=1", "did you mean --weight-decay?"),
        ("train m --batch-size 8", "did you mean --batch?"),
        ("convert m -o out.onnx", "headrace convert MODEL OUT.onnx"),
        ("run m cat.jpg", "headrace run MODEL -i"),
        ("run m --mean 1 2 3", "--mean takes one word, M[,M,M]"),
        ("train m --freeze a.txt b.txt", "put it in quotes"),
        ("bench m --trace --json", "--trace takes FILE"),
        ("quantize m -o q --samples 5", "--calibration is needed"),
        ("run m --precision f16", "bf16"),
        ("run m --run-bytes lots", "lots"),
        ("run m --wait long", "sleep"),
        ("run m -i", "takes NAME=FILE"),
        ("info m --plan=yes", "takes no value"),
        ("run m --threads many", "many"),
        ("run m --threads -1", "-1"),
        ("run m --layout sideways", "channels_last"),
        ("run m --top 0", "whole number"),
        ("run m --std 0", "above 0"),
        ("run m --mean 1,2", "or three"),
        ("run m --resize 0x4", "size in pixels"),
        ("run m --preset coco", "imagenet"),
        ("run m --lod x=0", "offsets"),
        ("bench m --shape x=1x-3", "1x3x224x224"),
        ("bench m --shape x=99999999999999999999", "1x3x224x224"),
    ],
)
def test_bad_usage_exits_2(cli, words, cause):
    assert cause in cli.error(*words.split(), status=2)


def test_named_inputs_and_the_summary(cli, difference):
    assert cli("run", difference, *BOTH_INPUTS).stdout.splitlines() == [
        "y: f32[1,3]",
        "  min 0  max 4  mean 2.66667",
        "  values 4 0 4",
    ]


def test_every_element_of_a_long_tensor_counts(cli):
    values = np.append(np.arange(10001), np.nan)
    words = ["run", cli.echo_model(port("x", "f4", ["n"])), "-i", cli.array("x.npy", values)]
    assert cli(*words).stdout.splitlines()[1:] == [
        "  min 0  max 10000  mean 5000",
        "  1 of 10002 values are NaN",
        "  values 0 1 2 3 4 5 6 7 8 9 ...",
    ]
    cli.echo_model(port("x", "i4", ["n"]))
    assert "element 10001 (nan)" in cli.error(*words)


def test_inner_values_as_outputs(cli, difference):
    outputs = cli.outputs(difference, *BOTH_INPUTS, "--output", "inner", "--output", "y")
    assert {name: values.tolist() for name, values in outputs.items()} == {
        "inner": [[4, -1, 4]],
        "y": [[4, 0, 4]],
    }
    assert "nowhere" in cli.error("run", difference, "--output", "nowhere")
    assert "comes after -o" in cli.error("run", difference, "--output", "out.npz")


def test_words_that_look_like_flags_can_still_be_given(cli):
    (cli.folder / cli.echo_model(port("--x", "f4", [1]))).rename(cli.folder / "--model")
    assert "values 2" in cli("run", "--fill=--x=2", "--", "--model").stdout


def test_a_failure_inside_the_model_points_at_free_sizes(cli):
    model = cli.model(
        [helper.make_node("MatMul", ["x", "w"], ["y"])],
        [port("x", "f4", ["batch", "width"])],
        [port("y", "f4", None)],
        initializer=[numpy_helper.from_array(np.ones((5, 2), "f4"), "w")],
    )
    message = cli.error("run", model, "-i", cli.array("x.npy", np.ones((1, 4), "f4")))
    assert "input 'x' was f32[1,4]" in message
    assert "MatMul" in message


def test_a_filled_input_follows_the_batch_of_the_others(cli, difference):
    cli.array("two.npy", np.full((2, 3), 5, "f4"))
    outputs = cli.outputs(difference, "-i", "a=two.npy", "--fill", "b=c=1.5")
    assert outputs["y"].tolist() == [[3.5] * 3] * 2


def test_wrong_inputs_say_what_was_expected(cli, difference):
    expected = "'a' f32[batch,3], 'b=c' f32[batch,3]"
    np.savez(cli.folder / "wrong.npz", z=np.zeros((1, 3), "f4"))
    for words in (["-i", "z=a.npy"], ["-i", "a.npy"], ["-i", "a=a.npy"], ["-i", "wrong.npz"]):
        assert expected in cli.error("run", difference, *words)
    assert expected in cli.error("bench", difference, "--shape", "z=1x3")
    assert "cannot open lost.npy" in cli.error("run", difference, "-i", "a=lost.npy")
    assert "given twice" in cli.error("run", difference, *BOTH_INPUTS, "-i", "a=a.npy", status=2)
    assert "--shape" in cli.error("run", difference, *BOTH_INPUTS, "--shape", "a=2x3")
    for shape in [(1, 4), (3,)]:
        cli.array("a.npy", np.zeros(shape, "f4"))
        message = cli.error("run", difference, *BOTH_INPUTS)
        assert "'a'" in message
        assert str(list(shape)).replace(" ", "") in message
        assert ",3]" in message


@pytest.mark.parametrize(
    ("given", "wanted", "values"),
    [
        ("f8", "f4", [0.1, np.inf]),
        ("i4", "i8", [-1, 7]),
        ("i8", "i4", [-1, 7]),
        ("i4", "f4", [-1, 7]),
        ("f8", "i8", [0, 1]),
    ],
)
def test_data_is_converted_with_a_notice(cli, given, wanted, values):
    words = [
        cli.echo_model(port("x", wanted, [2])),
        "-i",
        cli.array("x.npy", np.array(values, given)),
    ]
    assert "converted input 'x'" in cli("run", *words).stderr
    np.testing.assert_array_equal(
        cli.outputs(*words)["x_out"], np.array(values, wanted), strict=True
    )


def test_bytes_are_scaled_only_on_request(cli):
    model = cli.echo_model(port("x", "f4", [1, 3]))
    words = [model, "-i", cli.array("X.NPY", np.array([[0, 51, 255]], "u1"))]
    assert "--scale 1/255" in cli("run", *words).stderr
    assert cli.outputs(*words)["x_out"].tolist() == [[0, 51, 255]]
    scaled = cli.outputs(*words, "--scale", "1/255", "--mean", "1,2,3")["x_out"]
    np.testing.assert_allclose(scaled, [[-1, -1.8, -2]], 1e-6)


@pytest.mark.parametrize(
    ("value", "wanted", "name"),
    [
        (0.5, "i8", "i64"),
        (np.nan, "i8", "i64"),
        (2**31, "i4", "i32"),
        (-1, "u8", "u64"),
        (1e300, "f4", "f32"),
        (2, "?", "bool"),
    ],
)
def test_data_that_would_change_has_the_wrong_type(cli, value, wanted, name):
    model = cli.echo_model(port("x", wanted, [1]))
    assert f"takes {name}[1]" in cli.error("run", model, "-i", cli.array("x.npy", [value]))


@pytest.mark.parametrize("command", ["run", "info", "bench", "check"])
def test_bad_models(cli, command):
    assert "lost.onnx" in cli.error(command, "lost.onnx")
    for content, cause in [
        (FASHION.read_bytes()[:50000], "truncated"),
        (b"", "empty"),
        (b"<!DOCTYPE html><html></html>", "HTML"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ((DEMO / "pictures" / "bag.png").read_bytes(), "PNG"),
    ]:
        (cli.folder / "bad.onnx").write_bytes(content)
        message = cli.error(command, "bad.onnx")
        assert "bad.onnx" in message
        assert cause in message


def test_all_unsupported_operators_are_listed(cli):
    nodes = [
        helper.make_node("Frobnicate", ["x"], ["t"]),
        helper.make_node("Twiddle", ["t"], ["y"]),
    ]
    message = cli.error("run", cli.model(nodes, [port("x", "f4", [1])], [port("y", "f4", [1])]))
    assert "Frobnicate" in message
    assert "Twiddle" in message


def test_results_that_cannot_be_written(cli, difference):
    assert "lost/out.npz" in cli.error("run", difference, *BOTH_INPUTS, "-o", "lost/out.npz")
    assert "will be a .npz" in cli("run", difference, *BOTH_INPUTS, "-o", "out.npy").stderr
    os.mkfifo(cli.folder / "pipe")
    assert "not a regular file" in cli.error("bench", difference, "--trace", "pipe")
    assert (cli.folder / "pipe").is_fifo()
    with Path("/dev/full").open("w") as full:
        assert subprocess.run([cli.path, "info", FASHION], stdout=full, check=False).returncode == 1


def ranked(cli, scores, *flags):
    scores = np.array(scores, "f4")
    model = cli.echo_model(port("x", "f4", scores.shape))
    lines = cli("run", model, "-i", cli.array("x.npy", scores), *flags).stdout.splitlines()
    return [" ".join(line.split()) for line in lines[1:]]


def test_top_ranks_each_row(cli):
    scores = [[[[1]], [[np.nan]], [[3]]], [[[2]], [[2]], [[-1]]]]
    expected = ["row 0", "2 3.0000", "0 1.0000", "row 1", "0 2.0000", "1 2.0000"]
    assert ranked(cli, scores, "--top", "2") == expected
    assert ranked(cli, np.log([[1, 3]]), "--top", "9", "--softmax") == ["1 0.7500", "0 0.2500"]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")],
)
def test_label_files(cli, line_end, mark, encoding):
    text = mark + line_end.join(["tabby, cat", "", "猫 é", "", ""])
    (cli.folder / "labels.txt").write_bytes(text.encode(encoding))
    expected = ["0 3.0000 tabby, cat", "2 2.0000 猫 é", "1 1.0000"]
    assert ranked(cli, [[3, 1, 2]], "--labels", "labels.txt") == expected


@pytest.mark.parametrize(
    "labels",
    [
        ["cat", "猫"],
        {"1": "猫", "0": "cat"},
        {"0": ["n01", "cat"], "1": ["n02", "猫"]},
        {"architectures": ["ResNet"], "id2label": {"0": "cat", "1": "猫"}},
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_labels_as_json(cli, labels, encoding):
    (cli.folder / "labels").write_text(json.dumps(labels, indent=1), encoding)
    assert ranked(cli, [[1, 2]], "--labels", "labels") == ["1 2.0000 猫", "0 1.0000 cat"]


def test_a_second_softmax_gets_a_notice(cli):
    words = ["run", cli.echo_model(port("x", "f4", [1, 2])), "--softmax", "-i"]
    assert "probabilities already" in cli(*words, cli.array("x.npy", [[0.2, 0.8]])).stderr
    assert "probabilities" not in cli(*words, cli.array("x.npy", [[-1, 2]])).stderr


def test_bad_label_files(cli):
    words = ["run", FASHION, "--fill", "0", "--labels", "labels.txt"]
    assert "cannot open labels.txt" in cli.error(*words)
    for content, cause in [
        (b"caf\xe9\n", "UTF-8"),
        ("cat".encode("utf-16-le"), "UTF-8"),
        (b"\n", "no labels"),
        (b'{"1": "cat", "2": "dog"}', "no label for class 0"),
        (b'[\n "cat",\n "dog",\n]', "not valid JSON: line 4"),
        (b"[[0, 1], [1, 0]]", "no label for class 0"),
    ]:
        (cli.folder / "labels.txt").write_bytes(content)
        assert cause in cli.error(*words)
    (cli.folder / "labels.txt").write_text("[PAD]\ndog\n")
    assert "2 labels for the 10 classes" in cli(*words).stderr


def test_names_from_files_are_escaped(cli):
    name = 'é\x1b[2J\n"\u202e\x9b'
    model = cli.echo_model(port(name, "f4", [name]))
    for result in [
        cli("info", model, "--plan"),
        cli("run", model, "--fill", "1"),
        cli("run", model, status=1),
    ]:
        text = result.stdout + result.stderr
        assert r'é\x1b[2J\x0a"\xe2\x80\xae\xc2\x9b' in text
        assert text.replace("\n", "").isprintable()
    assert cli.json("info", model)["inputs"][0]["name"] == name

    path = cli.folder / model
    path.write_bytes(path.read_bytes().replace("é".encode(), b"\xff\xfe"))
    assert cli.json("info", model, "--plan")["inputs"][0]["name"].startswith(r"\xff\xfe")


def test_arrays_and_optional_inputs(cli):
    items = helper.make_tensor_sequence_value_info("items", TensorProto.FLOAT, None)
    spare = helper.make_value_info(
        "spare", helper.make_optional_type_proto(port("", "f4", [1]).type)
    )
    nodes = [
        helper.make_node("Identity", ["items"], ["y"]),
        helper.make_node("OptionalHasElement", ["spare"], ["has"]),
    ]
    model = cli.model(
        nodes, [items, spare], [helper.make_value_info("y", items.type), port("has", "?", [])]
    )
    cli.array("a.npy", np.ones(1, "f4"))
    cli.array("b.npy", np.zeros(2, "f4"))
    outputs = cli.outputs(model, "-i", "items=a.npy", "-i", "items=b.npy")
    assert {name: values.tolist() for name, values in outputs.items()} == {
        "y.0": [1],
        "y.1": [0, 0],
        "has": False,
    }


def test_offsets_are_checked(cli):
    words = [
        "run",
        cli.echo_model(port("x", "f4", ["rows"])),
        "-i",
        cli.array("x.npy", np.ones(6, "f4")),
    ]
    cli(*words, "--lod", "x=0,1,2", "--lod", "x=0,4,6")
    assert "--lod for input 'x'" in cli.error(*words, "--lod", "x=0,4,5")


def test_info(cli):
    report = cli.json("info", FASHION)
    assert report["format"] == "onnx"
    assert report["operators"]["Conv"] == 3
    assert [report["inputs"][0][key] for key in ("name", "dtype", "shape")] == [
        "picture",
        "f32",
        ["batch", 1, 28, 28],
    ]
    assert "plan" not in report
    assert "picture  f32[batch,1,28,28]" in cli("info", FASHION).stdout
    assert "f32[batch,10]  ->  f32[7,10]" in cli("info", FASHION, "--shape", "7x1x28x28").stdout


def test_the_plan_follows_the_engine_flags(cli):
    def steps(*flags):
        return cli.json("info", FASHION, "--plan", *flags)["plan"]["steps"]

    def providers(kind, *flags):
        return [
            step["provider"]
            for step in steps(*flags)
            if kind in [node["op"] for node in step["nodes"]]
        ]

    assert {step["provider"] for step in steps("--kernels", "plain")} == {"plain"}
    assert providers("Conv", "--plain-op", "Conv") == ["plain"] * 3
    assert providers("Conv", "--plain-node", onnx.load(FASHION).graph.node[0].name)[0] == "plain"
    assert max(len(step["nodes"]) for step in steps("--no-fusion", "--no-passes")) == 1
    assert cli.json("info", FASHION, "--plan", "--threads", "3")["plan"]["threads"] == 3
    text = cli("info", FASHION, "--plan").stdout
    for step in steps():
        assert step["kernel"] in text
        assert all(refusal["reason"] in text for refusal in step["declined"])


def test_bf16_is_used_or_gets_a_notice(cli, rng):
    pictures = rng.random((2, 1, 28, 28), np.float32)
    words = [FASHION, "-i", cli.array("x.npy", pictures), "--precision", "bf16"]
    result = cli("info", *words, "--plan", "--json")
    steps = json.loads(result.stdout)["plan"]["steps"]
    is_used = any(value["dtype"] == "bf16" for step in steps for value in step["outputs"])
    assert is_used != ("bf16" in result.stderr)
    (scores,) = cli.outputs(*words).values()
    expected = reference(FASHION, pictures)
    assert np.abs(scores - expected).max() <= (5e-2 if is_used else 1e-4) * np.abs(expected).max()


def test_run_bytes_bounds_a_run(cli):
    words = ["run", cli.echo_model(port("x", "f4", [1000, 1000])), "--fill", "1", "--wait", "sleep"]
    assert "run_bytes" in cli.error(*words, "--run-bytes", "3000000")
    assert "mean 1" in cli(*words, "--run-bytes", "5000000").stdout


@pytest.mark.parametrize("shape", [["batch", "length"], [None, None]])
def test_made_up_inputs_suit_a_text_model(cli, shape):
    names = ["input_ids", "token_type_ids", "attention_mask"]
    nodes = [helper.make_node("Gather", ["table", name], [f"{name}_out"]) for name in names]
    model = cli.model(
        nodes,
        [port(name, "i8", shape) for name in names],
        [port(f"{name}_out", "f4", None) for name in names],
        initializer=[numpy_helper.from_array(np.ones(2, "f4"), "table")],
    )
    report = cli.json("info", model, "--shape", "token_type_ids=2x9")
    assert [each["actual"] for each in report["inputs"]] == ["i64[2,9]"] * 3
    assert "took 128 for the dynamic axis 1 of input 'input_ids'" in cli("check", model).stderr
    assert "--shape x=" in cli.error("check", cli.echo_model(port("x", "f4", None)))


def test_bench(cli):
    report = cli.json("bench", FASHION, "--runs", "7", "--threads", "1", "--profile")
    latency = [report["latency_ms"][name] for name in ("min", "p50", "p90", "p99", "max")]
    assert (report["runs"], report["threads"]) == (7, 1)
    assert latency == sorted(latency)
    assert 0 < report["load_ms"] < report["first_result_ms"]
    assert report["peak_memory_bytes"] > FASHION.stat().st_size
    assert sum(step["share"] for step in report["steps"]) == pytest.approx(1)
    assert {step["calls"] for step in report["steps"] if step["runs"]} == {7}
    assert any(step["gflops"] > 0 for step in report["steps"])
    text = cli("bench", FASHION, "--seconds", "0.01", "--profile").stdout
    for words in ["load", "first result", "p99", "peak memory", "GFLOP/s", "Conv"]:
        assert words in text
    every, slowest = (re.findall(r"([\d.]+)%", part) for part in text.split("slowest"))
    assert slowest == sorted(every, key=float, reverse=True)[:3]


def test_check(cli):
    assert cli("check", FASHION, "--shape", "picture=3x1x28x28").stdout.startswith("ok")
    assert cli("check", FASHION, "-i", DEMO / "pictures" / "bag.png").stdout.startswith("ok")


def test_convert(cli, rng):
    cli("convert", FASHION, "copy.onnx")
    onnx.checker.check_model(cli.folder / "copy.onnx", full_check=True)
    pictures = rng.random((3, 1, 28, 28), np.float32)
    np.testing.assert_allclose(
        reference(cli.folder / "copy.onnx", pictures), reference(FASHION, pictures), atol=1e-6
    )
    assert "lost/copy.onnx" in cli.error("convert", FASHION, "lost/copy.onnx")


def catches_interrupt(process):
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    caught = next(line.split()[1] for line in lines if line.startswith("SigCgt"))
    return int(caught, 16) >> (signal.SIGINT - 1) & 1


def test_ctrl_c_cancels_an_endless_loop(cli):
    body = helper.make_graph(
        [helper.make_node("Identity", ["go"], ["go_on"]), helper.make_node("Neg", ["v"], ["w"])],
        "body",
        [port("i", "i8", []), port("go", "?", []), port("v", "f4", [1])],
        [port("go_on", "?", []), port("w", "f4", [1])],
    )
    loop = helper.make_node("Loop", ["", "start", "x"], ["y"], body=body)
    model = cli.model(
        [loop], [port("start", "?", []), port("x", "f4", [1])], [port("y", "f4", [1])]
    )
    words = [cli.path, "run", model, "--fill", "start=1", "--fill", "x=1"]
    with subprocess.Popen(words, cwd=cli.folder, stderr=subprocess.PIPE, text=True) as process:
        try:
            while process.poll() is None and not catches_interrupt(process):
                time.sleep(0.01)
            os.kill(process.pid, signal.SIGINT)
            assert "interrupted" in process.communicate(timeout=30)[1]
            assert process.returncode == 1
        finally:
            process.kill()


def test_the_demo_names_each_picture(cli):
    text = subprocess.check_output([DEMO / "run.sh", cli.path], text=True)
    pictures = sorted((DEMO / "pictures").glob("*.png"))
    for picture, report in zip(pictures, text.strip().split("\n\n"), strict=True):
        index, score, label = report.splitlines()[2].split(maxsplit=2)
        assert label.lower().replace(" ", "-") == picture.stem
        with Image.open(picture) as pixels:
            expected = reference(FASHION, np.asarray(pixels, "f4")[None, None] / 255)
        assert float(score) == pytest.approx(expected[0, int(index)], abs=1e-4)
