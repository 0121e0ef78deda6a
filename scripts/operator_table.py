"""Prints docs/operators.md from the library's operator records."""

from __future__ import annotations

from typing import Any

import headrace

INTRODUCTION = """\
# Operators

These are the operators of the intermediate representation. Those that ONNX also has take the
inputs, attributes and meaning of its newest opset. A model may hold others: the importers translate
older opsets, Paddle and MXNet, and spell out any operator that is a composition of these.

`make docs` writes this page from the operator records.

| operator | inputs | attributes | gradient |
|---|---|---|---|
"""

# A record gives a huge limit, or a negative one, for an operator that takes any number of inputs.
MANY = 1000


def input_range(operator: dict[str, Any]) -> str:
    low, high = operator["min_inputs"], operator["max_inputs"]
    if high is None or not 0 <= high < MANY:
        return f"{low} or more"
    return str(low) if low == high else f"{low} to {high}"


def page() -> str:
    rows = []
    for operator in sorted(headrace.operators(), key=lambda operator: operator["name"]):
        attributes = ", ".join(operator["attributes"])
        gradient = "yes" if operator["gradient"] else ""
        rows.append(
            f"| {operator['name']} | {input_range(operator)} | {attributes} | {gradient} |\n"
        )
    return INTRODUCTION + "".join(rows)


if __name__ == "__main__":
    print(page(), end="")
