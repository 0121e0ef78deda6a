"""Parameters of files as PyTorch's exporters write them: paths, ties and constants of the loss."""

import numpy as np
import onnx
import pytest
from onnx import helper

import headrace
from support import assert_close, node
from training_support import Net, check_with_mse, draw_batch, floats, trained_names


def named(net, name, output):
    net.nodes[-1].name = name
    return output


def linear(net, x, scope, weights, bias=None):
    """As the TorchScript exporter folds it."""
    y = named(net, f"{scope}/MatMul", net.MatMul(x, weights))
    return named(net, f"{scope}/Add", net.Add(bias, y)) if bias else y


def alias(net, stored, name):
    net.nodes.insert(0, node("Identity", [stored], [name]))
    return name


def paths(trainer):
    return {each["path"] for each in trainer.info["parameters"] if each["trained"]}


def test_patterns_match_the_paths_of_renamed_weights():
    net = Net(x=floats("n", 4))
    weights = [net.weight(4, 4, name=f"onnx::MatMul_{i}") for i in range(4)]
    y = linear(net, "x", "/encoder/encoder.0", weights[0])
    y = linear(net, y, "/left/fc", weights[1], net.weight(4, name="towers.left.fc.bias"))
    y = linear(net, y, "/left/gate", weights[2])
    linear(net, y, "MatMul_7", weights[3], net.weight(4, name="head.bias"))
    left = {f"towers.left.{name}" for name in ("fc.weight", "fc.bias", "gate.weight")}
    rest = {"encoder.0.weight", "head.weight", "head.bias"}
    assert paths(headrace.Trainer(net.model())) == left | rest
    assert paths(headrace.Trainer(net.model(), freeze="towers.*")) == rest
    assert "onnx::MatMul_0" in trained_names(headrace.Trainer(net.model(), freeze="head.*"))


def test_an_embedding_stays_tied_to_a_folded_output_layer(rng):
    net = Net(ids=(np.int64, ("n",)))
    table = net.weight(20, 4, name="embed.weight")
    rows = net.Tanh(net.Gather(table, "ids"))
    linear(net, rows, "/out", net.constant(net.constants[table].T.copy(), "onnx::MatMul_9"))
    judge = Net(ids=(np.int64, ("n",)))
    rows = judge.Tanh(judge.Gather(judge.constant(net.constants[table], table), "ids"))
    judge.MatMul(rows, judge.Transpose(table))
    assert check_with_mse(net, rng, judge=judge).keys() == {table}
    assert len(trained_names(headrace.Trainer(net.model(), untie="out.*"))) == 2
    with pytest.raises(headrace.Error, match="every parameter is frozen"):
        headrace.Trainer(net.model(), freeze="out.*")


def twice(second_scope, second_bias):
    net = Net(x=floats("n", 4))
    weights, first_bias = net.weight(4, 4, name="onnx::MatMul_1"), None
    if second_bias:
        first_bias = net.weight(4, name="a.bias")
    y = net.Tanh(linear(net, "x", "/a", weights, first_bias))
    if second_bias == "own":
        second_bias = net.weight(4, name="b.bias")
    elif second_bias == "copy":
        second_bias = alias(net, first_bias, "b.bias")
    linear(net, y, second_scope, alias(net, weights, "onnx::MatMul_2"), second_bias)
    return net.model()


@pytest.mark.parametrize(
    ("scope", "bias", "expected"),
    [
        ("/a_1", None, {"a.weight"}),
        ("/a_1", "a.bias", {"a.weight", "a.bias"}),
        ("/b", "a.bias", {"a.weight", "a.bias"}),
        ("/b", "own", {"a.weight", "a.bias", "b.bias"}),
        ("/b", "copy", {"a.weight", "a.bias", "b.weight", "b.bias"}),
    ],
)
def test_shared_layers_stay_one_and_copies_part(scope, bias, expected):
    assert paths(headrace.Trainer(twice(scope, bias))) == expected


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_fresh_norm_is_shared_with_the_block_that_holds_it(is_shared):
    net, y = Net(x=floats("n", 4)), "x"
    gain = net.constant(np.ones(4, np.float32), "left.block.norm.weight")
    for parent in "left", "right":
        y = named(net, f"/{parent}/block/norm/Norm", net.LayerNormalization(y, gain))
        weights = f"{'left' if is_shared else parent}.block.fc.weight"
        y = linear(net, y, f"/{parent}/block/fc", net.weight(4, 4, name=weights))
    assert len(paths(headrace.Trainer(net.model()))) == (2 if is_shared else 4)


def test_equal_weights_that_nothing_explains_are_asked_about():
    model = twice("/b", None)
    with pytest.raises(headrace.Error, match=r"'a.weight' and 'b.weight'.*keep_tied or untie"):
        headrace.Trainer(model)
    assert paths(headrace.Trainer(model, keep_tied="b.*")) == {"a.weight"}
    assert paths(headrace.Trainer(model, untie="*")) == {"a.weight", "b.weight"}


