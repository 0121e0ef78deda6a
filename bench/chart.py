"""Draws the results that compare.py wrote with --json."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

TITLES = {
    "resnet18": "ResNet-18",
    "resnet50": "ResNet-50",
    "mobilenet_v2": "MobileNetV2",
    "efficientnet_b0": "EfficientNet-B0",
    "minilm": "MiniLM-L6",
    "bert_base": "BERT-base",
    "ppocr_det": "PP-OCR detection",
    "ppocr_rec": "PP-OCR recognition",
    "yunet_dynamic": "YuNet",
    "silero_vad": "Silero VAD",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("image", type=Path, help="an .svg or .png file to write")
    arguments = parser.parse_args()
    rows = [row for row in json.loads(arguments.results.read_text())["rows"] if row["ratio"]]
    models = list(dict.fromkeys(row["model"] for row in rows))
    counts = sorted({row["threads"] for row in rows})

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "headrace"})
    figure = Figure(figsize=(7, 0.6 + 0.14 * len(rows)), layout="constrained")
    axes = figure.subplots()
    height = 0.8 / len(counts)
    for index, threads in enumerate(counts):
        chosen = [row for row in rows if row["threads"] == threads]
        places = [models.index(row["model"]) - 0.4 + (index + 0.5) * height for row in chosen]
        label = f"{threads} thread{'s' * (threads > 1)}"
        bars = axes.barh(places, [row["ratio"] for row in chosen], height, label=label)
        axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(models)), [TITLES.get(model, model) for model in models])
    axes.invert_yaxis()
    axes.margins(x=0.08)
    axes.set_xlabel("speed in f32, where the faster of ONNX Runtime and OpenVINO is 1")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(arguments.image, metadata={"Date": None})


if __name__ == "__main__":
    main()
