"""Saves models with the installed Paddle, each beside its inputs and Paddle's outputs.

Paddle 1 writes `__model__` with separate or combined weights, Paddle 2 .pdmodel and Paddle 3 PIR.
tests/python/test_paddle.py compares headrace with what was recorded.
"""

import argparse
import importlib
import shutil
import sys
import traceback
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import paddle

from cases import Sequences, rng

MAJOR = int(paddle.__version__.split(".")[0])
static = importlib.import_module("paddle.fluid" if MAJOR == 1 else "paddle.static")
core = importlib.import_module("paddle.fluid.core" if MAJOR == 1 else "paddle.base.core")


def forget_call_stacks():
    """Paddle writes the Python stack, with its paths, into every operator of a ProgramDesc."""
    framework = importlib.import_module(f"paddle.{'fluid' if MAJOR == 1 else 'base'}.framework")
    framework.traceback = SimpleNamespace(format_stack=list, extract_stack=list)


def flatten(results):
    if isinstance(results, (list, tuple)):
        return [item for result in results for item in flatten(result)]
    return [] if results is None else [results]


def declare(name, value):
    array, lod = value if isinstance(value, Sequences) else (value, [])
    is_batch = array.ndim > 1 or array.dtype.kind == "i"
    shape = [-1, *array.shape[1:]] if is_batch else array.shape
    return static.data(name, shape, array.dtype.name, lod_level=len(lod))


def to_feed(value):
    if not isinstance(value, Sequences):
        return value
    tensor = core.LoDTensor()
    tensor.set(value.array, core.CPUPlace())
    tensor.set_lod(value.lod)
    return tensor


def varied(array):
    """Paddle starts biases and scales at constants, which would hide their misuse."""
    if array.dtype.kind != "f" or array.min() != array.max():
        return array
    return array + rng.uniform(-0.4, 0.4, array.shape).astype(array.dtype)


def save_program(folder, feeds, results, executor, program):
    """Returns the program as loaded again, and what to fetch from it."""
    if MAJOR > 1:
        prefix = str(folder / "inference")
        static.save_inference_model(prefix, feeds, results, executor, program=program)
        return static.load_inference_model(prefix, executor)[::2]
    has_weights = bool(program.all_parameters())
    combined = "__params__" if has_weights and len(folder.name) % 2 else None
    names = [feed.name for feed in feeds]
    static.io.save_inference_model(str(folder), names, results, executor, program, None, combined)
    return static.io.load_inference_model(str(folder), executor, None, combined)[::2]


def save_arrays(folder, feeds, outputs):
    """Keys are in/NAME and out/POSITION, with lod/KEY/LEVEL for their offsets."""
    named = [(f"in/{name}", value) for name, value in feeds.items()]
    named += [(f"out/{position}", value) for position, value in enumerate(outputs)]
    arrays = {}
    for key, value in named:
        arrays[key], lod = value if isinstance(value, Sequences) else (value, [])
        arrays.update({f"lod/{key}/{level}": offsets for level, offsets in enumerate(lod)})
    np.savez(str(folder / "arrays.npz"), **arrays)


def fetch(executor, program, feeds, results):
    feed = {name: to_feed(value) for name, value in feeds.items()}
    tensors = executor.run(program, feed=feed, fetch_list=results, return_numpy=False)
    return [Sequences(np.array(tensor), tensor.lod()) for tensor in tensors]


def record_program(case, folder):
    program, startup = static.Program(), static.Program()
    feeds = {f"x{position}": value for position, value in enumerate(case.inputs)}
    executor = static.Executor(core.CPUPlace())
    if MAJOR == 1:
        startup.random_seed = 1
    with static.scope_guard(core.Scope()), static.program_guard(program, startup):
        variables = [declare(name, value) for name, value in feeds.items()]
        results = flatten(case.build(*variables))
        executor.run(startup)
        for parameter in program.global_block().all_parameters():
            tensor = static.global_scope().find_var(parameter.name).get_tensor()
            tensor.set(varied(np.array(tensor)), core.CPUPlace())
        loaded, fetches = save_program(folder, variables, results, executor, program)
        save_arrays(folder, feeds, fetch(executor, loaded, feeds, fetches))


def record_layer(case, folder):
    """A whole network, exported as its users do, with a free batch size."""
    layer = case.build()
    feeds = {f"x{position}": value for position, value in enumerate(case.inputs)}
    tensors = [paddle.to_tensor(value) for value in case.inputs]
    for parameter in layer.parameters():
        parameter.set_value(varied(parameter.numpy()))
    # One training step's statistics keep the activations of a random network in range.
    for part in layer.sublayers():
        if hasattr(part, "_momentum"):
            part._momentum = 0.0
    with paddle.no_grad():
        layer(*tensors)
        layer.eval()
        outputs = [output.numpy() for output in flatten(layer(*tensors))]
    free = getattr(layer, "free_axes", [0])
    specs = [
        static.InputSpec([None if i in free else n for i, n in enumerate(x.shape)], x.dtype, name)
        for name, x in feeds.items()
    ]
    traced = paddle.jit.to_static(layer, input_spec=specs, full_graph=True)
    paddle.jit.save(traced, str(folder / "inference"))
    save_arrays(folder, feeds, outputs)


def record_published(case, folder):
    """`case.build` is the model's folder, whose files are linked and left as they are."""
    from paddle import inference

    files = [path for path in sorted(case.build.iterdir()) if "model" in path.name]
    files += [path for path in case.build.iterdir() if "params" in path.name]
    config = inference.Config(*map(str, files))
    config.switch_ir_optim(False)
    config.disable_glog_info()
    predictor = inference.create_predictor(config)
    feeds = dict(zip(predictor.get_input_names(), case.inputs))  # noqa: B905
    for name, array in feeds.items():
        predictor.get_input_handle(name).copy_from_cpu(array)
    predictor.run()
    handles = map(predictor.get_output_handle, predictor.get_output_names())
    save_arrays(folder, feeds, [handle.copy_to_cpu() for handle in handles])
    for path in files:
        (folder / path.name).symlink_to(path.resolve())


def groups(small_only):
    """(cases, how to record one, whether that needs static mode)"""
    if MAJOR == 1:
        import fluid_operators
        import fluid_programs

        return [(fluid_operators.cases + fluid_programs.cases, record_program, True)]
    import corners
    import layer_operators
    import tensor_operators

    import networks

    operators = tensor_operators.cases + layer_operators.cases + corners.cases
    small = [(operators, record_program, True), (networks.small, record_layer, False)]
    large = [(networks.zoo, record_layer, False), (networks.published(), record_published, False)]
    return small if small_only else small + large


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("names", nargs="*", help="only these cases")
    parser.add_argument("--small", action="store_true", help="leave out the large networks")
    arguments = parser.parse_args()
    forget_call_stacks()
    failures = []
    for cases, record, is_static in groups(arguments.small):
        for case in cases:
            if arguments.names and case.name not in arguments.names:
                continue
            if MAJOR > 1:
                paddle.enable_static() if is_static else paddle.disable_static()
                paddle.seed(1)
            folder = arguments.output / f"paddle{MAJOR}-{case.name}"
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            try:
                record(case, folder)
            except Exception:
                traceback.print_exc()
                shutil.rmtree(folder)
                failures.append(case.name)
    if failures:
        sys.exit(f"Paddle {paddle.__version__} could not record: {' '.join(failures)}")


if __name__ == "__main__":
    main()
