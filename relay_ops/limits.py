"""The memory limit, which is checked before any kernel runs."""

import functools
import os

from relay_ops.errors import Error

MAX_TENSOR_BYTES = 2**40


@functools.cache
def _half_of_memory() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2


def memory_limit() -> int:
    """The bytes that one tensor may take: `RELAY_OPS_MEMORY_LIMIT`, or half of this machine's memory."""
    setting = os.environ.get("RELAY_OPS_MEMORY_LIMIT")
    if not setting:
        return min(_half_of_memory(), MAX_TENSOR_BYTES)
    if not setting.isdecimal() or not 0 < int(setting) <= MAX_TENSOR_BYTES:
        raise Error(f"RELAY_OPS_MEMORY_LIMIT is {setting!r}; it must be a number of bytes from 1 to 2^40")
    return int(setting)
