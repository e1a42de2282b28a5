"""TVM's binary form of an array, which Relay's metadata sections and parameter files both hold."""

from __future__ import annotations

import math
import struct
from typing import Any

import numpy as np

from relay_ops.dtypes import DTYPES
from relay_ops.errors import ProgramError
from relay_ops.ir.types import MAX_RANK

_MAGIC = 0xDD5E40F096B4A13F
_HEADER = "<QQiiiBBH"  # magic, reserved, device type, device number, rank, type code, bits, lanes
_CPU = 1
# DLPack's type code and width. Relay's bool is an unsigned integer of one bit, stored in a byte.
_CODES = {name: (int(row.kind), row.bits) for name, row in DTYPES.items()} | {"bool": (1, 1)}
_NAMES = {code: name for name, code in _CODES.items()}


class Reader:
    """Reads bytes in order, and refuses a length that runs past their end before it allocates anything."""

    def __init__(self, data: bytes | bytearray | memoryview) -> None:
        self.rest = memoryview(data).cast("B")

    def take(self, count: int) -> memoryview:
        if not 0 <= count <= len(self.rest):
            raise ProgramError(f"the data is cut short or damaged: {count} bytes are needed, {len(self.rest)} are left")
        taken, self.rest = self.rest[:count], self.rest[count:]
        return taken

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))


def encode_array(array: np.ndarray) -> bytes:
    header = struct.pack(_HEADER, _MAGIC, 0, _CPU, 0, array.ndim, *_CODES[array.dtype.name], 1)
    sizes = struct.pack(f"<{array.ndim + 1}q", *array.shape, array.nbytes)
    return header + sizes + array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()


def decode_array(reader: Reader) -> np.ndarray:
    """The next array, in memory of its own."""
    magic, _, _, _, rank, code, bits, lanes = reader.unpack(_HEADER)
    if magic != _MAGIC:
        raise ProgramError("the data is damaged: it does not start as an array does")
    if (code, bits) not in _NAMES or lanes != 1:
        raise ProgramError(f"its dtype (code {code}, {bits} bits, {lanes} lanes) is not one of {', '.join(DTYPES)}")
    if not 0 <= rank <= MAX_RANK:
        raise ProgramError(f"its rank is {rank}; it must be from 0 to {MAX_RANK}")
    dtype = np.dtype(_NAMES[code, bits])
    *shape, size = reader.unpack(f"<{rank + 1}q")
    # NumPy limits the product of the other dims even when one is 0.
    possible = min(shape, default=0) >= 0 and math.prod(filter(None, shape)) * dtype.itemsize < 2**63
    if not possible or math.prod(shape) * dtype.itemsize != size:
        raise ProgramError(f"the data is damaged: {dtype} of shape {tuple(shape)} does not take {size} bytes")
    stored = np.dtype("uint8") if dtype.kind == "b" else dtype.newbyteorder("<")
    return np.frombuffer(reader.take(size), stored).astype(dtype).reshape(shape)
