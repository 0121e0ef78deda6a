"""The ONNX reader: the structure of files, and what it says of bad ones."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import headrace
from support import assert_close, assert_matches_onnxruntime, make_graph, make_model, node

X = np.array([[1.5, -2, 3], [0.25, 5, -6]], np.float32)
W = np.linspace(-1, 1, 3 * 400, dtype=np.float32).reshape(3, 400)
FLAG = (np.bool_, [])


def proto(*arguments, **options):
    return onnx.load_from_string(make_model(*arguments, **options))


def linear():
    return proto([node("MatMul", ["x", "w"], ["y"])], {"x": X}, ["y"], {"w": W})


def run(model, **options):
    return headrace.load(model, **options).run({"x": X})


def refused(model, message, **options):
    with pytest.raises(headrace.Error, match=message):
        headrace.load(model, **options)


def test_nodes_may_come_in_any_order():
    branch = make_graph([node("Abs", ["late"], ["size"])], {}, ["size"])
    nodes = [
        node("Add", ["chosen", "late"], ["y"]),
        node("If", ["flag"], ["chosen"], then_branch=branch, else_branch=branch),
        node("Neg", ["x"], ["late"]),
    ]
    model = headrace.load(make_model(nodes, {"x": X, "flag": FLAG}, ["y"]))
    assert_close(model.run({"x": X, "flag": np.array(True)})["y"], abs(X) - X)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("Neg", ["y"], ["z"]), node("Neg", ["z"], ["y"])], "depends on its own result"),
        ([node("Neg", ["nowhere"], ["y"], name="n")], "node 'n' .Neg.*'nowhere' is used"),
        ([node("Neg", ["x"], ["y"]), node("Abs", ["x"], ["y"])], "'y' is defined twice"),
        ([node("Relu", ["x"], ["y"], colour=1)], "unknown attribute 'colour'"),
        ([node("LpNormalization", ["x"], ["y"], colour=1)], "unknown attribute 'colour'"),
        ([node("DepthToSpace", ["x"], ["y"], blocksize=0)], "blocksize is 0"),
        ([node("DepthToSpace", ["x"], ["y"], blocksize=2)], r"node 'y' \(DepthToSpace"),
        ([node("RMSNormalization", ["x"], ["y"])], "input 1 is missing"),
        ([node("Cast", ["x"], ["y"], to=TensorProto.STRING)], "type string"),
        ([node("Cast", ["x"], ["y"], to=TensorProto.FLOAT8E5M2)], "float8e5m2"),
        ([node("AdaptivePool", ["x"], ["y"], output_size=[1])], "unsupported operator"),
    ],
)
def test_bad_graphs(nodes, message):
    refused(make_model(nodes, {"x": X}, ["y"]), message)


def test_all_unsupported_operators_are_listed():
    branch = make_graph([node("Inner", ["b"], ["c"])], {}, ["c"])
    nodes = [
        node("Odd", ["x"], ["a"]),
        node("Scaler", ["a"], ["b"], domain="ai.onnx.ml"),
        node("If", ["x"], ["y"], then_branch=branch, else_branch=branch),
    ]
    refused(make_model(nodes, {"x": X}, ["y"]), "Odd.*ai.onnx.ml.Scaler.*Inner")


def test_inner_values_as_outputs():
    nodes = [node("Neg", ["x"], ["inner"]), node("Odd", ["inner", "other"], ["y"])]
    model = make_model(nodes, {"other": X, "x": X}, ["y"])
    assert_close(run(model, output=["inner"])["inner"], -X)
    assert [port.name for port in headrace.load(model, output=["inner"]).inputs] == ["x"]
    refused(model, "no value named 'absent'", output=["absent"])


def test_an_initializer_is_no_input():
    model = linear()
    model.graph.input.insert(0, helper.make_tensor_value_info("w", TensorProto.FLOAT, W.shape))
    assert_close(run(model)["y"], X @ W)


def test_newer_versions_are_read():
    model = linear()
    model.ir_version = model.opset_import[0].version = 99
    assert_close(run(model)["y"], X @ W)
    assert "Opset 99" in headrace.load(model).info["notices"][0]


@pytest.mark.parametrize(
    "dtype", ["bool", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
)
def test_tensors_in_typed_fields(dtype):
    values = np.array([0, 1, -3, 100]).astype(dtype)
    stored = helper.make_tensor("y", helper.np_dtype_to_tensor_dtype(values.dtype), [4], values)
    model = proto([], {"x": X}, ["y"])
    model.graph.initializer.append(stored)
    assert_close(run(model)["y"], values, 0)
    model.graph.initializer[0].dims[0] = 5
    refused(model, "initializer 'y'.*too little data")


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializers(indices):
    model = proto([node("Add", ["x", "s"], ["y"])], {"x": X}, ["y"])
    values = numpy_helper.from_array(np.float32([10, 20]), "s")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 3])
    model.graph.sparse_initializer.append(sparse)
    assert_close(run(model)["y"], X + np.float32([[0, 10, 0], [0, 0, 20]]))
    model.graph.sparse_initializer[0].dims[1] = 2
    refused(model, "outside the shape")


def with_functions(nodes, *functions):
    model = proto(nodes, {"x": X}, ["y"])
    model.functions.extend(functions)
    return model.SerializeToString()


def function(name, inputs, nodes, opset=21, **options):
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, inputs, ["out"], nodes, opsets, **options)


def referring(to, name, target):
    to.attribute.add(name=name, ref_attr_name=target, type=onnx.AttributeProto.FLOAT)
    return to


def test_functions_pass_attributes_on():
    leak = function(
        "Leak",
        ["in", "limit"],
        [
            referring(node("LeakyRelu", ["in"], ["t"]), "alpha", "slope"),
            node("Clip", ["t", "", "limit"], ["out"]),
        ],
        attribute_protos=[helper.make_attribute("slope", 0.5)],
    )
    twice = function(
        "Twice",
        ["in"],
        [
            referring(node("Leak", ["in"], ["t"], domain="local"), "slope", "first"),
            node("Leak", ["t"], ["out"], domain="local"),
        ],
        attributes=["first"],
    )
    model = with_functions([node("Twice", ["x"], ["y"], domain="local", first=0.1)], twice, leak)
    assert_close(run(model)["y"], np.where(X > 0, X, X * np.float32(0.05)))


def test_a_function_has_its_own_opset():
    old = function("Old", ["in"], [node("Clip", ["in"], ["out"], min=0.0)], opset=10)
    model = with_functions([node("Old", ["x"], ["y"], domain="local")], old)
    assert_close(run(model)["y"], X.clip(0))


def test_endless_functions_are_refused():
    again = function("Again", ["in"], [node("Again", ["in"], ["out"], domain="local")])
    refused(
        with_functions([node("Again", ["x"], ["y"], domain="local")], again), "nested more than"
    )


def test_functions_that_multiply_are_refused():
    def doubling(level):
        calls = [
            node(f"F{level - 1}", [a], [b], domain="local") for a, b in [("in", "t"), ("t", "out")]
        ]
        return function(f"F{level}", ["in"], calls if level else [node("Dropout", ["in"], ["out"])])

    model = with_functions([node("F40", ["x"], ["y"], domain="local")], *map(doubling, range(41)))
    refused(model, "more than 1000000 nodes")


@pytest.mark.parametrize("flag", [True, False])
def test_bodies_reach_values_several_scopes_out(flag):
    like_x = (X.dtype, X.shape)
    uses_x = make_graph([node("Mul", ["sum", "x"], ["a"])], {}, {"a": like_x})
    uses_others = make_graph([node("Sum", ["sum", "negative", "one"], ["b"])], {}, {"b": like_x})
    body = make_graph(
        [
            node("If", ["flag"], ["next"], then_branch=uses_x, else_branch=uses_others),
            node("Identity", ["go"], ["again"]),
        ],
        {"i": (np.int64, []), "go": FLAG, "sum": like_x},
        {"again": FLAG, "next": like_x},
    )
    nodes = [node("Neg", ["x"], ["negative"]), node("Loop", ["count", "", "x"], ["y"], body=body)]
    feeds = {"x": X, "flag": np.array(flag)}
    constants = {"count": np.int64(3), "one": np.float32(1)}
    assert_matches_onnxruntime(make_model(nodes, feeds, ["y"], constants), feeds)


def save_external(path, location, **entries):
    model = linear()
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def test_external_data(tmp_path):
    (tmp_path / "a b").mkdir()
    (tmp_path / "a b" / "w").write_bytes(b"odd" + W.tobytes())
    path = save_external(tmp_path / "m.onnx", "./a b/w", offset=3, length=W.nbytes)
    assert_close(run(path)["y"], X @ W)
    refused(path.read_bytes(), "opened by path")
    refused(save_external(path, "a b/w", offset=4), "truncated")
    refused(save_external(path, "a b/w", offset=-1), "expected a number")
    refused(save_external(path, "a b/w", length=8), "has 8 bytes")
    refused(save_external(path, "gone"), "cannot open its external data")


def test_external_data_stays_in_the_folder(tmp_path):
    (tmp_path / "model-data").write_bytes(W.tobytes())
    path = save_external(tmp_path / "model" / "m.onnx", "link")
    (path.parent / "link").symlink_to("../model-data")
    for location in ["link", "../model-data", "a/../../model-data", tmp_path / "model-data"]:
        refused(save_external(path, location), "outside the model's folder")


def test_external_data_in_a_download_cache(tmp_path):
    save_external(tmp_path / "blobs" / "1", "m.onnx_data")
    (tmp_path / "blobs" / "2").write_bytes(W.tobytes())
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot" / "m.onnx").symlink_to("../blobs/1")
    (tmp_path / "snapshot" / "m.onnx_data").symlink_to("../blobs/2")
    assert_close(run(tmp_path / "snapshot" / "m.onnx")["y"], X @ W)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (b"\n\n<!DOCTYPE html><html></html>", "HTML page"),
        (b"PK\3\4 and so on", "zip archive"),
        (b"Entry not found", "is text"),
        (b"\x80\x04\x95 and so on", "Python pickle"),
        (b"\x08" + bytes(7) + b'{"a":{}}', "safetensors file"),
        (bytes(20), "unknown format"),
    ],
)
def test_other_files_are_named(tmp_path, content, message):
    (tmp_path / "m.onnx").write_bytes(content)
    refused(tmp_path / "m.onnx", f"m.onnx.*{message}")


@pytest.mark.parametrize("producer", ["ORTModule", "x" * 251 + "mustard"])
def test_a_name_may_look_like_a_signature(producer):
    model = linear()
    model.producer_name = producer
    content = model.SerializeToString()
    assert content[4:8] == b"ORTM" or content[257:262] == b"ustar"
    assert_close(run(content)["y"], X @ W)


@pytest.mark.parametrize("place", ["", "onnx"])
def test_a_folder_from_a_model_hub(tmp_path, place):
    (tmp_path / "tokenizer.json").write_text('{"vocab": {"nodes": 1, "op": 2, "base_code": 3}}')
    (tmp_path / place).mkdir(exist_ok=True)
    onnx.save(linear(), tmp_path / place / "model.onnx")
    refused(tmp_path, f"name the file, such as {tmp_path / place}/model.onnx")


def test_every_truncation_is_refused():
    whole = make_model([node("Add", ["x", "w"], ["y"])], {"x": X}, ["y"], {"w": X})
    for length in range(1, len(whole)):
        refused(whole[:length], "truncated")


def test_sizes_that_pass_through_i32_stay_known():
    nodes = [
        node("Shape", ["x"], ["wide"], end=1),
        node("Cast", ["wide"], ["rows"], to=6),
        node("Concat", ["rows", "rest"], ["narrow"], axis=0),
        node("Cast", ["narrow"], ["shape"], to=7),
        node("Reshape", ["x", "shape"], ["y"]),
    ]
    source = make_model(nodes, {"x": ("f4", ["N", 6])}, ["y"], {"rest": np.int32([3, 2])})
    model, x = headrace.load(source), np.arange(24, dtype=np.float32).reshape(4, 6)
    assert model.outputs[0].shape[1:] == (3, 2)
    np.testing.assert_array_equal(model.run({"x": x})["y"], x.reshape(4, 3, 2))
