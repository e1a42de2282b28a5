"""Arrays that are too large for memory, and so live in mapped files."""

from __future__ import annotations

import contextlib
import itertools
import math
import mmap
import os
import tempfile
import threading
import time
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from relay_ops.errors import InputError
from relay_ops.progress import if_slow

Content: TypeAlias = bytes | mmap.mmap

_LARGE_BYTES = 64 * 2**20
_BLOCK_BYTES = 2**22
_RELEASE_SECONDS = 0.05


def is_large(size: int) -> bool:
    """Of so many bytes."""
    return size > _LARGE_BYTES


def content_of(path: Path) -> Content:
    with path.open("rb") as file:
        return _mapped(file, mmap.ACCESS_READ) if is_large(os.fstat(file.fileno()).st_size) else file.read()


def map_for_writing(path: Path, offset: int, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """The array at `offset` of a file that has its header already."""
    with path.open("r+b") as file:
        return _allocated(file, offset, shape, dtype)


@dataclass(frozen=True)
class Disk:
    """Where large arrays go while they are needed. Their files have no names, so none can be left behind."""

    folder: Path | None = None

    @staticmethod
    def beside(paths: Iterable[Path]) -> Disk:
        """The first that is no pipe or device. The system's folder for temporary files may be in memory."""
        files = (path for path in paths if os.path.isfile(path) or not os.path.exists(path))
        folders = (folder for file in files for folder in Path(os.path.realpath(file)).parents)
        return Disk(next(filter(os.path.isdir, folders), None))

    def empty(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        if not is_large(size := math.prod(shape) * np.dtype(dtype).itemsize):
            return np.empty(shape, dtype)
        try:
            with tempfile.TemporaryFile(dir=self.folder) as file:
                return _allocated(file, 0, shape, dtype)
        except OSError as error:
            folder = self.folder or tempfile.gettempdir()
            raise InputError(
                f"a temporary file of {size:,} bytes cannot be made in {folder}: {error.strerror}"
            ) from None

    def contiguous(self, array: np.ndarray) -> np.ndarray:
        """As compiled code takes it. A copy goes in blocks, which are near in both arrays whatever their orders."""
        if array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative:
            return array
        copy = self.empty(array.shape, array.dtype.newbyteorder("="))
        block = [max(length, 1) for length in array.shape]
        while math.prod(block) * array.itemsize > _BLOCK_BYTES:
            block[block.index(max(block))] = (max(block) + 1) // 2
        runs = ([slice(at, at + step) for at in range(0, n, step)] for n, step in zip(array.shape, block, strict=True))
        places = list(itertools.product(*runs))
        for place in if_slow("Reordering", places) if is_large(array.nbytes) else places:
            copy[place] = array[place]
        return copy


def _allocated(file: IO[bytes], offset: int, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """The room is taken now, since a disk that fills up under a mapping kills the process."""
    os.posix_fallocate(file.fileno(), 0, offset + math.prod(shape) * np.dtype(dtype).itemsize)
    return np.ndarray(shape, dtype, _mapped(file, mmap.ACCESS_WRITE), offset)


def _mapped(file: IO[bytes], access: int) -> mmap.mmap:
    mapping = mmap.mmap(file.fileno(), 0, access=access)
    threading.Thread(target=_release_pages, args=[weakref.ref(mapping)], daemon=True).start()
    return mapping


def _release_pages(mapping: weakref.ref[mmap.mmap]) -> None:
    """Pages that were touched would count as this process's until the system ran short. Their contents stay in its
    cache, so this costs only a quick fault in the few that are still in use."""
    with contextlib.suppress(OSError):
        while (held := mapping()) is not None:
            held.madvise(mmap.MADV_DONTNEED)
            del held
            time.sleep(_RELEASE_SECONDS)
