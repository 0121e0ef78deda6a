"""Neural networks on CPUs.

model = headrace.load("model.onnx", threads=2)
outputs = model.run({"x": array})
"""

import importlib
from typing import TYPE_CHECKING, Any

from ._core import Tensor
from ._core import version as __version__
from ._library import counters, library_info, operators
from ._model import Model, load
from ._values import Error, LoDTensor, Port, Status

if TYPE_CHECKING:
    from . import backend as backend
    from . import ep
    from ._data import load_image
    from ._eager import Operator, Saved
    from ._generate import generate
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
    from ._trainer import Metrics, Trainer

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
    "generate",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "library_info",
    "load",
    "load_image",
    "operators",
    "patch_onnxruntime",
    "quantize",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "unpatch_onnxruntime",
]


# These are imported on first use, so that a program starts only what it needs.
_NAMES_BY_MODULE = {
    "_data": "load_image",
    "_eager": "Operator Saved",
    "_generate": "generate",
    "_patch": "patch_onnxruntime unpatch_onnxruntime",
    "_quantize": "quantize",
    "_session": "InferenceSession ModelMetadata",
    "_session_options": "ExecutionMode ExecutionOrder GraphOptimizationLevel RunOptions "
    "SessionOptions",
    "_session_ports": "NodeArg",
    "_session_values": "IOBinding OrtValue",
    "_stand_in": "capi disable_telemetry_events enable_telemetry_events get_all_providers "
    "get_available_providers get_device set_default_logger_severity set_default_logger_verbosity",
    "_trainer": "Metrics Trainer",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("backend", "ep"):
            return importlib.import_module(f".{name}", __name__)
        for module, names in _NAMES_BY_MODULE.items():
            if name in names.split():
                globals()[name] = getattr(importlib.import_module(f".{module}", __name__), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
