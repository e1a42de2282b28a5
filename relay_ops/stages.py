"""A line on the terminal that says how far a long compile has come.

It does without tqdm, which a warm start has no time to import, and which cannot tick through a stage of one long step.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import TextIO

_DELAY_SECONDS, _TICK_SECONDS = 1.0, 0.1
_ERASE = "\r\x1b[K"
# Of the main thread, outermost first. Other threads' work is no one's to watch.
_titles: list[str] = []


@contextlib.contextmanager
def stage(title: str) -> Iterator[Callable[[str], None]]:
    """Gives the function that changes the title. The line appears once the outermost stage has taken a second."""
    if threading.current_thread() is not threading.main_thread() or not _is_terminal(sys.stderr):
        yield lambda _: None
        return
    depth = len(_titles)
    _titles.append(title)
    try:
        with contextlib.nullcontext() if depth else _ticking(sys.stderr):
            yield lambda new: _titles.__setitem__(depth, new)
    finally:
        del _titles[depth:]


def _is_terminal(stream: TextIO | None) -> bool:
    try:
        return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"
    except (AttributeError, ValueError):  # Programs put all kinds of things there, or close it.
        return False


@contextlib.contextmanager
def _ticking(terminal: TextIO) -> Iterator[None]:
    start, ended = time.monotonic(), threading.Event()

    def tick() -> None:
        with contextlib.suppress(OSError, ValueError):
            if ended.wait(_DELAY_SECONDS):
                return
            while not ended.is_set():
                line = f"relay-ops, {time.monotonic() - start:.0f} s: {': '.join(dict.fromkeys(_titles))}"
                # A line that wrapped could not be erased.
                width = os.get_terminal_size(terminal.fileno()).columns or 80
                print(_ERASE + line[: width - 1], end="", file=terminal, flush=True)
                ended.wait(_TICK_SECONDS)
            print(_ERASE, end="", file=terminal, flush=True)

    ticker = threading.Thread(target=tick, name="relay-ops-progress", daemon=True)
    with contextlib.suppress(RuntimeError):  # There is no thread to be had, as at exit.
        ticker.start()
    try:
        yield
    finally:
        ended.set()
        if ticker.is_alive():
            ticker.join()
