"""The worker that trains one task with headrace, or with one variant of PyTorch."""

from __future__ import annotations

import importlib
import sys
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from tasks import LEARNING_RATE, LORA_ALPHA, LORA_RANK, MOMENTUM, Task

from worker import Subject, serve


class Learner(Subject):
    def export(self, task: Task, path: Path) -> None:
        importlib.import_module("torch_side").export(task, path)

    def fetch_decoder(self) -> Path:
        return Path(importlib.import_module("torch_side").decoder_folder())

    def quantize_decoder(self, folder: Path, path: Path) -> None:
        config, weights = importlib.import_module("decoders.forms").read_model(folder)
        model = importlib.import_module("llama").build(config, weights, "grouped")
        importlib.import_module("headrace").quantize(model, path, bits=4)

    def start_torch(self, task: Task, variant: str, threads: int) -> float:
        """Returns the loss of the first step, as `start_headrace` does."""
        torch_side = importlib.import_module("torch_side")
        torch_side.import_library(task)
        self.import_bytes = self.peak_bytes()
        step = torch_side.make_step(task, variant, threads)
        self.run, self.feeds = lambda _: [step()], {}
        return float(self.outputs()[0])

    def start_headrace(self, task: Task, path: Path, options: dict[str, Any]) -> float:
        headrace = importlib.import_module("headrace")
        self.import_bytes = self.peak_bytes()
        settings: dict[str, Any] = {"momentum": MOMENTUM} if task.optimizer == "sgd" else {}
        if task.adapted:
            settings |= {"loss": "next_token", "lora": [f"*{name}" for name in task.adapted]}
            settings |= {"lora_rank": LORA_RANK, "lora_alpha": LORA_ALPHA}
        self.trainer = headrace.Trainer(
            path, optimizer=task.optimizer, lr=LEARNING_RATE, **settings, **options
        )
        self.feeds, labels = task.make_batch()
        self.run = lambda feeds: [self.trainer.step(feeds, labels).loss]
        return float(self.outputs()[0])

    def added_bytes(self) -> int:
        return self.peak_bytes() - self.import_bytes

    def plan(self) -> Any:
        return self.trainer.info["plan"]


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), Learner())
