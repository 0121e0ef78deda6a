"""Models that Paddle saved, with its answers: see tests/paddle/record.py."""

import numpy as np

import headrace
from support import assert_close, recorded_cases

CASES = recorded_cases("paddle")
NAMES = sorted(path.name for path in CASES.iterdir())


def recorded(name, side):
    """The inputs ("in") or the outputs ("out") of a case, by name or position."""
    with np.load(CASES / name / "arrays.npz") as arrays:
        values = {}
        for key in (key for key in arrays if key.startswith(f"{side}/")):
            lod = [arrays[level].tolist() for level in arrays if level.startswith(f"lod/{key}/")]
            value = headrace.LoDTensor(arrays[key], lod) if lod else arrays[key]
            values[key.removeprefix(f"{side}/")] = value
        return values


def array_of(value):
    return value.array if isinstance(value, headrace.LoDTensor) else value


def assert_as_recorded(name, outputs, with_lod=True):
    expected = recorded(name, "out").values()
    for position, (actual, wanted) in enumerate(zip(outputs, expected, strict=True)):
        try:
            assert_close(array_of(actual), array_of(wanted))
            # Paddle 2 gives detections a LoD beside their counts, and headrace only the counts.
            if with_lod and name.startswith("paddle1"):
                assert getattr(actual, "lod", None) == getattr(wanted, "lod", None)
        except AssertionError as error:
            raise AssertionError(f"output {position}: {error}") from None


def assert_runs_as_recorded(name, path=None, **options):
    model = headrace.load(path or CASES / name, **options)
    assert_as_recorded(name, model.run(recorded(name, "in")).values())
    return model
