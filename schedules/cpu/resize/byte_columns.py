"""The horizontal pass in fixed point, for few channels under any filter and ratio.

The rows of a band become the lanes of vectors, each with one channel of two pixels. A run of pixels is taken at a
time, so that its columns stay in the nearest cache.
"""

from collections.abc import Sequence

from tvm import tirx

from relay_ops.schedules.cpu import lines, shuffles
from relay_ops.schedules.cpu.dots import add_pairs
from relay_ops.schedules.cpu.isa import Isa
from relay_ops.schedules.cpu.resize.byte_sums import FixedTable, rounded_bytes
from relay_ops.schedules.cpu.resize.row import Band
from relay_ops.schedules.cpu.shuffles import HALF_BYTES as BLOCK
from relay_ops.schedules.cpu.vectors import rolled
from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.topi.arithmetic import Expr, broadcast, ceil_divide, constant, convert, index

MOST_CHANNELS = 4  # Four pixels must fit a block.
_RUN_STEPS = 8
# In each row. The core's own prefetcher follows so many rows badly.
_AHEAD_BYTES = 192
_STEP_PIXELS = {1: 4, 2: 4, 3: 2, 4: 2}  # by channels: enough sums that no addition waits for the last


class Columns:
    """For `pixels` outputs, from source rows that start at pixel `low`. It takes no memory unless `when` holds."""

    def __init__(
        self, builder: Builder, isa: Isa, table: FixedTable, *, pixels: Expr, inner: Expr, low: Expr, when: Expr
    ) -> None:
        self._builder, self._isa, self._table, self._pixels = builder, isa, table, pixels
        self._lanes = lanes = isa.lanes("int32")
        outputs, most = builder.let(tirx.Select(when, pixels, index(0))), builder.cell(index(0))
        self._firsts = builder.scratch("int64", outputs)
        with rolled(builder, 0, outputs) as x:
            self._firsts[x] = first = builder.let((table.source(x, 0) - low) >> 1)
            most.set(tirx.max(most.get(), ((table.source(x, table.count - 1) - low) >> 1) + 1 - first))
        # Every output takes this many pairs of pixels, with weights of zero for those that it does not read.
        self._pairs = pairs = most.get()
        self._weights, longest = lines.cleared_scratch(builder, "int32", outputs * pairs), builder.cell(index(0))
        with rolled(builder, 0, outputs) as x:
            own, first = self._weights + (x * pairs - self._firsts[x]), self._firsts[x]
            last = tirx.min(x + _RUN_STEPS * max(_STEP_PIXELS.values()), pixels) - 1
            longest.set(tirx.max(longest.get(), self._firsts[last] + pairs - first))
            with rolled(builder, 0, table.count) as k:
                # Of the taps that read one pixel, only the first has a weight.
                source = builder.let(table.source(x, k) - low)
                own[source >> 1] |= (table.weight(x, k) & 0xFFFF) << convert((source & 1) * 16, "int32")
        self._columns = builder.scratch("int32", (longest.get() * inner + 32) * lanes)
        self._sums = lines.cleared_scratch(
            builder, "int32", tirx.Select(when, index((_RUN_STEPS * 8 + BLOCK) * lanes), index(0))
        )
        self._last_pair = builder.let((table.source(pixels - 1, table.count - 1) - low) >> 1)

    def resize(self, band: Band, channels: int) -> None:
        builder, lanes, step_pixels = self._builder, self._lanes, _STEP_PIXELS[channels]
        # A band that is short repeats its last row.
        numbers = [builder.let(tirx.min(index(r), band.count - 1)) for r in range(lanes)]
        sources, targets = list(map(band.source, numbers)), list(map(band.target, numbers))
        with rolled(builder, 0, ceil_divide(self._pixels, _RUN_STEPS * step_pixels)) as run:
            left = builder.let(run * _RUN_STEPS * step_pixels)
            pixels = builder.let(tirx.min(self._pixels - left, _RUN_STEPS * step_pixels))
            first = builder.let(self._firsts[left])
            # Past the last pair, the columns hold whatever was there, and their weights are zero.
            pairs = builder.let(tirx.min(self._firsts[left + pixels - 1] + self._pairs, self._last_pair + 1) - first)
            self._transpose(sources, builder.let(first * 2 * channels), pairs, channels)
            with rolled(builder, 0, ceil_divide(pixels, step_pixels)) as step:
                xs = [builder.let(left + tirx.min(step * step_pixels + x, pixels - 1)) for x in range(step_pixels)]
                self._sum(xs, first, channels, self._sums + step * step_pixels * channels * lanes)
            self._write([target + left * channels for target in targets], pixels * channels)

    def _transpose(self, rows: Sequence[Pointer], start: Expr, pairs: Expr, channels: int) -> None:
        """Each word gets one channel of four pixels: in its even bytes the first two, and in its odd ones the rest."""
        builder, isa, lanes, quads = self._builder, self._isa, self._lanes, MOST_CHANNELS // channels
        words = [(quad, channel) for quad in range(quads) for channel in range(channels)]
        order = [(4 * quad + pixel) * channels + channel for quad, channel in words for pixel in (0, 2, 1, 3)]
        low_bytes, byte = (constant(number, "uint16", 2 * lanes) for number in (255, 8))
        pieces = 4 if isa.vectors.permute_two else 1
        with rolled(builder, 0, ceil_divide(pairs, 2 * quads * pieces)) as step:
            # LLVM would otherwise step a pointer for each row, in memory.
            at = builder.let(builder.hidden(start + step * pieces * len(order)))
            for row in rows if pieces > 1 else ():
                row.prefetch(at + _AHEAD_BYTES)
            loaded = [self._pieces(rows[number::4], at, len(words), pieces) for number in range(4)]
            for piece, vectors in enumerate(zip(*loaded, strict=True)):
                columns = self._columns + (step * pieces + piece) * 2 * len(words) * lanes
                ordered = [shuffles.ordered_in_blocks(isa, own, [*order, *range(len(order), BLOCK)]) for own in vectors]
                for (quad, channel), own in zip(words, shuffles.transposed_in_blocks(builder, ordered), strict=False):
                    shorts = builder.let(tirx.reinterpret(f"uint16x{2 * lanes}", own))
                    for number, pair in enumerate((shorts & low_bytes, shorts >> byte), 2 * quad):
                        columns.store((number * channels + channel) * lanes, tirx.reinterpret(f"int32x{lanes}", pair))

    def _pieces(self, rows: Sequence[Pointer], at: Expr, words: int, pieces: int) -> list[Expr]:
        """For each piece of so many `words`, a vector with a block from each row. Four take a quarter of the loads."""
        if pieces == 1:
            return [shuffles.joined(*(row.load(at, BLOCK) for row in rows))]
        let, lanes = self._builder.let, self._lanes
        whole = [let(tirx.reinterpret(f"int32x{lanes}", row.load(at, 4 * lanes))) for row in rows]

        def blocks(sources: Sequence[Expr], starts: Sequence[int]) -> Expr:
            picks = [source * lanes + start + word for source in range(2) for start in starts for word in range(4)]
            return let(tirx.Shuffle(list(sources), picks))

        halves = [[blocks(two, (n * words, (n + 1) * words)) for two in (whole[:2], whole[2:])] for n in (0, 2)]
        return [tirx.reinterpret(f"uint8x{4 * lanes}", blocks(two, (n, n + 8))) for two in halves for n in (0, 4)]

    def _sum(self, xs: Sequence[Expr], first: Expr, channels: int, results: Pointer) -> None:
        builder, lanes = self._builder, self._lanes
        columns = [self._columns + (self._firsts[x] - first) * channels * lanes for x in xs]
        weights = [self._weights + x * self._pairs for x in xs]
        sums = [[builder.cell(broadcast(self._table.half, lanes)) for _ in range(channels)] for _ in xs]
        with rolled(builder, 0, self._pairs) as pair:
            for own_columns, own_weights, cells in zip(columns, weights, sums, strict=True):
                weight = builder.let(broadcast(own_weights[pair], lanes))
                for channel, cell in enumerate(cells):
                    column = own_columns.load((pair * channels + channel) * lanes, lanes)
                    cell.set(add_pairs(self._isa, cell.get(), column, weight))
        for number, cell in enumerate(cell for cells in sums for cell in cells):
            results.store(number * lanes, cell.get())

    def _write(self, rows: Sequence[Pointer], elements: Expr) -> None:
        builder, isa, lanes = self._builder, self._isa, self._lanes
        by_row = [4 * element + row for row in range(4) for element in range(4)]
        with rolled(builder, 0, ceil_divide(elements, BLOCK)) as step:
            sums = [self._sums.load((step * BLOCK + number) * lanes, lanes) for number in range(BLOCK)]
            fours = [builder.let(rounded_bytes(isa, sums[at : at + 4], self._table.bits)) for at in range(0, BLOCK, 4)]
            vectors = shuffles.transposed_in_blocks(
                builder, [shuffles.ordered_in_blocks(isa, v, by_row) for v in fours]
            )
            for number, vector in enumerate(vectors):
                for row, block in zip(rows[number::4], shuffles.split(vector, BLOCK), strict=True):
                    row.store(step * BLOCK, block)
