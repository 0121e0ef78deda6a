"""Reads the commands and flags of the tool from its own --help."""

from __future__ import annotations

import re
import subprocess
from pathlib import Path
from typing import NamedTuple

_FLAG = re.compile(r"  (?:-(?P<letter>\w), |    )--(?P<name>[\w-]+) (?P<value>\S*) +(?P<help>.*)")
_CHOICES = re.compile(r"(\w+(?:, \w+)* or \w+)(?:[;:].*)?")


class Flag(NamedTuple):
    group: str
    name: str
    letter: str | None
    value: str
    """What stands for its value in the help; empty for a switch."""
    help: str

    @property
    def spellings(self) -> list[str]:
        return [f"-{self.letter}"] * bool(self.letter) + [f"--{self.name}"]

    @property
    def choices(self) -> list[str]:
        """Its values, where the help names them all."""
        if self.value.islower():
            return self.value.split("|")
        listed = _CHOICES.fullmatch(self.help.replace(" (default)", ""))
        return re.split(", | or ", listed[1]) if listed and self.value else []


class Command(NamedTuple):
    name: str
    summary: str
    usage: str
    details: list[str]
    flags: list[Flag]


class Help(NamedTuple):
    version: str
    paragraphs: list[str]
    """Of the main help, but for its usage line and its list of commands."""
    commands: list[Command]


def _output(tool: Path, *words: str) -> str:
    return subprocess.run([tool, *words], capture_output=True, text=True, check=True).stdout


def _paragraphs(text: str) -> list[str]:
    return re.split(r"\n\n+", text.strip())


def _read_command(tool: Path, name: str, summary: str) -> Command:
    usage, _, *paragraphs = _paragraphs(_output(tool, name, "--help"))
    command = Command(name, summary, usage.removeprefix("Usage: "), [], [])
    for paragraph in paragraphs:
        lines = paragraph.splitlines()
        flags = [match.groupdict() for match in map(_FLAG.fullmatch, lines) if match]
        titles = lines[: len(lines) - len(flags)]
        if flags and len(titles) <= 1:
            group = titles[0].removesuffix(":") if titles else "Help"
            command.flags.extend(Flag(group, **fields) for fields in flags)
        else:
            command.details.append(paragraph)
    return command


def read_help(tool: Path) -> Help:
    _, *paragraphs = _paragraphs(_output(tool, "--help"))
    (listing,) = (paragraph for paragraph in paragraphs if paragraph.startswith("Commands:"))
    paragraphs.remove(listing)
    commands = [_read_command(tool, *line.split(None, 1)) for line in listing.splitlines()[1:]]
    return Help(_output(tool, "--version").split()[1], paragraphs, commands)
