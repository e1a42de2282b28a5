"""`OrtValue` and `IOBinding`, for memory on the CPU."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from relay_ops.onnxruntime.options import refuse

# In the order of ONNX's numbers for them, from 1.
_ELEMENTS = (
    *("float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "str", "bool"),
    *("float16", "float64", "uint32", "uint64"),
)


def type_string(dtype: str) -> str:
    return f"tensor({dtype.replace('float32', 'float').replace('float64', 'double')})"


def _dtype(element_type: Any) -> np.dtype:
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    if not 1 <= element_type <= len(_ELEMENTS):
        refuse(f"element type {element_type}", f"use one of {', '.join(_ELEMENTS)}")
    return np.dtype(_ELEMENTS[element_type - 1])


def _check_device(device_type: str) -> None:
    if device_type != "cpu":
        refuse(f"an OrtValue on {device_type!r}", "use 'cpu', or give tensors on the GPU to session.model")


class OrtValue:
    """It shares its array's memory."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array

    @staticmethod
    def ortvalue_from_numpy(numpy_obj: np.ndarray, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        _check_device(device_type)
        return OrtValue(numpy_obj)

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        _check_device(device_type)
        return OrtValue(np.zeros(shape, _dtype(element_type)))

    @staticmethod
    def from_dlpack(data: Any) -> OrtValue:
        return OrtValue(np.from_dlpack(data))

    def numpy(self) -> np.ndarray:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return type_string(self._array.dtype.name)

    def element_type(self) -> int:
        return _ELEMENTS.index(self._array.dtype.name) + 1

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    has_value = is_tensor

    def update_inplace(self, data: np.ndarray | OrtValue) -> None:
        np.copyto(self._array, np.from_dlpack(data).reshape(self._array.shape), casting="no")

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()


class IOBinding:
    """The inputs of a session's calls, and the outputs that they are to give, by name."""

    def __init__(self, session: object = None) -> None:
        self._inputs: dict[str, np.ndarray] = {}
        # None stands for one that a call allocates.
        self._outputs: dict[str, np.ndarray | None] = {}
        self._results: list[np.ndarray] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: np.ndarray) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue.numpy()

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        _check_device(device_type)
        self._inputs[name] = _array_at(buffer_ptr, shape, element_type)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _check_device(device_type)
        self._outputs[name] = None if buffer_ptr is None else _array_at(buffer_ptr, shape, element_type)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue.numpy()

    def get_outputs(self) -> list[OrtValue]:
        return list(map(OrtValue, self._results))

    def copy_outputs_to_cpu(self) -> list[np.ndarray]:
        return [result.copy() for result in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """A call has ended when it returns."""

    synchronize_outputs = synchronize_inputs


def _array_at(address: int, shape: Sequence[int] | None, element_type: Any) -> np.ndarray:
    if shape is None or element_type is None or (all(shape) and not address):
        raise ValueError("a buffer needs an address, an element_type and a shape")
    dtype = _dtype(element_type)
    content = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.ndarray(shape, dtype, memoryview(content))
