"""What the trainer makes of a file: its batch size, classifier and saved form."""

import numpy as np
import onnx
import onnxruntime
import pytest

import headrace
from support import assert_close, assert_matches_onnxruntime, node, shared_model
from training_support import (
    Net,
    assert_same_arrays,
    cnn,
    draw_batch,
    floats,
    mlp,
    stored_in,
    trained_names,
)


def test_freezing_and_drawing_anew(rng):
    net = cnn()
    trainer = headrace.Trainer(net.model(), freeze="*", unfreeze="head.*", reinit="head.*", seed=3)
    start = trainer.parameters()
    assert 0.9 / 6 < np.abs(start["head.weight"]).max() <= 1 / 6
    assert not start["head.bias"].any()
    trainer.step(*draw_batch(net, rng))
    changed = {name for name, now in trainer.parameters().items() if (now != start[name]).any()}
    assert changed == trained_names(trainer) == {"head.weight", "head.bias"}
    ops = {each["op"] for step in trainer.info["plan"]["steps"] for each in step["nodes"]}
    assert not any(op.endswith("Grad") or op.startswith("ConvGrad") for op in ops)


def product_head(net):
    net.Softmax(net.Add(net.MatMul(net.Flatten("x"), net.weight(16, 3)), net.weight(3)))


def transposed_head(net):
    net.MatMul(net.Flatten("x"), net.Transpose(net.weight(3, 16)))


def convolution_head(net):
    y = net.Add(net.Conv("x", net.weight(3, 4, 1, 1)), net.Reshape(net.weight(3), [1, 3, 1, 1]))
    net.Reshape(net.GlobalAveragePool(net.Relu(y)), [1, 3])


def gemm_head(net):
    net.dense(net.Reshape("x", [1, 16]), 16, 3, "head")


def tempered_head(net):
    scores = net.dense(net.Flatten("x"), 16, 3, "head")
    net.Mul(net.Exp(net.constant(np.float32(0.5), "logit_scale")), scores)


@pytest.mark.parametrize(
    "add_head", [product_head, transposed_head, convolution_head, gemm_head, tempered_head]
)
def test_a_new_classifier(rng, add_head, tmp_path):
    net = Net(x=floats(1, 4, 2, 2))
    add_head(net)
    trainer = headrace.Trainer(net.model(), classes=7, freeze="*", lr=0.05)
    x, labels = draw_batch(net, rng)[0], np.arange(1, 7)
    losses = [trainer.step(x, labels).loss for _ in range(10)]
    assert losses[-1] < losses[0]
    trainer.save(tmp_path / "new.onnx")
    (y,) = assert_matches_onnxruntime(tmp_path / "new.onnx", {"x": x}).values()
    assert y.shape == (6, 7)


def test_a_fixed_batch_is_freed_through_attention(rng):
    """The reshapes are those of PyTorch's MultiheadAttention, which puts the batch second."""
    net = Net(x=floats(1, 3, 4))
    x = net.Concat(net.Expand(net.weight(1, 1, 4), [1, 1, 4]), "x", axis=1)
    heads = net.Transpose(net.Reshape(net.Transpose(x, perm=[1, 0, 2]), [4, 2, 2]), perm=[1, 0, 2])
    heads = net.Reshape(heads, [1, 2, 4, 2])
    mixed = net.MatMul(
        net.Softmax(net.MatMul(heads, net.Transpose(heads, perm=[0, 1, 3, 2]))), heads
    )
    rows = net.dense(net.Reshape(net.Transpose(mixed, perm=[2, 0, 1, 3]), [4, 4]), 4, 4, "out")
    first = net.Gather(net.Transpose(net.Reshape(rows, [4, 1, 4]), perm=[1, 0, 2]), 0, axis=1)
    net.dense(first, 4, 3, "head")
    x, _ = draw_batch(net, rng)
    session = onnxruntime.InferenceSession(net.model())
    expected = np.concatenate([session.run(None, {"x": one[None]})[0] for one in x])
    (y,) = headrace.Trainer(net.model()).build().run({"x": x}).values()
    assert_close(y, expected)


def test_a_fixed_batch_is_freed_through_a_flat_lookup(rng):
    net = Net(x=floats(1, 5, 4))
    net.dense(net.Gather(net.Flatten("x", axis=2), [3]), 4, 3, "head")
    x, _ = draw_batch(net, rng)
    (y,) = headrace.Trainer(net.model()).build().run({"x": x}).values()
    assert_close(y, x[:, 3] @ net.constants["head.weight"].T + net.constants["head.bias"])


