"""Runs clang-tidy on every file that a build folder compiles: tidy.py BUILD JOBS."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

GCC_ONLY = re.compile(r" -(mstringop-strategy=\w+|fsched-pressure)")


def one_command_per_file(build: str) -> dict[str, dict[str, str]]:
    """A microkernel is compiled for each instruction set, and AVX2 stands for them all."""
    entries = json.loads(Path(build, "compile_commands.json").read_text())
    entries.sort(key=lambda entry: "-DHR_ISA=avx2 " in entry["command"])
    for entry in entries:
        entry["command"] = GCC_ONLY.sub("", entry["command"])
    return {entry["file"]: entry for entry in entries}


def passes(database: str, file: str) -> bool:
    command = ["clang-tidy", "--quiet", "-p", database, file]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        print(result.stdout or result.stderr, end="", flush=True)
    return result.returncode == 0


def main(build: str, jobs: str) -> int:
    commands = one_command_per_file(build)
    # The longest go first, so that no core is left waiting for one of them at the end.
    files = sorted(commands, key=os.path.getsize, reverse=True)
    with tempfile.TemporaryDirectory() as database, ThreadPoolExecutor(int(jobs)) as pool:
        Path(database, "compile_commands.json").write_text(json.dumps(list(commands.values())))
        failures = list(pool.map(lambda file: passes(database, file), files)).count(False)
    print(f"clang-tidy: {failures} of {len(files)} files have findings")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
