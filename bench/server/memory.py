"""Resident memory and mappings over runs at random shapes, against the largest shape alone."""

from __future__ import annotations

import argparse
import multiprocessing
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import headrace
from catalog import CACHE, MODELS

Shape = tuple[int, ...]
Usage = tuple[float, int]


def picture(shape: Shape) -> dict[str, Any]:
    return {"x": np.full(shape, 0.5, np.float32)}


def sentence(shape: Shape) -> dict[str, Any]:
    ones = np.ones(shape, np.int64)
    return {"input_ids": 1000 * ones, "attention_mask": ones, "token_type_ids": 0 * ones}


# Each model's file, its inputs for a shape, and the sizes that each axis may have.
CASES: dict[str, tuple[Path, Callable[[Shape], dict[str, Any]], list[range]]] = {
    "ppocr_det": (
        MODELS / "onnx/ppocr_det/model.onnx",
        picture,
        [range(1, 2), range(3, 4), range(32, 385, 32), range(32, 385, 32)],
    ),
    "ppocr_rec": (
        MODELS / "onnx/ppocr_rec/model.onnx",
        picture,
        [range(1, 2), range(3, 4), range(32, 33), range(16, 401)],
    ),
    "minilm": (CACHE / "minilm/model.onnx", sentence, [range(1, 3), range(2, 41)]),
}


def usage() -> Usage:
    """Resident megabytes, and the number of mappings."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmRSS"].split()[0]) / 1024, Path("/proc/self/maps").read_text().count("\n")


def measure(name: str, runs: int, options: dict[str, Any]) -> list[Usage]:
    """The usage after each fifth of the runs and after a trim; with none, at the largest shape."""
    path, feeds, axes = CASES[name]
    model, choose = headrace.load(path, **options), random.Random(0).choice
    if not runs:
        for _ in range(3):
            model.run(feeds(tuple(axis[-1] for axis in axes)))
        return [usage()]
    samples = []
    for _ in range(5):
        for _ in range(runs // 5):
            model.run(feeds(tuple(choose(axis) for axis in axes)))
        samples.append(usage())
    model.trim()
    return [*samples, usage()]


def in_new_process(name: str, runs: int, options: dict[str, Any]) -> list[Usage]:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(measure, (name, runs, options))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--runs", type=int, default=10000)
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--kernels", default="all")
    arguments = parser.parse_args()
    options = {"threads": arguments.threads, "kernels": arguments.kernels}
    print("| model | largest alone, MB | after each fifth, MB | ratio | mappings | trimmed, MB |")
    print("|---|---|---|---|---|---|")
    for name in arguments.names:
        [(alone, _)] = in_new_process(name, 0, options)
        *samples, (trimmed, _) = in_new_process(name, arguments.runs, options)
        resident = ", ".join(f"{megabytes:.0f}" for megabytes, _ in samples)
        mappings = ", ".join(str(count) for _, count in samples)
        ratio = samples[-1][0] / alone
        print(
            f"| {name} | {alone:.0f} | {resident} | {ratio:.2f} | {mappings} | {trimmed:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
