"""Saves models with MXNet, each beside its inputs and MXNet's outputs.

tests/python/test_mxnet.py compares headrace with what was recorded.
"""

import argparse
import os
import shutil
import sys
import traceback
from functools import partial
from pathlib import Path

import architectures
import mxnet as mx
import numpy as np
import operators

rng = np.random.RandomState(2)


def save_arrays(folder, feeds, outputs):
    arrays = {f"in/{name}": array for name, array in feeds.items()}
    arrays.update({f"out/{index}": output.asnumpy() for index, output in enumerate(outputs)})
    np.savez(folder / "arrays.npz", **arrays)


def run(symbol, feeds, weights, is_train=False):
    """Labels stay as they were allocated."""
    shapes = {name: array.shape for name, array in feeds.items()}
    types = {name: array.dtype for name, array in feeds.items()}
    executor = symbol.simple_bind(mx.cpu(), "null", types, **shapes)
    for name, array in {**executor.arg_dict, **executor.aux_dict}.items():
        if name in feeds or name in weights:
            array[:] = feeds[name] if name in feeds else weights[name]
    return executor.forward(is_train=is_train)


def random_weights(symbol, feeds):
    """Keys have the prefixes of a checkpoint."""
    arguments, _, statistics = symbol.infer_shape(**{k: v.shape for k, v in feeds.items()})
    names = symbol.list_arguments() + symbol.list_auxiliary_states()
    weights = {}
    for name, shape in zip(names, arguments + statistics, strict=True):
        if name not in feeds and not name.endswith("label"):
            prefix = "aux" if name in symbol.list_auxiliary_states() else "arg"
            low = 0.1 if name.endswith("var") else -0.7
            weights[f"{prefix}:{name}"] = mx.nd.array(rng.uniform(low, 0.7, shape))
    return weights


def without_prefixes(weights):
    return {name.partition(":")[2]: array for name, array in weights.items()}


def record_symbol(symbol, feeds, folder):
    weights = random_weights(symbol, feeds)
    symbol.save(str(folder / "model-symbol.json"))
    if weights:
        mx.nd.save(str(folder / "model-0000.params"), weights)
    save_arrays(folder, feeds, run(symbol, feeds, without_prefixes(weights)))


def record_operator(build, arrays, folder):
    feeds = {f"x{index}": array for index, array in enumerate(arrays)}
    inputs = [mx.sym.var(name, shape=x.shape, dtype=x.dtype) for name, x in feeds.items()]
    record_symbol(build(*inputs), feeds, folder)


def record_face_proposals(folder):
    feeds = {"data": operators.uniform(1, 3, 13, 17)}
    record_symbol(architectures.face_proposals(), feeds, folder)


def record_layouts(folder):
    """The same weights as a V3 file and as sparse arrays, in files of their own."""
    layer = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=4, no_bias=True, name="fc")
    weight = mx.nd.array([[0, 1, 2], [0, 0, 0], [3, 0, 0], [0, 0, -4]])
    feeds = {"data": operators.uniform(2, 3)}
    layer.save(str(folder / "model-symbol.json"))
    mx.nd.save(str(folder / "model-0000.params"), {"arg:fc_weight": weight})
    for storage in ("csr", "row_sparse"):
        sparse = weight.tostype(storage)
        sparse.wait_to_read()  # Saving reads the size of the stored values without waiting.
        mx.nd.save(str(folder / storage), {"arg:fc_weight": sparse})
    with mx.np_shape():
        mx.nd.save(str(folder / "v3"), {"arg:fc_weight": weight, "scalar": mx.nd.zeros(())})
    save_arrays(folder, feeds, run(layer, feeds, {"fc_weight": weight}))


@mx.init.register
class Initializer(mx.init.Xavier):
    """GluonCV leaves some vectors to the default initializer."""

    def _init_weight(self, name, array):
        if array.ndim > 1:
            super()._init_weight(name, array)
        else:
            array[:] = 1


def calibrate(prefix, x):
    """One training step's statistics keep the activations of a random network in range."""
    symbol, weights = mx.sym.load(f"{prefix}-symbol.json"), mx.nd.load(f"{prefix}-0000.params")
    # With shifts near zero, each ReLU and norm would magnify rounding errors, past any tolerance.
    for name, array in weights.items():
        if name.endswith(("gamma", "beta", "bias")):
            array[:] = rng.uniform(0.3, 0.8, array.shape)
    norms = {}
    for value in symbol.get_internals():
        children = value.get_children()
        operands = [] if children is None else list(children)
        if len(operands) == 5 and operands[4].name.endswith("_var"):
            norms[operands[3].name, operands[4].name] = operands[0]
    if norms:
        inputs = run(
            mx.sym.Group(list(norms.values())), {"data": x}, without_prefixes(weights), True
        )
        for (mean, variance), array in zip(norms, inputs, strict=True):
            channels = np.moveaxis(array.asnumpy(), 1, 0).reshape(array.shape[1], -1)
            weights[f"aux:{mean}"][:] = channels.mean(1)
            weights[f"aux:{variance}"][:] = channels.var(1)
    mx.nd.save(f"{prefix}-0000.params", weights)


def record_checkpoint(prefix, feeds, folder):
    symbol = mx.sym.load(f"{prefix}-symbol.json")
    weights = without_prefixes(mx.nd.load(f"{prefix}-0000.params"))
    save_arrays(folder, feeds, run(symbol, feeds, weights))


def record_block(make, shape, folder):
    block, x = make(), operators.uniform(*shape)
    block.initialize(Initializer(magnitude=4))
    block.hybridize()
    block(mx.nd.array(x))
    block.export(str(folder / "model"))
    calibrate(folder / "model", x)
    record_checkpoint(folder / "model", {"data": x[:2]}, folder)


def record_published(prefix, shape, bounds, folder):
    """The files are linked, and left as they are."""
    for suffix in ("-symbol.json", "-0000.params"):
        (folder / f"model{suffix}").symlink_to(Path(f"{prefix}{suffix}").resolve())
    record_checkpoint(prefix, {"data": rng.uniform(*bounds, shape).astype(np.float32)}, folder)


def recorders(small_only):
    found = {name: partial(record_operator, *case) for name, case in operators.cases.items()}
    found.update(face_proposals=record_face_proposals, layouts=record_layouts)
    if small_only:
        return found
    root = Path(os.environ.get("HEADRACE_MODELS", "../shared/models")) / "mxnet"
    for prefix, *settings in architectures.published:
        if (root / prefix).parent.is_dir():
            name = f"published-{Path(prefix).name}"
            found[name] = partial(record_published, root / prefix, *settings)
    for name, settings in architectures.blocks.items():
        found[f"zoo-{name}"] = partial(record_block, *settings)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("prefixes", nargs="*", help="only the cases whose names start so")
    parser.add_argument("--small", action="store_true", help="leave out the large networks")
    arguments = parser.parse_args()
    failures = []
    for name, record in recorders(arguments.small).items():
        if not name.startswith(tuple(arguments.prefixes or [""])):
            continue
        folder = arguments.output / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        mx.random.seed(1)
        try:
            record(folder)
        except Exception:
            traceback.print_exc()
            shutil.rmtree(folder)
            failures.append(name)
    if failures:
        sys.exit(f"MXNet could not record: {' '.join(failures)}")


if __name__ == "__main__":
    main()
