"""The register tile of every matrix product and convolution: a few pixels by a few vectors of filters.

Each step broadcasts `depth` neighbouring channels of a pixel, and multiplies them by vectors in which each
filter has `depth` lanes. So 24 filters fill three vectors of 16 at depth 2, and 4 fill one at depth 4.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tvm import tirx

from relay_ops.dtypes import BYTES, DTYPES, FLOATS, HALVES, item_bytes
from relay_ops.schedules.cpu.isa import Isa
from relay_ops.schedules.cpu.lines import LINE_BYTES
from relay_ops.schedules.cpu.vectors import rolled
from relay_ops.schedules.loops.builder import Builder, Cell, Pointer
from relay_ops.topi.arithmetic import Expr, broadcast, constant, index, lanes_of, static, vector_dtype

# For each dtype of the inputs, those of the factors and of the sums. Bytes less their zero point fit 16 bits.
_ARITHMETIC = {
    **{name: (DTYPES[name].accumulator, DTYPES[name].accumulator) for name in FLOATS},
    **dict.fromkeys(BYTES, ("int16", "int32")),
}
# More gain nothing, and take longer to compile.
_MOST_PIXELS = 16
# What a size that is known only at run time is taken for, in choosing a tile.
_TYPICAL_SIZE = 100
# How far ahead rows of weights are asked for, where they lie too far apart for the hardware's prefetcher.
PREFETCHED_STEPS = 8
# The values of a knob: the steps in one turn of the loop.
UNROLLS = (1, 2, 4)
# Two units, with a latency of four cycles.
_SUMS_IN_FLIGHT = 8


def can_multiply(data: str, weight: str, result: str) -> bool:
    """Whether tiles sum these dtypes as `topi` does."""
    found = _ARITHMETIC.get(data)
    if found is None or found != _ARITHMETIC.get(weight):
        return False
    return result == found[1] or (result == data and data in HALVES)


def typical(size: Expr) -> int:
    known = static(size)
    return _TYPICAL_SIZE if known is None else max(known, 1)


@dataclass(frozen=True)
class Tile:
    isa: Isa
    dtype: str  # of the data
    pixels: int
    vectors: int
    depth: int

    @property
    def knob(self) -> tuple[int, int, int]:
        return self.pixels, self.vectors, self.depth

    @property
    def has_quads(self) -> bool:
        """Whether it multiplies bytes as they are. See `integers.py`."""
        return self.dtype in BYTES and bool(self.isa.vectors.add_quads)

    @property
    def factor_dtype(self) -> str:
        return "uint8" if self.has_quads else _ARITHMETIC[self.dtype][0]

    @property
    def sum_dtype(self) -> str:
        return _ARITHMETIC[self.dtype][1]

    @property
    def lanes(self) -> int:
        return self.isa.lanes(self.sum_dtype)

    @property
    def filters(self) -> int:
        return self.vectors * self.lanes // self.depth

    @property
    def pair(self) -> int:
        """The products that one lane takes at once."""
        return item_bytes(self.sum_dtype) // item_bytes(self.factor_dtype)

    @property
    def channels(self) -> int:
        """Taken by one step."""
        return self.depth * self.pair

    @property
    def step_size(self) -> int:
        """The weights that one step reads."""
        return self.filters * self.channels

    @property
    def lower_heights(self) -> list[int]:
        """For the last tile of a row. Fewer sums than these would take as long, as each waits for the one before."""
        least = math.ceil(_SUMS_IN_FLIGHT / self.vectors)
        return sorted({max(math.ceil(self.pixels * thirds / 3), least) for thirds in (1, 2)} & {*range(self.pixels)})

    def cycles(self, runs: int, length: int, pixel_bytes: int, *, near: bool) -> float:
        """An estimate for `runs` of `length` channels. `near` says that the weights stay in the first cache."""
        sums = self.pixels * self.vectors
        # Two fused multiply-adds a cycle. Pairs take a product and a sum, and their broadcasts take a port too.
        arithmetic = 0.65 * sums + 0.8 if self.pair == 2 else sums / 2
        # Two load ports, the latency of a sum, and the bandwidth of the second cache.
        loads, weights = self.pixels + self.vectors + 1, 0 if near else self.isa.vector_bytes * self.vectors
        channel_bytes = self.pixels * item_bytes(self.factor_dtype)
        data = self.channels * channel_bytes if runs * length * channel_bytes > self.isa.l1_bytes else 0
        step = max(arithmetic, loads / 1.85, 4, (weights + data) / self.isa.l2_bytes_a_cycle)
        # Loads and the loop's own instructions never hide altogether.
        step += (loads + 2) / 16
        # Pixels that lie a multiple of a page apart compete for one set of the cache.
        if self.pixels > 7 * (4096 // math.gcd(4096, pixel_bytes)):
            step *= 1.5
        folding = 2.5 * sums * (1 - 1 / self.depth)
        return runs * (math.ceil(length / self.channels) * step + 4) + folding + 10


def tiles_for(isa: Isa, dtype: str, length: Expr, filters: Expr) -> Iterator[Tile]:
    """Every tile that fits the registers, for runs of `length` channels."""
    least = Tile(isa, dtype, 1, 1, 1)
    for depth in (2**power for power in range(least.lanes.bit_length())):
        # Floats may not read past a run, as an infinity there would survive a weight of zero.
        if depth > 1 and (static(length) is None or typical(length) % (depth * least.pair)):
            break
        for vectors in range(1, min(math.ceil(typical(filters) * depth / least.lanes), isa.registers // 2 - 1) + 1):
            fitting = (isa.registers - min(least.pair, 2) - vectors) // vectors
            for pixels in range(1, min(fitting, _MOST_PIXELS) + 1):
                yield Tile(isa, dtype, pixels, vectors, depth)


class Later(NamedTuple):
    """Weights to prefetch, at `advance` elements a step, which is no more than a step reads."""

    weights: Pointer
    advance: Expr


class Run(NamedTuple):
    """Channels that lie side by side in the first pixel, and their packed weights."""

    data: Pointer
    weights: Pointer
    steps: Expr
    # Memory to prefetch meanwhile, with the elements for each step. A burst of prefetches would stall.
    streams: Sequence[tuple[Pointer, int]] = ()
    # From one step to the next, for weights that are not packed.
    weight_stride: Expr = None
    # Where each pixel's channels lie, if not evenly apart from `data`.
    pixels: Sequence[Pointer] = ()
    # For `Builder.choose`: when only so many of the tile's pixels need be summed.
    heights: Sequence[tuple[Expr, int]] = ()
    later: Later | None = None
    # For each lane, how far its channel lies from the first lane's, if they do not all take the same one.
    spread: Sequence[int] = ()
    # The steps in one turn of the loop, if the tile has its full height. It divides `steps`.
    unroll: int = 1

    def between(self, tile: Tile, start: Expr, stop: Expr) -> "Run":
        """Only these of its steps. The weights are packed."""
        return self._replace(
            data=self.data + start * tile.channels,
            weights=self.weights + start * tile.step_size,
            steps=stop - start,
            streams=[(stream + start * advance, advance) for stream, advance in self.streams],
            pixels=[own + start * tile.channels for own in self.pixels],
        )


def each_step(builder: Builder, tile: Tile, run: Run, pixel_stride: Expr) -> Iterator[tuple[Pointer, list[Expr]]]:
    """For a Python `for`, as a loop for each height: the weights of a step, and the channels of each pixel."""
    stride, line = run.weight_stride, LINE_BYTES // item_bytes(run.weights.dtype)
    # Each form of the loop is a height, the steps of one turn, and the later weights that a turn may fetch.
    forms = [(condition, (height, 1, tile.step_size)) for condition, height in run.heights]
    if run.later and run.unroll * tile.step_size > line:
        forms.append((run.later.advance * run.unroll > line, (tile.pixels, 1, tile.step_size)))
    for height, unroll, fetched in builder.choose(*forms, (True, (tile.pixels, run.unroll, line))):
        # LLVM's own unrolling would share broadcasts between steps and between tiles, and spill the sums to do so.
        with rolled(builder, 0, tirx.truncdiv(run.steps, index(unroll))) as turn:
            first = turn * unroll
            for stream, advance in run.streams:
                apart = LINE_BYTES // item_bytes(stream.dtype)
                for at in range(0, advance * unroll, apart)[: tile.pixels * unroll]:
                    stream.prefetch(first * advance + at)
            if run.later:
                for at in range(0, fetched, line):
                    run.later.weights.prefetch(first * run.later.advance + at)
            starts = [(own, 0) for own in run.pixels] or [(run.data, n * pixel_stride) for n in range(height)]
            for step in (first + number for number in range(unroll)):
                row = run.weights + step * (tile.step_size if stride is None else stride)
                for at in range(0, 0 if stride is None else tile.filters, line):
                    row.prefetch(PREFETCHED_STEPS * stride + at)
                yield row, [_channels(own, at + step * tile.channels, tile, run.spread) for own, at in starts[:height]]


def _channels(data: Pointer, at: Expr, tile: Tile, spread: Sequence[int]) -> Expr:
    if not spread:
        return data.load(at, tile.channels)
    count = spread[-1] + 1
    lanes = 2 ** (count - 1).bit_length()
    loaded = data.builder.bind(data.load(at, lanes, None if count == lanes else data.builder.hidden(count)))
    return tirx.Shuffle([loaded] * (tile.lanes // lanes), list(spread))


def multiply(builder: Builder, tile: Tile, runs: Iterable[Run], pixel_stride: Expr) -> list[Expr]:
    """The vectors that hold `sums[pixel][filter]`. `runs` may be a generator that opens loops."""
    cells = zeroed_sums(builder, tile)
    accumulate(builder, tile, cells, runs, pixel_stride)
    return folded(builder, tile, [cell.get() for cell in cells])


def zeroed_sums(builder: Builder, tile: Tile) -> list[Cell]:
    if tile.isa.vectors.vacate and 2 * tile.pixels * tile.vectors > tile.isa.registers:
        builder.emit(tirx.call_extern("void", tile.isa.vectors.vacate))
    zero = builder.let(constant(0, tile.sum_dtype, tile.lanes))
    return [builder.cell(zero) for _ in range(tile.pixels * tile.vectors)]


def accumulate(builder: Builder, tile: Tile, cells: Sequence[Cell], runs: Iterable[Run], pixel_stride: Expr) -> None:
    width, settle = tile.lanes * tile.pair, tile.sum_dtype == "float32" and tile.isa.vectors.settle
    for run in runs:
        for row, pixels in each_step(builder, tile, run, pixel_stride):
            factors = [builder.bind(row.load(vector * width, width)) for vector in range(tile.vectors)]
            for pixel, channels in enumerate(pixels):
                values = builder.bind(repeated(builder, channels, tile))
                own = cells[pixel * tile.vectors :][: tile.vectors]
                for cell, factor in zip(own, factors, strict=True):
                    cell.set(values * factor + cell.get())
                if settle and tile.vectors > 1 and (len(pixels) + 1) * (tile.vectors + 1) > tile.isa.registers:
                    for cell in own if run.unroll > 1 else own[-1:]:
                        cell.set(tirx.call_extern(vector_dtype("float32", tile.lanes), settle, cell.get()))


def folded(builder: Builder, tile: Tile, totals: list[Expr]) -> list[Expr]:
    """With the `depth` lanes of each filter added up."""
    for _ in range(tile.depth.bit_length() - 1):
        totals = [builder.bind(_add_neighbours(totals[at : at + 2])) for at in range(0, len(totals), 2)]
    return totals


def repeated(builder: Builder, channels: Expr, tile: Tile) -> Expr:
    """A vector full of copies of `channels`."""
    count, width = tile.channels, tile.lanes * tile.pair
    bits = 8 * count * item_bytes(tile.factor_dtype)
    if count in (1, width):
        return broadcast(channels, width)
    if bits > 64:
        return tirx.Shuffle([builder.bind(channels)] * (width // count), list(range(width)))
    word = tirx.reinterpret(f"{'int' if tile.pair > 1 else 'float'}{bits}", channels)
    return tirx.reinterpret(vector_dtype(tile.factor_dtype, width), broadcast(word, width // count))


def _add_neighbours(vectors: Sequence[Expr]) -> Expr:
    count = sum(map(lanes_of, vectors))
    return tirx.Shuffle(vectors, list(range(0, count, 2))) + tirx.Shuffle(vectors, list(range(1, count, 2)))
