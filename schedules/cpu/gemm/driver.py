"""Windows of data times filters, tile by tile: what convolutions and matrix products have in common.

A thread packs as many filters as stay in its second cache, and passes them all over each window in turn.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tvm import tirx

from relay_ops.schedules.cpu.gemm.epilogue import Sums, lead
from relay_ops.schedules.cpu.gemm.microkernel import L1_BYTES, Run, Tile, multiply, tiles_for, typical
from relay_ops.schedules.cpu.gemm.packing import Weights, pack, packing_cycles, panel_size, steps_of
from relay_ops.schedules.cpu.gemm.windows import Fetcher, Origin, Window, Windows
from relay_ops.schedules.cpu.vectors import item_bytes, rolled
from relay_ops.schedules.loops.builder import Builder, Pointer, ceil_divide, unravel
from relay_ops.schedules.machine import Machine
from relay_ops.schedules.template import Config, Knobs, Work
from relay_ops.topi.arithmetic import Expr, index, product, static

# Tiles that are estimated to be this much slower than the best are not offered, so no nearby record picks one.
_WORST_OFFERED = 1.25
_MOST_OFFERED = 10
# The least tiles for which a thread packs all the weights.
_BAND = 16


@dataclass(frozen=True)
class Place:
    """Outputs of one set: `count` pixels of a row from `left`, by `filters` from `first`."""

    number: Expr
    row: Sequence[Expr]
    left: Expr
    count: Expr
    first: Expr
    filters: Expr

    def has(self, pixel: Expr) -> Expr:
        return static(pixel) == 0 or pixel < self.count


@dataclass(frozen=True)
class Gemm:
    """`sets` of `filters`, such as a convolution's groups, each over `rows` (a box) of `width` pixels."""

    work: Work
    windows: Windows
    weights: Weights
    sets: Expr
    filters: Expr
    rows: Sequence[Expr]
    width: Expr
    # Of the window under (set, row, pixel).
    origin: Callable[[Expr, Sequence[Expr], Expr], Origin]
    # Stores the sums of a tile.
    write: Callable[[Builder, Place, Sums], None]
    # The rows and the taps of a window that a set leaves out, at the start of each.
    skipped: Callable[[Expr], tuple[Expr, Expr]] = lambda number: (index(0), index(0))
    # Whether `write` needs all the filters of a set in one tile.
    undivided: bool = False
    # The group of channels that a set reads, if all sets have one origin.
    group: Callable[[Expr], Expr] | None = None

    @property
    def dtype(self) -> str:
        return self.windows.image.pointer.dtype

    def in_block(self, tile: Tile, first: Expr) -> Expr:
        """The filters of the block that starts at `first`."""
        return tirx.min(self.filters - (first if static(self.filters) is None else 0), tile.filters)

    def first_of(self, tile: Tile, block: Expr) -> Expr:
        """The last block of a known number of filters overlaps the one before it, and so needs no masks."""
        known = static(self.filters)
        if known is None or known % tile.filters == 0:
            return block * tile.filters
        return tirx.min(block * tile.filters, known - tile.filters) if known > tile.filters else index(0)

    def packs(self, tile: Tile) -> bool:
        """Not weights that serve only a tile or two, if their rows already hold whole vectors of filters."""
        weights, tiles = self.weights, static(product(self.rows) * ceil_divide(self.width, tile.pixels))
        usable = weights.channel_stride is not None and weights.filters_together == 0 and tile.depth == 1
        whole = self.dtype == tile.factor_dtype and (static(self.filters) or 0) >= tile.filters
        return not (usable and whole and tiles is not None and tiles <= 2)

    def cycles(self, tile: Tile) -> float:
        """An estimate for one set."""
        windows = self.windows
        lines, run = math.prod(map(typical, windows.lines)), typical(windows.run)
        rows = math.prod(static(extent) or 1 for extent in self.rows[:1]) * math.prod(map(typical, self.rows[1:]))
        blocks, steps = math.ceil(typical(self.filters) / tile.filters), lines * math.ceil(run / tile.channels)
        near = blocks * steps * tile.vectors * tile.machine.vector_bytes <= L1_BYTES // 2
        pixel_bytes = typical(windows.pixel_stride) * item_bytes(tile.factor_dtype)
        vectors = math.ceil(min(typical(self.filters), tile.filters) / tile.lanes)
        stores = tile.pixels * (vectors * tile.pair + math.ceil(vectors / 2))
        each = blocks * (tile.cycles(lines, run, pixel_bytes, near=near) + stores + 10) + 20
        tiles = typical(self.width) / tile.pixels
        tiles = tiles + 0.5 if static(self.width) is None else math.ceil(tiles)
        return rows * tiles * each + blocks * steps * (packing_cycles(self.weights, tile) if self.packs(tile) else 0)

    def tiles(self, run: int | None = None) -> list[Tile]:
        """A patch holds the pixels between its windows too, so windows that lie far apart are taken singly."""
        windows = self.windows
        most = static(self.width) or math.inf if windows.stride <= 4 * windows.joined else 1
        offered = tiles_for(self.work.machine, self.dtype, index(run) if run else windows.run, self.filters)
        least = typical(self.filters) if self.undivided else 0
        return best_tiles((tile for tile in offered if tile.pixels <= most and tile.filters >= least), self.cycles)

    def knobs(self) -> Knobs:
        return {"tile": [tile.knob for tile in self.tiles()], "cache": cache_knob(self.work.machine)}

    def emit(self, builder: Builder, config: Config) -> None:
        windows, tile = self.windows, Tile(self.work.machine, self.dtype, *config["tile"])
        size = builder.let(panel_size(windows, tile))
        blocks = builder.let(self.sets * ceil_divide(self.filters, tile.filters))
        fitting = tirx.truncdiv(index(config["cache"] * 1024 // item_bytes(tile.factor_dtype)), tirx.max(size, 1))
        passes = builder.let(ceil_divide(blocks, tirx.max(fitting, 1)))
        held = builder.let(ceil_divide(blocks, passes))
        passes = builder.let(ceil_divide(blocks, held))
        per_row = builder.let(ceil_divide(self.width, tile.pixels))
        per_pass = builder.let(product(self.rows) * per_row)
        cost = blocks * per_pass * tile.pixels * (tirx.truncdiv(size, index(4)) + 8 * tile.filters) + 4 * blocks * size
        # Given enough pixels, each thread takes a band of them through all the passes. It then reads what it wrote
        # in the layer before, which is still in its own cache.
        banded = static(passes) != 1 and static(per_pass) != 1
        bands = builder.let(
            tirx.Select(per_pass >= _BAND * builder.threads, builder.threads, index(1)) if banded else 1
        )
        per_band = builder.let(ceil_divide(per_pass, bands))
        with builder.parallel(bands * passes * per_band, cost=cost) as (start, stop):
            multiplier = Multiplier(builder, self, tile, held)
            fetcher = Fetcher(builder, windows, tile.pixels, tile.factor_dtype, tile.machine.vector_bytes)
            for number, *part in _runs(builder, start, stop, per_band, bands * passes):
                band, this_pass = unravel(number, [bands, passes])
                begin, end = (builder.let(tirx.min(band * per_band + at, per_pass)) for at in part)
                multiplier.pack(builder.let(this_pass * held))
                for row_number, *columns in _runs(builder, begin, end, per_row, product(self.rows)):
                    row = [builder.let(i) for i in unravel(row_number, self.rows)]
                    with builder.loop(*columns) as column:
                        left = builder.let(column * tile.pixels)
                        count = builder.let(tirx.min(self.width - left, tile.pixels))
                        multiplier.run(fetcher, row=row, left=left, count=count)


class Multiplier:
    """One thread's packed filters: `held` blocks of a tile's width, or all of them."""

    def __init__(self, builder: Builder, whole: Gemm, tile: Tile, held: Expr = None) -> None:
        self.builder, self.whole, self.tile = builder, whole, tile
        self._size = builder.let(panel_size(whole.windows, tile))
        self._per_set = builder.let(ceil_divide(whole.filters, tile.filters))
        self._held = whole.sets * self._per_set if held is None else held
        self._panels = builder.scratch(tile.factor_dtype, self._held * self._size) if whole.packs(tile) else None

    def pack(self, low: Any = 0) -> None:
        """Take up the blocks from number `low`."""
        builder, whole, tile = self.builder, self.whole, self.tile
        self._low = index(low)
        self._high = builder.let(tirx.min(self._low + self._held, whole.sets * self._per_set))
        for number, *blocks in self._sets() if self._panels else ():
            with builder.loop(*blocks) as block:
                first = builder.let(whole.first_of(tile, block))
                where = {"number": number, "first": first, "count": builder.let(whole.in_block(tile, first))}
                pack(builder, tile, whole.weights, whole.windows, self._panel(number, block), **where)

    def run(self, source: Fetcher | Window, *, row: Sequence[Expr], left: Expr, count: Expr) -> None:
        """Store `count` pixels from `left`. A given window must be readable for a whole tile."""
        builder, whole, tile = self.builder, self.whole, self.tile
        prefetches = isinstance(source, Fetcher)

        def window_of(number: Expr) -> Window:
            return source.fetch(whole.origin(number, row, left)) if isinstance(source, Fetcher) else source

        shared = window_of(index(0)) if whole.group else None
        for number, *blocks in self._sets():
            window = shared or window_of(number)
            with builder.loop(*blocks) as block:
                first = builder.let(whole.first_of(tile, block))
                runs = self._runs_of(window, number, block, prefetches=prefetches)
                sums = Sums(builder, tile, multiply(builder, tile, runs, whole.windows.pixel_stride))
                whole.write(builder, Place(number, row, left, count, first, whole.in_block(tile, first)), sums)

    def _sets(self) -> Iterator[tuple[Expr, Expr, Expr]]:
        return _runs(self.builder, self._low, self._high, self._per_set, self.whole.sets)

    def _panel(self, number: Expr, block: Expr) -> Pointer:
        assert self._panels
        return self._panels + (number * self._per_set + block - self._low) * self._size

    def _runs_of(self, window: Window, number: Expr, filters: Expr, *, prefetches: bool) -> Iterator[Run]:
        """For block number `filters` of a set."""
        builder, whole, windows, tile = self.builder, self.whole, self.whole.windows, self.tile
        (blocks, rows, taps), steps = windows.lines, builder.let(steps_of(windows, tile))
        first_row, first_tap = map(builder.let, whole.skipped(number))
        group = builder.let(whole.group(number)) if whole.group else index(0)
        with (
            rolled(builder, 0, blocks) as block,
            rolled(builder, first_row, rows) as row,
            rolled(builder, first_tap, taps) as tap,
        ):
            line, streams = windows.line(window, group, block, row, tap), []
            if prefetches and line.dtype == self.whole.dtype and windows.groups == 1:
                # The same line of a later window. The hardware's prefetcher is lost among the pixels of a tile.
                advance = math.ceil(tile.pixels * windows.stride * tile.channels / windows.joined)
                streams.append((line + lead(tile.pixels * windows.pixel_stride, line.dtype), advance))
            if self._panels:
                offset = ((block * rows + row) * taps + tap) * steps * tile.step_size
                yield Run(line, self._panel(number, filters) + offset, steps, streams)
            else:
                weights, first = whole.weights, whole.first_of(tile, filters)
                offset = weights.row(number, (block, row, tap), index(0)) + weights.column(number, first)
                yield Run(line, weights.start(number) + offset, steps, streams, weights.channel_stride)


def cache_knob(machine: Machine) -> Sequence[int]:
    """The kilobytes that a thread's block of work may fill. Machines with AVX-512 have a larger second cache."""
    return machine.isa.block_kilobytes


def best_tiles(tiles: Iterable[Tile], cycles: Callable[[Tile], float]) -> list[Tile]:
    """The fastest by the estimate, with at most three heights for each shape of a row. Small ones compile sooner."""
    costs = {tile: cycles(tile) * (1 + tile.pixels * tile.vectors / 2000) for tile in tiles}
    ranked, chosen = sorted(costs, key=costs.__getitem__), list[Tile]()
    for tile in ranked:
        alike = sum((tile.vectors, tile.depth) == (other.vectors, other.depth) for other in chosen)
        if costs[tile] > _WORST_OFFERED * costs[ranked[0]] or len(chosen) == _MOST_OFFERED:
            break
        chosen += [tile] if alike < 3 else []
    return chosen


def _runs(builder: Builder, start: Expr, stop: Expr, length: Expr, count: Expr) -> Iterator[tuple[Expr, Expr, Expr]]:
    """`Builder.runs` over `count` runs, for a Python `for`. A single run needs no loop."""
    if static(count) == 1:
        yield index(0), start, stop
    else:
        with builder.runs(start, stop, length) as part:
            yield part
