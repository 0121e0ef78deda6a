"""headrace.generate, and the inputs that the tool makes up for a decoder."""

import subprocess

import numpy as np
import onnx
import pytest

import headrace
from decoder_support import CONFIG, Judge, empty_past, feeds_for, step, tiny, tokens
from llama import FORMS
from support import make_model, node

PROMPT = tokens(5)[0].tolist()


def next_logits(ids):
    return step(Judge(tiny("grouped")), np.int64([ids]), 0, empty_past("grouped"))[0][0, -1]


@pytest.fixture(scope="module")
def greedy():
    ids = list(PROMPT)
    for _ in range(8):
        ids.append(int(next_logits(ids).argmax()))
    return ids[len(PROMPT) :]


@pytest.mark.parametrize("form", FORMS)
def test_greedy_tokens_are_those_of_whole_runs(form, greedy):
    assert list(headrace.generate(headrace.load(tiny(form)), PROMPT, max_new_tokens=8)) == greedy


def test_a_long_prompt_runs_in_parts(monkeypatch, greedy):
    monkeypatch.setattr("headrace._decoder._CHUNK", 2)
    assert list(headrace.generate(tiny("plain"), np.int32([PROMPT]), 8)) == greedy


def test_stop_and_suppressed_tokens(greedy):
    model = headrace.load(tiny("grouped"))
    stopped = headrace.generate(model, PROMPT, stop_tokens=greedy[-1])
    assert list(stopped) == greedy[: greedy.index(greedy[-1])]
    second = np.argsort(next_logits(PROMPT))[-2]
    assert next(headrace.generate(model, PROMPT, suppress_tokens=greedy[:1])) == second


def lookup_model(table):
    """It has no cache, and the logits after a token are that token's row."""
    ids = {"input_ids": (np.int64, [1, "length"])}
    return make_model(
        [node("Gather", ["table", "input_ids"], ["logits"])], ids, ["logits"], {"table": table}
    )


@pytest.mark.parametrize(
    ("options", "odds"),
    [
        ({"temperature": 1}, [1, 4, 2, 3]),
        ({"temperature": 0.5}, [1, 16, 4, 9]),
        ({"temperature": 1, "top_k": 3}, [0, 4, 2, 3]),
        ({"temperature": 1, "top_p": 0.6}, [0, 4, 0, 3]),
    ],
)
def test_sampling(options, odds):
    model = headrace.load(lookup_model(np.log(np.float32([[1, 4, 2, 3]] * 4))))
    drawn = list(headrace.generate(model, [0], 600, seed=1, **options))
    shares = np.bincount(drawn, minlength=4) / len(drawn)
    np.testing.assert_allclose(shares, np.divide(odds, sum(odds)), atol=0.06)
    assert not shares[np.equal(odds, 0)].any()
    assert list(headrace.generate(model, [0], 20, seed=1, **options)) == drawn[:20]


def test_a_decoder_in_two_files_that_reads_an_encoder():
    """Its logits are the last token's row, plus the encoder's state, plus the sum of the cache."""
    table = np.random.default_rng(0).standard_normal((9, 9), np.float32)
    cache = (np.float32, [1, 1, "length", 9])
    constants = {"table": table, "one": np.int64([1]), "inner": np.int64([2])}
    own, theirs = "0.decoder.key", "0.encoder.key"

    def decoder(inputs, nodes, source, outputs):
        head = [
            node("Gather", ["table", "input_ids"], ["rows"]),
            node("Unsqueeze", ["rows", "one"], ["new"]),
        ]
        tail = [
            node("ReduceSum", [f"present.{own}", "inner"], ["seen"], keepdims=0),
            node("ReduceSum", [source, "inner"], ["heard"], keepdims=0),
            node("Sum", ["rows", "seen", "heard"], ["all"]),
            node("Neg", ["all"], ["logits"]),
        ]
        inputs = {"input_ids": (np.int64, [1, "new"])} | inputs
        return make_model(head + nodes + tail, inputs, ["logits", *outputs], constants)

    first = decoder(
        {"encoder_hidden_states": (np.float32, [1, "frames", 9])},
        [
            node("Identity", ["new"], [f"present.{own}"]),
            node("Unsqueeze", ["encoder_hidden_states", "one"], [f"present.{theirs}"]),
        ],
        f"present.{theirs}",
        [f"present.{own}", f"present.{theirs}"],
    )
    later = decoder(
        {f"past_key_values.{own}": cache, f"past_key_values.{theirs}": cache},
        [node("Concat", [f"past_key_values.{own}", "new"], [f"present.{own}"], axis=2)],
        f"past_key_values.{theirs}",
        [f"present.{own}"],
    )
    states, ids = table[None, 2:5] * 0.5, [1, 7]
    for _ in range(6):
        ids.append(int((table[ids[-1]] + table[ids].sum(0) + states[0].sum(0)).argmin()))
    found = headrace.generate((first, later), ids[:2], 6, inputs={"encoder_hidden_states": states})
    assert list(found) == ids[2:]
    with pytest.raises(headrace.Error, match="takes 'encoder_hidden_states'"):
        headrace.generate((first, later), [1])


@pytest.mark.parametrize(
    ("ids", "options", "message"),
    [
        ("hello", {}, "tokenizer"),
        ([], {}, "empty"),
        ([1.5], {}, "integers"),
        ([[1, 2], [3, 4]], {}, "one sequence"),
        ([1], {"top_p": 0}, "top_p"),
        ([1], {"inputs": {"nothing": 0}}, "no input 'nothing'"),
        ([CONFIG.vocab_size], {}, "96"),
        ([1] * 255, {}, "context of 257 tokens.*context of 256 positions"),
    ],
)
def test_bad_requests(ids, options, message):
    with pytest.raises(headrace.Error, match=message):
        list(headrace.generate(tiny("grouped"), ids, **options))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "shape", [[], ["--shape", "past_key_values.0.key=1x2x40x16"], ["--shape", "input_ids=2x7"]]
)
def test_the_tool_makes_up_valid_inputs(cli, tmp_path, form, shape):
    onnx.save(onnx.load_from_string(tiny(form)), tmp_path / "decoder.onnx")
    cli("check", tmp_path / "decoder.onnx", "--threads", "1", *shape)


def test_the_loop_in_c(tool, tmp_path, greedy):
    (tmp_path / "decoder.onnx").write_bytes(tiny("standard"))
    command = [
        tool.parents[1] / "examples" / "generate",
        tmp_path / "decoder.onnx",
        "8",
        *map(str, PROMPT),
    ]
    assert list(map(int, subprocess.check_output(command).split())) == greedy


def test_only_the_last_position_reaches_the_output_layer():
    model = headrace.load(tiny("grouped"))._keep_last_position(0)
    steps = model.plan(feeds_for(model, tokens(5), 0, empty_past("grouped")))["steps"]
    (head,) = (each for each in steps if any(n["name"] == "lm_head" for n in each["nodes"]))
    assert head["outputs"][0]["shape"] == [1, 1, CONFIG.vocab_size]
