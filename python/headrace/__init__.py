"""Neural networks on CPUs.

model = headrace.load("model.onnx", threads=2)
outputs = model.run({"x": array})
"""

import importlib
from types import ModuleType

from ._core import Tensor
from ._core import version as __version__
from ._eager import Operator, Saved
from ._library import counters, library_info, operators
from ._model import Model, load
from ._quantize import quantize
from ._session import (
    ExecutionMode,
    GraphOptimizationLevel,
    InferenceSession,
    ModelMetadata,
    NodeArg,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from ._trainer import Metrics, Trainer
from ._values import Error, LoDTensor, Port, Status

__all__ = [
    "Error",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "LoDTensor",
    "Metrics",
    "Model",
    "ModelMetadata",
    "NodeArg",
    "Operator",
    "Port",
    "RunOptions",
    "Saved",
    "SessionOptions",
    "Status",
    "Tensor",
    "Trainer",
    "__version__",
    "counters",
    "get_available_providers",
    "get_device",
    "library_info",
    "load",
    "operators",
    "quantize",
    "set_default_logger_severity",
]


def __getattr__(name: str) -> ModuleType:
    # The backend is imported on first use, because it alone needs the onnx package.
    if name == "backend":
        return importlib.import_module(".backend", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
