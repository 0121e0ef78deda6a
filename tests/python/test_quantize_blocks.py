"""Quantizing language models: weights in blocks of 8 or 4 bits."""

import numpy as np
import onnx
import pytest

import headrace
from decoder_support import CONFIG, Judge, decode, empty_past, feeds_for, tiny, tokens
from llama import FORMS
from support import assert_close, make_graph, make_model, node

RNG = np.random.default_rng(0)


def relative_error(found, expected):
    return np.linalg.norm(np.float32(found) - expected) / np.linalg.norm(np.float32(expected))


@pytest.mark.parametrize(
    ("form", "dtype"), [(form, np.float32) for form in FORMS] + [("grouped", np.float16)]
)
def test_a_decoder_gets_8_bit_blocks_that_onnxruntime_runs(tmp_path, form, dtype):
    path, ids, past = str(tmp_path / "q.onnx"), tokens(12), empty_past(form, 1, dtype)
    model, report = headrace.quantize(tiny(form, dtype), path)
    assert (report["mode"], report["int8_share"]) == ("blocks", 1)
    assert 0 < report["outputs"][0]["error"] < 0.1
    expected, _ = decode(Judge(tiny(form, dtype)), ids, past, [10, 1, 1])
    for runner in model, headrace.load(path), Judge(path):
        assert relative_error(decode(runner, ids, past, [10, 1, 1])[0], expected) < 0.06


def test_four_bits_keep_the_sensitive_layers_in_eight(tmp_path):
    source = onnx.load_from_string(tiny("grouped"))
    # Nothing of the first layer's attention reaches the logits.
    (mix,) = (t for t in source.graph.initializer if t.name == "layers.0.self_attn.o_proj.weight")
    mix.raw_data = bytes(len(mix.raw_data))
    path, ids = str(tmp_path / "q.onnx"), tokens(8)
    model, report = headrace.quantize(source, path, bits=4)
    bits = {layer["name"]: layer["bits"] for layer in report["layers"]}
    assert report["bits_per_weight"] <= 6.25
    assert bits["lm_head"] == 8
    assert 1 < list(bits.values()).count(8) < len(bits) / 2
    assert [bits[f"layers.0.self_attn.{part}_proj"] for part in "qkv"] == [4, 4, 4]
    assert "backward" not in str(report["notices"])
    ours, theirs = (
        decode(each, ids, empty_past("grouped"), [8])[0] for each in (model, Judge(path))
    )
    assert relative_error(ours, theirs) < 0.05


def layer(weights, **attributes):
    x = (np.float32, ["rows", len(weights)])
    return make_model(
        [node("MatMul", ["x", "w"], ["y"], **attributes)], {"x": x}, ["y"], {"w": weights}
    )


def test_searched_scales_and_error_feedback_each_beat_plain_rounding():
    weights = RNG.standard_normal((128, 40), np.float32)
    mixing = (
        RNG.standard_normal((128, 128), np.float32)
        * 0.93 ** np.arange(128, dtype=np.float32)[:, None]
    )
    samples, x = np.split(RNG.standard_normal((96, 8, 128), np.float32) @ mixing, [64])
    source = make_model(
        [node("MatMul", ["x", "w"], ["y"])],
        {"x": (np.float32, ["batch", 8, 128])},
        ["y"],
        {"w": weights},
    )
    blocks = weights.reshape(4, 32, 40)
    steps = np.take_along_axis(blocks, np.abs(blocks).argmax(1)[:, None], 1) / -8
    rounded = (np.clip(np.rint(blocks / steps), -8, 7) * steps).reshape(128, 40)
    searched, fed_back = (
        relative_error(
            headrace.quantize(source, None, data, bits=4, kernels="plain")[0].run(x)["y"],
            x @ weights,
        )
        for data in (None, samples)
    )
    assert searched < 0.97 * relative_error(x @ rounded, x @ weights)
    assert fed_back < 0.7 * searched


