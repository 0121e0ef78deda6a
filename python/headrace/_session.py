"""The part of onnxruntime's interface that ordinary scripts use."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ._model import Source, load
from ._values import Error, Port, Status, numpy_dtype

_PROVIDER = "CPUExecutionProvider"
_ONNX_TYPE_NAMES = {"f32": "float", "f64": "double", "bf16": "bfloat16", None: "undefined"}


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass
class SessionOptions:
    """The thread count and ORT_DISABLE_ALL take effect; the other settings are only stored."""

    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    log_severity_level: int = 2
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]


@dataclass
class RunOptions:
    """Only stored, since headrace writes no log."""

    log_severity_level: int = 2
    log_verbosity_level: int = 0
    logid: str = ""


@dataclass(frozen=True, slots=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True, slots=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def _node_arg(port: Port) -> NodeArg:
    element = _ONNX_TYPE_NAMES.get(port.element_type) or numpy_dtype(str(port.element_type)).name
    is_sequence = port.kind == "sequence"
    text = f"seq(tensor({element}))" if is_sequence else f"tensor({element})"
    shape = [] if is_sequence else list(port.shape or ())
    return NodeArg(port.name, f"optional({text})" if port.optional else text, shape)


class InferenceSession:
    """A stand-in for onnxruntime.InferenceSession. Whatever the providers, it runs on the CPU.

    Further keywords are options of `headrace.load`, and `model` is the model that it returned.
    """

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: Sequence[object] | None = None,
        provider_options: Sequence[Mapping[str, object]] | None = None,
        **options: Any,
    ) -> None:
        self._settings = sess_options or SessionOptions()
        options.pop("disabled_optimizers", None)
        options.setdefault("threads", self._settings.intra_op_num_threads)
        if int(self._settings.graph_optimization_level) == GraphOptimizationLevel.ORT_DISABLE_ALL:
            options = {"passes": False, "fusion": False} | options
        self.model = load(path_or_bytes, **options)
        self._output_names = [port.name for port in self.model.outputs]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, object],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The outputs that are named, or all of them in the model's order."""
        outputs = self.model.run(input_feed)
        try:
            return [outputs[name] for name in output_names or self._output_names]
        except KeyError as name:
            message = f"the model has no output {name}; it gives {self._output_names}"
            raise Error(message, Status.INVALID) from None

    def get_inputs(self) -> list[NodeArg]:
        return [_node_arg(port) for port in self.model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(port) for port in self.model.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """None: initializers are constants, which are folded and packed."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        info = self.model.info
        properties = info["properties"]
        return ModelMetadata(
            producer_name=properties.get("producer", ""),
            graph_name=properties.get("graph_name", ""),
            graph_description=properties.get("graph_description", ""),
            domain=properties.get("domain", ""),
            description=properties.get("description", ""),
            version=int(properties.get("model_version", 0)),
            custom_metadata_map=info["metadata"],
        )

    def get_session_options(self) -> SessionOptions:
        return self._settings

    def get_providers(self) -> list[str]:
        return get_available_providers()

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_PROVIDER: {}}

    def set_providers(
        self,
        providers: Sequence[object] | None = None,
        provider_options: Sequence[Mapping[str, object]] | None = None,
    ) -> None:
        """Changes nothing: the CPU is the only provider."""


def get_available_providers() -> list[str]:
    return [_PROVIDER]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Changes nothing: headrace writes no log."""
