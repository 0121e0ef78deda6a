"""onnxruntime's InferenceSession."""

from __future__ import annotations

import os
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ._model import Model, Source, load
from ._session_errors import failure, while_opening
from ._session_options import RunOptions, SessionOptions, load_options, own_options, terminator
from ._session_ports import NodeArg, check_feed, describe_defaults, describe_ports
from ._session_profile import Profile
from ._session_values import IOBinding, OrtValue
from ._values import Array, Error, Status

CPU_PROVIDER = "CPUExecutionProvider"
# Keywords of onnxruntime's constructor that concern its own optimisers and providers.
_THEIR_KEYWORDS = ("disabled_optimizers", "enable_fallback", "read_config_from_model")

Feed = Mapping[str, object]
Targets = tuple[Array | None, ...]


@dataclass(frozen=True, slots=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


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
        settings = own_options(sess_options)
        options = {name: value for name, value in options.items() if name not in _THEIR_KEYWORDS}
        self._open_model(path_or_bytes, settings, options)
        self._sess_options = sess_options or settings

    def _open_model(
        self, source: Source, settings: SessionOptions, options: dict[str, Any]
    ) -> None:
        profile = Profile(settings.profile_file_prefix) if settings.enable_profiling else None
        options = load_options(settings) | options
        try:
            self._engine = load(source, **options)
        except Error as error:
            raise while_opening(error) from None
        if settings.optimized_model_filepath:
            self._engine.save(settings.optimized_model_filepath)
        is_path = isinstance(source, str | os.PathLike)
        self._model_path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        self._model_bytes = None if is_path else self._engine._source
        self._inputs_meta, self._outputs_meta = describe_ports(self._engine, settings)
        self._overridable_initializers = describe_defaults(self._engine)
        feedable = self._inputs_meta + self._overridable_initializers
        self._feedable = {arg.name: arg for arg in feedable}
        self._output_names = [arg.name for arg in self._outputs_meta]
        self._providers = [CPU_PROVIDER]
        self._provider_options: dict[str, dict[str, str]] = {CPU_PROVIDER: {}}
        self._enable_fallback = True
        self._profile = profile
        self._profiling_start_time_ns = profile.start_ns if profile else 0
        self._is_direct = not (profile or settings._sizes_by_name or settings._sizes_by_denotation)
        if profile:
            duration = time.time_ns() - profile.start_ns
            profile.add("Session", "session_initialization", profile.start_ns, duration)
            self._write_profile = weakref.finalize(self, profile.write)

    @cached_property
    def model(self) -> Model:
        return self._engine

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The outputs that are named, or all of them in the model's order."""
        outputs = self._execute(input_feed, run_options)
        if not output_names:
            output_names = self._output_names
        try:
            return [outputs[name] for name in output_names]
        except KeyError as name:
            message = f"the model has no output {name}; it gives {self._output_names}"
            raise failure("InvalidArgument", message) from None

    def _execute(self, feed: Feed, run_options: Any, targets: Targets = ()) -> dict[str, Any]:
        """The library checks a feed too, so ours is only needed to explain or mend a refusal."""
        if self._is_direct and run_options is None and not targets:
            try:
                return self._engine.run(feed)
            except Error as error:
                refusal = error
            checked = check_feed(feed, self._inputs_meta, self._feedable)
            if len(checked) == len(feed) and all(checked[name] is feed[name] for name in feed):
                return self._recover(refusal, checked, None)
        checked = check_feed(feed, self._inputs_meta, self._feedable)
        try:
            return self._run_watched(checked, run_options, targets)
        except Error as error:
            refusal = error
        return self._recover(refusal, checked, run_options)

    def _run_watched(self, feed: Feed, run_options: Any, targets: Targets) -> dict[str, Any]:
        if run_options is not None and run_options.terminate:
            raise Error("the run was cancelled", Status.CANCELLED)
        profile, start_ns = self._profile, time.time_ns()
        with nullcontext() if run_options is None else terminator.watch(self._engine, run_options):
            outputs, plan = self._engine._run_with(feed, targets, run_options, bool(profile))
        if profile:
            profile.add_run(start_ns, time.time_ns(), plan)
        return outputs

    def _recover(self, error: Error, feed: Feed, run_options: Any) -> dict[str, Any]:
        """The outputs of a run that failed on a valid feed, if something else can compute them."""
        message = str(error)
        if error.status == Status.CANCELLED and run_options is not None and run_options.terminate:
            message = "Exiting due to terminate flag being set to true."
        raise failure("Fail", message, error.status) from None

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        callback: Callable[[list[Any], Any, str], object],
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        """Calls `callback(outputs, user_data, error)` on another thread; `error` is "" or why."""
        feed = check_feed(input_feed, self._inputs_meta, self._feedable)

        def work() -> None:
            try:
                outputs, message = InferenceSession.run(self, output_names, feed, run_options), ""
            except Exception as error:
                outputs, message = [], str(error)
            callback(outputs, user_data, message)

        self._async_worker.submit(work)

    @cached_property
    def _async_worker(self) -> Any:
        from concurrent.futures import ThreadPoolExecutor

        return ThreadPoolExecutor(1, "headrace-async")

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Feed,
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        feed = check_feed(input_dict_ort_values, self._inputs_meta, self._feedable)
        outputs = InferenceSession.run(self, output_names, feed, run_options)
        return [self._as_ort_value(output) for output in outputs]

    def _as_ort_value(self, output: Any) -> Any:
        return OrtValue(np.asarray(output, order="C") if isinstance(output, np.ndarray) else output)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if getattr(iobinding, "_owner", None) is not self:
            raise ValueError("an IOBinding serves only the session that it was made for")
        if not iobinding._targets:
            raise failure("InvalidArgument", "no output is bound")
        targets = tuple(iobinding._targets.get(name) for name in self._output_names)
        iobinding._keep(self._execute(iobinding._inputs, run_options, targets))

    def end_profiling(self) -> str:
        """Writes the trace, and returns its path; or "" where the session is not profiling."""
        profile, self._profile = self._profile, None
        if not profile:
            return ""
        self._write_profile()
        return profile.path

    def get_profiling_start_time_ns(self) -> int:
        return self._profiling_start_time_ns

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._overridable_initializers

    def get_modelmeta(self) -> ModelMetadata:
        return self._model_meta

    @cached_property
    def _model_meta(self) -> ModelMetadata:
        info = self._engine.info
        properties = info["properties"]
        return ModelMetadata(
            producer_name=properties.get("producer", ""),
            graph_name=properties.get("graph_name", ""),
            graph_description=properties.get("graph_description", ""),
            domain=properties.get("domain", ""),
            description=properties.get("description", ""),
            version=int(properties.get("model_version", 2**63 - 1)),
            custom_metadata_map=info["metadata"],
        )

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return self._providers

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(
        self,
        providers: Sequence[object] | None = None,
        provider_options: Sequence[Mapping[str, object]] | None = None,
    ) -> None:
        """Changes nothing: the CPU is the only provider."""

    def disable_fallback(self) -> None:
        self._enable_fallback = False

    def enable_fallback(self) -> None:
        self._enable_fallback = True
