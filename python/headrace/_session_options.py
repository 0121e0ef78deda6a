"""onnxruntime's settings for sessions and runs."""

from __future__ import annotations

import enum
import logging
import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from typing import Any, NoReturn

from ._model import Model
from ._session_errors import unsupported

logger = logging.getLogger("headrace")

SPINNING = "session.intra_op.allow_spinning"
# With these values, the entries ask for files that only onnxruntime writes or reads.
_REFUSED_ENTRIES = {
    ("ep.context_enable", "1"),
    ("session.load_model_format", "ORT"),
    ("session.save_model_format", "ORT"),
}


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"there is no configuration entry {key!r}")
    return entries[key]


@dataclass(slots=True, eq=False)
class SessionOptions:
    """The settings of a session. docs/onnxruntime.md says what each does."""

    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, repr=False)
    _sizes_by_name: dict[str, int] = field(default_factory=dict, repr=False)
    _sizes_by_denotation: dict[str, int] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        if (key, value) in _REFUSED_ENTRIES:
            raise unsupported(f"the configuration entry {key} = {value}")
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes_by_name[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._sizes_by_denotation[denotation.lower()] = size

    def has_providers(self) -> bool:
        return False

    def add_initializer(self, name: str, value: object) -> NoReturn:
        raise unsupported("initializers that are given in the session's options")

    def add_external_initializers(self, names: Sequence[str], values: object) -> NoReturn:
        raise unsupported("initializers that are given in the session's options")

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise unsupported("libraries of custom operators")


SETTINGS = [each.name for each in fields(SessionOptions) if not each.name.startswith("_")]


def own_options(options: Any) -> SessionOptions:
    """From ours, None, or onnxruntime's, of which only the attributes can be read."""
    if options is None or isinstance(options, SessionOptions):
        return options or SessionOptions()
    known = (name for name in SETTINGS if hasattr(options, name))
    return SessionOptions(**{name: getattr(options, name) for name in known})


def load_options(options: SessionOptions) -> dict[str, Any]:
    """The keywords of `headrace.load` that do what the settings ask."""
    chosen: dict[str, Any] = {"threads": max(options.intra_op_num_threads, 0)}
    if int(options.graph_optimization_level) == GraphOptimizationLevel.ORT_DISABLE_ALL:
        chosen |= {"passes": False, "fusion": False}
    if options.enable_profiling:
        chosen["profile"] = True
    if options._entries.get(SPINNING) == "0":
        chosen["wait"] = "sleep"
    if os.fspath(options.optimized_model_filepath).endswith(".ort"):
        raise unsupported("writing a model in the ORT format")
    for key in sorted(options._entries.keys() - {SPINNING}):
        logger.info("the configuration entry %r tunes ONNX Runtime, and has no effect here", key)
    return chosen


@dataclass(slots=True, eq=False)
class RunOptions:
    """Setting `terminate`, from any thread, ends the runs that were given these options."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: object) -> NoReturn:
        raise unsupported("adapter files")


class Terminator:
    """Cancels runs whose options say `terminate`. onnxruntime's own class can only be polled."""

    INTERVAL = 0.01

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._runs: list[tuple[Model, Any]] = []
        self._lock = threading.Lock()
        self._is_polling = False

    @contextmanager
    def watch(self, model: Model, options: Any) -> Iterator[None]:
        with self._lock:
            self._runs.append((model, options))
            if not self._is_polling:
                threading.Thread(target=self._poll, name="headrace-terminate", daemon=True).start()
                self._is_polling = True
        try:
            yield
        finally:
            with self._lock:
                self._runs.remove((model, options))

    def _poll(self) -> None:
        idle_seconds = 0.0
        while True:
            time.sleep(self.INTERVAL)
            with self._lock:
                idle_seconds = 0.0 if self._runs else idle_seconds + self.INTERVAL
                self._cancel_terminated()
                if idle_seconds > 1:
                    self._is_polling = False
                    return

    def _cancel_terminated(self) -> None:
        for model, options in self._runs:
            if options.terminate:
                model._cancel_run(options)


terminator = Terminator()
