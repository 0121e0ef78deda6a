"""Facts about the library as a whole."""

from __future__ import annotations

import json
from typing import Any

from . import _core

# In the order of the C library's hr_counter.
_COUNTERS = (
    "allocations",
    "primitives_created",
    "weights_packed",
    "programs_compiled",
    "plans_bound",
    "reorders_run",
    "steps_run",
)


def counters() -> dict[str, int]:
    """Totals over the process, by name. A repeated shape creates, packs and binds nothing."""
    return {name: _core.read_counter(index) for index, name in enumerate(_COUNTERS)}


def library_info() -> dict[str, Any]:
    """The version, oneDNN's version, the instruction set in use and the default thread count."""
    return dict(json.loads(_core.describe_library()))


def operators() -> list[dict[str, Any]]:
    """The operators of the intermediate representation, with their attributes."""
    return list(json.loads(_core.describe_operators()))
