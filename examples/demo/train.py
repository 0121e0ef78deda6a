"""Train the demo's Fashion-MNIST classifier, and write it with its labels and sample pictures.

Needs PyTorch, onnx, Pillow and Debian's dataset-fashion-mnist. It takes a few minutes on one core.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

LABELS = (
    "T-shirt",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
)
SAMPLE_LABELS = ("Trouser", "Pullover", "Dress", "Bag", "Ankle boot")
SIDE = 28
BATCH = 128


def read_split(folder: Path, split: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the pictures, as [N, 1, 28, 28] bytes, and their classes."""

    def read(name: str, header_size: int) -> torch.Tensor:
        data = gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(data, np.uint8, offset=header_size))

    return read("images-idx3", 16).reshape(-1, 1, SIDE, SIDE), read("labels-idx1", 8).long()


def build_network() -> nn.Module:
    def stage(inputs: int, outputs: int) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]

    return nn.Sequential(
        *stage(1, 16),
        *stage(16, 32),
        *stage(32, 64),
        nn.Flatten(),
        nn.Linear(64 * 3 * 3, len(LABELS)),
    )


def train(network: nn.Module, pictures: torch.Tensor, classes: torch.Tensor, epochs: int) -> None:
    optimizer = torch.optim.AdamW(network.parameters())
    steps = epochs * -(-len(pictures) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=steps)
    for epoch in range(epochs):
        for batch in torch.randperm(len(pictures)).split(BATCH):
            loss = nn.functional.cross_entropy(network(pictures[batch] / 255), classes[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
        print(f"epoch {epoch + 1}: loss {loss.item():.3f}", flush=True)


@torch.no_grad()
def accuracy(network: nn.Module, pictures: torch.Tensor, classes: torch.Tensor) -> float:
    scores = torch.cat([network(batch / 255) for batch in pictures.split(BATCH)])
    return float((scores.argmax(1) == classes).float().mean())


def write_samples(folder: Path, pictures: torch.Tensor, classes: torch.Tensor) -> None:
    """Write the first picture of each sample class, named after that class."""
    folder.mkdir(exist_ok=True)
    for label in SAMPLE_LABELS:
        picture = pictures[classes == LABELS.index(label)][0, 0]
        Image.fromarray(picture.numpy()).save(folder / f"{label.lower().replace(' ', '-')}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--out", type=Path, default=Path(__file__).parent)
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()

    torch.manual_seed(0)
    network = build_network().to(memory_format=torch.channels_last)
    train(network, *read_split(arguments.data, "train"), arguments.epochs)
    classifier = nn.Sequential(network, nn.Softmax(1)).eval()
    pictures, classes = read_split(arguments.data, "t10k")
    print(f"test accuracy {accuracy(classifier, pictures, classes):.2%}")

    torch.onnx.export(
        classifier,
        (pictures[:1] / 255,),
        arguments.out / "fashion.onnx",
        input_names=["picture"],
        output_names=["probabilities"],
        dynamic_axes={"picture": {0: "batch"}, "probabilities": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    (arguments.out / "labels.txt").write_text("\n".join(LABELS) + "\n")
    write_samples(arguments.out / "pictures", pictures, classes)


if __name__ == "__main__":
    main()
