"""Training on padded batches, and through the fused operators of decoders."""

import numpy as np
import pytest

import headrace
import llama
from decoder_support import CONFIG, Judge, tiny, tokens
from test_rows import WIDTH, encoder, padded
from training_support import assert_same_arrays, cross_entropy


@pytest.mark.parametrize("options", [{}, {"lora": "*"}], ids=str)
@pytest.mark.parametrize("guarded", [False, True])
@pytest.mark.parametrize(
    ("end", "length"), [("first", "t"), ("first", 12), ("pooled", "t"), ("mean", "t")]
)
def test_padding_is_skipped_where_the_loss_cannot_see_it(rng, end, length, guarded, options):
    shapes = {"x": ["b", length, WIDTH], "mask": [None, 1, 1, length], "weights": ["b", length]}
    source, feeds = encoder(rng, end, guarded, shapes), padded(rng, hidden=-np.inf)
    options = options | {"loss": "custom", "optimizer": "sgd", "lr": 0.01}
    packed, whole = (headrace.Trainer(source, passes=passes, **options) for passes in (True, False))
    for _ in range(2):
        ((name, y),) = whole.forward(feeds).items()
        packed.forward(feeds)
        gradient = {name: rng.normal(size=y.shape) / y.size}
        packed.backward(gradient)
        whole.backward(gradient)
    assert_same_arrays(packed.gradients(), whole.gradients(), 1e-4)
    operators = {node["op"] for step in packed.info["plan"]["steps"] for node in step["nodes"]}
    assert ("PackRows" in operators) == (end != "mean")


@pytest.mark.parametrize("form", ["grouped", "packed", "standard"])
def test_fused_decoders_train_as_their_spelled_out_form(form):
    feeds = {"input_ids": tokens(9, 3), "attention_mask": 1 * (np.arange(9) < [[9], [5], [7]])}
    options = {
        "loss": "next_token",
        "lora": ["*o_proj", "*down_proj"],
        "optimizer": "sgd",
        "lr": 0.1,
    }
    fused = headrace.Trainer(tiny(form), **options)
    plain = headrace.Trainer(tiny("plain"), passes=False, **options)
    for _ in range(2):
        assert fused.step(feeds).loss == pytest.approx(plain.step(feeds).loss, 1e-5)
    assert_same_arrays(fused.gradients(), plain.gradients(), 1e-4)
    unpadded = feeds["input_ids"][1:2, :5]
    second = {name: values[1:2] for name, values in feeds.items()}
    assert fused.evaluate(second).loss == pytest.approx(fused.evaluate(unpadded).loss, 1e-5)


@pytest.mark.parametrize("bits", [4, 8])
def test_a_quantized_decoder_is_adapted_and_saved(tmp_path, bits):
    path, ids = tmp_path / "small.onnx", tokens(9, 2)
    headrace.quantize(tiny("grouped"), path, bits=bits)
    options = {"lora": ["*k_proj", "*v_proj"], "optimizer": "sgd", "lr": 0.3}
    own, custom = (
        headrace.Trainer(path, loss=loss, **options) for loss in ("next_token", "custom")
    )
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    for _ in range(2):
        metrics, logits = own.step(ids), custom.forward(feeds)["logits"]
        assert metrics.loss == pytest.approx(cross_entropy(logits[:, :-1], ids[:, 1:]), 1e-3)
        assert metrics.correct == (logits[:, :-1].argmax(-1) == ids[:, 1:]).sum()
        gradient = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
        gradient -= np.eye(CONFIG.vocab_size)[np.roll(ids, -1, 1)]
        gradient[:, -1] = 0
        custom.backward({"logits": gradient / metrics.labels})
    assert_same_arrays(own.gradients(), custom.gradients(), 1e-3)
    own.save(tmp_path / "tuned.onnx")
    session = Judge(tmp_path / "tuned.onnx").session
    empty = np.zeros((2, CONFIG.num_key_value_heads, 0, CONFIG.head_size), np.float32)
    logits = session.run(None, {port.name: empty for port in session.get_inputs()} | feeds)[0]
    assert own.evaluate(ids).loss == pytest.approx(cross_entropy(logits[:, :-1], ids[:, 1:]), 5e-3)


def test_a_decoder_that_gives_the_last_position_only_is_refused():
    model = llama.build(CONFIG, llama.random_weights(CONFIG), "grouped", last_only=True)
    with pytest.raises(headrace.Error, match=r"logits for \[2,1\] of the \[2,5\] tokens"):
        headrace.Trainer(model, loss="next_token", lora="*o_proj").step(tokens(5, 2))
