"""Times headrace and its peers in turn, in f32.

"speed" is the faster peer's time over headrace's, as the median over rounds in which each runtime
has one turn. Above 1, headrace is ahead. "peak" is the model's direct arithmetic over headrace's
time, as a share of the multiply-add rate measured between the rounds.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import platform
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib import metadata
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import headrace
from agreement import relative_error
from arguments import add_baseline, add_timing, headrace_options, integers
from cases import argument_parser, chosen_cases
from peak import measure_peak
from shapes import new_shapes, resized
from steps import print_profile
from worker import Setup, Worker, WorkerError

PEERS = ("onnxruntime", "openvino")
COLD_STARTS = 3
NEW_SHAPES = 40

Row = dict[str, Any]
"""One line of results: "values" has a figure per runtime, and "ratio" compares them."""


def runtimes_of(arguments: argparse.Namespace) -> list[str]:
    peers = getattr(arguments, "peers", PEERS)
    return ["headrace", *(["baseline"] if arguments.baseline else []), *peers]


@contextmanager
def opened(
    setup: Setup, runtimes: list[str], baseline: Path | None = None
) -> Iterator[tuple[dict[str, Worker], dict[str, float]]]:
    """A worker for each runtime that can run the model, and its time to the first result."""
    with ExitStack() as stack:
        workers, seconds = {}, {}
        for runtime in runtimes:
            build = baseline if runtime == "baseline" else None
            worker = stack.enter_context(closing(Worker(build=build)))
            try:
                own = setup._replace(runtime="headrace" if build else runtime)
                seconds[runtime] = worker.call("open", own)
                workers[runtime] = worker
            except WorkerError as error:
                if runtime == "headrace":
                    raise
                print(f"{runtime} cannot run {setup.path}: {error}", file=sys.stderr)
        yield workers, seconds


def in_turns(
    workers: dict[str, Worker],
    calls: list[tuple[Any, ...]],
    after_round: Callable[[], None] = lambda: None,
) -> dict[str, list[float]]:
    """Each worker's answer to each call. The order rotates, so that none always follows another."""
    names = list(workers)
    answers: dict[str, list[float]] = {name: [] for name in names}
    for index, call in enumerate(calls):
        first = index % len(names)
        for name in names[first:] + names[:first]:
            answers[name].append(workers[name].call(*call))
        after_round()
    return answers


def make_row(measure: str, samples: dict[str, list[float]], scale: float) -> Row:
    values = {name: median(figures) * scale for name, figures in samples.items()}
    peers = [name for name in values if name not in ("headrace", "baseline")]

    def over_ours(name: str | None) -> float | None:
        if name is None or name not in samples:
            return None
        return median(a / b for a, b in zip(samples[name], samples["headrace"], strict=True))

    ratio = over_ours(min(peers, key=values.__getitem__, default=None))
    return {
        "measure": measure,
        "values": values,
        "ratio": ratio,
        "over_baseline": over_ours("baseline"),
    }


def latency(setup: Setup, arguments: argparse.Namespace) -> Iterator[Row]:
    with opened(setup, runtimes_of(arguments), arguments.baseline) as (workers, _):
        in_turns(workers, [("turn",)])
        peaks: list[float] = []
        times = in_turns(
            workers, [("turn",)] * arguments.rounds, lambda: peaks.append(measure_peak())
        )
        row = make_row("run, ms", times, 1e3)
        row["peak"] = median(peaks) * setup.threads
        row["share"] = workers["headrace"].call("flops") / median(times["headrace"]) / row["peak"]
        if "onnxruntime" in workers:
            row["error"] = relative_error(
                *(workers[name].call("outputs") for name in ("headrace", "onnxruntime"))
            )
        yield row


def costs(setup: Setup, arguments: argparse.Namespace, ports: list[headrace.Port]) -> Iterator[Row]:
    starts: dict[str, list[float]] = {}
    for _ in range(COLD_STARTS):
        with opened(setup, runtimes_of(arguments), arguments.baseline) as (workers, seconds):
            for name, value in seconds.items():
                starts.setdefault(name, []).append(value)
            in_turns(workers, [("turn",)])
            peaks = in_turns(workers, [("peak_bytes",)])
    yield make_row("first result, ms", starts, 1e3)
    yield make_row("peak memory, MiB", peaks, 2**-20)
    if stream := new_shapes(setup.feeds, ports, NEW_SHAPES):
        with opened(
            setup._replace(fixed_shape=False), runtimes_of(arguments), arguments.baseline
        ) as (workers, _):
            times = in_turns(workers, [("time_once", feeds) for feeds in stream])
        yield make_row("new shape, ms", {name: [sum(t) / len(t)] for name, t in times.items()}, 1e3)


