"""What is known of each element type. A dtype is passed around as its name, which is its key here.

Ask `dtype in FLOATS` or `DTYPES[dtype].bits`, and never read a fact off the spelling of the name.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass


class Kind(enum.IntEnum):
    """The values are DLPack's type codes."""

    SIGNED = 0
    UNSIGNED = 1
    FLOAT = 2
    BOOL = 6


@dataclass(frozen=True)
class DType:
    name: str
    kind: Kind
    bits: int  # that an element takes in memory
    fraction_bits: int = 0  # of a float: those after the binary point
    widened: str | None = None  # what a float too short for sums and functions is computed in

    @property
    def bytes(self) -> int:
        return self.bits // 8

    @property
    def accumulator(self) -> str:
        """The dtype of sums, and of other results that take several steps."""
        return self.widened or self.name

    @property
    def min(self) -> int:
        """The least finite value."""
        if self.kind is Kind.FLOAT:
            return -self.max
        return -self.max - 1 if self.kind is Kind.SIGNED else 0

    @property
    def max(self) -> int:
        """The greatest finite value, which is a whole number for a float too."""
        if self.kind is Kind.FLOAT:
            exponent_bits = self.bits - self.fraction_bits - 1
            limit = 1 << (1 << (exponent_bits - 1))
            return limit - (limit >> (self.fraction_bits + 1))
        if self.kind is Kind.BOOL:
            return 1
        return (1 << (self.bits - 1 if self.kind is Kind.SIGNED else self.bits)) - 1


_ROWS = (
    DType("float16", Kind.FLOAT, 16, fraction_bits=10, widened="float32"),
    DType("float32", Kind.FLOAT, 32, fraction_bits=23),
    DType("float64", Kind.FLOAT, 64, fraction_bits=52),
    DType("int8", Kind.SIGNED, 8),
    DType("int16", Kind.SIGNED, 16),
    DType("int32", Kind.SIGNED, 32),
    DType("int64", Kind.SIGNED, 64),
    DType("uint8", Kind.UNSIGNED, 8),
    DType("uint16", Kind.UNSIGNED, 16),
    DType("uint32", Kind.UNSIGNED, 32),
    DType("uint64", Kind.UNSIGNED, 64),
    DType("bool", Kind.BOOL, 8),
)
DTYPES = {row.name: row for row in _ROWS}

FLOATS = tuple(row.name for row in _ROWS if row.kind is Kind.FLOAT)
SIGNED = tuple(row.name for row in _ROWS if row.kind is Kind.SIGNED)
UNSIGNED = tuple(row.name for row in _ROWS if row.kind is Kind.UNSIGNED)
INTEGERS = (*SIGNED, *UNSIGNED)
# What quantised tensors and pixels are held in.
BYTES = tuple(name for name in INTEGERS if DTYPES[name].bits == 8)
# The floats that are computed in a wider one, and all that are computed in float32.
HALVES = tuple(row.name for row in _ROWS if row.widened)
SHORT_FLOATS = tuple(name for name in FLOATS if DTYPES[name].accumulator == "float32")


def item_bytes(dtype: str) -> int:
    return DTYPES[dtype].bytes
