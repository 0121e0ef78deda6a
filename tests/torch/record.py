"""Exports networks from PyTorch, with their gradients in f64 and f32 and 20 steps of their loss.

record.py FOLDER [NAME]...
"""

import copy
import sys
import warnings
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
import torchvision
from torch import nn

STEPS = 20
BATCHES = 4
CLASSES = 10


def small_cnn():
    def block(inputs, outputs):
        conv = nn.Conv2d(inputs, outputs, 3, padding=1)
        return [conv, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]

    head = [nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, CLASSES)]
    return nn.Sequential(*block(1, 32), *block(32, 64), *head)


class MiniLM(nn.Module):
    def __init__(self):
        import transformers

        super().__init__()
        config = transformers.BertConfig(
            hidden_size=384,
            num_hidden_layers=6,
            num_attention_heads=12,
            intermediate_size=1536,
            hidden_dropout_prob=0,
            attention_probs_dropout_prob=0,
            num_labels=CLASSES,
        )
        self.encoder = transformers.BertForSequenceClassification(config)

    def forward(self, ids, mask):
        return self.encoder(input_ids=ids, attention_mask=mask).logits


def pictures(*shape):
    return lambda: [torch.randn(shape)]


def sentences():
    mask = torch.arange(16) < torch.randint(8, 17, (4, 1))
    return [torch.randint(1, 2000, (4, 16)), mask.long()]


# How to make each network and one batch of its inputs, and Adam's learning rate.
CASES = {
    "cnn": (small_cnn, pictures(16, 1, 28, 28), 1e-3),
    "resnet18": (
        lambda: torchvision.models.resnet18(num_classes=CLASSES),
        pictures(8, 3, 64, 64),
        1e-4,
    ),
    "mobilenet_v2": (
        lambda: torchvision.models.mobilenet_v2(num_classes=CLASSES, dropout=0),
        pictures(8, 3, 64, 64),
        1e-4,
    ),
    "minilm": (MiniLM, sentences, 1e-4),
}


def loss_of(network, batch):
    dtype = next(network.parameters()).dtype
    inputs = [x.to(dtype) if x.is_floating_point() else x for x in batch[:-1]]
    return nn.functional.cross_entropy(network(*inputs), batch[-1])


def train(network, batches, rate):
    """The first gradients and the losses."""
    optimizer = torch.optim.Adam(network.train().parameters(), rate)
    results = {"losses": np.zeros(STEPS)}
    for step in range(STEPS):
        optimizer.zero_grad()
        loss = loss_of(network, batches[step % BATCHES])
        loss.backward()
        if step == 0:
            results |= {name: p.grad.numpy().copy() for name, p in network.named_parameters()}
        optimizer.step()
        results["losses"][step] = loss.item()
    return results


def shift_away_from_zero(norm, _, y):
    """A forward hook that moves each channel's bias a little, to where no output is near zero."""
    shifts = torch.linspace(-0.01, 0.01, 41)
    margins = torch.stack([(y + shift).abs().amin((0, 2, 3)) for shift in shifts])
    best = shifts[margins.argmax(0)]
    norm.bias += best
    return y + best[:, None, None]


@torch.no_grad()
def avoid_kinks(network, inputs):
    """Within rounding of zero, a ReLU's slope is 0 or 1 by chance, which alters gradients."""
    hooks = [
        norm.register_forward_hook(shift_away_from_zero)
        for block in network.modules()
        if isinstance(block, nn.Sequential)
        for norm, activation in pairwise(block)
        if isinstance(norm, nn.BatchNorm2d) and isinstance(activation, nn.ReLU | nn.ReLU6)
    ]
    network.train()(*inputs)
    network.eval()
    for hook in hooks:
        hook.remove()


def record(folder, make_network, make_inputs, rate):
    torch.manual_seed(0)
    network = make_network().eval()
    inputs = [make_inputs() for _ in range(BATCHES)]
    batches = [[*each, torch.randint(CLASSES, (len(each[0]),))] for each in inputs]
    avoid_kinks(network, inputs[0])
    folder.mkdir(parents=True, exist_ok=True)
    # At batch 1 and without folding, which keeps batch norm and the parameters' names.
    sample = tuple(x[:1] for x in inputs[0])
    torch.onnx.export(
        network, sample, folder / "model.onnx", do_constant_folding=False, dynamo=False
    )
    np.savez(folder / "batches.npz", *map(torch.stack, zip(*batches, strict=True)), rate=rate)
    np.savez(folder / "f64.npz", **train(copy.deepcopy(network).double(), batches, rate))
    np.savez(folder / "f32.npz", **train(network, batches, rate))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for case in sys.argv[2:] or CASES:
        record(Path(sys.argv[1], case), *CASES[case])
