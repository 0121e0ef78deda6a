"""Times a language model against ONNX Runtime, and llama.cpp if that is given.

    language_model.py prepare FOLDER    # FOLDER has config.json and model.safetensors
    language_model.py speed FOLDER [--threads 1 2] [--llama-bench PROGRAM --gguf FILE]
    language_model.py divergence FOLDER TOKENS.npy FILE.onnx...

`prepare` writes the ONNX forms of a model of Llama's kind, such as
HuggingFaceTB/SmolLM2-135M-Instruct, into its folder. Logits are for the last position only.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import headrace
import llama

Arrays = dict[str, np.ndarray]
FILES = ("q4_0", "q4", "q8", "f16", "f32", "plain")


def read_model(folder: Path) -> tuple[llama.Config, llama.Weights]:
    settings = json.loads((folder / "config.json").read_text())
    config = llama.Config(**{f.name: settings[f.name] for f in dataclasses.fields(llama.Config)})
    content = np.memmap(folder / "model.safetensors", np.uint8, "r")
    start = 8 + int(content[:8].view("<u8")[0])
    weights = {}
    for name, entry in json.loads(content[8:start].tobytes()).items():
        if name == "__metadata__":
            continue
        if entry["dtype"] != "BF16":
            raise SystemExit(f"{name} is {entry['dtype']}; expected BF16")
        begin, end = entry["data_offsets"]
        halves = np.asarray(content[start + begin : start + end]).view("<u2")
        weights[name] = (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])
    return config, weights


def round_like_q4_0(source: Path, weights: onnx.ModelProto, path: Path) -> None:
    """The file of 8 bits with every layer but the output's in 4, as published files have them."""
    model = onnx.load(source)
    floats = {tensor.name: tensor for tensor in weights.graph.initializer}
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type != "MatMulNBits" or node.name == "lm_head":
            continue
        matrix = numpy_helper.to_array(floats[f"{node.name}.weight"]).T
        blocks = matrix.reshape(len(matrix), -1, 32)
        scales = np.take_along_axis(blocks, np.abs(blocks).argmax(-1)[..., None], -1) / -8
        codes = np.clip(np.rint(blocks / np.where(scales, scales, 1)) + 8, 0, 15).astype(np.uint8)
        arrays = codes[..., ::2] | codes[..., 1::2] << 4, scales[..., 0]
        for name, array in zip(node.input[1:], arrays, strict=True):
            stored[name].CopyFrom(numpy_helper.from_array(array, name))
        for attribute in node.attribute:
            attribute.i = {"bits": 4, "block_size": 32}.get(attribute.name, attribute.i)
    onnx.save(model, path)


def graft_attention(quantized: Path, grouped: onnx.ModelProto) -> None:
    """Puts the quantized layers into the published graph, which ONNX Runtime runs fastest."""
    source = onnx.load(quantized)
    layers = {node.name: node for node in source.graph.node if node.op_type == "MatMulNBits"}
    head, make_node, nodes = layers["lm_head"], onnx.helper.make_node, []
    for node in grouped.graph.node:
        if node.op_type == "MatMul":
            layer = layers[node.name]
            layer.input[0], layer.output[0] = node.input[0], node.output[0]
            nodes.append(layer)
        elif node.op_type == "Gather":
            size = next(each.i for each in head.attribute if each.name == "block_size")
            nodes += [
                make_node("Constant", [], ["last"], value_ints=[-1]),
                make_node("Constant", [], ["rows"], value_ints=[0, 0, -1]),
                make_node("Unsqueeze", [head.input[2], "last"], ["scales"]),
                make_node(
                    "GatherBlockQuantized",
                    [head.input[1], "input_ids", "scales"],
                    ["blocks"],
                    domain="com.microsoft",
                    bits=8,
                    block_size=size,
                    quantize_axis=2,
                ),
                make_node("Reshape", ["blocks", "rows"], node.output),
            ]
        else:
            nodes.append(node)
    stored = {t.name: t for t in [*source.graph.initializer, *grouped.graph.initializer]}
    used = dict.fromkeys(name for node in nodes for name in node.input if name in stored)
    graph = onnx.helper.make_graph(
        nodes, "grouped", grouped.graph.input, grouped.graph.output, [stored[name] for name in used]
    )
    model = onnx.helper.make_model(
        graph, opset_imports=grouped.opset_import, ir_version=grouped.ir_version
    )
    onnx.save(model, quantized)


