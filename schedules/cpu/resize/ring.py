"""A ring of resized rows, in which each waits for the outputs that blend it."""

from __future__ import annotations

from collections.abc import Iterator

from tvm import tirx

from relay_ops.schedules.cpu.resize.tables import Table
from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.topi.arithmetic import Expr, index


class Ring:
    """Lists the source rows in the order in which outputs first need them. Entries take the slots in turn.

    An output's taps are consecutive rows, so it needs only the last few entries that were listed by then.
    """

    def __init__(
        self, builder: Builder, table: Table, memory: Pointer, *, slots: Expr, pitch: Expr, heights: tuple[Expr, Expr]
    ) -> None:
        self._builder, self._memory, self._slots, self._taps = builder, memory, slots, int(table.count)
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

    def source_row(self, entry: Expr) -> Expr:
        """Entries past the last, up to a ring's worth, count on into the next plane."""
        return self._rows[entry]

    def slot(self, entry: Expr) -> Pointer:
        return self._memory + self._places[entry]

    def taps(self, y: Expr) -> list[Pointer]:
        return [self._memory + self._outputs[y * (self._taps + 1) + 1 + k] for k in range(self._taps)]
