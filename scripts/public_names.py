"""Prints the names that the manual shows, and so promises, one a line: public_names.py BUILD."""

from __future__ import annotations

import inspect
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import headrace
from tool_help import read_help

ROOT = Path(__file__).resolve().parents[1]
HEADER = ROOT / "include" / "headrace.h"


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


def shown_words(root: Path = ROOT) -> set[str]:
    """The identifiers and flags in the code of the user's manual, and in the examples."""
    pages = [root / "README.md", *root.glob("docs/*.md"), *root.glob("docs/reference/*.md")]
    code = [path.read_text() for path in root.glob("examples/*") if path.suffix in (".c", ".py")]
    for page in pages:
        text = re.sub(r"(?s)<!--.*?-->", "", page.read_text())
        code += re.findall(r"(?s:```.*?```)|`[^`]*`|(?m:^    .*)", text)
    return set(re.findall(r"(?<![\w-])--?[a-z][\w-]*|\w+", "\n".join(code)))


def promised(names: set[str], words: set[str]) -> set[str]:
    """Those of public_names that `words` show. A C enum is promised whole."""
    for enum in re.findall(r"enum \w+ \{(.*?)\}", declarations(), re.DOTALL):
        members = set(re.findall(r"HR_\w+", enum))
        if members & words:
            words = words | members
    return {name for name in names if set(name.split()[-1].split("=")[0].split(".")) <= words}


def promised_names(build: Path) -> set[str]:
    return promised(public_names(build), shown_words())


if __name__ == "__main__":
    print(*sorted(promised_names(Path(sys.argv[1]))), sep="\n")
