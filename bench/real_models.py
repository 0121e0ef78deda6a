"""Inputs for the trained ONNX models under HEADRACE_MODELS, prepared as their SOURCE files say.

Each function gives samples of several shapes. The first has the shape that is timed.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw

from catalog import ROOT
from signals import Array, Feeds, imagenet_scale, photograph, pixels, voice

# For the streaming models: the output that becomes each input of the next run.
STATE = {
    "gtcrn": {name: f"{name}_out" for name in ("conv_cache", "tra_cache", "inter_cache")},
    "silero_vad": {"state": "stateN"},
}


def _bgr(images: list[Image.Image], height: int, width: int) -> Array:
    return np.concatenate([pixels(image, height, width)[:, ::-1] for image in images])


def _text_lines(count: int, height: int, width: int, right: int = 300) -> Array:
    """The heading of the page: upright, then upside down."""
    line = photograph("page").crop((0, 8, right, 38))
    return _bgr([line.rotate(180 * index) for index in range(count)], height, width) / 127.5 - 1


def gtcrn_frames(count: int) -> list[Feeds]:
    """Spectra of consecutive frames of noisy speech, each with a state of zeros."""
    sound = voice(256 * count + 1280) + np.random.default_rng(1).normal(0, 0.02, 256 * count + 1280)
    state = {
        "conv_cache": np.zeros((2, 1, 16, 16, 33), np.float32),
        "tra_cache": np.zeros((2, 3, 1, 1, 16), np.float32),
        "inter_cache": np.zeros((2, 1, 33, 16), np.float32),
    }
    window = np.sqrt(np.hanning(513)[:512])
    spectra = (
        np.fft.rfft(sound[1024 + 256 * index :][:512] * window, 512) for index in range(count)
    )
    return [
        {"mix": s.astype(np.complex64).view(np.float32).reshape(1, 257, 1, 2)} | state
        for s in spectra
    ]


def silero_frames(count: int, rate: int = 16000, batch: int = 1) -> list[Feeds]:
    """Consecutive frames of speech with their overlap, each with a state of zeros."""
    hop = 512 * rate // 16000
    sound = voice(hop * (count + batch + 2), rate)
    rest: Feeds = {"state": np.zeros((2, batch, 128), np.float32), "sr": np.array(rate, np.int64)}
    return [
        {
            "input": np.stack(
                [sound[hop * (index + row + 1) :][: hop + hop // 8] for row in range(batch)]
            )
        }
        | rest
        for index in range(count)
    ]


def magika() -> list[Feeds]:
    rows = []
    for name in ("bench/signals.py", "include/headrace.h", "Makefile"):
        content = (ROOT / name).read_bytes().strip()
        rows.append(list(content[:1024] + content[-1024:]))
    return [{"bytes": np.array(rows[:count], np.int32)} for count in (1, 3)]


def mnist_nhwc() -> list[Feeds]:
    """A seven, a one and a four."""
    digits = []
    for stroke in (
        [(7, 7), (20, 7), (12, 23)],
        [(15, 4), (13, 23)],
        [(10, 5), (7, 15), (19, 15), (18, 5), (17, 24)],
    ):
        image = Image.new("L", (28, 28))
        ImageDraw.Draw(image).line(stroke, fill=255, width=2)
        digits.append(np.asarray(image, np.float32)[..., None] / 255)
    return [{"input_1:0": np.stack(digits[:count])} for count in (1, 3)]


def ppocr_cls() -> list[Feeds]:
    return [
        {"x": _text_lines(count, 48, width, 130)} for count, width in ((1, 192), (2, 192), (3, 150))
    ]


def ppocr_det() -> list[Feeds]:
    shapes = ((1, 640, 640), (1, 192, 384), (2, 96, 224))
    return [
        {"x": imagenet_scale(_bgr([photograph("page")] * count, h, w))} for count, h, w in shapes
    ]


def ppocr_rec() -> list[Feeds]:
    return [{"x": _text_lines(count, 32, width)} for count, width in ((1, 320), (1, 277), (3, 200))]


def ultraface() -> list[Feeds]:
    return [
        {"input": (pixels(photograph(name), 240, 320) - 127) / 128}
        for name in ("astronaut", "chelsea")
    ]


def yolox_nms() -> list[Feeds]:
    return [{"images": _bgr([photograph("astronaut")], 416, 416)}]


def yunet_dynamic() -> list[Feeds]:
    faces = [photograph("astronaut"), photograph("chelsea")]
    shapes = ((1, 320, 320), (1, 224, 416), (2, 96, 64))
    return [{"input": _bgr(faces[:count], height, width)} for count, height, width in shapes]


SAMPLES: dict[str, Callable[[], list[Feeds]]] = {
    "gtcrn": lambda: gtcrn_frames(1),
    "magika": magika,
    "mnist_nhwc": mnist_nhwc,
    "ppocr_cls": ppocr_cls,
    "ppocr_det": ppocr_det,
    "ppocr_rec": ppocr_rec,
    "silero_vad": lambda: silero_frames(1) + silero_frames(1, 8000) + silero_frames(1, batch=3),
    "ultraface": ultraface,
    "yolox_nms": yolox_nms,
    "yunet_dynamic": yunet_dynamic,
    "yunet_int8": lambda: [{"input": _bgr([photograph("astronaut")], 640, 640)}],
}
