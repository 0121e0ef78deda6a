"""For the tests of the onnxruntime session, patch and execution provider."""

from contextlib import contextmanager
from pathlib import Path

import pytest
from onnx import numpy_helper, parser

import headrace

HAS_PROVIDER = Path(headrace.__file__).with_name("lib").joinpath("libheadrace_ep.so").exists()
NO_PROVIDER = "the execution provider needs ONNX Runtime's headers"
needs_provider = pytest.mark.skipif(not HAS_PROVIDER, reason=NO_PROVIDER)


def model_of(text, **weights):
    """The bytes of a graph in ONNX's text syntax."""
    opsets = '["": 17, "ai.onnx.ml": 3, "com.microsoft": 1]'
    model = parser.parse_model(f"<ir_version: 9, opset_import: {opsets}>{text}")
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    return model.SerializeToString()


@contextmanager
def steps_run(counter="steps_run"):
    """Gives a function that says how far the counter has risen."""
    before = headrace.counters()[counter]
    yield lambda: headrace.counters()[counter] - before
