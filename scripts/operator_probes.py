"""Finds out whether an ONNX operator has a gradient.

An operator's record says so, unless the importer or a pass replaces it with other operators. Such
an operator is tried: a trainer must bring a gradient back through one node of it.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import helper, numpy_helper

import headrace

Array = NDArray[Any]
Probe = tuple[list[Array | None], dict[str, Any]]


def _floats(*shape: int) -> Array:
    return np.random.default_rng(0).uniform(0.5, 1.5, shape).astype(np.float32)


def _probe(*inputs: Array | None, **attributes: Any) -> Probe:
    return list(inputs), attributes


_IMAGE, _TOKENS, _HEADS = _floats(1, 4, 4, 4), _floats(1, 3, 16), _floats(1, 2, 3, 8)
_MATRIX, _ROW, _SQUARE = _floats(3, 16), _floats(16), _floats(16, 16)
_IDS, _ONE = np.array([[0, 1, 2]]), np.array([1], np.float32)
_UNARY = (
    "Affine Expm1 FastGelu GlobalLpPool Log1p LogCumSumExp LpNormalization Mean QuickGelu ReduceL1 "
    "MeanVarianceNormalization ReduceL2 ReduceLogSum ReduceSumSquare Scale"
)

# The gradient is taken by the first input of floats.
_PROBES: dict[str, Probe] = {
    **dict.fromkeys(_UNARY.split(), _probe(_IMAGE)),
    "AffineGrid": _probe(_floats(1, 2, 3), np.array([1, 1, 4, 4])),
    "Attention": _probe(_HEADS, _HEADS, _HEADS),
    "BiasGelu": _probe(_MATRIX, _ROW),
    "CausalConvWithState": _probe(_TOKENS, _floats(3, 1, 2)),
    "CenterCropPad": _probe(_MATRIX, np.array([2, 20])),
    "Crop": _probe(_IMAGE, border=[1, 1, 1, 1]),
    "DepthToSpace": _probe(_IMAGE, blocksize=2),
    "DynamicQuantizeLSTM": _probe(
        _TOKENS,
        np.ones((1, 16, 8), np.int8),
        np.ones((1, 2, 8), np.int8),
        *[None] * 5,
        *(_ONE / 16, np.zeros(1, np.int8)) * 2,
        hidden_size=2,
    ),
    "DynamicQuantizeMatMul": _probe(_MATRIX, np.ones((16, 2), np.int8), _ONE),
    "DynamicSlice": _probe(_MATRIX, np.array([0]), np.array([2])),
    "Einsum": _probe(_MATRIX, _SQUARE, equation="ij,jk->ik"),
    "EmbedLayerNormalization": _probe(
        _IDS.astype(np.int32), None, _SQUARE, _SQUARE, None, _ROW, _ROW
    ),
    "FusedConv": _probe(_IMAGE, _floats(2, 4, 1, 1), activation="Relu"),
    "FusedGemm": _probe(_MATRIX, _SQUARE, activation="Relu"),
    "FusedMatMul": _probe(_MATRIX, _SQUARE),
    "GeGLU": _probe(_MATRIX, _MATRIX),
    "GroupQueryAttention": _probe(
        *[_TOKENS] * 3,
        None,
        None,
        np.array([2], np.int32),
        np.array(3, np.int32),
        num_heads=2,
        kv_num_heads=2,
    ),
    "GroupedMatMul": _probe(_MATRIX, _floats(3, 16, 2), _IDS.T),
    "ImageScaler": _probe(_IMAGE, scale=2.0, bias=[0.0] * 4),
    "LinearAttention": _probe(*[_TOKENS] * 3, q_num_heads=2, kv_num_heads=2, update_rule="linear"),
    "MatMulBnb4": _probe(
        _MATRIX, np.ones(16, np.uint8), _floats(2), K=16, N=2, block_size=16, quant_type=1
    ),
    "MultiHeadAttention": _probe(_TOKENS, _TOKENS, _TOKENS, num_heads=2),
    "NegativeLogLikelihoodLoss": _probe(_MATRIX, _IDS[0]),
    "ParametricSoftplus": _probe(_MATRIX, alpha=1.0, beta=1.0),
    "RMSNormalization": _probe(_MATRIX, _ROW),
    "ScaledTanh": _probe(_MATRIX, alpha=1.0, beta=1.0),
    "Scatter": _probe(_MATRIX, _IDS, _floats(1, 3)),
    "SimplifiedLayerNormalization": _probe(_MATRIX, _ROW),
    "SkipLayerNormalization": _probe(_TOKENS, _TOKENS, _ROW),
    "SkipSimplifiedLayerNormalization": _probe(_TOKENS, _TOKENS, _ROW),
    "SoftmaxCrossEntropyLoss": _probe(_MATRIX, _IDS[0]),
    "SpaceToDepth": _probe(_IMAGE, blocksize=2),
    "SwiGLU": _probe(_MATRIX, _MATRIX),
    "TransposeMatMul": _probe(_MATRIX, _SQUARE),
    "Upsample": _probe(_IMAGE, np.array([1, 1, 2, 2], np.float32)),
    "com.microsoft.Attention": _probe(_TOKENS, _floats(16, 48) / 16, _floats(48), num_heads=2),
}

# These read or give only integers, draw random numbers, or loop over a sequence.
_NOT_DIFFERENTIABLE = (
    "Bernoulli BlackmanWindow Constant ConstantOfShape GatherBlockQuantized HammingWindow "
    "HannWindow MatMulIntegerToFloat NhwcMaxPool Pack QAttention QEmbedLayerNormalization QGemm "
    "SequenceMap Unpack"
)


def _model(domain: str, name: str, probe: Probe) -> tuple[bytes, Array]:
    """The node, with the product of x and a parameter as one input; and a value for x."""
    arrays, attributes = probe
    names = ["" if array is None else f"input{i}" for i, array in enumerate(arrays)]
    given = {key: array for key, array in zip(names, arrays, strict=True) if array is not None}
    varied = next(key for key, array in given.items() if array.dtype == np.float32)
    x = given["weight"] = given.pop(varied)
    nodes = [
        helper.make_node("Mul", ["x", "weight"], [varied]),
        helper.make_node(name, names, ["y"], domain=domain, **attributes),
    ]
    graph = helper.make_graph(
        nodes,
        name,
        [helper.make_tensor_value_info("x", 1, x.shape)],
        [helper.make_tensor_value_info("y", 1, None)],
        [numpy_helper.from_array(array, key) for key, array in given.items()],
    )
    opsets = [helper.make_opsetid("", 29), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets).SerializeToString(), x


def _passes_a_gradient(model: bytes, x: Array) -> bool:
    y = headrace.load(model, threads=1).run(x)["y"]  # a wrong probe must not count as "no"
    try:
        trainer = headrace.Trainer(model, loss="custom", freeze="*", unfreeze="weight", threads=1)
        trainer.forward(x)
        trainer.backward({"y": _floats(*y.shape)})
    except headrace.Error as error:
        if "no gradient" in str(error) or "cannot be trained on" in str(error):
            return False
        raise
    return bool(np.any(trainer.gradients()["weight"]))


def has_gradient(domain: str, name: str) -> bool:
    if probe := _PROBES.get(f"{domain}.{name}", _PROBES.get(name)):
        return _passes_a_gradient(*_model(domain, name, probe))
    if name in _NOT_DIFFERENTIABLE.split() or name.startswith("QLinear"):
        return False
    for record in headrace.operators():
        if record["name"] == name:
            return bool(record["gradient"])
    raise LookupError(f"{name} needs a probe in {__file__}")
