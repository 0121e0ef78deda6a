"""What waiting threads cost on two cores: CPU time between calls, and beside a busy process."""

from __future__ import annotations

import argparse
import itertools
import multiprocessing
import os
import time
from collections.abc import Callable

import numpy as np

import headrace
from catalog import MODELS

SHAPES = {"ppocr_cls": (1, 3, 48, 192), "ppocr_det": (1, 3, 320, 320)}


def mean_seconds(call: Callable[[], object], duration: float) -> float:
    """The mean, because stalls are rare and long."""
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < duration:
        call()
        count += 1
    return elapsed / count


def cores_at_ten_a_second(call: Callable[[], object], duration: float) -> float:
    start, used = time.perf_counter(), time.process_time()
    for index in range(1, round(10 * duration) + 1):
        call()
        time.sleep(max(0.0, start + index / 10 - time.perf_counter()))
    return (time.process_time() - used) / (time.perf_counter() - start)


def keep_busy(core: int) -> None:
    os.sched_setaffinity(0, {core})
    while True:
        pass


def measure(name: str, kernels: str, wait: str, duration: float) -> str:
    path, x = MODELS / "onnx" / name / "model.onnx", np.full(SHAPES[name], 0.5, np.float32)
    serial = headrace.load(path, threads=1, kernels=kernels)
    model = headrace.load(path, threads=2, kernels=kernels, wait=wait)
    serial.run(x)
    work = cores_at_ten_a_second(lambda: serial.run(x), duration)
    model.run(x)
    alone = mean_seconds(lambda: model.run(x), duration)
    cores = cores_at_ten_a_second(lambda: model.run(x), duration)
    core = max(os.sched_getaffinity(0))
    neighbour = multiprocessing.get_context("spawn").Process(target=keep_busy, args=(core,))
    neighbour.start()
    time.sleep(1)
    beside = mean_seconds(lambda: model.run(x), duration)
    neighbour.kill()
    return f"{1000 * alone:.2f} | {cores:.3f} | {cores - work:.3f} | {beside / alone:.2f}"


def report(name: str, kernels: str, wait: str, duration: float) -> None:
    print(f"| {name} | {kernels} | {wait} | {measure(name, kernels, wait, duration)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="of each measurement")
    duration = parser.parse_args().seconds
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's own workers spin too.
    print("| model | kernels | wait | ms a run | cores at 10 a second ", end="")
    print("| beyond one thread's | slower beside a busy core |\n" + "|---" * 7 + "|", flush=True)
    for case in itertools.product(SHAPES, ("all", "onednn"), ("spin", "sleep")):
        process = multiprocessing.get_context("spawn").Process(
            target=report, args=(*case, duration)
        )
        process.start()
        process.join()


if __name__ == "__main__":
    main()
