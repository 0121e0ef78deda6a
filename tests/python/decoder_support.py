"""Tiny random decoders, and the loop that feeds each present back as the next past."""

import functools

import numpy as np
import onnxruntime

import llama

CONFIG = llama.Config()
CAPACITY = 80  # of the cache that TensorScatter writes


@functools.cache
def tiny(form, dtype=np.float32):
    return llama.build(CONFIG, llama.random_weights(CONFIG), form, dtype).SerializeToString()


def tokens(count, batch=1, seed=0):
    return np.random.default_rng(seed).integers(0, CONFIG.vocab_size, (batch, count))


class Judge:
    """ONNX Runtime, called as a headrace model is."""

    def __init__(self, source):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        self.session = onnxruntime.InferenceSession(source, options)
        self.inputs = self.session.get_inputs()

    def run(self, feeds):
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, self.session.run(None, feeds), strict=True))


def empty_past(form, batch=1, dtype=np.float32):
    shape = batch, CONFIG.num_key_value_heads, CAPACITY * (form == "scatter"), CONFIG.head_size
    return {
        f"past_key_values.{layer}.{part}": np.zeros(shape, dtype)
        for layer in range(CONFIG.num_hidden_layers)
        for part in ("key", "value")
    }


def feeds_for(model, ids, start, past):
    end = start + ids.shape[1]
    feeds = {
        "input_ids": ids,
        "attention_mask": np.ones((len(ids), end), np.int64),
        "position_ids": np.tile(np.arange(start, end), (len(ids), 1)),
    } | past
    return {port.name: feeds[port.name] for port in model.inputs}


def step(model, ids, start, past):
    """The logits, and the next past."""
    outputs = model.run(feeds_for(model, ids, start, past))
    return outputs["logits"], {
        name: outputs[name.replace("past_key_values", "present")] for name in past
    }


def decode(model, ids, past, lengths):
    """Feeds `ids` in parts of these lengths. Returns all logits, and the last past."""
    start, parts = 0, []
    for length in lengths:
        logits, past = step(model, ids[:, start : start + length], start, past)
        parts.append(logits)
        start += length
    return np.concatenate(parts, axis=1), past
