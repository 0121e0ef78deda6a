"""A judge for a model that reads the phases of an STFT, as Kokoro's vocoder does.

In unvoiced frames most bins hold nothing but the transform's rounding error: 1e-7 in ONNX Runtime,
which works in f32. Their phases decide the waveform, so no other transform can repeat it. The model
is therefore judged in two halves. headrace's spectrum must agree with ONNX Runtime's, and its
answer with the one that ONNX Runtime computes from that spectrum.
"""

from __future__ import annotations

import os
from typing import Any

import numpy as np
import onnx

from agreement import TOLERANCE, onnxruntime_session, relative_error

Feeds = dict[str, Any]


def _check_spectrum(model: onnx.ModelProto, name: str, feeds: Feeds, spectrum: Any) -> None:
    """The bound is five times what a change of one ulp in the inputs does to ONNX Runtime's."""
    inputs = [port.name for port in model.graph.input]
    first_half = onnx.utils.Extractor(model).extract_model(inputs, [name])
    session = onnxruntime_session(first_half.SerializeToString())
    nudged = {k: np.nextafter(x, 2 * x) if x.dtype == np.float32 else x for k, x in feeds.items()}
    expected, moved = (session.run(None, each)[0] for each in (feeds, nudged))
    error, spread = relative_error(spectrum, expected), relative_error(moved, expected)
    if not error <= max(TOLERANCE, 5 * spread) < np.inf:
        raise AssertionError(
            f"the spectra differ by {error:.1e}; ONNX Runtime's own by {spread:.1e}"
        )


def run_on_our_spectrum(path: str | os.PathLike[str], feeds: Feeds) -> list[Any]:
    """ONNX Runtime's outputs, with headrace's result in place of the model's one STFT."""
    import headrace

    model = onnx.load(path)
    graph, feeds = model.graph, {key: np.asarray(value) for key, value in feeds.items()}
    (transform,) = (node for node in graph.node if node.op_type == "STFT")
    name = transform.output[0]
    spectrum = headrace.load(path, threads=1, output=name).run(feeds)[name]
    port = onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None] * 4)
    graph.value_info.append(port)
    _check_spectrum(model, name, feeds, spectrum)
    graph.node.remove(transform)
    graph.input.append(port)
    # The exported atan2 gives -pi for an imaginary part of exactly 0, where PyTorch and headrace
    # give pi.
    spectrum = np.array(spectrum)
    spectrum[..., 1][spectrum[..., 1] == 0] = 1e-30
    outputs: list[Any] = onnxruntime_session(model.SerializeToString()).run(
        None, feeds | {name: spectrum}
    )
    return outputs
