"""The same calls on onnxruntime, on headrace's stand-in, and on onnxruntime once it is patched."""

import json
import pickle
import queue
import threading
from contextlib import nullcontext

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as state

import headrace
from session_support import model_of, steps_run
from support import assert_close

X, K = np.float32([[1, -2], [3, 4]]), np.array(3, np.float32)
FEED = {"x": X, "k": K}
SCALE = "g (float[N,2] x, float k) => (float[?,?] y, float[?,?] z) { y = Mul(x, k) z = Neg(x) }"
COUNT = """g (int64 n, float[1] x) => (float[1] y) {
    y = Loop(n, "", x) <body = b (int64 i, bool c, float[1] a) => (bool d, float[1] e) {
        d = Identity(c) e = Sin(a) }> }"""


@pytest.fixture(params=["onnxruntime", "stand-in", "patched"])
def runtime(request):
    """Every test passes on onnxruntime itself, which is thus the judge."""
    with headrace.patch_onnxruntime() if request.param == "patched" else nullcontext():
        yield headrace if request.param == "stand-in" else onnxruntime


def open_session(runtime, text=SCALE, options=None, **settings):
    options = options or runtime.SessionOptions()
    options.log_severity_level = 4
    for name, value in settings.items():
        setattr(options, name, value)
    return runtime.InferenceSession(model_of(text), options)


def test_output_shapes_are_inferred(runtime):
    assert [arg.shape for arg in open_session(runtime).get_outputs()] == [["N", 2]] * 2


@pytest.mark.parametrize("by", ["name", "denotation"])
def test_a_free_dimension_can_be_fixed(runtime, by, tmp_path):
    proto = onnx.load_from_string(model_of(SCALE))
    proto.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    onnx.save(proto, tmp_path / "m.onnx")
    options = runtime.SessionOptions()
    getattr(options, f"add_free_dimension_override_by_{by}")(
        "N" if by == "name" else "DATA_BATCH", 2
    )
    session = runtime.InferenceSession(tmp_path / "m.onnx", options)
    assert session._model_path == str(tmp_path / "m.onnx")
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [2, 2]
    assert_close(session.run(["y"], FEED), [3 * X], 0)
    with pytest.raises(state.InvalidArgument):
        session.run(None, FEED | {"x": X[:1]})


@pytest.mark.parametrize(
    ("outputs", "feed", "kind"),
    [
        (None, {"x": X}, ValueError),
        (None, FEED | {"q": X}, state.InvalidArgument),
        (None, FEED | {"x": X[0]}, state.InvalidArgument),
        (None, FEED | {"x": X[:, :1]}, state.InvalidArgument),
        (None, FEED | {"x": X.astype(np.float64)}, state.InvalidArgument),
        (None, FEED | {"x": X.astype(np.float16)}, state.InvalidArgument),
        (["q"], FEED, state.InvalidArgument),
    ],
)
def test_a_wrong_call_raises_their_class(runtime, outputs, feed, kind):
    with pytest.raises(kind) as raised:
        open_session(runtime).run(outputs, feed)
    assert isinstance(pickle.loads(pickle.dumps(raised.value)), kind)


def test_failures_of_files_and_nodes_raise_their_classes(runtime, tmp_path):
    with pytest.raises(state.NoSuchFile):
        runtime.InferenceSession(tmp_path / "none.onnx")
    with pytest.raises(state.InvalidProtobuf):
        runtime.InferenceSession(b"no model")
    text = "g (float[N,2] x, int64[2] to) => (float[A,B] y) { y = Reshape(x, to) }"
    # The class of a failed node depends on onnxruntime's version. The patch lets it raise its own.
    with pytest.raises(
        (state.Fail, state.RuntimeException) if runtime is onnxruntime else state.Fail
    ):
        open_session(runtime, text).run(None, {"x": X, "to": np.int64([5, 5])})


