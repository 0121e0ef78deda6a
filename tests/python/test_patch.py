"""patch_onnxruntime: who runs which session, and that programs cannot tell."""

import logging
import subprocess
import sys
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import InferenceSession as ImportedEarlier

import headrace
from session_support import model_of, needs_provider, steps_run
from support import assert_close

X, W = np.float32([[1, -2], [3, 4]]), np.float32([[0, 1], [2, 3]])
WHOLE = model_of("g (float[N,2] x) => (float[N,2] y) { y = MatMul(x, w) }", w=W)
SPLIT = model_of(
    """g (float[N,2] x) => (float[N,2] y) {
    m = MatMul(x, w) y = ai.onnx.ml.Scaler <offset = [1.0], scale = [2.0]> (m) }""",
    w=W,
)


@pytest.fixture(autouse=True)
def patch(caplog):
    caplog.set_level(logging.WARNING, "headrace")
    with headrace.patch_onnxruntime() as patch:
        yield patch


def runs_on_headrace(session, expected):
    with steps_run() as count:
        assert_close(session.run(None, {"x": X}), [expected], 0)
    return count() > 0


def test_it_reaches_earlier_imports_and_subclasses(caplog):
    class Doubling(ImportedEarlier):
        def __init__(self, model):
            super().__init__(model, providers=onnxruntime.get_available_providers())
            self.model = "the subclass's own"

        def run(self, *arguments):
            return [2 * y for y in super().run(*arguments)]

    for session, factor in ((ImportedEarlier(WHOLE), 1), (Doubling(WHOLE), 2)):
        assert isinstance(session, ImportedEarlier) and runs_on_headrace(session, factor * X @ W)
        assert session.get_providers() == ["CPUExecutionProvider"]
        assert runs_on_headrace(type(session)(WHOLE), factor * X @ W)
    assert isinstance(session, Doubling) and not caplog.records


def test_it_can_be_undone_and_open_sessions_go_on(patch):
    assert headrace.patch_onnxruntime() is patch
    session = onnxruntime.InferenceSession(WHOLE)
    headrace.unpatch_onnxruntime()
    assert not runs_on_headrace(
        onnxruntime.InferenceSession(WHOLE, onnxruntime.SessionOptions()), X @ W
    )
    assert runs_on_headrace(session, X @ W)
    binding = onnxruntime.IOBinding(session)
    binding.bind_cpu_input("x", X)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert_close(binding.copy_outputs_to_cpu(), [X @ W], 0)


