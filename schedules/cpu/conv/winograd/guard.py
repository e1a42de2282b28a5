"""The check that Winograd's method has kept each output accurate beside the magnitudes of its own terms.

The transforms spread rounding errors over a square, in proportion to the largest terms anywhere in it. So two more
points join the products, and give for each square and filter:

- the *energy* of all its terms. An output's error is at most about 35 roundings of the root of that;
- a *floor* under the terms of each output. Every 3x3 window holds one of the 2x2 blocks of the square's inner pixels,
  and meets it with some four taps.

Where the floor is too low for the energy, as at the edge of a hole, near a no-data pixel or an infinity, or under a
filter with taps of zero, the square is summed directly.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import reduce

from tvm import tirx

from relay_ops.schedules.loops.builder import Builder, any_lane
from relay_ops.topi.arithmetic import Expr, add_up, constant, lanes_of

POINTS = 2
# The root of the energy over the floor, by side. Trained networks then redo about 2% of their squares on photos.
_MOST_SPREAD = {2: 16, 4: 128}
# A tap counts as a mean one, unless it is this many times smaller.
_TAP_SPREAD = 32
# An energy that vanished would pass. So weights are scaled up, and both its factors are kept off zero.
_WEIGHT_SCALE, _LEAST_WEIGHT, _LEAST_ENERGY = 2.0**20, 2.0**-28, 2.0**-70


def _like(number: float, vector: Expr) -> Expr:
    return constant(number, "float32", lanes_of(vector))


def of_weights(builder: Builder, side: int, taps: Sequence[Expr]) -> list[Expr]:
    """The factors of the energy and of the floor.

    Whole weights get no floor: their sums of whole data are exact when direct, and programs compare them for equality.
    """
    sizes = [builder.bind(tirx.abs(tap)) for tap in taps]
    total = builder.bind(add_up(sizes))
    zero = _like(0, total)
    scaled = builder.bind(total * _like(_WEIGHT_SCALE, total) + _like(_LEAST_WEIGHT, total))
    typical = tirx.min(total, reduce(tirx.min, sizes) * _like(len(taps) * _TAP_SPREAD, total))
    floor = typical * _like(_WEIGHT_SCALE * _MOST_SPREAD[side] / len(taps), total)
    return [
        tirx.Select(tirx.EQ(total, zero), zero, scaled * scaled),
        tirx.Select(tirx.EQ(total, tirx.floor(total)), zero, floor),
    ]


class DataFactors:
    """Those of a square of `side` outputs, gathered as the rows of its window are read."""

    def __init__(self, builder: Builder, side: int, lanes: int) -> None:
        self._builder, self._blocks, self._lanes = builder, side // 2, lanes
        self._energy = builder.cell(constant(_LEAST_ENERGY, "float32", lanes))
        self._pairs = builder.stack("float32", (side + 2) * self._blocks * lanes)

    def _pair(self, row: Expr, block: int) -> Expr:
        return (row * self._blocks + block) * self._lanes

    def add_row(self, row: Expr, pixels: Sequence[Expr]) -> None:
        self._energy.set(self._energy.get() + add_up(pixel * pixel for pixel in pixels))
        for block in range(self._blocks):
            self._pairs.store(self._pair(row, block), add_up(map(tirx.abs, pixels[2 * block + 1 : 2 * block + 3])))

    def values(self, has_output: Callable[[int, int], Expr]) -> list[Expr]:
        """`has_output` says whether the square's output at a row and a column exists."""
        sums: list[Expr] = []
        for down, across in itertools.product(range(self._blocks), repeat=2):
            rows = (self._pairs.load(self._pair(2 * down + row, across), self._lanes) for row in (1, 2))
            total = add_up(rows)
            sums.append(
                self._builder.bind(tirx.Select(has_output(2 * down, 2 * across), total, sums[0]) if sums else total)
            )
        return [self._energy.get(), reduce(tirx.min, sums)]


def fails(builder: Builder, energy: Expr, floor: Expr) -> Expr:
    """Whether any lane does, as it will with an infinity or a NaN."""
    margin = builder.bind(floor * floor - energy)
    return seldom(any_lane(tirx.Not(tirx.GE(margin, _like(0, margin)))))


def seldom(condition: Expr) -> Expr:
    """LLVM then keeps its registers for the other path."""
    return tirx.call_llvm_pure_intrin("bool", "llvm.expect", condition, tirx.const(False, "bool"))
