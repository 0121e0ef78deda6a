"""A released name may not go away, and a new one must be recorded."""

import re

from public_names import declarations, exported_functions, public_names
from support import ROOT


def test_the_library_exports_what_the_header_declares_and_no_more(tool):
    declared = set(re.findall(r"^HR_API [^(]*?(\w+)\(", declarations(), re.MULTILINE))
    assert exported_functions(tool.parents[1]) == declared
    assert all(name.startswith("hr_") for name in declared)


def test_the_names_are_those_on_record(tool):
    recorded = set((ROOT / "tests" / "python" / "public_names.txt").read_text().splitlines())
    found = public_names(tool.parents[1])
    assert sorted(recorded - found) == [], "these were released, and are gone"
    assert sorted(found - recorded) == [], "these are new: run make record-names"
