"""The cases that MXNet recorded: the committed ones, or those in HEADRACE_MXNET_CASES."""

import numpy as np

from support import assert_close, recorded_cases

CASES = recorded_cases("mxnet")
NAMES = sorted(path.parent.name for path in CASES.glob("*/arrays.npz"))


def recorded(name, kind):
    """`kind` is "in" or "out"."""
    with np.load(CASES / name / "arrays.npz") as arrays:
        return {k.partition("/")[2]: arrays[k] for k in arrays.files if k.startswith(f"{kind}/")}


def assert_as_recorded(name, outputs):
    for actual, expected in zip(outputs, recorded(name, "out").values(), strict=True):
        assert_close(actual, expected)


def assert_runs_as_recorded(name, model):
    assert_as_recorded(name, model.run(recorded(name, "in")).values())
