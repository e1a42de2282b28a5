"""Resize, row by row, with a few rows in cache in place of a whole intermediate image.

A *row* is the last resized axis with all the axes after it, cut into tiles. The axis before it is
*vertical*, and the axes before that make *planes*. The passes run in one of three orders:

- *Horizontal first*: resized source rows wait in a ring for the outputs that blend them. The horizontal
  pass costs the more, and runs once for each source row, so this suits an image that grows.
- *Vertical first*: source rows are blended, then resized. It suits wide filters, and an image that shrinks.
- *Direct*: each output is blended straight from the source. It does more arithmetic and moves less
  memory, which suits few taps over many channels.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce

from tvm import tirx

from schedules.builder import GRAIN, Builder, Pointer, ceil_divide, storage_dtype, unravel
from schedules.machine import AVX512
from schedules.template import Config, Knobs, Template, Work
from schedules.x86 import resize_row
from schedules.x86.resize_row import PADDING, Write
from schedules.x86.resize_tables import Table, fill_table
from schedules.x86.vectors import broadcast, item_bytes, total
from topi import resize_taps
from topi.arithmetic import Expr, cast, constant, convert, equal, index, lanes_of, product, static
from topi.resize import copied_whole, extrapolate, sum_of_terms, to_output, weighted
from topi.resize_spec import Method, Resize, Summation

# The source planes that one output plane blends: the offset of each, and its weight if there are several.
Planes = Sequence[tuple[Expr, Expr | None]]

_MAX_PLANES = 16
_HORIZONTAL_FIRST, _VERTICAL_FIRST, _DIRECT = "horizontal_first", "vertical_first", "direct"


def _fits(spec: Resize) -> bool:
    """Whether rows can follow the convention's arithmetic."""
    if not spec.axes:
        return False
    across_planes = [axis for axis in spec.axes if axis.index < spec.axes[-1].index - 1]
    if not across_planes or spec.convention.method is Method.NEAREST:
        return True
    taps = 4 if spec.convention.method is Method.CUBIC else 2
    wide = any(resize_taps.is_wide(spec.convention, axis) for axis in across_planes)
    return not spec.is_exact and not wide and taps ** len(across_planes) <= _MAX_PLANES


def _likely_forms(work: Work) -> list[tuple[Expr, Resize]]:
    """ONNX may scale every axis, but the batch and the channels nearly always turn out to be copied."""
    spec: Resize = work.parameters["spec"]
    forms = []
    if len(spec.axes) > 2 and spec.axes[0].index == 0:
        for channels in (1, len(work.output.shape) - 1):
            dropped = [axis for axis in spec.axes if axis.index in (0, channels)]
            if all(axis.copied is not False for axis in dropped):
                kept = tuple(axis for axis in spec.axes if axis.index not in (0, channels))
                forms.append((tirx.all(*(axis.copied for axis in dropped)), replace(spec, axes=kept)))
    return [form for form in forms or [(True, spec)] if _fits(form[1])]


def _orders(work: Work, spec: Resize) -> list[str]:
    """The orders that can follow the convention's arithmetic."""
    convention, row_axis = spec.convention, spec.axes[-1].index
    vertical = [axis for axis in spec.axes if axis.index == row_axis - 1]
    if not vertical or resize_taps.is_wide(convention, vertical[0]):
        return [_VERTICAL_FIRST]
    nearest = convention.method is Method.NEAREST
    summation = convention.summation if spec.is_exact and not nearest else Summation.FIXED_POINT
    any_order = summation is Summation.FIXED_POINT
    orders = [_HORIZONTAL_FIRST] if any_order or summation is Summation.LAST_AXIS_FIRST else []
    orders += [_VERTICAL_FIRST] if any_order or not orders else []
    few_taps = nearest or (convention.method is Method.LINEAR and len(spec.axes) == 2)
    if few_taps and _reads_in_place(work) and not resize_taps.is_wide(convention, spec.axes[-1]):
        orders.append(_DIRECT)
    return orders


def _reads_in_place(work: Work) -> bool:
    """Narrow elements have no masked loads before AVX-512, so there they are first copied to padded scratch."""
    return item_bytes(work.inputs[0].dtype) >= 4 or work.machine.name == AVX512.name


