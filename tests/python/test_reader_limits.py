"""Files past a limit are refused by name, in an address space of 1 GB."""

import gzip
import io
import json
import resource
import struct
import subprocess
import zipfile

import numpy as np
import pytest
from onnx import helper, numpy_helper

from support import make_graph, make_model, node

GB = 10**9
TOO_MANY = 1_000_001
X = {"x": (np.float32, [1])}


def field(number, content):
    size, length = len(content), b""
    while size >= 0x80:
        size, length = size >> 7, length + bytes([size & 0x7F | 0x80])
    return bytes([number << 3 | 2]) + length + bytes([size]) + content


def onnx_of_many_nodes():
    relu = field(1, node("Relu", ["x"], ["y"]).SerializeToString())
    return b"\x08\x08" + field(7, relu * TOO_MANY)


def onnx_of_nested_graphs(depth=65):
    """Put together as bytes, because the onnx package does not nest this deep."""
    graph = b""
    for _ in range(depth):
        graph = field(1, field(4, b"If") + field(5, field(1, b"then_branch") + field(6, graph)))
    return b"\x08\x08" + field(7, graph)


def onnx_of_doubling_functions():
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("own", 1)]
    model = helper.make_model(
        make_graph([node("F40", ["x"], ["y"], domain="own")], X, ["y"]), opset_imports=opsets
    )
    for level in range(41):
        op, domain = (f"F{level - 1}", "own") if level else ("Neg", "")
        calls = [node(op, [a], [b], domain=domain) for a, b in ["xt", "ty"]]
        model.functions.append(helper.make_function("own", f"F{level}", "x", "y", calls, opsets))
    return model.SerializeToString()


def onnx_of_sparse_weight(size):
    graph = make_graph([node("Neg", ["w"], ["y"])], {}, ["y"])
    parts = [numpy_helper.from_array(v, "w") for v in (np.float32([1]), np.int64([0]))]
    graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [size]))
    return helper.make_model(graph).SerializeToString()


def paddle_of_many_nodes():
    return field(
        1, b"\x08\x00\x10" + b"\xff" * 9 + b"\x01" + field(4, field(3, b"relu")) * TOO_MANY
    )


def pir(ops):
    return b'{"base_code":{"magic":"pir"},"program":{"regions":[{"blocks":[{"ops":[%s]}]}]}}' % ops


def pir_of_rank(rank):
    tensor = {"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, [1] * rank]}
    return pir(json.dumps({"#": "1.data", "O": [{"%": 1, "TT": tensor}]}).encode())


def symbol(nodes):
    return b'{"nodes":[%s],"heads":[[0,0]]}' % nodes


def repeated(text, count):
    return b",".join([text] * count)


MODELS = {
    "onnx rank": (
        lambda: make_model([node("Neg", ["x"], ["y"])], {"x": (np.float32, [1] * 13)}, ["y"]),
        "rank is above 12",
    ),
    "onnx nodes": (onnx_of_many_nodes, "more than 1000000 nodes"),
    "onnx functions": (onnx_of_doubling_functions, "more than 1000000 nodes"),
    "onnx nesting": (onnx_of_nested_graphs, "nested more than 64 deep"),
    "onnx sparse": (lambda: onnx_of_sparse_weight(2**31 + 1), "limit of 8 GiB"),
    "onnx memory": (lambda: onnx_of_sparse_weight(2**30), "out of memory"),
    "paddle nodes": (paddle_of_many_nodes, "more than 1000000 nodes"),
    "pir nodes": (
        lambda: pir(repeated(b'{"#":"1.relu","O":[]}', TOO_MANY)),
        "more than 1000000 nodes",
    ),
    "pir rank": (lambda: pir_of_rank(13), "13 dimensions; the limit is 12"),
    "pir nesting": (lambda: pir(b"[" * 100_000), "maximum parsing depth"),
    "mxnet nodes": (
        lambda: symbol(repeated(b'{"op":"null","name":"x"}', TOO_MANY)),
        "more than 1000000 nodes",
    ),
    "mxnet nesting": (lambda: symbol(b"[" * 100_000), "maximum parsing depth"),
}


def refusal(tool, *words):
    result = subprocess.run(
        [tool, *words],
        capture_output=True,
        text=True,
        timeout=60,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (GB, GB)),
    )
    assert result.returncode == 1, result.stderr
    return result.stderr


@pytest.mark.parametrize("case", MODELS)
def test_models(tool, tmp_path, case):
    make, message = MODELS[case]
    (tmp_path / "model").write_bytes(make())
    assert message in refusal(tool, "info", tmp_path / "model")


def test_json_that_is_too_long(tool, tmp_path):
    with (tmp_path / "model").open("wb") as file:
        file.write(symbol(b'{"op":"null"}'))
        file.truncate(2**28 + 1)
    assert "the limit is 256 MiB" in refusal(tool, "info", tmp_path / "model")


def npz_that_claims(size, members):
    """Its members are stored, and only said to be deflated: they must not be read."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for index in range(members):
            archive.writestr(f"{index}.npy", bytes(size // 1000))
            archive.filelist[-1].compress_type = zipfile.ZIP_DEFLATED
            archive.filelist[-1].file_size = size
    return file.getvalue()


def idx_that_claims(*shape):
    header = struct.pack(f">HBB{len(shape)}I", 0, 8, len(shape), *shape)
    return gzip.compress(header + bytes(int(np.prod(shape)) // 1000), 0)


TENSORS = {
    "npz": (lambda: npz_that_claims(2**31, 9), "expands past the limit of 16 GiB"),
    "npz memory": (lambda: npz_that_claims(2**31, 1), "out of memory"),
    "idx": (lambda: idx_that_claims(17, 2**30), "expands past the limit of 16 GiB"),
    "idx memory": (lambda: idx_that_claims(2, 2**30), "out of memory"),
    "safetensors nesting": (
        lambda: struct.pack("<Q", 9005) + b'{"a":' + b"[" * 9000,
        "maximum parsing depth",
    ),
}


@pytest.mark.parametrize("case", TENSORS)
def test_tensor_files(tool, tmp_path, case):
    make, message = TENSORS[case]
    (tmp_path / "model").write_bytes(make_model([node("Neg", ["x"], ["y"])], X, ["y"]))
    (tmp_path / "x").write_bytes(make())
    assert message in refusal(tool, "run", tmp_path / "model", "-i", tmp_path / "x")