def exported_with_declarations():
    """As torch.export leaves a layer that is called twice, a norm that was merged with another, a
    buffer, and the exponential of a parameter."""
    net, calls = Net(x=floats("n", 4)), []

    def call(output, module, *tensors):
        calls.append((module, tensors))
        return named(net, f"node_{len(calls)}", output)

    weights, y = net.weight(4, 4, name="val_0"), "x"
    gain = net.constant(np.ones(4, np.float32), "a.norm.weight")
    for block in "ab":
        y = call(net.MatMul(y, weights), "fc", "fc.weight")
        y = call(net.LayerNormalization(y, gain), f"{block}.norm", f"{block}.norm.weight")
    y = call(net.Add(y, net.weight(4, name="positions")), "", "positions")
    call(net.Mul(y, net.constant(np.float32(2), "exp")), "")
    model = onnx.load_from_string(net.model())
    kinds = dict.fromkeys(["fc.weight", "a.norm.weight", "b.norm.weight", "scale"], "PARAMETER")
    lines = [
        f"p_{path.replace('.', '_')}: {kind} target='{path}'"
        for path, kind in (kinds | {"positions": "BUFFER"}).items()
    ]
    key = "pkg.torch.export.ExportedProgram.graph_signature"
    helper.set_metadata_props(model.graph, {key: "\n".join(["", "# inputs", *lines])})
    for each, (module, tensors) in zip(model.graph.node, calls, strict=True):
        arguments = ", ".join(["%x", *(f"%p_{path.replace('.', '_')}" for path in tensors)])
        entries = {
            "name_scopes": str(["", module, "op"]),
            "fx_node": f"%y = f(args = ({arguments}))",
        }
        helper.set_metadata_props(each, {f"pkg.torch.onnx.{k}": v for k, v in entries.items()})
    return model


def test_declared_parameters_are_taken_as_declared():
    model = exported_with_declarations()
    trainer = headrace.Trainer(model)
    assert paths(trainer) == {"fc.weight", "a.norm.weight", "b.norm.weight", "scale"}
    assert trainer.parameters()["scale"] == pytest.approx(np.log(2))
    assert not trainer.info["notices"]
    assert paths(headrace.Trainer(model, freeze=["a.*", "fc.*"])) == {"b.norm.weight", "scale"}


def test_a_saved_file_keeps_its_declarations(tmp_path):
    trainer = headrace.Trainer(exported_with_declarations())
    trainer.step(np.eye(4, dtype=np.float32), np.arange(4))
    trainer.save(tmp_path / "tuned.onnx")
    assert paths(headrace.Trainer(tmp_path / "tuned.onnx")) >= paths(trainer) - {"scale"}
    assert "positions" not in paths(headrace.Trainer(tmp_path / "tuned.onnx"))
    assert not headrace.load(tmp_path / "tuned.onnx").info["metadata"]


@pytest.mark.parametrize("axis", [1, 2])
def test_sinusoidal_positions_are_not_trained(axis):
    angles = np.outer(np.arange(6), [1, 0.1, 0.01])
    table = np.stack([np.sin(angles), np.cos(angles)], axis).reshape(1, 6, 6).astype("f4")
    for values, is_learnt in (table, False), (table + np.float32(0.01), True):
        net = Net(x=floats("n", 6, 4))
        net.Add(net.MatMul("x", net.weight(4, 6)), net.constant(values, "positions.pe"))
        assert ("positions.pe" in trained_names(headrace.Trainer(net.model()))) == is_learnt


def test_a_declared_parameter_that_the_file_lacks_is_named():
    model = exported_with_declarations()
    model.graph.metadata_props[0].value += "\np_fc_bias: PARAMETER target='fc.bias'"
    assert "starting with 'fc.bias'" in headrace.Trainer(model).info["notices"][0]


def with_loss(make_loss):
    net = Net(x=floats("n", 4), y=floats("n", 3), label=(np.int64, ("n",)))
    make_loss(net, net.dense("x", 4, 3, "layer"), net.constant(np.float32([1, 4, 9]), "c.weight"))
    return net


