"""How many threads a call may use.

TVM gives each calling thread a pool of its own, and a forked child hangs on its parent's. So only a
few calling threads get a pool, and the others, and forked children, run their kernels alone.
"""

from __future__ import annotations

import os
import threading
from typing import Any

from relay_ops.errors import Error

_MAX_POOLS = 2
_SHARE_ALL_CORES = -3  # TVM's name for leaving the workers unpinned

_local = threading.local()
_lock = threading.Lock()
_pool_owners: list[threading.Thread] = []
_forked_from_pool = False


def _wanted() -> int:
    setting = os.environ.get("TVM_NUM_THREADS")
    if not setting:
        return len(os.sched_getaffinity(0))
    if not setting.isdecimal() or not 1 <= int(setting) <= 1024:
        raise Error(f"TVM_NUM_THREADS is {setting!r}; it must be a number from 1 to 1024")
    return int(setting)


def thread_count(ffi: Any) -> int:
    """For calls from this thread. Starts the thread's pool, if it is to have one."""
    try:
        return _local.count
    except AttributeError:
        pass
    count = 1 if _forked_from_pool else _wanted()
    with _lock:
        _pool_owners[:] = [thread for thread in _pool_owners if thread.is_alive()]
        if count > 1 and len(_pool_owners) < _MAX_POOLS:
            _pool_owners.append(threading.current_thread())
            ffi.get_global_func("runtime.config_threadpool")(_SHARE_ALL_CORES, count, ["0"] * count)
        else:
            count = 1
    _local.count = count
    return count


def _after_fork() -> None:
    global _local, _lock, _forked_from_pool
    _forked_from_pool = _forked_from_pool or bool(_pool_owners)
    _local, _lock = threading.local(), threading.Lock()
    _pool_owners.clear()


os.register_at_fork(after_in_child=_after_fork)
