"""Trains what record.py exported, and holds the gradients and the loss curves to PyTorch's in f64.

    compare.py FOLDER [NAME]...

A gradient may be off by 1e-3 of its largest magnitude, and a loss by 1e-3 of the first one, or
either by five times the error of PyTorch's own f32.
"""

import sys
from pathlib import Path

import numpy as np

import headrace

TOLERANCE = 1e-3
TIMES_F32 = 5


def share_of_bound(ours, exact, rounded):
    """Our error over that which is allowed."""
    bound = max(TOLERANCE * np.abs(exact).max(), TIMES_F32 * np.abs(rounded - exact).max())
    return float(np.abs(ours - exact).max() / max(bound, 1e-30))


def compare(folder):
    data = dict(np.load(folder / "batches.npz"))
    exact, rounded = dict(np.load(folder / "f64.npz")), dict(np.load(folder / "f32.npz"))
    trainer = headrace.Trainer(folder / "model.onnx", lr=float(data.pop("rate")))
    batches = list(zip(*data.values(), strict=True))
    names = [port.name for port in trainer.inputs]
    ours = {"losses": np.zeros_like(exact["losses"])}
    for step in range(len(exact["losses"])):
        *inputs, labels = batches[step % len(batches)]
        ours["losses"][step] = trainer.step(dict(zip(names, inputs, strict=True)), labels).loss
        if step == 0:
            ours |= trainer.gradients()
    if ours.keys() != exact.keys():
        print(f"{folder.name}: the parameters differ: {sorted(ours.keys() ^ exact.keys())}")
        return False
    shares = {name: share_of_bound(ours[name], exact[name], rounded[name]) for name in exact}
    curve = shares.pop("losses")
    worst = max(shares, key=shares.get)
    print(
        f"{folder.name}: the worst of {len(shares)} gradients ({worst}) is at {shares[worst]:.3f} "
        f"of its bound, and the curve at {curve:.3f}; the loss goes from {ours['losses'][0]:.4f} "
        f"to {ours['losses'][-1]:.4f} (PyTorch: {exact['losses'][-1]:.4f})"
    )
    return shares[worst] <= 1 and curve <= 1


if __name__ == "__main__":
    root = Path(sys.argv[1])
    folders = [root / name for name in sys.argv[2:]] or sorted(root.iterdir())
    results = [compare(folder) for folder in folders]
    sys.exit(not results or not all(results))
