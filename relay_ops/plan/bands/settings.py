"""How chains are cut, where that is not left to the call."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator
from dataclasses import dataclass, replace

from relay_ops.limits import memory_limit

# A call's memory is not known as a module is built. Fixed sizes that need less than this are taken to fit a GPU.
FITTING_BYTES = 2**30


@dataclass(frozen=True)
class Banding:
    """The settings of a chain. They change its speed and its memory, and of its results only the rounding."""

    # Whether there are bands at all.
    enabled: bool = True
    # The rows that a kernel makes at a time, and the columns of a strip. With 0, each call chooses.
    rows: int = 0
    columns: int = 0
    # Whether the input of a global operator is held where it fits. If not, it is always computed again.
    holds: bool = True
    # Whether threads share each kernel, or take parts of the image. With None, each call chooses.
    shares: bool | None = None
    # These two force nothing, and leave alone which calls fit the memory limit. With 0, a rule chooses.
    # The most megabytes of feature maps that a call holds whole, and the kilobytes that one band aims to touch.
    whole_megabytes: int = 0
    band_kilobytes: int = 0

    @property
    def is_forced(self) -> bool:
        """Whether even a small image is cut."""
        return self.enabled and replace(self, whole_megabytes=0, band_kilobytes=0) != Banding()


def low_limit() -> int:
    """The memory limit, as far as it decides whether a plan of fixed sizes gets bands."""
    return min(memory_limit(), 2 * FITTING_BYTES)


_current = contextvars.ContextVar("banding", default=Banding())  # noqa: B039 (it is frozen)


def current_banding() -> Banding:
    return _current.get()


@contextlib.contextmanager
def banding(settings: Banding) -> Iterator[None]:
    """Every chain of a model that is compiled within has these settings, also in its later builds."""
    token = _current.set(settings)
    try:
        yield
    finally:
        _current.reset(token)
