"""Writes each target's first inputs, from the fixtures of the tests: seeds.py FOLDER."""

import collections
import gzip
import io
import json
import struct
import sys
import tarfile
import warnings
import zipfile
import zlib
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend.test.loader import load_model_tests
from seed_graphs import fast_kernel_models, reader_models

TESTS = Path(__file__).resolve().parents[1]
LARGEST = 12000
CASES_PER_OPERATOR = 4


def recorded(framework):
    with tarfile.open(TESTS / framework / "recorded.tar.xz") as archive:
        return {
            Path(each.name): archive.extractfile(each).read() for each in archive if each.isfile()
        }


def with_stored_inputs(model, arrays):
    """All inputs but the first become constants, whose values a mutation can then reach."""
    changed = onnx.ModelProto.FromString(model.SerializeToString())
    graph = changed.graph
    for value, array in list(zip(graph.input, arrays, strict=True))[1:]:
        if isinstance(array, np.ndarray) and array.dtype.kind in "fiub" and array.size <= 100:
            graph.initializer.append(numpy_helper.from_array(array, value.name))
            graph.input.remove(value)
    return changed


def backend_models():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        cases = [case for case in load_model_tests(kind="node") if case.model]
    by_operator = collections.defaultdict(list)
    for case in cases:
        if "expanded" not in case.name:
            by_operator[tuple(node.op_type for node in case.model.graph.node)].append(case)
    for group in by_operator.values():
        for case in group[:: -(-len(group) // CASES_PER_OPERATOR)]:
            case.model.producer_name = case.model.graph.name = ""
            yield with_stored_inputs(case.model, case.data_sets[0][0])
        if len(group[0].model.graph.input) > 1:
            yield group[0].model


def onnx_seeds():
    for model in [*backend_models(), *fast_kernel_models(), *reader_models()]:
        yield "graph", model.SerializeToString()
        yield "onnx", model.SerializeToString()


def paddle_record(values, code):
    desc = bytes([8, code, *(byte for size in values.shape for byte in (16, size))])
    return struct.pack("<IQII", 0, 0, 0, len(desc)) + desc + values.tobytes()


def paddle_seeds():
    for path, content in recorded("paddle").items():
        if path.suffix == ".json":
            yield "paddle_json", content
        elif path.suffix == ".pdmodel" or path.name == "__model__":
            yield "paddle_protobuf", content
        elif path.suffix != ".npz" and len(content) < 300:
            yield "paddle_tensors", content + paddle_record(np.ones((2, 3), "f4"), 5)


def with_declared_inputs(symbol, arrays):
    """Gives the variables the shapes of the recorded inputs, so that made-up ones fit."""
    with np.load(io.BytesIO(arrays)) as inputs:
        for node in symbol["nodes"]:
            if (key := f"in/{node['name']}") in inputs:
                node.setdefault("attrs", {})["__shape__"] = str(inputs[key].shape)
    return json.dumps(symbol, separators=(",", ":")).encode()


def mxnet_seeds():
    files = recorded("mxnet")
    for path, content in files.items():
        if path.name.endswith("symbol.json") and path.with_name("arrays.npz") in files:
            symbol = with_declared_inputs(json.loads(content), files[path.with_name("arrays.npz")])
            weights = [files[p] for p in files if p.parent == path.parent and p.suffix == ".params"]
            yield "mxnet_symbol", b"\0".join([symbol, *weights[:1]])
        elif path.suffix not in (".json", ".npz") and len(content) < 1500:
            yield "mxnet_params", content
    sparse = {"data": np.ones(2, "f4"), "indices": [0, 2], "indptr": [0, 1, 2], "shape": [2, 3]}
    yield "mxnet_params", npz({f"arg:w/{part}": values for part, values in sparse.items()})


def npy(values, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, np.asarray(values), version)
    return file.getvalue()


def npz(arrays, compression=zipfile.ZIP_STORED, zip64_limit=zipfile.ZIP64_LIMIT):
    file = io.BytesIO()
    usual_limit, zipfile.ZIP64_LIMIT = zipfile.ZIP64_LIMIT, zip64_limit
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, values in arrays.items():
            archive.writestr(f"{name}.npy", npy(values))
    zipfile.ZIP64_LIMIT = usual_limit
    return file.getvalue()


def safetensors(values, dtype, names, metadata):
    """Each of `names` gets the same values."""
    header = {"__metadata__": metadata}
    for index, name in enumerate(names):
        span = [index * values.nbytes, (index + 1) * values.nbytes]
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": span}
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + len(names) * values.tobytes()


def checkpoint_seeds():
    """Of the classifier that the target trains."""
    values = np.ones((3, 2), "f4")
    numbers = {"version": 1, "seed": 7, "batches": 10, "updates": 10, "pending_batches": 0}
    numbers |= {"pending_labels": 0, "checksum": 3 * zlib.crc32(values) % 2**32}
    metadata = {"content": "headrace-checkpoint", "optimizer": "adam", "note": "epoch 2"}
    metadata |= {key: str(number) for key, number in numbers.items()}
    yield (
        "checkpoint",
        safetensors(values, "F32", ["w", "first_moment/w", "second_moment/w"], metadata),
    )


def tensor_seeds():
    for index, (code, idx_code, name) in enumerate(
        [("u1", 8, "U8"), ("i2", 11, "I16"), ("f4", 13, "F32")]
    ):
        values = np.arange(6, dtype=code).reshape(2, 1, 3)
        big = values.astype(f">{code}")
        yield from (
            ("npy", npy(v, (index + 1, 0))) for v in (values, big.T, values > 2, values[0, 0, 0])
        )
        for compression in zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED:
            yield "npz", npz({"a": values, "b": big}, compression, 10 if index else 2**31)
        idx = struct.pack(">HBB3I", 0, idx_code, 3, *values.shape) + big.tobytes()
        yield from (("idx", each) for each in (idx, gzip.compress(idx), gzip.compress(idx, 0)))
        yield "safetensors", safetensors(values, name, "ab", {"note": "text"})
        # The ONNX tensor is what any file of no other format is tried as.
        yield "npy", numpy_helper.from_array(values, "x").SerializeToString()
        listed = helper.make_tensor(
            "x", helper.np_dtype_to_tensor_dtype(values.dtype), [6], values.ravel()
        )
        yield "npy", listed.SerializeToString()


def main(folder):
    for source in tensor_seeds, checkpoint_seeds, paddle_seeds, mxnet_seeds, onnx_seeds:
        for index, (target, content) in enumerate(source()):
            if len(content) <= LARGEST:
                Path(folder, target).mkdir(parents=True, exist_ok=True)
                Path(folder, target, f"seed-{index}").write_bytes(content)


if __name__ == "__main__":
    main(*sys.argv[1:])
