"""Runs clang-tidy on every file that a build folder compiles: tidy.py BUILD JOBS."""

from __future__ import annotations

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def main(build: str, jobs: str) -> int:
    def passes(file: str) -> bool:
        command = ["clang-tidy", "--quiet", "-p", build, file]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode:
            print(result.stdout or result.stderr, end="", flush=True)
        return result.returncode == 0

    files = {
        entry["file"] for entry in json.loads(Path(build, "compile_commands.json").read_text())
    }
    with ThreadPoolExecutor(int(jobs)) as pool:
        failures = list(pool.map(passes, sorted(files))).count(False)
    print(f"clang-tidy: {failures} of {len(files)} files have findings")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
