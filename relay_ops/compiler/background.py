"""Building off the caller's path.

The compiler runs in another process, at the lowest priority, as a thread would take the GIL from the
caller. One process serves all models, and ends after a while with no work.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import TypeAlias

from relay_ops.compiler.job import Job
from relay_ops.errors import BuildError

_MAX_WAITING = 16
_IDLE_SECONDS = 60

# Receives the library, or why there is none, and whether it had to be built.
Delivery: TypeAlias = Callable[[bytes | Exception, bool], None]


class _Builder:
    def __init__(self) -> None:
        self._waiting: queue.Queue[tuple[Job, Delivery]] = queue.Queue(_MAX_WAITING)
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = False

    def submit(self, job: Job, deliver: Delivery) -> bool:
        with self._lock:
            if self._closed or self._waiting.full():
                return False
            self._waiting.put((job, deliver))
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="relay-ops-builds", daemon=True)
                self._thread.start()
        return True

    def _serve(self) -> None:
        while True:
            try:
                self._handle(*self._waiting.get(timeout=_IDLE_SECONDS))
                self._waiting.task_done()
            except queue.Empty:
                self._stop_process()

    def _handle(self, job: Job, deliver: Delivery) -> None:
        result: bytes | Exception | None = job.cached()
        built = result is None
        try:
            result = result or self._build(job)
        except Exception as error:
            result = error
        if not self._closed:
            deliver(result, built)

    def _build(self, job: Job) -> bytes:
        import cloudpickle

        message = cloudpickle.dumps(job)
        with self._lock:
            if self._process is None and not self._closed:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "relay_ops.compiler.worker"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                )
            process = self._process
        try:
            assert process and process.stdin and process.stdout
            pickle.dump(message, process.stdin)
            process.stdin.flush()
            reply = pickle.load(process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            self._stop_process()
            raise BuildError("the process that builds ended early") from None
        if isinstance(reply, str):
            raise BuildError(reply)
        return reply

    def _stop_process(self) -> None:
        with self._lock:
            process, self._process = self._process, None
        if process:
            process.kill()
            with contextlib.suppress(OSError), process:
                pass

    def close(self) -> None:
        self._closed = True
        self._stop_process()

    def wait(self) -> None:
        self._waiting.join()


_builder = _Builder()


def submit(job: Job, deliver: Delivery) -> bool:
    """Load or build `job` in the background. Returns False, and does nothing, when too many wait."""
    return _builder.submit(job, deliver)


def wait_until_idle() -> None:
    _builder.wait()


def _after_fork() -> None:
    global _builder
    _builder = _Builder()


atexit.register(lambda: _builder.close())
os.register_at_fork(after_in_child=_after_fork)
