"""Each source row that is needed is resized once, and waits in a ring for the outputs that blend it."""

from collections.abc import Iterator, Sequence
from functools import partial

from tvm import tirx

from relay_ops.schedules.cpu import lines, shuffles
from relay_ops.schedules.cpu.resize.bands import BandWalk
from relay_ops.schedules.cpu.resize.tables import Groups, Table
from relay_ops.schedules.cpu.resize.walk import Planes
from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.topi.arithmetic import Expr, broadcast, ceil_divide, index
from relay_ops.topi.image.resize import sum_of_terms
from relay_ops.topi.image.resize_spec import Method


class Ring:
    """Lists the source rows in the order in which outputs first need them. Entries take the slots in turn.

    An output's taps are consecutive rows, so it needs only the last few entries that were listed by then.
    """

    def __init__(
        self, builder: Builder, table: Table, memory: Pointer, *, slots: Expr, pitch: Expr, heights: tuple[Expr, Expr]
    ) -> None:
        self._builder, self._memory, self._slots, self._taps = builder, memory, slots, table.count
        source_height, height = heights
        entries = builder.let(height * self._taps + slots)
        tables = builder.scratch("int64", 2 * entries + height * (self._taps + 1))
        # For each entry its source row and its place in memory. For each output, the number of entries that are
        # listed by then, followed by the places of its taps.
        self._rows, self._places, self._outputs = tables, tables + entries, tables + 2 * entries
        self._filled = builder.cell(index(0))

        listed, last, place = builder.cell(index(0)), builder.cell(index(-1)), builder.cell(index(0))
        with builder.loop(height) as y:
            flipped = table.source(y, 0) < table.source(tirx.max(y - 1, 0), 0)
            last.set(tirx.Select(flipped, index(-1), last.get()))
            with builder.loop(self._taps) as k:
                source = builder.let(table.source(y, k))
                with builder.when(source > last.get()):
                    self._rows[listed.get()], self._places[listed.get()] = source, place.get() * pitch
                    listed.set(listed.get() + 1)
                    last.set(source)
                    place.set(tirx.Select(place.get() + 1 < slots, place.get() + 1, index(0)))
                self._outputs[y * (self._taps + 1) + 1 + k] = self._places[listed.get() - 1 - (last.get() - source)]
            self._outputs[y * (self._taps + 1)] = listed.get()
        # What is asked for ahead of the last rows lies in the next plane.
        with builder.loop(slots) as entry:
            self._rows[listed.get() + entry] = self._rows[entry] + source_height

    def _listed(self, y: Expr) -> Expr:
        return self._builder.let(self._outputs[y * (self._taps + 1)])

    def start(self, top: Expr) -> None:
        """Empty the ring, for a plane's outputs from `top` on."""
        self._filled.set(tirx.max(self._listed(top) - self._taps, 0))

    def missing(self, y: Expr, bottom: Expr) -> Iterator[tuple[Expr, Expr]]:
        """For a Python `for`: if output `y` lacks a row, the first of the entries to fill now, and their count."""
        builder, listed, first = self._builder, self._listed(y), self._filled.get()
        with builder.when(listed > first):
            stop = builder.let(tirx.min(tirx.max(listed - self._taps, 0) + self._slots, self._listed(bottom - 1)))
            self._filled.set(stop)
            yield first, builder.let(stop - first)

    def missing_bands(self, y: Expr, bottom: Expr, rows: Expr) -> Iterator[tuple[Expr, Expr]]:
        """The same, as one loop over bands of just so many `rows` but for the last."""
        builder = self._builder
        with builder.loop(ceil_divide(tirx.max(self._listed(y) - self._filled.get(), 0), rows)):
            first = self._filled.get()
            self._filled.set(tirx.min(first + rows, self._listed(bottom - 1)))
            yield first, builder.let(self._filled.get() - first)

    def source_row(self, entry: Expr) -> Expr:
        """Entries past the last, up to a ring's worth, count on into the next plane."""
        return self._rows[entry]

    def slot(self, entry: Expr) -> Pointer:
        return self._memory + self._places[entry]

    def place(self, y: Expr, k: Expr) -> Expr:
        """In memory, of the row that tap `k` of output `y` reads."""
        return self._outputs[y * (self._taps + 1) + 1 + k]

    def taps(self, y: Expr) -> list[Pointer]:
        return [self._memory + self.place(y, k) for k in range(int(self._taps))]


