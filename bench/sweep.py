"""Checks that headrace agrees with ONNX Runtime on every sample of every model."""

from __future__ import annotations

import argparse
import multiprocessing
import sys
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

import numpy as np

import headrace
from agreement import Judge
from arguments import headrace_options
from cases import Case, argument_parser, chosen_cases
from signals import has_photographs

# ImageNet's five domestic cats. The first sample is a photograph of one.
KNOWN_CLASSES = dict.fromkeys(("resnet50_a1", "vit"), range(281, 286))


def verdict(case: Case, arguments: argparse.Namespace) -> tuple[bool, str]:
    judge = Judge(case.path)
    results = []
    try:
        model = headrace.load(
            case.path, arguments.threads, check=arguments.check, **headrace_options(arguments)
        )
        for index, feeds in enumerate(case.samples):
            outputs = model.run(feeds)
            for name, (error, bound) in judge.compare(feeds, outputs).items():
                results.append(
                    (
                        error / bound,
                        f"error {error:.1e}, bound {bound:.1e}: {name} of sample {index}",
                    )
                )
            if index == 0 and case.name in KNOWN_CLASSES and has_photographs():
                answer = int(np.argmax(outputs["y"]))
                if answer not in KNOWN_CLASSES[case.name]:
                    return False, f"calls the cat class {answer}"
    except headrace.Error as failure:
        return False, str(failure)
    share, text = max(results)
    return share <= 1, text


def main() -> int:
    parser = argument_parser(__doc__, "sweep")
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--check", action="store_true", help="run in check mode, which is slow")
    arguments = parser.parse_args()
    outcomes = []
    for case in chosen_cases(arguments):
        # A process per model, so that a crash is one failure and memory does not add up.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            try:
                agrees, text = process.submit(verdict, case, arguments).result()
            except BrokenExecutor:
                agrees, text = False, "the process died"
        outcomes.append(agrees)
        print(f"{case.name:18} {'ok' if agrees else 'FAILED':6} {text}", flush=True)
    print(f"{sum(outcomes)} of {len(outcomes)} models agree")
    return 0 if outcomes and all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
