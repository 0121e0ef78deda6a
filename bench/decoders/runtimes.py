"""The worker that runs one decoder in one runtime. It imports no other runtime."""

from __future__ import annotations

import ctypes
import importlib
import logging
import os
import statistics
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from worker import Subject, serve

Arrays = dict[str, np.ndarray]
MOST_TOKENS, TURN_SECONDS = 16, 0.25


def feeds_for(names: list[str], ids: np.ndarray, start: int) -> Arrays:
    end = start + ids.shape[1]
    feeds = {
        "input_ids": ids,
        "attention_mask": np.ones((1, end), np.int64),
        "position_ids": np.arange(start, end)[None],
    }
    return {name: feeds[name] for name in names if name in feeds}


def some_tokens(count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 64, (1, count))


def random_past(port: Any, length: int, dtype: Any) -> np.ndarray:
    row = np.random.default_rng(0).standard_normal((min(length, 64), port.shape[3])).astype(dtype)
    return np.resize(row, (1, port.shape[1], length, port.shape[3]))


class Headrace:
    """The loop that users have: each present goes back in as the next past."""

    def __init__(self, source: Any, threads: int, longest: int = 0) -> None:
        self.model = importlib.import_module("headrace").load(source, threads=threads)
        self.names = [port.name for port in self.model.inputs]
        self.restart(0)

    def restart(self, length: int) -> None:
        self.past = {
            port.name: random_past(port, length, port.dtype)
            for port in self.model.inputs
            if port.name.startswith("past")
        }

    def run(self, ids: np.ndarray, start: int) -> np.ndarray:
        logits, *presents = self.model.run(feeds_for(self.names, ids, start) | self.past).values()
        self.past = dict(zip(self.past, presents, strict=True))
        return np.asarray(logits)


class OnnxRuntime:
    """With past and present bound to one buffer where the form allows it."""

    def __init__(self, path: Path, threads: int, longest: int) -> None:
        self.library = importlib.import_module("onnxruntime")
        options = self.library.SessionOptions()
        options.intra_op_num_threads = threads
        self.session = self.library.InferenceSession(path, options)
        self.names = [port.name for port in self.session.get_inputs()]
        self.binds = "position_ids" not in self.names
        self.binding = self.session.io_binding()
        self.fill(longest if self.binds else 0)
        for name, cache in self.past.items() if self.binds else ():
            value = self.library.OrtValue.ortvalue_from_numpy(cache)
            self.binding.bind_ortvalue_input(name, value)
            self.binding.bind_ortvalue_output(name.replace("past_key_values", "present"), value)

    def fill(self, length: int) -> None:
        self.past: Arrays = {
            port.name: random_past(port, length, np.float16 if "16" in port.type else np.float32)
            for port in self.session.get_inputs()
            if port.name.startswith("past")
        }

    def restart(self, length: int) -> None:
        if not self.binds:
            self.fill(length)

    def run(self, ids: np.ndarray, start: int) -> np.ndarray:
        feeds = feeds_for(self.names, ids, start)
        if not self.binds:
            logits, *presents = self.session.run(None, feeds | self.past)
            self.past = dict(zip(self.past, presents, strict=True))
            return np.asarray(logits)
        for name, array in feeds.items():
            self.binding.bind_cpu_input(name, array)
        self.binding.bind_output("logits")
        self.session.run_with_iobinding(self.binding)
        return np.asarray(self.binding.get_outputs()[-1].numpy())


class LlamaCpp:
    """Through its C functions, with its default settings. Its past has to be computed."""

    def __init__(self, path: Path, threads: int, longest: int) -> None:
        os.environ.pop("OMP_WAIT_POLICY", None)  # its threads meet at a barrier after each node
        self.c = c = importlib.import_module("llama_cpp")
        logging.getLogger("llama-cpp-python").setLevel(logging.ERROR)
        c.llama_backend_init()
        if b"AVX2 = 1" not in c.llama_print_system_info():
            raise RuntimeError("llama.cpp was not compiled for this CPU")
        model = c.llama_model_load_from_file(bytes(path), c.llama_model_default_params())
        settings = c.llama_context_default_params()
        settings.n_ctx = settings.n_batch = longest
        settings.n_threads = settings.n_threads_batch = threads
        self.context = c.llama_init_from_model(model, settings)
        self.classes = c.llama_vocab_n_tokens(c.llama_model_get_vocab(model))
        self.filled = 0

    def restart(self, length: int) -> None:
        self.c.llama_memory_seq_rm(self.c.llama_get_memory(self.context), 0, length, -1)
        if self.filled < length:
            self.run(some_tokens(length - self.filled), self.filled)
        self.filled = length

    def run(self, ids: np.ndarray, start: int) -> np.ndarray:
        tokens = (ctypes.c_int32 * ids.size)(*ids[0].tolist())
        if self.c.llama_decode(self.context, self.c.llama_batch_get_one(tokens, ids.size)):
            raise RuntimeError("llama_decode failed")
        self.filled = start + ids.size
        return np.ctypeslib.as_array(self.c.llama_get_logits(self.context), (self.classes,))


RUNTIMES: dict[str, Callable[[Path, int, int], Headrace | OnnxRuntime | LlamaCpp]] = {
    "headrace": Headrace,
    "onnxruntime": OnnxRuntime,
    "llama_cpp": LlamaCpp,
}


class Decoding(Subject):
    def start(self, runtime: str, path: Path, threads: int, longest: int) -> np.ndarray:
        """Returns the logits after a short prompt."""
        self.decoder = RUNTIMES[runtime](path, threads, longest)
        return self.decoder.run(some_tokens(8), 0).astype(np.float64).ravel()

    def seconds(self, ids: np.ndarray, start: int) -> float:
        began = time.perf_counter()
        self.decoder.run(ids, start)
        return time.perf_counter() - began

    def prompt(self, length: int) -> float:
        self.decoder.restart(0)
        return self.seconds(some_tokens(length), 0)

    def token(self, past: int) -> float:
        """The first token takes the past in, and is not counted."""
        self.decoder.restart(past)
        times: list[float] = []
        while len(times) < 2 or (len(times) < MOST_TOKENS and sum(times[1:]) < TURN_SECONDS):
            times.append(self.seconds(some_tokens(1), past + len(times)))
        return statistics.median(times[1:])

    def generate(self, path: Path, threads: int, length: int) -> tuple[int, int]:
        """The bytes of the peak, without the import, and of the cache."""
        headrace = importlib.import_module("headrace")
        before, model = self.peak_bytes(), headrace.load(path, threads=threads)
        list(headrace.generate(model, some_tokens(length), MOST_TOKENS))
        pasts = [port for port in model.inputs if port.name.startswith("past")]
        position_bytes = sum(random_past(port, 1, port.dtype).nbytes for port in pasts)
        return self.peak_bytes() - before, position_bytes * (length + MOST_TOKENS)


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), Decoding())