@pytest.mark.parametrize(("op", "gates", "states"), [("RNN", 1, 1), ("GRU", 3, 1), ("LSTM", 4, 2)])
def test_a_fixed_batch_is_freed_through_initial_states(rng, op, gates, states):
    net = Net(x=floats(1, 5, 4))
    zeros = net.constant(np.zeros((1, 1, 3), np.float32), "zeros")
    weights = [net.weight(1, 3 * gates, 4), net.weight(1, 3 * gates, 3)]
    inputs = [net.Transpose("x", perm=[1, 0, 2]), *weights, "", "", *[zeros] * states]
    net.nodes.append(node(op, inputs, ["steps"], hidden_size=3))
    net.Reshape(net.Gather("steps", 4), [1, 3])
    x, _ = draw_batch(net, rng)
    session = onnxruntime.InferenceSession(net.model())
    expected = np.concatenate([session.run(None, {"x": one[None]})[0] for one in x])
    (y,) = headrace.Trainer(net.model()).build().run({"x": x}).values()
    assert_close(y, expected)


def resized_to_fixed_sizes(net):
    net.Flatten(net.Resize(net.Conv("x", net.weight(3, 2, 1, 1)), "", "", [1, 3, 5, 4]))


def squeezed_without_axes(net):
    pooled = net.GlobalAveragePool(net.Conv("x", net.weight(3, 2, 1, 1)))
    net.MatMul(net.Squeeze(pooled), net.weight(3, 2))


def reshaped_with_a_free_size(net):
    net.inputs["x"] = floats(1, 2, 3, "width")
    net.ReduceMax(net.Reshape(net.Conv("x", net.weight(3, 2, 1, 1)), [1, 3, -1]), [2], keepdims=0)


@pytest.mark.parametrize(
    "add_nodes", [resized_to_fixed_sizes, squeezed_without_axes, reshaped_with_a_free_size]
)
def test_a_fixed_batch_is_freed_through_built_in_sizes(rng, add_nodes):
    net = Net(x=floats(1, 2, 3, 3))
    add_nodes(net)
    x = rng.normal(size=(3, 2, 3, 3)).astype(np.float32)
    session = onnxruntime.InferenceSession(net.model())
    expected = np.vstack([session.run(None, {"x": one[None]})[0] for one in x])
    (y,) = headrace.Trainer(net.model()).build().run({"x": x}).values()
    assert_close(y, expected)


def test_a_fixed_batch_is_freed_where_the_output_is_its_mean_loss(rng):
    net = Net(x=floats(1, 4))
    net.ReduceMean(net.Abs(net.dense("x", 4, 3, "head")), keepdims=0)
    x, _ = draw_batch(net, rng)
    expected = np.abs(x @ net.constants["head.weight"].T + net.constants["head.bias"]).mean()
    assert headrace.Trainer(net.model(), loss="output").step(x).loss == pytest.approx(expected)


def test_a_batch_stays_fixed_where_samples_would_mix(rng):
    net = Net(x=floats(1, 4))
    net.dense(net.Sub("x", net.ReduceMean("x")), 4, 3, "head")
    trainer = headrace.Trainer(net.model())
    assert "stays 1" in trainer.info["notices"][0]
    trainer.step(*draw_batch(net, rng, 1))
    with pytest.raises(headrace.Error, match=r"expected i64\[1\]"):
        trainer.step(*draw_batch(net, rng, 2))


def test_running_statistics_follow_the_batches(rng):
    net = Net(x=floats("n", 3, 2))
    net.Flatten(net.batch_norm("x", 3, "norm", momentum=0.75))
    x, labels = draw_batch(net, rng)
    trainer = headrace.Trainer(net.model())
    trainer.step(x, labels)
    for name, measured in ("mean", x.mean((0, 2))), ("variance", x.var((0, 2), ddof=1)):
        expected = 0.75 * net.constants[f"norm.{name}"] + 0.25 * measured
        assert_close(trainer.parameters()[f"norm.{name}"], expected)


def test_dropout_draws_a_new_mask_for_each_step_seed_and_replica():
    net = Net(x=floats("n", 4000))
    net.Dropout(
        net.Add("x", net.constant(np.ones((2, 4000), np.float32), "offsets")), np.float32(0.25)
    )
    x = np.zeros((2, 4000), np.float32)

    def masks(**options):
        trainer = headrace.Trainer(net.model(), loss="mse", lr=0, **options)
        assert trainer.evaluate(x, x).loss == 1
        for _ in range(2):
            loss = trainer.step(x, x).loss
            kept = trainer.gradients()["offsets"] != 0
            assert loss == pytest.approx(kept.mean() / (0.75**2 if not kept.all() else 1))
            yield kept

    first, *others = *masks(), *masks(seed=1), *masks(replica=1)
    assert first.mean() == pytest.approx(0.75, abs=0.02)
    assert all((first & other).mean() == pytest.approx(0.75**2, abs=0.02) for other in others)
    assert (next(masks(threads=1)) == first).all()
    assert next(masks(dropout=False)).all()


