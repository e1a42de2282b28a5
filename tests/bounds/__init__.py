"""A build for CPUs in which every load, store, fill and copy of a kernel is checked against its tensor's bounds.

Guard pages catch only what crosses the end of a whole input. This catches a read of the neighbour in a call's arena,
of scratch or of the stack, even one whose value is never used.
"""

import contextlib
import ctypes
import functools
import os
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tvm
from tvm import tirx

from relay_ops.codegen import (
    build,  # noqa: F401  `build` must import its names before they are patched.
    lower,
)
from relay_ops.schedules import backend
from relay_ops.schedules.cpu import codegen
from relay_ops.schedules.cpu.codegen import llvm_target
from relay_ops.schedules.cpu.vectors import extreme
from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.store import cache
from relay_ops.topi.arithmetic import broadcast, index, lanes_of

_SOURCE = Path(__file__).with_name("bounds.c")
_WATCHED = ("aligned_alloc", "free", "memset", "memcpy")
# The length that the builder declares for memory that is not on the stack.
_UNBOUNDED = 2**62


class OutOfBounds(AssertionError):
    pass


class _CheckedPointer(Pointer):
    def _plain(self):
        return Pointer(**vars(self))

    def _checked(self, at, low, high, *, stores):
        """The pointer to element `at`, once its lanes from `low` to `high` are found to exist."""
        start = replace(self._plain(), offset=index(0))
        length = int(self.buffer.shape[0])
        numbers = [-1 if length == _UNBOUNDED else length, np.dtype(self.dtype).itemsize, self.offset + index(at)]
        arguments = [index(stores), start.address(), *map(index, [*numbers, low, high])]
        return replace(start, offset=tirx.call_extern("int64", "bounds_index", *arguments))

    def address(self, at=0):
        return self._plain().address(at)

    def load(self, at, lanes=1, count=None, *, zeroed=False):
        return self._checked(at, 0, _existing(lanes, count), stores=False).load(0, lanes, count, zeroed=zeroed)

    def load_where(self, at, mask, *, zeroed=False):
        lanes = lanes_of(mask)
        numbers = tirx.Ramp(tirx.const(0, "int32"), tirx.const(1, "int32"), lanes)
        first, last = (
            extreme(tirx.Select(mask, numbers, broadcast(tirx.const(absent, "int32"), lanes)), which)
            for which, absent in (("min", lanes), ("max", -1))
        )
        return self._checked(at, first, last + 1, stores=False).load_where(0, mask, zeroed=zeroed)

    def store(self, at, value, count=None):
        self._checked(at, 0, _existing(lanes_of(value), count), stores=True).store(0, value, count)


def _existing(lanes, count):
    return lanes if count is None else tirx.min(index(count), lanes)


class _CheckedBuilder(Builder):
    _stack_left = 0  # The bounds of scratch are learnt as it is allocated.

    def pointer(self, address, dtype):
        return _CheckedPointer(**vars(super().pointer(address, dtype)))

    def stack(self, dtype, count):
        return _CheckedPointer(**vars(super().stack(dtype, count)))


def _checked_backend(machine):
    """For kernels alone: the code that calls them, as for bands, has no tensors of its own."""
    plain = backend.backend_for(machine)
    return plain if machine.cuda_arch else replace(plain, builder=_CheckedBuilder)


@functools.cache
def _fault():
    """The message of the first access that was out of bounds, in the library that kernels call."""
    with tempfile.TemporaryDirectory() as folder:
        library = os.path.join(folder, "bounds.so")
        subprocess.run(["gcc", "-O2", "-shared", "-fPIC", "-o", library, _SOURCE], check=True)
        return (ctypes.c_char * 512).in_dll(ctypes.CDLL(library, ctypes.RTLD_GLOBAL), "bounds_fault")


def _unoptimised_target(machine, optimise):
    target = tvm.target.Target({**llvm_target(machine).export(), "opt-level": 0 if optimise else 1})
    return target.with_host(target)


@contextlib.contextmanager
def checked(optimise=True):
    """What is compiled inside is checked when it runs. On leaving, the first fault raises `OutOfBounds`."""
    fault, call_extern, array_of = _fault(), tirx.call_extern, lower._Function.array

    def watched_extern(dtype, name, *arguments):
        return call_extern(dtype, f"bounds_{name}" if name in _WATCHED else name, *arguments)

    def opened_array(function, number, shape, dtype):
        array = array_of(function, number, shape, dtype)
        if not hasattr(function, "entered"):
            function.entered = True
            function.builder.emit(call_extern("void", "bounds_enter", function.name))
        size = array.size * np.dtype(array.pointer.dtype).itemsize
        function.builder.emit(call_extern("void", "bounds_open", array.pointer.address(), size))
        return array

    toolchain = f"{cache._toolchain()} {_SOURCE.read_text()} {Path(__file__).read_text()} {optimise}"
    fault.value = b""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cache, "_toolchain", lambda: toolchain)
        patch.setattr(tirx, "call_extern", watched_extern)
        patch.setattr(lower._Function, "array", opened_array)
        patch.setattr(lower, "backend_for", _checked_backend)
        if not optimise:
            patch.setattr(codegen, "llvm_target", _unoptimised_target)
        try:
            yield
        finally:
            if fault.value:
                raise OutOfBounds(fault.value.decode())
