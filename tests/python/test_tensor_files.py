"""Tensor files, written by NumPy and onnx, through the tool and back."""

import gzip
import io
import json
import struct
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from tool_support import port

DTYPES = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]
IDX_CODES = {"u1": 8, "i1": 9, "i2": 11, "i4": 12, "f4": 13, "f8": 14}


def npy_bytes(values, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, values, version)
    return file.getvalue()


def npy_with_header(text, data=b""):
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(text)) + text.encode() + data


def zip_bytes(members, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def idx_bytes(values):
    header = struct.pack(
        f">HBB{values.ndim}I", 0, IDX_CODES[values.dtype.str[1:]], values.ndim, *values.shape
    )
    return header + values.astype(values.dtype.newbyteorder(">")).tobytes()


def gzip_in_two_members(content):
    return gzip.compress(content[:6]) + gzip.compress(content[6:])


def assert_read_as(cli, content, expected):
    (cli.folder / "DATA.BIN").write_bytes(content)
    model = cli.echo_model(port("x", expected.dtype, expected.shape))
    np.testing.assert_array_equal(
        cli.outputs(model, "-i", "DATA.BIN")["x_out"], expected, strict=True
    )


def refusal(cli, content):
    (cli.folder / "data.bin").write_bytes(content)
    message = cli.error("run", cli.echo_model(port("x", "f4", ["n"])), "-i", "data.bin")
    assert "data.bin" in message
    return message


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("axis_order", "CF")
def test_every_type_in_every_order(cli, rng, byte_order, axis_order):
    arrays = {code: (rng.integers(0, 3, (2, 3, 4)) * 41).astype(code) for code in DTYPES}
    stored = {
        code: values.astype(values.dtype.newbyteorder(byte_order), order=axis_order)
        for code, values in arrays.items()
    }
    np.savez(cli.folder / "in.npz", **stored)
    model = cli.echo_model(*(port(code, code, [2, 3, 4]) for code in DTYPES))
    outputs = cli.outputs(model, "-i", "in.npz")
    for code, values in arrays.items():
        np.testing.assert_array_equal(outputs[f"{code}_out"], values, strict=True)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("shape", [(), (5,), (0, 3), (1, 2) * 6])
def test_npy_versions_and_shapes(cli, rng, version, shape):
    values = np.asarray(rng.random(shape, np.float32))
    assert_read_as(cli, npy_bytes(values, version), values)


def test_npy_header_of_another_writer(cli):
    values = np.arange(6, dtype="f4").reshape(2, 3)
    header = '{"shape":(2L, 3L),"fortran_order":False,"descr":"=f4"}\n'
    assert_read_as(cli, npy_with_header(header, values.tobytes()), values)


def test_mxnet_bf16_is_read_and_saved_as_f32(cli):
    values = np.array([1.5, -2, 2.0**100], "f4")
    bits = (values.view("u4") >> 16).astype("<u2").tobytes()
    header = "{'descr': '<b2', 'fortran_order': False, 'shape': (3,)}"
    (cli.folder / "x.npy").write_bytes(npy_with_header(header, bits))
    model = cli.echo_model(helper.make_tensor_value_info("x", TensorProto.BFLOAT16, [3]))
    np.testing.assert_array_equal(cli.outputs(model, "-i", "x.npy")["x_out"], values, strict=True)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("is_zip64", [False, True])
def test_npz_variants(cli, rng, monkeypatch, compression, is_zip64):
    values = rng.integers(0, 4, (300, 200)).astype("f4")
    with monkeypatch.context() as patch:
        if is_zip64:
            patch.setattr(zipfile, "ZIP64_LIMIT", 10)
        members = {"other.npy": npy_bytes(values[0]), "x.npy": npy_bytes(values)}
        content = zip_bytes(members, compression)
    assert (b"PK\x06\x06" in content) == is_zip64
    assert_read_as(cli, content, values)


@pytest.mark.parametrize("code", IDX_CODES)
@pytest.mark.parametrize("pack", [bytes, gzip.compress, gzip_in_two_members])
def test_idx(cli, rng, code, pack):
    for shape in [(7,), (2, 300, 3), (0, 2)]:
        values = (rng.random(shape) * 1000 - 500).astype("i4").astype(code)
        assert_read_as(cli, pack(idx_bytes(values)), values)


@pytest.mark.parametrize("header_size", [200, 0x8B1F, 0x80000])
def test_safetensors_whose_length_looks_like_another_signature(cli, rng, header_size):
    values = rng.random((2, 3), np.float32)
    header = json.dumps({"x": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}})
    content = struct.pack("<Q", header_size) + header.ljust(header_size).encode()
    assert_read_as(cli, content + values.tobytes(), values)


def test_onnx_tensors(cli):
    values = np.arange(6).reshape(3, 2)
    assert_read_as(cli, numpy_helper.from_array(values, "x").SerializeToString(), values)
    listed = helper.make_tensor("", TensorProto.INT64, [3, 2], values.flatten())
    assert_read_as(cli, listed.SerializeToString(), values)


