"""Prints docs/operators.md from the library's operator records."""

from __future__ import annotations

from typing import Any

import headrace

INTRODUCTION = """\
# Operators

These are the operators of the intermediate representation. They have the inputs, attributes and
meaning of ONNX's newest opset, except those in italics, which ONNX lacks. A model may hold others:
the importers translate older opsets, Paddle and MXNet, and spell out any operator that is a
composition of these.

`make docs` writes this page from the operator records.

| operator | inputs | attributes | gradient |
|---|---|---|---|
"""


def input_range(operator: dict[str, Any]) -> str:
    low, high = operator["min_inputs"], operator["max_inputs"]
    if high is None:
        return f"{low} or more"
    return str(low) if low == high else f"{low} to {high}"


def page() -> str:
    rows = []
    for operator in sorted(headrace.operators(), key=lambda operator: operator["name"]):
        attributes = ", ".join(entry.split(":")[0] for entry in operator["attributes"].split())
        name = operator["name"] if operator["onnx"] else f"*{operator['name']}*"
        gradient = "yes" if operator["gradient"] else ""
        rows.append(f"| {name} | {input_range(operator)} | {attributes} | {gradient} |\n")
    return INTRODUCTION + "".join(rows)


if __name__ == "__main__":
    print(page(), end="")
