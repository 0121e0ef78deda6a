"""Makes the package in the build folder (HEADRACE_BUILD, or build/) the one that tests import."""

import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

from tool_support import Tool

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("HEADRACE_BUILD", ROOT / "build")).resolve()

# A shell starts background jobs with Ctrl-C ignored, which the tests of it would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

if (BUILD / "python").is_dir():
    sys.path.insert(0, str(BUILD / "python"))
    # For the interpreters that tests start.
    os.environ["PYTHONPATH"] = os.pathsep.join(
        filter(None, [str(BUILD / "python"), os.environ.get("PYTHONPATH")])
    )


@pytest.fixture(scope="session")
def tool():
    """The path of the command-line tool: HEADRACE_TOOL, or the one in the build folder."""
    path = Path(os.environ.get("HEADRACE_TOOL", BUILD / "bin" / "headrace"))
    if not path.exists():
        pytest.skip(f"{path} has not been built")
    return path


@pytest.fixture
def cli(tool, tmp_path):
    return Tool(tool, tmp_path)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
