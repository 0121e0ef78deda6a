"""The cases that MXNet recorded: the committed ones, or those in HEADRACE_MXNET_CASES."""

import os
import tarfile
import tempfile
from pathlib import Path

import numpy as np

from support import ROOT, assert_close

if given := os.environ.get("HEADRACE_MXNET_CASES"):
    CASES = Path(given)
else:
    _unpacked = tempfile.TemporaryDirectory()
    CASES = Path(_unpacked.name)
    with tarfile.open(ROOT / "tests" / "mxnet" / "recorded.tar.xz") as _archive:
        # Python before 3.11.4 has no filters, and later ones warn without one.
        _archive.extraction_filter = getattr(tarfile, "data_filter", None)
        _archive.extractall(CASES)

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
