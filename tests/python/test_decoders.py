"""Whole decoders in every form, against ONNX Runtime, and their KV cache."""

import numpy as np
import onnx
import pytest

import headrace
from decoder_support import CONFIG, Judge, decode, empty_past, feeds_for, step, tiny, tokens
from llama import FORMS
from support import assert_close, make_graph, node

LENGTHS = [61, 1, 1, 1, 1, 1]  # crosses the first capacity of a cache
GROWING = [form for form in FORMS if form != "scatter"]
KEYS = "past_key_values.0.key"


def address(array):
    return array.__array_interface__["data"][0]


def operators(model, feeds):
    return [node["op"] for step in model.plan(feeds)["steps"] for node in step["nodes"]]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float16, 1e-2)])
def test_a_decoder_agrees_with_onnxruntime(form, dtype, tolerance):
    ids, past = tokens(sum(LENGTHS), batch=2), empty_past(form, 2, dtype)
    expected, expected_past = decode(Judge(tiny(form, dtype)), ids, past, LENGTHS)
    for options in {"threads": 2}, {"kernels": "plain"}, {"check": True}:
        logits, last_past = decode(headrace.load(tiny(form, dtype), **options), ids, past, LENGTHS)
        assert_close(logits, expected, tolerance)
        for name, cache in last_past.items():
            assert_close(cache, expected_past[name], tolerance)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_every_form_reaches_one_operator_even_after_saving(form, dtype, tmp_path):
    model, path = headrace.load(tiny(form, dtype)), str(tmp_path / "saved.onnx")
    model.save(path)
    ids, past = tokens(7), empty_past(form, 1, dtype)
    expected, _ = decode(model, ids, past, [5, 1, 1])
    for runner in Judge(path), headrace.load(path):
        assert_close(
            decode(runner, ids, past, [5, 1, 1])[0], expected, 1e-4 if dtype == np.float32 else 1e-2
        )
    for each in model, headrace.load(path):
        found = operators(each, feeds_for(each, ids, 0, past))
        assert found.count("ScaledDotProductAttention") == CONFIG.num_hidden_layers
        assert found.count("CacheUpdate") == 2 * CONFIG.num_hidden_layers
        assert not {"Softmax", "Pad"} & set(found)


@pytest.mark.parametrize("form", GROWING)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_the_cache_grows_in_place_and_nothing_held_changes(form, dtype):
    model, ids = headrace.load(tiny(form, dtype)), tokens(100)
    _, past = step(model, ids[:, :4], 0, empty_past(form, 1, dtype))
    held = []
    for start in range(4, 100):
        held.append((past[KEYS], past[KEYS].copy()))
        _, past = step(model, ids[:, start : start + 1], start, past)
    assert len({address(view) for view, _ in held}) == 3  # capacities of 64, 96 and 128
    for view, copy in held:
        np.testing.assert_array_equal(view, copy)


@pytest.mark.parametrize("form", GROWING)
def test_branching_and_truncating(form):
    model, judge = headrace.load(tiny(form)), Judge(tiny(form))
    prefix, first, second = tokens(6), tokens(3, seed=1), tokens(3, seed=2)
    _, shared = step(model, prefix, 0, empty_past(form))
    _, after_first = step(model, first[:, :1], 6, shared)
    _, after_second = step(model, second[:, :1], 6, shared)
    shortened = {name: cache[:, :, :4] for name, cache in after_first.items()}
    for before, ids, past in [
        (prefix[:, :4], second, shortened),
        (np.hstack([prefix, second[:, :1]]), second[:, 1:], after_second),
        (np.hstack([prefix, first[:, :1]]), first[:, 1:], after_first),
    ]:
        expected, _ = step(judge, np.hstack([before, ids]), 0, empty_past(form))
        assert_close(
            step(model, ids, before.shape[1], past)[0], expected[:, before.shape[1] :], 1e-4
        )


def test_a_batch_that_is_padded_on_the_right():
    """Its shorter entries write into the past, which must then be copied."""
    results = []
    for model in headrace.load(tiny("grouped")), Judge(tiny("grouped")):
        mask = np.int64([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0]])
        first = model.run(
            {"input_ids": tokens(5, 2), "attention_mask": mask} | empty_past("grouped", 2)
        )
        past = {
            name: first[name.replace("past_key_values", "present")]
            for name in empty_past("grouped")
        }
        before = past[KEYS].copy()
        mask = np.int64([[1, 1, 1, 1, 1, 1], [1, 1, 1, 0, 0, 0]])
        second = model.run({"input_ids": tokens(1, 2), "attention_mask": mask} | past)
        np.testing.assert_array_equal(past[KEYS], before)
        results.append(
            [
                first["logits"][0],
                first["logits"][1, :2],
                second["logits"],
                second["present.0.key"],
                first["logits"],
            ]
        )
    for ours, theirs in zip(*results, strict=True):
        assert_close(ours, theirs, 1e-4)


