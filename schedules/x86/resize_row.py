"""Resizing one row: the last resized axis, whose pixels each hold `inner` consecutive elements.

The form is chosen when the taps are known, at run time:

- *Windows*: a vector of outputs loads the one, two or four vectors of source that it spans, and
  permutes them once for each tap. This serves planar data and few channels, unless it shrinks a lot.
- *Gather*: planar data that spans more is loaded element by element.
- *Channels*: the channels of a pixel fill a vector, and share its weights.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tvm import tirx

from schedules.builder import Builder, Pointer, ceil_divide
from schedules.machine import Machine
from schedules.x86 import vectors
from schedules.x86.resize_tables import Table
from schedules.x86.vectors import broadcast, item_bytes
from topi.arithmetic import Expr, clamp, constant, convert, equal, index, static

# Scratch rows have this many spare elements, so that whole vectors can be read and written at their end.
PADDING = 256
_NO_WINDOWS = 0
_FEW_CHANNELS = 4
_MANY_TAPS = 64

# Given `pixel(row, k)`, `weight(k)` and the number of lanes, returns a vector of outputs.
Blend = Callable[[Callable[[int, Expr], Expr], Callable[[Expr], Expr], int], Expr]
# Stores a vector at an offset within the row: all of it, or only a count of its lanes.
Write = Callable[[Expr, Expr, Expr], None]


@dataclass(frozen=True)
class RowResizer:
    """Made by `prepare`. Source rows start at pixel `low` and hold `extent` elements."""

    builder: Builder
    machine: Machine
    table: Table
    dtype: str
    pixels: Expr
    inner: Expr
    low: Expr
    extent: Expr
    by_lanes: Expr  # whether the tables below are filled
    window_choices: Sequence[int]
    windows: Expr
    # For each vector of outputs: where its windows start, and whose entries it uses. An entry is, by tap
    # and lane, an index and a weight.
    starts: Pointer
    owners: Pointer
    indices: Pointer
    weights: Pointer | None

    @property
    def lanes(self) -> int:
        return _lanes(self.machine, self.dtype)

    def resize(self, rows: Sequence[Pointer], blend: Blend, write: Write, *, padded: bool, spills: bool) -> None:
        """Nothing past the `rows` is read unless they are `padded`, or written unless the destination `spills`."""
        by_windows = [(equal(self.windows, count), count) for count in self.window_choices]
        planar, few = tirx.all(equal(self.inner, 1), self.by_lanes), self.inner <= _FEW_CHANNELS
        for form in self.builder.choose(*by_windows, (planar, _NO_WINDOWS), (few, "few"), (True, "many")):
            if isinstance(form, int):
                self._by_lanes(rows, blend, write, padded, spills, form)
            else:
                self._by_channels(rows, blend, write, padded, spills, few=form == "few")

    def _by_lanes(
        self, rows: Sequence[Pointer], blend: Blend, write: Write, padded: bool, spills: bool, windows: int
    ) -> None:
        builder, lanes, length = self.builder, self.lanes, self.pixels * self.inner

        def outputs(at: Expr) -> Expr:
            vector = builder.let(at >> (lanes.bit_length() - 1))
            start = builder.let(index(self.starts[vector]))
            entries = builder.let(index(self.owners[vector]) * (self.table.count * lanes))

            def window(row: Pointer, number: int) -> Expr:
                readable = None if padded else self.extent - number * lanes
                loaded = convert(row.load(start + number * lanes, lanes, readable), self.dtype)
                return builder.let(vectors.to_words(loaded))

            loaded = [[window(row, number) for number in range(windows)] for row in rows]

            def pixel(row: int, k: Expr) -> Expr:
                indices = self.indices + (entries + k * lanes)
                if windows == _NO_WINDOWS:
                    return convert(vectors.gather(rows[row], indices, lanes), self.dtype)
                return vectors.from_words(vectors.permute(loaded[row], builder.let(indices.load(0, lanes))), self.dtype)

            def weight(k: Expr) -> Expr:
                return self.weights.load(entries + k * lanes, lanes) if self.weights else None

            return blend(pixel, weight, lanes)

        for at, count in builder.strips(length, lanes, spills=spills):
            write(at, outputs(at), count)

    def _by_channels(
        self, rows: Sequence[Pointer], blend: Blend, write: Write, padded: bool, spills: bool, *, few: bool
    ) -> None:
        builder, table = self.builder, self.table
        lanes = _FEW_CHANNELS if few else self.machine.vector_bytes // item_bytes(self.dtype)

        def outputs(x: Expr, channel: Expr, count: Expr) -> Expr:
            def pixel(row: int, k: Expr) -> Expr:
                at = (table.source(x, k) - self.low) * self.inner + channel
                return convert(rows[row].load(at, lanes, None if padded else count), self.dtype)

            return blend(pixel, lambda k: broadcast(table.weight(x, k), lanes) if table.weights else None, lanes)

        with builder.loop(self.pixels) as x:
            for channel, count in [(index(0), self.inner)] if few else builder.strips(self.inner, lanes):
                # What spills into the next pixel is overwritten by it.
                write(x * self.inner + channel, outputs(x, channel, count), None if spills else count)


def _lanes(machine: Machine, dtype: str) -> int:
    return machine.vector_bytes // max(item_bytes(dtype), 4)


def prepare(
    builder: Builder, machine: Machine, table: Table, dtype: str, *, pixels: Expr, inner: Expr, permutes: bool
) -> RowResizer:
    """Find which source pixels the `pixels` outputs of `table` read, and lay the taps out for the best form."""
    lanes = _lanes(machine, dtype)
    least, greatest = builder.cell(constant(2**31 - 1, "int32")), builder.cell(constant(0, "int32"))
    with builder.loop(pixels * table.count) as entry:
        least.set(tirx.min(least.get(), table.sources[entry]))
        greatest.set(tirx.max(greatest.get(), table.sources[entry]))
    low = builder.let(index(least.get()))
    extent = builder.let((index(greatest.get()) - low + 1) * inner)

    choices = [1, 2, 4] if permutes and vectors.can_permute(machine, dtype) else []
    # Under a very wide filter, tables for lanes that no output fills would dwarf the data.
    compact = tirx.any(table.count <= _MANY_TAPS, pixels * inner >= lanes)
    by_lanes = builder.let(tirx.all(inner < (lanes // 2 + 1 if choices else 2), compact))
    choices = choices if static(by_lanes) != 0 else []
    count = builder.let(tirx.Select(by_lanes, ceil_divide(pixels * inner, lanes), index(0)))
    starts, owners = builder.scratch("int32", count), builder.scratch("int32", count)
    indices = builder.scratch("int32", count * table.count * lanes)
    weights = builder.scratch(dtype, count * table.count * lanes) if table.weights else None
    windows = builder.cell(index(_NO_WINDOWS))
    for _ in builder.choose((by_lanes, None)):
        with builder.loop(count * lanes) as element:
            # Lanes past the row's end repeat its last element.
            within = convert(tirx.min(element, pixels * inner - 1), "uint32")
            x = builder.let(index(tirx.truncdiv(within, convert(inner, "uint32"))))
            entries = builder.let(tirx.truncdiv(element, index(lanes)) * table.count * lanes + (element & (lanes - 1)))
            for k in builder.each(table.count):
                indices[entries + k * lanes] = (table.source(x, k) - low - x) * inner + index(within)
                if weights:
                    weights[entries + k * lanes] = table.weight(x, k)
        windows.set(_fit_windows(builder, starts, indices, count, table.count, lanes, extent, choices))
        _share_entries(builder, owners, [indices, weights] if weights else [indices], count, table.count, lanes)
    return RowResizer(
        builder,
        machine,
        table,
        dtype,
        pixels,
        inner,
        low,
        extent,
        by_lanes,
        choices,
        windows.get(),
        starts,
        owners,
        indices,
        weights,
    )


def _fit_windows(
    builder: Builder,
    starts: Pointer,
    indices: Pointer,
    count: Expr,
    taps: Expr,
    lanes: int,
    extent: Expr,
    choices: Sequence[int],
) -> Expr:
    """The fewest windows that serve every vector. Sets their starts, and makes the indices count from there."""
    widest = builder.cell(constant(0, "int32"))
    with builder.loop(count) as vector:
        own = indices + vector * taps * lanes
        least, greatest = builder.cell(own.load(0, lanes)), builder.cell(own.load(0, lanes))
        for k in builder.each(taps):
            least.set(tirx.min(least.get(), own.load(k * lanes, lanes)))
            greatest.set(tirx.max(greatest.get(), own.load(k * lanes, lanes)))
        starts[vector] = vectors.extreme(least.get(), "min")
        widest.set(tirx.max(widest.get(), vectors.extreme(greatest.get(), "max") - starts[vector] + 1))
    windows = index(_NO_WINDOWS)
    for choice in reversed(choices):
        windows = tirx.Select(widest.get() <= choice * lanes, index(choice), windows)
    windows = builder.let(windows)
    # Windows are moved back from the row's end, so that only a row shorter than they are needs masks.
    last_start = builder.let(tirx.Select(equal(windows, _NO_WINDOWS), index(0), tirx.max(extent - windows * lanes, 0)))
    with builder.loop(count) as vector:
        starts[vector] = clamp(index(starts[vector]), 0, last_start)
        own = indices + vector * taps * lanes
        for k in builder.each(taps):
            own.store(k * lanes, own.load(k * lanes, lanes) - broadcast(starts[vector], lanes))
    return windows


def _share_entries(
    builder: Builder, owners: Pointer, tables: Sequence[Pointer], count: Expr, taps: Expr, lanes: int
) -> None:
    """At ratios such as 2 and 4 the entries repeat, and sharing them keeps the tables in the nearest cache.

    They repeat with each vector or, for three channels, with every third: looking three back finds both.
    """
    with builder.loop(count) as vector:
        earlier, differs = builder.let(tirx.max(vector - 3, 0)), builder.cell(broadcast(constant(0, "int32"), lanes))
        for k in builder.each(taps):
            for table in tables:
                own, other = (table.load((number * taps + k) * lanes, lanes) for number in (vector, earlier))
                differs.set(tirx.Select(equal(own, other), differs.get(), broadcast(constant(1, "int32"), lanes)))
        owners[vector] = vector
        with builder.when(equal(vectors.extreme(differs.get(), "max"), 0)):
            owners[vector] = owners[earlier]
