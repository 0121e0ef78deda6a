"""Quantizes trained models in both modes, and scores them on data that calibration did not see.

Each score is that of the saved file, on headrace and on ONNX Runtime. The exit status is 1 if a
model misses its target.
"""

from __future__ import annotations

import argparse
import gzip
import random
import re
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import headrace
from agreement import onnxruntime_session, run_session
from arguments import add_names, add_options, headrace_options
from cases import cases_named
from catalog import MODELS, RECIPES
from signals import Array, Feeds, imagenet_scale, photograph, pixels

FASHION = Path("/usr/share/datasets/fashion-mnist")
LEAST_SHARE = 0.9


@dataclass(frozen=True)
class Task:
    path: Path
    calibration: list[Feeds]
    tests: list[Feeds]
    measure: str
    score: Callable[[list[Array], list[Array]], float]
    """Of the first output of each test, given that of the f32 model."""
    most_lost: float | None = None


def read_idx(path: Path) -> Array:
    content = gzip.decompress(path.read_bytes())
    shape = np.frombuffer(content, ">i4", content[3], 4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * content[3]).reshape(shape)


def classification(path: Path, calibration: Array, images: Array, labels: Array) -> Task:
    name = headrace.load(path).inputs[0].name

    def batches(grey: Array) -> list[Feeds]:
        scaled = grey[:, None].astype(np.float32) / 255
        return [{name: scaled[start : start + 100]} for start in range(0, len(grey), 100)]

    def accuracy(found: list[Array], _: list[Array]) -> float:
        return 100 * float(np.mean(np.concatenate(found).argmax(1) == labels))

    return Task(path, batches(calibration), batches(images), "accuracy, %", accuracy, 0.5)


def mnist_mlp(_: argparse.Namespace) -> Task:
    folder = MODELS / "mxnet" / "mnist-mlp"
    images, labels = read_idx(folder / "images.gz"), read_idx(folder / "labels.gz")
    return classification(folder, images[:200], images[200:], labels[200:])


def fashion_cnn(arguments: argparse.Namespace) -> Task:
    if not arguments.fashion:
        raise FileNotFoundError("name a trained model with --fashion")
    return classification(
        arguments.fashion,
        read_idx(FASHION / "train-images-idx3-ubyte.gz")[:200],
        read_idx(FASHION / "t10k-images-idx3-ubyte.gz"),
        read_idx(FASHION / "t10k-labels-idx1-ubyte.gz"),
    )


def exported(name: str) -> Path:
    return next(cases_named([name])).path


def mean_cosine(found: list[Array], expected: list[Array]) -> float:
    a, b = np.concatenate(found), np.concatenate(expected)
    return float(np.mean((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)))


def minilm(arguments: argparse.Namespace) -> Task:
    """The text is Python's language reference, unless another is given."""
    from tokenizers import Tokenizer

    text = arguments.text.read_text() if arguments.text else " ".join(topics.values())
    sentences = sorted(
        set(re.findall(r"[A-Z][a-z ][\w ,;'-]{20,300}[.?!]", " ".join(text.split())))
    )
    random.Random(0).shuffle(sentences)
    tokenizer = Tokenizer.from_pretrained(RECIPES["minilm"].source)
    padded = [np.array(tokenizer.encode(sentence).ids, np.int64) for sentence in sentences[:264]]
    feeds = [
        {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        for ids in (row[None, row != 0] for row in padded)
    ]

    def score(found: list[Array], expected: list[Array]) -> float:
        return mean_cosine([y.mean(1) for y in found], [y.mean(1) for y in expected])

    return Task(exported("minilm"), feeds[:64], feeds[64:], "mean cosine", score, 0.01)


def resnet50_a1(_: argparse.Namespace) -> Task:
    """Random crops of three photographs: a measure of closeness to f32, and not of accuracy."""
    path, choose = exported("resnet50_a1"), random.Random(0)
    name, feeds = headrace.load(path).inputs[0].name, []
    for source in ("chelsea", "astronaut", "page") * 12:
        image = photograph(source)
        side = int(min(image.size) * choose.uniform(0.5, 1))
        left, top = choose.randint(0, image.width - side), choose.randint(0, image.height - side)
        crop = image.crop((left, top, left + side, top + side))
        feeds.append({name: imagenet_scale(pixels(crop, 224, 224))})

    def score(found: list[Array], expected: list[Array]) -> float:
        return mean_cosine([y - y.mean() for y in found], [y - y.mean() for y in expected])

    return Task(path, feeds[:18], feeds[18:], "logit cosine", score)


TASKS = {task.__name__: task for task in (mnist_mlp, fashion_cnn, minilm, resnet50_a1)}


def first_outputs(run: Callable[[Feeds], dict[str, Any]], tests: list[Feeds]) -> list[Array]:
    return [next(iter(run(feeds).values())) for feeds in tests]


def as_declared(tests: list[Feeds], model: headrace.Model) -> list[Feeds]:
    """A file that was written without samples takes the pictures of a perceptron as rows."""
    rows = {port.name for port in model.inputs if len(port.shape or ()) == 2}
    return [
        {name: x.reshape(len(x), -1) if name in rows else x for name, x in feeds.items()}
        for feeds in tests
    ]


def meets_target(name: str, task: Task, arguments: argparse.Namespace, file: Path) -> bool:
    expected = first_outputs(headrace.load(task.path, arguments.threads).run, task.tests)
    baseline, is_met = task.score(expected, expected), True
    for mode in arguments.modes:
        _, report = headrace.quantize(
            task.path,
            file,
            task.calibration if mode == "static" else None,
            threads=arguments.threads,
            **headrace_options(arguments),
        )
        model = headrace.load(file, arguments.threads)
        peer = partial(run_session, onnxruntime_session(file, arguments.threads))
        tests = as_declared(task.tests, model)
        ours, theirs = (
            task.score(first_outputs(run, tests), expected) for run in (model.run, peer)
        )
        misses = task.most_lost is not None and (
            baseline - ours > task.most_lost or report["int8_share"] < LEAST_SHARE
        )
        print(
            f"{name:13}{mode:9}{report['int8_share']:6.1%}  {task.measure:14}"
            f"{baseline:9.4f}{ours:10.4f}{theirs:13.4f}{'  MISSED' if misses else ''}",
            flush=True,
        )
        is_met &= not misses
    return is_met


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add_names(parser, TASKS)
    add("--fashion", type=Path, metavar="MODEL", help="a CNN trained on Fashion-MNIST, from 0 to 1")
    add("--text", type=Path, metavar="FILE", help="English prose, for MiniLM")
    add("-m", "--modes", nargs="+", choices=("static", "dynamic"), default=("static", "dynamic"))
    add("-t", "--threads", type=int, default=1)
    add_options(parser, "weight_bits=8")
    return parser.parse_args()


def main() -> int:
    arguments, is_met = parse_arguments(), True
    print(f"{'model':13}{'mode':9}{'int8':>6}  {'measure':14}{'f32':>9}  headrace  onnxruntime")
    for name in arguments.models:
        try:
            task = TASKS[name](arguments)
        except FileNotFoundError as error:
            print(f"skipped {name}: {error}", file=sys.stderr)
            continue
        with tempfile.TemporaryDirectory() as folder:
            is_met &= meets_target(name, task, arguments, Path(folder) / "int8.onnx")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
