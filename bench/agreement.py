"""The rule by which headrace's outputs must agree with ONNX Runtime's.

The bound is 1e-4 of an output's largest magnitude. Where ONNX Runtime's own optimised and
unoptimised runs differ by more than a fifth of that, it is five times their difference.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnxruntime

TOLERANCE = 1e-4


def onnxruntime_session(
    source: str | os.PathLike[str] | bytes, threads: int = 1, optimise: bool = True
) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def with_precise_sums(path: str | os.PathLike[str]) -> bytes:
    """An f32 model, with each ReduceSum in f64."""
    import onnx

    model, nodes = onnx.load(path), []
    for node in model.graph.node:
        if node.op_type != "ReduceSum":
            nodes.append(node)
            continue
        (terms, *_), (total,) = node.input, node.output
        node.input[0], node.output[0] = f"{total}.terms", f"{total}.wide"
        widen = onnx.helper.make_node("Cast", [terms], node.input[:1], to=onnx.TensorProto.DOUBLE)
        narrow = onnx.helper.make_node("Cast", node.output, [total], to=onnx.TensorProto.FLOAT)
        nodes += [widen, node, narrow]
    graph = onnx.GraphProto(node=nodes)
    model.graph.ClearField("node")
    model.graph.MergeFrom(graph)
    return bytes(model.SerializeToString())


def run_session(session: Any, feeds: Mapping[str, Any]) -> dict[str, Any]:
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, dict(feeds)), strict=True))


def relative_error(actual: Any, expected: Any) -> float:
    """The largest difference, as a share of the largest finite magnitude that was expected.

    Infinite for another type or shape, and where integers, infinities or NaNs are not equal.
    """
    if actual is None or expected is None:
        return 0.0 if actual is expected else np.inf
    if isinstance(expected, list):
        if not isinstance(actual, list) or len(actual) != len(expected):
            return np.inf
        return max(map(relative_error, actual, expected), default=0.0)
    actual, expected = np.asarray(actual), np.asarray(expected)
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return np.inf
    if expected.dtype.kind in "biu":
        return 0.0 if np.array_equal(actual, expected) else np.inf
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected) & np.isfinite(actual)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return np.inf
    difference = np.abs(actual[finite] - expected[finite]).max(initial=0)
    scale = np.abs(expected[finite]).max(initial=0)
    return float(difference / scale) if scale else (np.inf if difference else 0.0)


class Judge:
    """ONNX Runtime on one model."""

    def __init__(self, source: str | os.PathLike[str] | bytes) -> None:
        self._source = source
        self._optimised = onnxruntime_session(source)
        self._unoptimised: Any = None

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        return run_session(self._optimised, feeds)

    def compare(
        self, feeds: Mapping[str, Any], actual: Mapping[str, Any], tolerance: float = TOLERANCE
    ) -> dict[str, tuple[float, float]]:
        """The relative error of each output, and its bound."""
        expected = self.run(feeds)
        errors = {name: relative_error(actual[name], value) for name, value in expected.items()}
        bounds = dict.fromkeys(errors, tolerance)
        if any(tolerance < error < np.inf for error in errors.values()):
            self._unoptimised = self._unoptimised or onnxruntime_session(
                self._source, optimise=False
            )
            for name, value in run_session(self._unoptimised, feeds).items():
                spread = relative_error(value, expected[name])
                if spread < np.inf:
                    bounds[name] = max(tolerance, 5 * spread)
        return {name: (errors[name], bounds[name]) for name in errors}
