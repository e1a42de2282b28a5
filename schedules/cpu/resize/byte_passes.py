"""PyTorch's uint8, in fixed point.

Source rows are resized to bytes, and wait in a ring for the outputs that blend them, unless `Fractions` can do both.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial

from tvm import tirx

from relay_ops.schedules.cpu import lines, shuffles
from relay_ops.schedules.cpu.lines import LINE_BYTES
from relay_ops.schedules.cpu.resize.byte_columns import MOST_CHANNELS, Columns
from relay_ops.schedules.cpu.resize.byte_fractions import BAND_ROWS, Fractions
from relay_ops.schedules.cpu.resize.byte_sums import Blend, FixedTable, Load
from relay_ops.schedules.cpu.resize.horizontal_first import Ring
from relay_ops.schedules.cpu.resize.row import Band
from relay_ops.schedules.cpu.resize.tables import Table
from relay_ops.schedules.cpu.resize.walk import LONGEST_SOURCE, Planes, Walk
from relay_ops.schedules.cpu.vectors import rolled
from relay_ops.schedules.loops.builder import Pointer
from relay_ops.topi.arithmetic import Expr, ceil_divide, equal, index, static

_TILES = 8  # A tile has this many times the knob's elements, as they are bytes.
_RING_BYTES = 2**18  # A filter of many rows gets shorter tiles.
_MOST_ROWS = 16  # in a band
_PIXEL_BYTES = (8, 16)
_GROUP_ROWS = 8  # that share the work on one pixel's taps


class BytePasses(Walk):
    def emit(self) -> None:
        # The binary places of any weight depend on all those of its axis, so the threads share whole tables.
        self._whole = {
            axis.index: FixedTable.filled(self.builder, self.spec, axis, self.data.shape[axis.index])
            for axis in self.spec.axes
        }
        self._down = self._whole[self.row_axis - 1]
        self._taps = self.builder.let(tirx.min(self._down.count, self.data.shape[self.row_axis - 1]))
        super().emit()

    def table(self, number: int, first: Expr, outputs: Expr) -> Table:
        return self._whole[number].from_output(first)

    def longest_tile(self) -> Expr:
        elements = tirx.min(tirx.truncdiv(index(_RING_BYTES), self._taps), _TILES * self.config["tile"])
        return tirx.truncdiv(tirx.max(elements, LINE_BYTES), tirx.max(self.inner, 1))

    def prepare_thread(self) -> None:
        builder = self.builder
        # The spare line takes what a vector spills. An odd number of them keeps rows in different sets of the cache.
        self._pitch = builder.let(((ceil_divide(self.tile * self.inner, LINE_BYTES) + 1) | 1) * LINE_BYTES)
        self._buffer = self.work.epilogue.buffer(self.tile * self.inner)
        self._addresses = builder.stack("int64", _MOST_ROWS)
        self._blends = {number: Blend(builder, self.isa, table) for number, table in self._whole.items()}

    def prepare_tile(self) -> None:
        builder, isa, inner, table = self.builder, self.isa, self.inner, self.across
        assert isinstance(table, FixedTable)
        self._low = builder.let(table.source(index(0), 0))
        extent = builder.let((table.source(self.pixels - 1, table.count - 1) - self._low + 1) * inner)
        self._source = lines.PaddedRows.of(builder, self.data, extent)
        sizes = {"pixels": self.pixels, "inner": inner, "low": self._low}
        self._forms: list[tuple[Expr, Callable[[Band], None]]] = []
        band = tirx.Select(extent <= LONGEST_SOURCE, index(self.config["band"]), index(1))
        # Under an extreme filter a band's worth of columns would dwarf the data.
        few = builder.let(tirx.all(inner <= MOST_CHANNELS, extent <= 2 * LONGEST_SOURCE))
        self._walks: list[tuple[Expr, Callable[[Expr, Expr, Expr], None]]] = [(True, self._walk_ring)]
        if static(inner <= MOST_CHANNELS) != 0:
            if static(table.count) == 2 and isa.vectors.multiply_fractions:
                fractions = Fractions(builder, isa, (self._down, table), height=self.height, **sizes, when=few)
                self._walks.insert(0, (fractions.fits, partial(self._walk_fractions, fractions)))
                few = builder.let(tirx.all(few, tirx.Not(fractions.fits)))
            columns = Columns(builder, isa, table, **sizes, when=few)
            for channels in range(1, MOST_CHANNELS + 1):
                if static(inner) in (None, channels):
                    self._forms.append(
                        (tirx.all(few, equal(inner, channels)), partial(columns.resize, channels=channels))
                    )
            band = tirx.Select(few, index(isa.lanes("int32")), band)
        sizes_of_pixels = [size for size in _PIXEL_BYTES if size < isa.vector_bytes]
        self._forms += [(inner <= size, partial(self._by_pixels, size=size)) for size in sizes_of_pixels]
        self._forms.append((True, self._by_channels))
        self._band = builder.let(band)
        slots, heights = builder.let(self._taps + self._band - 1), (self.data.shape[self.row_axis - 1], self.height)
        rows = slots if self.work.epilogue.is_empty else tirx.max(slots, BAND_ROWS)
        self._rows = builder.scratch("uint8", rows * self._pitch)
        self._ring = Ring(builder, self._down, self._rows, slots=slots, pitch=self._pitch, heights=heights)

    def walk_plane(self, planes: Planes, top: Expr, bottom: Expr) -> None:
        for walk in self.builder.choose(*self._walks):
            walk(planes[0][0], top, bottom)

    def _address(self, plane: Expr, y: Expr) -> Expr:
        """Of the first element that the tile reads from a source row."""
        return self._source.address(self.row_offset(plane, y) + self._low * self.inner)

    def _part(self, y: Expr) -> AbstractContextManager[Pointer]:
        return self.work.epilogue.part(self._buffer, self.row_indices(y), self.left, self.left + self.pixels)

    def _walk_fractions(self, fractions: Fractions, plane: Expr, top: Expr, bottom: Expr) -> None:
        builder, address = self.builder, partial(self._address, plane)
        with builder.loop(ceil_divide(bottom - top, BAND_ROWS)) as number:
            first = builder.let(top + number * BAND_ROWS)
            count = builder.let(tirx.min(bottom - first, BAND_ROWS))
            if self.work.epilogue.is_empty:
                with self._part(first) as row:
                    fractions.resize(first, count, address, row, builder.let(self.width * self.inner))
            else:
                fractions.resize(first, count, address, self._rows, self._pitch)
                with rolled(builder, 0, count) as r, self._part(builder.let(first + r)) as row:
                    lines.copy(row, self._rows + r * self._pitch, self.pixels * self.inner)

    def _walk_ring(self, plane: Expr, top: Expr, bottom: Expr) -> None:
        builder, ring = self.builder, self._ring
        ring.start(top)
        with builder.loop(top, bottom) as y:
            for first, count in ring.missing_bands(y, bottom, self._band):
                band = self._source_band(plane, first, count)
                for form in builder.choose(*self._forms):
                    form(band)
            with self._part(y) as row:
                for ready in builder.choose(*self._blends[self.row_axis - 1].forms(y, partial(ring.place, y))):
                    self._write(row, ready())

    def _source_band(self, plane: Expr, first: Expr, count: Expr) -> Band:
        builder, ring, addresses = self.builder, self._ring, self._addresses
        with rolled(builder, 0, count) as r:
            addresses[r] = self._address(plane, ring.source_row(first + r))
        return Band(count, lambda r: lines.pointer_to(builder, addresses[r], "uint8"), lambda r: ring.slot(first + r))

    def _offset(self, x: Expr, k: Expr) -> Expr:
        return (self.across.source(x, k) - self._low) * self.inner

    def _by_pixels(self, band: Band, size: int) -> None:
        """A vector holds `size` bytes of each of several rows. What spills into the next pixel is overwritten by it."""
        builder, together, blend = self.builder, self.isa.vector_bytes // size, self._blends[self.row_axis]

        def load(rows: Sequence[Pointer], at: Expr) -> Expr:
            return shuffles.joined(*(row.load(at, size) for row in rows))

        with rolled(builder, 0, ceil_divide(band.count, _GROUP_ROWS)) as group:
            # A band that is short repeats its last row.
            numbers = [builder.let(tirx.min(group * _GROUP_ROWS + r, band.count - 1)) for r in range(_GROUP_ROWS)]
            sources, targets = list(map(band.source, numbers)), list(map(band.target, numbers))
            with rolled(builder, 0, self.pixels) as x:
                for ready in builder.choose(*blend.forms(self.left + x, partial(self._offset, x))):
                    vector = ready()
                    for r in range(0, _GROUP_ROWS, together):
                        pixels = builder.let(vector(partial(load, sources[r : r + together])))
                        for row, pixel in zip(targets[r : r + together], shuffles.split(pixels, size), strict=True):
                            row.store(x * self.inner, pixel)

    def _by_channels(self, band: Band) -> None:
        """For pixels of many channels, which fill vectors alone."""
        builder, lanes = self.builder, self.isa.vector_bytes
        with rolled(builder, 0, self.pixels) as x:
            for ready in builder.choose(*self._blends[self.row_axis].forms(self.left + x, partial(self._offset, x))):
                vector = ready()
                with rolled(builder, 0, band.count) as r, builder.loop(ceil_divide(self.inner, lanes)) as step:
                    band.target(r).store(
                        x * self.inner + step * lanes, vector(self._load(band.source(r) + step * lanes))
                    )

    def _load(self, memory: Pointer) -> Load:
        return partial(memory.load, lanes=self.isa.vector_bytes)

    def _write(self, row: Pointer, vector: Callable[[Load], Expr]) -> None:
        """The last vector overlaps the one before it."""
        builder, lanes, ahead = self.builder, self.isa.vector_bytes, self.elements_ahead(1)
        length = builder.let(self.pixels * self.inner)
        for is_long in builder.choose((length >= lanes, True), (True, False)):
            if not is_long:
                lines.store(self.isa, row, index(0), vector(self._load(self._rows)), length)
                continue
            with rolled(builder, 0, ceil_divide(length, lanes)) as step:
                at = builder.let(tirx.min(step * lanes, length - lanes))
                row.store(at, vector(self._load(self._rows + at)))
                if self.config["prefetch"] and not self._buffer:
                    row.prefetch(at + ahead)