def test_a_misspelt_setting_raises(runtime):
    with pytest.raises(AttributeError):
        runtime.SessionOptions().intra_op_threads = 1
    with pytest.raises(AttributeError):
        runtime.RunOptions().terminated = True


def test_lenient_feeds_and_keywords(runtime):
    options = runtime.SessionOptions()
    options.intra_op_num_threads = -1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = runtime.InferenceSession(model_of(SCALE), options, enable_fallback=False)
    session.disable_fallback()
    feed = {"x": runtime.OrtValue.ortvalue_from_numpy(X), "k": K, "mask": None}
    assert_close(session.run(["z", "y"], feed), [-X, 3 * X], 0)


def test_an_initializer_that_is_an_input_can_be_overridden(runtime):
    session = open_session(runtime, SCALE.replace(" { ", " <float k = {2}> { "))
    assert [arg.name for arg in session.get_inputs()] == ["x"]
    (default,) = session.get_overridable_initializers()
    assert (default.name, default.type, default.shape) == ("k", "tensor(float)", [])
    for options in (None, runtime.RunOptions()):
        assert_close(session.run(["y"], FEED, options), [3 * X], 0)
        assert_close(session.run(["y"], {"x": X}, options), [2 * X], 0)


def test_bound_memory_is_read_and_written_where_it_lies(runtime):
    session = open_session(runtime)
    x, y = X.copy(), np.zeros_like(X)
    for binding in (session.io_binding(), runtime.IOBinding(session)):
        assert isinstance(binding, runtime.IOBinding)
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
        binding.bind_ortvalue_input("k", runtime.OrtValue.ortvalue_from_numpy(K))
        binding.bind_output("z")
        binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
        x += 1
        session.run_with_iobinding(binding)
        assert_close([y, *binding.copy_outputs_to_cpu()], [3 * x, -x, 3 * x], 0)
        z = binding.get_outputs()[0]
        assert isinstance(z, runtime.OrtValue)
        facts = [z.shape(), z.data_type(), z.element_type(), z.device_name(), z.is_tensor()]
        assert facts == [[2, 2], "tensor(float)", 1, "cpu", True]


def test_an_output_can_be_bound_over_an_input(runtime):
    session = open_session(runtime, "g (float[2,2] x) => (float[2,2] y) { y = Add(x, x) }")
    value = runtime.OrtValue.ortvalue_from_shape_and_type([2, 2], np.float32)
    value.update_inplace(X)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("y", value)
    for _ in range(3):
        session.run_with_iobinding(binding)
    assert_close(value.numpy(), 8 * X, 0)


@pytest.mark.parametrize("shape", [[4, 1], [1, 2], [3, 2]])
def test_an_output_bound_with_another_shape_is_refused(runtime, shape):
    session = open_session(runtime)
    binding = session.io_binding()
    for name, array in FEED.items():
        binding.bind_cpu_input(name, array)
    target = runtime.OrtValue.ortvalue_from_shape_and_type(shape, np.float32)
    binding.bind_ortvalue_output("y", target)
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)


def test_runs_with_ort_values_and_callbacks(runtime):
    session = open_session(runtime, intra_op_num_threads=2)
    values = {name: runtime.OrtValue.ortvalue_from_numpy(array) for name, array in FEED.items()}
    assert_close(session.run_with_ort_values(["z"], values)[0].numpy(), -X, 0)
    answers = queue.Queue()
    session.run_async(["y"], FEED, lambda *answer: answers.put(answer), 7)
    outputs, user_data, error = answers.get(timeout=60)
    assert (user_data, error) == (7, "")
    assert_close(outputs, [3 * X], 0)


