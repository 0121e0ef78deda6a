"""What the tests share: building ONNX graphs, comparing results and finding the real models."""

import atexit
import os
import shutil
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import headrace
from agreement import TOLERANCE, Judge, relative_error

ROOT = Path(__file__).resolve().parents[2]
MODELS = Path(os.environ.get("HEADRACE_MODELS", ROOT.parent / "shared" / "models"))

node = helper.make_node


def shared_model(relative):
    """The path of a file or folder among the real models. Skips the test if it is not there."""
    path = MODELS / relative
    if not path.exists():
        pytest.skip(f"{relative} is not in {MODELS}; set HEADRACE_MODELS")
    return path


def recorded_cases(framework):
    """The folder in HEADRACE_<FRAMEWORK>_CASES, or one with the cases that are committed."""
    if given := os.environ.get(f"HEADRACE_{framework.upper()}_CASES"):
        return Path(given)
    folder = tempfile.mkdtemp(prefix=f"headrace-{framework}-")
    atexit.register(shutil.rmtree, folder)
    with tarfile.open(ROOT / "tests" / framework / "recorded.tar.xz") as archive:
        # Python before 3.11.4 has no filters, and later ones warn without one.
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)
    return Path(folder)


def value_info(name, like):
    """Declares a value from an example array, a (dtype, shape) pair or an onnx.TypeProto."""
    if isinstance(like, onnx.TypeProto):
        return helper.make_value_info(name, like)
    dtype, shape = like if isinstance(like, tuple) else (like.dtype, like.shape)
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


def make_graph(nodes, inputs, outputs, constants=None):
    """`inputs` maps names to what value_info takes; `outputs` does too, or only lists names."""
    if isinstance(outputs, dict):
        declared = [value_info(*output) for output in outputs.items()]
    else:
        declared = [helper.make_empty_tensor_value_info(name) for name in outputs]
    return helper.make_graph(
        nodes,
        "test",
        [value_info(*entry) for entry in inputs.items()],
        declared,
        [numpy_helper.from_array(np.asarray(v), name) for name, v in (constants or {}).items()],
    )


def make_model(nodes, inputs, outputs, constants=None, opset=21):
    """The bytes of a model with the graph that make_graph builds."""
    domains = {n.domain: 1 for n in nodes} | {"": opset}
    return helper.make_model(
        make_graph(nodes, inputs, outputs, constants),
        opset_imports=[helper.make_opsetid(*entry) for entry in domains.items()],
        ir_version=10,
    ).SerializeToString()


def make_op(op, feeds, constants=None, outputs=1, opset=21, **attributes):
    """A model of one node, whose inputs are the feeds and then the constants, in order."""
    names = [f"y{index}" for index in range(outputs)]
    only = node(op, [*feeds, *(constants or {})], names, **attributes)
    return make_model([only], feeds, names, constants, opset)


def assert_close(actual, expected, tolerance=TOLERANCE):
    """Same type and shape; floats within `tolerance` of the largest magnitude; the rest equal."""
    error = relative_error(actual, expected)
    assert error <= tolerance, f"relative error {error:.3g}:\n{actual!r}\nexpected\n{expected!r}"


def assert_agrees(judge, feeds, outputs, tolerance=TOLERANCE):
    for name, (error, bound) in judge.compare(feeds, outputs, tolerance).items():
        assert error <= bound, (
            f"{name}: relative error {error:.3g} is above {bound:.3g}:\n"
            f"{outputs[name]!r}\nexpected\n{judge.run(feeds)[name]!r}"
        )


def assert_matches_onnxruntime(source, feeds, tolerance=TOLERANCE, **options):
    """Runs a model (path or bytes) on both runtimes, and returns headrace's outputs."""
    outputs = headrace.load(source, **options).run(feeds)
    assert_agrees(Judge(source), feeds, outputs, tolerance)
    return outputs
