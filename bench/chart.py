"""Draws the results that compare.py wrote with --json."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path, help="an .svg or .png file to write")
    arguments = parser.parse_args()
    rows = [row for row in json.loads(arguments.results.read_text())["rows"] if row["ratio"]]
    models = list(dict.fromkeys(row["model"] for row in rows))
    counts = sorted({row["threads"] for row in rows})

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "headrace"})
    figure = Figure(figsize=(7, 0.9 + 0.2 * len(rows)), layout="constrained")
    axes = figure.subplots()
    height = 0.8 / len(counts)
    for index, threads in enumerate(counts):
        chosen = [row for row in rows if row["threads"] == threads]
        places = [models.index(row["model"]) - 0.4 + (index + 0.5) * height for row in chosen]
        label = f"{threads} thread{'s' * (threads > 1)}"
        bars = axes.barh(places, [row["ratio"] for row in chosen], height, label=label)
        axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(models)), models)
    axes.invert_yaxis()
    axes.set_xlabel("speed of headrace over the faster of ONNX Runtime and OpenVINO")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(arguments.picture, metadata={"Date": None})


if __name__ == "__main__":
    main()
