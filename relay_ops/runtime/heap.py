"""The C library's heap."""

import ctypes


def trim_heap() -> None:
    """Give the system the memory that has been freed, which `free` would keep."""
    ctypes.CDLL(None).malloc_trim(0)
