"""Holds each output of the files that torch_export.py wrote to PyTorch's answer.

Where ONNX Runtime and headrace agree, but not with PyTorch, the exporter is at fault.
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
from operator_sweep import difference

import headrace
from agreement import onnxruntime_session, run_session


def peer_outputs(path, feeds):
    try:
        return run_session(onnxruntime_session(path), feeds)
    except Exception:  # Its errors have no base class of their own.
        return {}


def outcome_of(path, name, feeds, expected, peer):
    try:
        actual = headrace.load(path, threads=1, output=[name]).run(feeds)[name]
    except headrace.Error as error:
        return "wrong", str(error)
    if not (found := difference(actual, expected, 1e-4, False)):
        return "as PyTorch", None
    is_shared = peer is not None and not difference(actual, peer, 1e-4, False)
    return "exported wrongly" if is_shared else "wrong", found


def main():
    counts = Counter()
    for path in sorted(Path(sys.argv[1]).glob("*.onnx")):
        expected = dict(np.load(path.with_suffix(".npz")))
        feeds = {"x": expected.pop("x")}
        peer = peer_outputs(path, feeds)
        for name, wanted in expected.items():
            outcome, detail = outcome_of(path, name, feeds, wanted, peer.get(name))
            counts[outcome] += 1
            if detail:
                print(f"{outcome}: {name} in {path.name}: {detail}")
    print(dict(counts))
    sys.exit(counts["wrong"] > 0 or not counts)


if __name__ == "__main__":
    main()
