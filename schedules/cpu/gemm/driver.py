"""Windows of data times filters, tile by tile: what convolutions and matrix products have in common.

A thread takes as many filters as stay in its second cache, and passes them all over each window in turn. Constant
weights were packed when the model was compiled. Others the thread packs as it takes them.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

from tvm import tirx

from relay_ops.dtypes import BYTES, item_bytes
from relay_ops.schedules.cpu.gemm.blocking import BANDS, Blocking, Sizes
from relay_ops.schedules.cpu.gemm.epilogue import Sums, lead
from relay_ops.schedules.cpu.gemm.gathering import MOST_GATHERED, Gatherer
from relay_ops.schedules.cpu.gemm.integers import IntegerTile, unsigned_copy
from relay_ops.schedules.cpu.gemm.lookahead import PARTS, Lookahead, Turn, multiply_in_turn
from relay_ops.schedules.cpu.gemm.microkernel import UNROLLS, Run, Tile, tiles_for, typical
from relay_ops.schedules.cpu.gemm.packing import Weights, pack, packing_cycles, panel_size, steps_of
from relay_ops.schedules.cpu.gemm.windows import Fetcher, Origin, Window, Windows, each_line
from relay_ops.schedules.cpu.lines import held_within
from relay_ops.schedules.cpu.vectors import rolled
from relay_ops.schedules.loops.builder import Array, Builder, Pointer, unravel
from relay_ops.schedules.template import Config, Knobs, Work
from relay_ops.topi.arithmetic import Expr, ceil_divide, index, product, static

# The position of the weights among the inputs.
WEIGHT = 1
# Tiles that are estimated to be this much slower than the best are not offered, so no nearby record picks one.
_WORST_OFFERED = 1.25
_MOST_OFFERED = 10
# A constant of so many elements has the same panels at every size, so that all of a model's modules share one copy.
_LARGE_WEIGHT = 2**16
# A width that every tile divides.
_ENDLESS = math.lcm(*range(1, 17))
# Bytes a cycle, at which packed weights arrive from memory.
STREAMING_RATE = 8
# So many weights are taken to come from memory.
_STREAMED = 2**15
# Of channels and taps.
_LONG_SUM = 96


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


class _Typical(NamedTuple):
    """A GEMM's sizes as its estimates take them."""

    lines: int
    run: int
    terms: int
    rows: int
    width: int
    known_width: int | None
    filters: int
    pixel_stride: int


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
    # The box of outputs that the one row runs through, if its windows do not lie evenly apart for that.
    wraps: Sequence[Expr] = ()
    # If a set is a vector of several narrow groups: for each lane, how far its channels lie from the first lane's.
    spread: Sequence[int] = ()

    @property
    def dtype(self) -> str:
        return self.windows.image.pointer.dtype

    @property
    def has_constant_weights(self) -> bool:
        return WEIGHT in self.work.constants

    @property
    def is_large(self) -> bool:
        """Whether the weights are constants that are taken to come from memory."""
        return self.has_constant_weights and int(self.work.inputs[WEIGHT].size) >= _STREAMED

    def integers(self, tile: Tile) -> IntegerTile:
        return IntegerTile(tile, self.windows, self.weights)

    def in_block(self, tile: Tile, first: Expr) -> Expr:
        """The filters of the block that starts at `first`."""
        return tirx.min(self.filters - (first if static(self.filters) is None else 0), tile.filters)

    def first_of(self, tile: Tile, block: Expr) -> Expr:
        """The last block of a known number of filters overlaps the one before it, and so needs no masks."""
        known = static(self.filters)
        if known is None or known % tile.filters == 0:
            return block * tile.filters
        return tirx.min(block * tile.filters, known - tile.filters) if known > tile.filters else index(0)

    def gathers(self, tile: Tile) -> bool:
        """Whether each pixel gets a pointer. Without padding, that saves copying the last tile of a row."""
        return bool(self.wraps) or (not self.windows.padded and tile.pixels <= MOST_GATHERED and self.can_gather(tile))

    def can_gather(self, tile: Tile) -> bool:
        """A run is read in whole words, as it is."""
        is_whole = tile.pair == 1 or static(tirx.truncmod(self.windows.run, index(tile.pair))) == 0
        return self.dtype == tile.factor_dtype and is_whole

    def heights(self, tile: Tile) -> list[int]:
        """The lower tiles that may end a row. Short sums are not worth their code."""
        if self._typical.terms < _LONG_SUM:
            return []
        if (width := self._typical.known_width) is None:
            return tile.lower_heights
        return [height for height in tile.lower_heights if 0 < width % tile.pixels <= height][:1]

    def packs(self, tile: Tile) -> Expr:
        """Not weights that serve only a tile or two, if their rows already hold whole vectors of filters."""
        weights, tiles = self.weights, product(self.rows) * ceil_divide(self.width, tile.pixels)
        usable = weights.channel_stride is not None and weights.filters_together == 0 and tile.depth == 1
        whole = self.dtype == tile.sum_dtype and (static(self.filters) or 0) >= tile.filters
        return not (usable and whole) or tiles > 2

    @cached_property
    def _typical(self) -> _Typical:
        """Hundreds of tiles are estimated, and arithmetic on TVM's expressions is slow."""
        windows = self.windows
        return _Typical(
            lines=math.prod(map(typical, windows.lines)),
            run=typical(windows.run),
            terms=typical(product(windows.lines) * windows.run),
            rows=_typical_size(self.rows),
            width=_typical_size(self.wraps) if self.wraps else typical(self.width),
            known_width=static(self.width),
            filters=typical(self.filters),
            pixel_stride=typical(windows.pixel_stride),
        )

    def cycles(self, tile: Tile) -> float:
        """An estimate for one set."""
        lines, run, _, rows, width, known_width, filters, pixel_stride = self._typical
        blocks, steps = math.ceil(filters / tile.filters), lines * math.ceil(run / tile.channels)
        near = blocks * steps * tile.vectors * tile.isa.vector_bytes <= tile.isa.l1_bytes // 2
        pixel_bytes = pixel_stride * item_bytes(tile.factor_dtype)
        vectors = math.ceil(min(filters, tile.filters) / tile.lanes)
        stores = tile.pixels * (vectors * tile.pair + math.ceil(vectors / 2))
        summing = replace(tile, vectors=tile.vectors + self.integers(tile).sums_pixels)
        each = blocks * (summing.cycles(lines, run, pixel_bytes, near=near) + stores + 10) + 20
        tiles = width / tile.pixels
        heights = self.heights(tile)
        if known_width is None:
            tiles += 0.5 / (1 + len(heights))
        else:
            tiles = math.floor(tiles) + heights[0] / tile.pixels if heights else math.ceil(tiles)
        # A panel shares the second cache with the next one.
        crowding = steps * tile.vectors * tile.isa.vector_bytes / (1024 * tile.isa.block_kilobytes[0])
        each *= 1 + 0.03 * min(max(crowding - 1, 0), 2)
        return rows * tiles * each + blocks * steps * self._weight_cycles(tile)

    def _weight_cycles(self, tile: Tile) -> float:
        """For the weights of one step to reach the cache, packed."""
        if self.has_constant_weights:
            return tile.vectors * tile.isa.vector_bytes / STREAMING_RATE
        return packing_cycles(self.weights, tile) if static(self.packs(tile)) != 0 else 0

    def possible_tiles(self, run: Expr) -> list[Tile]:
        """Those that suit the weights and the windows, at any size."""
        windows = self.windows
        tiles = list(tiles_for(self.work.isa, self.dtype, run, self.filters))
        if self.spread:
            tiles = [tile for tile in tiles if tile.depth == 1]
        if self.wraps:
            tiles = [tile for tile in tiles if tile.pixels <= MOST_GATHERED]
        elif windows.stride > 4 * windows.joined:  # A patch holds the pixels between its windows too.
            tiles = [tile for tile in tiles if tile.pixels == 1]
        if self.integers(tiles[0]).sums_pixels:
            tiles = [tile for tile in tiles if (tile.pixels + 1) * (tile.vectors + 1) < tile.isa.registers]
        if self.undivided:
            tiles = [tile for tile in tiles if tile.filters >= typical(self.filters)]
        if self.has_constant_weights and int(self.work.inputs[WEIGHT].size) >= _LARGE_WEIGHT:
            endless = replace(self, rows=[index(1)], width=index(_ENDLESS), wraps=())
            # Of equals, a low tile is the best for a few rows, and a shallow one passes over the data the fewest times.
            best = best_tiles(tiles, lambda tile: endless.cycles(tile) * (1 + tile.pixels / 400) * tile.depth**0.035)[0]
            tiles = [tile for tile in tiles if (tile.vectors, tile.depth) == (best.vectors, best.depth)]
        return tiles

    def tiles(self, run: int | None = None) -> list[Tile]:
        possible = self.possible_tiles(index(run) if run else self.windows.run)
        width = static(self.width) or math.inf
        return best_tiles((tile for tile in possible if tile.pixels <= width), self.cycles)

    def knobs(self) -> Knobs:
        return {"tile": [tile.knob for tile in self.tiles()], **self.loop_knobs()}

    def loop_knobs(self) -> Knobs:
        """All but the tile. Those that could change nothing have one value."""
        caches, weights = self.work.isa.block_kilobytes, static(self.work.inputs[WEIGHT].size)
        has_passes = weights is None or weights * item_bytes(self.dtype) > 1024 * min(caches)
        return {
            "cache": caches,
            "band": BANDS if has_passes else BANDS[:1],
            "prefetch": (True, False),
            "unroll": [steps for steps in UNROLLS if (static(self.windows.run) or 1) % steps == 0],
            **({"part": PARTS} if self.is_large and self.dtype not in BYTES else {}),
        }

    def pack_block(self, builder: Builder, tile: Tile, panel: Pointer, number: Expr, block: Expr) -> None:
        """Write the panel of a block of filters, from set `number` of the weights."""
        first = builder.let(self.first_of(tile, block))
        count = builder.let(self.in_block(tile, first))
        if tile.has_quads:
            self.integers(tile).pack_quads(
                builder, panel, self.skipped(number), number=number, first=first, count=count
            )
        else:
            pack(builder, tile, self.weights, self.windows, panel, number=number, first=first, count=count)

    def _prepacked(self, tile: Tile) -> Pointer | None:
        """Every panel of constant weights, by set and block."""
        size, blocks = panel_size(self.windows, tile), ceil_divide(self.filters, tile.filters)

        def packing(builder: Builder, source: Pointer, panels: Pointer) -> None:
            gemm = replace(self, weights=replace(self.weights, pointer=source))
            with rolled(builder, 0, self.weights.sets) as number, rolled(builder, 0, blocks) as block:
                gemm.pack_block(builder, tile, panels + (number * blocks + block) * size, number, block)

        return self.work.prepack(WEIGHT, tile.factor_dtype, self.weights.sets * blocks * size, packing)

    def emit(self, builder: Builder, config: Config) -> None:
        windows, tile = self.windows, Tile(self.work.isa, self.dtype, *config["tile"])
        if self.wraps and self.dtype != tile.factor_dtype:
            image = unsigned_copy(builder, windows.image, self.work.inputs[0].size, tile.isa.lanes("uint8"))
            replace(self, windows=replace(windows, image=image)).emit(builder, config)
            return
        prepacked, size = self._prepacked(tile), builder.let(panel_size(windows, tile))
        per_row = builder.let(ceil_divide(self.width, tile.pixels))
        sizes = Sizes(
            pixels=product(self.rows) * self.width,
            tiles=builder.let(product(self.rows) * per_row),
            panels=builder.let(self.sets * ceil_divide(self.filters, tile.filters)),
            panel_bytes=size * item_bytes(tile.factor_dtype),
            pixel_bytes=windows.pixel_stride * item_bytes(self.dtype),
            is_streamed=prepacked is not None and self.is_large,
        )
        blocking = Blocking(builder, tile, sizes, config)
        bands, passes, band_tiles = blocking.bands, blocking.passes, blocking.band_tiles
        each = sizes.tiles * tile.pixels * (tirx.truncdiv(size, index(4)) + 8 * tile.filters) + 4 * size
        with builder.parallel(bands * passes * band_tiles, cost=sizes.panels * each) as (start, stop):
            multiplier = _Multiplier(builder, self, tile, blocking.held, prepacked, config)
            lookahead = self._lookahead(builder, tile, band_tiles, config) if sizes.is_streamed else None
            for number, *ends in _runs(builder, start, stop, band_tiles, bands * passes):
                band, this_pass = unravel(number, [bands, passes])
                begin, end = (builder.let(tirx.min(band * band_tiles + at, sizes.tiles)) for at in ends)
                multiplier.take(builder.let(this_pass * blocking.held))
                for part in lookahead.parts(end - begin, blocking.held <= 1) if lookahead else [None]:
                    for row_number, *columns in _runs(builder, begin, end, per_row, product(self.rows)):
                        row = [builder.let(i) for i in unravel(row_number, self.rows)]
                        with builder.loop(*columns) as column:
                            left = builder.let(column * tile.pixels)
                            count = builder.let(tirx.min(self.width - left, tile.pixels))
                            turn = Turn(part, builder.let(row_number * per_row + column - begin)) if part else None
                            multiplier.run(row=row, left=left, count=count, turn=turn)

    def _lookahead(self, builder: Builder, tile: Tile, most_tiles: Expr, config: Config) -> Lookahead:
        steps = int(product(self.windows.lines) * steps_of(self.windows, tile))
        # Windows that are copied would be copied again for each part.
        return Lookahead(builder, tile, steps, most_tiles, config.get("part", 0) if self.gathers(tile) else 0)


