"""Building off the caller's path.

The compiler runs in another process, at the lowest priority, as a thread would take the GIL from the
caller. One process serves all models. It starts with the first job that is to be built, and it and
the thread that waits for it end after a while with no work.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

from relay_ops.codegen.forms import Build
from relay_ops.compiler.job import Job
from relay_ops.compiler.payback import Standing
from relay_ops.errors import BuildError
from relay_ops.runtime.interface import Signature
from relay_ops.runtime.threads import this_caller

if TYPE_CHECKING:
    from relay_ops.workers import Worker

_MAX_WAITING = 16
_IDLE_SECONDS = 60
_LOWEST_PRIORITY = 19
_BUILD_SECONDS = 1800  # A build that hangs would hold up those of every model.

Answer = TypeVar("Answer")
# In the worker.
_reported_seconds = 0.0


class Outcome(NamedTuple):
    # None for a module that is no faster.
    build: Build | None
    standing: Standing
    # The CPU time that it took, unless it was in the cache.
    seconds: float | None = None


class Client(Protocol):
    def job_for(self, signature: Signature) -> Job | None:
        """None if the module is no longer wanted."""

    def wants_built(self, signature: Signature) -> bool:
        """Asked if the cache lacks the module."""

    def deliver(self, signature: Signature, result: Outcome | Exception) -> None:
        """Receives what the job gave, or the exception that it raised."""


class _Builder:
    def __init__(self) -> None:
        # The latest request is served first, and the stalest is dropped. Clients are held weakly.
        self._waiting: OrderedDict[tuple[weakref.ref[Client], Signature], None] = OrderedDict()
        self._changed = threading.Condition()
        self._serving = self._busy = False
        self._closing = threading.Lock()  # Exit waits for a module that is being loaded, but not for a build.
        self._closed = False
        self.worker: Worker | None = None

    def request(self, client: Client, signature: Signature) -> None:
        request = (weakref.ref(client), signature)
        with self._changed:
            self._waiting[request] = None
            self._waiting.move_to_end(request)
            if len(self._waiting) > _MAX_WAITING:
                self._waiting.popitem(last=False)
            if not self._serving:
                with contextlib.suppress(RuntimeError):  # There is no thread to be had, as at exit.
                    threading.Thread(target=self._serve, name="relay-ops-builds", daemon=True).start()
                    self._serving = True
            if not self._busy:
                self._changed.notify_all()

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._busy = False
                self._changed.notify_all()
                if not self._changed.wait_for(lambda: self._waiting, _IDLE_SECONDS):
                    self._serving, worker, self.worker = False, self.worker, None
                    break
                request, _ = self._waiting.popitem()
                self._busy = True
            with contextlib.suppress(Warning):  # A filter can make the warning of a failure an exception.
                self._handle(*request)
        if worker:
            worker.close()

    def _handle(self, reference: weakref.ref[Client], signature: Signature) -> None:
        result: Outcome | Exception
        try:
            if (job := _ask(reference, lambda client: client.job_for(signature))) is None:
                return
            standing = job.standing()
            cached = None if standing is Standing.NO_FASTER else job.cached()
            if cached or standing is Standing.NO_FASTER:
                result = Outcome(cached, standing)
            elif _ask(reference, lambda client: client.wants_built(signature)):
                result = self._build(job)
            else:
                return
        except Exception as error:
            result = error
        with this_caller().no_fork, self._closing:
            if not self._closed:
                _ask(reference, lambda client: client.deliver(signature, result))

    def _build(self, job: Job) -> Outcome:
        with this_caller().no_fork, self._closing:  # A child forked during an import could never repeat it.
            from relay_ops.workers import Worker

            if self._closed:
                raise BuildError("the process is ending")
            worker = self.worker = self.worker or Worker(niceness=_LOWEST_PRIORITY)
        return worker.call(_BUILD_SECONDS, _build_in_worker, job, job.key)

    def close(self) -> None:
        with self._closing:
            self._closed = True
        if worker := self.worker:
            worker.close()

    def wait(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._serving or not (self._waiting or self._busy))


def _ask(reference: weakref.ref[Client], question: Callable[[Client], Answer]) -> Answer | None:
    """The client is held for no longer, so that its model can go during a build."""
    return question(client) if (client := reference()) else None


def _build_in_worker(job: Job, key: str) -> Outcome:
    global _reported_seconds
    if job.key != key:
        raise BuildError("relay-ops or TVM was changed on disk after this program started")
    job.record(Standing.UNTRIED)
    built, before = job.build(), _reported_seconds
    _reported_seconds = sum(os.times()[:4])  # with its linkers, and the first time with its own start
    return Outcome(built, Standing.UNTRIED, _reported_seconds - before)


_builder = _Builder()


def request(client: Client, signature: Signature) -> None:
    """Load or build a module in the background. Ask again while it is wanted, as a request can be dropped."""
    _builder.request(client, signature)


def wait_until_idle() -> None:
    _builder.wait()


def _after_fork() -> None:
    global _builder
    _builder = _Builder()


atexit.register(lambda: _builder.close())
os.register_at_fork(after_in_child=_after_fork)
