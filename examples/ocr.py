"""Prints the text of an image, with PP-OCR's detection and recognition models as published.

    python examples/ocr.py page.png --detector ch_PP-OCRv3_det --recogniser en_rec \\
        --dictionary en_dict.txt --height 32
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

import headrace

Array = NDArray[np.floating[Any]]

SHORTEST_SIDE, LONGEST_SIDE = 480, 1600  # of the image that the detector sees
TEXT_THRESHOLD, REGION_THRESHOLD = 0.3, 0.6
SMALLEST_REGION = 10  # pixels
STRIDE = 32  # of the detector, whose sides are multiples of it
MARGIN = 1.2  # the detector marks a shrunken core of each line


class Line(NamedTuple):
    """A rotated rectangle. `along` is a unit vector in the direction of reading."""

    centre: Array
    along: Array
    length: float
    height: float


def run(
    model: headrace.Model, image: Image.Image, mean: list[float], deviation: list[float]
) -> Array:
    blue_first = np.asarray(image, np.float32)[..., ::-1] / 255
    batch = ((blue_first - mean) / deviation).transpose(2, 0, 1)[None].astype(np.float32)
    outputs = model.run({model.inputs[0].name: batch})
    return np.asarray(outputs[model.outputs[0].name][0])


def regions(mask: NDArray[np.bool_]) -> Iterator[NDArray[np.int64]]:
    """The (x, y) of the pixels of each connected region."""
    left = {(x, y) for y, x in np.argwhere(mask).tolist()}
    while left:
        region = [left.pop()]
        for x, y in region:
            neighbours = left & {(x - 1, y), (x + 1, y), (x, y - 1), (x, y + 1)}
            left -= neighbours
            region.extend(neighbours)
        yield np.array(region)


def enclose(points: Array) -> Line:
    """The smallest rectangle within 45 degrees of level, grown to the whole line."""
    angles = np.radians(np.arange(-45, 45, 0.25))
    frames = np.array([[np.cos(angles), np.sin(angles)], [-np.sin(angles), np.cos(angles)]])
    frame = min(frames.transpose(2, 0, 1), key=lambda axes: np.ptp(axes @ points.T, axis=1).prod())
    turned = frame @ points.T
    length, height = np.ptp(turned, axis=1) + 1
    growth = MARGIN * length * height / (length + height)
    centre = (turned.min(axis=1) + turned.max(axis=1)) / 2 @ frame
    return Line(centre, frame[0], length + growth, height + growth)


def detect(detector: headrace.Model, image: Image.Image) -> Iterator[Line]:
    scale = min(max(1, SHORTEST_SIDE / min(image.size)), LONGEST_SIDE / max(image.size))
    width, height = (max(1, round(side * scale / STRIDE)) * STRIDE for side in image.size)
    (chances,) = run(
        detector, image.resize((width, height)), [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    )
    for pixels in regions(chances > TEXT_THRESHOLD):
        confidence = chances[pixels[:, 1], pixels[:, 0]].mean()
        if len(pixels) >= SMALLEST_REGION and confidence > REGION_THRESHOLD:
            yield enclose((pixels + 0.5) * image.size / (width, height))


def cut_out(image: Image.Image, line: Line, height: int) -> Image.Image:
    across = np.array([-line.along[1], line.along[0]])
    corner = line.centre - (line.along * line.length + across * line.height) / 2
    mapping = np.column_stack([line.along, across, corner]).ravel().tolist()
    size = round(line.length), round(line.height)
    paper = image.resize((1, 1)).getpixel((0, 0))
    level = image.transform(
        size, Image.Transform.AFFINE, mapping, Image.Resampling.BICUBIC, fillcolor=paper
    )
    return level.resize((max(height, round(height * line.length / line.height)), height))


def recognise(recogniser: headrace.Model, strip: Image.Image, letters: list[str]) -> str:
    """Greedy CTC: the best class of each step, without repeats. Class 0 is the blank."""
    chances = run(recogniser, strip, [0.5], [0.5])
    if not 0 <= len(letters) - chances.shape[1] <= 1:
        raise ValueError(
            f"the recogniser has {chances.shape[1]} classes; the dictionary gives {len(letters)}"
        )
    best = chances.argmax(axis=1)
    return "".join(letters[index] for index in best[np.diff(best, prepend=0) != 0]).strip()


def in_rows(lines: list[Line]) -> Iterator[list[Line]]:
    """From the top down; pieces side by side make one row, from left to right."""
    lines = sorted(lines, key=lambda line: line.centre[1])
    while lines:
        count = sum(line.centre[1] - lines[0].centre[1] < lines[0].height / 2 for line in lines)
        yield sorted(lines[:count], key=lambda line: line.centre[0])
        lines = lines[count:]


def open_image(path: Path) -> Image.Image:
    """Upright, and with white behind whatever is transparent."""
    image = ImageOps.exif_transpose(Image.open(path)).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("image", type=Path)
    add("--detector", type=Path, required=True, help="the folder of a detection model")
    add("--recogniser", type=Path, required=True, help="the folder of a recognition model")
    add("--dictionary", type=Path, help="one letter a line (default: the recogniser's en_dict.txt)")
    add("--height", type=int, help="of the recogniser's input (default: 32 for v2, else 48)")
    arguments = parser.parse_args()
    try:
        image = open_image(arguments.image)
        detector, recogniser = map(headrace.load, (arguments.detector, arguments.recogniser))
        dictionary = arguments.dictionary or arguments.recogniser / "en_dict.txt"
        letters = ["", *dictionary.read_text("utf-8-sig").splitlines(), " "]
        height = arguments.height or (32 if "rnn" in recogniser.info["operators"] else 48)
        for row in in_rows(list(detect(detector, image))):
            pieces = (recognise(recogniser, cut_out(image, line, height), letters) for line in row)
            print(" ".join(pieces))
    except (OSError, ValueError, headrace.Error) as error:
        sys.exit(f"ocr: {error}")


if __name__ == "__main__":
    main()
