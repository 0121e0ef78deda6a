"""Pictures and sound on which networks give meaningful outputs, as they do not on white noise."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from catalog import MODELS

Array = NDArray[Any]
Feeds = dict[str, Array]


def _clouds(seed: int) -> Image.Image:
    """Noise with the 1/f spectrum of a photograph."""
    frequency = np.hypot(*np.meshgrid(np.fft.fftfreq(512), np.fft.fftfreq(512))) + 1 / 512
    noise = np.fft.ifft2(
        np.fft.fft2(np.random.default_rng(seed).normal(size=(3, 512, 512))) / frequency
    ).real
    pixels = (noise - noise.mean()) / noise.std() * 60 + 120
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8).transpose(1, 2, 0))


def has_photographs() -> bool:
    return (MODELS / "images").is_dir()


def photograph(name: str) -> Image.Image:
    """One of the pictures beside the real models, or clouds where those are missing."""
    path = MODELS / "images" / f"{name}.png"
    return Image.open(path).convert("RGB") if has_photographs() else _clouds(len(name))


def pixels(image: Image.Image, height: int, width: int) -> Array:
    """RGB from 0 to 255, of shape [1, 3, height, width]."""
    resized = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR), np.float32)
    return np.ascontiguousarray(resized.transpose(2, 0, 1)[None])


def imagenet_scale(batch: Array) -> Array:
    mean = np.array([0.485, 0.456, 0.406], np.float32).reshape(3, 1, 1)
    deviation = np.array([0.229, 0.224, 0.225], np.float32).reshape(3, 1, 1)
    return np.ascontiguousarray((batch / 255 - mean) / deviation, np.float32)


def pictures(count: int, height: int, width: int) -> Array:
    """Different views of the photographs, from 0 to 255. The first is the middle of the cat."""
    views = []
    for index in range(count):
        image = photograph(("chelsea", "astronaut")[index % 2])
        side = int(min(image.size) * 0.9 ** (1 + index // 2 * 2))
        left, top = (image.width - side) // 2, (image.height - side) // 2
        view = image.crop((left, top, left + side, top + side)).rotate(index // 2 * 90)
        views.append(pixels(view, height, width))
    return np.concatenate(views)


def voice(samples: int, rate: int = 16000) -> Array:
    """Vowels from a synthetic speaker: harmonics of a gliding pitch, shaped by moving formants."""
    time = np.arange(samples) / rate
    pitch = 130 + 25 * np.sin(2 * np.pi * 1.7 * time)
    phase = 2 * np.pi * np.cumsum(pitch) / rate
    mouth = np.sin(2 * np.pi * 2.3 * time)
    formants = (600 + 180 * mouth, 1400 - 400 * mouth, 2600 + 0 * mouth)
    sound = np.zeros(samples)
    for harmonic in range(1, 24):
        gain = sum(1 / (1 + ((harmonic * pitch - formant) / 90) ** 2) for formant in formants)
        sound += gain / harmonic * np.sin(harmonic * phase)
    sound *= 0.6 - 0.4 * np.cos(2 * np.pi * 3.5 * time)
    hiss = np.random.default_rng(0).normal(0, 0.003, samples)
    return np.asarray(0.4 * sound / np.abs(sound).max() + hiss, np.float32)
