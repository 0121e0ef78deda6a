"""The models in PyTorch, without dropout: their export and their step.

The language model is pretrained, and the others have seeded random weights.
"""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from tasks import DECODER, LEARNING_RATE, LORA_ALPHA, LORA_RANK, MOMENTUM, VOCABULARY, Task
from torch import nn

from catalog import CACHE


def import_library(task: Task) -> Any:
    """Apart from `build`, so that the import's memory can be left out."""
    importlib.import_module("torch._dynamo")  # An optimiser would import it on first use.
    if task.adapted:
        importlib.import_module("peft")
        return importlib.import_module("transformers.models.llama.modeling_llama")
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


def decoder_folder() -> Path:
    folder = CACHE / "smollm2_135m"
    for name in "config.json", "model.safetensors":
        if not (folder / name).exists():
            importlib.import_module("huggingface_hub").hf_hub_download(
                DECODER, name, local_dir=folder
            )
    return folder


def adapted_decoder(task: Task, attention: str) -> Any:
    peft = importlib.import_module("peft")
    model = import_library(task).LlamaForCausalLM.from_pretrained(
        decoder_folder(), dtype=torch.float32, attn_implementation=attention, use_cache=False
    )
    config = peft.LoraConfig(r=LORA_RANK, lora_alpha=LORA_ALPHA, target_modules=list(task.adapted))
    return peft.get_peft_model(model, config)


def small_cnn(task: Task) -> Any:
    layers = []
    for inputs, outputs in (task.channels, 32), (32, 64):
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    features = nn.Linear(64 * (task.size // 4) ** 2, 128)
    return nn.Sequential(*layers, nn.Flatten(), features, nn.ReLU(), nn.Linear(128, task.classes))


def build(task: Task, variant: str) -> Any:
    torch.manual_seed(0)
    if task.adapted:
        return adapted_decoder(task, variant)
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
    trained = [each for each in model.parameters() if each.requires_grad]
    optimizer = kind[task.optimizer](trained, LEARNING_RATE, fused=True, **settings)

    def step() -> float:
        optimizer.zero_grad()
        if task.adapted:
            loss = model(*inputs, labels=torch.from_numpy(labels)).loss
        else:
            loss = nn.functional.cross_entropy(model(*inputs), torch.from_numpy(labels))
        loss.backward()
        optimizer.step()
        return float(loss.detach())

    return step