def test_the_saved_file_is_standard_and_scores_as_evaluated(rng, tmp_path):
    net = cnn()
    x, labels = draw_batch(net, rng, 32)
    trainer = headrace.Trainer(net.model(), lr=0.02)
    for _ in range(5):
        trainer.step(x, labels)
    model, metrics, parameters = trainer.build(), trainer.evaluate(x, labels), trainer.parameters()
    trainer.step(x, labels)
    del trainer
    model.save(tmp_path / "trained.onnx")
    onnx.checker.check_model(tmp_path / "trained.onnx", full_check=True)
    stored = stored_in(tmp_path / "trained.onnx")
    assert_same_arrays({name: stored[name] for name in parameters}, parameters)
    (y,) = onnxruntime.InferenceSession(tmp_path / "trained.onnx").run(None, {"x": x})
    assert metrics.loss == pytest.approx(-np.log(y[np.arange(32), labels]).mean(), rel=1e-4)
    assert metrics.correct == (y.argmax(1) == labels).sum()


def test_a_file_in_training_mode_is_saved_for_inference(rng):
    def make(is_training):
        net = Net(x=floats("n", 3))
        mode = {"training_mode": 1, "outputs": 3} if is_training else {}
        y = net.batch_norm("x", 3, "norm", **mode)
        net.Dropout(y[0] if is_training else y, np.float32(0.5), np.bool_(is_training))
        return net.model()

    feeds = {"x": rng.normal(size=(5, 3)).astype(np.float32)}
    (y,) = headrace.Trainer(make(True)).build().run(feeds).values()
    assert_close(y, onnxruntime.InferenceSession(make(False)).run(None, feeds)[0])


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_other_float_types_are_trained_in_f32(rng, dtype):
    x, labels = draw_batch(cnn(), rng)
    ours, single = headrace.Trainer(cnn().model(dtype)), headrace.Trainer(cnn().model())
    for _ in range(3):
        assert ours.step(x.astype(dtype), labels).loss == pytest.approx(
            single.step(x, labels).loss, rel=0.01
        )


@pytest.mark.parametrize(
    ("path", "shape"),
    [
        ("paddle/ppocr_v2_cls", (3, 48, 32)),
        ("mxnet/cifar-resnet20/cifar_resnet20_v2-symbol.json", (3, 16, 16)),
        ("mxnet/mnist-mlp", (784,)),
    ],
)
def test_paddle_and_mxnet_models_fine_tune(rng, tmp_path, path, shape):
    trainer = headrace.Trainer(shared_model(path), classes=4, lr=0.003, threads=1)
    x, labels = rng.normal(size=(8, *shape)).astype(np.float32), np.arange(8) % 4
    losses = [trainer.step(x, labels).loss for _ in range(12)]
    assert losses[-1] < losses[0] / 3
    trainer.save(tmp_path / "tuned.onnx")
    (y,) = assert_matches_onnxruntime(tmp_path / "tuned.onnx", {trainer.inputs[0].name: x}).values()
    assert (y.argmax(1) == labels).sum() == trainer.evaluate(x, labels).correct


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"freeze": "*"}, "nothing to train"),
        ({"freeze": "hiden*"}, "'hiden\\*' matches no parameter"),
        ({"loss_output": "y"}, "no output 'y'"),
        ({"loss": "output"}, "expected a scalar"),
        ({"classes": 1}, "two classes or more"),
        ({"schedule": "cosine"}, "needs the option total_steps"),
        ({"schedule": "step"}, "needs the option decay_steps"),
        ({"optimizer": "lion"}, "adam, adamw or sgd"),
        ({"lr": -1}, "option lr"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(headrace.Error, match=message):
        headrace.Trainer(mlp().model(), **options)


def test_new_classes_need_one_last_layer():
    net = Net(x=floats("n", 4))
    net.Add(net.dense("x", 4, 3, "a"), net.dense("x", 4, 3, "b"))
    with pytest.raises(headrace.Error, match="does not come from one Gemm"):
        headrace.Trainer(net.model(), classes=5)


def test_an_output_of_integers_has_no_loss():
    net = mlp()
    net.ArgMax(net.nodes[-1].output[0], axis=1)
    with pytest.raises(headrace.Error, match="not a tensor of floats"):
        headrace.Trainer(net.model())
