"""Source rows are blended, then resized. It suits wide filters, and rows that have no vertical axis."""

from functools import partial

from tvm import tirx

from relay_ops.schedules.cpu import lines
from relay_ops.schedules.cpu.resize.bands import BandWalk
from relay_ops.schedules.cpu.resize.row import Band, word_lanes
from relay_ops.schedules.cpu.resize.tables import Table
from relay_ops.schedules.cpu.resize.walk import LONGEST_SOURCE, Planes, times
from relay_ops.schedules.cpu.vectors import rolled, total
from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.schedules.template import Config, Work
from relay_ops.topi.arithmetic import Expr, broadcast, ceil_divide, constant, convert, equal, index, product, static
from relay_ops.topi.image import resize_taps
from relay_ops.topi.image.resize import weighted
from relay_ops.topi.image.resize_spec import Method, Resize

# Neighbouring tiles both blend the columns that a wide filter shares between them.
_LEAST_WIDE_PIXELS = 64
_SOURCE_TILES = 2  # A tile reads this many times the knob's elements, as longer runs come from memory faster.


class VerticalFirst(BandWalk):
    def __init__(self, builder: Builder, work: Work, spec: Resize, config: Config) -> None:
        super().__init__(builder, work, spec, config)
        self.is_wide = resize_taps.is_wide(spec.convention, spec.axes[-1])
        self.lanes = word_lanes(self.isa, self.dtype)
        self.rows = builder.let(tirx.Select(self.few_channels, index(config["band"]), index(1)))
        vertical = [axis for axis in spec.axes if axis.index == self.row_axis - 1]
        self.source_dtype = self.dtype if vertical or self.blends_planes else self.data.pointer.dtype
        # Under a wide triangle each source row counts for two outputs, and widening bytes costs as much as a tap.
        self.shares_rows = (
            (self.data.dtype, self.dtype, spec.convention.method) == ("uint8", "float32", Method.LINEAR)
            and any(resize_taps.is_wide(spec.convention, axis) for axis in vertical)
            and not self.blends_planes
        )

    def longest_tile(self) -> Expr:
        source_width = tirx.max(self.data.shape[self.row_axis], self.width)
        pixels = tirx.truncdiv(_SOURCE_TILES * self.config["tile"] * self.width, source_width * self.inner)
        return tirx.max(pixels, _LEAST_WIDE_PIXELS) if self.is_wide else pixels

    def prepare_thread(self) -> None:
        super().prepare_thread()
        if self.vertical:
            planes = product(table.count for table in self.tables.values() if table is not self.vertical)
            self.terms = self.builder.scratch("int64", self.vertical.count * planes * 2)
            if self.shares_rows:
                self.term_weights = self.builder.scratch(self.dtype, self.vertical.count * 4)

    def prepare_tile(self) -> None:
        super().prepare_tile()
        builder = self.builder
        self.band = self.rows
        if self.is_wide and self.config["form"] == "permute" and static(self.few_channels) != 0:
            # Under an extreme filter a square's worth of rows would dwarf the data.
            transposes = self.row.prepare_transposing(tirx.all(self.few_channels, self.row.extent <= LONGEST_SOURCE))
            self.band = tirx.Select(transposes, index(self.lanes), self.band)
        self.band = builder.let(tirx.Select(self.row.extent <= LONGEST_SOURCE, self.band, index(1)))
        self.resized = lines.cleared_scratch(builder, self.dtype, self.band * self.pitch)
        if self.vertical or self.blends_planes:
            self.staged = lines.cleared_scratch(builder, self.dtype, self.band * self.staged_pitch)
        if self.shares_rows:
            self.carried = builder.scratch(self.dtype, self.staged_pitch)

    def walk_plane(self, planes: Planes, top: Expr, bottom: Expr) -> None:
        builder = self.builder

        def target(r: Expr) -> Pointer:
            return self.resized + r * self.pitch

        if self.shares_rows:
            lines.clear(self.carried, self.staged_pitch)
            self.carried_taps = builder.cell(index(0))
        blend = self._blend_sharing if self.shares_rows else self._blend_source
        with builder.loop(ceil_divide(bottom - top, self.band)) as number:
            first = builder.let(top + number * self.band)
            count = builder.let(tirx.min(self.band, bottom - first))
            if self.vertical:
                with rolled(builder, 0, count) as r:
                    blend(planes, self.vertical, builder.let(first + r), self.staged + r * self.staged_pitch)
                self.row.resize(Band(count, lambda r: self.staged + r * self.staged_pitch, target))
            else:
                self.row.resize(self.source_band(planes, count, lambda r: first + r, target))
            with rolled(builder, 0, count) as r:
                row = target(r)
                self.write_rows(builder.let(first + r), 1, lambda at: [row.load(at, self.step)])

    def _rows_ahead(self, table: Table, y: Expr) -> Expr:
        """In elements, from the source of output `y` to that of the next."""
        rows = table.source(tirx.min(y + 1, self.height - 1), 0) - table.source(y, 0)
        return self.builder.let(self.row_offset(index(0), rows))

    def _blend_source(self, planes: Planes, table: Table, y: Expr, destination: Pointer) -> None:
        builder, lanes, ahead = self.builder, self.blend_step, self._rows_ahead(table, y)
        for k in builder.each(table.count):
            for number, (plane, _) in enumerate(planes):
                self.terms[k * len(planes) + number] = self.row_address(plane, table.source(y, k))

        def term(at: Expr, k: Expr) -> Expr:
            rows = [self.source_at(self.terms[k * len(planes) + number]) for number in range(len(planes))]
            self.ask_for(rows, at + ahead, lanes)
            weights = [times(weight, table.weight(y, k)) for _, weight in planes]
            return self.blend([row.load(at, lanes) for row in rows], weights)

        zero = constant(0, self.dtype, lanes)
        for at, _ in builder.strips(self.row.extent, lanes, spills=True):
            destination.store(at, total(builder, table.count, partial(term, at), zero))

    def _blend_sharing(self, planes: Planes, table: Table, y: Expr, destination: Pointer) -> None:
        """Finish the sums of output `y`, and carry over those that the same rows begin for the next."""
        builder, lanes, ahead = self.builder, self.blend_step, self._rows_ahead(table, y)
        count = self._merge_taps(planes[0][0], table, y)
        with rolled(builder, 0, ceil_divide(self.row.extent, lanes)) as step:
            at = builder.let(step * lanes)
            sums = builder.cell(self.carried.load(at, lanes)), builder.cell(constant(0, self.dtype, lanes))
            with rolled(builder, 0, count) as term:
                row = self.source_at(self.terms[term])
                self.ask_for([row], at + ahead, lanes)
                pixels = builder.let(convert(row.load(at, lanes), self.dtype))
                for number, own in enumerate(sums):
                    weight = broadcast(self.term_weights[2 * term + number], lanes)
                    own.set(own.get() + weighted(self.spec, pixels, weight))
            destination.store(at, sums[0].get())
            self.carried.store(at, sums[1].get())

    def _merge_taps(self, plane: Expr, table: Table, y: Expr) -> Expr:
        """List the taps that output `y` has left, each with its row and with the next output's weight for that row.

        That weight is zero unless the row is the next output's next tap. So each sum keeps its order, and a term of
        zero leaves it as it is.
        """
        builder, zero = self.builder, constant(0, self.dtype)
        following, first = builder.let(tirx.min(y + 1, self.height - 1)), self.carried_taps.get()
        listed = builder.cell(index(0))
        self.carried_taps.set(index(0))
        with rolled(builder, first, table.count) as k:
            row, weight = builder.let(table.source(y, k)), builder.let(table.weight(y, k))
            taken = self.carried_taps.get()
            shares = builder.let(equal(table.source(following, taken), row))
            with builder.when(tirx.any(tirx.Not(equal(weight, 0)), tirx.all(shares, equal(taken, 0)))):
                term = listed.get()
                self.terms[term] = self.row_address(plane, row)
                self.term_weights[2 * term] = weight
                self.term_weights[2 * term + 1] = tirx.Select(shares, table.weight(following, taken), zero)
                self.carried_taps.set(taken + index(shares))
                listed.set(term + 1)
        return listed.get()
