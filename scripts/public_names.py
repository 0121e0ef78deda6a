"""Prints every name that users rely on, one a line: public_names.py BUILD."""

from __future__ import annotations

import inspect
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import headrace
from tool_help import read_help

HEADER = Path(__file__).resolve().parents[1] / "include" / "headrace.h"


def exported_functions(build: Path) -> set[str]:
    command = ["nm", "-D", "--defined-only", str(build / "lib" / "libheadrace.so")]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return {line.split()[-1] for line in listing.splitlines()}


def declarations() -> str:
    return re.sub(r"/\*.*?\*/", "", HEADER.read_text(), flags=re.DOTALL)


def _c_names(build: Path) -> Iterator[str]:
    yield from exported_functions(build)
    for name, value in re.findall(r"\b(HR_\w+)\s*=\s*(\d+)", declarations()):
        yield f"{name}={value}"


def _python_names() -> Iterator[str]:
    for name in headrace.__all__:
        yield name
        value = getattr(headrace, name)
        # What Python's own base classes bring differs between its versions.
        for owner in value.__mro__ if inspect.isclass(value) else ():
            if owner.__module__.startswith("headrace"):
                yield from (f"{name}.{member}" for member in vars(owner) if member[0] != "_")


def _tool_names(build: Path) -> Iterator[str]:
    for command in read_help(build / "bin" / "headrace").commands:
        yield from (f"{command.name} {word}" for flag in command.flags for word in flag.spellings)


def public_names(build: Path) -> set[str]:
    groups = {"c": _c_names(build), "python": _python_names(), "tool": _tool_names(build)}
    return {f"{group} {name}" for group, names in groups.items() for name in names}


if __name__ == "__main__":
    print(*sorted(public_names(Path(sys.argv[1]))), sep="\n")
