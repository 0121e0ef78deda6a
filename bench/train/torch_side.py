"""The models in PyTorch, with seeded random weights and no dropout: their export and their step."""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from tasks import LEARNING_RATE, MOMENTUM, VOCABULARY, Task
from torch import nn


def import_library(task: Task) -> Any:
    """Apart from `build`, so that the import's memory can be left out."""
    importlib.import_module("torch._dynamo")  # An optimiser would import it on first use.
    if task.channels:
        return importlib.import_module("torchvision.models")
    return importlib.import_module("transformers.models.bert.modeling_bert")


class SentenceClassifier(nn.Module):
    """MiniLM-L6 with a classifier head."""

    def __init__(self, task: Task, attention: str) -> None:
        super().__init__()
        library = import_library(task)
        config = library.BertConfig(
            vocab_size=VOCABULARY,
            hidden_size=384,
            num_hidden_layers=6,
            num_attention_heads=12,
            intermediate_size=1536,
            hidden_dropout_prob=0.0,
            attention_probs_dropout_prob=0.0,
            num_labels=task.classes,
            attn_implementation=attention,
        )
        self.inner = library.BertForSequenceClassification(config)

    def forward(self, input_ids: Any, attention_mask: Any) -> Any:
        return self.inner(input_ids=input_ids, attention_mask=attention_mask).logits


def small_cnn(task: Task) -> Any:
    layers = []
    for inputs, outputs in (task.channels, 32), (32, 64):
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    features = nn.Linear(64 * (task.size // 4) ** 2, 128)
    return nn.Sequential(*layers, nn.Flatten(), features, nn.ReLU(), nn.Linear(128, task.classes))


def build(task: Task, variant: str) -> Any:
    torch.manual_seed(0)
    if not task.channels:
        return SentenceClassifier(task, variant)
    if task.name == "cnn":
        return small_cnn(task)
    model = import_library(task).get_model(task.name, num_classes=task.classes)
    for layer in model.modules():
        if isinstance(layer, nn.Dropout):
            layer.p = 0.0
    return model


def export(task: Task, path: Path) -> None:
    """Without constant folding, the exporter keeps batch norm."""
    feeds, _ = task._replace(batch=2).make_batch()
    partial = path.with_suffix(".partial")
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            build(task, task.variants[0]).eval(),
            tuple(map(torch.from_numpy, feeds.values())),
            str(partial),
            input_names=list(feeds),
            output_names=["logits"],
            dynamic_axes={name: {0: "batch"} for name in [*feeds, "logits"]},
            do_constant_folding=False,
            opset_version=17,
            dynamo=False,
        )
    partial.rename(path)


def make_step(task: Task, variant: str, threads: int) -> Callable[[], float]:
    """A function that trains on the task's batch and returns the loss."""
    torch.set_num_threads(threads)
    model = build(task, variant).train()
    feeds, labels = task.make_batch()
    inputs = [torch.from_numpy(array) for array in feeds.values()]
    if variant == "channels_last":
        model = model.to(memory_format=torch.channels_last)
        inputs = [x.contiguous(memory_format=torch.channels_last) for x in inputs]
    kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}
    settings = {"momentum": MOMENTUM} if task.optimizer == "sgd" else {}
    optimizer = kind[task.optimizer](model.parameters(), LEARNING_RATE, fused=True, **settings)

    def step() -> float:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(*inputs), torch.from_numpy(labels))
        loss.backward()
        optimizer.step()
        return float(loss.detach())

    return step
