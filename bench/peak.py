"""The rate at which one core multiplies and adds, as it is at the moment."""

from __future__ import annotations

import ctypes
import functools
import os
import subprocess
import tempfile
import time
from pathlib import Path

TURNS = 2_000_000  # a few milliseconds


@functools.cache
def _library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/peak.so"
        flags = ["-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC", "-o", path]
        source = Path(__file__).with_suffix(".c")
        subprocess.run([os.environ.get("CC", "cc"), *flags, source], check=True)
        library = ctypes.CDLL(path)
    library.multiply_and_add.restype = ctypes.c_int64
    return library


def measure_peak() -> float:
    """In floating-point operations a second."""
    function = _library().multiply_and_add
    start = time.perf_counter()
    return float(function(ctypes.c_int64(TURNS)) / (time.perf_counter() - start))
