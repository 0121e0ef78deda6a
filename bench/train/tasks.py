"""What is trained: a model, its batch and its optimiser."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

LEARNING_RATE = 1e-3
MOMENTUM = 0.9
VOCABULARY = 30522
DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"
LORA_RANK, LORA_ALPHA = 8, 16


class Task(NamedTuple):
    name: str
    batch: int
    size: int
    """The side of a picture, or the length of a sentence."""
    channels: int
    """0 for text."""
    classes: int
    optimizer: str
    adapted: tuple[str, ...] = ()
    """The layers of DECODER that get adapters. headrace has that in 4 bits, and PyTorch in f32."""
    is_padded: bool = True

    @property
    def variants(self) -> tuple[str, str]:
        """The ways in which PyTorch runs it: memory formats, or kinds of attention."""
        return ("contiguous", "channels_last") if self.channels else ("eager", "sdpa")

    def make_batch(self) -> tuple[dict[str, Any], Any]:
        """The inputs by name, and the labels."""
        random = np.random.default_rng(0)
        labels = random.integers(self.classes or 1, size=self.batch)
        if self.channels:
            shape = (self.batch, self.channels, self.size, self.size)
            return {"x": random.standard_normal(shape, dtype=np.float32)}, labels
        ids = random.integers(VOCABULARY, size=(self.batch, self.size))
        lengths = random.integers(self.size // 2, self.size + 1, size=(self.batch, 1))
        mask = (np.arange(self.size) < (lengths if self.is_padded else self.size)) * np.ones_like(
            ids
        )
        if self.adapted:
            labels = np.where(mask, ids, -100)
        return {"input_ids": ids, "attention_mask": mask}, labels


TASKS = {
    task.name: task
    for task in (
        Task("cnn", 64, 28, 1, 10, "adam"),
        Task("resnet18", 16, 224, 3, 1000, "sgd"),
        Task("mobilenet_v2", 16, 224, 3, 1000, "sgd"),
        Task("minilm", 16, 128, 0, 2, "adamw", is_padded=False),
        Task("minilm_padded", 16, 128, 0, 2, "adamw"),
        Task("smollm2_lora", 2, 128, 0, 0, "adamw", ("q_proj", "v_proj"), is_padded=False),
    )
}
