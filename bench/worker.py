"""One runtime with one model, in a process of its own.

Thread pools spin after a run, and would take a core from whichever runtime is timed next. So a
worker is stopped with SIGSTOP whenever it has no call to answer. Its process imports no other
runtime, which also makes its peak memory its own.
"""

from __future__ import annotations

import importlib
import io
import multiprocessing
import os
import pickle
import re
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

Feeds = dict[str, Any]
Run = Callable[[Feeds], list[Any]]

# Short runs are repeated for this long, after one that wakes the threads and fills the caches.
TURN_SECONDS = 0.04


class Setup(NamedTuple):
    runtime: str
    path: str
    threads: int
    feeds: Feeds
    options: dict[str, Any]
    fixed_shape: bool = True


def open_headrace(headrace: Any, setup: Setup) -> Run:
    model = headrace.load(setup.path, setup.threads, **setup.options)
    return lambda feeds: list(model.run(feeds).values())


def open_onnxruntime(onnxruntime: Any, setup: Setup) -> Run:
    from agreement import onnxruntime_session

    session = onnxruntime_session(setup.path, setup.threads)
    names = [output.name for output in session.get_outputs()]
    return lambda feeds: list(session.run(names, feeds))


def open_openvino(openvino: Any, setup: Setup) -> Run:
    core = openvino.Core()
    model = core.read_model(setup.path)
    if setup.fixed_shape:  # OpenVINO is at its fastest when it knows the shapes.
        model.reshape(
            {name: openvino.PartialShape(list(value.shape)) for name, value in setup.feeds.items()}
        )
    # Left alone, it computes in bf16 on CPUs that have the type.
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": setup.threads,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda feeds: list(request.infer(feeds, share_inputs=True, share_outputs=True).values())


def open_paddle(paddle: Any, setup: Setup) -> Run:
    """`path` is a folder with a program and its combined weights."""
    folder = Path(setup.path)
    (program,) = [*folder.glob("__model__"), *folder.glob("*.pdmodel")] or folder.glob("*.json")
    (weights,) = [*folder.glob("__params__"), *folder.glob("*.pdiparams")]
    config = paddle.inference.Config(str(program), str(weights))
    config.enable_mkldnn()
    config.set_cpu_math_library_num_threads(setup.threads)
    config.disable_glog_info()
    predictor = paddle.inference.create_predictor(config)
    inputs = {name: predictor.get_input_handle(name) for name in setup.feeds}
    outputs = [predictor.get_output_handle(name) for name in predictor.get_output_names()]

    def run(feeds: Feeds) -> list[Any]:
        for name, handle in inputs.items():
            handle.copy_from_cpu(feeds[name])
        predictor.run()
        return [handle.copy_to_cpu() for handle in outputs]

    return run


def open_mxnet(mxnet: Any, setup: Setup) -> Run:
    """`path` is a symbol file or its folder. Binding applies the fusions of the oneDNN backend."""
    path = Path(setup.path)
    (symbol,) = path.glob("*-symbol.json") if path.is_dir() else [path]
    prefix = symbol.name.removesuffix("-symbol.json")
    weights = mxnet.nd.load(str(max(symbol.parent.glob(f"{prefix}-[0-9]*.params"))))
    shapes = {name: value.shape for name, value in setup.feeds.items()}
    executor = mxnet.sym.load(str(symbol)).simple_bind(mxnet.cpu(), "null", **shapes)
    arrays = executor.arg_dict | executor.aux_dict
    for key, weight in weights.items():
        if (name := key.rpartition(":")[2]) in arrays:
            arrays[name][:] = weight
    return lambda feeds: [y.asnumpy() for y in executor.forward(is_train=False, **feeds)]


OPENERS = {
    "mxnet": open_mxnet,
    "paddle": open_paddle,
    "headrace": open_headrace,
    "onnxruntime": open_onnxruntime,
    "openvino": open_openvino,
}


class Subject:
    """The worker's side. Each method is a call that Worker can make."""

    def open(self, setup: Setup) -> float:
        """Seconds from opening the file to the first result, without the import."""
        if setup.runtime == "mxnet":  # It reads these when imported. This engine needs no handover.
            os.environ.update(OMP_NUM_THREADS=str(setup.threads), MXNET_ENGINE_TYPE="NaiveEngine")
        library = importlib.import_module(setup.runtime)
        start = time.perf_counter()
        self.setup = setup
        self.run, self.feeds = OPENERS[setup.runtime](library, setup), setup.feeds
        self.run(self.feeds)
        return time.perf_counter() - start

    def outputs(self) -> list[Any]:
        return self.run(self.feeds)

    def time_once(self, feeds: Feeds) -> float:
        start = time.perf_counter()
        self.run(feeds)
        return time.perf_counter() - start

    def turn(self, seconds: float = TURN_SECONDS) -> float:
        """Seconds per run."""
        first = self.time_once(self.feeds)
        if first > 2 * seconds:
            return first
        end = time.perf_counter() + seconds
        times = [self.time_once(self.feeds)]
        while time.perf_counter() < end:
            times.append(self.time_once(self.feeds))
        return statistics.median(times)

    def _steps(self) -> list[dict[str, Any]]:
        model = importlib.import_module("headrace").load(self.setup.path, 1, **self.setup.options)
        return [step for step in model.profile(self.feeds, 1)["steps"] if step.get("calls")]

    def flops(self) -> float:
        """Of one run of headrace, with each convolution counted as a direct one."""
        return float(sum(step["flops"] * step["calls"] for step in self._steps()))

    def kernels(self) -> str:
        """Those of headrace's steps."""
        return ",".join(dict.fromkeys(step["kernel"] for step in self._steps()))

    def peak_bytes(self) -> int:
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


class WorkerError(Exception):
    """The runtime refused the model, or its process died."""


class Worker:
    """The timing process's side. Close it when done."""

    def __init__(
        self, python: str = sys.executable, script: str = __file__, build: Path | None = None
    ) -> None:
        """`build` is the folder of another build of headrace, to import in place of this one."""
        environment = dict(os.environ)
        if build:
            environment["PYTHONPATH"] = f"{build / 'python'}:{os.environ.get('PYTHONPATH', '')}"
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [python, script, str(theirs.fileno())], pass_fds=[theirs.fileno()], env=environment
            )

    def call(self, method: str, *arguments: object) -> Any:
        self._process.send_signal(signal.SIGCONT)
        try:
            self._connection.send((method, arguments))
            failure, result = self._connection.recv()
        except (EOFError, OSError):
            raise WorkerError(f"the process ended with status {self._process.wait()}") from None
        self._process.send_signal(signal.SIGSTOP)
        if failure:
            raise WorkerError(failure)
        return result

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()


class Unpickler(pickle.Unpickler):
    """Reads the arrays of NumPy 2 under NumPy 1, which MXNet needs."""

    def find_class(self, module: str, name: str) -> Any:
        if not hasattr(importlib.import_module("numpy"), "_core"):
            module = module.replace("numpy._core", "numpy.core")
        return super().find_class(module, name)


def serve(connection: Connection, subject: Subject) -> None:
    # Importing OpenVINO's converter would send usage statistics; without this module it does not.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    while True:
        try:
            method, arguments = Unpickler(io.BytesIO(connection.recv_bytes())).load()
        except EOFError:
            return
        try:
            connection.send((None, getattr(subject, method)(*arguments)))
        except Exception as error:  # Each runtime has its own types.
            connection.send((" ".join(str(error).split())[:200] or repr(error), None))


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), Subject())
