"""Resizing a band of rows along the last resized axis, whose pixels each hold `inner` consecutive elements.

Each step works out its taps once, and then goes down the band. The form is chosen at run time:

- *Windows* serve planar data and few channels, as `windows.py` describes.
- *Channels*: the channels of a pixel fill a vector, or a part of one, and share its weights.
- *Transposed*: under a wide filter, few channels would leave most lanes idle. `transposed.py` fills them.

All forms read and write whole vectors, so every row needs padding.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tvm import tirx

from relay_ops.dtypes import item_bytes
from relay_ops.schedules.cpu import lines
from relay_ops.schedules.cpu.isa import Isa
from relay_ops.schedules.cpu.resize.tables import Table
from relay_ops.schedules.cpu.resize.transposed import Transposer
from relay_ops.schedules.cpu.resize.windows import Form, Windows, forms_for
from relay_ops.schedules.cpu.vectors import rolled, total
from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.topi.arithmetic import Expr, broadcast, ceil_divide, constant, convert, index, static
from relay_ops.topi.image.resize import weighted
from relay_ops.topi.image.resize_spec import Resize

_FEW_CHANNELS = 4
_MOST_TAPS_IN_REGISTERS = 4
_MOST_WINDOW_VECTORS = 2

Rows = Callable[[Expr], Pointer]


@dataclass(frozen=True)
class Band:
    """Rows 0 to `count`: where each is read and written, and which rows to ask for meanwhile."""

    count: Expr
    source: Rows
    target: Rows
    upcoming: Rows | None = None  # of the next band's source


def word_lanes(isa: Isa, dtype: str) -> int:
    return isa.vector_bytes // max(item_bytes(dtype), 4)


class RowResizer:
    """Makes `pixels` outputs from source rows that start at pixel `low` and hold `extent` elements.

    With `tap_pitch` the taps are not summed: the pixels that each one picks make a row of their own, that far apart.
    """

    def __init__(
        self,
        builder: Builder,
        isa: Isa,
        spec: Resize,
        table: Table,
        dtype: str,
        *,
        pixels: Expr,
        inner: Expr,
        tap_pitch: Expr = None,
    ) -> None:
        self._builder, self._isa, self._spec, self._table, self._dtype = builder, isa, spec, table, dtype
        self._pixels, self._inner, self._tap_pitch = pixels, inner, tap_pitch
        self._lanes, self.length = word_lanes(isa, dtype), builder.let(pixels * inner)
        # Taps only rise or only fall from one output to the next.
        ends = index(0), pixels - 1
        self.low = builder.let(tirx.min(*(table.source(x, 0) for x in ends)))
        self.extent = builder.let((tirx.max(*(table.source(x, table.count - 1) for x in ends)) - self.low + 1) * inner)
        self._windows: Windows | None = None
        self._transposes: Expr = False

    def spread(self, length: Expr, dtype: str, value: Callable[[Expr, Expr], Expr], *, counts: bool = False) -> Rows:
        """For each tap a row of `length` elements, which holds `value(x, k)` in every channel of pixel `x`.

        With `counts`, the number of the channel is added. Pixels past the last repeat it.
        """
        builder, inner = self._builder, self._inner
        lanes = min(_next_power_of_two(static(inner) or self._lanes), self._lanes)
        pitch = builder.let((ceil_divide(length + inner, self._lanes) + 1) * self._lanes)
        memory = builder.scratch(dtype, pitch * self._table.count)
        with builder.loop(ceil_divide(length, inner)) as x, builder.loop(ceil_divide(inner, lanes)) as step:
            for k in builder.each(self._table.count):
                own = convert(value(builder.let(tirx.min(x, self._pixels - 1)), k), dtype)
                own = tirx.Ramp(own, constant(1, dtype), lanes) if counts and lanes > 1 else broadcast(own, lanes)
                memory.store(k * pitch + x * inner + step * lanes, own)
        return lambda k: memory + k * pitch

    def prepare_windows(self, source: str) -> None:
        """Lay the taps out by lanes, for rows of the dtype `source`."""
        builder, table, lanes = self._builder, self._table, self._lanes
        if forms := forms_for(self._isa, source, self._dtype, table.count, self._inner):
            applies = tirx.any(*(convert(form.applies, "bool") for form in forms))
            vectors = ceil_divide(self.length, _MOST_WINDOW_VECTORS * lanes) * _MOST_WINDOW_VECTORS
            vectors = builder.let(tirx.Select(applies, vectors, index(0)))
            self._places = self.spread(vectors * lanes, "int32", self._first_element, counts=True)
            if self._sums:
                self._weights = self.spread(vectors * lanes, self._dtype, table.weight)
            self._windows = Windows(builder, forms, self._places, source, table.count, vectors, lanes)

    def prepare_transposing(self, allowed: Expr) -> Expr:
        """Whether the rows will be transposed. A band then has at most as many as a vector has lanes."""
        when = self._builder.let(tirx.all(allowed, tirx.Not(self._windows.found)) if self._windows else allowed)
        if static(when) != 0:
            arguments = self._builder, self._spec, self._table, self._dtype
            sizes = {"lanes": self._lanes, "pixels": self._pixels, "inner": self._inner, "low": self.low}
            self._transposes, self._transposer = when, Transposer(*arguments, **sizes, when=when)
        return when

    def resize(self, band: Band) -> None:
        inner = self._inner
        cases: list[tuple[Expr, Callable[[], None]]] = []
        if self._windows:
            cases += [(when, partial(self._by_windows, band, form)) for when, form in self._windows.cases]
        cases.append((self._transposes, lambda: self._transposer.resize(band.count, band.source, band.target)))
        if static(inner) is None and static(self._transposes) == 0:
            cases.append((inner <= _FEW_CHANNELS, partial(self._by_channels, band, inner, _FEW_CHANNELS)))
        cases.append((True, partial(self._by_channels, band, inner)))
        for form in self._builder.choose(*cases):
            form()

    @property
    def _sums(self) -> bool:
        return self._table.weights is not None and self._tap_pitch is None

    def _first_element(self, x: Expr, k: Expr) -> Expr:
        return (self._table.source(x, k) - self.low) * self._inner

    def _write(
        self, target: Pointer, pixel: Callable[[Expr], Expr], weight: Callable[[Expr], Expr], lanes: int
    ) -> None:
        if self._sums:
            zero = constant(0, self._dtype, lanes)
            taps = self._table.count
            taps = taps if (static(taps) or 0) <= _MOST_TAPS_IN_REGISTERS else self._builder.hidden(taps)
            value = total(self._builder, taps, lambda k: weighted(self._spec, pixel(k), weight(k)), zero)
            target.store(0, value)
        else:
            for k in self._builder.each(self._table.count):
                target.store(k * (0 if self._tap_pitch is None else self._tap_pitch), pixel(k))

    def _by_tap(self, value: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
        """`value`, computed here if the taps are few enough for registers."""
        taps = static(self._table.count)
        if taps is None or taps > _MOST_TAPS_IN_REGISTERS:
            return value
        values = [self._builder.let(value(index(k))) for k in range(taps)]
        return lambda k: values[int(k)]

    def _by_windows(self, band: Band, form: Form) -> None:
        """A step takes as many vectors as have registers for their taps."""
        builder, lanes = self._builder, self._lanes
        count = _MOST_WINDOW_VECTORS if static(self._table.count) in (1, 2) and form.outputs > 1 else 1
        with rolled(builder, 0, ceil_divide(self.length, count * lanes)) as step:
            vectors = [self._vector(form, builder.let(step * count + number)) for number in range(count)]
            with builder.loop(band.count) as r:
                row, target = band.source(r), band.target(r)
                for write, _ in vectors:
                    write(row, target)
                if band.upcoming:
                    # Windows that are this close share a cache line.
                    every = max(lines.LINE_BYTES // item_bytes(row.dtype) // form.span, 1) if form.outputs > 1 else 4
                    for start in [start for _, starts in vectors for start in starts][::every]:
                        lines.prefetch(band.upcoming(r), start, form.span)

    def _vector(self, form: Form, number: Expr) -> tuple[Callable[[Pointer, Pointer], None], list[Expr]]:
        """Load its taps. Returns what resizes it from one row into another, and where its first windows start."""
        assert self._windows
        builder, lanes = self._builder, self._lanes
        at, starts = builder.let(number * lanes), self._windows.starts(form, number)
        places = self._by_tap(lambda k: self._places(k).load(at, lanes))
        weights = self._by_tap(lambda k: self._weights(k).load(at, lanes) if self._sums else index(0))

        def write(row: Pointer, target: Pointer) -> None:
            picks = [form.load(builder, row, own) for own in starts]

            def pixel(k: Expr) -> Expr:
                window = int(k) // form.taps if form.taps else 0
                return picks[window](k, places(k))

            self._write(target + at, pixel, weights, lanes)

        return write, starts[0]

    def _by_channels(self, band: Band, inner: Expr, lanes: int = 0) -> None:
        """What spills into the next pixel is overwritten by it."""
        builder, table = self._builder, self._table
        lanes = lanes or self._channel_lanes(inner)
        is_short = lanes * item_bytes(self._dtype) < self._isa.vector_bytes
        with rolled(builder, 0, self._pixels) as x:
            first = self._by_tap(lambda k: (table.source(x, k) - self.low) * inner)
            weights = self._by_tap(lambda k: broadcast(table.weight(x, k), lanes) if self._sums else index(0))
            with builder.loop(band.count) as r, builder.loop(1 if is_short else ceil_divide(inner, lanes)) as step:
                row, upcoming = band.source(r) + step * lanes, band.upcoming and band.upcoming(r) + step * lanes

                def pixel(k: Expr) -> Expr:
                    if upcoming and not (is_short and static(k)):
                        lines.prefetch(upcoming, first(k), lanes)
                    return convert(row.load(first(k), lanes), self._dtype)

                self._write(band.target(r) + (x * inner + step * lanes), pixel, weights, lanes)

    def _channel_lanes(self, inner: Expr) -> int:
        lanes, known = self._isa.lanes(self._dtype), static(inner)
        if known is None or known <= lanes:
            return min(_next_power_of_two(known or lanes), lanes)
        # Several sums at once, so that each addition need not wait for the last.
        return lanes * max(sums for sums in (1, 2, 4) if -(-known // lanes) % sums == 0)


def _next_power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()
