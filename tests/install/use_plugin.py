"""Run by an environment that has the wheel and ONNX Runtime: use_plugin.py MODEL."""

import sys

import numpy as np
import onnxruntime

import headrace

name = headrace.ep.get_ep_name()
onnxruntime.register_execution_provider_library("headrace", headrace.ep.get_library_path())
options = onnxruntime.SessionOptions()
options.add_provider_for_devices([d for d in onnxruntime.get_ep_devices() if d.ep_name == name], {})
session = onnxruntime.InferenceSession(sys.argv[1], options)
assert session.get_providers()[0] == name

feeds = {session.get_inputs()[0].name: np.random.default_rng(0).random((1, 1, 28, 28), np.float32)}
steps = headrace.counters()["steps_run"]
found = session.run(None, feeds)
assert headrace.counters()["steps_run"] > steps
expected = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
np.testing.assert_allclose(found, expected.run(None, feeds), rtol=1e-4, atol=1e-4)
