"""Writes torch_functions.py through both of PyTorch's exporters, with PyTorch's answers."""

import argparse
import logging
import warnings
from pathlib import Path

import numpy as np
import torch

torch.manual_seed(0)  # before the layers draw their weights

from torch_functions import FUNCTIONS, LAYERS, SCRIPTS  # noqa: E402

GROUP = 8  # functions in one file, since an export has a high fixed cost


class Several(torch.nn.Module):
    def __init__(self, names):
        super().__init__()
        self.names = names
        self.layers = torch.nn.ModuleDict({n: LAYERS[n][0] for n in names if n in LAYERS})

    def compute(self, name, x):
        if name in FUNCTIONS:
            return FUNCTIONS[name](x)
        prepare = LAYERS[name][1]
        y = self.layers[name](prepare(x) if prepare else x)
        return y[0] if isinstance(y, tuple) else y

    def forward(self, x):
        return tuple(self.compute(name, x) for name in self.names)


def export(module, names, x, path, **keywords):
    with torch.no_grad():
        outputs = module(x)
    outputs = outputs if isinstance(outputs, tuple) else [outputs]
    labels = [f"out_{name}" for name in names]
    torch.onnx.export(
        module, (x,), path, input_names=["x"], output_names=labels, verbose=False, **keywords
    )
    arrays = {label: y.numpy() for label, y in zip(labels, outputs, strict=True)}
    np.savez(path.with_suffix(".npz"), x=x.numpy(), **arrays)


def export_group(names, x, folder, exporter):
    """Halves a group that the exporter refuses, until the cause is alone."""
    path = folder / f"{exporter}-{names[0]}.onnx"
    keywords = {"dynamo": True} if exporter == "dynamo" else {"dynamo": False, "opset_version": 20}
    try:
        export(Several(names).eval(), names, x, path, **keywords)
    except Exception as error:
        if len(names) == 1:
            print(f"skipped: {exporter} cannot export {names[0]} ({type(error).__name__})")
            return
        export_group(names[: len(names) // 2], x, folder, exporter)
        export_group(names[len(names) // 2 :], x, folder, exporter)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=[*FUNCTIONS, *LAYERS])
    parser.add_argument("--exporter", choices=["torchscript", "dynamo"], action="append")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    torch.set_num_threads(1)
    arguments.folder.mkdir(parents=True, exist_ok=True)
    x = torch.randn(2, 4, 5, 7)
    for exporter in arguments.exporter or ["torchscript", "dynamo"]:
        for start in range(0, len(arguments.names), GROUP):
            export_group(arguments.names[start : start + GROUP], x, arguments.folder, exporter)
    for function in SCRIPTS:
        name, free = function.__name__, {"x": {0: "n"}}
        path = arguments.folder / f"script-{name}.onnx"
        export(torch.jit.script(function), [name], x, path, dynamo=False, dynamic_axes=free)


if __name__ == "__main__":
    main()