def describe_machine(peers: list[str]) -> dict[str, Any]:
    cpus = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    settings = {
        k: v
        for k, v in os.environ.items()
        if re.match("OMP_|GOMP_|ONEDNN_|DNNL_|HEADRACE_.*ISA", k)
    }
    return {
        "cpu": cpus[0] if cpus else platform.machine(),
        "headrace": headrace.library_info(),
        **{peer: metadata.version(peer) for peer in peers},
        "environment": settings,
    }


def print_machine(machine: dict[str, Any]) -> None:
    print(*(f"{key}: {value}" for key, value in machine.items() if value), "", sep="\n")


def print_row(row: Row, runtimes: list[str]) -> None:
    figures = "".join(f"{row['values'].get(name, math.nan):13.3f}" for name in runtimes).replace(
        "nan", "  -"
    )
    ratio = f"{row['ratio']:7.2f}" if row["ratio"] else f"{'-':>7}"
    error = f"{row['error']:9.0e}" if "error" in row else ""
    error += f"  {row['over_baseline']:.2f} of the baseline's speed" if row["over_baseline"] else ""
    share = f"{row['share']:6.0%}" if "share" in row else ""
    print(
        f"{row['model']:18}{row['threads']:>7}  {row['measure']:17}{figures}{ratio}{share}{error}",
        flush=True,
    )


def print_summary(rows: list[Row]) -> None:
    for threads in sorted({row["threads"] for row in rows}):
        speeds = {
            row["model"]: row["ratio"]
            for row in rows
            if row["threads"] == threads and row["ratio"] and row["measure"] == "run, ms"
        }
        if len(speeds) > 1:
            worst = min(speeds, key=speeds.__getitem__)
            print(
                f"{threads} thread(s): geometric mean {geometric_mean(speeds.values()):.2f};",
                f"lowest {speeds[worst]:.2f} ({worst})",
            )


def parse_arguments() -> argparse.Namespace:
    def peers(text: str) -> list[str]:
        names = [] if text == "none" else text.split(",")
        if not set(names) <= set(PEERS):
            raise argparse.ArgumentTypeError(f"expected none, or some of {','.join(PEERS)}")
        return names

    parser = argument_parser(__doc__, "table")
    add = parser.add_argument
    add_timing(parser, threads=(1, 2), rounds=15)
    add(
        "-p", "--peers", type=peers, default=list(PEERS), help=f"none, or some of {','.join(PEERS)}"
    )
    add_baseline(parser)
    add("-b", "--batch", type=int, default=1)
    add("-s", "--size", type=integers, default=(), help="the other free axes: a length, or 640x480")
    add(
        "--costs",
        action="store_true",
        help="time to first result, peak memory and never-seen shapes instead",
    )
    return parser.parse_args()


def measure(
    setup: Setup, arguments: argparse.Namespace, ports: list[headrace.Port]
) -> Iterator[Row]:
    if arguments.profile is not None:
        model = headrace.load(setup.path, setup.threads, **setup.options)
        print_profile(
            model.profile(setup.feeds, arguments.rounds), arguments.rounds, arguments.profile
        )
    elif arguments.costs:
        yield from costs(setup, arguments, ports)
    else:
        yield from latency(setup, arguments)


def main() -> int:
    arguments = parse_arguments()
    machine, runtimes = describe_machine(arguments.peers), runtimes_of(arguments)
    print_machine(machine)
    if arguments.profile is None:
        names = "".join(f"{name:>13}" for name in runtimes)
        print(f"{'model':18}threads  {'measure':17}{names}  speed  peak    error")
    rows, failures = [], 0
    for case in chosen_cases(arguments):
        try:
            ports = headrace.load(case.path, 1).inputs
            feeds = resized(case.samples[0], ports, arguments.batch, arguments.size)
            if feeds is None:
                print(f"skipped {case.name}: its inputs cannot take that shape", file=sys.stderr)
                continue
            for threads in arguments.threads:
                if arguments.profile is not None:
                    print(f"{case.name}, {threads} thread(s)")
                setup = Setup(
                    "headrace", str(case.path), threads, feeds, headrace_options(arguments)
                )
                for row in measure(setup, arguments, ports):
                    rows.append({"model": case.name, "threads": threads} | row)
                    print_row(rows[-1], runtimes)
        except (headrace.Error, WorkerError) as error:
            print(f"{case.name:18} FAILED: {error}", flush=True)
            failures += 1
    print_summary(rows)
    if arguments.json:
        arguments.json.write_text(
            json.dumps({"machine": machine, "batch": arguments.batch, "rows": rows}, indent=1)
        )
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
