"""Times a language model against ONNX Runtime and llama.cpp, which take turns.

    language_model.py prepare FOLDER [--files ...]    # FOLDER has config.json and model.safetensors
    language_model.py speed FOLDER [--files ...] [--peers ...] [--pasts ...] [--prompts ...]
    language_model.py memory FOLDER [--files ...] [--prompts ...]
    language_model.py whisper FOLDER                  # as optimum exports it
    language_model.py divergence FOLDER TOKENS.npy FILE.onnx...

`prepare` writes the forms of a model of Llama's kind, such as HuggingFaceTB/SmolLM2-135M-Instruct,
into its folder. Logits are for the last position only, and a past is filled with random values.
Each ratio is the faster peer's time over headrace's.

The peer llama_cpp races the file q4_0. It needs `pip install gguf llama-cpp-python`, which compiles
it for this CPU, and `prepare --files gguf`. With GCC 12 its AMX code dies of an illegal
instruction, as the compiler drops the stores before `_tile_loadconfig`.
"""

from __future__ import annotations

import argparse
import itertools
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import forms
import numpy as np
import onnx
import runtimes

import headrace
from arguments import integers
from compare import in_turns, make_row
from worker import Setup, Worker

WHISPER_FILES = ("encoder_model", "decoder_with_past_model", "decoder_model_merged")


def new_worker() -> closing[Worker]:
    return closing(Worker(script=runtimes.__file__))


def race(title: str, workers: dict[str, Worker], calls: list[tuple[Any, ...]]) -> None:
    row = make_row(title, in_turns(workers, calls), 1e3)
    figures = "".join(f"{name:>13}{value:9.1f}" for name, value in row["values"].items())
    ratio = f"   ratio {row['ratio']:.2f}" if row["ratio"] else ""
    print(f"  {title + ', ms':32}{figures}{ratio}", flush=True)


def speed(arguments: argparse.Namespace) -> None:
    tasks = [("token", past) for past in arguments.pasts]
    tasks += [("prompt", length) for length in arguments.prompts]
    longest = max(length for _, length in tasks) + runtimes.MOST_TOKENS
    for name, threads in itertools.product(arguments.files, arguments.threads):
        print(f"{arguments.folder.name}, {name}, threads {threads}")
        with ExitStack() as stack:
            workers, logits = {}, {}
            for runtime in "headrace", *arguments.peers:
                if runtime == "llama_cpp" and name != "q4_0":
                    continue
                path = arguments.folder / f"{name}.{'gguf' if runtime == 'llama_cpp' else 'onnx'}"
                workers[runtime] = stack.enter_context(new_worker())
                logits[runtime] = workers[runtime].call("start", runtime, path, threads, longest)
                agreement = np.corrcoef(logits[runtime], logits["headrace"])[0, 1]
                if not agreement > 0.9:
                    sys.exit(f"the logits of {runtime} correlate with ours by {agreement:.2f}")
            for kind, length in tasks:
                title = f"token after {length}" if kind == "token" else f"prompt of {length}"
                race(title, workers, [(kind, length)] * arguments.rounds)


def memory(arguments: argparse.Namespace) -> None:
    for name, length in itertools.product(arguments.files, arguments.prompts):
        path = arguments.folder / f"{name}.onnx"
        with new_worker() as worker:
            peak, cache = worker.call("generate", path, max(arguments.threads), length)
        weights = path.stat().st_size
        print(
            f"{name}, prompt of {length}: peak {peak / 1e6:.0f} MB, weights {weights / 1e6:.0f}, "
            f"cache {cache / 1e6:.0f}, ratio {peak / (weights + cache):.2f}"
        )


def whisper_feeds(path: Path, past: int) -> runtimes.Arrays:
    """For 30 seconds of sound, or for one token."""
    sizes = {"past_decoder_sequence_length": past, "feature_size": 80, "nb_max_frames": 3000}
    feeds = {}
    for port in headrace.load(path).inputs:
        shape = [
            size
            if isinstance(size, int)
            else sizes.get(str(size), 1500 if str(size).startswith("encoder") else 1)
            for size in port.shape or ()
        ]
        is_float = np.dtype(port.dtype).kind == "f"
        values = np.random.default_rng(0).standard_normal(shape) if is_float else np.ones(shape)
        feeds[port.name] = (values * (past if port.name == "cache_position" else 1)).astype(
            port.dtype
        )
    return feeds


def whisper(arguments: argparse.Namespace) -> None:
    for threads in arguments.threads:
        print(f"{arguments.folder.name}, threads {threads}")
        for name in WHISPER_FILES:
            path = arguments.folder / f"{name}.onnx"
            feeds = whisper_feeds(path, arguments.pasts[0])
            with ExitStack() as stack:
                workers = {}
                for runtime in "headrace", "onnxruntime":
                    workers[runtime] = stack.enter_context(new_worker())
                    workers[runtime].call("open", Setup(runtime, str(path), threads, feeds, {}))
                race(name, workers, [("turn",)] * arguments.rounds)


def log_probabilities(model: onnx.ModelProto, ids: np.ndarray) -> np.ndarray:
    """At every position: the Slice that keeps only the last is taken out."""
    (last,) = (node for node in model.graph.node if node.op_type == "Slice")
    last.CopyFrom(onnx.helper.make_node("Identity", last.input[:1], last.output))
    model.graph.output[0].type.tensor_type.shape.dim[1].ClearField("dim_value")
    logits = runtimes.Headrace(model, 0).run(ids, 0)[0].astype(np.float64)
    logits -= logits.max(-1, keepdims=True)
    return np.asarray(logits - np.log(np.exp(logits).sum(-1, keepdims=True)))


def divergence(folder: Path, tokens: Path, files: list[Path]) -> None:
    ids = np.load(tokens).reshape(1, -1)
    exact = log_probabilities(onnx.load(folder / "f32.onnx"), ids)
    count = sum(array.size for array in forms.read_model(folder)[1].values())
    for path in files:
        found = log_probabilities(onnx.load(path), ids)
        nats = (np.exp(exact) * (exact - found)).sum(-1).mean()
        print(f"{path}: KL {nats:.4f}, {8 * path.stat().st_size / count:.2f} bits a weight")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("command", choices=["prepare", "speed", "memory", "whisper", "divergence"])
    add("folder", type=Path)
    add("paths", type=Path, nargs="*")
    add("--files", nargs="+", choices=forms.FILES, default=["q4_0"])
    add("--peers", nargs="*", choices=["onnxruntime", "llama_cpp"], default=["onnxruntime"])
    add("-t", "--threads", type=integers, default=(1, 2))
    add("-r", "--rounds", type=int, default=3)
    add("--pasts", type=int, nargs="*", default=[16, 2048])
    add("--prompts", type=int, nargs="*", default=[128, 512])
    arguments = parser.parse_args()
    if arguments.command == "prepare":
        forms.prepare(arguments.folder, arguments.files)
    elif arguments.command == "divergence":
        divergence(arguments.folder, arguments.paths[0], arguments.paths[1:])
    else:
        {"speed": speed, "memory": memory, "whisper": whisper}[arguments.command](arguments)


if __name__ == "__main__":
    main()
