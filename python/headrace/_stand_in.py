"""The rest of onnxruntime's module, and that module where it is not installed."""

from __future__ import annotations

from importlib.machinery import ModuleSpec
from types import ModuleType

from ._session import CPU_PROVIDER, InferenceSession, ModelMetadata
from ._session_errors import CLASSES
from ._session_options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from ._session_ports import NodeArg
from ._session_values import IOBinding, OrtValue

VERSION = "1.24.0"  # whose interface this follows


def get_available_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_all_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return VERSION


def set_default_logger_severity(severity: int) -> None:
    """Changes nothing: headrace logs through `logging`."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Changes nothing: headrace logs through `logging`."""


def disable_telemetry_events() -> None:
    """Changes nothing: headrace has no telemetry."""


def enable_telemetry_events() -> None:
    """Changes nothing: headrace has no telemetry."""


def preload_dlls(*arguments: object, **options: object) -> None:
    """Changes nothing: those are a GPU's libraries."""


_MEMBERS = (
    *(InferenceSession, ModelMetadata, NodeArg, IOBinding, OrtValue, SessionOptions, RunOptions),
    *(ExecutionMode, ExecutionOrder, GraphOptimizationLevel),
    *(get_available_providers, get_all_providers, get_device, get_version_string, preload_dlls),
    *(set_default_logger_severity, set_default_logger_verbosity),
    *(disable_telemetry_events, enable_telemetry_events),
)


def make_modules() -> dict[str, ModuleType]:
    """onnxruntime and those of its modules that programs import from, by their full names."""
    members = {member.__name__: member for member in _MEMBERS}
    inner = ("onnxruntime_pybind11_state", "_pybind_state", "onnxruntime_inference_collection")
    contents: dict[str, dict[str, object]] = {
        "onnxruntime": {**members, "__version__": VERSION, "__path__": []},
        "onnxruntime.capi": {"__path__": []},
        **{f"onnxruntime.capi.{name}": {**members, **CLASSES} for name in inner},
    }
    modules: dict[str, ModuleType] = {}
    for name, content in contents.items():
        module = modules[name] = ModuleType(name)
        module.__spec__ = ModuleSpec(name, None, is_package="__path__" in content)
        vars(module).update(content)
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(modules[parent], child, module)
    return modules


capi = make_modules()["onnxruntime.capi"]
