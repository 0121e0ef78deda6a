"""libheadrace_ep.so inside onnxruntime, whose own results are the judge."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import headrace
from session_support import model_of, needs_provider, steps_run
from support import assert_close

pytestmark = needs_provider
rng = np.random.default_rng(0)


def noise(*shape):
    return rng.standard_normal(shape).astype(np.float32) / 4


X = noise(5, 16)
THEIRS = "ai.onnx.ml.Scaler <offset = [0.5], scale = [2.0]>"


@pytest.fixture(scope="module")
def devices():
    onnxruntime.register_execution_provider_library("tests", headrace.ep.get_library_path())
    found = [d for d in onnxruntime.get_ep_devices() if d.ep_name == headrace.ep.get_ep_name()]
    yield found[:1]


@pytest.fixture
def open_with(devices):
    def open_session(model, threads=1, **provider_options):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        options.add_provider_for_devices(devices, {"threads": str(threads)} | provider_options)
        return onnxruntime.InferenceSession(model, options, enable_fallback=0)

    return open_session


def parts(session):
    """The operators of each of headrace's parts."""
    return sorted(
        sorted(node.op_type for node in part.get_nodes())
        for part in session.get_provider_graph_assignment_info()
        if part.ep_name == headrace.ep.get_ep_name()
    )


@pytest.fixture
def compare(open_with):
    def run_both(model, *feeds, **options):
        session, alone = open_with(model, **options), onnxruntime.InferenceSession(model)
        with steps_run() as count:
            for feed in feeds:
                assert_close(session.run(None, feed), alone.run(None, feed))
        assert bool(count()) == bool(parts(session))
        return parts(session)

    return run_both


def chain(*operators, width=16):
    """Each operator applied to the result of the one before; "MatMul" gets a weight."""
    names = ["x", *(f"v{i}" for i in range(len(operators) - 1)), "y"]
    nodes = " ".join(
        f"{names[i + 1]} = {op}({names[i]}{f', w{i}' * (op == 'MatMul')})"
        for i, op in enumerate(operators)
    )
    weights = {
        f"w{i}": noise(width, width) * np.float32(4 / width**0.5)
        for i, op in enumerate(operators)
        if op == "MatMul"
    }
    return model_of(f"g (float[N,{width}] x) => (float[N,{width}] y) {{ {nodes} }}", **weights)


def test_a_supported_model_is_one_part_for_every_shape(compare):
    feeds = ({"x": X[:rows]} for rows in (5, 1, 0, 5))
    assert compare(chain("MatMul", "Tanh", "MatMul"), *feeds) == [["MatMul", "MatMul", "Tanh"]]


def test_every_kind_of_attribute_and_output_arrives(compare):
    text = """g (float[T,1,16] x)
        => (float[?,?,?,?] y, int64[?,?] at, float[?,?,?] full, bool[?,?,?] b) {
        y = LSTM <hidden_size = 4, direction = "reverse", clip = 0.5, activation_alpha = [0.3],
                  activations = ["Sigmoid", "LeakyRelu", "Tanh"]> (x, w, r, "")
        t = Transpose <perm = [2, 0, 1]> (x)
        b = Greater(t, zero)
        at = NonZero(b)
        shape = Shape(t)
        full = ConstantOfShape <value = float[1] {-2.5}> (shape) }"""
    model = model_of(text, w=noise(1, 16, 16), r=noise(1, 16, 4), zero=np.float32(0))
    assert len(compare(model, {"x": X[:, None]}, {"x": -np.abs(X[:2, None])})) == 1


def test_branches_and_loops_go_whole_with_their_weights(compare):
    proto = onnx.load_from_string(
        model_of(
            """g (float[N,32] x, bool c, int64 n) => (float[N,32] y) {
            picked = If(c) <
                then_branch = t () => (float[N,32] a) { a = MatMul(x, w) },
                else_branch = e () => (float[N,32] b) { m = MatMul(x, w) b = MatMul(m, outer) }>
            y = Loop(n, "", picked) <
                body = b (int64 i, bool go, float[N,32] v) => (bool on, float[N,32] u) {
                on = Identity(go) p = MatMul(v, outer) u = Add(p, x) }> }""",
            outer=noise(32, 32),
        )
    )
    for branch in proto.graph.node[0].attribute:  # one name, two values
        branch.g.initializer.append(onnx.numpy_helper.from_array(noise(32, 32), "w"))
    feeds = ({"x": noise(3, 32), "c": np.array(c), "n": np.array(2)} for c in (True, False))
    # Older versions do not hand a part the inputs that only its subgraphs read, as `x` is here.
    passes_captures = tuple(map(int, onnxruntime.__version__.split(".")[:2])) >= (1, 32)
    parts = compare(proto.SerializeToString(), *feeds)
    assert parts == ([["If", "Loop"]] if passes_captures else [])


def test_what_is_not_supported_splits_the_graph(compare):
    found = compare(chain("MatMul", "Tanh", THEIRS, "MatMul", THEIRS, "Neg"), {"x": X})
    assert found == [["MatMul"], ["MatMul", "Tanh"]]