class _Multiplier:
    """One thread's filters: `held` blocks of a tile's width at a time."""

    def __init__(
        self, builder: Builder, whole: Gemm, tile: Tile, held: Expr, prepacked: Pointer | None, config: Config
    ) -> None:
        self.builder, self.whole, self.tile, self._prefetches = builder, whole, tile, config["prefetch"]
        self._unroll = config["unroll"]
        self._held, self._prepacked = held, prepacked
        self._size = builder.let(panel_size(whole.windows, tile))
        self._per_set = builder.let(ceil_divide(whole.filters, tile.filters))
        self._is_packed = builder.let(prepacked is not None or whole.packs(tile))
        packs = not prepacked and static(self._is_packed) != 0
        self._scratch = builder.scratch(tile.factor_dtype, held * self._size) if packs else None
        self._source = (
            Gatherer(builder, whole.windows, tile.pixels)
            if whole.gathers(tile)
            else Fetcher(builder, whole.windows, tile.pixels, tile.factor_dtype, tile.isa.vector_bytes)
        )

    def take(self, low: Expr) -> None:
        """Take up the blocks from number `low`."""
        builder, whole = self.builder, self.whole
        self._low = low
        self._high = builder.let(tirx.min(low + self._held, whole.sets * self._per_set))
        for number, *blocks in self._sets() if self._scratch else ():
            with builder.when(self._is_packed), builder.loop(*blocks) as block:
                panel = self._panel(number, block)
                assert panel
                whole.pack_block(builder, self.tile, panel, builder.let(whole.weights.set_for(number)), block)

    def run(self, *, row: Sequence[Expr], left: Expr, count: Expr, turn: Turn | None) -> None:
        """Store `count` pixels from `left`."""
        builder, whole, tile = self.builder, self.whole, self.tile
        source, heights = self._source, [(count <= height, height) for height in whole.heights(tile)]

        def window_of(number: Expr) -> Window | Gatherer:
            if isinstance(source, Fetcher):
                return source.fetch(whole.origin(number, row, left))
            source.gather([whole.origin(number, row, left + tirx.min(n, count - 1)) for n in range(tile.pixels)])
            return source

        shared = window_of(index(0)) if whole.group else None
        for number, *blocks in self._sets():
            window = shared or window_of(number)
            with builder.loop(*blocks) as block:
                first = builder.let(whole.first_of(tile, block))
                runs = partial(self._runs_of, window, number, block, heights, turn)
                for vectors in self._multiply(runs, self._panel(number, block), turn):
                    sums = Sums(builder, tile, vectors, self._prefetches)
                    whole.write(builder, Place(number, row, left, count, first, whole.in_block(tile, first)), sums)

    def _multiply(
        self, runs: Callable[[], Iterable[Run]], panel: Pointer | None, turn: Turn | None
    ) -> Iterator[list[Expr]]:
        """For a Python `for`: the tile's sums, if they are complete."""
        builder, tile = self.builder, self.tile
        if tile.pair > 1 and panel:
            yield self.whole.integers(tile).multiply(builder, panel, runs)
        else:
            yield from multiply_in_turn(builder, tile, runs(), self.whole.windows.pixel_stride, turn)

    def _sets(self) -> Iterator[tuple[Expr, Expr, Expr]]:
        return _runs(self.builder, self._low, self._high, self._per_set, self.whole.sets)

    def _panel(self, number: Expr, block: Expr) -> Pointer | None:
        """None for weights that are read where they lie."""
        if self._prepacked:
            return self._prepacked + (self.whole.weights.set_for(number) * self._per_set + block) * self._size
        return self._scratch and self._scratch + (number * self._per_set + block - self._low) * self._size

    def _runs_of(
        self,
        window: Window | Gatherer,
        number: Expr,
        filters: Expr,
        heights: Sequence[tuple[Expr, int]],
        turn: Turn | None,
    ) -> Iterator[Run]:
        """For block number `filters` of a set."""
        builder, whole, windows, tile = self.builder, self.whole, self.whole.windows, self.tile
        (_, rows, taps), steps = windows.lines, builder.let(steps_of(windows, tile))
        skipped = list(map(builder.let, whole.skipped(number)))
        group = builder.let(whole.group(number)) if whole.group else index(0)
        panel = self._panel(number, filters)
        # The block that takes this one's place in the next pass. The last pass asks for its own again.
        has_later = number * self._per_set + filters + self._held < whole.sets * self._per_set
        distance = tirx.Select(has_later, self._held * self._size, index(0))
        data = Array(windows.image.pointer, whole.work.inputs[0].shape, whole.dtype)
        first_window = window.in_place[0] if isinstance(window, Gatherer) else window
        for block, row, tap in each_line(builder, windows.lines, skipped):
            line, streams = windows.line(first_window, group, block, row, tap), []
            pixels = window.lines(group, block, row, tap) if isinstance(window, Gatherer) else ()
            if self._prefetches and line.dtype == self.whole.dtype and windows.groups == 1:
                # The same line of a later window. The hardware's prefetcher is lost among the pixels of a tile.
                advance = math.ceil(tile.pixels * windows.stride * tile.channels / windows.joined)
                ahead = lead(tile.pixels * windows.pixel_stride, line.dtype)
                if turn:  # What lies past the last tile would take the memory from the weights.
                    ahead = tirx.Select(turn.number + 1 < turn.part.tiles, ahead, index(0))
                streams.append((held_within(data, line + ahead, steps * advance), advance))
            run = partial(Run, line, steps=steps, streams=streams, pixels=pixels, heights=heights, spread=whole.spread)
            for is_packed in builder.choose((self._is_packed, True), (True, False)):
                if is_packed and panel:
                    done = builder.let(((block * rows + row) * taps + tap) * steps)
                    packed = run(
                        weights=panel + done * tile.step_size, unroll=math.gcd(static(steps) or 1, self._unroll)
                    )
                    yield turn.take(packed, done, distance) if turn else packed
                else:
                    weights, first = whole.weights, whole.first_of(tile, filters)
                    own = weights.set_for(number)
                    offset = weights.row(own, (block, row, tap), index(0)) + weights.column(own, first)
                    yield run(weights=weights.pointer + offset, weight_stride=weights.channel_stride)


def _typical_size(box: Sequence[Expr]) -> int:
    """A batch of unknown size is taken for one image."""
    return (static(box[0]) or 1) * math.prod(map(typical, box[1:]))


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
