"""Files in com.microsoft.nchwc, as ONNX Runtime writes them on CPUs with blocks of 8 and of 16.

The judge is ONNX Runtime on the plain convolutions from which each file is made.
"""

import numpy as np
import onnxruntime
import pytest

import headrace
from support import assert_close, make_model, node

rng = np.random.default_rng(0)
AMBIGUOUS = "blocks of 8 or 16 channels.*ORT_ENABLE_EXTENDED"


def nchwc(op, inputs, output, **attributes):
    return node(op, inputs, [output], domain="com.microsoft.nchwc", **attributes)


def layers_of(*channels, kernel=3):
    shapes = [(o, i, kernel, kernel) for i, o in zip(channels, channels[1:], strict=False)]
    return [
        (rng.normal(0, 0.2, s).astype("f4"), rng.normal(size=s[0]).astype("f4")) for s in shapes
    ]


def in_blocks(filters, bias, block):
    outputs, inputs = filters.shape[:2]
    inner = block if inputs >= block else 1
    padded = np.pad(filters, [(0, -outputs % block), (0, -inputs % inner), (0, 0), (0, 0)])
    parts = padded.reshape(len(padded) // block, block, padded.shape[1] // inner, inner, -1)
    return parts.transpose(0, 2, 4, 3, 1).reshape(padded.shape), np.pad(bias, (0, -outputs % block))


def check(layers, block):
    """The first layer has fewer inputs than a block, and the others have at least one block."""
    feeds = {"0": rng.normal(size=(2, layers[0][0].shape[1], 7, 8)).astype("f4")}
    plain, blocked, weights, reordered = [], [], {}, {}
    for i, layer in enumerate(layers):
        names = [f"w{i}", f"b{i}"]
        weights |= dict(zip(names, layer, strict=True))
        reordered |= dict(zip(names, in_blocks(*layer, block), strict=True))
        plain.append(node("Conv", [str(i), *names], [str(i + 1)]))
        blocked.append(nchwc("Conv", [str(i), *names], str(i + 1)))
    last = str(len(layers))
    blocked.append(nchwc("ReorderOutput", [last], "y", channels=len(layers[-1][1])))
    actual = headrace.load(make_model(blocked, feeds, ["y"], reordered)).run(feeds)["y"]
    judge = onnxruntime.InferenceSession(make_model(plain, feeds, [last], weights))
    assert_close(actual, judge.run(None, feeds)[0])


@pytest.mark.parametrize(
    ("block", "channels"),
    [
        (8, (3, 24, 32)),  # no multiple of 16
        (8, (3, 8, 16)),
        (8, (3, 16, 5)),
        (16, (3, 16, 5)),  # more padding than a block of 8 has
        (16, (12, 16, 16)),  # a first layer that is wider than a block of 8
        (16, (3, 24, 32)),  # the zeros of the padding
        (16, (8, 20, 16)),
    ],
)
def test_the_block_size_is_read_from_the_content(block, channels):
    check(layers_of(*channels), block)


@pytest.mark.parametrize("block", [8, 16])
@pytest.mark.parametrize("channels", [(3, 32, 16), (3, 16, 12)])
def test_a_file_that_fits_both_sizes_is_refused(block, channels):
    with pytest.raises(headrace.Error, match=AMBIGUOUS):
        check(layers_of(*channels), block)


@pytest.mark.parametrize("kernel", [1, 3])
@pytest.mark.parametrize("pruned", [np.s_[24:], np.s_[16:], np.s_[:, 1::2], np.s_[:]])
def test_pruned_weights_are_not_taken_for_padding(pruned, kernel):
    layers = layers_of(3, 16, 32, kernel=kernel)
    filters, bias = layers[1]
    filters[pruned] = bias[24:] = 0
    with pytest.raises(headrace.Error, match=AMBIGUOUS):
        check(layers, 8)