def prepare(folder: Path, names: list[str]) -> None:
    config, weights = read_model(folder)
    for name, form, dtype in ("f16", "grouped", np.float16), ("plain", "plain", np.float32):
        if name in names:
            onnx.save(
                llama.build(config, weights, form, dtype, last_only=True), folder / f"{name}.onnx"
            )
    grouped = llama.build(config, weights, "grouped", last_only=True)
    onnx.save(grouped, folder / "f32.onnx")
    for name, bits in ("q8", 8), ("q4", 4):
        if name in names or (bits == 8 and "q4_0" in names):
            headrace.quantize(folder / "f32.onnx", folder / f"{name}.onnx", bits=bits, threads=1)
            graft_attention(folder / f"{name}.onnx", grouped)
    if "q4_0" in names:
        round_like_q4_0(folder / "q8.onnx", grouped, folder / "q4_0.onnx")


def feeds_for(names: list[str], ids: np.ndarray, start: int) -> Arrays:
    end = start + ids.shape[1]
    feeds = {
        "input_ids": ids,
        "attention_mask": np.ones((1, end), np.int64),
        "position_ids": np.arange(start, end)[None],
    }
    return {name: feeds[name] for name in names if name in feeds}


class Ours:
    """The loop that users have: each present goes back in as the next past."""

    def __init__(self, path: Path | onnx.ModelProto, threads: int) -> None:
        self.model = headrace.load(path, threads=threads)
        self.names = [port.name for port in self.model.inputs]
        self.restart(0)

    def restart(self, capacity: int) -> None:
        self.past = {
            port.name: np.zeros(
                [1, *(size if isinstance(size, int) else 0 for size in port.shape[1:])], port.dtype
            )
            for port in self.model.inputs
            if port.name.startswith("past") and port.shape
        }

    def run(self, ids: np.ndarray, start: int) -> np.ndarray:
        logits, *presents = self.model.run(feeds_for(self.names, ids, start) | self.past).values()
        self.past = dict(zip(self.past, presents, strict=True))
        return np.asarray(logits)


