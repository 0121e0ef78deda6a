"""Weights that stay narrow in the GEMM, against NumPy in f64."""

import ml_dtypes
import numpy as np
import pytest

import headrace
from support import make_model, node

SHAPES = [(1, 256, 200), (2, 96, 33), (3, 1280, 64), (5, 32, 1), (41, 1280, 83), (250, 64, 300)]


def run(nodes, x, constants, threads):
    model = headrace.load(make_model(nodes, {"x": x}, ["y"], constants), threads=threads)
    (step,) = [step for step in model.plan({"x": x})["steps"] if step["runs"] and step["nodes"]]
    return model.run({"x": x})["y"], step


@pytest.mark.parametrize(("rows", "depth", "columns"), SHAPES)
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("perm", [[0, 1], [1, 0]])
def test_weights_of_16_bits(rng, dtype, perm, rows, depth, columns):
    x = rng.standard_normal((rows, depth)).astype(np.float32)
    w = (rng.standard_normal((depth, columns)) * 10 ** rng.uniform(-7, 0, columns)).astype(dtype)
    nodes = [node("Cast", ["w"], ["wide"], to=1), node("Transpose", ["wide"], ["b"], perm=perm)]
    nodes.append(node("MatMul", ["x", "b"], ["s"]))
    y, step = run(
        [*nodes, node("Relu", ["s"], ["y"])], x, {"w": w.transpose(perm).copy()}, 1 + rows % 3
    )
    assert w.size <= 4096 or step["implementation"] == "16-bit weights"
    wide = w.astype(np.float64)
    assert np.all(np.abs(y - np.maximum(x @ wide, 0)) <= 1e-6 * (np.abs(x) @ np.abs(wide)))


def packed(codes, bits):
    """Along the last axis, low bits first."""
    planes = (codes[..., None] >> np.arange(bits, dtype=np.uint8)) & 1
    return np.packbits(planes.reshape(*codes.shape[:-1], -1), -1, bitorder="little")


@pytest.mark.parametrize(("rows", "depth", "columns"), [*SHAPES, (7, 100, 20), (1, 40, 50)])
@pytest.mark.parametrize(
    ("bits", "block"), [(4, 32), (4, 128), (4, 16), (8, 32), (8, 256), (2, 64)]
)
@pytest.mark.parametrize(("level", "has_zeros"), [(0, False), (0, True), (4, False), (4, True)])
def test_weights_in_blocks(rng, rows, depth, columns, bits, block, level, has_zeros):
    """The activations are whole steps of their 8 bits, so level 4 rounds nothing away."""
    blocks = -(-depth // block)
    x = rng.integers(-127, 128, (rows, depth)).astype(np.float32)
    x[:, ::8] = rng.choice([-127, 127], x[:, ::8].shape)
    x[-1] = 127  # the largest sums
    x *= np.float32(2) ** rng.integers(-9, 3, (rows, 1), np.int8)
    codes = rng.integers(0, 2**bits, (columns, blocks, block), np.uint8)
    codes[0] = 2**bits - 1
    zeros = rng.integers(0, 2**bits, (columns, blocks), np.uint8)
    scales = rng.standard_normal((columns, blocks)).astype(np.float32)
    constants = {"codes": packed(codes, bits), "scales": scales}
    if has_zeros:
        constants["zeros"] = packed(zeros, bits)
    centered = codes - (zeros[..., None].astype(np.float64) if has_zeros else 2.0 ** (bits - 1))
    w = (centered * scales[..., None]).reshape(columns, -1)[:, :depth].T
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block, "accuracy_level": level}
    only = node("MatMulNBits", ["x", *constants], ["y"], domain="com.microsoft", **sizes)
    y, step = run([only], x, constants, 1 + rows % 3)
    assert step["kernel"] == "simd_matmul_blocks"
    assert np.all(np.abs(y - x @ w) <= 2e-6 * (np.abs(x) @ np.abs(w)))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_rounded_activations_do_not_hide_what_is_not_finite(rng, value):
    x = np.ones((3, 64), np.float32)
    x[0], x[1, 40] = 0, value
    constants = {
        "codes": np.full((20, 2, 16), 0x99, np.uint8),
        "scales": np.ones((20, 2), np.float32),
    }
    sizes = {"K": 64, "N": 20, "bits": 4, "block_size": 32, "accuracy_level": 4}
    y, _ = run(
        [node("MatMulNBits", ["x", *constants], ["y"], domain="com.microsoft", **sizes)],
        x,
        constants,
        1,
    )
    assert not np.isfinite(y[1]).any()
    np.testing.assert_allclose(y[::2], [[0] * 20, [64] * 20], 1e-6)


@pytest.mark.parametrize("shape", [(128, 768, 200), (100, 3000, 64), (250, 77, 330)])
@pytest.mark.parametrize("scale", [1, 1e-15, 1e15])
def test_f32_keeps_its_accuracy_on_any_unit(rng, shape, scale):
    """With AMX it is multiplied in three parts. Multiply-adds err by up to 6e-7 on these."""
    x = (rng.standard_normal(shape[:2]) * scale).astype(np.float32)
    w = (rng.standard_normal(shape[1:]) * scale).astype(np.float32)
    y, _ = run([node("MatMul", ["x", "w"], ["y"])], x, {"w": w}, 1)
    exact = x.astype(np.float64) @ w
    assert np.linalg.norm(y - exact) < 7e-7 * np.linalg.norm(exact)


def test_f32_copies_exactly_and_keeps_infinities(rng):
    x = rng.standard_normal((100, 256)).astype(np.float32)
    w = np.eye(256, dtype=np.float32)[rng.permutation(256)]
    nodes = [node("MatMul", ["x", "w"], ["y"])]
    np.testing.assert_array_equal(run(nodes, x, {"w": w}, 1)[0], x @ w)
    w = rng.standard_normal(w.shape).astype(np.float32)
    x[3, 5], x[70, 255], w[9, 200] = np.inf, np.nan, -np.inf
    with np.errstate(invalid="ignore"):
        exact = np.einsum("ik,kj->ij", x.astype(np.float64), w)
    np.testing.assert_allclose(run(nodes, x, {"w": w}, 1)[0], exact, 0, 1e-4)
