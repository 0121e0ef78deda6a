"""Times headrace and Paddle Inference in turn, on Paddle's own files, in f32.

Paddle has oneDNN and its graph passes on. "speed" is its time over headrace's, as the median over
rounds; "error" is the largest difference, relative to each output's largest magnitude.
"""

from __future__ import annotations

import argparse
import os
import sys
from contextlib import closing
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import headrace
from agreement import relative_error
from compare import in_turns, make_row
from worker import Setup, Worker

SHAPES = {
    "fluid_facemask_ssd": (1, 3, 260, 260),
    "ppocr_v2_cls": (1, 3, 48, 192),
    "ppocr_v2_rec_en": (1, 3, 32, 320),
    "ppocr_v3_det": (1, 3, 640, 640),
}


def compare(
    folder: Path, shape: tuple[int, ...], threads: int, arguments: argparse.Namespace
) -> float:
    """Prints one line, and returns the speed."""
    (port,) = headrace.load(folder).inputs
    feeds = {port.name: np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)}
    with closing(Worker()) as ours, closing(Worker(arguments.paddle_python)) as theirs:
        workers = {"headrace": ours, "paddle": theirs}
        for runtime, worker in workers.items():
            worker.call("open", Setup(runtime, str(folder), threads, feeds, {}))
        in_turns(workers, [("turn",)] * 2)
        row = make_row("run, ms", in_turns(workers, [("turn",)] * arguments.rounds), 1e3)
        error = relative_error(ours.call("outputs"), theirs.call("outputs"))
    times = "".join(f"{row['values'][runtime]:13.3f}" for runtime in workers)
    print(f"{folder.name:22}{threads:7}{times}{row['ratio']:7.2f}{error:9.0e}", flush=True)
    return float(row["ratio"])


def parse_model(text: str) -> tuple[Path, tuple[int, ...]]:
    folder, _, shape = text.rpartition("=")
    return Path(folder), tuple(map(int, shape.split("x")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "models",
        nargs="*",
        type=parse_model,
        metavar="FOLDER=1x3x224x224",
        help="default: those in HEADRACE_MODELS",
    )
    add("--paddle-python", default=sys.executable, help="an interpreter that has paddlepaddle")
    add("-t", "--threads", type=int, nargs="+", default=[1, 2])
    add("-r", "--rounds", type=int, default=15)
    arguments = parser.parse_args()
    root = Path(os.environ.get("HEADRACE_MODELS", "../shared/models")) / "paddle"
    models = arguments.models or [(root / name, shape) for name, shape in SHAPES.items()]
    if missing := [str(folder) for folder, _ in models if not folder.is_dir()]:
        parser.error(f"no such folder: {', '.join(missing)}")
    print(
        f"{'model':22}{'threads':>7}{'headrace, ms':>13}{'Paddle, ms':>13}{'speed':>7}{'error':>9}"
    )
    for threads in arguments.threads:
        speeds = [compare(folder, shape, threads, arguments) for folder, shape in models]
        print(f"{threads} thread(s): geometric mean {geometric_mean(speeds):.2f}")


if __name__ == "__main__":
    main()
