"""Adapting a model as it is: heads and low-rank adapters."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import headrace
from support import assert_close
from training_support import Net, draw_batch, floats, mlp, stored_in, trained_names


def run_saved(trainer, path, feeds):
    trainer.save(path)
    onnx.checker.check_model(path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # The optimiser would round the activations of a quantized product.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options).run(None, feeds)[0]


POOLINGS = {
    "first_token": lambda y, mask: y[:, 0],
    "mean": lambda y, mask: (y * mask[..., None]).sum(1) / mask.sum(1, keepdims=True),
    "linear": lambda y, mask: y,
}


@pytest.mark.parametrize("head", POOLINGS)
def test_a_head_on_tokens(rng, tmp_path, head):
    net = Net(x=floats("n", "t", 4), attention_mask=(np.int64, ("n", "t")))
    net.Tanh(net.MatMul("x", net.weight(4, 5, name="w")))
    x, mask = rng.normal(size=(2, 3, 4)).astype("f4"), np.array([[1, 1, 0], [1, 1, 1]])
    trainer = headrace.Trainer(net.model(), head=head, classes=3, freeze="*")
    assert trained_names(trainer) == {"head.weight", "head.bias"}
    trainer.step((x, mask), mask if head == "linear" else [0, 2])
    p = trainer.parameters()
    expected = POOLINGS[head](np.tanh(x @ p["w"]), mask) @ p["head.weight"].T + p["head.bias"]
    assert_close(
        run_saved(trainer, tmp_path / "m.onnx", {"x": x, "attention_mask": mask}),
        expected.astype("f4"),
    )


def test_a_head_on_a_feature_map(rng, tmp_path):
    net = Net(x=floats(1, 2, 3, 3))
    net.Relu(net.Conv("x", net.weight(4, 2, 1, 1)))
    x, labels = draw_batch(net, rng)
    with pytest.raises(headrace.Error, match="tokens, features"):
        headrace.Trainer(net.model(), head="mean", classes=3)
    trainer = headrace.Trainer(net.model(), head="spatial", classes=3)
    trainer.step(x, labels)
    p = trainer.parameters()
    features = np.maximum(np.einsum("ncij,oc->noij", x, p["w0"][..., 0, 0]), 0).mean((2, 3))
    expected = features @ p["head.weight"].T + p["head.bias"]
    assert_close(run_saved(trainer, tmp_path / "m.onnx", {"x": x}), expected)


def stored_as(form, rng):
    """A network whose layer /query has weights in this form, and those as [inputs, outputs]."""
    net, codes = Net(x=floats("n", 32)), rng.integers(0, 16, (6, 32), np.uint8)
    scales = rng.uniform(0.02, 0.05, 6).astype("f4")
    weights = ((codes.astype("f4") - 8) * scales[:, None]).T.copy()
    signed, name = (codes.astype(np.int8) - 8).T.copy(), "query.weight"
    if form == "matrix":
        net.MatMul("x", net.constant(weights, name))
    elif form == "transposed":
        net.MatMul("x", net.Transpose(net.constant(weights.T.copy(), name)))
    elif form == "gemm":
        net.Gemm("x", net.constant(weights.T / 2, name), transB=1, alpha=2.0)
    elif form == "dequantized":
        net.MatMul("x", net.DequantizeLinear(net.constant(signed, name), scales, axis=1))
    elif form == "dynamic":
        integers, scale, zero = net.DynamicQuantizeLinear("x", outputs=3)
        sums = net.MatMulInteger(integers, net.constant(signed, name), zero)
        net.Mul(net.Cast(sums, to=1), net.Mul(scale, net.constant(scales, "query.weight_scale")))
    else:
        packed = codes[:, ::2] | codes[:, 1::2] << 4 if form == 4 else codes + 120
        stored = net.constant(packed[:, None], f"{name}_Q{form}")
        net.MatMulNBits("x", stored, scales, K=32, N=6, bits=form, block_size=32)
        net.nodes[-1].domain = "com.microsoft"
    net.dense(net.Tanh(net.nodes[-1].output[0]), 6, 3, "last")
    return net, weights


def model_of(net):
    model = onnx.load_from_string(net.model())
    if "com.microsoft" not in {each.domain for each in model.opset_import}:
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


FLOAT_FORMS = ["matrix", "transposed", "gemm"]


@pytest.mark.parametrize("form", [*FLOAT_FORMS, "dequantized", "dynamic", 4, 8])
def test_adapters_over_weights_of_any_form(rng, tmp_path, form):
    net, weights = stored_as(form, rng)
    options = {"lora": ["query", "last.weight"], "lora_rank": 2, "lora_alpha": 3, "lr": 0.05}
    trainer = headrace.Trainer(model_of(net), loss="mse", **options)
    names = [f"{layer}.lora_{factor}.weight" for layer in ("query", "last") for factor in "AB"]
    assert trained_names(trainer) == set(names)
    x, labels = draw_batch(net, rng)[0], rng.normal(size=(6, 3))

    def outputs(p):
        a, b, c, d = (p[name].astype("f8") for name in names)
        y = np.tanh(x @ (weights + (3 if form == "gemm" else 1.5) * (b @ a).T))
        return y @ (p["last.weight"] + 1.5 * d @ c).T + p["last.bias"]

    for _ in range(3):
        p = trainer.parameters()
        assert trainer.step(x, labels).loss == pytest.approx(
            ((outputs(p) - labels) ** 2).mean(), 1e-4
        )
    for name, gradient in trainer.gradients().items():
        nudge = 1e-6 * rng.normal(size=gradient.shape)
        above, below = (
            ((outputs(p | {name: p[name] + s * nudge}) - labels) ** 2).mean() for s in (1, -1)
        )
        assert (gradient * nudge).sum() == pytest.approx((above - below) / 2, 1e-3)
    assert_close(
        run_saved(trainer, tmp_path / "m.onnx", {"x": x}),
        outputs(trainer.parameters()).astype("f4"),
    )
    kept = {name for name in stored_in(tmp_path / "m.onnx") if "lora" in name}
    assert bool(kept) == (form not in FLOAT_FORMS) and not any("last" in name for name in kept)
    trainer.save_checkpoint(tmp_path / "state")
    resumed = headrace.Trainer(model_of(net), loss="mse", **options)
    resumed.load_checkpoint(tmp_path / "state")
    assert resumed.step(x, labels).loss == trainer.step(x, labels).loss
    with pytest.raises(headrace.Error, match="of another model"):
        other = model_of(stored_as(form, rng)[0])
        headrace.Trainer(other, loss="mse", **options).load_checkpoint(tmp_path / "state")


def test_an_adapter_is_not_merged_into_a_tied_table(rng, tmp_path):
    net = Net(ids=(np.int64, ("n", "t")))
    table = net.weight(20, 4, name="table")
    net.MatMul(net.Gather(table, "ids"), net.Transpose(table))
    net.nodes[-1].name = "/lm_head/MatMul"
    trainer = headrace.Trainer(net.model(), loss="next_token", lora="lm_head", lr=0.1)
    ids = rng.integers(0, 20, (2, 7))
    for _ in range(2):
        trainer.step(ids)
    p = trainer.parameters()
    change = p["lm_head.lora_B.weight"] @ p["lm_head.lora_A.weight"]
    assert np.abs(change).max() > 0.01
    assert_close(
        run_saved(trainer, tmp_path / "m.onnx", {"ids": ids}), p[table][ids] @ (p[table] + change).T
    )


def test_adapters_freeze_all_but_what_is_new_or_asked_for():
    trainer = headrace.Trainer(mlp().model(), lora="*", classes=2, unfreeze="hidden.bias")
    adapter = {"hidden.lora_A.weight", "hidden.lora_B.weight"}
    assert trained_names(trainer) == adapter | {"head.weight", "head.bias", "hidden.bias"}
    with pytest.raises(headrace.Error, match=r"'\*query\*' matches no .* from 'hidden' to 'head'"):
        headrace.Trainer(mlp().model(), lora="*query*")
    with pytest.raises(headrace.Error, match="need the option lora"):
        headrace.Trainer(mlp().model(), lora_rank=4)
