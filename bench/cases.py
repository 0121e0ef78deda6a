"""Models by name, with inputs, for the sweep and the benchmark."""

from __future__ import annotations

import argparse
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from arguments import add_options
from catalog import CACHE, MODELS, RECIPES, ROOT
from real_models import SAMPLES
from signals import Feeds

_TABLE = [
    "resnet18",
    "resnet50",
    "mobilenet_v2",
    "efficientnet_b0",
    "minilm",
    "bert_base",
    "ppocr_det",
    "ppocr_rec",
    "yunet_dynamic",
    "silero_vad",
]
GROUPS = {
    "table": _TABLE,
    "padded": ["reranker", "sentence_encoder"],
    "sweep": list(RECIPES),
    "real": list(SAMPLES),
    "others": [name for name in (*RECIPES, *SAMPLES) if name not in _TABLE],
    "all": [*RECIPES, *SAMPLES],
}


@dataclass(frozen=True)
class Case:
    name: str
    path: Path
    samples: list[Feeds]


def _names(text: str) -> list[str]:
    if text not in GROUPS and text not in GROUPS["all"]:
        raise argparse.ArgumentTypeError(f"{text!r} is no model or group; see --help")
    return GROUPS.get(text, [text])


def argument_parser(description: str | None, default_group: str) -> argparse.ArgumentParser:
    """The arguments that choose models and headrace's options."""
    parser = argparse.ArgumentParser(
        description=description, epilog=f"models: {', '.join(GROUPS['all'])}"
    )
    parser.add_argument(
        "models",
        nargs="*",
        type=_names,
        default=[GROUPS[default_group]],
        metavar="MODEL",
        help=f"a model, or a group: {', '.join(GROUPS)} (default: {default_group})",
    )
    add_options(parser, "kernels=onednn")
    return parser


def chosen_cases(arguments: argparse.Namespace) -> Iterator[Case]:
    return cases_named(list(dict.fromkeys(name for group in arguments.models for name in group)))


def cases_named(names: list[str]) -> Iterator[Case]:
    """Exports what the cache lacks, and reports any real model that is not there."""
    missing = [name for name in names if name in RECIPES and not (CACHE / name).exists()]
    if missing and subprocess.call(["make", "-C", ROOT, "models", f"NAMES={' '.join(missing)}"]):
        sys.exit("the export failed")
    for name in names:
        path = (CACHE if name in RECIPES else MODELS / "onnx") / name / "model.onnx"
        if name in RECIPES:
            yield Case(
                name,
                path,
                [dict(np.load(file)) for file in sorted(path.parent.glob("sample_*.npz"))],
            )
        elif path.exists():
            yield Case(name, path, SAMPLES[name]())
        else:
            print(f"skipped {name}: {path} is missing; set HEADRACE_MODELS", file=sys.stderr)
