"""Exports the named models, or all, into the cache: NAME/model.onnx and NAME/sample_N.npz.

It runs in the PyTorch environment. A model that is already there is left alone.
"""

from __future__ import annotations

import shutil
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import numpy as np
import torch

from catalog import CACHE, RECIPES, Recipe
from networks import BUILDERS, Adapter, Network


def write_onnx(network: Network, recipe: Recipe, path: Path) -> None:
    traced = network.samples[-1]
    module = Adapter(network.module, lambda inner, *inputs: inner(*inputs)).eval()
    inputs = tuple(torch.from_numpy(array) for array in traced.values())
    if recipe.dynamo:
        free = tuple(
            dict.fromkeys(network.free_axes.get(name, ()), torch.export.Dim.DYNAMIC)
            for name in traced
        )
        options = {"dynamic_shapes": (free,), "external_data": False, "verbose": False}
    else:
        options = {"dynamic_axes": network.free_axes, "opset_version": 17}
    torch.onnx.export(
        module,
        inputs,
        str(path),
        input_names=list(traced),
        output_names=network.outputs,
        dynamo=recipe.dynamo,
        **options,
    )


def export(name: str) -> None:
    recipe = RECIPES[name]
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch, torch.no_grad():
        folder = Path(scratch) / name
        folder.mkdir()
        network = BUILDERS[recipe.builder](recipe)
        if isinstance(network.module, Path):
            shutil.copyfile(network.module, folder / "model.onnx")
        else:
            write_onnx(network, recipe, folder / "model.onnx")
        for index, sample in enumerate(network.samples):
            np.savez(folder / f"sample_{index}.npz", allow_pickle=False, **sample)
        folder.rename(CACHE / name)


def main(names: list[str]) -> int:
    warnings.simplefilter("ignore")
    CACHE.mkdir(parents=True, exist_ok=True)
    failed = []
    for name in names or RECIPES:
        if (CACHE / name).exists():
            continue
        print(f"exporting {name}", file=sys.stderr, flush=True)
        try:
            export(name)
        except Exception:  # One broken export should not cost all the others.
            traceback.print_exc()
            failed.append(name)
    if failed:
        print("could not export:", *failed, file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
