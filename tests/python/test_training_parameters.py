"""Which of a file's constants the trainer takes for parameters, and which readers share one."""

import numpy as np
import pytest
from onnx import numpy_helper

import headrace
from support import assert_close, make_graph, make_model, node
from training_support import Net, check_with_mse, draw_batch, floats, trained_names


def notices_of(trainer):
    return "\n".join(trainer.info["notices"])


def merged_biases():
    net = Net(x=floats("n", 3))
    zeros = net.constant(np.zeros(3, np.float32), "a.bias")
    net.nodes.append(node("Identity", [zeros], ["b.bias"]))
    y = "x"
    for bias in (zeros, "b.bias", zeros):
        y = net.Tanh(net.Gemm(y, net.weight(3, 3), bias))
    return net


def test_merged_parameters_are_untied_unless_kept(rng):
    net = merged_biases()
    batch = draw_batch(net, rng)
    untied, tied = headrace.Trainer(net.model()), headrace.Trainer(net.model(), keep_tied="a.*")
    untied.step(*batch)
    tied.step(*batch)
    parts = [untied.gradients()[name] for name in ("a.bias", "b.bias", "a.bias.2")]
    assert len(trained_names(tied)) == 4
    assert_close(tied.gradients()["a.bias"], sum(parts))
    assert "2 shared parameters were untied" in untied.info["notices"][0]


def test_an_embedding_stays_tied_to_its_output_layer():
    net = Net(ids=(np.int64, ("n",)))
    table = net.weight(9, 4, name="table")
    net.MatMul(net.Gather(table, "ids"), net.Transpose(table))
    assert trained_names(headrace.Trainer(net.model())) == {"table"}


def test_constant_nodes_are_trained_and_standardisation_is_not():
    net = Net(x=floats("n", 4))
    matrix = numpy_helper.from_array(np.eye(4, 3, dtype=np.float32))
    net.nodes.append(node("Constant", [], ["fc_0.w_0"], value=matrix))
    net.MatMul(net.Mul(net.Add("x", net.weight(4)), net.weight(4)), "fc_0.w_0")
    assert trained_names(headrace.Trainer(net.model())) == {"fc_0.w_0"}


def test_the_statistics_of_a_spelled_out_norm_are_not_trained():
    net = Net(x=floats("n", 4))
    variance = net.constant(np.float32([1, 2, 3, 4]), "norm.running_var")
    scale = net.Div(net.weight(4, name="norm.weight"), net.Sqrt(variance))
    shift = net.Mul(net.weight(4, name="norm.running_mean"), scale)
    net.Add(net.Mul(net.MatMul("x", net.weight(4, 4, name="matrix")), scale), net.Neg(shift))
    names = trained_names(headrace.Trainer(net.model()))
    assert names == {"matrix", "norm.weight"}


def test_a_literal_is_not_trained_for_the_name_of_its_module():
    net = Net(x=floats("n", 4))
    y = net.MatMul("x", net.weight(4, 3, name="matrix"))
    net.Mul(y, net.constant(np.float32(0.5), "/bias_net/Constant_output_0"))
    assert trained_names(headrace.Trainer(net.model())) == {"matrix"}


@pytest.mark.parametrize("is_pruned", [False, True])
def test_computed_weights_are_drawn_anew_as_weights(rng, is_pruned):
    net = Net(x=floats("n", 16))
    matrix = net.weight(16, 3, name="matrix")
    if is_pruned:
        weights = net.Mul(matrix, net.constant(np.tri(16, 3, dtype=np.float32), "mask"))
    else:
        weights = net.Div(matrix, net.ReduceL2(matrix))
    net.MatMul("x", weights)
    trainer = headrace.Trainer(net.model(), reinit="*")
    assert trained_names(trainer) == {"matrix"}
    drawn = trainer.parameters()["matrix"]
    assert -1 / 4 <= drawn.min() < -0.1 < 0.1 < drawn.max() <= 1 / 4
    assert np.isfinite(trainer.step(*draw_batch(net, rng)).loss)


def test_the_numbered_ones_and_zeros_of_a_group_norm_are_not_trained():
    net = Net(x=floats("n", 2, 3))
    ones = net.constant(np.ones(2, np.float32), "val_8")
    zeros = net.constant(np.zeros(2, np.float32), "val_11")
    y = net.InstanceNormalization(net.Conv("x", net.weight(2, 2, 1, name="filters")), ones, zeros)
    net.Flatten(net.Mul(y, net.constant(np.ones((2, 1), np.float32), "val_14")))
    assert trained_names(headrace.Trainer(net.model())) == {"filters", "val_14"}


