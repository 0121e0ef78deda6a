"""Runs packages that are built on ONNX Runtime: alone, patched, and with the execution provider.

Each way has a process of its own, forked once the package is imported. The time is from there to
the end, with headrace's import and the models' loading. Fails if the answers differ.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from package_programs import PROGRAMS, Work

from arguments import add_names

# Where ONNX Runtime's own rounding exceeds the tolerance, how it is run to judge. spectra.py
# explains the first. Magika takes a variance as E[x^2] - E[x]^2.
JUDGES = {"kokoro-onnx": "our spectrum", "magika": "precise sums"}
COLUMNS = {
    "patch": "patch, start to finish",
    "plugin": "plugin, start to finish",
    "plugin_runs": "plugin's runs / ONNX Runtime's",
    "plugin_own": "plugin's runs / patch's",
    "patch_memory": "peak memory, patch",
    "plugin_memory": "peak memory, plugin",
}

_work: Work  # inherited by the forked processes


@dataclass
class Outcome:
    seconds: float = 0
    run_seconds: float = 0
    peak_bytes: int = 0
    steps_run: int = 0
    answers: list[Any] = field(default_factory=list)


def in_child(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def watch_sessions(way: str, threads: int, outcome: Outcome) -> None:
    """Gives each session the thread count, unless it has chosen one, and times its runs."""
    import onnxruntime

    construct = onnxruntime.InferenceSession.__init__

    def open_session(
        self: Any, path_or_bytes: Any, sess_options: Any = None, providers: Any = None, **rest: Any
    ) -> None:
        options = sess_options or onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.intra_op_num_threads or threads
        if way == "unoptimised":
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        if way == "plugin":
            ours = {"threads": options.intra_op_num_threads}
            providers = [("HeadraceExecutionProvider", ours), "CPUExecutionProvider"]
            rest = {"enable_fallback": 0}
        if way == "precise sums" and not isinstance(path_or_bytes, bytes):
            from agreement import with_precise_sums

            path_or_bytes = with_precise_sums(path_or_bytes)
        construct(self, path_or_bytes, options, providers, **rest)
        if way == "our spectrum" and not isinstance(path_or_bytes, bytes):
            from spectra import run_on_our_spectrum

            self.run = lambda _, feeds: run_on_our_spectrum(path_or_bytes, feeds)
            return
        run = self.run

        def timed_run(*arguments: Any, **keywords: Any) -> Any:
            start = time.perf_counter()
            outputs = run(*arguments, **keywords)
            outcome.run_seconds += time.perf_counter() - start
            return outputs

        self.run = timed_run

    onnxruntime.InferenceSession.__init__ = open_session


def measure(way: str, threads: int) -> Outcome:
    import onnxruntime

    outcome, start = Outcome(), time.perf_counter()
    if way in ("patch", "plugin"):
        import headrace

        if way == "patch":
            headrace.patch_onnxruntime()
        else:
            onnxruntime.register_execution_provider_library(
                "headrace", headrace.ep.get_library_path()
            )
    watch_sessions(way, threads, outcome)
    outcome.answers = _work()
    outcome.seconds = time.perf_counter() - start
    outcome.peak_bytes = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if way in ("patch", "plugin"):
        outcome.steps_run = headrace.counters()["steps_run"]
    return outcome


def compare(name: str, arguments: argparse.Namespace) -> dict[str, Any]:
    global _work
    _work = PROGRAMS[name](arguments.data, arguments.short)
    # This imports onnxruntime, which must follow conda's PyTorch: that needs a newer libstdc++.
    from agreement import TOLERANCE, relative_error

    ways = ["alone", "patch", *([] if arguments.patch_only else ["plugin"])]
    turns = [
        [in_child(measure, way, arguments.threads) for way in ways] for _ in range(arguments.rounds)
    ]
    alone, *ours = (min(way, key=lambda o: o.seconds) for way in zip(*turns, strict=True))
    judge = in_child(measure, JUDGES[name], arguments.threads) if name in JUDGES else alone
    error = max(relative_error(each.answers, judge.answers) for each in ours)
    bound = TOLERANCE
    if JUDGES.get(name) == "precise sums":  # headrace must be no further off than ONNX Runtime
        bound = max(bound, relative_error(alone.answers, judge.answers))
    elif error > bound:
        unoptimised = in_child(measure, "unoptimised", arguments.threads)
        noise = relative_error(unoptimised.answers, alone.answers)
        bound = max(bound, 5 * noise) if noise < 1 else bound
    patch = ours[0]
    row = {
        "name": name,
        "seconds": alone.seconds,
        "patch": alone.seconds / patch.seconds,
        "patch_memory": patch.peak_bytes / alone.peak_bytes,
        "error": error,
        "bound": bound,
        "used": all(each.steps_run > 0 for each in ours),
    }
    for plugin in ours[1:]:
        row |= {
            "plugin": alone.seconds / plugin.seconds,
            "plugin_runs": alone.run_seconds / plugin.run_seconds,
            "plugin_own": patch.run_seconds / plugin.run_seconds,
            "plugin_memory": plugin.peak_bytes / alone.peak_bytes,
        }
    return row


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help="the folder that prepare_packages.py has filled")
    add_names(parser, PROGRAMS)
    add("-t", "--threads", type=int, default=1, help="of sessions that leave it open (default: 1)")
    add("-r", "--rounds", type=int, default=1, help="turns of each way, of which the best counts")
    add("--patch-only", action="store_true", help="leave the provider out, to finish sooner")
    add("--short", action="store_true", help="small inputs, to check the answers")
    add("--json", type=Path, metavar="FILE", help="also write the results there")
    arguments = parser.parse_intermixed_args()
    os.environ |= {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")

    columns = [key for key in COLUMNS if key.startswith("patch") or not arguments.patch_only]
    print_row("package", "ONNX Runtime, s", *(COLUMNS[key] for key in columns), "error (bound)")
    print_row("---", *["--:"] * (len(columns) + 2))
    rows = []
    for name in arguments.models:
        rows.append(row := in_child(compare, name, arguments))
        verdict = "" if row["error"] <= row["bound"] else " DIFFERS"
        verdict += "" if row["used"] else " (headrace was not used)"
        verdict += f" (judged with {JUDGES[name]})" if name in JUDGES else ""
        ratios = (f"{row[column]:.2f}" for column in columns)
        error = f"{row['error']:.0e} ({row['bound']:.0e}){verdict}"
        print_row(name, f"{row['seconds']:.2f}", *ratios, error)
    means = (statistics.geometric_mean(row[column] for row in rows) for column in columns)
    print_row("geometric mean", "", *(f"{mean:.2f}" for mean in means), "")
    if arguments.json:
        arguments.json.write_text(json.dumps(rows, indent=1))
    return int(any(row["error"] > row["bound"] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
