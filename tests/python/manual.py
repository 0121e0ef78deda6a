"""Finds the examples in the manual. docs/internals/testing.md says how a page marks them."""

import re
import textwrap
from typing import NamedTuple

from support import ROOT

_BLOCK = re.compile(
    r"(?P<marks>(?:^ *<!--(?:(?!-->).)*-->\n+)*)"
    r"(?:^ *```(?P<language>\w*)\n(?P<fenced>.*?)^ *```$|(?<=\n\n)(?P<indented>(?:    [^\n]*\n)+))",
    re.MULTILINE | re.DOTALL,
)
_MARK = re.compile(r"<!-- *(skip|setup):(.*?)-->", re.DOTALL)
_LANGUAGES = {"sh": "sh", "bash": "sh", "shell": "sh", "python": "python", "c": "c"}
_BUILDERS = r"make|cmake|pip|sudo|git|micromamba|\.ci/run|scripts/\S+"
_COMMANDS = rf"{_BUILDERS}|(build/bin/)?headrace|cc|mpirun|python3?|taskset"


def _starts_with(commands):
    return re.compile(rf"^ *(\w+=\S+ +)*({commands})(?= |$)", re.MULTILINE)


class Example(NamedTuple):
    page: str
    line: int
    language: str
    code: str
    setup: str
    skip: str | None

    @property
    def make_targets(self):
        lines = re.findall(r"\bmake ([^#&|;\n]*)", self.code) if self.language == "sh" else []
        words = [word for line in lines for word in re.sub(r'\w+=(".*?"|\S*)', "", line).split()]
        return {word for word in words if not word.startswith("-")}


def parse(page, text):
    for block in _BLOCK.finditer(text):
        part = "indented" if block["indented"] else "fenced"
        code = textwrap.dedent(block[part])
        language = _LANGUAGES.get(block["language"])
        if not block["language"] and _starts_with(_COMMANDS).match(code):
            language = "sh"
        if language is None:
            continue
        marks = {kind: textwrap.dedent(said) for kind, said in _MARK.findall(block["marks"])}
        if language == "sh" and _starts_with(_BUILDERS).search(code):
            marks.setdefault("skip", "it builds, downloads or installs")
        line = text.count("\n", 0, block.start(part)) + 1
        yield Example(page, line, language, code, marks.get("setup", ""), marks.get("skip"))


def pages():
    return [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def examples():
    return [example for page in pages() for example in parse(page.name, page.read_text())]
