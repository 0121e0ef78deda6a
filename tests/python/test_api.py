"""The Python package: what may be passed in, what comes out, errors and threads."""

import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor, wait

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import headrace
from support import ROOT, assert_close, make_graph, make_model, make_op, node

FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, None)


def negation(dtype=np.float32):
    return headrace.load(make_op("Neg", {"x": (dtype, None)}))


def identity(declared):
    return headrace.load(
        make_model([node("Identity", ["x"], ["y"])], {"x": declared}, {"y": declared})
    )


@pytest.fixture(scope="module")
def convolution():
    """The bytes of a small network, and an input for it."""
    rng = np.random.default_rng(0)
    nodes = [node("Conv", ["x", "w"], ["c"], name="conv", pads=[1] * 4), node("Relu", ["c"], ["y"])]
    weights = {"w": rng.normal(size=(16, 8, 3, 3)).astype(np.float32)}
    model = make_model(nodes, {"x": (np.float32, ["batch", 8, None, 12])}, ["y"], weights)
    return model, rng.normal(size=(2, 8, 10, 12)).astype(np.float32)


@pytest.fixture(scope="module")
def difference():
    vector = (np.float32, [2])
    return headrace.load(make_op("Sub", {"a": vector, "b": vector}))


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def misaligned(array):
    result = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    result[...] = array
    return result


def field_of_records(array):
    records = np.zeros(array.shape, [("value", array.dtype), ("flag", np.uint8)])
    records["value"] = array
    return records["value"]


ARRANGEMENTS = {
    "fortran": np.asfortranarray,
    "transposed": lambda a: a.transpose(1, 2, 0),
    "stepped": lambda a: a[:, ::2, 1::3],
    "reversed": lambda a: a[::-1, :, ::-1],
    "broadcast": lambda a: np.broadcast_to(a[:1, :, :1], a.shape),
    "read_only": lambda a: np.frombuffer(a.tobytes(), a.dtype).reshape(a.shape),
    "byte_swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "misaligned": misaligned,
    "field_of_records": field_of_records,
    "empty": lambda a: a[:, :0],
    "rank_0": lambda a: a[1, 2, 3, ...],
    "scalar": lambda a: a[1, 2, 3],
}


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_any_arrangement_in_memory_serves(arrangement, rng):
    x = ARRANGEMENTS[arrangement](rng.normal(size=(3, 4, 7)).astype(np.float32))
    before = np.array(x)
    y = negation().run({"x": x})["y0"]
    assert_close(y, np.asarray(-x, np.float32), 0)
    assert y.flags.c_contiguous and y.flags.writeable
    np.testing.assert_array_equal(x, before)


@pytest.mark.parametrize("dtype", [*"?bBhHiIlLqQefd", ml_dtypes.bfloat16])
def test_every_element_type_passes_through(dtype):
    x = np.arange(6).reshape(2, 3).astype(dtype)
    model = identity((dtype, None))
    assert model.inputs[0].dtype == x.dtype
    assert_close(model.run(x)["y"], x, 0)


def test_an_output_does_not_alias_the_input():
    x = np.ones(3, np.float32)
    identity(FLOATS).run(x)["y"][...] = 2
    assert x.tolist() == [1, 1, 1]


@pytest.mark.parametrize("wrap", [lambda a: a, lambda a: a.T, OnlyDLPack])
def test_a_tensor_shares_the_memory_of_its_source(wrap):
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    tensor = headrace.Tensor(wrap(x))
    assert np.shares_memory(tensor.numpy(), x)
    assert np.shares_memory(np.from_dlpack(tensor), x)
    assert_close(negation().run(wrap(x))["y0"], -np.asarray(tensor), 0)


@pytest.mark.parametrize("layout", ["channels_last", "nChw8c", "nChw16c"])
def test_a_tensor_keeps_its_logical_values_in_any_layout(layout, rng):
    x = rng.normal(size=(2, 11, 3, 5)).astype(np.float32)
    tensor = headrace.Tensor(x).convert(layout=layout)
    assert (tensor.layout, tensor.shape, tensor.dtype) == (layout, x.shape, x.dtype)
    assert_close(tensor.numpy(), x, 0)
    assert_close(tensor.convert(np.float64).numpy(), x.astype(np.float64), 0)
    assert_close(negation().run(tensor)["y0"], -x, 0)