USES = {
    "factor": lambda net, y, c: net.Mul(c, y),
    "logarithm of a factor": lambda net, y, c: net.Mul(y, net.Exp(c)),
    "divisor": lambda net, y, c: net.Div(y, c),
    "subtrahend": lambda net, y, c: net.Sub(y, c),
    "exponent and root": lambda net, y, c: net.Pow(net.Softplus(net.Pow(y, c)), net.Reciprocal(c)),
    "bound": lambda net, y, c: net.Max(y, c),
}


def with_operand(use, name, shape=()):
    net = Net(x=floats("n", 4))
    y = net.Sigmoid(net.dense("x", 4, 3, "layer"))
    USES[use](net, y, net.constant(np.full(shape, 0.5, np.float32), name))
    return net


@pytest.mark.parametrize(("name", "shape"), [("temperature", ()), ("blocks.0.alpha", (1,))])
@pytest.mark.parametrize("use", USES)
def test_a_single_number_is_trained_where_its_name_tells(rng, use, name, shape):
    gradients = check_with_mse(with_operand(use, name, shape), rng)
    assert gradients.keys() == {"layer.weight", "layer.bias", name}


@pytest.mark.parametrize(
    ("use", "name", "shape"),
    [("factor", "k", ()), ("divisor", "output.std", (1,)), ("subtrahend", "centres", (3,))],
)
def test_a_doubtful_value_gets_a_notice_and_can_be_asked_for(rng, use, name, shape):
    net = with_operand(use, name, shape)
    trainer = headrace.Trainer(net.model())
    assert name not in trained_names(trainer)
    assert f"not trained: '{name}'; the option unfreeze" in notices_of(trainer)
    assert name in check_with_mse(net, rng, unfreeze="*")
    assert name not in trained_names(headrace.Trainer(net.model(), freeze="*", unfreeze="*"))
    asked = headrace.Trainer(net.model(), freeze="*", unfreeze=name)
    assert trained_names(asked) == {name} and not notices_of(asked)


@pytest.mark.parametrize(
    "name", ["val_7", "212", "/a/Constant_output_0", "model/mul/y:0", "norm.eps", "a.embed_scale"]
)
def test_a_literal_is_trained_only_under_its_full_name(name):
    model = with_operand("factor", name).model()
    trainer = headrace.Trainer(model, unfreeze="*")
    assert name not in trained_names(trainer) and not notices_of(trainer)
    assert name in trained_names(headrace.Trainer(model, unfreeze=name))


def test_a_single_number_is_updated_saved_and_resumed(rng, tmp_path):
    net = with_operand("divisor", "temperature")
    trainer = headrace.Trainer(net.model(), lr=0.1, reinit="*")
    assert trainer.parameters()["temperature"] == 0.5
    x, labels = draw_batch(net, rng)
    trainer.step(x, labels)
    learnt = trainer.parameters()
    assert abs(learnt["temperature"] - 0.5) == pytest.approx(0.1, rel=1e-3)
    trainer.save_checkpoint(tmp_path / "state")
    resumed = headrace.Trainer(net.model())
    resumed.load_checkpoint(tmp_path / "state")
    (y,) = resumed.build().run({"x": x}).values()
    scores = x @ learnt["layer.weight"].T + learnt["layer.bias"]
    assert_close(y, 1 / (1 + np.exp(-scores)) / learnt["temperature"])


def test_the_gain_of_a_norm_on_the_input_is_trained(rng):
    net = Net(x=floats("n", 4))
    net.Mul(net.LpNormalization("x"), net.weight(4, name="norm.weight"))
    assert check_with_mse(net, rng).keys() == {"norm.weight"}


def test_a_vector_that_is_looked_up_is_trained_if_it_is_a_bias(rng):
    net = Net(ids=(np.int64, ("n",)))
    net.Add(*(net.Gather(net.weight(20, name=name), "ids") for name in ("user_bias", "levels")))
    assert check_with_mse(net, rng).keys() == {"user_bias"}


def unrolled_cell(width, node_name=""):
    net, y = Net(x=floats("n", width)), "x"
    weights = net.weight(width, width, name="weights")
    for step in range(2):
        y = net.MatMul(y, weights)
        net.nodes[-1].name = f"{node_name}{step}"
        y = net.Tanh(y)
    return net