def test_the_cache_grows_through_the_branch_of_a_merged_decoder():
    source = onnx.load_from_string(tiny("plain"))
    graph = source.graph

    def branch(prefix):
        names = {name: prefix + name for each in graph.node for name in each.output}
        body = make_graph(graph.node, {}, [names[output.name] for output in graph.output])
        for each in body.node:
            each.input[:] = [names.get(name, name) for name in each.input]
            each.output[:] = [names[name] for name in each.output]
        return body

    names = [output.name for output in graph.output]
    merged = node(
        "If", ["use_cache_branch"], names, then_branch=branch("a"), else_branch=branch("b")
    )
    graph.ClearField("node")
    graph.node.append(merged)
    graph.input.append(
        onnx.helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1])
    )
    model, ids, past = headrace.load(source), tokens(8), empty_past("plain")
    expected, _ = step(Judge(tiny("plain")), ids, 0, past)
    addresses = set()
    for start in range(8):
        flag = {"use_cache_branch": np.array([start > 0])}
        outputs = model.run(feeds_for(model, ids[:, start : start + 1], start, past | flag))
        past = {name: outputs[name.replace("past_key_values", "present")] for name in past}
        addresses.add(address(past[KEYS]))
        assert_close(outputs["logits"], expected[:, start : start + 1], 1e-4)
    assert len(addresses) == 1


@pytest.mark.parametrize("form", ["grouped", "plain"])
def test_a_new_length_binds_no_new_plan(form):
    model, ids = headrace.load(tiny(form)), tokens(12)
    _, past = decode(model, ids, empty_past(form), [4, 1])
    before = headrace.counters()["plans_bound"]
    for start in range(5, 12):
        _, past = step(model, ids[:, start : start + 1], start, past)
    assert headrace.counters()["plans_bound"] == before


def test_limits_give_clear_errors_and_the_model_goes_on():
    model, past = headrace.load(tiny("grouped"), run_bytes=1 << 20), empty_past("grouped")
    expected, _ = step(model, tokens(3), 0, past)
    with pytest.raises(headrace.Error, match="run_bytes"):
        step(model, tokens(200, batch=64), 0, empty_past("grouped", 64))
    with pytest.raises(headrace.Error, match="reshape|expected"):
        step(model, tokens(3, batch=2), 0, past)
    np.testing.assert_array_equal(step(model, tokens(3), 0, past)[0], expected)
    with pytest.raises(headrace.Error, match="position 256 is outside the model's context of 256"):
        step(headrace.load(tiny("grouped")), tokens(257), 0, past)
    with pytest.raises(
        headrace.Error,
        match="81 new positions do not fit a cache of 80",
    ):
        step(headrace.load(tiny("scatter")), tokens(81), 0, empty_past("scatter"))


@pytest.mark.parametrize("form", ["grouped", "scatter"])
def test_a_bound_cache_is_only_touched_where_it_is_filled(form):
    session, ids = headrace.InferenceSession(tiny(form)), tokens(7)
    expected, _ = step(Judge(tiny(form)), ids, 0, empty_past(form))
    caches = {name: np.full_like(cache, np.nan) for name, cache in empty_past("scatter").items()}
    binding = session.io_binding()
    for name, cache in caches.items():
        value = headrace.OrtValue.ortvalue_from_numpy(cache)
        binding.bind_ortvalue_input(name, value)
        binding.bind_ortvalue_output(name.replace("past_key_values", "present"), value)
    for start, end in (0, 5), (5, 6), (6, 7):
        for name, array in feeds_for(Judge(tiny(form)), ids[:, start:end], start, caches).items():
            if name not in caches:
                binding.bind_cpu_input(name, array)
        binding.bind_output("logits")
        session.run_with_iobinding(binding)
        assert_close(binding.get_outputs()[-1].numpy(), expected[:, start:end], 1e-4)
    assert np.isfinite(caches[KEYS][:, :, :7]).all()
    assert np.isnan(caches[KEYS][:, :, 7:]).all()


@pytest.mark.parametrize(("form", "is_fixed"), [("grouped", False), ("standard", True)])
def test_a_past_from_elsewhere_is_copied_into_memory_that_was_freed(form, is_fixed):
    rng, ids, proto = np.random.default_rng(0), tokens(1), onnx.load_from_string(tiny(form))
    for port in proto.graph.input:
        if is_fixed and port.name.startswith("past"):
            port.type.tensor_type.shape.dim[2].dim_value = 70
    source = proto.SerializeToString()
    shape = 1, CONFIG.num_key_value_heads, 70, CONFIG.head_size

    def allocations_of_third_run(model):
        for _ in range(3):
            past = {name: rng.standard_normal(shape, np.float32) for name in empty_past("grouped")}
            before = headrace.counters()["allocations"]
            logits, presents = step(model, ids, 70, past)
            count = headrace.counters()["allocations"] - before
            expected, expected_presents = step(Judge(source), ids, 70, past)
            assert_close(logits, expected, 1e-4)
            assert_close(presents[KEYS], expected_presents[KEYS], 1e-4)
            del presents
        return count

    unkept = allocations_of_third_run(headrace.load(source, cache_bytes=1000))
    assert allocations_of_third_run(headrace.load(source)) <= unkept - 2 * len(
        empty_past("grouped")
    )


def test_generate_and_run_pack_the_weights_once():
    model = headrace.load(tiny("grouped"))
    step(model, tokens(5), 0, empty_past("grouped"))
    before = headrace.counters()["weights_packed"]
    assert len(list(headrace.generate(model, tokens(5), 2))) == 2
    assert headrace.counters()["weights_packed"] == before


@pytest.mark.parametrize("form", GROWING)
def test_no_write_to_a_present_changes_another(form):
    model, ids = headrace.load(tiny(form)), tokens(66)
    held = [step(model, ids[:, :62], 0, empty_past(form))[1]]
    for start in range(62, 66):
        logits, past = step(model, ids[:, start : start + 1], start, held[-1])
        held.append(past)
    assert logits.flags.writeable
    for past in held:
        with pytest.raises(ValueError, match="read-only"):
            past[KEYS][...] = 0
