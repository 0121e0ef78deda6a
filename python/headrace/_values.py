"""The values that cross into the extension, and the conversions too rare to be worth writing in C.

The extension imports this module by name, so it must not import the extension.
"""

from __future__ import annotations

import enum
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Array = NDArray[Any]
Shape = tuple[int | str | None, ...]
PortFields = tuple[str, str | None, Shape | None, str, bool, int]

_NUMPY_NAMES = {
    "bool": "bool",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
}


class Status(enum.IntEnum):
    """The kind of a failure: the C library's hr_status."""

    INVALID = 1
    UNSUPPORTED = 2
    BAD_FILE = 3
    IO_ERROR = 4
    NO_MEMORY = 5
    MISMATCH = 6
    CANCELLED = 7
    INTERNAL = 8
    NOT_FINITE = 9


class Error(RuntimeError):
    """Any failure of headrace. The message gives the cause, and `status` its kind."""

    __module__ = "headrace"

    def __init__(self, message: str, status: int = Status.INVALID) -> None:
        super().__init__(message)
        self.status = Status(status)


@dataclass(frozen=True, slots=True)
class Port:
    """What a model declares of an input or output. None stands for what the file does not say."""

    name: str
    element_type: str | None
    """The library's name for the type, such as "f32"."""
    shape: Shape | None
    """A dynamic dimension is its name, or None if it has none."""
    kind: str
    """One of dense, sequence and sparse_rows."""
    optional: bool
    lod_levels: int

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """The element type as NumPy knows it."""
        return numpy_dtype(self.element_type) if self.element_type else None


class LoDTensor:
    """An array whose rows are cut into sequences: `lod` has a list of offsets per level."""

    __module__ = "headrace"

    def __init__(self, array: ArrayLike, lod: Iterable[Iterable[int]] = ()) -> None:
        self.array = as_array(array, None)
        self.lod: list[list[int]] = [_offsets(level).tolist() for level in lod]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.array, dtype) if copy else np.asarray(self.array, dtype)

    def __repr__(self) -> str:
        return f"LoDTensor({self.array!r}, lod={self.lod})"


def bfloat16() -> np.dtype[Any]:
    try:
        import ml_dtypes
    except ImportError:
        raise Error("bf16 arrays need the ml_dtypes package", Status.UNSUPPORTED) from None
    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def numpy_dtype(element_type: str) -> np.dtype[Any]:
    return bfloat16() if element_type == "bf16" else np.dtype(_NUMPY_NAMES[element_type])


def _offsets(level: Iterable[int]) -> Array:
    offsets = np.asarray(list(level) if isinstance(level, Iterable) else level)
    if offsets.ndim != 1 or (offsets.size and offsets.dtype.kind not in "iu"):
        raise Error(f"found the LoD level {level!r}; expected a list of integer offsets")
    return offsets.astype(np.int64)


def _has_own_type(value: object) -> bool:
    return hasattr(value, "__array__") or hasattr(value, "__dlpack__")


def _from_numbers(value: Any, element_type: str | None) -> Array:
    """Python's numbers have no width of their own, so they take the expected type."""
    found = np.asarray(value)
    if element_type is None or found.dtype.kind not in "biuf":
        return found
    array: Array = np.asarray(value, numpy_dtype(element_type))
    if array.dtype.kind in "biu" and not np.array_equal(array, found):
        raise ValueError(f"its numbers do not fit {element_type}")
    return array


def as_array(value: Any, element_type: str | None) -> Array:
    try:
        if isinstance(value, np.ndarray | np.generic):
            return np.asarray(value)
        if hasattr(value, "__dlpack__"):
            return np.from_dlpack(value)
        return np.asarray(value) if _has_own_type(value) else _from_numbers(value, element_type)
    except (BufferError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f"cannot read a {type(value).__name__} as an array: {error}") from error


def _is_array_list(value: Sequence[object]) -> bool:
    return all(_has_own_type(item) and not isinstance(item, np.generic) for item in value)


def normalize(
    value: object, element_type: str | None, is_sequence: int
) -> tuple[Array | tuple[object, ...], list[Array]]:
    """An array, or a tuple of a sequence's items; and the levels of LoD as i64 vectors."""
    if isinstance(value, LoDTensor):
        return as_array(value.array, None), [_offsets(level) for level in value.lod]
    if isinstance(value, list | tuple) and (
        is_sequence or (element_type is None and _is_array_list(value))
    ):
        return tuple(v if _has_own_type(v) else as_array(v, element_type) for v in value), []
    return as_array(value, element_type), []


def is_read_only(value: object) -> bool:
    """Whether the memory that a tensor would share with `value` must not be written."""
    if value is None or isinstance(value, list | tuple):
        return False
    return not as_array(value, None).flags.writeable


def complete_feeds(feeds: Any, fields: Sequence[PortFields]) -> dict[str, object]:
    """A value for each of the model's inputs, from any form that Model.run takes."""
    ports = [Port(*port) for port in fields]
    names = [port.name for port in ports]
    if feeds is None or isinstance(feeds, Mapping):
        given = dict(feeds or {})
    else:
        is_whole_list = isinstance(feeds, list) and (len(ports) != 1 or ports[0].kind == "dense")
        in_order = isinstance(feeds, tuple) or (is_whole_list and _is_array_list(feeds))
        values = feeds if in_order else [feeds]
        if len(values) > len(names):
            raise Error(f"found {len(values)} inputs; the model takes {names}")
        given = dict(zip(names, values, strict=False))
    for name in given:
        if name not in names:
            raise Error(f"the model has no input {name!r}; it takes {names}")
    missing = [port.name for port in ports if port.name not in given and not port.optional]
    if missing:
        raise Error(f"the inputs {missing} are missing; the model takes {names}")
    return {name: given.get(name) for name in names}


def name_input(error: BaseException, name: str) -> None:
    if isinstance(error, Error):
        error.args = (f"input {name!r}: {error}",)


def option_pairs(options: Mapping[str, object]) -> list[tuple[str, bytes]]:
    """Keyword options as calls of hr_options_set: True is "on", and a list gives several calls."""
    pairs = []
    for name, value in options.items():
        for entry in value if isinstance(value, list | tuple | set | frozenset) else [value]:
            if isinstance(entry, bool):
                pairs.append((name, b"on" if entry else b"off"))
            elif isinstance(entry, os.PathLike):
                pairs.append((name, os.fsencode(entry)))
            elif entry is not None:
                pairs.append((name, str(entry).encode(errors="surrogateescape")))
    return pairs
