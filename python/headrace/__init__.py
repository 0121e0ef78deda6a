"""Neural networks on CPUs.

model = headrace.load("model.onnx", threads=2)
outputs = model.run({"x": array})
"""

import importlib
from types import ModuleType

from . import ep
from ._core import Tensor
from ._core import version as __version__
from ._eager import Operator, Saved
from ._library import counters, library_info, operators
from ._model import Model, load
from ._patch import patch_onnxruntime, unpatch_onnxruntime
from ._quantize import quantize
from ._session import InferenceSession, ModelMetadata
from ._session_options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from ._session_ports import NodeArg
from ._session_values import IOBinding, OrtValue
from ._stand_in import (
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_device,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from ._stand_in import make_modules as _make_modules
from ._trainer import Metrics, Trainer
from ._values import Error, LoDTensor, Port, Status

__all__ = [
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "LoDTensor",
    "Metrics",
    "Model",
    "ModelMetadata",
    "NodeArg",
    "Operator",
    "OrtValue",
    "Port",
    "RunOptions",
    "Saved",
    "SessionOptions",
    "Status",
    "Tensor",
    "Trainer",
    "__version__",
    "counters",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "ep",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "library_info",
    "load",
    "operators",
    "patch_onnxruntime",
    "quantize",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "unpatch_onnxruntime",
]


def __getattr__(name: str) -> ModuleType:
    # The backend is imported on first use, because it alone needs the onnx package.
    if name == "backend":
        return importlib.import_module(".backend", __name__)
    if name == "capi":
        return _make_modules()["onnxruntime.capi"]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
