"""Saved models pass ONNX's checker and give the same results in ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import headrace
from agreement import Judge
from support import assert_agrees, assert_close, make_graph, make_model, node, shared_model

X = np.linspace(-2, 3, 2 * 4 * 7 * 9, dtype=np.float32).reshape(2, 4, 7, 9) ** 3
FREE = (np.float32, ["batch", 4, "height", "width"])
FLAG = (np.bool_, [])


@pytest.fixture
def round_trip(tmp_path):
    def save_and_compare(source, *all_feeds):
        model = source if isinstance(source, headrace.Model) else headrace.load(source)
        path = tmp_path / "saved.onnx"
        model.save(path)
        onnx.checker.check_model(path, full_check=True)
        judge = Judge(str(path))
        for feeds in all_feeds:
            assert_agrees(judge, feeds, model.run(feeds))
            assert_agrees(judge, feeds, headrace.load(path).run(feeds))
        return onnx.load(path)

    return save_and_compare


def test_names_dimensions_and_metadata_are_kept(round_trip):
    source = onnx.load_from_string(
        make_model([node("Softmax", ["x"], ["y"])], {"x": FREE}, {"y": FREE}, opset=9)
    )
    helper.set_model_props(source, {"labels": "ä, b"})
    saved = round_trip(source, {"x": X}, {"x": X[:1, :, :3]})
    assert saved.graph.input == source.graph.input
    assert saved.graph.output == source.graph.output
    assert saved.metadata_props == source.metadata_props
    assert (saved.producer_name, saved.producer_version) == ("headrace", headrace.__version__)


def test_outputs_that_no_node_of_their_own_makes(round_trip):
    nodes = [
        node("Neg", ["x"], ["y"]),
        node("Dropout", ["y"], ["again"]),
        node("Neg", ["w"], ["folded"]),
    ]
    outputs = ["x", "y", "again", "w", "folded"]
    saved = round_trip(make_model(nodes, {"x": X}, outputs, {"w": X[0, 0]}, opset=11), {"x": X})
    assert [output.name for output in saved.graph.output] == outputs


def test_bodies_that_reuse_names(round_trip):
    def branch(op):
        return make_graph([node(op, ["sum", "x"], ["t"])], {}, {"t": FREE})

    steps = [
        node("If", ["flag"], ["u"], then_branch=branch("Add"), else_branch=branch("Max")),
        node("Mul", ["u", "half"], ["next"]),
    ]
    body = make_graph(
        steps, {"i": (np.int64, []), "go": FLAG, "sum": FREE}, {"go": FLAG, "next": FREE}
    )
    loop = node("Loop", ["count", "", "x"], ["y"], body=body)
    constants = {"count": np.int64(3), "half": np.float32(0.5)}
    source = make_model([loop], {"x": FREE, "flag": FLAG}, {"y": FREE}, constants)
    round_trip(source, *({"x": X, "flag": np.array(flag)} for flag in (True, False)))


def test_quantized_weights_stay_quantized(round_trip):
    constants = {"q": np.arange(-9, 9, dtype=np.int8).reshape(9, 2), "scale": np.float32(0.1)}
    nodes = [node("DequantizeLinear", ["q", "scale"], ["w"]), node("Mul", ["x", "w"], ["y"])]
    feeds = {"x": X[..., None]}
    saved = round_trip(make_model(nodes, feeds, ["y"], constants), feeds)
    assert [each.op_type for each in saved.graph.node] == ["DequantizeLinear", "Mul"]


OVERHANGING = {"kernel_shape": [2, 2], "strides": [4, 3], "pads": [0, 1, 0, 1], "ceil_mode": 1}


@pytest.mark.parametrize(
    ("op", "input_count", "attributes"),
    [
        ("Swish", 1, {"alpha": 0.7}),
        ("Sum", 3, {"scales": [0.5, 1.0, -2.0]}),
        ("Mod", 2, {}),
        ("MaxPool", 1, OVERHANGING),
        ("MaxPool", 1, OVERHANGING | {"keep_last_window": 1}),
        ("LpPool", 1, OVERHANGING | {"keep_last_window": 1, "p": 2}),
        ("AveragePool", 1, OVERHANGING | {"keep_last_window": 1}),
        ("AveragePool", 1, OVERHANGING | {"keep_last_window": 1, "count_include_pad": 1}),
    ],
)
def test_lowered_operators(round_trip, op, input_count, attributes):
    only = node(op, ["x", "a", "b"][:input_count], ["y"], **attributes)
    constants = {"a": np.float32([0.7, -0.7, 2] * 3), "b": np.float32(3)}
    round_trip(make_model([only], {"x": FREE}, ["y"], constants, 28), {"x": X}, {"x": X[:, :, 1:]})


@pytest.mark.parametrize("rounding", ["floor", "round_prefer_floor"])
def test_a_mapping_that_later_opsets_lack(round_trip, rounding):
    settings = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": rounding}
    resize = node("Resize", ["x", "region", "scales"], ["y"], **settings)
    constants = {"region": np.float32([]), "scales": np.float32([1, 1, 2.5, 0.5])}
    saved = round_trip(make_model([resize], {"x": FREE}, ["y"], constants, 11), {"x": X})
    assert b"tf_half_pixel" not in saved.SerializeToString()


@pytest.mark.parametrize(
    ("op", "dtype", "inputs", "opset"),
    [
        ("Cast", TensorProto.BFLOAT16, ["x"], 21),
        ("Elu", TensorProto.BFLOAT16, ["x"], 22),
        ("QuantizeLinear", TensorProto.FLOAT16, ["x", "scale"], 23),
        ("SplitToSequence", TensorProto.BFLOAT16, ["x"], 24),
        ("Celu", TensorProto.DOUBLE, ["x"], 28),
        ("BitShift", TensorProto.INT32, ["x", "x"], 28),
    ],
)
def test_the_opset_has_the_types(tmp_path, op, dtype, inputs, opset):
    if opset > onnx.defs.onnx_opset_version():
        pytest.skip(f"the installed onnx does not know opset {opset}")
    attributes = {"Cast": {"to": TensorProto.FLOAT}, "BitShift": {"direction": "LEFT"}}.get(op, {})
    declared = {"x": helper.make_tensor_type_proto(dtype, [3])}
    only = node(op, inputs, ["y"], **attributes)
    source = make_model([only], declared, ["y"], {"scale": np.float32(2)}, 28)
    headrace.load(source).save(tmp_path / "m.onnx")
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    assert onnx.load(tmp_path / "m.onnx").opset_import[0].version == opset


def test_sequences_and_optionals(round_trip):
    sequence = helper.make_sequence_type_proto(helper.make_tensor_type_proto(1, None))
    inputs = {"maybe": helper.make_optional_type_proto(sequence), "x": FREE}
    nodes = [
        node("OptionalGetElement", ["maybe"], ["items"]),
        node("SequenceInsert", ["items", "x"], ["y"]),
    ]
    source = make_model(nodes, inputs, {"y": sequence})
    saved = round_trip(source, {"maybe": [X[:1]], "x": X})
    assert saved.graph.input == onnx.load_from_string(source).graph.input


def test_a_random_scalar_keeps_its_shape(round_trip):
    draw = node("RandomUniform", [], ["drawn"], low=1.0, high=2.0)
    draw.attribute.add(name="shape", type=onnx.AttributeProto.INTS)
    round_trip(make_model([draw, node("Sign", ["drawn"], ["y"])], {}, ["y"]), {})


def test_saving_over_the_open_model(tmp_path):
    path = tmp_path / "m.onnx"
    weights = np.arange(9 * 500, dtype=np.float32).reshape(9, 500)
    path.write_bytes(
        make_model([node("MatMul", ["x", "w"], ["y"])], {"x": X}, ["y"], {"w": weights})
    )
    model = headrace.load(path)
    model.save(path)
    for each in model, headrace.load(path):
        assert_close(each.run({"x": X})["y"], X @ weights)


def test_a_refusal_leaves_the_old_file(tmp_path):
    absent = node("Optional", [], ["y"], type=helper.make_tensor_type_proto(1, [2]))
    (tmp_path / "m.onnx").write_text("old")
    with pytest.raises(headrace.Error, match=r"\(Optional\): ONNX cannot express"):
        headrace.load(make_model([absent], {}, ["y"])).save(tmp_path / "m.onnx")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("m.onnx", "old")]


def test_a_real_model_with_branches(round_trip, rng):
    path = next(shared_model("onnx/silero_vad").glob("*.onnx"))
    sound = rng.standard_normal((1, 576)).astype(np.float32) / 10
    feeds = {"input": sound, "state": np.zeros((2, 1, 128), np.float32), "sr": np.array(16000)}
    round_trip(path, feeds)
