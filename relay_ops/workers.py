"""Worker processes, which call functions for background builds and for tuning.

A crash or a hang costs one call. A worker leads a process group, so that Ctrl-C passes it by, and so that its linker
ends with it. It ends when its parent does, even in the middle of a call.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import pickle
import queue
import resource
import signal
import subprocess
import sys
import threading
import warnings
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

from relay_ops.errors import BuildError, Error
from relay_ops.runtime.threads import this_caller

Result = TypeVar("Result")

_START_SECONDS = 300
_workers: weakref.WeakSet[Worker] = weakref.WeakSet()


class Failure(Exception):
    """A call raised, crashed or ran out of time."""


class Worker:
    """Starts at once, and again for a call that finds it ended. It serves one thread at a time.

    One `on_gpu` needs neither the compiler nor cloudpickle. Any error there is a `Failure` that ends it, as a GPU's
    fault lasts as long as its process.
    """

    def __init__(self, *, on_gpu: bool = False, niceness: int | None = None) -> None:
        self._on_gpu, self._niceness, self._closed = on_gpu, niceness, False
        self._pickler = pickle if on_gpu else importlib.import_module("cloudpickle")
        self._start()

    def _start(self) -> None:
        with this_caller().no_fork:
            self._connection, theirs = Pipe()
            with theirs:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-c", f"import {__name__} as w; w.serve({theirs.fileno()}, {self._on_gpu})"],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    # It can import what we can, such as a user's operators.
                    env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                    # Not a new session, which Linux would give a share of the cores whatever its priority.
                    process_group=0,
                )
            _workers.add(self)
        self._is_ready = False
        if self._niceness is not None:
            with contextlib.suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, self._process.pid, self._niceness)

    def call(self, seconds: float, function: Callable[..., Result], *arguments: Any) -> Result:
        """Raises the function's `Error`, and a `Failure` for anything else that goes wrong with it."""
        if not self._closed and self._process.poll() is not None:
            self._connection.close()
            self._start()
        if self._closed:
            raise Failure("the worker is closed")
        if not self._is_ready:
            try:
                self._exchange(_START_SECONDS)
            except Failure as failure:
                raise BuildError(f"a worker did not start: {failure}") from None
            self._is_ready = True
        return self._exchange(seconds, self._pickler.dumps((function, arguments)))

    def _exchange(self, seconds: float, request: bytes | None = None) -> Any:
        try:
            if request:
                self._connection.send_bytes(request)
            if not self._connection.poll(seconds):
                raise Failure(f"it took over {seconds:.3g} seconds")
            result, error = self._connection.recv()
        except (EOFError, OSError):
            status = self._process.wait()
            cause = signal.strsignal(-status) if status < 0 else f"status {status}"
            raise Failure(f"it crashed or ended early: {cause}") from None
        except BaseException:  # Ctrl-C too, or the next call would get this one's reply.
            self.kill()
            raise
        if error is None:
            return result
        if self._on_gpu or not self._is_ready:
            self.kill()
            raise Failure(str(error))
        raise error

    def kill(self) -> None:
        """From any thread. The call in progress fails."""
        if self._process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def close(self) -> None:
        """From any thread. The call in progress fails, and so do all later ones."""
        self._closed = True
        self.kill()


class Pool:
    """Workers, and as many threads to wait for them."""

    def __init__(self, size: int, *, on_gpu: bool = False) -> None:
        self.size, self.threads = size, ThreadPoolExecutor(size)
        self._workers = [Worker(on_gpu=on_gpu) for _ in range(size)]
        self._idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        for worker in self._workers:
            self._idle.put(worker)

    def call(self, seconds: float, function: Callable[..., Result], *arguments: Any) -> Result | Failure:
        """In the next worker that is idle. A `Failure` is returned, not raised."""
        worker = self._idle.get()
        try:
            return worker.call(seconds, function, *arguments)
        except Failure as failure:
            return failure
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
        self.threads.shutdown(cancel_futures=True)


def _disown_workers() -> None:
    """A forked child's copies of the connections would keep the workers alive after their parent."""
    for worker in _workers:
        worker._connection.close()
        worker._process.returncode = 0


os.register_at_fork(after_in_child=_disown_workers)


def serve(descriptor: int, on_gpu: bool) -> None:
    """The main program of a worker. Its first reply says that it is ready."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    warnings.simplefilter("ignore")
    parent = Connection(descriptor)
    os.set_inheritable(descriptor, False)
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(parent, requests), daemon=True).start()
    parent.send((None, None) if on_gpu else _outcome(_import_compiler))
    while True:
        parent.send(_outcome(_answer, requests.get()))


def _listen(parent: Connection, requests: queue.SimpleQueue[bytes]) -> None:
    with contextlib.suppress(EOFError, OSError):
        while True:
            requests.put(parent.recv_bytes())
    os.killpg(os.getpid(), signal.SIGKILL)


def _import_compiler() -> None:
    importlib.import_module("tvm")


def _answer(request: bytes) -> object:
    function, arguments = pickle.loads(request)
    return function(*arguments)


def _outcome(function: Callable[..., object], *arguments: object) -> tuple[object, Error | Failure | None]:
    try:
        return function(*arguments), None
    except Error as error:
        return None, error
    except Exception as error:
        last_line = str(error).strip().rpartition("\n")[2]
        return None, Failure(f"{type(error).__name__}: {last_line[:300]}")
