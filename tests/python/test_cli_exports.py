"""What the tool writes for other programs: Graphviz, Chrome traces, the man page, completions."""

import json
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest

import stand_ins
import tool_manual
from support import make_graph, make_model, node
from tool_help import read_help
from tool_support import Tool

AWKWARD = 'a"]; x -> y \\N &amp; <b>é\\'


@pytest.fixture
def cli(tool, tmp_path):
    (tmp_path / "model.onnx").write_bytes(stand_ins.classifier(32, 10))
    return Tool(tool, tmp_path)


@pytest.fixture(scope="module")
def manuals(tool, tmp_path_factory):
    folder = tmp_path_factory.mktemp("manuals")
    tool_manual.main(tool, folder)
    return folder


def run(*words, stdin=None):
    """What an outside program prints, which must include no warning."""
    if not shutil.which(words[0]):
        pytest.skip(f"{words[0]} is not installed")
    result = subprocess.run(words, input=stdin, capture_output=True, text=True, check=True)
    assert result.stderr == ""
    return result.stdout


def test_the_graph_has_every_step_with_layouts_and_reorders(cli):
    words = ["info", "model.onnx", "--output", "layer4"]
    plan = cli.json(*words, "--plan")["plan"]
    graph = json.loads(run("dot", "-Tjson0", stdin=cli(*words, "--dot").stdout))
    shapes = [box["shape"] for box in graph["objects"]]
    assert len(shapes) == len(plan["steps"]) + 2
    assert shapes.count("hexagon") == plan["reorders"] > 0
    chain = [(index, index + 1) for index in range(len(shapes) - 1)]
    assert [(edge["tail"], edge["head"]) for edge in graph["edges"]] == chain
    for edge, step in zip(graph["edges"], plan["steps"], strict=False):
        assert step["inputs"][0]["layout"] in edge["label"]
    assert "--json" in cli.error(*words, "--dot", "--json", status=2)


def test_names_stay_text_in_the_graph_and_the_trace(cli):
    names = [AWKWARD, "line\nbreak\x1b[2J", "é" * 20000]
    nodes = [node("Softmax", [f"v{i}"], [f"v{i + 1}"], name) for i, name in enumerate(names)]
    model = make_model(nodes, {"v0": (np.float32, [2, 3])}, ["v3"])
    (cli.folder / "odd.onnx").write_bytes(model)
    svg = ElementTree.fromstring(run("dot", "-Tsvg", stdin=cli("info", "odd.onnx", "--dot").stdout))
    texts = [element.text for element in svg.findall(".//{*}text")]
    assert {AWKWARD, "line\\x0abreak\\x1b[2J", "..." + "é" * 30} <= set(texts)
    cli("bench", "odd.onnx", "--runs", "1", "--trace", "trace.json")
    events = json.loads((cli.folder / "trace.json").read_text())["traceEvents"]
    assert [event["args"]["nodes"][0]["name"] for event in events] == names


def test_the_trace_lays_the_mean_run_end_to_end(cli):
    steps = cli.json("bench", "model.onnx", "--runs", "3", "--trace", "trace.json")["steps"]
    events = json.loads((cli.folder / "trace.json").read_text())["traceEvents"]
    durations = [1e3 * step["ms"] for step in steps if step["calls"]]
    assert [event["dur"] for event in events] == pytest.approx(durations)
    assert [event["ts"] for event in events] == pytest.approx(np.cumsum([0, *durations[:-1]]))
    assert {event["ph"] for event in events} == {"X"}
    failed = cli("bench", "model.onnx", "--runs", "1", "--trace", "missing/trace.json", status=1)
    assert "cannot write missing/trace.json: No such file" in failed.stderr


def test_a_body_is_traced_under_its_step(cli):
    branch = make_graph([node("Softmax", ["s"], ["t"])], {}, {"t": (np.float32, [2, 3])})
    nodes = [
        node("Sin", ["x"], ["s"]),
        node("If", ["c"], ["y"], then_branch=branch, else_branch=branch),
    ]
    model = make_model(nodes, {"x": (np.float32, [2, 3]), "c": (np.bool_, [])}, ["y"])
    (cli.folder / "if.onnx").write_bytes(model)
    cli("bench", "if.onnx", "--runs", "2", "--trace", "trace.json")
    trace = json.loads((cli.folder / "trace.json").read_text())
    events = {event["name"]: event for event in trace["traceEvents"]}
    assert events["Softmax"]["ts"] == events["If"]["ts"]
    assert events["Softmax"]["tid"] == events["If"]["tid"] + 1


def test_every_flag_of_the_help_is_read(cli):
    for command in read_help(cli.path).commands:
        listed = re.findall(r"(?m)^  (?:-\w,|   ) --([\w-]+)", cli(command.name, "--help").stdout)
        assert [flag.name for flag in command.flags] == listed


def test_the_man_page_renders_with_every_flag(tool, manuals):
    page = run("groff", "-man", "-Tascii", "-ww", "-P-cbou", manuals / "headrace.1")
    flags = {f"--{flag.name}" for command in read_help(tool).commands for flag in command.flags}
    assert flags <= set(page.split())


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("be", ["bench"]),
        ("bench m --prof", ["--profile"]),
        ("run m --kernels ", ["all", "onednn", "plain", "simd"]),
        ("info m --layout nChw1", ["nChw16c"]),
    ],
)
def test_completion(manuals, line, expected):
    script = '. "$0"; COMP_WORDS=(headrace "$@"); COMP_CWORD=$#; _headrace; echo "${COMPREPLY[@]}"'
    found = run("bash", "-c", script, manuals / "headrace.bash", *line.split(" "))
    assert sorted(found.split()) == expected
    script = 'source $argv[1]; complete -C "headrace $argv[2]"'
    found = run("fish", "--no-config", "-c", script, manuals / "headrace.fish", line)
    assert sorted(entry.split("\t")[0] for entry in found.splitlines()) == expected


def test_zsh_is_given_the_flags_of_the_command(manuals):
    script = '_arguments() { print -rl -- "$@" }; words=(headrace bench --); CURRENT=3; . $1'
    found = run("zsh", "-fc", script, "zsh", manuals / "headrace.zsh").splitlines()
    assert "*--json[write the report as JSON]" in found
    assert not any(line.startswith("*--dot") for line in found)
