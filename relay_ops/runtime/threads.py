"""The threads that call compiled code: how many workers each may use, and what a fork does to them.

TVM gives each calling thread a pool of its own, and a forked child hangs on its parent's. So only a
few calling threads get a pool, and the others, and forked children, run their kernels alone.
"""

from __future__ import annotations

import ctypes
import itertools
import logging  # noqa: F401  Its fork hook, which takes a lock that builds need, must run after ours.
import os
import struct
import threading
import weakref
from typing import Any

from relay_ops.limits import thread_limit

_MAX_POOLS = 2
_SHARE_ALL_CORES = -3  # TVM's name for leaving the workers unpinned
_RTLD_DI_LINKMAP, _RTLD_DI_TLS_DATA, _PT_TLS = 2, 10, 7


class Caller:
    """One thread's state, which ends with the thread."""

    def __init__(self) -> None:
        # Held around native code. A fork waits for it, or the child could inherit a locked allocator.
        self.no_fork = threading.RLock()
        self.threads = 0  # not yet decided
        self.pool_storage: Any = None


_local = threading.local()
_lock = threading.RLock()  # Never taken while holding a `no_fork`, as a fork takes them in the other order.
_callers: weakref.WeakSet[Caller] = weakref.WeakSet()
_paused: list[Caller] = []
_forked_from_pool = False


def this_caller() -> Caller:
    try:
        return _local.caller
    except AttributeError:
        with _lock:
            _local.caller = Caller()
            _callers.add(_local.caller)
        return _local.caller


def thread_count(ffi: Any) -> int:
    """For calls from this thread. Starts the thread's pool, if it is to have one."""
    caller = this_caller()
    if not caller.threads:
        wanted = thread_limit()
        with _lock:
            alone = _forked_from_pool or sum(other.threads > 1 for other in _callers) >= _MAX_POOLS
            if wanted > 1 and not alone:
                cores = itertools.islice(itertools.cycle(sorted(os.sched_getaffinity(0))), wanted)
                ffi.get_global_func("runtime.config_threadpool")(_SHARE_ALL_CORES, wanted, list(map(str, cores)))
                caller.pool_storage = _runtime_thread_storage()
            caller.threads = 1 if alone else wanted
    return caller.threads


def _runtime_thread_storage() -> Any:
    """The thread-local variables of TVM's runtime that start as zeros. This thread's pool is among them."""
    handle = ctypes.c_void_p(ctypes.CDLL("libtvm_runtime.so", os.RTLD_NOLOAD)._handle)
    link_map, block = ctypes.POINTER(ctypes.c_size_t)(), ctypes.c_size_t()
    ctypes.CDLL(None).dlinfo(handle, _RTLD_DI_LINKMAP, ctypes.byref(link_map))
    ctypes.CDLL(None).dlinfo(handle, _RTLD_DI_TLS_DATA, ctypes.byref(block))
    offset, size, count = struct.unpack("32xQ14xHH", ctypes.string_at(link_map[0], 58))  # the ELF header
    segments = struct.iter_unpack("I28xQQ8x", ctypes.string_at(link_map[0] + offset, size * count))
    start, stop = next((in_file, in_memory) for kind, in_file, in_memory in segments if kind == _PT_TLS)
    return (ctypes.c_char * (stop - start)).from_address(block.value + start)


def _before_fork() -> None:
    _lock.acquire()
    for caller in list(_callers):
        caller.no_fork.acquire()
        _paused.append(caller)


def _after_fork_in_parent() -> None:
    while _paused:
        _paused.pop().no_fork.release()
    _lock.release()


def _after_fork_in_child() -> None:
    global _local, _lock, _forked_from_pool
    if storage := getattr(_local, "caller", Caller()).pool_storage:
        # At exit, the pool's destructor would wait for workers that only the parent has. Zeroed, it has none.
        ctypes.memset(storage, 0, len(storage))
    _forked_from_pool = _forked_from_pool or any(caller.threads > 1 for caller in _paused)
    _local, _lock = threading.local(), threading.RLock()
    _callers.clear()
    _paused.clear()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
