"""The arrays that Relay's executors take and give."""

from __future__ import annotations

from typing import Any

import numpy as np

from relay_ops.errors import InputError
from relay_ops.executors.devices import Device, cpu
from relay_ops.ir.types import dtype_name
from relay_ops.runtime.arrays import as_numpy

_CPU = cpu()


class NDArray:
    """An array. `numpy()` copies it, as in Relay, while `numpy.asarray` and DLPack share its memory."""

    __slots__ = ("_array", "device")

    def __init__(self, array: np.ndarray, device: Device = _CPU) -> None:
        self._array, self.device = array, device

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape

    @property
    def dtype(self) -> str:
        return self._array.dtype.name

    def numpy(self) -> np.ndarray:
        return self._array.copy()

    asnumpy = numpy

    def copyfrom(self, source_array: Any) -> NDArray:
        """Take the values of an array of the same shape, cast to this one's dtype."""
        source = numbers(source_array, "the source")
        if source.shape != self.shape:
            raise InputError(f"an array of shape {source.shape} cannot be copied into one of shape {self.shape}")
        np.copyto(self._array, source, casting="unsafe")
        return self

    def copyto(self, target: NDArray | Device, mem_scope: str | None = None) -> NDArray:
        if not isinstance(target, NDArray | Device):
            raise InputError(f"copyto takes an NDArray or a device, not a {type(target).__name__}")
        return target.copyfrom(self) if isinstance(target, NDArray) else NDArray(self.numpy(), target)

    def same_as(self, other: object) -> bool:
        return self is other

    def __setitem__(self, index: slice, value: Any) -> None:
        if not isinstance(index, slice) or index != slice(None):
            raise InputError(f"an NDArray is assigned as a whole, with [:], not with [{index!r}]")
        self.copyfrom(value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._array, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def __str__(self) -> str:
        return str(self._array)

    def __repr__(self) -> str:
        return f"<NDArray shape={self.shape}, {self.device}>\n{self._array!r}"


class ADT(tuple):
    """The value of a tuple, as the VM and the interpreter give it."""

    tag = 0


def tuple_object(fields: Any = ()) -> ADT:
    """A value for a parameter that is a tuple. Python's own tuples serve too."""
    return ADT(fields)


def numbers(value: Any, name: str) -> np.ndarray:
    """A view of any array, or an array of Python's numbers."""
    if not isinstance(value, int | float | list | tuple):
        data = value._array if isinstance(value, NDArray) else as_numpy(value, name)
    else:
        try:
            data = np.asarray(value)
        except ValueError as error:
            raise InputError(f"{name} is not an array: {error}") from None
    if data.dtype.kind not in "biuf":
        raise InputError(f"{name} has dtype {data.dtype}; it must hold numbers or truth values")
    return data


def array(arr: Any, device: Device = _CPU, mem_scope: str | None = None) -> NDArray:
    """A copy of `arr`."""
    data = numbers(arr, "the array")
    return NDArray(np.array(data, dtype_name(data.dtype), order="C"), device)


def empty(shape: Any, dtype: str = "float32", device: Device = _CPU, mem_scope: str | None = None) -> NDArray:
    """An array to be filled."""
    return NDArray(np.zeros(shape, dtype_name(dtype)), device)


def from_dlpack(dltensor: Any) -> NDArray:
    """An array that shares the memory of a tensor on the CPU."""
    return NDArray(as_numpy(dltensor, "the tensor"))
