"""Command-line arguments that several scripts take."""

from __future__ import annotations

import argparse
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any


def integers(text: str) -> tuple[int, ...]:
    """Of "1,2" or "640x480"."""
    return tuple(map(int, re.split("[,x]", text)))


def add_names(
    parser: argparse.ArgumentParser, names: Collection[str], usual: Collection[str] = ()
) -> None:
    """Adds `models`: some of the names, by default the usual ones, or else all."""
    listing = ", ".join(names)

    def known(text: str) -> str:
        if text not in names:
            raise argparse.ArgumentTypeError(f"found {text!r}; expected some of {listing}")
        return text

    parser.add_argument(
        "models",
        nargs="*",
        type=known,
        default=list(usual or names),
        metavar="MODEL",
        help=f"some of {listing} (default: {', '.join(usual) or 'all'})",
    )


def add_baseline(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--baseline", type=Path, help="another build folder, to time as well")


def add_timing(
    parser: argparse.ArgumentParser, threads: tuple[int, ...], rounds: int, profiles: bool = True
) -> None:
    """Adds `threads`, `rounds`, `json` and perhaps `profile`."""
    add = parser.add_argument
    counts = ",".join(map(str, threads))
    add("-t", "--threads", type=integers, default=threads, help=f"counts (default: {counts})")
    add("-r", "--rounds", type=int, default=rounds, help="turns of each runtime")
    if profiles:
        add(
            "--profile",
            type=int,
            nargs="?",
            const=25,
            metavar="STEPS",
            help="headrace's time per kernel and its slowest steps instead",
        )
    add("--json", type=Path, metavar="FILE", help="also write the results there")


def add_options(parser: argparse.ArgumentParser, example: str) -> None:
    """Adds the argument that `headrace_options` reads."""

    def option(text: str) -> tuple[str, str]:
        name, equals, value = text.partition("=")
        if not equals:
            raise argparse.ArgumentTypeError(f"found {text!r}; expected NAME=VALUE")
        return name, value

    parser.add_argument(
        "-o",
        "--option",
        action="append",
        type=option,
        default=[],
        metavar="NAME=VALUE",
        help=f"an option of headrace, such as {example}",
    )


def headrace_options(arguments: argparse.Namespace) -> dict[str, Any]:
    options: dict[str, list[str]] = {}
    for name, value in arguments.option:
        options.setdefault(name, []).append(value)
    return options
