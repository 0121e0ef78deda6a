"""Times a training step of headrace and of PyTorch in turn, in f32, on the same weights and batch.

For LoRA, headrace has the frozen weights in 4 bits.

PyTorch runs in two variants, with its fused optimiser. Each ratio is against the better variant:
"speed" is its time over headrace's, as the median over rounds, and "memory" is headrace's peak over
its peak, both without the import. TORCH_PYTHON names an interpreter that has PyTorch.
"""

from __future__ import annotations

import argparse
import itertools
import json
import math
import os
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import learner
from tasks import TASKS, Task

from arguments import add_baseline, add_names, add_timing
from catalog import CACHE
from compare import describe_machine, in_turns, make_row
from steps import print_profile
from worker import Worker

WARM_UP_ROUNDS = 2


def new_worker(for_torch: bool, build: Path | None = None) -> closing[Worker]:
    python = os.environ.get("TORCH_PYTHON", sys.executable) if for_torch else sys.executable
    return closing(Worker(python, learner.__file__, build))


def exported(task: Task) -> Path:
    path = CACHE / "training" / f"{task.name}_{task.size}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with new_worker(for_torch=True) as worker:
            folder = (
                worker.call("fetch_decoder") if task.adapted else worker.call("export", task, path)
            )
        if task.adapted:
            with new_worker(for_torch=False) as worker:
                worker.call("quantize_decoder", folder, path)
    return path


def measure(task: Task, threads: int, rounds: int, baseline: Path | None) -> dict[str, Any]:
    path = exported(task)
    with ExitStack() as stack:
        workers = {
            name: stack.enter_context(new_worker(name != "headrace"))
            for name in ("headrace", *task.variants)
        }
        loss = workers["headrace"].call("start_headrace", task, path, {"threads": threads})
        if baseline:
            workers["baseline"] = stack.enter_context(new_worker(False, baseline))
            workers["baseline"].call("start_headrace", task, path, {"threads": threads})
        for variant in task.variants:
            expected = workers[variant].call("start_torch", task, variant, threads)
            if not math.isclose(loss, expected, rel_tol=0.05 if task.adapted else 1e-3):
                sys.exit(f"{task.name}: the first loss is {loss}, and PyTorch's is {expected}")
        in_turns(workers, [("turn",)] * WARM_UP_ROUNDS)
        time = make_row("step, ms", in_turns(workers, [("turn",)] * rounds), 1e3)
        memory = make_row("peak, MiB", in_turns(workers, [("added_bytes",)]), 2**-20)
    memory["ratio"] = 1 / memory["ratio"]
    return {**task._asdict(), "threads": threads, "speed": time, "memory": memory}


def profile(task: Task, threads: int, rounds: int, limit: int) -> None:
    with new_worker(for_torch=False) as worker:
        worker.call("start_headrace", task, exported(task), {"threads": threads, "profile": True})
        seconds = sum(worker.call("turn") for _ in range(rounds))
        plan = worker.call("plan")
    print(f"{task.name}: {seconds / rounds * 1e3:.3f} ms a step, with the update; of the graph:")
    print_profile(plan, max(step.get("calls", 0) for step in plan["steps"]), limit)


def print_result(result: dict[str, Any]) -> None:
    print(f"{result['name']}, batch {result['batch']}, threads {result['threads']}")
    for title in "speed", "memory":
        row = result[title]
        figures = "".join(f"{name:>15}{value:9.1f}" for name, value in row["values"].items())
        print(f"  {row['measure']:10}{figures}{title:>10}{row['ratio']:6.2f}", flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_names(parser, TASKS)
    add_timing(parser, threads=(len(os.sched_getaffinity(0)),), rounds=9)
    add_baseline(parser)
    parser.add_argument("--batch", type=int, help="instead of each model's own")
    parser.add_argument("--size", type=int, help="of pictures or sentences, likewise")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    results = []
    for name, threads in itertools.product(arguments.models, arguments.threads):
        task = TASKS[name]
        task = task._replace(batch=arguments.batch or task.batch, size=arguments.size or task.size)
        if arguments.profile is not None:
            profile(task, threads, arguments.rounds, arguments.profile)
            continue
        results.append(measure(task, threads, arguments.rounds, arguments.baseline))
        print_result(results[-1])
    if arguments.json:
        report = {"machine": describe_machine([]), "results": results}
        arguments.json.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
