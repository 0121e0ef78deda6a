"""Runs the examples of README.md and docs/, in order, with a folder and a namespace per page."""

import ctypes
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

import headrace
import manual
import operator_table
import stand_ins
from support import ROOT, shared_model

C_HEADERS = "".join(f"#include <{name}.h>\n" for name in ("headrace", "stdio", "stdlib", "string"))
# A fragment may leave its statuses unchecked, but none of its calls may fail.
C_FRAGMENT = """int main(void) {{
{}
fputs(hr_last_error(), stderr);
return *hr_last_error() != 0;
}}
"""
RUN_C = """cc -std=gnu11 -Werror=implicit -Werror=incompatible-pointer-types example.c -o example \
    -Iinclude -Lbuild/lib -lheadrace -lm -Wl,-rpath,"$PWD/build/lib"
./example"""


class Page:
    def __init__(self, folder, build):
        self.folder = folder
        self.namespace = {"headrace": headrace, "np": np} | stand_ins.variables()
        (folder / "build").symlink_to(build)

    def run_sh(self, code):
        path = [str(self.folder / "build" / "bin"), os.path.dirname(sys.executable)]
        environment = os.environ | {
            "PATH": os.pathsep.join([*path, os.environ["PATH"]]),
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "OMPI_MCA_rmaps_base_oversubscribe": "1",
        }
        result = subprocess.run(
            ["bash", "-exo", "pipefail", "-c", code],
            cwd=self.folder,
            env=environment,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert result.returncode == 0, result.stderr

    def run_python(self, code):
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(self.folder)
            exec(code, self.namespace)

    def run_c(self, code):
        program = code if "int main(" in code else C_FRAGMENT.format(code)
        (self.folder / "example.c").write_text(C_HEADERS + program)
        self.run_sh(RUN_C)


@pytest.fixture(scope="module")
def page_named(tmp_path_factory, tool):
    originals = tmp_path_factory.mktemp("stand-ins")
    stand_ins.write_all(originals)
    pages = {}

    def find(name):
        if name not in pages:
            folder = tmp_path_factory.mktemp("page") / name
            pages[name] = Page(shutil.copytree(originals, folder, symlinks=True), tool.parents[1])
        return pages[name]

    return find


@pytest.mark.parametrize("example", manual.examples(), ids=lambda each: f"{each.page}:{each.line}")
def test_example(example, page_named):
    if example.skip is not None:
        assert example.skip.strip(), "a skip needs a reason"
        pytest.skip(f"{example.page}:{example.line}: {example.skip.strip()}")
    code = f"{example.setup}\n{example.code}"
    for name, source in stand_ins.REAL_MODELS.items():
        if name in code:
            shared_model(source)
    for program in ("dot", "mpirun"):
        if re.search(rf"(^|\|) *{program} ", code, re.MULTILINE) and not shutil.which(program):
            pytest.skip(f"{program} is not installed")
    getattr(page_named(example.page), f"run_{example.language}")(code)


def test_the_make_targets_and_suites_of_the_manual_exist():
    makefiles = [ROOT / "Makefile", *ROOT.glob("bench/**/*.mk"), *ROOT.glob("tests/**/*.mk")]
    targets = {t for path in makefiles for t in re.findall(r"(?m)^([\w.-]+):", path.read_text())}
    shown = set().union(*(example.make_targets for example in manual.examples()))
    for page in manual.pages():
        text = page.read_text()
        shown |= set(re.findall(r"`make ([a-z][\w-]*)", text))
        shown |= {".".join(pair) for pair in re.findall(r"make (\w+) SUITE=([\w-]+)", text)}
    assert shown - targets == {"bench.list", "check.list"}


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?s)```.*?```", "", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_links_lead_somewhere_and_to_every_page():
    reached, broken = {ROOT / "README.md"}, []
    for page in [*manual.pages(), ROOT / "CHANGELOG.md"]:
        for link in re.findall(r"\]\((?!https://)([^) ]+)\)", page.read_text()):
            path, _, anchor = link.partition("#")
            target = (page.parent / path).resolve() if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
            if target != page:
                reached.add(target)
    assert broken == []
    assert set(manual.pages()) <= reached


def test_the_operator_table_has_every_operator_that_the_importer_reads(tool):
    reads = ctypes.CDLL(tool.parents[1] / "lib" / "libheadrace.so").hr_library_reads_operator
    reads.argtypes = [ctypes.c_char_p, ctypes.c_char_p, ctypes.c_int64]
    reads.restype = ctypes.c_bool
    known = {schema.name for schema in get_all_operator_schema()}
    known |= {schema.name for schema in onnx.defs.get_all_schemas()}
    for domain, listed in operator_table.onnx_operators().items():
        names = known | listed
        assert {name for name in names if reads(domain.encode(), name.encode(), 29)} == listed


def test_the_operator_table_is_current():
    page = ROOT / "docs" / "reference" / "operators.md"
    assert page.read_text() == operator_table.page(), "run make docs"


def test_the_marks_are_read():
    text = (
        "Text\n\n    headrace info a\n\n    a --> b\n\n<!-- setup: x = 1 -->\n```python\nx\n```\n\n"
        "<!-- skip: why -->\n\n    headrace run b\n\n```text\nheadrace\n```\n\n"
        "```sh\nmake a B=c\n```\n"
    )
    found = list(manual.parse("page", text))
    assert [example[1:] for example in found] == [
        (3, "sh", "headrace info a\n", "", None),
        (9, "python", "x\n", "x = 1 ", None),
        (14, "sh", "headrace run b\n", "", "why "),
        (21, "sh", "make a B=c\n", "", "it builds, downloads or installs"),
    ]
    assert found[-1].make_targets == {"a"}
