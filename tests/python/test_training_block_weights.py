"""The gradient through frozen block-quantized weights, against NumPy in f64."""

import numpy as np
import pytest

import headrace
from decoder_support import Judge
from support import make_model, node
from test_simd_weight_formats import packed


@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(1, 40, 3), (7, 100, 21), (41, 1280, 83), (250, 96, 700)]
)
@pytest.mark.parametrize(("bits", "block"), [(4, 32), (4, 12), (8, 64), (8, 5), (2, 16)])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_the_gradient_of_the_input(rng, rows, depth, columns, bits, block, has_zeros):
    blocks = -(-depth // block)
    codes = rng.integers(0, 2**bits, (columns, blocks, block), np.uint8)
    zeros = rng.integers(0, 2**bits, (columns, blocks), np.uint8)
    scales = rng.standard_normal((columns, blocks)).astype(np.float32)
    constants = {"codes": packed(codes, bits), "scales": scales}
    if has_zeros:
        constants["zeros"] = packed(zeros, bits)
    centered = codes - (zeros[..., None].astype(np.float64) if has_zeros else 2.0 ** (bits - 1))
    w = (centered * scales[..., None]).reshape(columns, -1)[:, :depth]
    x, shift, dy = (rng.standard_normal((rows, n), np.float32) for n in (depth, depth, columns))
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    nodes = [
        node("Add", ["x", "shift"], ["moved"]),
        node("MatMulNBits", ["moved", *constants], ["y"], domain="com.microsoft", **sizes),
    ]
    model = make_model(nodes, {"x": x}, ["y"], constants | {"shift": shift})
    for options in {"threads": 1 + rows % 3}, {"kernels": "plain"}:
        trainer = headrace.Trainer(model, loss="custom", freeze="*", unfreeze="shift", **options)
        trainer.forward({"x": x})
        trainer.backward({"y": dy})
        error = np.abs(trainer.gradients()["shift"] - dy @ w)
        assert np.all(error <= 2e-6 * (np.abs(dy) @ np.abs(w)))
        assert ("simd_matmul_blocks_grad" in str(trainer.info["plan"])) == ("threads" in options)


@pytest.mark.parametrize("kind", [0, 1])
def test_the_gradient_through_the_levels_of_bitsandbytes(rng, kind):
    constants = {
        "codes": rng.integers(0, 256, 70 * 64, np.uint8),
        "scales": rng.standard_normal(70 * 2).astype(np.float32),
    }
    sizes = {"K": 128, "N": 70, "block_size": 64, "quant_type": kind}
    x, shift, dy = (rng.standard_normal((128, n), np.float32) for n in (128, 128, 70))
    nodes = [
        node("Add", ["x", "shift"], ["moved"]),
        node("MatMulBnb4", ["moved", *constants], ["y"], domain="com.microsoft", **sizes),
    ]
    bare = make_model(nodes[1:], {"moved": x}, ["y"], constants)
    w = Judge(bare).run({"moved": np.eye(128, dtype=np.float32)})["y"].T.astype(np.float64)
    model = make_model(nodes, {"x": x}, ["y"], constants | {"shift": shift})
    for kernels in "all", "plain":
        trainer = headrace.Trainer(
            model, loss="custom", freeze="*", unfreeze="shift", kernels=kernels
        )
        trainer.forward({"x": x})
        trainer.backward({"y": dy})
        error = np.abs(trainer.gradients()["shift"] - dy @ w)
        assert np.all(error <= 2e-6 * (np.abs(dy) @ np.abs(w)))