def test_terminate_ends_only_the_runs_that_were_given_the_options(runtime):
    session = open_session(runtime, COUNT)
    endless = {"n": np.array(2**62), "x": np.float32([1])}
    ended = queue.Queue()

    def run(options):
        with pytest.raises(state.Fail, match="terminate"):
            session.run(None, endless, options)
        ended.put(options)

    both = [runtime.RunOptions(), runtime.RunOptions()]
    threads = [threading.Thread(target=run, args=[options], daemon=True) for options in both]
    for thread in threads:
        thread.start()
    for options, thread in zip(both, threads, strict=True):
        thread.join(0.05)
        assert thread.is_alive()
        options.terminate = True
        assert ended.get(timeout=60) is options
    run(both[0])
    both[0].terminate = False
    assert_close(session.run(None, endless | {"n": np.array(0)}, both[0]), [endless["x"]], 0)


def test_profiling_writes_a_trace(runtime, tmp_path):
    text = "g (float[N,2] x) => (float[N,2] y) { y = MatMul(x, x) }"
    prefix = str(tmp_path / "trace")
    session = open_session(runtime, text, enable_profiling=True, profile_file_prefix=prefix)
    for _ in range(3):
        session.run(None, {"x": X})
    path = session.end_profiling()
    assert path.startswith(prefix) and open_session(runtime).end_profiling() == ""
    with open(path) as file:
        events = json.load(file)
    assert sum(event["name"] == "model_run" for event in events) == 3
    nodes = [event for event in events if event["name"].endswith("_kernel_time")]
    assert [event["args"]["op_name"] for event in nodes] == ["MatMul"] * 3
    assert all(event["dur"] >= 0 for event in events)


def test_the_optimized_model_is_written(runtime, tmp_path):
    open_session(runtime, optimized_model_filepath=str(tmp_path / "o.onnx"))
    assert_close(onnxruntime.InferenceSession(tmp_path / "o.onnx").run(None, FEED), [3 * X, -X], 0)


def test_the_patched_runs_above_are_headraces():
    with headrace.patch_onnxruntime(), steps_run() as count:
        open_session(onnxruntime).run(None, FEED)
    assert count() > 0


def test_what_the_stand_in_cannot_do_is_refused():
    with pytest.raises(headrace.capi.onnxruntime_pybind11_state.NotImplemented):
        headrace.SessionOptions().add_initializer("k", headrace.OrtValue.ortvalue_from_numpy(K))
    with pytest.raises(headrace.Error, match="thread"):
        headrace.InferenceSession(model_of(SCALE), thread=1)


def test_a_cache_that_is_bound_as_past_and_present_is_filled_in_place(runtime):
    text = """g (float[1,S,32] q, float[1,2,L,16] pk, float[1,2,L,16] pv,
        int32[1] last, int32 total)
        => (float[1,S,32] y, float[1,2,L,16] k, float[1,2,L,16] v) {
        y, k, v = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 2>
            (q, q, q, pk, pv, last, total) }"""
    session = open_session(runtime, text)
    tokens = np.random.default_rng(0).standard_normal((1, 3, 32), np.float32)
    heads = tokens.reshape(3, 2, 16).transpose(1, 0, 2)
    caches = {name: np.zeros((1, 2, 8, 16), np.float32) for name in "kv"}
    binding = session.io_binding()
    binding.bind_output("y")
    for name, cache in caches.items():
        value = runtime.OrtValue.ortvalue_from_numpy(cache)
        binding.bind_ortvalue_input(f"p{name}", value)
        binding.bind_ortvalue_output(name, value)
    for step in range(3):
        binding.bind_cpu_input("q", tokens[:, step : step + 1])
        binding.bind_cpu_input("last", np.int32([step]))
        binding.bind_cpu_input("total", np.array(step + 1, np.int32))
        session.run_with_iobinding(binding)
    weights = np.exp(heads[:, 2:] @ heads.transpose(0, 2, 1) / 4)
    expected = (weights / weights.sum(-1, keepdims=True) @ heads).reshape(1, 1, 32)
    assert_close(binding.copy_outputs_to_cpu()[0], expected)
    assert_close([cache[0, :, :3] for cache in caches.values()], [heads, heads], 0)
