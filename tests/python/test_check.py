"""Check mode tries hard inputs, and blames no kernel for rounding."""

import numpy as np
import pytest

import headrace
from support import make_model, node
from tool_support import port

HARD = ["tails", "zeros", "masks", "counts", "no-data", "NaN", "infinities"]


def test_the_tool_tries_hard_inputs(cli):
    nodes = [node("Sigmoid", ["x"], ["p"]), node("Mul", ["p", "x"], ["y"])]
    model = cli.model(nodes, [port("x", "f4", [2, 40])], [port("y", "f4", [2, 40])])
    lines = cli("check", model).stdout.splitlines()[2:]
    assert all(word in line for word, line in zip(HARD, lines, strict=True))
    assert len(cli("check", model, "--as-given").stdout.splitlines()) == 2


def test_a_hard_input_that_the_model_refuses_is_no_failure(cli):
    nodes = [node("Cast", ["x"], ["i"], to=7), node("Gather", ["x", "i"], ["y"])]
    model = cli.model(nodes, [port("x", "f4", [12])], [port("y", "f4", [12])])
    assert "not checked with values far out in the tails" in cli("check", model).stderr


def test_overflow_in_f16_is_no_false_alarm(cli):
    nodes = [
        node("Mul", ["x", "x"], ["square"]),
        node("Mul", ["square", "x"], ["cube"]),
        node("Div", ["cube", "square"], ["y"]),
    ]
    cli("check", cli.model(nodes, [port("x", "f2", [40])], [port("y", "f2", [40])]))


def test_ties_in_a_deep_dynamically_quantized_network_are_no_false_alarm(rng):
    nodes, constants, x = [], {}, rng.standard_normal((64, 96)).astype(np.float32)
    for i in range(24):
        constants |= {f"w{i}": rng.standard_normal((96, 96), np.float32) / 5}
        nodes += [
            node("MatMul", [f"x{i}", f"w{i}"], [f"s{i}"]),
            node("Tanh", [f"s{i}"], [f"x{i + 1}"]),
        ]
    model, _ = headrace.quantize(headrace.load(make_model(nodes, {"x0": x}, ["x24"], constants)))
    np.testing.assert_array_equal(model.check(x)["x24"], model.run(x)["x24"])


@pytest.mark.parametrize("last", ["ArgMax", "Sign", "Reciprocal"])
def test_sums_that_cancel_are_no_false_alarm(rng, last):
    x = np.tile(rng.standard_normal((50, 100), np.float32) * 1e4, 2)
    half = rng.standard_normal((100, 20), np.float32)
    nodes = [node("MatMul", ["x", "w"], ["nothing"]), node(last, ["nothing"], ["y"])]
    model = headrace.load(make_model(nodes, {"x": x}, ["y"], {"w": np.vstack([half, -half])}))
    np.testing.assert_array_equal(model.check(x)["y"], model.run(x)["y"])
