"""How far a long call has come. Only a call that runs in bands tells."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator

from relay_ops.runtime.library import ffi

# The global function of TVM's that compiled code calls, if there is one.
HOOK = "relay_ops.progress"

_local = threading.local()


def _report(fraction: float) -> None:
    if watcher := getattr(_local, "watcher", None):
        try:
            watcher(fraction)
        except BaseException as error:
            _local.error = error  # Through compiled code, Ctrl-C would come back as a RuntimeError.
            raise


@functools.cache
def _register() -> None:
    ffi().register_global_func(HOOK, _report, override=True)


@contextlib.contextmanager
def watched(watcher: Callable[[float], object]) -> Iterator[None]:
    """Within it, this thread's calls give `watcher` the share of their work that is done, about ten times a second."""
    _register()
    outer, _local.watcher = getattr(_local, "watcher", None), watcher
    try:
        yield
    finally:
        _local.watcher = outer
        if error := vars(_local).pop("error", None):
            raise error from None
