"""Compares random nodes of every operator with ONNX Runtime. A case follows from its name: Pad:17.

python tests/sweep/operator_sweep.py [--seeds 200] [OPERATOR[:SEED] ...]
"""

import argparse
import sys
from collections import Counter

import arithmetic_nodes  # noqa: F401
import layer_nodes  # noqa: F401
import numpy as np
import onnxruntime
import shape_nodes  # noqa: F401
from departures import departure_of
from drawing import DRAWERS, Draw
from onnx import helper

import headrace
from support import make_model

onnxruntime.set_default_logger_severity(4)


class Case:
    def __init__(self, op, seed):
        self.op, self.name = op, f"{op}:{seed}"
        self.drawn = drawn = DRAWERS[op](Draw(self.name), op)
        names = ["" if value is None else f"x{i}" for i, value in enumerate(drawn.inputs)]
        self.feeds = {n: np.asarray(x) for n, x in zip(names, drawn.inputs, strict=True) if n}
        self.outputs = [f"y{i}" for i in range(drawn.outputs)]
        self.node = helper.make_node(
            op, names, self.outputs, domain=drawn.domain, **drawn.attributes
        )

    def model(self, declared, constants=None):
        return make_model([self.node], declared, self.outputs, constants, self.drawn.opset)

    def judge(self):
        """ONNX Runtime's outputs, or None where it refuses."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            return onnxruntime.InferenceSession(self.model(self.feeds), options).run(
                None, self.feeds
            )
        except Exception:  # Its errors have no base class of their own.
            return None

    def ways(self):
        """(description, model, feeds, options)"""
        ranks = {name: (x.dtype, [None] * x.ndim) for name, x in self.feeds.items()}
        free = self.model(self.feeds if self.drawn.needs_sizes else ranks)
        first, *rest = self.feeds.items()
        yield "reference kernels", free, self.feeds, {"kernels": "plain", "passes": False}
        yield "all inputs fed", free, self.feeds, {}
        yield "constant operands", self.model(dict([first]), dict(rest)), dict([first]), {}

    def fault(self, expected):
        """What differs, or None."""
        has_nan = any(x.dtype.kind == "f" and np.isnan(x).any() for x in self.feeds.values())
        for way, model, feeds, options in self.ways():
            try:
                outputs = headrace.load(model, threads=1, **options).run(feeds)
            except headrace.Error as error:
                return f"{way}: {error}"
            for (name, actual), wanted in zip(outputs.items(), expected, strict=True):
                if found := difference(actual, wanted, self.drawn.tolerance, has_nan):
                    return f"{way}: {name} {found}"
        return None

    def __str__(self):
        inputs = [
            x
            if x is None
            else x.tolist()
            if x.ndim < 2 and x.size < 9
            else f"{x.dtype}{list(x.shape)}"
            for x in self.drawn.inputs
        ]
        given = {name: value for name, value in self.drawn.attributes.items() if value is not None}
        return f"{self.name} opset {self.drawn.opset} {inputs} {given}"


def difference(actual, wanted, tolerance, has_nan):
    """ONNX Runtime drops NaN in many kernels, so with `has_nan` we may give it in more places."""
    if isinstance(wanted, list):
        if len(actual) != len(wanted):
            return f"has {len(actual)} items; expected {len(wanted)}"
        pairs = zip(actual, wanted, strict=True)
        return next(filter(None, (difference(*pair, tolerance, has_nan) for pair in pairs)), None)
    if (actual.dtype, actual.shape) != (wanted.dtype, wanted.shape):
        return f"is {actual.dtype}{actual.shape}; expected {wanted.dtype}{wanted.shape}"
    if wanted.dtype.kind == "f":
        tolerance = 4e-3 if wanted.dtype == np.float16 else tolerance
        sizes = np.abs(wanted[np.isfinite(wanted)]).astype("f8")
        typical = max(np.median(sizes), 1) if sizes.size else 1
        is_right = np.isclose(actual, wanted, tolerance, tolerance * typical, equal_nan=True)
        is_right |= has_nan & np.isnan(actual)
    else:
        is_right = np.abs(actual.astype("i8") - wanted.astype("i8")) <= int(tolerance)
    wrong = ~np.asarray(is_right)
    if not wrong.any():
        return None
    return f"has {actual[wrong][:3]} for {wanted[wrong][:3]}, in {wrong.sum()} of {wrong.size}"


def sweep(op, seeds):
    """Returns the faults, and how many cases had each outcome."""
    faults, counts = [], Counter()
    for seed in seeds:
        case = Case(op, seed)
        if reason := departure_of(op, case.drawn):
            counts[f"skipped: {reason}"] += 1
        elif (expected := case.judge()) is None:
            counts["skipped: ONNX Runtime refuses"] += 1
        else:
            counts["compared"] += 1
            if fault := case.fault(expected):
                faults.append(f"{case}\n    {fault}")
    return faults, counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=sorted(DRAWERS))
    parser.add_argument("--seeds", type=int, default=200, help="cases for each operator")
    parser.add_argument("--shown", type=int, default=3, help="faults to print for each operator")
    arguments = parser.parse_args()
    totals = Counter()
    for op, _, seed in (name.partition(":") for name in arguments.names):
        faults, counts = sweep(op, [int(seed)] if seed else range(arguments.seeds))
        totals.update(counts, wrong=len(faults))
        if faults or not counts["compared"]:
            print(f"{op}: {len(faults)} of {counts['compared']} differ")
            print(*faults[: arguments.shown], sep="\n", flush=True)
    print(*(f"{count:7} {outcome}" for outcome, count in totals.most_common()), sep="\n")
    sys.exit(totals["wrong"] > 0)


if __name__ == "__main__":
    main()
