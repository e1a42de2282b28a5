"""Files as arrays, whose pages the system reads when they are touched and shares between processes."""

from __future__ import annotations

import ctypes
import mmap
import os
import weakref
from typing import BinaryIO

import numpy as np

# Through libc, as Python's `mmap` keeps a descriptor open for each mapping, and a model has hundreds.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class _Mapping:
    def __init__(self, file: BinaryIO, start: int) -> None:
        self.size = os.fstat(file.fileno()).st_size
        self.address = _libc.mmap(None, self.size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
        if self.address == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        weakref.finalize(self, _libc.munmap, self.address, self.size).atexit = False
        read_only = True
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (self.size - start,),
            "data": (self.address + start, read_only),
        }


def map_file(file: BinaryIO, start: int) -> np.ndarray:
    """Its bytes from `start` on. They outlive the file's removal or replacement, but not a write into it."""
    return np.asarray(_Mapping(file, start))


def drop_pages(array: np.ndarray) -> None:
    """If it is a view of a mapped file, let that take none of this process's memory until it is read again."""
    mapping: object = array
    while isinstance(mapping, np.ndarray):
        mapping = mapping.base
    if isinstance(mapping, _Mapping):
        _libc.madvise(mapping.address, mapping.size, mmap.MADV_DONTNEED)
