"""ONNX's own backend suite. onnx_backend_failures.txt lists the cases that do not pass."""

import fnmatch
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import headrace
import headrace.backend
from support import assert_matches_onnxruntime

KINDS = ["node", "simple", "pytorch-converted", "pytorch-operator"]
READERS = {
    "tensor_type": (onnx.TensorProto, numpy_helper.to_array),
    "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
    "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
}


def read_failures():
    """(pattern, outcome, reason) for each listed pattern."""
    for line in Path(__file__).with_name("onnx_backend_failures.txt").read_text().splitlines():
        if line.startswith("["):
            outcome, reason = line[1:].split("] ", 1)
        elif line and not line.startswith("#"):
            yield from ((pattern, outcome, reason) for pattern in line.split())


def load_cases():
    """Newer onnx packages have no pytorch sets."""
    folder = Path(onnx.backend.test.__file__).parent / "data"
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        kinds = [kind for kind in KINDS if kind == "node" or (folder / kind).is_dir()]
        return [case for kind in kinds for case in load_model_tests(kind=kind)]


def read_values(folder, role, declared):
    for index, value in enumerate(declared):
        message, convert = READERS[value.type.WhichOneof("value")]
        yield convert(message.FromString((folder / f"{role}_{index}.pb").read_bytes()))


def as_arrays(values):
    return [numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]


def model_and_data(case):
    if case.model_dir is None:
        return case.model, [(as_arrays(given), as_arrays(due)) for given, due in case.data_sets]
    model = onnx.load(Path(case.model_dir) / "model.onnx")
    stored = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in stored]
    return model, [
        (
            list(read_values(folder, "input", inputs)),
            list(read_values(folder, "output", model.graph.output)),
        )
        for folder in Path(case.model_dir).glob("test_data_set*")
    ]


def assert_passes(actual, expected, case):
    """The suite's comparison, which by itself fails on a scalar within a sequence."""
    assert len(actual) == len(expected)
    for ours, theirs in zip(actual, expected, strict=True):
        if isinstance(theirs, list):
            assert_passes(ours, theirs, case)
        else:
            Runner.assert_similar_outputs([theirs], [ours], case.rtol, case.atol)


def check_listed(outcome, model, inputs, expected):
    if outcome == "refused":
        with pytest.raises(headrace.Error) as failure:
            headrace.backend.prepare(model).run(inputs)
        assert failure.value.status == headrace.Status.UNSUPPORTED, failure.value
        return
    outputs = headrace.backend.prepare(model).run(inputs)
    assert [(y.dtype, y.shape) for y in outputs] == [(y.dtype, y.shape) for y in expected]
    if outcome == "close":
        for ours, theirs in zip(outputs, expected, strict=True):
            bound = max(1e-3 * float(np.abs(theirs).max()), 1e-5)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=bound)
    if outcome == "onnxruntime":
        names = [value.name for value in model.graph.input]
        assert_matches_onnxruntime(model.SerializeToString(), dict(zip(names, inputs, strict=True)))


IS_CORRECTED = tuple(map(int, onnx.__version__.split(".")[:2])) >= (1, 24)
FAILURES = [entry for entry in read_failures() if entry[1] != "corrected" or not IS_CORRECTED]


@pytest.mark.parametrize("case", load_cases(), ids=lambda case: case.name)
def test_case(case):
    model, data = model_and_data(case)
    assert data
    for pattern, outcome, reason in FAILURES:
        if fnmatch.fnmatchcase(case.name, f"test_{pattern}"):
            check_listed(outcome, model, *data[0])
            pytest.xfail(reason)
    prepared = headrace.backend.prepare(model)
    for inputs, expected in data:
        assert_passes(prepared.run(inputs), expected, case)
