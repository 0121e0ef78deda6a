"""A worker that also knows the runtime `plugin`: ONNX Runtime with the execution provider."""

from __future__ import annotations

import sys
from multiprocessing.connection import Connection
from typing import Any

from worker import OPENERS, Run, Setup, Subject, serve


def open_with_plugin(onnxruntime: Any, setup: Setup) -> Run:
    import headrace

    onnxruntime.register_execution_provider_library("headrace", headrace.ep.get_library_path())
    devices = [d for d in onnxruntime.get_ep_devices() if d.ep_name == headrace.ep.get_ep_name()]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = setup.threads, 3
    options.add_provider_for_devices(devices[:1], {"threads": str(setup.threads)} | setup.options)
    session = onnxruntime.InferenceSession(setup.path, options, enable_fallback=0)
    names = [output.name for output in session.get_outputs()]
    return lambda feeds: list(session.run(names, feeds))


class PluginSubject(Subject):
    def open(self, setup: Setup) -> float:
        if setup.runtime == "plugin":
            OPENERS["onnxruntime"] = open_with_plugin
            setup = setup._replace(runtime="onnxruntime")
        return super().open(setup)


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), PluginSubject())
