"""Turning what a caller passes into the arrays that compiled code takes."""

from __future__ import annotations

import reprlib
from typing import Any

import numpy as np

from relay_ops.errors import InputError
from relay_ops.ir.types import TensorType
from relay_ops.limits import memory_limit
from relay_ops.runtime.gpu import Stream
from relay_ops.runtime.gpu_arrays import GpuTensor, adopt, gpu_number

# Smaller copies are not worth reading the limit for.
_SMALL_COPY_BYTES = 2**20


def as_numpy(value: Any, name: str) -> np.ndarray:
    """A view, with its strides, of a NumPy array or of a DLPack tensor on the CPU."""
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    if not hasattr(value, "__dlpack__"):
        raise InputError(f"{name} is a {type(value).__name__}; it must be a NumPy array or a DLPack tensor")
    try:
        # PyTorch exports a lazily negated view, such as `z.conj().imag`, with the wrong sign.
        return np.from_dlpack(value.detach().resolve_neg() if hasattr(value, "resolve_neg") else value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{name} cannot be read as a tensor on the CPU: {error}") from None


def _from_numbers(value: Any, name: str, dtype: np.dtype) -> np.ndarray:
    """Python numbers take the input's dtype, provided that nothing but a float's precision is lost."""
    try:
        given = np.asarray(value)
    except ValueError:
        given = np.asarray(None)
    if given.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            array = given.astype(dtype)
        if dtype.kind == "f":
            is_kept = np.array_equal(np.isfinite(array), np.isfinite(given))
        elif given.dtype.kind != "f":
            is_kept = np.array_equal(array, given)
        else:  # As Python's own numbers: beside a float, NumPy has already rounded a large integer.
            is_kept = array.tolist() == np.asarray(value, object).tolist()
        if is_kept:
            return array
    raise InputError(f"{name} is {reprlib.repr(value)}, which {dtype} cannot hold")


class Input:
    """One input of a model."""

    def __init__(self, name: str, declared: TensorType) -> None:
        self._name, self._declared = f"input {name!r}", declared
        self._dtype, self._rank = np.dtype(declared.dtype), declared.rank
        # A Python float within this bound cannot overflow the input.
        self._safe_float = float(np.finfo(self._dtype).max) if self._dtype.kind == "f" and not self._rank else -1.0

    def prepare(self, value: Any) -> np.ndarray:
        """`value` as a contiguous, aligned array of the right rank and dtype, copied only if it must be."""
        if type(value) is not np.ndarray:
            if type(value) is float and abs(value) <= self._safe_float:
                return np.array(value, self._dtype)
            numbers = isinstance(value, int | float | list | tuple | np.generic)
            value = _from_numbers(value, self._name, self._dtype) if numbers else as_numpy(value, self._name)
        elif value.dtype is self._dtype and value.ndim == self._rank and value.flags.carray:
            return value
        if value.dtype != self._dtype or value.ndim != self._rank:
            if value.dtype.newbyteorder("=") != self._dtype or value.ndim != self._rank:
                raise self._mismatch(value)
        elif (flags := value.flags).c_contiguous and flags.aligned:
            return value
        if value.nbytes > _SMALL_COPY_BYTES and value.nbytes > (limit := memory_limit()):
            raise InputError(
                f"{self._name} is strided, misaligned or byte-swapped, and a copy of it takes {value.nbytes} bytes, "
                f"over the memory limit of {limit} (RELAY_OPS_MEMORY_LIMIT)"
            )
        return np.array(value, self._dtype, order="C")

    def prepare_for(self, stream: Stream, value: Any) -> np.ndarray | GpuTensor:
        """As `prepare`, but a tensor on the GPU stays there, with its strides."""
        if gpu_number(value) is None:
            return self.prepare(value)
        tensor = adopt(value, self._name, stream)
        if (tensor.dtype, tensor.ndim) != (self._dtype, self._rank):
            raise self._mismatch(tensor)
        return tensor

    def _mismatch(self, value: np.ndarray | GpuTensor) -> InputError:
        return InputError(f"{self._name} is {value.dtype.name} of shape {value.shape}, but must be {self._declared}")