def test_a_layer_that_is_applied_twice_stays_one(rng):
    assert check_with_mse(unrolled_cell(3), rng).keys() == {"weights"}


def test_two_towers_share_a_table_and_a_convolution(rng):
    net = Net(ids=(np.int64, ("n", 2, 3, 3)))
    table, filters = net.weight(20, 8, name="table"), net.weight(8, 8, 3, 3, name="filters")
    pictures = [net.Gather(table, net.Gather("ids", side, axis=1)) for side in (0, 1)]
    towers = [
        net.Conv(net.Transpose(x, perm=[0, 3, 1, 2]), filters, pads=[1] * 4) for x in pictures
    ]
    net.Mul(*towers)
    assert check_with_mse(net, rng).keys() == {"table", "filters"}


@pytest.mark.parametrize(("width", "names"), [(32, {"weights", "weights.2"}), (33, {"weights"})])
def test_what_pytorchs_newer_exporter_may_have_merged_is_untied(width, names):
    assert trained_names(headrace.Trainer(unrolled_cell(width, "node_MatMul_").model())) == names


def test_a_copy_behind_an_identity_is_untied():
    net = unrolled_cell(3)
    net.nodes.insert(0, node("Identity", ["weights"], ["copy"]))
    net.MatMul(net.MatMul(net.nodes[-1].output[0], "copy"), "copy")
    assert trained_names(headrace.Trainer(net.model())) == {"weights", "copy"}


def test_an_earlier_reader_follows_a_parameter_that_a_later_one_reveals(rng):
    net = Net(x=floats("n", 4))
    shares = net.constant(np.float32([1, 2, 3]), "shares")
    net.Mul(net.Div(net.dense("x", 4, 3, "layer"), net.ReduceSum(shares)), shares)
    assert "shares" in check_with_mse(net, rng)
    assert not notices_of(headrace.Trainer(net.model()))


def test_parameters_behind_integers_are_left_with_a_notice(rng):
    net, step = Net(x=floats("n", 4)), np.float32(0.1)
    rounded = net.QuantizeLinear(net.dense("x", 4, 5, "hidden"), step)
    net.dense(net.DequantizeLinear(rounded, step), 5, 3, "head")
    trainer = headrace.Trainer(net.model(), optimizer="adamw")
    trainer.step(*draw_batch(net, rng))
    assert trained_names(trainer) == {"head.weight", "head.bias"}
    assert (trainer.parameters()["hidden.weight"] == net.constants["hidden.weight"]).all()
    assert "2 parameters are not trained, starting with 'hidden.weight'" in notices_of(trainer)
    with pytest.raises(headrace.Error, match="only through integers"):
        headrace.Trainer(net.model(), freeze="head.*")


def test_layers_within_a_branch_are_left_with_a_notice():
    net = Net(x=floats("n", 4), flag=(np.bool_, ()))
    product = node("MatMul", ["x", net.weight(4, 4)], ["inner"])
    branch = make_graph([product], {}, {"inner": floats("n", 4)})
    chosen = net.If("flag", then_branch=branch, else_branch=branch)
    with pytest.raises(headrace.Error, match="outside branches and loops"):
        headrace.Trainer(net.model())
    outputs = [net.dense("x", 4, 3, "head"), chosen]
    trainer = headrace.Trainer(make_model(net.nodes, net.inputs, outputs, net.constants))
    assert "within branches" in notices_of(trainer)
    net.dense(chosen, 4, 3, "last")
    with pytest.raises(headrace.Error, match="follows a branch or a loop"):
        headrace.Trainer(net.model())


def test_what_may_be_a_torchscript_buffer_is_named_in_a_notice(rng):
    nodes = [
        node("Gemm", ["x", "fc.weight", "fc.bias"], ["t"], name="/fc/Gemm"),
        node("Add", ["t", "head.anchors"], ["y"], name="/head/Add"),
    ]
    shapes = {"fc.weight": (3, 4), "fc.bias": (4,), "head.anchors": (4,)}
    stored = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    model = headrace.load(make_model(nodes, {"x": floats("n", 3)}, ["y"], stored))
    assert "from buffers: 'head.anchors'; the option freeze" in notices_of(headrace.Trainer(model))
    frozen = headrace.Trainer(model, freeze="head.anchors")
    assert trained_names(frozen) == {"fc.weight", "fc.bias"} and not notices_of(frozen)
