"""Makes onnxruntime's sessions use headrace.

onnxruntime's classes are changed in place, which reaches subclasses and names that were imported
earlier. Only their constructors are replaced: each gives its object a class that also derives from
ours, so the object goes on working once the patch is undone.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, cached_property, wraps
from typing import Any

import numpy as np

from . import ep
from ._session import CPU_PROVIDER, Feed, InferenceSession, Targets
from ._session_errors import unsupported
from ._session_options import SETTINGS, SPINNING, SessionOptions, load_options, logger, own_options
from ._session_ports import check_feed
from ._session_values import IOBinding, element_number, unwrap
from ._stand_in import make_modules
from ._values import Error, Status

# onnxruntime lists Azure's provider as available, and it takes no ordinary node.
_CPU_PROVIDERS = (CPU_PROVIDER, "AzureExecutionProvider")

# What the methods of onnxruntime's SessionOptions were told cannot be read back, so it is recorded.
_calls: weakref.WeakKeyDictionary[Any, list[tuple[str, Any, Any]]] = weakref.WeakKeyDictionary()


@dataclass
class _Request:
    """The arguments of a session's constructor."""

    runtime: Any
    construct: Callable[..., None]  # onnxruntime's own
    source: Any
    options: Any
    providers: Any
    provider_options: Any
    keywords: dict[str, Any]
    file_version: object = None

    def __str__(self) -> str:
        is_path = isinstance(self.source, str | os.PathLike)
        return repr(os.fspath(self.source)) if is_path else "a model in memory"

    def present_file_version(self) -> object:
        if isinstance(self.source, bytes) or not os.path.exists(self.source):
            return None
        facts = os.stat(self.source)
        return facts.st_ino, facts.st_size, facts.st_mtime_ns

    def has_changed(self) -> bool:
        """Whether a real session would now get another model than headrace did."""
        return self.present_file_version() != self.file_version

    def is_ours(self) -> bool:
        """Whether it asks for the CPU alone, in a form that onnxruntime takes."""
        options, providers = self.options, self.providers or ()
        if not isinstance(self.source, str | bytes | os.PathLike):
            return False
        if options is not None and not isinstance(options, self.runtime.SessionOptions):
            return False
        # Our provider is among the available ones once it is registered.
        plain = [each for each in providers if each != ep.get_ep_name() or self.provider_options]
        names = [each[0] if isinstance(each, tuple) else each for each in plain]
        has_others = options is not None and getattr(options, "has_providers", bool)()
        return not has_others and all(name in _CPU_PROVIDERS for name in names)

    def open_real(self, session: Any) -> None:
        arguments = (self.source, self.options, self.providers, self.provider_options)
        self.construct(session, *arguments, **self.keywords)

    def recorded_calls(self) -> list[tuple[str, Any, Any]]:
        if self.options is not None and self.options not in _calls:
            raise unsupported("a SessionOptions that was made before the patch")
        return [] if self.options is None else _calls[self.options]

    def settings(self) -> SessionOptions:
        settings = own_options(self.options)
        if settings.optimized_model_filepath:
            raise unsupported("writing the model as ONNX Runtime optimises it")
        for name, arguments, keywords in self.recorded_calls():
            if not hasattr(settings, name):
                raise unsupported(f"SessionOptions.{name}")
            getattr(settings, name)(*arguments, **keywords)
        return settings

    def open_with_plugin(self, session: Any) -> None:
        """On a copy of the options, which the program may use again."""
        settings = own_options(self.options)
        if settings.optimized_model_filepath:
            raise unsupported("optimized_model_filepath")
        options = self.runtime.SessionOptions()
        for name in SETTINGS:
            if hasattr(self.options, name):
                setattr(options, name, getattr(self.options, name))
        for name, arguments, keywords in self.recorded_calls():
            getattr(options, name)(*arguments, **keywords)
            if name == "add_session_config_entry" and arguments[0] == SPINNING:
                settings.add_session_config_entry(*arguments)
        chosen = load_options(settings)
        ours = {name: str(chosen[name]) for name in ("threads", "wait") if name in chosen}
        if not _devices(self.runtime, ep.get_ep_name()):
            self.runtime.register_execution_provider_library(
                "headrace.patch", ep.get_library_path()
            )
        options.add_provider_for_devices(_devices(self.runtime, ep.get_ep_name()), ours)
        # Unless the CPU's is named too, onnxruntime warns of the nodes that are left to it.
        options.add_provider_for_devices(_devices(self.runtime, CPU_PROVIDER), {})
        keywords = self.keywords | {"enable_fallback": 0}
        self.construct(session, self.source, options, **keywords)
        session._sess_options_initial = self.options  # for set_providers


