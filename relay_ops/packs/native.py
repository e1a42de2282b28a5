"""Timing candidates through the C interface of libtvm_ffi.so, whose layouts are in its c_api.h.

The package tvm_ffi is compiled for one version of Python, and a host may have another.
"""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable
from ctypes import byref, c_char_p, c_double, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from relay_ops.runtime.gpu import DEFAULT_STREAM
from relay_ops.tuning.gpu_timing import GpuSite
from relay_ops.tuning.timing import Contest, hold

_INT, _FLOAT, _DLTENSOR, _TEXT, _FIRST_OBJECT = 1, 3, 7, 8, 64
_MESSAGE_OFFSET = 40  # in an error, after its header and its kind
_api = ctypes.CDLL(None)  # It has TVM's functions once `_site` has loaded them.


class _Value(ctypes.Structure):
    """A TVMFFIAny."""

    _fields_ = (("kind", c_int64), ("bits", c_int64))


class _Object:
    """Owns a reference to a module, a function or a tensor."""

    def __init__(self, value: _Value) -> None:
        self.value = value

    def __del__(self) -> None:
        _api.TVMFFIObjectDecRef(c_void_p(self.value.bits))

    def __getitem__(self, name: str) -> Callable[..., Any]:
        return _global("ffi.ModuleGetFunction")(self, name, 0)

    def __call__(self, *arguments: _Object | np.ndarray | str | int) -> Any:
        temporaries: list[object] = []
        values = (_Value * len(arguments))(*[_encode(argument, temporaries) for argument in arguments])
        if _api.TVMFFIFunctionCall(c_void_p(self.value.bits), values, len(values), byref(result := _Value())):
            _api.TVMFFIErrorMoveFromRaised(byref(error := c_int64()))
            message = ctypes.string_at(*(c_size_t * 2).from_address(error.value + _MESSAGE_OFFSET))
            raise RuntimeError(message.decode(errors="replace"))
        if result.kind >= _FIRST_OBJECT:
            return _Object(result)
        return c_double.from_buffer(result, _Value.bits.offset).value if result.kind == _FLOAT else None


def _encode(argument: _Object | np.ndarray | str | int, temporaries: list[object]) -> _Value:
    if isinstance(argument, _Object):
        return argument.value
    if isinstance(argument, str):
        temporaries.append(text := ctypes.create_string_buffer(os.fsencode(argument)))
        return _Value(_TEXT, ctypes.addressof(text))
    if isinstance(argument, np.ndarray):
        temporaries.append(capsule := argument.__dlpack__())
        pointer_in = ctypes.PYFUNCTYPE(c_int64, ctypes.py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
        return _Value(_DLTENSOR, pointer_in(capsule, b"dltensor"))
    return _Value(_INT, argument)


def _global(name: str) -> _Object:
    text = ctypes.create_string_buffer(name.encode())
    _api.TVMFFIFunctionGetGlobal((c_size_t * 2)(ctypes.addressof(text), len(name)), byref(handle := c_int64()))
    return _Object(_Value(_FIRST_OBJECT, handle.value))


def _load(library: Path) -> _Object:
    return _global("ffi.Module.load_from_file.so")(str(library), "so")


@functools.cache
def _site(number: int, support: Path) -> GpuSite:
    for name in ("libtvm_ffi.so", "libtvm_runtime.so"):
        ctypes.CDLL(str(support.with_name(name)), ctypes.RTLD_GLOBAL)
    library = _load(support)
    library["cuda_enter"](number, DEFAULT_STREAM, 0)
    return GpuSite(_load, library)


def hold_in_pack(contest: Contest, number: int, support: Path) -> np.ndarray:
    """On the GPU of this number. TVM's libraries lie beside the support library."""
    return hold(contest, _site(number, support))
