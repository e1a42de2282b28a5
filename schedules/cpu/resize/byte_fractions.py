"""Linear resizing of bytes in one pass, for few channels in rows that grow or shrink little.

A step works out a vector of columns, and takes it down a band with the two source rows under it in registers.
"""

from collections.abc import Callable

from tvm import tirx

from relay_ops.schedules.cpu import lines, shuffles
from relay_ops.schedules.cpu.isa import Isa
from relay_ops.schedules.cpu.resize.byte_columns import MOST_CHANNELS
from relay_ops.schedules.cpu.resize.byte_sums import FixedTable, between
from relay_ops.schedules.cpu.shuffles import HALF_BYTES as BLOCK
from relay_ops.schedules.cpu.vectors import extreme, fold, rolled
from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.topi.arithmetic import Expr, broadcast, ceil_divide, constant, convert, equal, index

BAND_ROWS = 16
_AHEAD_BYTES = 192


class Fractions:
    """For `pixels` outputs, from source rows that start at pixel `low`. It takes no memory unless `when` holds.

    Each half of a step picks its taps from one vector of source. The words of that go first to the blocks that need
    them, as only those can pick bytes. `fits` tells whether all are in reach, and all weights are fractions.
    """

    def __init__(
        self,
        builder: Builder,
        isa: Isa,
        tables: tuple[FixedTable, FixedTable],
        *,
        height: Expr,
        pixels: Expr,
        inner: Expr,
        low: Expr,
        when: Expr,
    ) -> None:
        self._builder, self._isa, (self._down, across) = builder, isa, tables
        lanes, words = isa.lanes("int16"), isa.lanes("int32")
        when = builder.let(tirx.all(when, pixels * inner >= isa.vector_bytes))
        pixels, fits = builder.let(tirx.Select(when, pixels, index(0))), builder.cell(when)
        self._length = length = builder.let(pixels * inner)
        self._steps = steps = builder.let(ceil_divide(length, isa.vector_bytes))
        self._starts, self._fractions = builder.scratch("int32", 2 * steps), builder.scratch("int16", length + 4)
        self._words = builder.scratch("int32", 4 * steps * words)
        self._places = builder.scratch("int16", 4 * steps * lanes)
        elements = [builder.scratch("int32", length + MOST_CHANNELS) for _ in range(2)]
        with rolled(builder, 0, tirx.Select(when, height, index(0))) as y:
            fits.set(tirx.all(fits.get(), self._down.is_fraction(y)))
        with rolled(builder, 0, pixels) as x:
            fits.set(tirx.all(fits.get(), across.is_fraction(x)))
            self._fractions.store(x * inner, broadcast(across.fraction(x), MOST_CHANNELS))
            for k, own in enumerate(elements):
                first = convert((across.source(x, k) - low) * inner, "int32")
                own.store(x * inner, tirx.Ramp(first, constant(1, "int32"), MOST_CHANNELS))
        two, numbers = constant(2, "int32", lanes), shuffles.numbers([word % 4 for word in range(words)], "int32")
        with rolled(builder, 0, 2 * steps) as half:
            at = builder.let(self._start_of(half >> 1) + (half & 1) * lanes)
            self._starts[half] = start = builder.let(extreme(elements[0].load(at, lanes), "min"))
            for k, own in enumerate(elements):
                places = builder.let(own.load(at, lanes) - broadcast(start, lanes))
                first_words = builder.let(fold(builder, places, tirx.min, BLOCK // 2) >> two)
                within = builder.let(places - (first_words << two))
                fits.set(tirx.all(fits.get(), extreme(places, "max") < 2 * lanes, extreme(within, "max") < BLOCK))
                picked = tirx.Shuffle([first_words], list(range(0, lanes, 2))) + numbers
                self._words.store((2 * half + k) * words, picked)
                zero_above = constant(-(1 << 15), "int16", lanes)
                self._places.store((2 * half + k) * lanes, convert(within, "int16") | zero_above)
        self.fits = fits.get()

    def _start_of(self, step: Expr) -> Expr:
        """The last step overlaps the one before it."""
        return self._builder.let(tirx.min(step * self._isa.vector_bytes, self._length - self._isa.vector_bytes))

    def resize(self, top: Expr, count: Expr, address: Callable[[Expr], Expr], target: Pointer, pitch: Expr) -> None:
        """A band of `count` outputs from `top`, given the `address` of each source row."""
        builder, isa, down = self._builder, self._isa, self._down
        lanes, words = isa.lanes("int16"), isa.lanes("int32")
        # The source rows in the order in which they are needed. An output blends the last two that are listed by then.
        rows, ends = builder.stack("int64", 2 * BAND_ROWS), builder.stack("int64", 2 * BAND_ROWS)
        fractions, listed = builder.stack("int32", BAND_ROWS), builder.cell(index(0))
        held = [builder.cell(index(-1)) for _ in range(2)]
        with rolled(builder, 0, count) as r:
            fractions[r] = tirx.reinterpret("int32", broadcast(down.fraction(top + r), 2))
            wanted = [builder.let(down.source(top + r, k)) for k in range(2)]
            is_held = builder.let(tirx.all(*(equal(row.get(), own) for row, own in zip(held, wanted, strict=True))))
            for source, is_due in zip(wanted, (tirx.Not(equal(held[1].get(), wanted[0])), True), strict=True):
                with builder.when(tirx.all(tirx.Not(is_held), is_due)):
                    rows[listed.get()], ends[listed.get()] = address(source), r
                    listed.set(listed.get() + 1)
            for row, own in zip(held, wanted, strict=True):
                row.set(own)
            ends[listed.get() - 1] = r + 1
        with rolled(builder, 0, self._steps) as step:
            at, across = self._start_of(step), self._across(step)
            below, done = [builder.cell(constant(0, "int16", lanes)) for _ in range(2)], builder.cell(index(0))
            with rolled(builder, 0, listed.get()) as entry:
                taps = list(zip([half.get() for half in below], across(rows[entry]), strict=True))
                with builder.loop(done.get(), ends[entry]) as r:
                    fraction = builder.let(tirx.reinterpret(f"int16x{lanes}", broadcast(fractions[r], words)))
                    halves = shuffles.packed(isa, *(between(isa, *pair, fraction) for pair in taps))
                    eighths = tirx.reinterpret(f"int64x{words // 2}", halves)
                    ordered = tirx.Shuffle([eighths], [*range(0, words // 2, 2), *range(1, words // 2, 2)])
                    target.store(r * pitch + at, tirx.reinterpret(f"uint8x{2 * lanes}", ordered))
                    target.prefetch(r * pitch + at + _AHEAD_BYTES)
                done.set(ends[entry])
                for half, (_, own) in zip(below, taps, strict=True):
                    half.set(own)

    def _across(self, step: Expr) -> Callable[[Expr], list[Expr]]:
        """Load the taps of a step. Returns what resizes the row at an address, to two vectors of int16s."""
        builder, isa, lanes, words = self._builder, self._isa, self._isa.lanes("int16"), self._isa.lanes("int32")
        starts = [builder.let(index(self._starts[2 * step + half])) for half in range(2)]
        fractions = [builder.let(self._fractions.load(self._start_of(step) + half * lanes, lanes)) for half in range(2)]
        moves = [builder.let(self._words.load((4 * step + n) * words, words)) for n in range(4)]
        places = [builder.let(self._places.load((4 * step + n) * lanes, lanes)) for n in range(4)]

        def tap(window: Expr, number: int) -> Expr:
            picked = shuffles.pick_in_blocks(isa, shuffles.permute(isa, [window], moves[number]), places[number])
            return builder.let(tirx.reinterpret(f"int16x{lanes}", picked))

        def resized(address: Expr) -> list[Expr]:
            row = lines.pointer_to(builder, address, "uint8")
            row.prefetch(starts[0] + _AHEAD_BYTES)
            windows = [builder.let(tirx.reinterpret(f"float32x{words}", row.load(at, 2 * lanes))) for at in starts]
            taps = [(tap(window, 2 * half), tap(window, 2 * half + 1)) for half, window in enumerate(windows)]
            return [builder.let(between(isa, *pair, fraction)) for pair, fraction in zip(taps, fractions, strict=True)]

        return resized
