"""Checks that includes point one way, as docs/internals/architecture.md lays the folders out.

Given a build folder, it checks the symbols of the object files too: a layer could otherwise call
into one above it through the public header.
"""

from __future__ import annotations

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

BUILDS_ON = {
    "base": [],
    "tensor": ["base"],
    "graph": ["tensor"],
    "ops": ["graph"],
    "kernels": ["ops"],
    "passes": ["ops"],
    "plan": ["passes", "kernels"],
    "runtime": ["plan"],
    "formats": ["ops"],
    "train": ["runtime", "formats"],
    "quant": ["runtime", "formats"],
    "api": ["train", "quant"],
}
CLIENTS = ("cli", "data", "ep", "python", "examples")

# Text that only one part of the tree may hold.
CONFINED = {
    "oneDNN": (re.compile(r'#\s*include\s*[<"][^>"]*\bdnnl\w*\.h'), "src/kernels/onednn/"),
    "OpenMP": (
        re.compile(r'#\s*include\s*<omp\.h|(#\s*pragma\s+|_Pragma\(")omp\b'),
        "src/kernels/onednn/module/",
    ),
}
INCLUDE = re.compile(r'\s*#\s*include\s*[<"]([^>"]+)[>"]')


def reachable(layer: str) -> set[str]:
    return {layer}.union(*map(reachable, BUILDS_ON.get(layer, [])))


def layer_of(path: Path) -> str:
    """A folder of src/, or else the top folder."""
    parts = path.relative_to(ROOT).parts
    return parts[1] if parts[0] == "src" else parts[0]


def find_included(name: str, includer: Path) -> Path | None:
    """The project's file that `name` means; None for the public header and the system's."""
    candidates = (folder / name for folder in (includer.parent, ROOT / "src"))
    return next((path.resolve() for path in candidates if path.is_file()), None)


def faults(path: Path) -> Iterator[str]:
    name, layer = path.relative_to(ROOT).as_posix(), layer_of(path)
    if layer not in BUILDS_ON and layer not in CLIENTS:
        yield f"{name}: its folder is not in the table of scripts/check_includes.py"
    for number, line in enumerate(path.read_text().splitlines(), 1):
        for what, (pattern, home) in CONFINED.items():
            if pattern.search(line) and not name.startswith(home):
                yield f"{name}:{number}: only {home} may use {what}"
        match = INCLUDE.match(line)
        included = find_included(match[1], path) if match else None
        if included and layer_of(included) not in reachable(layer) | {"include"}:
            yield f"{name}:{number}: {layer} does not build on {layer_of(included)}"


def compiled_sources(build: Path) -> dict[str, Path]:
    """The sources of src/ by their object files, of those that are up to date."""
    found = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source, words = Path(entry["file"]), entry["command"].split()
        output = Path(entry["directory"], words[words.index("-o") + 1])
        is_ours = source.is_relative_to(ROOT / "src") and source.exists()
        if is_ours and output.exists() and output.stat().st_mtime >= source.stat().st_mtime:
            found[str(output)] = source
    return found


def symbol_faults(build: Path) -> Iterator[str]:
    sources = compiled_sources(build)
    if not sources:
        yield f"{build}: nothing is compiled there yet"
        return
    listing = subprocess.check_output(["nm", "-APg", *sources], text=True)
    homes, uses = {}, set()
    for line in listing.splitlines():
        file, _, rest = line.rpartition(": ")
        symbol, kind = rest.split()[:2]
        if kind == "U":
            uses.add((sources[file], symbol))
        elif kind.isupper():
            homes[symbol] = layer_of(sources[file])
    for source, symbol in sorted(uses):
        layer = layer_of(source)
        if homes.get(symbol, layer) not in reachable(layer):
            name = source.relative_to(ROOT).as_posix()
            yield f"{name}: uses {symbol}, but {layer} does not build on {homes[symbol]}"


def main(build: Path | None = None) -> int:
    sources = (path for top in ("src", *CLIENTS) for path in sorted((ROOT / top).rglob("*")))
    found = [
        fault
        for path in sources
        if path.suffix in (".c", ".cpp", ".h", ".inc")
        for fault in faults(path)
    ]
    if build:
        found += symbol_faults(build)
    for fault in found:
        print(fault, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:2])))