class HorizontalFirst(BandWalk):
    def _shortening(self) -> Expr:
        """Of bands, whose tiles grow to match.

        Memory is idle during the horizontal pass but for what was asked for ahead, which covers only a short band.
        """
        return index(self.beyond_caches) + 1

    def longest_tile(self) -> Expr:
        return tirx.truncdiv(self.config["tile"] * self._shortening(), self.parts * self.inner)

    def prepare_thread(self) -> None:
        super().prepare_thread()
        builder, pitch = self.builder, self.builder.let(self.pitch * self.parts)
        assert self.vertical
        self.source_dtype = self.dtype if self.blends_planes else self.data.pointer.dtype
        band = tirx.truncdiv(index(self.config["band"]), self._shortening())
        self.slots = builder.let(self.vertical.count + tirx.Select(self.few_channels, band - 1, index(0)))
        memory = lines.cleared_scratch(builder, self.dtype, pitch * self.slots)
        heights = self.data.shape[self.row_axis - 1], self.height
        self.ring = Ring(builder, self.vertical, memory, slots=self.slots, pitch=pitch, heights=heights)
        # Pairs save loads, which only cubic floats wait for. Fused operators would be compiled twice.
        convention, is_plain = self.spec.convention, self.work.epilogue.is_empty and not self.spec.is_exact
        pairs = is_plain and convention.method is Method.CUBIC and convention.extrapolation is None
        self.groups = Groups(builder, self.vertical, self.height, pairs=pairs)

    def prepare_tile(self) -> None:
        super().prepare_tile()
        if self.blends_planes:
            self.staged = lines.cleared_scratch(self.builder, self.dtype, self.slots * self.staged_pitch)
        if self.parts > 1:
            self.weights = self.row.spread(self.row.length + self.step, self.dtype, self.across.weight)

    def walk_plane(self, planes: Planes, top: Expr, bottom: Expr) -> None:
        builder, ring, table = self.builder, self.ring, self.vertical
        assert table
        ring.start(top)
        for y, rows in self.groups.between(top, bottom):
            for first, count in ring.missing(y, bottom):
                self._fill(planes, first, count)
            taps = ring.taps(y)
            for together in builder.choose((rows > 1, 2), (True, 1)):
                weights = [table.held_weights(builder, y + r) for r in range(together)]
                self.write_rows(y, together, partial(self._one_sums if self.parts > 1 else self._sums, taps, weights))

    def _fill(self, planes: Planes, first: Expr, count: Expr) -> None:
        ring = self.ring
        band = self.source_band(planes, count, lambda r: ring.source_row(first + r), lambda r: ring.slot(first + r))
        self.row.resize(band)

    def _sums(self, rows: Sequence[Pointer], weights: Sequence[Sequence[Expr]], at: Expr) -> list[Expr]:
        loaded = [self.builder.let(row.load(at, self.step)) for row in rows]
        return [self.blend(loaded, own) for own in weights]

    def _one_sums(self, rows: Sequence[Pointer], weights: Sequence[Sequence[Expr]], at: Expr) -> list[Expr]:
        """A vector at a time, as the terms of a whole step would not fit in registers."""
        lanes = min(self.isa.lanes(self.dtype), self.step)

        def vector(at: Expr, own: Sequence[Expr]) -> Expr:
            down = [broadcast(weight, lanes) for weight in own]
            across = [self.builder.let(self.weights(index(k)).load(at, lanes)) for k in range(self.parts)]
            total = sum_of_terms(self.spec, lambda k: rows[k[0]].load(at + k[1] * self.pitch, lanes), [down, across])
            return self.builder.let(total)

        return [shuffles.joined(*(vector(at + first, own) for first in range(0, self.step, lanes))) for own in weights]
