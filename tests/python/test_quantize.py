"""The quantizer. onnx.checker judges its files, and ONNX Runtime their values."""

import gzip
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import headrace
from agreement import onnxruntime_session, run_session
from support import make_graph, make_model, node, shared_model

F32 = np.float32
MODES = ["static", "dynamic"]


def normal(seed, *shape, scale=1.0):
    return (np.random.default_rng(seed).normal(size=shape) * scale).astype(F32)


def error_of(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def run(source, x, optimise=False):
    """The first output. Unoptimised, ONNX Runtime takes a static file by the letter."""
    session = onnxruntime_session(source, optimise=optimise)
    return next(iter(run_session(session, {session.get_inputs()[0].name: x}).values()))


def operators(path):
    return Counter(each.op_type for each in onnx.load(path).graph.node)


def stored(path, dtype):
    arrays = map(numpy_helper.to_array, onnx.load(path).graph.initializer)
    return [array for array in arrays if array.dtype == dtype]


def layers(report):
    return {layer["name"]: layer for layer in report["layers"]}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "int8.onnx"


def quantize(source, file, calibration=None, **options):
    """The report, once the file has passed the checker."""
    _, report = headrace.quantize(source, file, calibration, threads=1, **options)
    onnx.checker.check_model(file, full_check=True)
    return report


def assert_near(source, file, x, bound):
    expected = run(source, x)
    assert error_of(run(file, x), expected) < bound
    assert error_of(next(iter(headrace.load(file, 1).run({"x": x}).values())), expected) < bound


def cnn():
    """Batch norm, both clamps, a residual, a depthwise branch, concat, pools and a classifier."""
    same = {"pads": [1, 1, 1, 1]}
    nodes = [
        node("Conv", ["x", "w0"], ["c0"], "stem", **same),
        node("BatchNormalization", ["c0", "gamma", "b0", "b1", "gamma"], ["n0"]),
        node("Relu", ["n0"], ["r0"]),
        node("MaxPool", ["r0"], ["p0"], kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", ["p0", "w1", "b1"], ["c1"], "block", **same),
        node("Add", ["c1", "p0"], ["s1"]),
        node("Relu", ["s1"], ["r1"]),
        node("Conv", ["r1", "w2", "b0"], ["c2"], "depthwise", group=16, **same),
        node("Clip", ["c2", "zero", "six"], ["r2"]),
        node("Concat", ["r1", "r2"], ["both"], axis=1),
        node("GlobalAveragePool", ["both"], ["mean"]),
        node("Flatten", ["mean"], ["flat"]),
        node("Gemm", ["flat", "w3", "b3"], ["y"], "classifier", transB=1),
    ]
    constants = {
        "w0": normal(0, 16, 3, 3, 3, scale=0.2),
        "w1": normal(1, 16, 16, 3, 3, scale=0.1),
        "w2": normal(2, 16, 1, 3, 3, scale=0.3),
        "w3": normal(3, 10, 32, scale=0.2),
        "gamma": np.linspace(0.5, 2, 16, dtype=F32),
        "b0": normal(4, 16, scale=0.2),
        "b1": normal(5, 16, scale=0.2),
        "b3": normal(6, 10),
        "zero": F32(0),
        "six": F32(6),
    }
    return make_model(nodes, {"x": (F32, ["n", 3, "h", "w"])}, {"y": (F32, ["n", 10])}, constants)


def chain(weights, between="Relu", rank=2):
    """Products named layer0, layer1 and so on."""
    nodes, value = [], "x"
    for index in range(len(weights)):
        nodes.append(node("MatMul", [value, f"w{index}"], [f"p{index}"], f"layer{index}"))
        nodes.append(node(between, [f"p{index}"], [value := f"a{index}"]))
    free = ["n", "t"][: rank - 1]
    return make_model(
        nodes[:-1],
        {"x": (F32, [*free, weights[0].shape[0]])},
        {f"p{len(weights) - 1}": (F32, [*free, weights[-1].shape[1]])},
        {f"w{index}": each for index, each in enumerate(weights)},
    )


def chain_with_a_bad_layer(count, bad):
    """Two huge weights cancel there, on inputs that are equal, and take up the whole range."""
    weights = [np.linalg.qr(normal(index, 32, 32))[0] for index in range(count)]
    weights[bad - 1][:, 0] = weights[bad - 1][:, 1]
    weights[bad][0] += 20
    weights[bad][1] -= 20
    return chain(weights, "Neg")


def attention():
    nodes = [node("Gather", ["table", "x"], ["h"], "embedding")]
    for name in "qkv":
        nodes.append(node("MatMul", ["h", f"w{name}"], [f"{name}0"], name))
        nodes.append(node("Add", ["bias", f"{name}0"], [f"{name}1"]))
    nodes += [
        node("Transpose", ["k1"], ["kt"], perm=[0, 2, 1]),
        node("MatMul", ["q1", "kt"], ["scores"], "scores"),
        node("Softmax", ["scores"], ["shares"]),
        node("MatMul", ["shares", "v1"], ["mixed"], "mix"),
        node("Add", ["mixed", "h"], ["y"]),
    ]
    constants = {f"w{name}": normal(ord(name), 64, 64, scale=0.05) for name in "qkv"}
    constants |= {"table": normal(0, 4096, 64), "bias": normal(1, 64, scale=0.1)}
    return make_model(nodes, {"x": (np.int64, ["n", "t"])}, {"y": (F32, ["n", "t", 64])}, constants)


PICTURES, ROWS = normal(10, 24, 3, 12, 12), normal(11, 256, 32)
TOKENS = np.random.default_rng(0).integers(0, 4096, (8, 12))


@pytest.mark.parametrize("per_channel", [True, False])
@pytest.mark.parametrize("bits", [7, 8])
@pytest.mark.parametrize("mode", MODES)
def test_a_cnn_stays_near_f32_at_a_new_shape(file, mode, bits, per_channel):
    report = quantize(cnn(), file, PICTURES, mode=mode, weight_bits=bits, per_channel=per_channel)
    assert report["mode"] == mode and report["int8_share"] > 0.9
    assert max(abs(each).max() for each in stored(file, np.int8)) == 2 ** (bits - 1) - 1
    expected = run(cnn(), x := normal(12, 3, 3, 16, 10))
    assert error_of(headrace.load(file, 1).run({"x": x})["y"], expected) < 0.04
    if bits == 7:  # ONNX Runtime may saturate with 8.
        assert error_of(run(file, x, optimise=True), expected) < 0.04


def test_onnxruntime_runs_a_static_cnn_on_integers_from_end_to_end(file, tmp_path):
    quantize(cnn(), file, PICTURES)
    assert not {"Relu", "Clip", "BatchNormalization"} & set(operators(file))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(file, options)
    fused = operators(tmp_path / "fused.onnx")
    assert (fused["QLinearConv"], fused["QLinearAdd"], fused["QGemm"]) == (3, 1, 1)
    assert (fused["QuantizeLinear"], fused["DequantizeLinear"]) == (1, 0)


@pytest.mark.parametrize("mode", MODES)
def test_the_report_gives_the_true_error_and_share(file, mode):
    x = PICTURES[:1]
    report = quantize(cnn(), file, x, mode=mode, keep_f32="dep*")
    found, expected = run(file, x).ravel(), run(cnn(), x).ravel()
    (output,) = report["outputs"]
    assert output["error"] == pytest.approx(error_of(found, expected), rel=0.2)
    cosine = found @ expected / np.linalg.norm(found) / np.linalg.norm(expected)
    assert output["cosine"] == pytest.approx(cosine, abs=1e-4)
    in_int8, depthwise = 144 * 16 * 27 + 36 * 16 * 144 + 320, 36 * 16 * 9
    assert report["int8_share"] == pytest.approx(in_int8 / (in_int8 + depthwise))
    assert "keep_f32" in layers(report)["depthwise"]["reason"]
    assert any(each.shape == (16, 1, 3, 3) for each in stored(file, F32))


@pytest.mark.parametrize(
    ("mode", "quantizer"), [("static", "QuantizeLinear"), ("dynamic", "DynamicQuantizeLinear")]
)
def test_a_transformer_has_one_quantizer_for_three_projections(file, mode, quantizer):
    report = quantize(attention(), file, TOKENS, mode=mode)
    assert operators(file)[quantizer] == 1
    kept = {name for name, layer in layers(report).items() if not layer["quantized"]}
    assert kept == {"scores", "mix"}
    assert file.stat().st_size < 0.3 * len(attention())
    assert_near(attention(), file, TOKENS[:3, :7] // 2, 0.02)


def test_without_samples_errors_come_from_made_up_inputs(file):
    report = quantize(cnn(), file)
    assert (report["mode"], report["samples"]) == ("dynamic", 0)
    assert 0 < report["outputs"][0]["error"] < 0.05
    assert all(word in " ".join(report["notices"]) for word in ("made-up", "convolutions"))
    assert_near(cnn(), file, PICTURES, 0.04)


def test_where_no_inputs_can_be_made_up_errors_are_null(file):
    nodes = [node("Reshape", ["x", "shape"], ["rows"]), node("MatMul", ["rows", "w"], ["y"])]
    constants = {"shape": np.array([-1, 37]), "w": normal(0, 37, 8)}
    model = make_model(nodes, {"x": (F32, ["n"])}, {"y": (F32, ["m", 8])}, constants)
    report = quantize(model, file)
    assert report["outputs"][0]["error"] is None and report["int8_share"] == 1
    assert_near(model, file, normal(1, 74), 0.03)
    with pytest.raises(headrace.Error, match="error_budget needs samples"):
        headrace.quantize(model, error_budget=0.1)


@pytest.mark.parametrize("count", [5, 200])
def test_the_worst_layer_is_named_and_a_budget_leaves_it_in_f32(file, count):
    model, budget = chain_with_a_bad_layer(count, 3), 0.02 * count**0.5
    report = quantize(model, file, ROWS, mode="dynamic", error_budget=budget)
    worst = report["layers"][0]
    assert worst["name"] == "layer3" and worst["error"] > budget / 4
    assert "error_budget" in worst["reason"] and report["int8_share"] > 0.5
    assert report["outputs"][0]["error"] <= budget
    assert any("estimates" in notice for notice in report["notices"]) == (count == 200)


def test_a_budget_of_zero_leaves_the_model_in_f32(file):
    assert quantize(cnn(), file, PICTURES, error_budget=0)["int8_share"] == 0
    assert_near(cnn(), file, PICTURES, 1e-5)


def test_a_range_that_no_sample_showed_gets_a_notice(file):
    model = chain([normal(0, 32, 32)])
    assert "'layer0' was zero in every sample" in quantize(model, file, 0 * ROWS)["notices"][0]
    assert not quantize(model, file, np.vstack([0 * ROWS, ROWS]))["notices"]


def test_one_wild_sample_does_not_set_the_range(file):
    calibration = ROWS.copy()
    calibration[100] *= 500
    model = chain([normal(0, 32, 32)])
    quantize(model, file, calibration)
    assert_near(model, file, ROWS, 0.06)


@pytest.mark.parametrize("between", ["Relu", "Neg"])
@pytest.mark.parametrize("mode", MODES)
def test_a_large_channel_does_not_drown_the_others(file, mode, between):
    first, second = normal(0, 32, 32), normal(1, 32, 32)
    first[:, 5] *= 100
    second[5] /= 100
    model = chain([first, second], between)
    quantize(model, file, ROWS, mode=mode)
    assert_near(model, file, normal(2, 64, 32), 0.06)


def one_gemm(weights, bias, **attributes):
    only = node("Gemm", ["x", "w", "b"], ["y"], **attributes)
    shapes = {"x": (F32, ["n", "k"])}, {"y": (F32, ["m", "c"])}
    return make_model([only], *shapes, {"w": weights, "b": bias})


@pytest.mark.parametrize("mode", MODES)
def test_the_bias_takes_out_the_mean_error_of_the_weights(file, mode):
    model, x = one_gemm(normal(0, 32, 16), normal(1, 16)), ROWS + 20
    quantize(model, file, x, mode=mode)
    difference = run(file, x) - run(model, x)
    assert abs(difference.mean(0)).mean() < 0.3 * difference.std(0).mean()


def test_a_large_bias_beside_tiny_or_zero_weights_does_not_overflow(file):
    weights = normal(0, 32, 4) * np.array([1, 1e-12, 0, 0], F32)
    model = one_gemm(weights, np.array([1, 1000, -1000, 0], F32))
    quantize(model, file, ROWS)
    np.testing.assert_allclose(run(file, ROWS, optimise=True), run(model, ROWS), atol=0.6)


@pytest.mark.parametrize("bias_shape", [(), (1, 8), (8,)])
@pytest.mark.parametrize("mode", MODES)
def test_the_attributes_of_gemm_are_kept(file, mode, bias_shape):
    model = one_gemm(normal(0, 8, 32), normal(1, *bias_shape) + 3, alpha=0.5, beta=-2.0, transB=1)
    assert quantize(model, file, ROWS, mode=mode)["int8_share"] == 1
    assert_near(model, file, ROWS, 0.02)


@pytest.mark.parametrize("mode", MODES)
def test_weights_that_layers_share_are_stored_once(file, mode):
    nodes = [node("MatMul", [a, "w"], [b]) for a, b in ("xa", "ab", "by")]
    rows = (F32, ["n", 32])
    model = make_model(nodes, {"x": rows}, {"y": rows}, {"w": normal(0, 32, 32, scale=0.2)})
    quantize(model, file, ROWS, mode=mode)
    assert sum(each.ndim == 2 for each in stored(file, np.int8)) == 1
    assert_near(model, file, ROWS, 0.05)


@pytest.mark.parametrize("mode", MODES)
def test_layers_round_a_branch_are_quantized(file, mode):
    def branch(name, *nodes):
        return make_graph(nodes, {}, {name: (F32, ["n", 32])})

    nodes = [
        node("MatMul", ["x", "w0"], ["h"], "before"),
        node("ReduceMax", ["x"], ["top"], keepdims=0),
        node("Cast", ["top"], ["flag"], to=onnx.TensorProto.BOOL),
        node(
            "If",
            ["flag"],
            ["chosen"],
            then_branch=branch("t", node("MatMul", ["h", "w0"], ["t"])),
            else_branch=branch("e", node("Neg", ["h"], ["e"])),
        ),
        node("MatMul", ["chosen", "w1"], ["y"], "after"),
    ]
    rows = (F32, ["n", 32])
    model = make_model(
        nodes, {"x": rows}, {"y": rows}, {f"w{i}": normal(i, 32, 32) for i in (0, 1)}
    )
    report = quantize(model, file, ROWS, mode=mode)
    assert layers(report)["before"]["quantized"] and layers(report)["after"]["quantized"]
    assert any("branches" in notice for notice in report["notices"])
    assert_near(model, file, ROWS, 0.04)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_only_a_nearest_resize_keeps_its_grid(file, mode):
    nodes = [
        node("Conv", ["x", "w0"], ["small"]),
        node("Resize", ["small", "", "scales"], ["large"], mode=mode),
        node("Conv", ["large", "w1"], ["y"]),
    ]
    constants = {"w0": normal(0, 8, 3, 1, 1), "w1": normal(1, 3, 8, 1, 1)}
    constants["scales"] = np.array([1, 1, 2, 2], F32)
    pictures = (F32, ["n", 3, None, None])
    model = make_model(nodes, {"x": pictures}, {"y": pictures}, constants)
    quantize(model, file, PICTURES)
    values = {each.name: each for each in onnx.load(file).graph.initializer}
    small, large = (numpy_helper.to_array(values[f"{name}_scale"]) for name in ("small", "large"))
    assert (small == large) == (mode == "nearest")
    assert_near(model, file, PICTURES, 0.04)


def test_a_model_of_tokens_is_measured_without_samples(file):
    nodes = [node("Cast", ["x"], ["ids"], to=onnx.TensorProto.INT64)]
    nodes += [node("Gather", ["table", "ids"], ["rows"]), node("MatMul", ["rows", "w"], ["y"])]
    constants = {"table": normal(0, 50, 32), "w": normal(1, 32, 8)}
    constants["table"][:2] = 0  # Were all made-up tokens 0 or 1, there would be no error.
    model = make_model(nodes, {"x": (np.int32, ["n", "t"])}, {"y": (F32, ["n", "t", 8])}, constants)
    (output,) = quantize(model, file)["outputs"]
    x = np.arange(50, dtype=np.int32)[None]
    assert output["error"] == pytest.approx(error_of(run(file, x), run(model, x)), rel=0.3)


def test_recurrent_layers_count_as_f32_work(file):
    nodes = [node("MatMul", ["x", "w"], ["h"]), node("GRU", ["h", "u", "r"], ["y"], hidden_size=4)]
    constants = {"w": normal(0, 32, 8), "u": normal(1, 1, 12, 8), "r": normal(2, 1, 12, 4)}
    shapes = {"x": (F32, ["t", "n", 32])}, {"y": (F32, ["t", 1, "n", 4])}
    report = quantize(make_model(nodes, *shapes, constants), file, [ROWS.reshape(8, 32, 32)])
    assert report["int8_share"] == pytest.approx(32 * 8 / (32 * 8 + 12 * 8 + 12 * 4))


def test_weights_that_are_not_finite_stay_in_f32(file):
    first, last = normal(0, 32, 32), normal(1, 32, 4)
    last[3, 2] = np.inf
    report = quantize(chain([first, last]), file, ROWS)
    assert "not finite" in layers(report)["layer1"]["reason"]
    assert layers(report)["layer0"]["quantized"]
    assert any(np.array_equal(each, last) for each in stored(file, F32))


def test_a_quantized_model_is_not_quantized_again(file, tmp_path):
    quantize(cnn(), file, PICTURES)
    assert quantize(file, tmp_path / "again.onnx", PICTURES)["int8_share"] == 0
    assert error_of(run(tmp_path / "again.onnx", PICTURES), run(file, PICTURES)) < 0.01


def test_metadata_is_kept(file):
    model = onnx.load_from_string(cnn())
    onnx.helper.set_model_props(model, {"names": "cat,dog"})
    quantize(model, file)
    assert headrace.load(file).info["metadata"] == {"names": "cat,dog"}


@pytest.mark.parametrize(
    ("calibration", "options", "message"),
    [
        (None, {"mode": "static"}, "needs samples"),
        (None, {"weight_bits": 4}, "weight_bits"),
        (None, {"error_budget": -1}, "error_budget"),
        (None, {"keep_f32": "steam*"}, "no node of the model matches 'steam"),
        ([PICTURES[:0]], {}, "the sample is empty"),
        ([PICTURES * np.nan], {}, "NaN or infinity"),
        ([PICTURES[:, :2]], {}, r"input 'x' is f32\[24,2,12,12\]"),
    ],
)
def test_mistakes_are_named(calibration, options, message):
    with pytest.raises(headrace.Error, match=message):
        headrace.quantize(cnn(), None, calibration, **options)


@pytest.mark.parametrize("mode", MODES)
def test_mxnets_perceptron_loses_at_most_half_a_point(file, mode):
    folder = shared_model("mxnet/mnist-mlp")
    images, labels = (
        np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=start)
        for name, start in (("images.gz", 16), ("labels.gz", 8))
    )
    x = images.reshape(-1, 784).astype(F32) / 255
    assert quantize(folder, file, [x[:200]] if mode == "static" else None)["int8_share"] == 1
    (expected,) = headrace.load(folder, 1).run({"data": x[200:]}).values()
    before, after = (np.mean(y.argmax(1) == labels[200:]) for y in (expected, run(file, x[200:])))
    assert before > 0.95 and after >= before - 0.005


@pytest.mark.parametrize("mode", MODES)
def test_a_paddle_model_becomes_standard_onnx(file, mode):
    from real_models import ppocr_cls

    folder, x = shared_model("paddle/ppocr_v2_cls"), ppocr_cls()[1]["x"]
    report = quantize(folder, file, [x] if mode == "static" else None)
    assert report["int8_share"] > 0.6 and "BatchNormalization" not in operators(file)
    (expected,) = headrace.load(folder, 1).run({"x": x}).values()
    assert error_of(run(file, x, optimise=True), expected) < 0.05


def test_bf16_is_used_or_its_absence_is_said():
    model = headrace.load(cnn(), 1, precision="bf16")
    error = error_of(model.run({"x": PICTURES})["y"], run(cnn(), PICTURES))
    is_refused = any("bf16" in notice for notice in model.info["notices"])
    assert error < 1e-5 if is_refused else 1e-5 < error < 0.02
    assert "bf16" in headrace.load(cnn(), precision="bf16", kernels="plain").info["notices"][0]
