"""Where ONNX Runtime is no judge: it departs from ONNX's text, and no exporter relies on that."""

import numpy as np


def is_same_padded(node):
    return "SAME" in (node.attributes.get("auto_pad") or "")


def is_dilated(node):
    return max(node.attributes.get("dilations") or [1]) > 1


def overhangs(node):
    return (np.array(node.inputs[0].shape[2:]) < node.attributes["kernel_shape"]).any()


def leaves_gaps(node):
    return (np.array(node.attributes["strides"] or 1) > node.attributes["kernel_shape"]).any()


def departure_of(op, node):
    """The reason, or None."""
    given = node.attributes.get
    if op.endswith("Pool") and is_same_padded(node) and is_dilated(node):
        return "ONNX Runtime leaves the dilation out of a pool's SAME padding"
    if op == "Clip" and np.isinf(node.inputs[0]).any():
        return "ONNX Runtime clips infinity where a bound is left out"
    if op == "NonZero" and node.inputs[0].ndim == 0:
        return "ONNX Runtime takes a scalar for a vector"
    if op == "AveragePool" and node.opset < 19 and given("count_include_pad") and overhangs(node):
        return "before opset 19 ONNX Runtime counts an overhang, unlike Paddle and its later self"
    if op == "ConvTranspose" and is_same_padded(node) and leaves_gaps(node):
        return "ONNX Runtime makes a SAME output too short where the stride exceeds the kernel"
    if op == "Attention" and given("is_causal") and node.inputs[0].shape[2] == 1:
        return "ONNX Runtime lets a lone query see later keys"
    if op == "SplitToSequence" and given("keepdims") == 0 and np.array_equal(node.inputs[1], 2):
        return "ONNX Runtime drops the axis from a part that happens to have size 1"
    if op == "AffineGrid" and given("align_corners") and 1 in node.inputs[1][2:]:
        return "ONNX Runtime puts a lone point at -1, and PyTorch at 0"
    if op == "DFT" and given("inverse") and given("onesided") and node.inputs[1] is not None:
        return (
            "ONNX Runtime keeps bins beyond the length of an inverse real transform, unlike NumPy"
        )
    return None
