"""Running the modules of folders of formats 1 and 2, which launch on TVM's thread pool and not on ours.

TVM gives each calling thread a pool, and a child that such a thread forks hangs on it. So one thread of ours, which
never forks, makes all their calls.
"""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from relay_ops.runtime.library import Library, ffi

_SHARE_ALL_CORES = -3  # TVM's name for leaving the workers unpinned


def call_on_tvm_pool(
    library: Library, entry: str, weights: Any, tensors: Sequence[Any], threads: int, memory_limit: int
) -> Any:
    """As `library.call`."""
    try:
        outcome = _executor(threads).submit(library.call, entry, weights, tensors, threads, memory_limit)
    except RuntimeError:  # There is no thread to be had, as at exit.
        return library.call(entry, weights, tensors, 1, memory_limit)
    try:
        return outcome.result()
    finally:
        del outcome  # An error would be in a cycle with it, and keep the inputs alive.


@functools.cache
def _executor(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, "relay-ops-caller", _start_pool, (threads,))


def _start_pool(threads: int) -> None:
    # By default TVM pins its workers to cores, and idle ones spin for 0.2 s, not 2 ms.
    os.environ.setdefault("TVM_BIND_THREADS", "0")
    os.environ.setdefault("TVM_THREAD_POOL_SPIN_COUNT", "3000")
    cores = itertools.islice(itertools.cycle(os.sched_getaffinity(0)), threads)
    ffi().get_global_func("runtime.config_threadpool")(_SHARE_ALL_CORES, threads, list(map(str, cores)))


os.register_at_fork(after_in_child=_executor.cache_clear)