def test_a_request_for_a_gpu_is_left_alone(caplog):
    providers = [("CUDAExecutionProvider", {}), "CPUExecutionProvider"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        asked = onnxruntime.InferenceSession(WHOLE, providers=providers)
        moved = onnxruntime.InferenceSession(WHOLE)
        moved.set_providers(providers)
    assert not runs_on_headrace(asked, X @ W) and not runs_on_headrace(moved, X @ W)
    assert not caplog.records


@needs_provider
def test_a_partly_supported_model_goes_through_the_provider(caplog, capfd):
    options = onnxruntime.SessionOptions()
    options.add_free_dimension_override_by_name("N", 2)
    for count in (1, 2):
        session = onnxruntime.InferenceSession(SPLIT, options, ["CPUExecutionProvider"])
        assert runs_on_headrace(session, (X @ W - 1) * 2) and len(caplog.records) == count
        assert session.get_inputs()[0].shape == [2, 2]
    assert "Scaler" in caplog.messages[0] and "\n" not in caplog.messages[0]
    assert not options.has_providers() and not capfd.readouterr().err


def test_without_the_provider_the_real_session_runs(caplog, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_ep_devices", None)
    assert not runs_on_headrace(onnxruntime.InferenceSession(SPLIT), (X @ W - 1) * 2)
    assert len(caplog.records) == 1 and "ONNX Runtime alone" in caplog.text


def test_settings_that_only_onnxruntime_knows_take_effect(patch, tmp_path):
    other = onnxruntime.OrtValue.ortvalue_from_numpy(-W)
    options = onnxruntime.SessionOptions()
    options.add_initializer("w", other)
    runs_on_headrace(onnxruntime.InferenceSession(WHOLE, options), X @ -W)
    patch.undo()
    with headrace.patch_onnxruntime():  # which has not seen these options being filled
        runs_on_headrace(onnxruntime.InferenceSession(WHOLE, options), X @ -W)
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath = str(tmp_path / "o.onnx")
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        text = "g (float[N,2] x) => (float[N,2] y) { m = Gemm(x, w) y = Relu(m) }"
        onnxruntime.InferenceSession(model_of(text, w=W), options)
    assert [node.op_type for node in onnx.load(tmp_path / "o.onnx").graph.node] == ["FusedGemm"]


def test_an_adapter_takes_effect(tmp_path):
    adapter = onnxruntime.AdapterFormat()
    adapter.set_parameters({"w": onnxruntime.OrtValue.ortvalue_from_numpy(-W)})
    adapter.export_adapter(str(tmp_path / "a"))
    loaded, options = onnxruntime.LoraAdapter(), onnxruntime.RunOptions()
    loaded.Load(str(tmp_path / "a"))
    options.add_active_adapter(loaded)
    text = "g (float[N,2] x, float[2,2] w) => (float[N,2] y) { y = MatMul(x, w) }"
    session = onnxruntime.InferenceSession(model_of(text, w=W))
    assert_close(session.run(None, {"x": X}, options), [X @ -W], 0)
    assert runs_on_headrace(session, X @ W)


RESHAPE = "g (float[N,2] x, int64[R] to) => (int64 y) { r = Reshape(x, to) y = Size(r) }"


def test_the_real_session_never_runs_another_model(tmp_path):
    (tmp_path / "m.onnx").write_bytes(model_of(RESHAPE))
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    (tmp_path / "m.onnx").write_bytes(model_of(RESHAPE.replace("Size(r)", "Size(to)")))
    with pytest.raises(headrace.Error):
        session.run(None, {"x": X, "to": np.int64([4] + [1] * 12)})


def test_a_run_that_headrace_refuses_goes_to_the_real_session(caplog):
    session = onnxruntime.InferenceSession(model_of(RESHAPE))
    for rank in (3, 13, 3):
        assert session.run(None, {"x": X, "to": np.int64([4] + [1] * (rank - 1))}) == [4]
    assert len(caplog.records) == 1


SCRIPT = """import sys, numpy as np, beside
import onnxruntime as ort
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
import headrace
session = ort.InferenceSession(sys.argv[1], ort.SessionOptions(), ort.get_available_providers())
print(__name__, session.run(None, {"x": np.eye(2, dtype="f4")})[0].sum(), ort.__version__[:2])
try:
    session.run(None, {"x": np.eye(3, dtype="f4")})
except InvalidArgument:
    sys.exit(3 if headrace.counters()["steps_run"] else 4)
"""
HIDING = "import sys; sys.modules['onnxruntime'] = None; import headrace.patch as p; p.main()"


@pytest.mark.parametrize("start", [["-m", "headrace.patch"], ["-c", HIDING]])
def test_a_script_runs_with_onnxruntime_or_without(tmp_path, start):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "beside.py").touch()
    (tmp_path / "m.onnx").write_bytes(WHOLE)
    command = [sys.executable, *start, tmp_path / "script.py", tmp_path / "m.onnx"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (3, "__main__ 6.0 1.\n", "")


SEARCH = """g (int32[B,S] ids, int32[1] longest) => (int32[{shape}] y) {{
    one = Constant <value = int32[1] {{1}}> ()
    two = Add(one, one)
    unit = Cast <to = 1> (one)
    y = com.microsoft.{op} <eos_token_id = 7, pad_token_id = 7, model_type = 0,
    decoder = step (int32[B,S] input_ids, int32[B,S] position_ids, int32[B,T] attention_mask,
                    float[2,B,1,P,8] past_0) => (float[B,S,8] logits, float[2,B,1,T,8] present_0)
        {{ axes = Constant <value_ints = [0, 2]> ()
        embedded = Gather(table, input_ids)
        logits = MatMul(embedded, table)
        head = Unsqueeze(embedded, axes)
        both = Concat <axis = 0> (head, head)
        present_0 = Concat <axis = 3> (past_0, both) }}> (ids, longest, one{more}) }}"""


@pytest.mark.parametrize(
    ("op", "shape", "more"),
    [("GreedySearch", "B,L", ""), ("BeamSearch", "B,1,L", ", two, one, unit, unit")],
)
def test_a_search_operator_falls_back(caplog, op, shape, more):
    table = np.random.default_rng(0).normal(size=(8, 8)).astype(np.float32)
    proto = onnx.load_from_string(model_of(SEARCH.format(op=op, shape=shape, more=more)))
    proto.graph.node[-1].attribute[-1].g.initializer.append(
        onnx.numpy_helper.from_array(table, "table")
    )
    model = proto.SerializeToString()
    feed = {"ids": np.int32([[3, 5]]), "longest": np.int32([7])}
    (actual,) = onnxruntime.InferenceSession(model).run(None, feed)
    headrace.unpatch_onnxruntime()
    (expected,) = onnxruntime.InferenceSession(model).run(None, feed)
    assert expected.shape[-1] == 7
    np.testing.assert_array_equal(actual, expected)
    assert len(caplog.records) == 1
    assert op in caplog.text
