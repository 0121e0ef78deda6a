"""onnxruntime's OrtValue and IOBinding, over NumPy arrays."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ._session_errors import failure, unsupported
from ._values import Array, numpy_dtype

# By ONNX's numbers.
_ELEMENT_TYPES = {
    **{1: "f32", 2: "u8", 3: "i8", 4: "u16", 5: "i16", 6: "i32", 7: "i64", 9: "bool"},
    **{10: "f16", 11: "f64", 12: "u32", 13: "u64", 16: "bf16"},
}


def _dtype(element_type: Any) -> np.dtype[Any]:
    """From ONNX's number or NumPy's type."""
    if not isinstance(element_type, int):
        dtype: np.dtype[Any] = np.dtype(element_type)
        return dtype
    if element_type not in _ELEMENT_TYPES:
        raise unsupported(f"the element type {element_type}")
    return numpy_dtype(_ELEMENT_TYPES[element_type])


def element_number(dtype: np.dtype[Any]) -> int:
    return next(number for number in _ELEMENT_TYPES if _dtype(number) == dtype)


def type_name(dtype: np.dtype[Any] | None) -> str:
    name = "undefined" if dtype is None else dtype.name
    return f"tensor({ {'float32': 'float', 'float64': 'double'}.get(name, name) })"


def _require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise unsupported(f"the device {device_type!r}")


def _view(address: int, shape: Sequence[int], element_type: Any, owner: object = None) -> Array:
    dtype = _dtype(element_type)
    size = math.prod(shape) * dtype.itemsize
    if not size:
        return np.empty(shape, dtype)
    if not address:
        raise failure("InvalidArgument", "the address of a buffer is 0")
    memory: Any = (ctypes.c_char * size).from_address(address)
    memory.owner = owner
    return np.frombuffer(memory, dtype).reshape(shape)


def unwrap(value: Any) -> Any:
    """The array over the memory of our OrtValue or of theirs. Anything else stays as it is."""
    if isinstance(value, OrtValue):
        return value._content
    if not hasattr(value, "is_tensor_sequence"):
        return value
    _require_cpu(value.device_name())
    return _view(value.data_ptr(), value.shape(), value.element_type(), value)


class OrtValue:
    """A tensor over the memory of an array; as an output, also a sequence or nothing."""

    def __init__(self, content: Array | list[Array] | None) -> None:
        self._content = content

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        _require_cpu(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> OrtValue:
        return cls(np.asarray(data, order="C").view(_dtype(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        _require_cpu(device_type)
        return cls(np.zeros(shape, _dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    def numpy(self) -> Array:
        if not isinstance(self._content, np.ndarray):
            raise failure("InvalidArgument", "the OrtValue holds no tensor")
        return self._content

    def update_inplace(self, data: Array | OrtValue) -> None:
        ours, theirs = self.numpy(), unwrap(data)
        if (theirs.dtype, theirs.size) != (ours.dtype, ours.size):
            found = f"found {theirs.size} values of {theirs.dtype}"
            raise failure("InvalidArgument", f"{found}; expected {ours.size} of {ours.dtype}")
        ours[...] = theirs.reshape(ours.shape)

    def data_ptr(self) -> int:
        return int(self.numpy().ctypes.data)

    def device_name(self) -> str:
        return "cpu"

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        if isinstance(self._content, list):
            return f"seq({type_name(self._content[0].dtype if self._content else None)})"
        return type_name(self.numpy().dtype)

    def element_type(self) -> int:
        return element_number(self.numpy().dtype)

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def has_value(self) -> bool:
        return self._content is not None

    def is_tensor(self) -> bool:
        return isinstance(self._content, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._content, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()


def _check_name(name: str, role: str, names: Collection[str]) -> None:
    if name not in names:
        raise failure("InvalidArgument", f"the model has no {role} {name!r}; it has {list(names)}")


class IOBinding:
    """Inputs that are read, and outputs that are written, where they lie."""

    def __init__(self, session: Any) -> None:
        self._owner = session
        self._inputs: dict[str, object] = {}
        self._targets: dict[str, Array | None] = {}  # None where the session provides the memory
        self._results: dict[str, Any] = {}
        self._values: dict[str, object] = {}  # the OrtValues that are bound as outputs

    def bind_cpu_input(self, name: str, arr_on_cpu: object) -> None:
        _check_name(name, "input", self._owner._feedable)
        self._inputs[name] = arr_on_cpu

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _require_cpu(device_type)
        self.bind_cpu_input(name, _view(buffer_ptr, shape, element_type))

    def bind_ortvalue_input(self, name: str, ortvalue: object) -> None:
        self.bind_cpu_input(name, unwrap(ortvalue))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _require_cpu(device_type)
        if buffer_ptr is None:
            self._bind_target(name, None)
        elif element_type is None or shape is None:
            raise ValueError("a buffer needs its element_type and its shape")
        else:
            self._bind_target(name, _view(buffer_ptr, shape, element_type))

    def bind_ortvalue_output(self, name: str, ortvalue: object) -> None:
        self._bind_target(name, unwrap(ortvalue))
        self._values[name] = ortvalue

    def _bind_target(self, name: str, target: Array | None) -> None:
        _check_name(name, "output", self._owner._output_names)
        if target is not None and not target.flags.writeable:
            raise failure("InvalidArgument", f"the memory for output {name!r} is read-only")
        self._targets[name] = self._results[name] = target
        self._values.pop(name, None)

    def _keep(self, outputs: dict[str, Any]) -> None:
        for name, target in self._targets.items():
            result = outputs[name]
            if target is not None:
                if (result.dtype, result.shape) != (target.dtype, target.shape):
                    found = f"output {name!r} is {result.dtype}{list(result.shape)}"
                    bound = f"{target.dtype}{list(target.shape)}"
                    raise failure("InvalidArgument", f"{found}, but is bound to {bound}")
                if result.ctypes.data != target.ctypes.data:
                    target[...] = result
            self._results[name] = result if target is None else target

    def get_outputs(self) -> list[Any]:
        return [
            self._values.get(name) or self._owner._as_ort_value(result)
            for name, result in self._results.items()
        ]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [None if result is None else result.copy() for result in self._results.values()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets.clear()
        self._results.clear()
        self._values.clear()

    def synchronize_inputs(self) -> None:
        """There is no device to wait for."""

    def synchronize_outputs(self) -> None:
        """There is no device to wait for."""
