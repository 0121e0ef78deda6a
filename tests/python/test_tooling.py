"""The project's own checks must be able to fail."""

import json
import subprocess

import numpy as np
import pytest

import check_includes
from agreement import relative_error


@pytest.mark.parametrize(
    ("file", "line", "allowed"),
    [
        ("src/plan/a.c", '#include "base/a.h"', True),
        ("src/base/a.c", '#include "plan/a.h"', False),
        ("src/formats/a.c", '#include "../plan/a.h"', False),
        ("cli/a.c", '#include "base/a.h"', False),
        ("src/kernels/onednn/a.c", "#include <oneapi/dnnl/dnnl.h>", True),
        ("src/plan/a.c", "#include <oneapi/dnnl/dnnl.h>", False),
        ("src/kernels/onednn/module/a.c", "#pragma omp parallel", True),
        ("src/base/a.c", "#pragma omp parallel", False),
        ("src/unlisted/a.c", "", False),
    ],
)
def test_the_include_check(tmp_path, monkeypatch, file, line, allowed):
    for name, text in (("src/base/a.h", ""), ("src/plan/a.h", ""), (file, line)):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(check_includes, "ROOT", tmp_path)
    assert check_includes.main() == (0 if allowed else 1)


@pytest.mark.parametrize(("caller", "callee"), [("api", "train"), ("train", "api")])
def test_the_symbol_check(tmp_path, monkeypatch, caller, callee):
    texts = {caller: "void f(void); void g(void) { f(); }", callee: "void f(void) {}"}
    entries = []
    for layer, text in texts.items():
        source = tmp_path / "src" / layer / "a.c"
        source.parent.mkdir(parents=True)
        source.write_text(text)
        command = f"cc -o {layer}.o -c {source}"
        subprocess.run(command.split(), cwd=tmp_path, check=True)
        entries.append({"directory": str(tmp_path), "command": command, "file": str(source)})
    (tmp_path / "compile_commands.json").write_text(json.dumps(entries))
    monkeypatch.setattr(check_includes, "ROOT", tmp_path)
    assert check_includes.main(tmp_path) == (0 if caller == "api" else 1)


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([1.0, -3.0], [1.0, -4.0], 0.25),
        ([np.nan, np.inf, 1.0], [np.nan, np.inf, 2.0], 0.5),
        ([np.nan, 1.0], [0.0, 1.0], np.inf),
        ([1e-9], [0.0], np.inf),
        ([100001], [100000], np.inf),
        ([1], [1.0], np.inf),
        ([[1.0]], [1.0], np.inf),
    ],
)
def test_the_measure_of_agreement(actual, expected, error):
    assert relative_error(np.array(actual), np.array(expected)) == error
