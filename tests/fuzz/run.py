"""Runs fuzz targets side by side, restarting each after a crash, and sums up what they found."""

import argparse
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CORPUS = Path(__file__).with_name("corpus")
# With this many counters, the entropic schedule would take nine tenths of the time.
FLAGS = ["-entropic=0", "-timeout=60", "-max_len=12000", "-reload=0"]
ENVIRONMENT = {
    "ASAN_OPTIONS": "allocator_may_return_null=1:quarantine_size_mb=16:malloc_context_size=8",
    "UBSAN_OPTIONS": "print_stacktrace=1",
    "HEADRACE_MAX_ISA": "avx2",
    "OMP_NUM_THREADS": "1",
}


def fuzz(target, arguments):
    """Returns how many inputs were tried. The log and the findings stay in the work folder."""
    folders = [arguments.work / "corpus" / target, *CORPUS.glob(target)]
    prefix = f"{arguments.work / 'findings' / target}-"
    log = arguments.work / f"{target}.log"
    end = time.monotonic() + 60 * arguments.minutes
    with log.open("w") as output:
        while (left := int(end - time.monotonic())) > 0:
            limits = [f"-max_total_time={left}", *FLAGS]
            subprocess.run(
                [
                    arguments.fuzzer,
                    *limits,
                    "-print_final_stats=1",
                    f"-artifact_prefix={prefix}",
                    *folders,
                ],
                env=ENVIRONMENT | os.environ | {"FUZZ_TARGET": target, "FUZZ_FINDINGS": prefix},
                stderr=output,
                check=False,
            )
    return sum(map(int, re.findall(rb"number_of_executed_units: (\d+)", log.read_bytes())))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fuzzer", type=Path)
    parser.add_argument("work", type=Path, help="a folder with the seeds in corpus/TARGET")
    parser.add_argument("targets", nargs="*", help="by default, all")
    parser.add_argument("--minutes", type=float, default=10, help="for each target")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_intermixed_args()
    targets = arguments.targets or subprocess.check_output([arguments.fuzzer], text=True).split()
    findings = arguments.work / "findings"
    findings.mkdir(exist_ok=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        counts = pool.map(lambda target: fuzz(target, arguments), targets)
        for target, count in zip(targets, counts, strict=True):
            found = len(list(findings.glob(f"{target}-*")))
            print(f"{target:16} {count:12,} inputs {found:4} findings", flush=True)
    return f"findings are in {findings}" if any(findings.iterdir()) else 0


if __name__ == "__main__":
    sys.exit(main())
