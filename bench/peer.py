"""Times headrace and a framework in turn, on the framework's own files, in f32.

"speed" is its time over headrace's, as the median over rounds; "error" is the largest difference,
relative to each output's largest magnitude.
"""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import headrace
from agreement import relative_error
from arguments import integers
from compare import in_turns, make_row
from worker import Setup, Worker


def compare(
    peer: str, path: Path, shape: tuple[int, ...], threads: int, arguments: argparse.Namespace
) -> float:
    """Prints one line, and returns the speed."""
    (port,) = headrace.load(path).inputs
    feeds = {port.name: np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)}
    with closing(Worker()) as ours, closing(Worker(arguments.python)) as theirs:
        workers = {"headrace": ours, peer: theirs}
        for runtime, worker in workers.items():
            worker.call("open", Setup(runtime, str(path), threads, feeds, {}))
        in_turns(workers, [("turn",)] * 2)
        row = make_row("run, ms", in_turns(workers, [("turn",)] * arguments.rounds), 1e3)
        error = relative_error(ours.call("outputs"), theirs.call("outputs"))
    times = "".join(f"{row['values'][runtime]:13.3f}" for runtime in workers)
    print(f"{path.name:30}{threads:7}{times}{row['ratio']:7.2f}{error:9.0e}", flush=True)
    return float(row["ratio"])


def parse_model(text: str) -> tuple[Path, tuple[int, ...]]:
    path, _, shape = text.rpartition("=")
    return Path(path), integers(shape)


def main(peer: str, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """`shapes` has the input of each default model, by its path in the peer's folder of models."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "models",
        nargs="*",
        type=parse_model,
        metavar="MODEL=1x3x224x224",
        help="default: those in HEADRACE_MODELS",
    )
    add(
        f"--{peer}-python",
        dest="python",
        default=sys.executable,
        help=f"an interpreter that has {peer}",
    )
    add("-t", "--threads", type=integers, default=(1, 2), help="counts (default: 1,2)")
    add("-r", "--rounds", type=int, default=15)
    arguments = parser.parse_args()
    root = Path(os.environ.get("HEADRACE_MODELS", "../shared/models")) / peer
    models = arguments.models or [(root / name, shape) for name, shape in shapes.items()]
    if missing := [str(path) for path, _ in models if not path.exists()]:
        parser.error(f"no such model: {', '.join(missing)}")
    print(
        f"{'model':30}{'threads':>7}{'headrace, ms':>13}{peer + ', ms':>13}{'speed':>7}{'error':>9}"
    )
    for threads in arguments.threads:
        speeds = [compare(peer, path, shape, threads, arguments) for path, shape in models]
        print(f"{threads} thread(s): geometric mean {geometric_mean(speeds):.2f}")
