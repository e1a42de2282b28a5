"""Progress bars, which appear only on a terminal."""

import contextlib
import functools
import sys
import threading
from typing import Any


@functools.cache
def _bar() -> Any:
    """Most commands show none, and so need not import tqdm."""
    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # no watching thread, which a fork would lose

    # tqdm's own lock is one of multiprocessing's, and making it fixes the program's start method.
    Bar.set_lock(threading.RLock())
    return Bar


def progress(items: Any = None, **options: Any) -> Any:
    """Takes what tqdm does."""
    return _bar()(items, disable=None, **options)


def if_slow(doing: str, items: Any = None, **options: Any) -> Any:
    """A bar of the share that is done, which appears after a second and is gone at the end."""
    shape = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    return progress(items, desc=doing, delay=1, leave=False, bar_format=shape, **options)


def above_bars() -> Any:
    """A context in which what is printed on standard error tears no bar."""
    return _bar().external_write_mode(file=sys.stderr) if _bar.cache_info().currsize else contextlib.nullcontext()