LOSSES = {
    "classes": lambda net, z, w: net.SoftmaxCrossEntropyLoss(z, "label", w),
    "errors": lambda net, z, w: net.ReduceMean(net.Mul(net.Abs(net.Sub(z, "y")), w)),
    "labels": lambda net, z, w: net.ReduceMean(net.Mul(net.Mul("y", w), net.Softplus(z))),
    "logarithms": lambda net, z, w: net.ReduceMean(net.Mul(net.Mul(net.LogSoftmax(z), w), "y")),
    "product": lambda net, z, w: net.ReduceMean(net.MatMul(net.Abs(net.Sub(z, "y")), w)),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_the_weights_of_a_loss_are_not_trained(loss):
    model = with_loss(LOSSES[loss]).model()
    trainer = headrace.Trainer(model, loss="output")
    assert trained_names(trainer) == {"layer.weight", "layer.bias"}
    assert "'c.weight'" in trainer.info["notices"][0]
    assert "c.weight" in trained_names(headrace.Trainer(model, loss="output", unfreeze="c.*"))


def test_what_a_loss_learns_is_trained():
    def make(net, z, gain):
        z = named(net, "/Mul", net.Mul(net.Mul(z, gain), net.constant(np.float32(2), "k")))
        net.ReduceMean(
            net.Div(net.Abs(net.Sub(z, "y")), net.constant(np.float32(3), "temperature"))
        )

    trainer = headrace.Trainer(with_loss(make).model(), loss="output")
    assert trained_names(trainer) == {"layer.weight", "layer.bias", "c.weight", "k", "temperature"}


@pytest.mark.parametrize(
    ("op", "number", "is_free"),
    [("Div", 2, False), ("Div", 6, False), ("Mul", 0.5, False), ("Div", 3, True)],
)
def test_a_batch_size_in_the_loss_stays(op, number, is_free):
    net = Net(x=floats(2, 4))
    getattr(net, op)(
        net.ReduceSum(net.Abs(net.dense("x", 4, 3, "a"))), net.constant(np.float32(number), "7")
    )
    trainer = headrace.Trainer(net.model(), loss="output")
    assert (trainer.inputs[0].shape[0] != 2) == is_free
    assert is_free or "free_batch" in trainer.info["notices"][0]
    assert headrace.Trainer(net.model(), loss="output", free_batch=True).inputs[0].shape[0] != 2


def test_a_built_model_has_the_outputs_that_were_asked_for(rng):
    net = with_loss(LOSSES["errors"])
    trainer, scores = headrace.Trainer(net.model(), loss="output"), net.nodes[0].output[0]
    built = trainer.build(output=[scores])
    assert [port.name for port in built.inputs + built.outputs] == ["x", scores]
    x = rng.normal(size=(2, 4)).astype(np.float32)
    assert_close(
        built.run(x)[scores], x @ net.constants["layer.weight"].T + net.constants["layer.bias"]
    )
    with pytest.raises(headrace.Error, match="no value named 'other'"):
        trainer.build(output="other")


def test_the_norm_of_zeros_has_no_gradient(rng):
    net = Net(x=floats("n", 4))
    net.ReduceL2(net.MatMul("x", net.weight(4, 3, name="w")), [1])
    x, _ = draw_batch(net, rng)
    x[0] = 0
    trainer = headrace.Trainer(net.model(), loss="mse")
    trainer.step(x, np.ones(6))
    y = x[1:] @ net.constants["w"]
    norms = np.linalg.norm(y, axis=1, keepdims=True)
    assert_close(trainer.gradients()["w"], x[1:].T @ (2 * (norms - 1) / 6 * y / norms))


@pytest.mark.parametrize("form", ["added", "chosen", "weights", "operator"])
def test_a_query_that_sees_no_key_counts_as_zeros(rng, form):
    def make(guards):
        net = Net(x=floats("n", 1, 3, 4), mask=floats("n", 1, 3, 3), keep=floats("n", 1, 3, 1))
        q, zero = net.MatMul("x", net.weight(4, 4, name="w")), np.float32(0)
        if form == "operator":
            y = net.Attention(q, q, q, "mask")
        else:
            scores = net.MatMul(q, net.Transpose(q, perm=[0, 1, 3, 2]))
            p = net.Softmax(
                net.Where(net.IsInf("mask"), "mask", scores)
                if form == "chosen"
                else net.Add(scores, "mask")
            )
            p = net.Where(net.IsNaN(p), zero, p) if guards else p
            y = net.Mul(p, p) if form == "weights" else net.MatMul(p, q)
        net.ReduceMean(net.Mul(y, "keep"), [-1])
        return headrace.Trainer(net.model(opset=23), loss="mse")

    x, labels = rng.normal(size=(2, 1, 3, 4)).astype("f4"), rng.normal(size=(2, 1, 3, 1))
    mask, ones = np.zeros((2, 1, 3, 3), "f4"), np.ones((2, 1, 3, 1), "f4")
    mask[0, :, :, 2] = -np.inf
    keep, blind = ones.copy(), mask.copy()
    keep[0, :, 2], blind[0, :, 2] = 0, -np.inf
    guarded, plain = make(True), make(False)
    loss = guarded.step((x, blind, ones), labels).loss
    assert loss == pytest.approx(plain.step((x, mask, keep), labels).loss, 1e-5)
    assert_close(guarded.gradients()["w"], plain.gradients()["w"])


def test_a_folded_network_is_tuned_gently(rng):
    net, y = Net(x=floats("n", 2, 1, 1)), "x"
    for i in range(8):
        y = net.Conv(y, net.weight(2, 2, 1, 1), net.weight(2, name=f"onnx::Conv_{i}"))
    net.dense(net.Flatten(y), 2, 3, "fc")
    trainer = headrace.Trainer(net.model())
    before = trainer.parameters()
    trainer.step(*draw_batch(net, rng))
    for name, value in trainer.parameters().items():
        step = 1e-3 if name.startswith("fc.") else 3e-5
        assert np.abs(value - before[name]).max() == pytest.approx(step, 0.02)
    assert "3e-05" in trainer.info["notices"][0]
    for options in {"lr": 1e-3}, {"reinit": "*"}, {"optimizer": "sgd"}:
        rates = {each["lr"] for each in headrace.Trainer(net.model(), **options).info["parameters"]}
        assert rates == {1e-3}
