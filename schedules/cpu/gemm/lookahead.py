"""Fetching weights from memory, while the tiles pass over earlier ones.

Left to the hardware, the first tile would wait for all of a panel, and the memory would idle during the others. So the
tiles share out the fetching of the next panel. A long panel is cut into *parts*, which the tiles pass over in turn
while their sums wait in memory. That adds the terms in the same order.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tvm import tirx

from relay_ops.dtypes import item_bytes
from relay_ops.schedules.cpu.gemm.microkernel import (
    UNROLLS,
    Later,
    Run,
    Tile,
    accumulate,
    folded,
    multiply,
    zeroed_sums,
)
from relay_ops.schedules.loops.builder import Builder
from relay_ops.topi.arithmetic import Expr, ceil_divide, clamp, index, static

# The values of a knob: the kilobytes of a part, or 0 to keep panels whole.
PARTS = (128, 32, 0)
# So few tiles take no longer than memory does to deliver their weights. The two overlap best in parts of so many
# kilobytes, which stay in the first cache.
_FEW_TILES, _SMALL_PART = 4, 16
# The most bytes of sums that wait between parts.
_MOST_WAITING = 128 * 1024
# What came earlier than so many tiles ahead would leave the cache again.
_MOST_SHARES = 16
# A lone tile asks for its own weights this many bytes ahead. Memory delivers one stream a fifth faster than two.
_OWN_LEAD = 4096


@dataclass(frozen=True)
class Turn:
    """One tile's turn at the steps of a panel from `start` to `stop`."""

    lookahead: "Lookahead"
    # Among the tiles of the pass.
    number: Expr
    start: Expr
    stop: Expr
    is_last: Expr

    def take(self, run: Run, done: Expr, distance: Expr) -> Run:
        """Its part of a run that starts after `done` of the panel's steps. The next panel lies `distance` further."""
        ahead, tile, let = self.lookahead, self.lookahead.tile, self.lookahead.builder.let
        panel = run.weights + (0 - done) * tile.step_size
        if ahead.waiting:
            start, stop = (let(clamp(end - done, 0, run.steps)) for end in (self.start, self.stop))
            run, done = run.between(tile, start, stop), done + start
        share = let(self.number - (ahead.tiles - ahead.shares))
        advance = let(tirx.Select(share >= 0, ahead.advance, index(0)))
        following = tirx.Select(self.is_last, distance, self.stop * tile.step_size)
        own = self.start * tile.step_size + _OWN_LEAD // item_bytes(tile.factor_dtype)
        fetched = (share * (self.stop - self.start) + done - self.start) * advance
        first = panel + (tirx.Select(ahead.tiles > 1, following, own) + fetched)
        return run._replace(later=Later(first, advance))


class Lookahead:
    """One thread's, for passes of at most `most_tiles` over panels of `steps`. `part` is the knob."""

    def __init__(self, builder: Builder, tile: Tile, steps: int, most_tiles: Expr, part: int) -> None:
        self.builder, self.tile, self._steps, self._part = builder, tile, steps, part
        sums = tile.pixels * tile.vectors * tile.lanes
        self._most_cut = _MOST_WAITING // (sums * item_bytes(tile.sum_dtype))
        is_cut = part and self._parts_of(_SMALL_PART) > 1 and static(most_tiles) != 1
        self.waiting = builder.scratch(tile.sum_dtype, tirx.min(most_tiles, self._most_cut) * sums) if is_cut else None

    def _parts_of(self, kilobytes: int) -> int:
        size = self._steps * self.tile.step_size * item_bytes(self.tile.factor_dtype)
        return max(round(size / (1024 * kilobytes)), 1)

    def parts(self, tiles: Expr, may_cut: Expr = True) -> Iterator[Expr]:
        """For a Python `for`, as one loop: the number of each part of a pass of so many tiles."""
        let = self.builder.let
        self.tiles, self._parts = let(tiles), index(1)
        self.shares = let(clamp(self.tiles, 1, _MOST_SHARES))
        self.advance = let(ceil_divide(self.tile.step_size, self.shares))
        if self.waiting:
            small, large = (index(self._parts_of(size)) for size in (_SMALL_PART, self._part))
            is_cut = tirx.all(may_cut, self.tiles > 1, self.tiles <= self._most_cut)
            self._parts = let(tirx.Select(is_cut, tirx.Select(self.tiles <= _FEW_TILES, small, large), index(1)))
        self._part_steps = let(ceil_divide(self._steps, self._parts * max(UNROLLS)) * max(UNROLLS))
        with self.builder.loop(self._parts) as number:
            yield number

    def turn(self, part: Expr, number: Expr) -> Turn:
        let = self.builder.let
        start = let(part * self._part_steps)
        stop = let(tirx.min(start + self._part_steps, self._steps))
        return Turn(self, let(number), start, stop, let(part + 1 >= self._parts))


def multiply_in_turn(
    builder: Builder, tile: Tile, runs: Iterable[Run], pixel_stride: Expr, turn: Turn | None
) -> Iterator[list[Expr]]:
    """For a Python `for`, whose body runs once the sums are complete: what `multiply` gives."""
    if turn is None or turn.lookahead.waiting is None:
        yield multiply(builder, tile, runs, pixel_stride)
        return
    cells, lanes = zeroed_sums(builder, tile), tile.lanes
    waiting = turn.lookahead.waiting + turn.number * (len(cells) * lanes)
    with builder.when(turn.start > 0):
        for number, cell in enumerate(cells):
            cell.set(waiting.load(number * lanes, lanes))
    accumulate(builder, tile, cells, runs, pixel_stride)
    for is_last in builder.choose((turn.is_last, True), (True, False)):
        if is_last:
            yield folded(builder, tile, [cell.get() for cell in cells])
        else:
            for number, cell in enumerate(cells):
                waiting.store(number * lanes, cell.get())
