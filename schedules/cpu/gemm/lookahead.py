"""Fetching the next panel of weights from memory, while the tiles pass over this one.

Left to the hardware, the first tile would wait for all of a panel, and the memory would idle during the others.
"""

from typing import NamedTuple

from tvm import tirx

from relay_ops.schedules.cpu.gemm.microkernel import Tile
from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.topi.arithmetic import Expr, ceil_divide, clamp

# What came earlier than so many tiles ahead would leave the cache again.
_MOST_SHARES = 16


class Share(NamedTuple):
    """What one tile fetches: part `number` of the panel, at `advance` elements a step."""

    number: Expr
    advance: Expr

    def of(self, panel: Pointer, done: Expr, steps: Expr) -> tuple[Pointer, Expr]:
        """As `Run.later_weights`, for the run that starts when `done` of the tile's `steps` are."""
        return panel + (self.number * steps + done) * self.advance, self.advance


class Lookahead:
    """For the tiles from `begin` to `end`, the last of which share out the next panel."""

    def __init__(self, builder: Builder, tile: Tile, begin: Expr, end: Expr) -> None:
        count = builder.let(clamp(end - begin, 1, _MOST_SHARES))
        self._builder, self._first = builder, builder.let(end - count)
        self._advance = builder.let(tirx.min(ceil_divide(tile.step_size, count), tile.most_prefetched))

    def share(self, number: Expr) -> Share:
        advance = self._builder.let(tirx.Select(number >= self._first, self._advance, self._advance * 0))
        return Share(self._builder.let(number - self._first), advance)
