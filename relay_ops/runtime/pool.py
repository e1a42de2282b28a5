"""Bounds on TVM's pool of buffers, which keeps every freed one and can only drop all that are idle.

Those that are still needed come back with the next call, on fresh pages, which costs a large call about a seventh of
its time. So a large call's buffers stay while calls of its size follow each other, and at no other time.
"""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import sys
import threading
import time
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from relay_ops.runtime.heap import trim_heap
from relay_ops.runtime.library import ffi, refusal
from relay_ops.runtime.threads import has_several_callers, this_caller

_MAX_SECONDS = 30
_MAX_PAUSE_SECONDS = 2
_MAX_IDLE_BYTES = 256 * 2**20
# The buffers of smaller calls, which are powers of two, add up to no more than that.
_LARGE_BYTES = _MAX_IDLE_BYTES // 2
_LEAST_COUNTED_BYTES = 2**20
# Compiled code names it in each refusal for want of memory.
LIMIT_NAME = "RELAY_OPS_MEMORY_LIMIT"

_emptied = time.monotonic()
# The sizes of the results that callers have let go of, by the power of two that their buffers hold.
_idle: dict[int, list[int]] = {}
# Those that callers still hold, with their addresses.
# `weakref.finalize` would add a twentieth to the time of a small resize.
_handed_over: dict[int, tuple[weakref.ref[np.ndarray], int, int]] = {}
# A model's identity, and the sizes of a call.
_last_large: tuple[int, Hashable] = 0, None
# If a large call's buffers are kept, the time at which the sweeper drops them.
_kept_until = 0.0
_sweeper = threading.Thread()


def empty() -> None:
    global _emptied, _kept_until
    _emptied, _kept_until = time.monotonic(), 0
    _idle.clear()
    # This takes the pool's lock and frees only idle buffers, so other threads may be running.
    with this_caller().no_fork:
        ffi().get_global_func("vm.builtin.memory_manager.clear")()


def small_limit(memory_limit: int) -> int:
    """For the first try of a call that is not known to be large.

    TVM does not tell what its pool holds. But a call that is large says so, as a rule before any kernel runs, by
    refusing this limit.
    """
    return min(_LARGE_BYTES, memory_limit // 2)


def is_for_room(error: Exception) -> bool:
    return LIMIT_NAME in str(refusal(error))


def is_known_large(model: int, sizes: Hashable) -> bool:
    """Whether a call repeats the last large one. Each asks as it starts, and what has been kept too long then goes."""
    if time.monotonic() - _emptied > _MAX_SECONDS:
        empty()
        if has_several_callers():  # Each has a heap of its own, which would come to hold all that the pool ever has.
            trim_heap()
    if model != _last_large[0]:
        return False
    is_repeat = sizes == _last_large[1]
    if _kept_until and not is_repeat:
        empty()
    return is_repeat


def call_large(call: Callable[[], Any], model: int, sizes: Hashable) -> Any:
    global _last_large
    is_repeat = (model, sizes) == _last_large
    if not is_repeat:
        _last_large = model, sizes
        empty()
    try:
        return call()
    finally:
        (_keep_for_now if is_repeat else empty)()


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
    return array


def _take_back(watcher: weakref.ref[np.ndarray]) -> None:
    """Runs just before the buffer returns to the pool, so emptying that leaves the latest one."""
    _, size, address = _handed_over.pop(id(watcher))
    if sys.is_finalizing():
        return
    idle = sum(map(sum, list(_idle.values())))
    if idle and idle + size > _MAX_IDLE_BYTES:
        empty()
    if size > _LARGE_BYTES and not _kept_until:
        _drop_pages(address, size)
    else:
        _idle.setdefault((size - 1).bit_length(), []).append(size)


def _drop_pages(address: int, size: int) -> None:
    """The buffer's whole pages go back to the system, and read as zeros from then on."""
    skipped = -address % mmap.PAGESIZE
    length = (size - skipped) // mmap.PAGESIZE * mmap.PAGESIZE
    ctypes.CDLL(None).madvise(ctypes.c_void_p(address + skipped), ctypes.c_size_t(length), mmap.MADV_DONTNEED)
