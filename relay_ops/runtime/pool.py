"""Bounds on TVM's pool of buffers, which keeps every freed one and can only drop all that are idle.

Those that are still needed come back with the next call, on fresh pages, which costs a large call about a seventh of
its time. So a large workspace stays while calls of one size follow each other, and at no other time.
"""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import sys
import threading
import time
import weakref
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np

from relay_ops.runtime.library import ffi
from relay_ops.runtime.threads import this_caller

# A quicker call cannot have touched much memory.
SLOW_SECONDS = 0.005
_MAX_SECONDS = 30
_MAX_PAUSE_SECONDS = 2
_MAX_IDLE_BYTES = 256 * 2**20
_LEAST_COUNTED_BYTES = 2**20


def _resident_bytes() -> int:
    _, resident, of_files = map(int, Path("/proc/self/statm").read_bytes().split()[:3])
    return (resident - of_files) * mmap.PAGESIZE


_emptied = time.monotonic()
# The least that the process has held since then. TVM does not tell what its pool holds, so growth stands for it.
_least_resident = _resident_bytes()
# The sizes of the results that callers have let go of, by the power of two that their buffers hold.
_idle: dict[int, list[int]] = {}
# Those that callers still hold, with their addresses.
# `weakref.finalize` would add a twentieth to the time of a small resize.
_handed_over: dict[int, tuple[weakref.ref[np.ndarray], int, int]] = {}
# The kind of the last slow call, and whether the one before it had the same.
_last_slow: Hashable = None
_is_steady = False
# If the pool is over its bound, the time at which the sweeper empties it.
_kept_until = 0.0
_sweeper = threading.Thread()


def empty() -> None:
    global _emptied, _kept_until, _least_resident
    _emptied, _kept_until = time.monotonic(), 0
    _idle.clear()
    # This takes the pool's lock and frees only idle buffers, so other threads may be running.
    with this_caller().no_fork:
        ffi().get_global_func("vm.builtin.memory_manager.clear")()
    _least_resident = _resident_bytes()


def before_call(kind: Hashable) -> float:
    """The time. `kind` stands for the model and the sizes: a call of another must not add to a kept workspace."""
    now = time.monotonic()
    if now - _emptied > _MAX_SECONDS or (_kept_until and kind != _last_slow):
        empty()
    return now


def after_slow_call(kind: Hashable, memory_limit: int) -> None:
    global _last_slow, _is_steady, _least_resident
    resident = _resident_bytes()
    _last_slow, _is_steady, _least_resident = kind, kind == _last_slow, min(_least_resident, resident)
    if resident - _least_resident > min(_MAX_IDLE_BYTES, memory_limit):
        if _is_steady:
            _keep_for_now()
        else:
            empty()


def _keep_for_now() -> None:
    global _kept_until, _sweeper
    _kept_until = time.monotonic() + _MAX_PAUSE_SECONDS
    if not _sweeper.is_alive():
        _sweeper = threading.Thread(target=_sweep, name="relay-ops-sweeper", daemon=True)
        with contextlib.suppress(RuntimeError):  # There is no thread to be had, as at exit.
            _sweeper.start()


def _sweep() -> None:
    while _kept_until:
        time.sleep(max(_kept_until - time.monotonic(), 0))
        if 0 < _kept_until <= time.monotonic():
            empty()


def hand_over(tensor: Any) -> np.ndarray:
    """A result as the caller's array. Large ones are counted, as they return to the pool between calls."""
    array = np.from_dlpack(tensor)
    if (size := array.nbytes) >= _LEAST_COUNTED_BYTES:
        del _idle.get((size - 1).bit_length(), [])[-1:]
        watcher = weakref.ref(array, _take_back)
        _handed_over[id(watcher)] = watcher, size, tensor.data_ptr()
        if size > _MAX_IDLE_BYTES and _is_steady:
            _keep_for_now()
    return array


def _take_back(watcher: weakref.ref[np.ndarray]) -> None:
    """Runs just before the buffer returns to the pool, so emptying that leaves the latest one."""
    _, size, address = _handed_over.pop(id(watcher))
    if sys.is_finalizing():
        return
    if size > _MAX_IDLE_BYTES and not _kept_until:
        return _drop_pages(address, size)
    idle = sum(map(sum, list(_idle.values())))
    if idle and idle + size > _MAX_IDLE_BYTES:
        empty()
    _idle.setdefault((size - 1).bit_length(), []).append(size)


def _drop_pages(address: int, size: int) -> None:
    """The buffer's whole pages go back to the system, and read as zeros from then on."""
    skipped = -address % mmap.PAGESIZE
    length = (size - skipped) // mmap.PAGESIZE * mmap.PAGESIZE
    ctypes.CDLL(None).madvise(ctypes.c_void_p(address + skipped), ctypes.c_size_t(length), mmap.MADV_DONTNEED)