class Theirs:
    """ONNX Runtime, with past and present bound to one buffer where the form allows it."""

    def __init__(self, path: Path, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.session = onnxruntime.InferenceSession(path, options)
        self.names = [port.name for port in self.session.get_inputs()]
        self.binds = "position_ids" not in self.names

    def restart(self, capacity: int) -> None:
        self.binding = self.session.io_binding()
        self.past: dict[str, Any] = {}
        for port in self.session.get_inputs():
            if port.name.startswith("past"):
                shape = 1, port.shape[1], capacity * self.binds, port.shape[3]
                self.past[port.name] = np.zeros(
                    shape, np.float16 if "16" in port.type else np.float32
                )
        for name, cache in self.past.items() if self.binds else ():
            value = onnxruntime.OrtValue.ortvalue_from_numpy(cache)
            self.binding.bind_ortvalue_input(name, value)
            self.binding.bind_ortvalue_output(name.replace("past_key_values", "present"), value)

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


def milliseconds(call: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    call(*arguments)
    return (time.perf_counter() - start) * 1e3


def time_prompt(runtime: Ours | Theirs, ids: np.ndarray, repeats: int) -> float:
    times = []
    for _ in range(repeats + 1):
        runtime.restart(ids.shape[1])
        times.append(milliseconds(runtime.run, ids, 0))
    return statistics.median(times[1:])


def time_token(runtime: Ours | Theirs, ids: np.ndarray, count: int) -> float:
    past = ids.shape[1]
    runtime.restart(past + count)
    runtime.run(ids, 0)
    return statistics.median(milliseconds(runtime.run, ids[:, :1], past + i) for i in range(count))


def time_llama_cpp(arguments: argparse.Namespace, threads: int, prompt: int, past: int) -> float:
    count = 0 if prompt else 16
    flags = {
        "-m": arguments.gguf,
        "-t": threads,
        "-p": prompt,
        "-n": count,
        "-d": past,
        "-r": 3,
        "-o": "json",
    }
    command = [arguments.llama_bench, *(str(part) for pair in flags.items() for part in pair)]
    return float(json.loads(subprocess.check_output(command))[0]["avg_ns"]) / 1e6 / max(count, 1)


def speed(arguments: argparse.Namespace) -> None:
    tasks = [(0, past) for past in arguments.pasts] + [(prompt, 0) for prompt in arguments.prompts]
    titles = [f"prompt of {prompt}" if prompt else f"token after {past}" for prompt, past in tasks]
    print("| ms | threads | " + " | ".join(titles) + " |\n|---|" + "--:|" * (len(tasks) + 1))
    for threads in arguments.threads:
        rows: dict[str, list[float]] = {}
        for name in arguments.files:
            for label, kind in ("headrace", Ours), ("ONNX Runtime", Theirs):
                runtime = kind(arguments.folder / f"{name}.onnx", threads)
                rows[f"{label}, {name}"] = times = []
                for prompt, past in tasks:
                    ids = np.random.default_rng(0).integers(0, 64, (1, prompt or past))
                    times.append(
                        time_prompt(runtime, ids, 3) if prompt else time_token(runtime, ids, 24)
                    )
                del runtime
        if arguments.llama_bench:
            rows["llama.cpp"] = [time_llama_cpp(arguments, threads, *task) for task in tasks]
        for label, times in rows.items():
            print(
                f"| {label} | {threads} | " + " | ".join(f"{t:.1f}" for t in times) + " |",
                flush=True,
            )


def log_probabilities(model: onnx.ModelProto, ids: np.ndarray) -> np.ndarray:
    """At every position: the Slice that keeps only the last is taken out."""
    (last,) = (node for node in model.graph.node if node.op_type == "Slice")
    last.CopyFrom(onnx.helper.make_node("Identity", last.input[:1], last.output))
    model.graph.output[0].type.tensor_type.shape.dim[1].ClearField("dim_value")
    logits = Ours(model, 0).run(ids, 0)[0].astype(np.float64)
    logits -= logits.max(-1, keepdims=True)
    return np.asarray(logits - np.log(np.exp(logits).sum(-1, keepdims=True)))


def divergence(folder: Path, tokens: Path, files: list[Path]) -> None:
    ids = np.load(tokens).reshape(1, -1)
    exact = log_probabilities(onnx.load(folder / "f32.onnx"), ids)
    count = sum(array.size for array in read_model(folder)[1].values())
    for path in files:
        found = log_probabilities(onnx.load(path), ids)
        nats = (np.exp(exact) * (exact - found)).sum(-1).mean()
        print(f"{path}: KL {nats:.4f}, {8 * path.stat().st_size / count:.2f} bits a weight")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("command", choices=["prepare", "speed", "divergence"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("paths", type=Path, nargs="*")
    parser.add_argument("--files", nargs="+", choices=FILES, default=list(FILES))
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--pasts", type=int, nargs="*", default=[16, 2048])
    parser.add_argument("--prompts", type=int, nargs="*", default=[128, 512])
    parser.add_argument("--llama-bench", help="llama.cpp's program, compiled for this CPU")
    parser.add_argument("--gguf", help="the same model in Q4_0")
    arguments = parser.parse_args()
    if arguments.command == "prepare":
        prepare(arguments.folder, arguments.files)
    elif arguments.command == "speed":
        speed(arguments)
    else:
        divergence(arguments.folder, arguments.paths[0], arguments.paths[1:])


if __name__ == "__main__":
    main()