def test_small_parts_and_slow_types_are_left_alone(compare):
    assert compare(chain(*["MatMul", THEIRS] * 9), {"x": X}) == []
    assert compare(chain("Neg", THEIRS, "Tanh"), {"x": X}) == []
    text = "g (double[N,16] x) => (double[N,16] y) { y = MatMul(x, w) }"
    assert compare(model_of(text, w=np.float64(noise(16, 16))), {"x": np.float64(X)}) == []


def test_strings_sequences_and_maps_stay_with_onnxruntime(open_with):
    text = """g (string[N,16] text) => (seq(float[N,16]) list, string[N,16] same) {
        x = Cast <to = 1> (text) y = MatMul(x, w) list = SequenceConstruct(y, x)
        same = Identity(text) }"""
    w = noise(16, 16)
    session, words = open_with(model_of(text, w=w)), X.astype(str).astype(object)
    found, same = session.run(None, {"text": words})
    assert_close(found, [X @ w, X])
    assert (same == words).all() and parts(session) == [["MatMul"]]


def test_nodes_that_prepare_an_operand_join_its_part(compare):
    text = f"""g (float[N,16] x, float[16,16] w) => (float[N,16] y, float[N,16] side) {{
        a = MatMul(x, w) b = {THEIRS}(a) ready = Tanh(w) c = MatMul(b, ready) y = Add(c, a)
        side = {THEIRS}(x) }}"""
    found = compare(model_of(text), {"x": X, "w": noise(16, 16)})
    assert found == [["Add", "MatMul", "Tanh"], ["MatMul"]]


def test_an_initializer_can_be_overridden(compare):
    text = "g (float[N,16] x, float[16,16] w) => (float[N,16] y) { y = MatMul(x, w) }"
    assert compare(model_of(text, w=noise(16, 16)), {"x": X}, {"x": X, "w": noise(16, 16)})


@pytest.mark.parametrize("is_external", [False, True])
def test_weights_outlive_their_file(open_with, tmp_path, is_external):
    model, x = chain("MatMul", "MatMul", width=600), noise(2, 600)
    path = tmp_path / "m.onnx"
    onnx.save(onnx.load_from_string(model), path, save_as_external_data=is_external)
    session = open_with(path)
    for file in tmp_path.iterdir():
        file.write_bytes(b"")
    assert_close(
        session.run(None, {"x": x}), onnxruntime.InferenceSession(model).run(None, {"x": x})
    )


def test_concurrent_runs_on_two_pools(open_with):
    model, x = chain("MatMul", THEIRS, "MatMul", width=512), noise(256, 512)
    session = open_with(model, threads=2)
    (expected,) = onnxruntime.InferenceSession(model).run(None, {"x": x})
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda rows: session.run(None, {"x": x[:rows]}), range(240, 256)))
    assert_close(results, [[expected[:rows]] for rows in range(240, 256)])


def test_options_take_effect_and_wrong_ones_are_named(open_with, compare):
    with steps_run("weights_packed") as count:
        compare(chain("MatMul"), {"x": X}, kernels="plain")
    assert count() == 0
    for name in ("thread", "output"):
        with pytest.raises(Exception, match=f"option {name}"):
            open_with(chain("MatMul"), **{name: "1"})


def test_a_failed_run_leaves_the_session_usable(open_with):
    text = "g (float[N,16] x, int64[2] to) => (float[A,B] y) { n = Neg(x) y = Reshape(n, to) }"
    session = open_with(model_of(text))
    with pytest.raises(Exception, match="headrace.*Reshape"):
        session.run(None, {"x": X, "to": np.int64([7, 7])})
    assert_close(session.run(None, {"x": X, "to": np.int64([8, 10])}), [-X.reshape(8, 10)], 0)


def test_a_c_program_uses_it(tmp_path):
    (tmp_path / "m.onnx").write_bytes(chain("MatMul", "Tanh", THEIRS, "MatMul"))
    library = next((Path(onnxruntime.__file__).parent / "capi").glob("libonnxruntime.so*"))
    client = Path(os.environ["HEADRACE_BUILD"], "tests", "ep_client")
    subprocess.run(
        [client, library, headrace.ep.get_library_path(), tmp_path / "m.onnx"], check=True
    )


def test_an_initializer_that_the_options_replace_stays_with_onnxruntime(devices):
    text = "g (float[N,16] x) => (float[N,16] y) { a = MatMul(x, v) b = Tanh(a) y = MatMul(b, w) }"
    v, w, other = noise(16, 16), noise(16, 16), noise(16, 16)
    replacement = onnxruntime.OrtValue.ortvalue_from_numpy(other)
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    options.add_provider_for_devices(devices, {})
    options.add_initializer("w", replacement)
    for _ in range(2):  # the options are as they were
        session = onnxruntime.InferenceSession(model_of(text, v=v, w=w), options, enable_fallback=0)
        assert_close(session.run(None, {"x": X})[0], np.tanh(X @ v) @ other)
        assert parts(session) == [["MatMul", "Tanh"]]
