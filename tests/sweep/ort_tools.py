"""Passes models through ONNX Runtime's quantizers and optimizers, and runs what they write.

python tests/sweep/ort_tools.py FOLDER [TOOL ...]

The folder has each NAME.onnx with its inputs in NAME.npz. The transformer optimizer needs PyTorch.
"""

import logging
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import headrace
from agreement import onnxruntime_session, relative_error, run_session

LEVELS = onnxruntime.GraphOptimizationLevel
# A tie that rounds the other way moves a value by a step, and later layers spread that.
EXACT, HALF, QUANTIZED = 1e-4, 2e-2, 1e-1


class OneBatch(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.batches = iter([feeds])

    def get_next(self):
        return next(self.batches, None)


def optimize(level, source, target, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level, options.optimized_model_filepath = level, str(target)
    onnxruntime.InferenceSession(source, options)


def dynamic(source, target, feeds, **settings):
    defaults = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(
        source, target, reduce_range=True, extra_options=defaults, **settings
    )


def static(source, target, feeds, **settings):
    quantization.quantize_static(source, target, OneBatch(feeds), reduce_range=True, **settings)


def to_half(source, target, feeds):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), target)


def fuse(level, uses_multi_head, source, target, feeds):
    from onnxruntime.transformers import fusion_options, optimizer

    kind = source.stem.partition("-")[0]
    options = fusion_options.FusionOptions(kind)
    options.use_multi_head_attention = uses_multi_head
    optimizer.optimize_model(str(source), kind, 4, 32, options, level).save_model_to_file(
        str(target)
    )


def chain(first, second, source, target, feeds):
    between = target.with_name(f"between-{target.name}")
    first(source, between, feeds)
    second(between, target, feeds)


BYTES = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QInt8}
WORDS = {"activation_type": QuantType.QUInt16, "extra_options": {"UseQDQContribOps": True}}
QUANTIZERS = {
    "dynamic": dynamic,
    "dynamic-unsigned": partial(dynamic, weight_type=QuantType.QUInt8),
    "dynamic-channels": partial(dynamic, per_channel=True),
    "qdq": static,
    "qdq-channels": partial(static, per_channel=True, **BYTES),
    "qdq-16": partial(static, weight_type=QuantType.QInt16, **WORDS),
    "qdq-4": partial(static, weight_type=QuantType.QInt4, per_channel=True, **WORDS),
    "operators": partial(static, quant_format=QuantFormat.QOperator, **BYTES),
    "operators-signed": partial(static, quant_format=QuantFormat.QOperator, per_channel=True),
}
OPTIMIZERS = {
    "basic": partial(optimize, LEVELS.ORT_ENABLE_BASIC),
    "extended": partial(optimize, LEVELS.ORT_ENABLE_EXTENDED),
    "all": partial(optimize, LEVELS.ORT_ENABLE_ALL),
}
# By name, a function of (source, target, feeds) and the tolerance of its result.
TOOLS = {name: (tool, EXACT) for name, tool in OPTIMIZERS.items()}
TOOLS |= {"half": (to_half, HALF), "half+all": (partial(chain, to_half, OPTIMIZERS["all"]), HALF)}
for name, tool in QUANTIZERS.items():
    TOOLS[name] = tool, QUANTIZED
    TOOLS[f"{name}+all"] = partial(chain, tool, OPTIMIZERS["all"]), QUANTIZED
TRANSFORMER_TOOLS = {
    f"fuse-{level}": (partial(fuse, level, False), EXACT) for level in (0, 1, 2, 99)
}
TRANSFORMER_TOOLS["fuse-multi-head"] = partial(fuse, 0, True), EXACT
TRANSFORMER_TOOLS["fuse+dynamic"] = partial(chain, partial(fuse, 0, False), dynamic), QUANTIZED


def error_of(path, feeds, expected):
    outputs = headrace.load(path, threads=1).run(feeds)
    return max(relative_error(outputs[name], wanted) for name, wanted in expected.items())


def outcome_of(tool, tolerance, source, target, feeds):
    try:
        tool(source, target, feeds)
        session = onnxruntime_session(target, optimise=False)
        # The optimizer narrows the types of some inputs.
        narrow = {port.name for port in session.get_inputs() if port.type == "tensor(int32)"}
        feeds = {key: x.astype("i4") if key in narrow else x for key, x in feeds.items()}
        expected = run_session(session, feeds)
    except Exception as error:
        return "skipped: ONNX Runtime fails", repr(error)[:100]
    try:
        error = error_of(target, feeds, expected)
    except headrace.Error as refusal:
        if "blocks of 8 or 16 channels" in str(refusal):
            return "skipped: the file does not show its block size", None
        return "wrong", str(refusal)
    return ("agrees", None) if error <= tolerance else ("wrong", f"relative error {error:.3g}")


def main():
    logging.disable(logging.ERROR)
    onnxruntime.set_default_logger_severity(4)
    counts, tools = Counter(), TOOLS | TRANSFORMER_TOOLS
    for source in sorted(Path(sys.argv[1]).glob("*.onnx")):
        feeds = dict(np.load(source.with_suffix(".npz")))
        for name in sys.argv[2:] or tools:
            tool, tolerance = tools[name]
            with tempfile.TemporaryDirectory() as folder:
                outcome, detail = outcome_of(tool, tolerance, source, Path(folder, "m.onnx"), feeds)
            counts[outcome] += 1
            if detail:
                print(f"{outcome}: {source.stem} through {name}: {detail}", flush=True)
    print(dict(counts))
    sys.exit(counts["wrong"] > 0 or not counts["agrees"])


if __name__ == "__main__":
    main()
