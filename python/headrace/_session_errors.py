"""onnxruntime's exception classes. Each is a headrace.Error too."""

from __future__ import annotations

import sys
from functools import cache
from typing import Any

from ._values import Error, Status

THEIR_MODULE = "onnxruntime.capi.onnxruntime_pybind11_state"
_NAMES = (
    "Fail InvalidArgument NoSuchFile NoModel EngineError RuntimeException InvalidProtobuf "
    "ModelLoaded NotImplemented InvalidGraph EPFail ModelLoadCanceled ModelRequiresCompilation "
    "NotFound"
)
CLASSES: dict[str, Any] = {name: type(name, (Error,), {}) for name in _NAMES.split()}
globals().update(CLASSES)


class MissingInputError(Error, ValueError):
    """onnxruntime raises a ValueError for this."""


@cache
def _both(ours: type[Error], theirs: type[Exception]) -> type[Error]:
    def reduce(error: Error) -> tuple[object, ...]:
        return failure, (ours.__name__, str(error), error.status)

    return type(ours.__name__, (ours, theirs), {"__reduce__": reduce})


def failure(name: str, message: str, status: int = Status.INVALID) -> Error:
    """An exception of that class and, where onnxruntime is imported, of its class of that name."""
    ours = CLASSES[name]
    theirs = getattr(sys.modules.get(THEIR_MODULE), name, ours)
    error: Error = (ours if theirs is ours else _both(ours, theirs))(message, status)
    return error


def unsupported(what: str) -> Error:
    return failure("NotImplemented", f"headrace does not support {what}", Status.UNSUPPORTED)


def while_opening(error: Error) -> Error:
    names = {
        Status.IO_ERROR: "NoSuchFile",
        Status.BAD_FILE: "InvalidProtobuf",
        Status.UNSUPPORTED: "NotImplemented",
        Status.INVALID: "InvalidGraph",
    }
    return failure(names.get(error.status, "Fail"), str(error), error.status)
