"""Times ONNX Runtime alone, with the execution provider, and headrace alone, in alternating rounds.

Each has a process of its own. Names with + or -cut are partly supported models, which headrace
cannot run alone. Fails if the provider changes an answer.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median
from typing import Any

import onnx
from partial_models import ML, PARTIAL_MODELS

from agreement import Judge
from arguments import add_names, integers
from cases import GROUPS, Case, cases_named
from compare import in_turns
from worker import Setup, Worker

WORKER = str(Path(__file__).with_name("plugin_worker.py"))
WHOLE_MODELS = ["resnet50", "mobilenet_v2", "minilm", "ppocr_det", "ppocr_rec", "silero_vad"]
COLUMNS = {
    "milliseconds": "ONNX Runtime, ms",
    "gain": "speed with the plugin",
    "kept": "share of headrace's speed",
    "mebibytes": "ONNX Runtime, MiB",
    "memory": "peak memory with the plugin",
}


def partial_case(name: str, folder: Path) -> Case:
    original, change = PARTIAL_MODELS[name]
    (case,) = cases_named([original])
    model = onnx.load(case.path)
    model.opset_import.append(onnx.helper.make_opsetid(ML, 3))
    feeds = change(model.graph, case.samples[0])
    onnx.save(model, folder / "model.onnx")
    return Case(name, folder / "model.onnx", [feeds])


def measure(case: Case, threads: int, rounds: int, judge: Judge) -> dict[str, Any]:
    runtimes = ["onnxruntime", "plugin", *([] if case.name in PARTIAL_MODELS else ["headrace"])]
    feeds = case.samples[0]
    with ExitStack() as stack:
        workers = {name: stack.enter_context(closing(Worker(script=WORKER))) for name in runtimes}
        for name, worker in workers.items():
            worker.call("open", Setup(name, str(case.path), threads, feeds, {}))
        times = in_turns(workers, [("turn",)] * rounds)
        peaks = {name: worker.call("peak_bytes") for name, worker in workers.items()}
        outputs = workers["plugin"].call("outputs")

    def over_plugin(name: str) -> float:
        return median(a / b for a, b in zip(times[name], times["plugin"], strict=True))

    errors = judge.compare(feeds, dict(zip(judge.run(feeds), outputs, strict=True)))
    return {
        "name": case.name,
        "threads": threads,
        "milliseconds": 1e3 * median(times["onnxruntime"]),
        "gain": over_plugin("onnxruntime"),
        "kept": over_plugin("headrace") if "headrace" in times else None,
        "mebibytes": peaks["onnxruntime"] / 2**20,
        "memory": peaks["plugin"] / peaks["onnxruntime"],
        "agrees": all(error <= bound for error, bound in errors.values()),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add_names(parser, [*GROUPS["all"], *PARTIAL_MODELS], [*WHOLE_MODELS, *PARTIAL_MODELS])
    add("-t", "--threads", type=integers, default=(1,), help="counts (default: 1)")
    add("-r", "--rounds", type=int, default=9, help="turns of each runtime")
    add("--json", type=Path, metavar="FILE", help="also write the results there")
    arguments = parser.parse_args()

    print("| model | threads |", " | ".join(COLUMNS.values()), "|")
    print("|---|" + "--:|" * (len(COLUMNS) + 1))
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.models:
            is_partial = name in PARTIAL_MODELS
            for case in [partial_case(name, Path(folder))] if is_partial else cases_named([name]):
                judge = Judge(case.path)
                for threads in arguments.threads:
                    rows.append(row := measure(case, threads, arguments.rounds, judge))
                    cells = ("" if row[key] is None else f"{row[key]:.2f}" for key in COLUMNS)
                    title = name if row["agrees"] else f"{name} DIFFERS"
                    print(f"| {title} | {threads} |", " | ".join(cells), "|", flush=True)
    if arguments.json:
        arguments.json.write_text(json.dumps(rows, indent=1))
    return int(not all(row["agrees"] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
