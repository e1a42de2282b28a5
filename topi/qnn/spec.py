"""What the relations of quantised operators tell their computes. It needs no TVM."""

import math
from dataclasses import dataclass

# Of a table that a byte indexes.
TABLE_ENTRIES = 256


@dataclass(frozen=True)
class PerChannel:
    """A scale or a zero point that is the compute's tensor number `tensor`, read along a negative `axis`."""

    tensor: int
    axis: int


def fixed_point(ratio: float) -> tuple[int, int]:
    """A multiplier of 31 bits and a right shift that stand for `ratio`, as Relay chooses them."""
    fraction, exponent = math.frexp(abs(ratio))
    multiplier = math.floor(fraction * 2**31 + 0.5)
    if multiplier == 2**31:
        multiplier, exponent = 2**30, exponent + 1
    return int(math.copysign(multiplier, ratio)), min(max(31 - exponent, 1), 63)
