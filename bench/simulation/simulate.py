"""A simulation of many cores on one.

It plans for N threads, times every task alone, and adds up the critical path: serial parts, the
longest task of each loop (balanced loops are list-scheduled), and a fixed cost for each barrier.
Efficiency is the time of the plan for one thread over N times that. Memory bandwidth, data that
moves between cores and lower clock rates are left out, so real cores will do worse.
"""

from __future__ import annotations

import ctypes
import os
from collections import Counter, defaultdict
from enum import IntEnum
from pathlib import Path
from typing import Any

from arguments import headrace_options, integers
from cases import Case, argument_parser, chosen_cases
from steps import describe_step

# It has the library's soname, so the package takes it for that.
SIMULATOR = ctypes.CDLL(str(Path(os.environ["HEADRACE_BUILD"], "bench", "libsimulator.so")))

import headrace  # noqa: E402

MODELS = ["resnet50", "bert_base", "mobilenet_v2", "ppocr_det"]


class Reading(IntEnum):
    """What the simulator's clock tells, as in clock.c."""

    CRITICAL_PATH = 0
    WORK = 1
    SERIAL = 2
    LOOPS = 3
    THREADS = 4


class Simulation:
    """One model, planned for some threads."""

    def __init__(self, case: Case, threads: int, barrier: float, options: dict[str, Any]) -> None:
        self.feeds, self.threads, self.barrier = case.samples[0], threads, barrier
        self.model = headrace.load(case.path, threads=threads, profile=True, **options)
        self.steps = self._run()
        self.least: dict[Reading, list[float]] = {}

    def _run(self) -> list[dict[str, Any]]:
        steps = self.model.plan(self.feeds)["steps"]
        return [step for step in steps if step.get("calls") and not step["depth"]]

    def measure(self, reading: Reading) -> None:
        """Keeps the least of each step's readings, as interruptions only add."""
        SIMULATOR.simulation_configure(reading, ctypes.c_double(self.barrier))
        before, self.steps = self.steps, self._run()
        new = [a["seconds"] - b["seconds"] for a, b in zip(self.steps, before, strict=True)]
        self.least[reading] = list(map(min, self.least.get(reading, new), new))

    def total(self, reading: Reading) -> float:
        return sum(self.least[reading])


def print_steps(simulation: Simulation, limit: int) -> None:
    """Those that lose most against an even split of their work. Equal steps share a line."""
    sums: dict[str, dict[Reading, float]] = defaultdict(lambda: dict.fromkeys(Reading, 0.0))
    members = Counter(map(describe_step, simulation.steps))
    for reading, values in simulation.least.items():
        for step, value in zip(simulation.steps, values, strict=True):
            sums[describe_step(step)][reading] += value

    def lost(name: str) -> float:
        return sums[name][Reading.CRITICAL_PATH] - sums[name][Reading.WORK] / simulation.threads

    print("   lost us  path us  work us serial us  loops threads steps  step")
    for name in sorted(sums, key=lost, reverse=True)[:limit]:
        path, work, serial, loops, threads = (sums[name][reading] for reading in Reading)
        times = " ".join(f"{1e6 * value:8.0f}" for value in (lost(name), path, work, serial))
        counts = f"{loops:7.0f} {threads / loops if loops else 1:7.1f} {members[name]:5}"
        print(f"  {times} {counts}  {name}")


def main() -> None:
    parser = argument_parser(__doc__, "table")
    parser.set_defaults(models=[MODELS])
    add = parser.add_argument
    add("-t", "--threads", type=integers, default=(16, 64), help="counts (default: 16,64)")
    add("-r", "--rounds", type=int, default=5, help="runs of which the least counts (default: 5)")
    add("--barrier", type=float, default=2, metavar="US", help="the cost of one (default: 2)")
    add("--steps", type=int, default=12, help="how many of the worst to list (default: 12)")
    arguments = parser.parse_args()
    barrier, options = arguments.barrier * 1e-6, headrace_options(arguments)

    print(f"A simulation on one core, with {arguments.barrier:g} us for each barrier.\n")
    for case in chosen_cases(arguments):
        alone = Simulation(case, 1, barrier, options)
        for threads in arguments.threads:
            shared = Simulation(case, threads, barrier, options)
            for _ in range(arguments.rounds):
                alone.measure(Reading.CRITICAL_PATH)
                shared.measure(Reading.CRITICAL_PATH)
            for reading in [Reading.WORK, Reading.SERIAL] * 2 + [Reading.LOOPS, Reading.THREADS]:
                shared.measure(reading)
            one, path = alone.total(Reading.CRITICAL_PATH), shared.total(Reading.CRITICAL_PATH)
            print(
                f"{case.name}, {threads} threads: simulated efficiency {one / threads / path:.0%};"
                f" path {1e3 * path:.2f} ms, one thread {1e3 * one:.2f} ms,"
                f" work {1e3 * shared.total(Reading.WORK):.2f} ms,"
                f" serial {1e3 * shared.total(Reading.SERIAL):.2f} ms,"
                f" {shared.total(Reading.LOOPS):.0f} barriers"
            )
            if arguments.steps:
                print_steps(shared, arguments.steps)
                print(flush=True)


if __name__ == "__main__":
    main()