def test_layers_in_branches_share_their_weights(tmp_path):
    def branch(name, product):
        return make_graph([product], {}, {name: (np.float32, [3, 50])})

    then = branch("a", node("MatMul", ["x", "w"], ["a"]))
    otherwise = branch("b", node("Gemm", ["x", "w", "bias"], ["b"], alpha=2.0, beta=0.5))
    x, weights = RNG.standard_normal((3, 70), np.float32), RNG.standard_normal((70, 50), np.float32)
    choice = node("If", ["flag"], ["y"], then_branch=then, else_branch=otherwise)
    source = make_model(
        [choice], {"x": x, "flag": (np.bool_, [1])}, ["y"], {"w": weights, "bias": weights[0]}
    )
    path = tmp_path / "q.onnx"
    model, _ = headrace.quantize(source, path)
    assert path.stat().st_size < len(source) / 2
    for flag, expected in (True, x @ weights), (False, 2 * x @ weights + weights[0] / 2):
        for runner in model, Judge(str(path)):
            assert_close(runner.run({"x": x, "flag": np.array([flag])})["y"], expected, 0.02)


def test_an_embedding_and_the_output_layer_tied_to_it_are_stored_once(tmp_path):
    table = RNG.standard_normal((3000, 90), np.float32)
    nodes = [
        node("Gather", ["table", "input_ids"], ["x"]),
        node("MatMul", ["x", "head"], ["logits"]),
    ]
    feeds = {"input_ids": np.int64([[5, 2999]])}
    source = make_model(nodes, feeds, ["logits"], {"table": table, "head": table.T.copy()})
    model, report = headrace.quantize(source, tmp_path / "q.onnx")
    assert report["mode"] == "blocks"
    assert (tmp_path / "q.onnx").stat().st_size < 1.3 * table.size
    for runner in model, Judge(str(tmp_path / "q.onnx")):
        assert_close(runner.run(feeds)["logits"], table[feeds["input_ids"]] @ table.T, 0.02)


def test_options_and_bad_weights():
    _, report = headrace.quantize(tiny("plain"), keep_f32="*mlp*")
    assert (
        sum(each.get("reason") == "keep_f32 names it" for each in report["layers"])
        == 3 * CONFIG.num_hidden_layers
    )
    assert headrace.quantize(tiny("grouped"), mode="dynamic")[1]["mode"] == "dynamic"
    for options, message in [
        ({"bits": 3}, "bits"),
        ({"bits": 4, "mode": "static"}, "no other mode"),
        ({"keep_f32": "nothing"}, "no node"),
    ]:
        with pytest.raises(headrace.Error, match=message):
            headrace.quantize(tiny("plain"), **options)
    with pytest.raises(headrace.Error, match="'only' hold NaN"):
        headrace.quantize(layer(np.full((32, 2), np.nan, np.float32), name="only"), bits=4)


@pytest.mark.parametrize("form", ["grouped", "plain"])
def test_calibration_needs_only_the_tokens(cli, tmp_path, form):
    ids, source = tokens(24, batch=3), tmp_path / "decoder.onnx"
    source.write_bytes(tiny(form))
    np.save(tmp_path / "ids.npy", ids)
    np.savez(tmp_path / "ids.npz", input_ids=np.int32(ids))
    whole = feeds_for(headrace.load(source), ids, 0, empty_past(form, 3))
    headrace.quantize(source, tmp_path / "expected.onnx", [whole], bits=4)
    headrace.quantize(source, tmp_path / "python.onnx", ids, bits=4)
    for name in "ids.npy", "ids.npz":
        cli(
            "quantize",
            source,
            "--bits",
            "4",
            "--calibration",
            tmp_path / name,
            "-o",
            tmp_path / f"{name}.onnx",
        )
    for name in "python", "ids.npy", "ids.npz":
        assert (tmp_path / f"{name}.onnx").read_bytes() == (tmp_path / "expected.onnx").read_bytes()


def test_a_model_that_has_weights_in_blocks_keeps_them(tmp_path):
    constants = {
        "w": RNG.integers(-99, 99, (128, 40), np.int8),
        "s": np.full((4, 40), 0.01, np.float32),
    }
    nodes = [
        node("DequantizeLinear", ["w", "s"], ["f"], axis=0, block_size=32),
        node("MatMul", ["x", "f"], ["y"]),
    ]
    x, path = RNG.standard_normal((3, 128), np.float32), str(tmp_path / "q.onnx")
    headrace.quantize(make_model(nodes, {"x": x}, ["y"], constants), path)
    assert_close(Judge(path).run({"x": x})["y"], x @ constants["w"] / 100, 1e-5)
