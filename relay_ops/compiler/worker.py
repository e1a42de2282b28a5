"""The process that builds specialised modules. It reads jobs from its parent and ends when the parent does."""

from __future__ import annotations

import contextlib
import importlib
import os
import pickle
import queue
import signal
import sys
import threading
import warnings
from multiprocessing.connection import Connection

from relay_ops.runtime.library import ffi


def _read_jobs(parent: Connection, jobs: queue.SimpleQueue[bytes]) -> None:
    with contextlib.suppress(EOFError, OSError):
        while True:
            jobs.put(parent.recv_bytes())
    os.killpg(os.getpid(), signal.SIGKILL)  # This process leads a group of its own, which holds any linker.


def _reply(message: bytes) -> bytes | str:
    try:
        job, key = pickle.loads(message)
        return job.build() if job.key == key else "relay-ops or TVM was changed on disk after this program started"
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def import_compiler() -> None:
    """Without torch, which tvm_ffi imports if it can and which costs seconds. A user's operator may still."""
    sys.modules["torch"] = None  # type: ignore[assignment]
    ffi()
    importlib.import_module("tvm")
    del sys.modules["torch"]


def main() -> None:
    warnings.simplefilter("ignore")
    parent = Connection(int(sys.argv[1]))
    jobs: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_read_jobs, args=(parent, jobs), daemon=True).start()
    import_compiler()
    while True:
        parent.send(_reply(jobs.get()))


if __name__ == "__main__":
    main()
