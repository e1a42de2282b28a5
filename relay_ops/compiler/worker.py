"""The process that builds specialised modules. It reads jobs from its parent and ends when the parent does."""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import signal
import sys
import threading
import warnings
from multiprocessing.connection import Connection


def _read_jobs(parent: Connection, jobs: queue.SimpleQueue[bytes]) -> None:
    with contextlib.suppress(EOFError, OSError):
        while True:
            jobs.put(parent.recv_bytes())
    os.killpg(os.getpid(), signal.SIGKILL)  # This process leads a group of its own, which holds any linker.


def _reply(message: bytes) -> bytes | str:
    try:
        _, job, key = pickle.loads(message)
        return job.build() if job.key == key else "relay-ops or TVM was changed on disk after this program started"
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def main() -> None:
    warnings.simplefilter("ignore")
    # Importing tvm_ffi imports torch if it can, which costs seconds that a build has no use for.
    sys.modules["torch"] = None  # type: ignore[assignment]
    parent = Connection(int(sys.argv[1]))
    jobs: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_read_jobs, args=(parent, jobs), daemon=True).start()
    while True:
        parent.send(_reply(jobs.get()))


if __name__ == "__main__":
    main()
