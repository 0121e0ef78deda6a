"""Times single operators against ONNX Runtime, and lists them from the largest loss up.

"speed" is ONNX Runtime's time over headrace's, as the median over rounds in which each has one
turn. Both are given row-major inputs and return row-major outputs, so a reorder that a whole model
would share among its layers counts in full here.
"""

from __future__ import annotations

import argparse
import json
import re
import sys
import tempfile
from contextlib import closing
from statistics import geometric_mean

import onnx

from agreement import TOLERANCE, relative_error
from arguments import add_options, add_timing, headrace_options
from compare import Row, describe_machine, in_turns, make_row, print_machine
from single_operators import layer_cases, tensor_cases
from single_operators.nodes import Node
from worker import Setup, Worker, WorkerError

TURN_SECONDS = 0.002
SHORTEST_MICROSECONDS = 50
"""Of a case that is counted. Below it, the call from Python weighs as much as the operator."""
LOSS = 0.9


def measure(
    node: Node, threads: int, workers: dict[str, Worker], arguments: argparse.Namespace
) -> Row | None:
    """None if ONNX Runtime cannot run the node."""
    model, feeds = node.build()
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        onnx.save(model, file.name)
        setup = Setup("headrace", file.name, threads, feeds, headrace_options(arguments))
        try:
            workers["onnxruntime"].call("open", setup._replace(runtime="onnxruntime"))
        except WorkerError as error:
            print(f"skipped {node}: {error}", file=sys.stderr)
            return None
        workers["headrace"].call("open", setup)
        kernels = workers["headrace"].call("kernels")
    row = make_row(str(node), in_turns(workers, [("turn", TURN_SECONDS)] * arguments.rounds), 1e6)
    row["error"] = relative_error(*(worker.call("outputs") for worker in workers.values()))
    return row | {"threads": threads, "kernels": kernels}


def print_results(rows: list[Row], limit: int) -> None:
    print(f"{'speed':>6}{'headrace, us':>13}{'ORT, us':>10}  case")
    rows = sorted(rows, key=lambda row: row["ratio"])
    for row in rows[:limit]:
        ours, theirs = row["values"].values()
        print(f"{row['ratio']:6.2f}{ours:13.0f}{theirs:10.0f}  {row['measure']}  {row['kernels']}")
    for row in rows:
        if row["error"] > TOLERANCE:
            print(f"differs by {row['error']:.0e}: {row['measure']}")
    long = [row["ratio"] for row in rows if row["values"]["headrace"] > SHORTEST_MICROSECONDS]
    losses = sum(ratio < LOSS for ratio in long)
    print(
        f"{len(rows)} cases, geometric mean {geometric_mean(row['ratio'] for row in rows):.2f};",
        f"of {len(long)} that take over {SHORTEST_MICROSECONDS} us, {losses} are below {LOSS}\n",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the cases")
    parser.add_argument("-n", "--lines", type=int, default=40, help="how many cases to list")
    add_timing(parser, threads=(1,), rounds=5, profiles=False)
    add_options(parser, "kernels=onednn")
    arguments = parser.parse_args()
    machine = describe_machine(["onnxruntime"])
    print_machine(machine)
    families = (*layer_cases.FAMILIES, *tensor_cases.FAMILIES)
    nodes = [n for family in families for n in family() if re.search(arguments.pattern, str(n))]
    if not nodes:
        parser.error(f"no case matches {arguments.pattern!r}")
    results = []
    with closing(Worker()) as ours, closing(Worker()) as theirs:
        workers = {"headrace": ours, "onnxruntime": theirs}
        for threads in arguments.threads:
            rows = [row for node in nodes if (row := measure(node, threads, workers, arguments))]
            print(f"{threads} thread(s), {len(nodes) - len(rows)} cases skipped")
            print_results(rows, arguments.lines)
            results += rows
    if arguments.json:
        arguments.json.write_text(json.dumps({"machine": machine, "rows": results}, indent=1))


if __name__ == "__main__":
    main()
