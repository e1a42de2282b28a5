"""How the `relay-ops` command meets Ctrl-C. A program that imports the package keeps its own handler.

The package imports this first, since the command spends its first second importing the rest.
"""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator

STATUS = 128 + signal.SIGINT
MESSAGE = "relay-ops: interrupted\n"


def _stop(*_: object) -> None:
    """Safe at any point, as every file is written to survive a kill."""
    os.write(2, MESSAGE.encode())
    os._exit(STATUS)


@contextlib.contextmanager
def unwinding() -> Iterator[None]:
    """Within this, Ctrl-C unwinds and comes out as KeyboardInterrupt. A second one does not wait for that."""
    before, hook, pressed = signal.getsignal(signal.SIGINT), sys.unraisablehook, False
    if before not in (_stop, signal.default_int_handler) or threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(*_: object) -> None:
        nonlocal pressed
        pressed = True
        if before is _stop:
            signal.signal(signal.SIGINT, _stop)
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    # Python would print one that is raised in a finaliser, and carry on.
    sys.unraisablehook = lambda lost: _stop() if pressed and before is _stop else hook(lost)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
        sys.unraisablehook = hook
        if pressed:  # Native code and imports turn it into other errors.
            raise KeyboardInterrupt


def _is_the_command() -> bool:
    program = sys.argv[0] if sys.argv else ""
    # While Python looks for the module after -m, that option stands for its name.
    name = sys.orig_argv[-len(sys.argv)] if program == "-m" else os.path.basename(program)
    return name == ("relay_ops" if program == "-m" else "relay-ops")


if _is_the_command() and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.signal(signal.SIGINT, _stop)