def test_outputs_outlive_later_runs_and_the_model():
    model = negation()
    outputs = [model.run(np.full(1000, value, np.float32))["y0"] for value in range(5)]
    del model
    gc.collect()
    assert [set(y) for y in outputs] == [{-value} for value in range(5)]


def test_inputs_are_let_go_after_a_run():
    model, x = negation(), np.ones(4, np.float32)
    watcher = weakref.ref(x)
    model.run({"x": x})
    del x
    assert watcher() is None


def test_inputs_come_by_name_or_in_order(difference):
    a, b = np.float32([5, 7]), np.float32([1, 2])
    for feeds in ({"b": b, "a": a}, (a, b), [a, b], {"a": [5, 7], "b": [1.0, 2.0]}):
        assert difference.run(feeds)["y0"].tolist() == [4, 5]


def test_lists_are_sequences():
    model = identity(helper.make_sequence_type_proto(FLOATS))
    items = [np.ones(2, np.float32), np.zeros((3, 1), np.float32)]
    assert_close(model.run({"x": items})["y"], items, 0)
    assert model.run({"x": []})["y"] == []


def test_none_is_an_absent_optional():
    model = identity(helper.make_optional_type_proto(FLOATS))
    assert model.run({"x": None}) == model.run({}) == {"y": None}
    assert model.run({"x": np.float32([3])})["y"].tolist() == [3]


def test_lod_is_checked_and_kept():
    rows = np.zeros((6, 2), np.float32)
    assert headrace.Tensor(headrace.LoDTensor(rows, lod=[[0, 2], [0, 4, 6]])).lod == [
        [0, 2],
        [0, 4, 6],
    ]
    for wrong in ([[0, 4, 7]], [[1, 6]], [[0, 5, 4, 6]], [0, 4, 6], [[0, 1.5, 6]], [[]]):
        with pytest.raises(headrace.Error):
            headrace.Tensor(headrace.LoDTensor(rows, lod=wrong))


@pytest.mark.parametrize(
    ("feeds", "words"),
    [
        ({"a": np.zeros(2, np.float32)}, "'b'.*missing"),
        ({"a": 1, "b": 2, "c": 3}, "no input 'c'"),
        ({"a": np.zeros(2), "b": np.zeros(2, np.float32)}, "f64.*f32|f32.*f64"),
        ({"a": np.zeros(3, np.float32), "b": np.zeros(2, np.float32)}, "3.*2|2.*3"),
        ({"a": [1, 2], "b": np.zeros(2, np.complex64)}, "input 'b'.*complex64"),
        ({"a": "text", "b": [1, 2]}, "input 'a'"),
        ({"a": [[1], [2, 3]], "b": [1, 2]}, "input 'a'"),
        ({"a": np.zeros([1] * 13, np.float32), "b": [1, 2]}, "rank 13"),
        ({"a": None, "b": [1, 2]}, "'a'"),
        ((1, 2, 3), "3 inputs"),
    ],
)
def test_a_wrong_input_is_named_and_does_no_harm(difference, feeds, words):
    with pytest.raises(headrace.Error, match=words):
        difference.run(feeds)
    assert difference.run(([3, 3], [1, 2]))["y0"].tolist() == [2, 1]


def test_plain_numbers_must_fit_the_type():
    for number in (1.5, 2**40):
        with pytest.raises(headrace.Error, match="input 'x'"):
            negation(np.int32).run({"x": [number]})


def test_failures_to_open_have_a_status(tmp_path, convolution):
    for arguments, status in [
        ({"source": tmp_path / "missing.onnx"}, headrace.Status.IO_ERROR),
        ({"source": convolution[0][:-40]}, headrace.Status.BAD_FILE),
        ({"source": convolution[0], "no_such_option": 1}, headrace.Status.INVALID),
        ({"source": convolution[0], "threads": -1}, headrace.Status.INVALID),
        ({"source": 7}, headrace.Status.INVALID),
    ]:
        with pytest.raises(headrace.Error) as caught:
            headrace.load(**arguments)
        copy = pickle.loads(pickle.dumps(caught.value))
        assert (copy.status, str(copy)) == (status, str(caught.value))


