"""Fetching weights from memory, while the tiles pass over earlier ones.

Left to the hardware, the first tile would wait for all of a panel, and the memory would idle during the others. So the
tiles share out the fetching of the next panel. A long panel is cut into *parts*, which the tiles pass over in turn
while their sums wait in memory. That adds the terms in the same order.
"""

import math
from collections.abc import Callable, Iterable, Iterator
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
from relay_ops.schedules.loops.builder import Builder, Pointer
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
class Part:
    """The steps of a panel from `start` to `stop`, in a pass of so many `tiles`."""

    builder: Builder
    tile: Tile
    tiles: Expr
    # The last so many tiles fetch the next part, each at `advance` elements a step.
    shares: Expr
    advance: Expr
    start: Expr
    stop: Expr
    is_last: Expr
    # For the sums of all the tiles, if a panel may have several parts.
    waiting: Pointer | None


@dataclass(frozen=True)
class Turn:
    """That of tile `number` of the pass."""

    part: Part
    number: Expr

    def take(self, run: Run, done: Expr, distance: Expr) -> Run:
        """Its steps of a run that starts after `done` of the panel's. The next panel lies `distance` further."""
        part, tile, let = self.part, self.part.tile, self.part.builder.let
        panel = run.weights + (0 - done) * tile.step_size
        if part.waiting:
            start, stop = (let(clamp(end - done, 0, run.steps)) for end in (part.start, part.stop))
            run, done = run.between(tile, start, stop), done + start
        share = let(self.number - (part.tiles - part.shares))
        advance = let(tirx.Select(share >= 0, part.advance, index(0)))
        following = tirx.Select(part.is_last, distance, part.stop * tile.step_size)
        own = part.start * tile.step_size + _OWN_LEAD // item_bytes(tile.factor_dtype)
        fetched = (share * (part.stop - part.start) + done - part.start) * advance
        return run._replace(later=Later(panel + (tirx.Select(part.tiles > 1, following, own) + fetched), advance))


class Lookahead:
    """One thread's, for passes of at most `most_tiles` over panels of `steps`. `kilobytes` is the knob `part`."""

    def __init__(self, builder: Builder, tile: Tile, steps: int, most_tiles: Expr, kilobytes: int) -> None:
        self._builder, self._tile, self._steps, self._kilobytes = builder, tile, steps, kilobytes
        sums = tile.pixels * tile.vectors * tile.lanes
        self._most_cut = _MOST_WAITING // (sums * item_bytes(tile.sum_dtype))
        is_cut = kilobytes and self._parts_of(_SMALL_PART) > 1 and static(most_tiles) != 1
        self._waiting = builder.scratch(tile.sum_dtype, tirx.min(most_tiles, self._most_cut) * sums) if is_cut else None

    def _parts_of(self, kilobytes: int) -> int:
        size = self._steps * self._tile.step_size * item_bytes(self._tile.factor_dtype)
        return max(round(size / (1024 * kilobytes)), 1)

    def parts(self, tiles: Expr, may_cut: Expr = True) -> Iterator[Part]:
        """For a Python `for`, as one loop: those of a pass of so many tiles."""
        builder, tile, let = self._builder, self._tile, self._builder.let
        tiles = let(tiles)
        shares = let(clamp(tiles, 1, _MOST_SHARES))
        advance = let(ceil_divide(tile.step_size, shares))

        def chosen(value: Callable[[int], int]) -> Expr:
            """For this pass's number of parts. LLVM would repeat in the innermost loop what follows from a division."""
            whole = index(value(1))
            if not self._waiting:
                return whole
            small, large = (index(value(self._parts_of(size))) for size in (_SMALL_PART, self._kilobytes))
            is_cut = tirx.all(may_cut, tiles > 1, tiles <= self._most_cut)
            return let(tirx.Select(is_cut, tirx.Select(tiles <= _FEW_TILES, small, large), whole))

        count = chosen(lambda parts: parts)
        steps = chosen(lambda parts: math.ceil(self._steps / (parts * max(UNROLLS))) * max(UNROLLS))
        with builder.loop(count) as number:
            start = let(number * steps)
            stop, is_last = let(tirx.min(start + steps, self._steps)), let(number + 1 >= count)
            yield Part(builder, tile, tiles, shares, advance, start, stop, is_last, self._waiting)


def multiply_in_turn(
    builder: Builder, tile: Tile, runs: Iterable[Run], pixel_stride: Expr, turn: Turn | None
) -> Iterator[list[Expr]]:
    """For a Python `for`, whose body runs once the sums are complete: what `multiply` gives."""
    if turn is None or turn.part.waiting is None:
        yield multiply(builder, tile, runs, pixel_stride)
        return
    cells, lanes = zeroed_sums(builder, tile), tile.lanes
    waiting = turn.part.waiting + turn.number * (len(cells) * lanes)
    with builder.when(turn.part.start > 0):
        for number, cell in enumerate(cells):
            cell.set(waiting.load(number * lanes, lanes))
    accumulate(builder, tile, cells, runs, pixel_stride)
    for is_last in builder.choose((turn.part.is_last, True), (True, False)):
        if is_last:
            yield folded(builder, tile, [cell.get() for cell in cells])
        else:
            for number, cell in enumerate(cells):
                waiting.store(number * lanes, cell.get())
