"""One operator on a list of arrays (None for one left out), on headrace and on its judges."""

import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator

import headrace
from support import assert_close, make_model, node


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


class Case:
    def __init__(self, op, inputs, outputs=1, opset=21, **attributes):
        names = ["" if value is None else f"x{i}" for i, value in enumerate(inputs)]
        self.feeds = {name: value for name, value in zip(names, inputs, strict=True) if name}
        self.outputs = [f"y{i}" for i in range(outputs)]
        self.node = node(op, names, self.outputs, **attributes)
        self.opset = opset

    def model(self, declared=None, constants=None):
        return make_model([self.node], declared or self.feeds, self.outputs, constants, self.opset)

    def onnxruntime(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        return onnxruntime.InferenceSession(self.model(), options).run(None, self.feeds)

    def reference(self):
        return ReferenceEvaluator(onnx.load_from_string(self.model())).run(None, self.feeds)

    def run(self, passes=False):
        """On reference kernels, with every input fed and no dimension declared."""
        free = {name: (value.dtype, [None] * value.ndim) for name, value in self.feeds.items()}
        model = headrace.load(self.model(free), kernels="plain", passes=passes, threads=2)
        return list(model.run(self.feeds).values())

    def run_optimised(self):
        """With the defaults, and all inputs but the first as constants."""
        first, *rest = self.feeds.items()
        model = headrace.load(self.model(dict([first]), dict(rest)), threads=2)
        return list(model.run(dict([first])).values())

    def check(self, expected, tolerance=1e-5):
        for outputs in self.run(), self.run_optimised():
            for actual, wanted in zip(outputs, expected, strict=True):
                assert_close(actual, wanted, tolerance)
