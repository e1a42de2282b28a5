"""The threads that call compiled code, and how a fork waits for them. The workers are in codegen/thread_pool.ll."""

from __future__ import annotations

# The fork hooks of these two take locks that builds and calls need, so they must run after ours.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import threading
import weakref

from relay_ops.limits import thread_limit


class Caller:
    """One thread's state, which ends with the thread."""

    def __init__(self) -> None:
        # Held around native code. A fork waits for it, or the child could inherit a locked allocator.
        self.no_fork = threading.RLock()
        # For calls from this thread, once it is read. Reading it takes longer than a small call.
        self.threads = 0

    def read_threads(self) -> int:
        self.threads = thread_limit()
        return self.threads


_local = threading.local()
_lock = threading.RLock()  # Never taken while holding a `no_fork`, as a fork takes them in the other order.
_callers: weakref.WeakSet[Caller] = weakref.WeakSet()
_paused: list[Caller] = []


def this_caller() -> Caller:
    try:
        return _local.caller
    except AttributeError:
        with _lock:
            _local.caller = Caller()
            _callers.add(_local.caller)
        return _local.caller


def has_several_callers() -> bool:
    return len(_callers) > 1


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
    global _local, _lock
    _local, _lock = threading.local(), threading.RLock()
    _callers.clear()
    _paused.clear()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
