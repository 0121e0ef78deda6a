"""The defaults that the tool's help states are those that the library uses."""

import re

import numpy as np

import headrace
from support import make_model, node

STATED = re.compile(r"^ +--([a-z0-9-]+) .*?(?:default: (-?\d[\d.e-]*)|([\w.]+) \(default\))", re.M)


def test_the_defaults_of_training(cli):
    weights = {"w": np.float32([[1, 2, 3], [4, 5, 7]])}
    model = make_model(
        [node("MatMul", ["x", "w"], ["y"])], {"x": (np.float32, [None, 2])}, ["y"], weights
    )
    used = headrace.Trainer(headrace.load(model)).info["options"]
    stated = {
        flag.replace("-", "_"): number or word
        for flag, number, word in STATED.findall(cli("train", "--help").stdout)
    }
    shared = stated.keys() & used.keys()
    assert len(shared) >= 18
    assert {name: type(used[name])(stated[name]) for name in shared} == {
        name: used[name] for name in shared
    }
