"""Times headrace and its peers in turn on the same quantized files, beside headrace in f32.

"speed" is the faster peer's time over headrace's, and "f32/int8" that of headrace's f32 over the
same, as medians over rounds in which each has one turn. The errors are the root mean square of the
difference from an exact evaluation of the same file, over that of its values: ONNX Runtime without
its integer fusions, and with unsigned weights in the integer products, which cannot saturate.
"""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import headrace
from agreement import onnxruntime_session
from arguments import add_baseline, add_names, add_timing, integers
from cases import Case, cases_named
from catalog import CACHE
from compare import (
    PEERS,
    Row,
    describe_machine,
    in_turns,
    make_row,
    opened,
    print_machine,
    runtimes_of,
)
from signals import Array, Feeds
from steps import print_profile
from worker import Setup, Worker


class Subject(NamedTuple):
    model: str
    mode: str | None
    """None for a file that comes quantized."""
    f32_model: str | None = None


SUBJECTS = {
    "mobilenet_v2": Subject("mobilenet_v2", "static"),
    "resnet50": Subject("resnet50", "static"),
    "minilm_static": Subject("minilm", "static"),
    "minilm_dynamic": Subject("minilm", "dynamic"),
    "yunet_int8": Subject("yunet_int8", None, "yunet_dynamic"),
}


class File(NamedTuple):
    name: str
    path: Path
    f32_path: Path
    feeds: Feeds


def find_case(name: str) -> Case | None:
    return next(cases_named([name]), None)


def files(arguments: argparse.Namespace) -> Iterator[File]:
    """Writes those that the cache lacks."""
    for name in arguments.models:
        subject = SUBJECTS[name]
        case, original = find_case(subject.model), find_case(subject.f32_model or subject.model)
        if not case or not original:
            continue
        if not subject.mode:
            yield File(name, case.path, original.path, case.samples[0])
            continue
        for bits in arguments.bits:
            path = CACHE / "int8" / f"{name}_{bits}bit.onnx"
            if arguments.rewrite or not path.exists():
                path.parent.mkdir(exist_ok=True)
                headrace.quantize(
                    case.path, path, case.samples, mode=subject.mode, weight_bits=bits
                )
            yield File(f"{name}, {bits} bits", path, case.path, case.samples[0])


def exact_outputs(file: File) -> list[Array]:
    model = onnx.load(file.path)
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type != "MatMulInteger":
            continue
        for index in (1, 3):
            shifted = numpy_helper.to_array(stored[node.input[index]]).astype(np.int16) + 128
            node.input[index] = f"{node.output[0]}_unsigned_{index}"
            model.graph.initializer.append(
                numpy_helper.from_array(shifted.astype(np.uint8), node.input[index])
            )
    if any(node.op_type == "QLinearConv" for node in model.graph.node):
        # ONNX Runtime has no exact kernel for these, and headrace's plain ones are that.
        return list(
            headrace.load(file.path, kernels="plain", passes=False).run(file.feeds).values()
        )
    return list(
        onnxruntime_session(model.SerializeToString(), optimise=False).run(None, file.feeds)
    )


def error_of(found: list[Array], exact: list[Array]) -> float:
    """Over all outputs together, since one of them may be all zeros."""
    a, b = (np.concatenate([y.ravel() for y in outputs]) for outputs in (found, exact))
    return float(np.linalg.norm(a - b) / np.linalg.norm(b))


def measure(file: File, threads: int, arguments: argparse.Namespace, exact: list[Array]) -> Row:
    setup = Setup("headrace", str(file.path), threads, file.feeds, {})
    with (
        opened(setup, runtimes_of(arguments), arguments.baseline) as (workers, _),
        closing(Worker()) as f32,
    ):
        f32.call("open", setup._replace(path=str(file.f32_path)))
        errors = {name: error_of(each.call("outputs"), exact) for name, each in workers.items()}
        everyone = workers | {"f32": f32}
        in_turns(everyone, [("turn",)])
        times = in_turns(everyone, [("turn",)] * arguments.rounds)
    f32_times = times.pop("f32")
    row = make_row("run, ms", times, 1e3)
    row["values"]["f32"] = median(f32_times) * 1e3
    gain = median(a / b for a, b in zip(f32_times, times["headrace"], strict=True))
    return {"model": file.name, "threads": threads, "gain": gain, "errors": errors} | row


def cells(figures: dict[str, float], names: tuple[str, ...], form: str) -> str:
    return "".join(
        f"{format(figures[name], form) if name in figures else '-':>12}" for name in names
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_names(parser, SUBJECTS)
    add_timing(parser, threads=(1, 2), rounds=15)
    add_baseline(parser)
    add = parser.add_argument
    add("--bits", type=integers, default=(7, 8), help="of the weights (default: 7,8)")
    add("--rewrite", action="store_true", help="quantize again, though the cache has the files")
    return parser.parse_args()


def profile(arguments: argparse.Namespace) -> None:
    for file in files(arguments):
        for threads in arguments.threads:
            print(f"{file.name}, {threads} thread(s)")
            steps = headrace.load(file.path, threads).profile(file.feeds, arguments.rounds)
            print_profile(steps, arguments.rounds, arguments.profile)


def main() -> None:
    arguments = parse_arguments()
    if arguments.profile is not None:
        profile(arguments)
        return
    machine, runtimes, rows = describe_machine(list(PEERS)), tuple(runtimes_of(arguments)), []
    print_machine(machine)
    names = "".join(f"{name:>12}" for name in runtimes)
    print(f"{'':31}{'run, ms':^{12 * len(runtimes) + 12}}{'':17}{'error':^{12 * len(runtimes)}}")
    print(f"{'model':24}threads{names}{'f32':>12}  speed  f32/int8{names}")
    for file in files(arguments):
        exact = exact_outputs(file)
        for threads in arguments.threads:
            rows.append(row := measure(file, threads, arguments, exact))
            print(
                f"{file.name:24}{threads:7}{cells(row['values'], (*runtimes, 'f32'), '.3f')}"
                f"{row['ratio'] or 0:7.2f}{row['gain']:10.2f}"
                + cells(row["errors"], runtimes, ".1e"),
                flush=True,
            )
    if arguments.json:
        arguments.json.write_text(json.dumps({"machine": machine, "rows": rows}, indent=1))


if __name__ == "__main__":
    main()