def _devices(runtime: Any, provider: str) -> list[Any]:
    return [each for each in runtime.get_ep_devices() if each.ep_name == provider][:1]


@cache
def _joined(ours: Any, theirs: Any, given: Any) -> type:
    """A class like `given`, which is `theirs` or derives from it, with `ours` just above theirs."""
    bases = (ours, theirs) if given is theirs else (given, _joined(ours, theirs, theirs))
    return type(given.__name__, bases, {"__module__": given.__module__, "_given_class": given})


class _Binding(IOBinding):
    """Mixed into onnxruntime's IOBinding."""


class _Session(InferenceSession):
    """Mixed into onnxruntime's InferenceSession. What it cannot do goes to a real one."""

    _request: _Request
    _given_class: type
    _has_fallen_back = False

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        self.__class__ = self._given_class
        sys.modules["onnxruntime"].InferenceSession.__init__(self, *arguments, **keywords)

    @cached_property
    def _real(self) -> Any:
        if self._request.has_changed():
            raise unsupported(f"this call, and {self._request} has changed since it was opened")
        session: Any = object.__new__(self._request.runtime.InferenceSession)
        self._request.open_real(session)
        return session

    def __getattr__(self, name: str) -> Any:
        # onnxruntime's methods that ours lacks read these.
        if name in ("_sess", "_input_meminfos", "_output_meminfos", "_input_epdevices"):
            return getattr(self._real, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _run_real(self, feed: Feed, run_options: Any) -> dict[str, Any]:
        return dict(zip(self._output_names, self._real.run(None, feed, run_options), strict=True))

    def _execute(self, feed: Feed, run_options: Any, targets: Targets = ()) -> dict[str, Any]:
        # Their run options may hold adapters, which cannot be read and which override initializers.
        may_adapt = run_options is not None and self._overridable_initializers
        if not (self._has_fallen_back or may_adapt):
            return InferenceSession._execute(self, feed, run_options, targets)
        return self._run_real(check_feed(feed, self._inputs_meta, self._feedable), run_options)

    def _recover(self, error: Error, feed: Feed, run_options: Any) -> dict[str, Any]:
        if error.status == Status.CANCELLED or self._request.has_changed():
            return super()._recover(error, feed, run_options)
        outputs = self._run_real(feed, run_options)
        if not self._has_fallen_back:
            self._has_fallen_back = True
            _log_fallback(self._request, "ONNX Runtime alone from now on", error)
            self._engine.trim()
        return outputs

    def _as_ort_value(self, output: Any) -> Any:
        if not isinstance(output, np.ndarray):
            return super()._as_ort_value(output)
        # A copy, because the arrays that their OrtValue gives out keep only its own memory alive.
        theirs = self._request.runtime.OrtValue
        value = theirs.ortvalue_from_shape_and_type(output.shape, element_number(output.dtype))
        unwrap(value)[...] = output
        return value

    def io_binding(self) -> IOBinding:
        theirs = self._request.runtime.IOBinding
        binding: IOBinding = _joined(_Binding, theirs, theirs)(self)
        return binding

    def run_with_iobinding(self, iobinding: Any, run_options: Any = None) -> None:
        runner: Any = super() if isinstance(iobinding, IOBinding) else self._real
        runner.run_with_iobinding(iobinding, run_options)

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        request = self._request
        request.providers, request.provider_options = providers, provider_options
        if not request.is_ours():
            self.__class__ = self._given_class
            request.open_real(self)


def _log_fallback(request: _Request, runner: str, reason: Exception) -> None:
    logger.warning("%s runs on %s: %r", request, runner, str(reason))


def _open(session: Any, request: _Request) -> None:
    if not request.is_ours():
        request.open_real(session)
        return
    given: Any = type(session)
    request.file_version = request.present_file_version()
    try:
        settings = request.settings()
        session.__class__ = _joined(_Session, request.runtime.InferenceSession, given)
        session._open_model(request.source, settings, {})
    except Error as error:
        session.__class__, reason = given, error
    else:
        session._sess_options = request.options or request.runtime.SessionOptions()
        if session._model_path:
            request.source = os.path.abspath(request.source)  # the working folder may change
        session._request = request
        return
    try:
        request.open_with_plugin(session)
        runner = "ONNX Runtime, with headrace as a provider for what it supports"
    except Exception:  # a fault of the model or the options is raised again by the real session
        request.open_real(session)
        runner = "ONNX Runtime alone"
    _log_fallback(request, runner, reason)


def _replace(undo: ExitStack, owner: type, name: str, replacement: Callable[..., Any]) -> None:
    undo.callback(setattr, owner, name, vars(owner)[name])
    setattr(owner, name, wraps(getattr(owner, name))(replacement))


def _recording(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    def record(options: Any, *arguments: Any, **keywords: Any) -> Any:
        result = method(options, *arguments, **keywords)
        if name == "__init__":
            _calls[options] = []
        elif options in _calls:
            _calls[options].append((name, arguments, keywords))
        return result

    return record


def _patch_classes(undo: ExitStack, runtime: Any) -> None:
    construct, construct_binding = runtime.InferenceSession.__init__, runtime.IOBinding.__init__

    def open_session(
        self: Any,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        **keywords: Any,
    ) -> None:
        arguments = (path_or_bytes, sess_options, providers, provider_options, keywords)
        _open(self, _Request(runtime, construct, *arguments))

    def open_binding(self: Any, session: Any) -> None:
        if not isinstance(session, _Session):
            construct_binding(self, session)
            return
        self.__class__ = _joined(_Binding, runtime.IOBinding, self.__class__)
        IOBinding.__init__(self, session)

    _replace(undo, runtime.InferenceSession, "__init__", open_session)
    _replace(undo, runtime.IOBinding, "__init__", open_binding)
    for name in list(vars(runtime.SessionOptions)):
        if name.startswith(("__init__", "add_", "register_", "set_")):
            method = getattr(runtime.SessionOptions, name)
            _replace(undo, runtime.SessionOptions, name, _recording(name, method))
    undo.callback(_calls.clear)


class Patch:
    """What `patch_onnxruntime` returns. As a context manager it undoes the patch at the end."""

    _current: Patch | None = None

    def __init__(self) -> None:
        self._undo = ExitStack()

    def undo(self) -> None:
        """Sessions that are opened afterwards are onnxruntime's. Open ones stay as they are."""
        self._undo.close()

    def __enter__(self) -> Patch:
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()


def patch_onnxruntime() -> Patch:
    """Makes every onnxruntime.InferenceSession that is opened from now on use headrace.

    A model runs wholly on headrace where it can, else through its execution provider, else on
    onnxruntime alone. Where onnxruntime is not installed, headrace stands in for the module.
    A second call changes nothing.
    """
    if Patch._current:
        return Patch._current
    patch = Patch()
    if sys.modules.get("onnxruntime") or importlib.util.find_spec("onnxruntime"):
        runtime = importlib.import_module("onnxruntime")
        if runtime.InferenceSession is not InferenceSession:
            _patch_classes(patch._undo, runtime)
    else:
        for name, module in make_modules().items():
            sys.modules[name] = module
            patch._undo.callback(sys.modules.pop, name, None)
    Patch._current = patch
    patch._undo.callback(setattr, Patch, "_current", None)
    return patch


def unpatch_onnxruntime() -> None:
    """Undoes `patch_onnxruntime`, if that is in force."""
    if Patch._current:
        Patch._current.undo()