def _knobs(work: Work) -> Knobs | None:
    forms = _likely_forms(work)
    if not forms:
        return None
    orders, widest = _orders(work, forms[0][1]), work.machine.vector_bytes
    return {
        "order": ("by_size", *orders) if len(orders) > 1 else ("by_size",),
        "form": ("permute", "gather"),  # of the horizontal pass, for few channels
        "tile": (8192, 512, 2048, 32768),  # output elements of a row
        "vector_bytes": (widest, 32) if widest > 32 else (widest,),
        "unroll": (2, 1, 4),  # vectors in each step of the vertical pass
        "prefetch": (0, 1024),  # bytes ahead of the output being written
        "grain": (GRAIN, 8 * GRAIN),  # the least work for a thread, in bytes moved
    }


def _emit(builder: Builder, work: Work, config: Config) -> None:
    copied = copied_whole(work.parameters["spec"], work.inputs[0].dtype)
    forms = [
        (when if copied is False else tirx.all(tirx.Not(copied), when), spec) for when, spec in _likely_forms(work)
    ]
    for spec in builder.choose(*forms, (True, None)):
        if spec is None:
            work.plain()
        else:
            _Rows(builder, work, spec, config).emit()


class _Rows:
    def __init__(self, builder: Builder, work: Work, spec: Resize, config: Config) -> None:
        self.builder, self.work, self.spec, self.config = builder, work, spec, config
        self.data, self.output = work.inputs[0], work.output
        self.nearest = spec.convention.method is Method.NEAREST
        # Of the rows in scratch. Nearest moves bits, whatever they mean.
        self.dtype = storage_dtype(self.data.dtype) if self.nearest else spec.working_dtype(self.data.dtype)
        self.machine = replace(work.machine, vector_bytes=config["vector_bytes"])
        self.lanes = config["unroll"] * self.machine.vector_bytes // item_bytes(self.dtype)
        self.row_axis = spec.axes[-1].index
        self.vertical = next((axis for axis in spec.axes if axis.index == self.row_axis - 1), None)
        self.plane_shape = self.output.shape[: max(self.row_axis - 1, 0)]

    def emit(self) -> None:
        builder, output, axis = self.builder, self.output, self.row_axis
        self.inner = builder.let(output.stride(axis))
        width, height = output.shape[axis], output.shape[axis - 1] if axis else index(1)
        longest = tirx.max(tirx.truncdiv(index(self.config["tile"]), tirx.max(self.inner, 1)), 4)
        tile = builder.let(ceil_divide(width, ceil_divide(width, longest)))
        rows = builder.let(product(output.shape[:axis]))
        cost = output.size * item_bytes(self.dtype) + self.data.size * item_bytes(self.dtype)
        with builder.parallel(ceil_divide(width, tile) * rows, cost=cost, grain=self.config["grain"]) as (start, stop):
            self.tables = {
                a.index: fill_table(
                    builder, self.spec, a, self.data.shape[a.index], index(0), output.shape[a.index], self.dtype
                )
                for a in self.spec.axes[:-1]
            }
            with builder.runs(start, stop, rows) as (number, first_row, last_row):
                self.left = builder.let(number * tile)
                self.pixels = (
                    width if static(ceil_divide(width, tile)) == 1 else builder.let(tirx.min(tile, width - self.left))
                )
                self._prepare_tile()
                for order in builder.choose(*self._order_cases()):
                    self._walk_rows(first_row, last_row, height, order)

    def _order_cases(self) -> list[tuple[Expr, str]]:
        """The order to use, as conditions that may have to wait for the sizes."""
        orders = _orders(self.work, self.spec)
        if self.config["order"] in orders:
            return [(True, self.config["order"])]
        if len(orders) == 1 or self.vertical is None:
            return [(True, orders[0])]
        grows = self.output.shape[self.vertical.index] > self.data.shape[self.vertical.index]
        many_channels = self.inner * item_bytes(self.dtype) >= self.machine.vector_bytes
        suits = {
            _DIRECT: True if self.nearest and item_bytes(self.dtype) >= 4 else tirx.any(many_channels, tirx.Not(grows)),
            _HORIZONTAL_FIRST: True if self.nearest or _VERTICAL_FIRST not in orders else grows,
            _VERTICAL_FIRST: True,
        }
        cases = [(condition, order) for order, condition in suits.items() if order in orders]
        # Where the direct order takes every image that shrinks, the next one takes all the rest.
        return [cases[0], (True, cases[1][1])]

    def _prepare_tile(self) -> None:
        builder, axis = self.builder, self.spec.axes[-1]
        table = fill_table(builder, self.spec, axis, self.data.shape[axis.index], self.left, self.pixels, self.dtype)
        self.row = resize_row.prepare(
            builder,
            self.machine,
            table,
            self.dtype,
            pixels=self.pixels,
            inner=self.inner,
            permutes=self.config["form"] == "permute",
        )
        self.staged = [
            builder.scratch(self.dtype, self.row.extent + PADDING) for _ in range(1 if self.spec.is_separable else 2)
        ]

    def _walk_rows(self, first_row: Expr, last_row: Expr, height: Expr, order: str) -> None:
        builder, table = self.builder, self.tables.get(self.row_axis - 1)
        ring = (
            _Ring(builder, table, self.dtype, self.pixels * self.inner)
            if table and order == _HORIZONTAL_FIRST
            else None
        )
        with builder.runs(first_row, last_row, height) as (plane, top, bottom):
            outer = [builder.let(i) for i in unravel(plane, self.plane_shape)]
            planes = self._source_planes(outer)
            if ring:
                ring.clear()
            with builder.loop(top, bottom) as y:
                at = [*outer, y] if self.row_axis else []
                destination = self.output.pointer + self.output.offset([*at, self.left])
                write = partial(self._write, destination)
                if table is None:
                    self._resize_source_row(planes, y, write, spills=False)
                elif ring:
                    rows = ring.rows(
                        y, lambda source, slot: self._resize_source_row(planes, source, slot.store, spills=True)
                    )
                    for offset, count in builder.strips(self.pixels * self.inner, self.lanes):
                        write(offset, self._blend_rows(rows, offset, None), count)
                elif order == _DIRECT or not self.spec.is_separable:
                    self._blend_at_once(planes, table, y, write, in_place=order == _DIRECT)
                else:
                    self._vertical_first(planes, table, y, write)
                self._finish_row(destination, at)

    def _source_planes(self, outer: Sequence[Expr]) -> Planes:
        planes: Planes = [(self.row.low * self.inner, None)]
        for axis, at in enumerate(outer):
            table, stride = self.tables.get(axis), self.data.stride(axis)
            taps = (
                [(table.source(at, k), table.weight(at, k)) for k in range(int(table.count))] if table else [(at, None)]
            )
            planes = [
                (offset + source * stride, _times(weight, factor))
                for offset, weight in planes
                for source, factor in taps
            ]
        return [(self.builder.let(offset), _optional(self.builder.let, weight)) for offset, weight in planes]

    def _source_row(self, offset: Expr, y: Expr) -> Pointer:
        return self.data.pointer + (offset + y * self.data.stride(self.row_axis - 1))

    def _blend_rows(self, rows: Sequence[tuple[Pointer, Expr | None]], at: Expr, count: Expr) -> Expr:
        terms = []
        for row, weight in rows:
            pixels = convert(row.load(at, self.lanes, count), self.dtype)
            terms.append(pixels if weight is None else weighted(self.spec, pixels, broadcast(weight, self.lanes)))
        return reduce(operator.add, terms)

    def _stage(self, destination: Pointer, planes: Planes, y: Expr) -> None:
        """Blend source row `y` of the planes into scratch."""
        rows = [(self._source_row(offset, y), weight) for offset, weight in planes]
        for at, count in self.builder.strips(self.row.extent, self.lanes):
            destination.store(at, self._blend_rows(rows, at, count))

    def _across(self, pixel: Callable[[int, Expr], Expr], weight: Callable[[Expr], Expr], lanes: int) -> Expr:
        """The horizontal pass over one row."""
        if self.nearest:
            return pixel(0, index(0))
        zero = broadcast(constant(0, self.dtype), lanes)
        return total(self.builder, self.row.table.count, lambda k: weighted(self.spec, pixel(0, k), weight(k)), zero)

    def _resize_source_row(self, planes: Planes, y: Expr, write: Write, *, spills: bool) -> None:
        # A row that is converted is staged too, as each of its pixels is read several times.
        in_place = len(planes) == 1 and self.data.pointer.dtype == self.dtype and _reads_in_place(self.work)
        if not in_place:
            self._stage(self.staged[0], planes, y)
        source = self._source_row(planes[0][0], y) if in_place else self.staged[0]
        self.row.resize([source], self._across, write, padded=not in_place, spills=spills)

    def _vertical_first(self, planes: Planes, table: Table, y: Expr, write: Write) -> None:
        def term(at: Expr, count: Expr, k: Expr) -> Expr:
            source, factor = table.source(y, k), table.weight(y, k)
            rows = [(self._source_row(offset, source), _times(weight, factor)) for offset, weight in planes]
            return self._blend_rows(rows, at, count)

        zero = broadcast(constant(0, self.dtype), self.lanes)
        for at, count in self.builder.strips(self.row.extent, self.lanes):
            self.staged[0].store(at, total(self.builder, table.count, partial(term, at, count), zero))
        self.row.resize(self.staged, self._across, write, padded=True, spills=False)

    def _blend_at_once(self, planes: Planes, table: Table, y: Expr, write: Write, *, in_place: bool) -> None:
        """Nearest, or the four pixels of a bilinear output, summed as the convention says."""
        builder, spec, taps = self.builder, self.spec, range(int(table.count))
        rows = [self._source_row(planes[0][0], table.source(y, k)) for k in taps] if in_place else self.staged
        for k in () if in_place else taps:
            self._stage(rows[k], planes, table.source(y, k))
        down = [_optional(builder.let, table.weight(y, k)) for k in taps]

        def blend(pixel: Callable[[int, Expr], Expr], weight: Callable[[Expr], Expr], lanes: int) -> Expr:
            weights = [[broadcast(w, lanes) for w in down], [builder.let(weight(index(k))) for k in taps]]
            return _bilinear(spec, lambda row, column: pixel(row, index(column)), *weights)

        self.row.resize(rows, self._across if self.nearest else blend, write, padded=not in_place, spills=False)

    def _write(self, destination: Pointer, at: Expr, value: Expr, count: Expr) -> None:
        value = self.builder.let(value)
        if not self.nearest:
            value = to_output(self.spec, value)
        elif self.output.dtype != self.data.dtype:
            value = cast(value, self.output.dtype)
        destination.store(at, value, count)
        size = item_bytes(self.output.dtype)
        for line in range(0, lanes_of(value), 64 // size) if self.config["prefetch"] and count is None else ():
            destination.prefetch(at + line + self.config["prefetch"] // size)

    def _finish_row(self, destination: Pointer, outer: Sequence[Expr]) -> None:
        if self.spec.convention.extrapolation is not None:
            with self.builder.loop(self.pixels) as x, self.builder.loop(self.inner) as channel:
                at = x * self.inner + channel
                kept = convert(destination[at], self.output.dtype)
                destination[at] = extrapolate(self.spec, self.data.shape, [*outer, self.left + x], kept)
        self.work.finish(outer, self.left, self.left + self.pixels)


class _Ring:
    """The last few resized rows. An output's taps are consecutive rows, so they never share a slot."""

    def __init__(self, builder: Builder, table: Table, dtype: str, length: Expr) -> None:
        self._builder, self._table, self._slots = builder, table, int(table.count)
        # The odd number of cache lines keeps the slots in different sets of the cache.
        self._pitch = builder.let((ceil_divide(length, 64) + 1) * 64 + 16)
        self._memory = builder.scratch(dtype, self._pitch * self._slots + PADDING)
        self._held = builder.stack("int64", self._slots)

    def clear(self) -> None:
        for slot in range(self._slots):
            self._held[slot] = -1

    def rows(self, y: Expr, fill: Callable[[Expr, Pointer], None]) -> list[tuple[Pointer, Expr | None]]:
        """The rows that output `y` blends, and their weights. `fill` resizes a source row that is not held yet."""
        builder, table, last = self._builder, self._table, self._slots - 1
        with builder.loop(self._slots) as k:
            source = builder.let(table.source(y, k))
            with builder.when(tirx.Not(equal(self._held[source & last], source))):
                self._held[source & last] = source
                fill(source, self._memory + (source & last) * self._pitch)
        return [
            (self._memory + (table.source(y, k) & last) * self._pitch, _optional(builder.let, table.weight(y, k)))
            for k in range(self._slots)
        ]


def _bilinear(spec: Resize, pixel: Callable[[int, int], Expr], down: Sequence[Expr], across: Sequence[Expr]) -> Expr:
    if not spec.is_separable:
        return sum_of_terms(spec, lambda taps: pixel(*taps), [down, across])

    def dot(values: Sequence[Expr], weights: Sequence[Expr]) -> Expr:
        return weighted(spec, values[0], weights[0]) + weighted(spec, values[1], weights[1])

    if spec.convention.summation is Summation.FIRST_AXIS_FIRST:
        return dot([dot([pixel(row, column) for row in range(2)], down) for column in range(2)], across)
    return dot([dot([pixel(row, column) for column in range(2)], across) for row in range(2)], down)


def _times(a: Expr | None, b: Expr | None) -> Expr | None:
    return b if a is None else a if b is None else a * b


def _optional(function: Callable[[Expr], Expr], value: Expr | None) -> Expr | None:
    return None if value is None else function(value)


RESIZE = Template("resize", _knobs, _emit)