def test_output_names_are_kept(cli):
    names = ["a/b:0", "/model/Relu_output_0", "../up", "größe 尺寸", "y.npy", "a=b"]
    nodes = [helper.make_node("Neg", ["x"], [name]) for name in names]
    model = cli.model(nodes, [port("x", "f4", [1])], [port(name, "f4", [1]) for name in names])
    outputs = cli.outputs(model, "--fill", "2")
    assert {name: list(values) for name, values in outputs.items()} == {n: [-2] for n in names}
    assert list(outputs) == names


def test_more_outputs_than_plain_zip_can_list(cli):
    count = 66000
    items = helper.make_tensor_sequence_value_info("y", TensorProto.INT32, None)
    node = helper.make_node("SplitToSequence", ["x"], ["y"])
    model = cli.model([node], [port("x", "i4", [count])], [items])
    cli("run", model, "-i", cli.array("x.npy", np.arange(count, dtype="i4")), "-o", "out.npz")
    with np.load(cli.folder / "out.npz") as saved:
        assert len(saved.files) == count
        assert saved[f"y.{count - 1}"] == [count - 1]


def with_claimed_size(content, size):
    at = content.index(b"PK\x01\x02") + 24
    return content[:at] + struct.pack("<I", size) + content[at + 4 :]


def safetensors_bytes(data, **changes):
    """Two tensors of two floats. `changes` are to the entry of the second."""
    entry = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}
    header = json.dumps({"a": entry, "x": entry | {"data_offsets": [8, 16]} | changes}).encode()
    return struct.pack("<Q", len(header)) + header + data


GOOD = npy_bytes(np.full(100, 1.5, "f4"))
DEFLATED = zip_bytes({"x.npy": GOOD}, zipfile.ZIP_DEFLATED)
HEADER = "{'descr': '<f4', 'fortran_order': False, 'shape': %s}"
IDX = idx_bytes(np.full(100, 1.5, "f4"))
BAD_FILES = {
    "is empty": b"",
    "is text; expected .npy, .npz, safetensors, IDX or an ONNX tensor": b"a,b,c\nd,e,f\n",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
    "needs 400 bytes, and 399 are there": GOOD[:-1],
    "header is truncated": GOOD[:40],
    "version is 4": GOOD[:6] + b"\4" + GOOD[7:],
    "type '<c8'": npy_bytes(np.zeros(2, "c8")),
    "type '<U1'": npy_bytes(np.array(["a"])),
    "type '|O'": npy_bytes(np.array([None])),
    "holds records": npy_bytes(np.zeros(2, "f4,i4")),
    "rank 13": npy_bytes(np.zeros((1,) * 13)),
    "too large": npy_with_header(HEADER % "(4294967296, 4294967296)"),
    "expected a size": npy_with_header(HEADER % "(-1,)"),
    "all of descr": npy_with_header("{'descr': '<f4'}"),
    "truncated or corrupt": DEFLATED[:-10],
    "checksum is wrong": zip_bytes({"x.npy": GOOD}).replace(GOOD[-4:], bytes(4), 1),
    "compression method 12": zip_bytes({"x.npy": GOOD}, zipfile.ZIP_BZIP2),
    "member 'data.pkl': not a .npy": zip_bytes({"data.pkl": b"pickle"}),
    "cannot hold": with_claimed_size(DEFLATED, 2**31),
    "its length is not what its header says": with_claimed_size(DEFLATED, 200),
    "'x': its type is F8_E4M3": safetensors_bytes(bytes(16), dtype="F8_E4M3"),
    "'x': its shape is missing, malformed": safetensors_bytes(bytes(16), shape=[-2]),
    "not two offsets": safetensors_bytes(bytes(16), data_offsets=[8]),
    "it has 8 bytes; expected 12": safetensors_bytes(bytes(16), shape=[3]),
    "15 bytes of data; expected 16": safetensors_bytes(bytes(15)),
    "overlaps that of another": safetensors_bytes(bytes(8), data_offsets=[0, 8]),
    "holds no tensor": zip_bytes({}),
    "HTML page": b"\n<!DOCTYPE html><html>",
    "IDX header is truncated": IDX[:6],
    "needs 400 bytes, and 401 are there": IDX + b"\0",
    "IDX header: ": b"\0\0\x08\x0d" + bytes(52),
    "compressed ones are there": gzip.compress(b"\0\0\x08\x01\xff\xff\xff\xff"),
    "shorter than its header": gzip.compress(IDX[:-1]),
    "longer than its header": gzip.compress(IDX + b"\0"),
    "it is truncated": gzip.compress(IDX)[:-3],
    "incorrect data check": gzip.compress(IDX)[:-8] + bytes(8),
    "gzip archive that holds no IDX": gzip.compress(GOOD),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_bad_files_are_refused_with_the_cause(cli, cause):
    assert cause in refusal(cli, BAD_FILES[cause])


def test_a_model_is_no_tensor(cli):
    model = onnx.load(cli.folder / cli.echo_model(port("x", "f4", [1])))
    assert "expected .npy" in refusal(cli, model.SerializeToString())
