"""Prints docs/reference/operators.md from the operator records and the importers' rule tables."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable
from pathlib import Path

import headrace
from operator_probes import has_gradient

FORMATS = Path(__file__).resolve().parents[1] / "src" / "formats"
NCHWC_RULES = "hr_onnx_nchwc_rules"

PAGE = """\
# Operators

These are the operators that a model may contain. Opening a model lists all of its unsupported
operators at once. [onnx.md](onnx.md#what-is-refused), [paddle.md](paddle.md#operators) and
[mxnet.md](mxnet.md#operators) give the few types and attributes that are refused.

An operator *has a gradient* if training can pass through it to the layers before it. The trainer
names any node that it needs a gradient for and has none.

`make docs` writes this page from the importers' tables.

## ONNX

With a gradient:

{onnx_yes}

Without a gradient:

{onnx_no}

An `If` is no obstacle to training if the shapes of the inputs decide its branch.

## ONNX Runtime's contrib operators

These are in the domain `com.microsoft`. With a gradient:

{contrib_yes}

Without a gradient:

{contrib_no}

The domain `com.microsoft.nchwc` [opens where its block size is clear](onnx.md#optimized-files):

{nchwc}

## PaddlePaddle

PaddlePaddle's and MXNet's operators are translated into the ONNX operators above, and have a
gradient where those do. Among those without one are comparisons, remainders, `masked_select`, box
suppression, grid sampling, region pooling and deformable convolution.

In a `__model__` or `.pdmodel` file:

{paddle}

In a `.json` file of Paddle 3:

{pir}

## MXNet

{mxnet}

## headrace's own

These exist only inside headrace. You may see them in a plan or an error message, and can call them
as [eager operators](eager.md). `headrace.operators()` gives the inputs and attributes of each.

{own}
"""


def _rule_tables(importer: str) -> dict[str, list[list[str]]]:
    """The leading strings of each rule, by the name of its table in the importer's source."""
    tables = {}
    for path in sorted((FORMATS / importer / "rules").glob("*.c")):
        source = re.sub(r'"\s*\n\s*"', "", path.read_text())  # joins adjacent literals
        texts = dict(re.findall(r'static const char (\w+)\[\] =\s*(".*");', source))
        for name, body in re.findall(r"const \w+_rule (\w+)\[\] = \{(.*?)\{0\}\};", source, re.S):
            starts = re.findall(r'\{("[^"]*"|\w+),\s*("[^"]*"|\w*)', body)
            tables[name] = [[texts.get(text, text).strip('"') for text in rule] for rule in starts]
    return tables


def _names(tables: Iterable[list[list[str]]], field: int = 0) -> set[str]:
    return {name for table in tables for rule in table for name in rule[field].split()}


def onnx_operators() -> dict[str, set[str]]:
    """The standard and the contrib operators that the ONNX importer reads, by domain."""
    tables = _rule_tables("onnx")
    del tables[NCHWC_RULES]
    dispatch = (FORMATS / "onnx" / "translate.c").read_text()
    listed = re.split(r"microsoft\[\] = \{(.*?)\}", dispatch, flags=re.S)[1]
    contrib = [tables.pop(name) for name in re.findall(r"hr_\w+", listed)]
    own = {operator["name"] for operator in headrace.operators() if operator["onnx"]}
    return {"": own | _names(tables.values()), "com.microsoft": _names(contrib)}


def _paragraph(names: Iterable[str]) -> str:
    ordered = sorted(names, key=lambda name: (name.lower(), name))
    return textwrap.fill(", ".join(f"`{name}`" for name in ordered), 100)


def page() -> str:
    paddle = _rule_tables("paddle").values()
    parts = {
        "nchwc": _names([_rule_tables("onnx")[NCHWC_RULES]]),
        "paddle": _names(paddle),
        "pir": _names(paddle, 1),
        "mxnet": _names(_rule_tables("mxnet").values()),
        "own": {operator["name"] for operator in headrace.operators() if not operator["onnx"]},
    }
    for domain, names in onnx_operators().items():
        part = "contrib" if domain else "onnx"
        parts[f"{part}_yes"] = {name for name in names if has_gradient(domain, name)}
        parts[f"{part}_no"] = names - parts[f"{part}_yes"]
    return PAGE.format_map({part: _paragraph(names) for part, names in parts.items()})


if __name__ == "__main__":
    print(page(), end="")
