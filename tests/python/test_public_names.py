"""A name that a manual has shown may not go away, and a newly shown one must be recorded."""

import re

from public_names import declarations, exported_functions, promised, public_names, shown_words
from support import ROOT


def test_the_library_exports_what_the_header_declares_and_no_more(tool):
    declared = set(re.findall(r"^HR_API [^(]*?(\w+)\(", declarations(), re.MULTILINE))
    assert exported_functions(tool.parents[1]) == declared
    assert all(name.startswith("hr_") for name in declared)


def test_the_names_are_those_on_record(tool):
    recorded = set((ROOT / "tests" / "python" / "public_names.txt").read_text().splitlines())
    found = public_names(tool.parents[1])
    assert sorted(recorded - found) == [], "these were released, and are gone"
    shown = promised(found, shown_words())
    assert sorted(shown - recorded) == [], "the manual now shows these: run make record-names"


def test_only_the_code_of_the_manual_promises_a_name(tmp_path):
    (tmp_path / "README.md").write_text(
        "Call `Model.run` and trim it.\n\n    headrace run --top 5\n\n"
        "<!-- setup: `hr_model_trim` -->\n```c\nhr_model_open(HR_F32);\n```\n"
    )
    shown = {"python Model.run", "tool run --top", "c hr_model_open", "c HR_F32=1", "c HR_I8=3"}
    others = {"python Model.trim", "python Operator.run", "tool run --to", "c hr_model_trim"}
    assert promised(shown | others, shown_words(tmp_path)) == shown
