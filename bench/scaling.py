"""Shows how time and working memory grow with the batch, the picture and the length.

Each figure is per unit of work, over that of the first shape: 1 is linear growth.
"""

from __future__ import annotations

import argparse
import math
from contextlib import ExitStack, closing
from statistics import median

import headrace
from arguments import headrace_options
from cases import Case, argument_parser, chosen_cases
from compare import in_turns
from shapes import resized
from signals import Feeds
from worker import Setup, Worker

FACTORS = (1, 4, 10)
LONGEST_TEXT = 512  # BERT has no more positions


def series(case: Case, ports: list[headrace.Port]) -> dict[str, list[Feeds | None]]:
    sample = case.samples[0]
    shape = sample[ports[0].name].shape
    if len(shape) == 4:  # Detectors halve a picture five times.
        sizes = [tuple(round(n * math.sqrt(f) / 32) * 32 for n in shape[2:]) for f in FACTORS]
    else:
        sizes = [(LONGEST_TEXT * f // FACTORS[-1],) for f in FACTORS]
    return {
        "batch": [resized(sample, ports, f) for f in FACTORS],
        "size": [resized(sample, ports, 1, size) for size in sizes],
    }


def report(title: str, setups: list[Setup], rounds: int) -> None:
    with ExitStack() as stack:
        workers = {str(i): stack.enter_context(closing(Worker())) for i in range(len(setups))}
        for worker, setup in zip(workers.values(), setups, strict=True):
            worker.call("open", setup)
        times = list(in_turns(workers, [("turn",)] * rounds).values())
    model = headrace.load(setups[0].path, setups[0].threads, **setups[0].options)
    arenas = [model.plan(setup.feeds)["arena_bytes"] for setup in setups]
    inputs = [setup.feeds[model.inputs[0].name] for setup in setups]
    for array, seconds, arena in zip(inputs, times, arenas, strict=True):
        work = array.size / inputs[0].size
        time = median(ours / first for ours, first in zip(seconds, times[0], strict=True)) / work
        shape = "x".join(map(str, array.shape))
        print(f"{title:24}{shape:>16}{work:7.1f}{time:7.2f}{arena / arenas[0] / work:8.2f}")


def parse_arguments() -> argparse.Namespace:
    parser = argument_parser(__doc__, "table")
    parser.add_argument("-t", "--threads", type=int, default=2)
    parser.add_argument("-r", "--rounds", type=int, default=7)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    options = headrace_options(arguments)
    print(f"{'model':24}{'input':>16}   work   time  memory")
    for case in chosen_cases(arguments):
        for name, samples in series(case, headrace.load(case.path, 1).inputs).items():
            setups = [
                Setup("headrace", str(case.path), arguments.threads, feeds, options)
                for feeds in samples
                if feeds
            ]
            if len(setups) == len(samples):
                report(f"{case.name}, {name}", setups, arguments.rounds)


if __name__ == "__main__":
    main()
