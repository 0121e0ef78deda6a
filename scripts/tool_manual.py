"""Writes the man page and the shell completions from the tool's help: tool_manual.py TOOL DIR."""

from __future__ import annotations

import itertools
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from tool_help import Flag, Help, read_help


def _roff(text: str) -> str:
    for plain, escaped in (("\\", r"\e"), ("-", r"\-"), ("'", r"\(aq"), ("~", r"\(ti")):
        text = text.replace(plain, escaped)
    return re.sub(r"(?m)^\.", r"\\&.", text)


def _roff_paragraph(paragraph: str) -> Iterator[str]:
    yield ".PP"
    for is_example, lines in itertools.groupby(paragraph.splitlines(), lambda s: s[0] == " "):
        text = _roff("\n".join(lines))
        yield f".EX\n{text}\n.EE" if is_example else text


def man_page(tool: Help) -> Iterator[str]:
    yield f'.TH HEADRACE 1 "" "headrace {tool.version}" "User Commands"'
    yield ".SH NAME\nheadrace \\- run, train and quantize neural networks on CPUs"
    yield ".SH SYNOPSIS\n.nf"
    yield from (_roff(command.usage) for command in tool.commands)
    yield ".fi\n.SH DESCRIPTION"
    for paragraph in tool.paragraphs:
        yield from _roff_paragraph(paragraph)
    # Commands share whole groups of flags, which are listed under the first that has them.
    listed: dict[tuple[Flag, ...], str] = {}
    for command in tool.commands:
        yield f".SH {command.name.upper()}\n{_roff(command.summary)}."
        for paragraph in command.details:
            yield from _roff_paragraph(paragraph)
        for title, members in itertools.groupby(command.flags, lambda flag: flag.group):
            flags = tuple(members)
            yield f".SS {_roff(title)}"
            if listed.setdefault(flags, command.name) != command.name:
                yield f"As for \\fB{listed[flags]}\\fR."
                continue
            for flag in flags:
                yield f".TP\n\\fB{_roff(', '.join(flag.spellings))}\\fR \\fI{_roff(flag.value)}\\fR"
                yield _roff(flag.help)


def bash_completion(tool: Help) -> Iterator[str]:
    names = " ".join(command.name for command in tool.commands)
    yield "_headrace() {"
    yield "    local word=${COMP_WORDS[COMP_CWORD]} choices="
    yield '    case "$COMP_CWORD ${COMP_WORDS[1]} ${COMP_WORDS[COMP_CWORD - 1]} $word" in'
    yield f"    '1 '* | '2 help '*) choices='{names} help --help --version' ;;"
    for command in tool.commands:
        for flag in command.flags:
            if flag.choices:
                pattern = " | ".join(f"*' {command.name} {word} '*" for word in flag.spellings)
                yield f"    {pattern}) choices={shlex.quote(' '.join(flag.choices))} ;;"
        spellings = " ".join(word for flag in command.flags for word in flag.spellings)
        yield f"    *' {command.name} '*' -'*) choices='{spellings}' ;;"
    yield '    esac\n    COMPREPLY=($(compgen -W "$choices" -- "$word"))\n}'
    yield "complete -o default -F _headrace headrace"


def _zsh_specification(flag: Flag, spelling: str) -> str:
    def plain(text: str) -> str:
        return re.sub(r"([][:\\])", r"\\\1", text)

    action = f"({' '.join(flag.choices)})" if flag.choices else "_files"
    value = f":{plain(flag.value)}:{action}" if flag.value else ""
    return shlex.quote(f"*{spelling}[{plain(flag.help)}]{value}")


def zsh_completion(tool: Help) -> Iterator[str]:
    yield "#compdef headrace\nlocal -a subcommands=("
    yield from (f"    {shlex.quote(f'{c.name}:{c.summary}')}" for c in tool.commands)
    yield ")\nif ((CURRENT == 2)) || [[ $words[2] == help ]]; then"
    yield "    _describe command subcommands\n    return\nfi"
    yield "shift words\n((CURRENT--))\ncase $words[1] in"
    for command in tool.commands:
        yield f"{command.name})\n    _arguments \\"
        for flag in command.flags:
            yield from (f"        {_zsh_specification(flag, word)} \\" for word in flag.spellings)
        yield "        '*:file:_files' ;;"
    yield "esac"


def fish_completion(tool: Help) -> Iterator[str]:
    def complete(condition: str, *words: str) -> str:
        return shlex.join(["complete", "-c", "headrace", "-n", condition, *words])

    for command in tool.commands:
        yield complete("__fish_use_subcommand", "-f", "-a", command.name, "-d", command.summary)
        for flag in command.flags:
            words = ["-l", flag.name, "-d", flag.help]
            if flag.letter:
                words += ["-s", flag.letter]
            if flag.value:
                words += ["-x", "-a", " ".join(flag.choices)] if flag.choices else ["-r"]
            yield complete(f"__fish_seen_subcommand_from {command.name}", *words)


def main(tool: Path, folder: Path) -> None:
    parsed = read_help(tool)
    folder.mkdir(parents=True, exist_ok=True)
    writers = {
        "1": man_page,
        "bash": bash_completion,
        "zsh": zsh_completion,
        "fish": fish_completion,
    }
    for suffix, lines in writers.items():
        (folder / f"headrace.{suffix}").write_text("\n".join(lines(parsed)) + "\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
