"""The samples of a TIFF page that is too large to hold, as they are stored."""

from __future__ import annotations

import io
import math
from pathlib import Path
from typing import Any

import numpy as np

from relay_ops.cli.disk import Content, Disk
from relay_ops.errors import InputError
from relay_ops.limits import memory_limit
from relay_ops.progress import if_slow

MAX_PIXELS = 100_000_000_000
_OLD_JPEG, _JPEG = 6, 7
_READ_BYTES = 2**22


def stored(path: Path, content: Content, offset: int, disk: Disk) -> np.ndarray | None:
    """Of the page at `offset`, as (height, width, samples), or None if tifffile cannot decode it."""
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content) if isinstance(content, bytes) else path) as file:
        file.filehandle.seek(offset)
        page = tifffile.TiffPage(file, index=0)
        planes, depth, height, width, joined = page.shaped
        is_known = page.compression in tifffile.TIFF.DECOMPRESSORS and page.compression != _OLD_JPEG
        if depth > 1 or not is_known or (page.compression == _JPEG and planes > 1):
            return None
        _check_segments(page, len(content))
        assert page.dtype
        dtype = np.dtype("uint8" if page.dtype == bool else page.dtype)
        if page.is_final and page.bitspersample == 8 * dtype.itemsize:
            if page.dataoffsets[0] + page.nbytes > len(content):
                raise ValueError("it is truncated")
            shape = (planes, height, width, joined)
            samples = np.ndarray(shape, dtype.newbyteorder(file.byteorder), content, page.dataoffsets[0])
            return np.moveaxis(samples[..., 0], 0, 2) if planes > 1 else samples[0]
        if (needed := math.prod(page.chunks) * dtype.itemsize) > memory_limit():
            raise InputError(
                f"{path} has strips or tiles of {needed} bytes each, over the memory limit; save it with smaller ones"
            )
        samples = disk.empty((height, width, planes * joined), dtype)
        segments = page.segments(maxworkers=1, buffersize=_READ_BYTES)
        for segment, (plane, _, top, left, _), _ in if_slow("Decoding", segments, total=math.prod(page.chunked)):
            assert segment is not None
            part = samples[top : top + segment.shape[1], left : left + segment.shape[2], plane : plane + joined]
            if len(part) < min(page.tilelength or page.rowsperstrip, height - top):
                raise ValueError("it is truncated")
            part[...] = segment[0, : part.shape[0], : part.shape[1]]
        return samples


def _check_segments(page: Any, size: int) -> None:
    """tifffile would read those that are missing as black."""
    offsets, counts = np.array(page.dataoffsets, "float64"), np.array(page.databytecounts, "float64")
    is_whole = len(offsets) == len(counts) >= math.prod(page.chunked)
    if not (is_whole and offsets.all() and counts.all() and (offsets + counts <= size).all()):
        raise ValueError(
            f"it is {page.imagewidth} by {page.imagelength}, but some of its parts are missing or truncated"
        )
