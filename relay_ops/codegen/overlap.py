"""Native work on every core, while the calling thread prepares more of it."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Iterable

from relay_ops.limits import core_limit

# Each holds the LLVM state of one kernel, or one nvcc.
_MAX_THREADS = 8


def width() -> int:
    return min(core_limit(), _MAX_THREADS)


def run_all(tasks: Iterable[Callable[[], object]]) -> None:
    """Run the tasks, which must spend their time outside the GIL. The first failure stops the rest, and is raised.

    `tasks` is iterated on the calling thread, so users' code that makes them never sees another. Threads need no
    pickling and no second compiler in memory. Not `concurrent.futures`, whose fork hook takes a lock that
    submitting needs, while ours waits for the build to end.
    """
    count = width()
    waiting: queue.Queue[Callable[[], object] | None] = queue.Queue(count)
    failures: list[BaseException] = []
    threads: list[threading.Thread] = []

    def serve() -> None:
        while task := waiting.get():
            try:
                if not failures:
                    task()
            except BaseException as error:
                failures.append(error)

    try:
        for task in tasks:
            if failures:
                break
            if len(threads) < count > 1:
                _start(serve, threads)
            if threads:
                waiting.put(task)
            else:
                task()
    except BaseException as error:
        failures.insert(0, error)
    for _ in threads:
        waiting.put(None)
    for thread in threads:
        thread.join()
    if failures:
        raise failures[0]


def _start(serve: Callable[[], None], threads: list[threading.Thread]) -> None:
    thread = threading.Thread(target=serve, name="relay-ops-codegen", daemon=True)
    try:
        thread.start()
    except RuntimeError:  # There is no thread to be had, as at exit.
        return
    threads.append(thread)