def test_the_class_of_models_points_to_load():
    with pytest.raises(TypeError, match="headrace.load"):
        headrace.Model("model.onnx")


def test_a_model_opens_from_any_source_and_saves(tmp_path, convolution):
    content, x = convolution
    model, path = headrace.load(content), tmp_path / "modèle.onnx"
    model.save(path)
    for source in (path, str(path), bytearray(content), onnx.load_from_string(content)):
        assert_close(headrace.load(source).run(x)["y"], model.run(x)["y"])


def test_ports_plan_profile_and_check(convolution):
    content, x = convolution
    model = headrace.load(content, threads=2, plain_op=["Conv"], fusion=False)
    assert model.inputs == [headrace.Port("x", "f32", ("batch", 8, None, 12), "dense", False, 0)]
    assert model.info["operators"] == {"Conv": 1, "Relu": 1}

    def conv_step(plan):
        return next(s for s in plan["steps"] if [n["op"] for n in s["nodes"]] == ["Conv"])

    assert model.plan(x)["threads"] == 2
    assert conv_step(model.plan(x))["provider"] == "plain"
    timed = conv_step(model.profile(x, runs=3))
    assert timed["calls"] == 3 and timed["seconds"] > 0
    assert_close(headrace.load(content).check(x)["y"], model.run(x)["y"])


def test_one_model_serves_many_threads(convolution):
    content, x = convolution
    model = headrace.load(content, threads=2)
    inputs = [x[:, :, : 3 + index % 7] * index for index in range(200)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(model.run, inputs))
    for sample, result in zip(inputs, results, strict=True):
        assert_close(result["y"], model.run(sample)["y"], 0)


@pytest.fixture
def long_loop():
    """A model that negates x, n times over."""
    count, flag, value = (np.int64, []), (bool, []), (np.float32, [])
    body = make_graph(
        [node("Identity", ["go"], ["again"]), node("Neg", ["v"], ["next"])],
        {"i": count, "go": flag, "v": value},
        {"again": flag, "next": value},
    )
    loop = node("Loop", ["n", "", "x"], ["y"], body=body)
    return headrace.load(make_model([loop], {"n": count, "x": value}, ["y"]))


def test_a_run_releases_the_gil_and_can_be_cancelled(long_loop):
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(long_loop.run, {"n": 10**9, "x": 1})
        while not wait([running], timeout=0.01).done:
            long_loop.cancel()
    assert running.exception().status == headrace.Status.CANCELLED
    assert long_loop.run({"n": 3, "x": 1})["y"] == -1


def test_ctrl_c_interrupts_a_run(long_loop):
    # A shell makes its background jobs ignore the signal.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    steps = headrace.counters()["steps_run"]

    def press_once_running():
        while headrace.counters()["steps_run"] < steps + 100:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=press_once_running, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        long_loop.run({"n": 10**9, "x": 1})
    signal.signal(signal.SIGINT, inherited)
    assert headrace.counters()["steps_run"] < steps + 10**9
    assert long_loop.run({"n": 3, "x": 1})["y"] == -1


def run_python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(
        command, check=True, stdout=subprocess.PIPE, text=True, timeout=120
    ).stdout


@pytest.mark.parametrize("modules", ["onnxruntime, headrace", "headrace, onnxruntime"])
def test_it_runs_beside_other_libraries_and_in_a_forked_child(modules, tmp_path, convolution):
    (tmp_path / "model.onnx").write_bytes(convolution[0])
    code = f"""
import {modules}, numpy, os, sys
model, x = headrace.load(sys.argv[1], threads=2), numpy.ones((8, 8, 200, 12), "f")
y = model.run(x)["y"]
if not os.fork():
    os._exit(not numpy.array_equal(model.run(x)["y"], y))
print(os.wait()[1])
"""
    assert run_python(code, tmp_path / "model.onnx").split() == ["0"]


def test_only_the_backend_needs_onnx():
    assert run_python("import headrace, sys; print('onnx' in sys.modules)").strip() == "False"


def test_the_package_has_the_version_of_the_library():
    assert f'\nversion = "{headrace.__version__}"\n' in (ROOT / "pyproject.toml").read_text()
    assert 1 <= headrace.library_info()["threads"] <= len(os.sched_getaffinity(0))
