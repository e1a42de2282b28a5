"""Resize, row by row, with a few rows in cache in place of a whole intermediate image.

A *row* is the last resized axis with all the axes after it, cut into tiles. The axis before it is
*vertical*, and the axes before that make *planes*. The horizontal pass costs more than the vertical
one, so it runs where there are fewer rows: first when the image grows, and last when it shrinks.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

from tvm import tirx

from schedules.builder import Builder, Pointer, ceil_divide, storage_dtype, unravel
from schedules.template import Config, Knobs, Template, Work
from schedules.x86 import resize_row
from schedules.x86.resize_row import PADDING
from schedules.x86.resize_tables import Table, fill_table
from schedules.x86.vectors import broadcast, item_bytes, total
from topi import resize_taps
from topi.arithmetic import Expr, cast, constant, convert, equal, index, product, static
from topi.resize import extrapolate, sum_of_terms, to_output, weighted
from topi.resize_spec import Method, Resize, Summation

# The source planes that one output plane blends: the offset of each, and its weight if there are several.
Planes = Sequence[tuple[Expr, Expr | None]]

_MAX_PLANES = 16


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


def _knobs(work: Work) -> Knobs | None:
    if not _likely_forms(work):
        return None
    return {
        "order": ("by_size", "horizontal_first", "vertical_first"),
        "tile": (8192, 512, 1024, 2048, 4096, 32768),  # output elements of a row
        "windows": (4, 2, 1, 0),  # the most that the horizontal pass may permute
        "unroll": (2, 1, 4),  # vectors in each step of the vertical pass
    }


def _emit(builder: Builder, work: Work, config: Config) -> None:
    for spec in builder.choose(*_likely_forms(work), (True, None)):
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
        self.lanes = config["unroll"] * work.machine.vector_bytes // item_bytes(self.dtype)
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
        with builder.parallel(ceil_divide(width, tile) * rows, cost=cost) as (start, stop):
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
                for horizontal_first in builder.choose((self._horizontal_first(), True), (True, False)):
                    self._walk_rows(first_row, last_row, height, horizontal_first)

    def _horizontal_first(self) -> Expr:
        spec, vertical, order = self.spec, self.vertical, self.config["order"]
        if vertical is None or resize_taps.is_wide(spec.convention, vertical) or not spec.is_separable:
            return False
        if self.nearest:
            return True
        if spec.is_exact and spec.convention.summation is not Summation.FIXED_POINT:
            return spec.convention.summation is not Summation.FIRST_AXIS_FIRST
        if order != "by_size":
            return order == "horizontal_first"
        return self.output.shape[vertical.index] >= self.data.shape[vertical.index]

    def _prepare_tile(self) -> None:
        builder, axis = self.builder, self.spec.axes[-1]
        table = fill_table(builder, self.spec, axis, self.data.shape[axis.index], self.left, self.pixels, self.dtype)
        self.row = resize_row.prepare(
            builder,
            self.work.machine,
            table,
            self.dtype,
            pixels=self.pixels,
            inner=self.inner,
            most_windows=self.config["windows"],
        )
        self.staged = [
            builder.scratch(self.dtype, self.row.extent + PADDING) for _ in range(1 if self.spec.is_separable else 2)
        ]

    def _walk_rows(self, first_row: Expr, last_row: Expr, height: Expr, horizontal_first: bool) -> None:
        builder, table = self.builder, self.tables.get(self.row_axis - 1)
        # Resized rows wait in a ring. An output's taps are consecutive rows, so they never share a slot.
        slots = int(table.count) if table and horizontal_first else 1
        pitch = builder.let((ceil_divide(self.pixels * self.inner, 64) + 1) * 64 + 16)
        ring, held = builder.scratch(self.dtype, pitch * slots + PADDING), builder.stack("int64", slots)
        with builder.runs(first_row, last_row, height) as (plane, top, bottom):
            outer = [builder.let(i) for i in unravel(plane, self.plane_shape)]
            planes = self._source_planes(outer)
            for slot in range(slots):
                held[slot] = -1
            with builder.loop(top, bottom) as y:
                if table and horizontal_first:
                    with builder.loop(slots) as k:
                        source = builder.let(table.source(y, k))
                        slot = builder.let(source & (slots - 1))
                        with builder.when(tirx.Not(equal(held[slot], source))):
                            held[slot] = source
                            self._resize_source_row(planes, source, ring + slot * pitch)
                    taps = [
                        (ring + (table.source(y, k) & (slots - 1)) * pitch, table.weight(y, k)) for k in range(slots)
                    ]
                else:
                    self._vertical_then_horizontal(planes, table, y, ring)
                    taps = [(ring, None)]
                self._write_row([*outer, y] if self.row_axis else [], taps)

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

    def _separable(self, pixel: Callable[[int, Expr], Expr], weight: Callable[[Expr], Expr], lanes: int) -> Expr:
        if self.nearest:
            return pixel(0, index(0))
        zero = broadcast(constant(0, self.dtype), lanes)
        return total(self.builder, self.row.table.count, lambda k: weighted(self.spec, pixel(0, k), weight(k)), zero)

    def _resize_source_row(self, planes: Planes, y: Expr, destination: Pointer) -> None:
        # Narrow elements have no masked loads before AVX-512, so they are copied to padded scratch.
        in_place = len(planes) == 1 and self.data.dtype == self.dtype and item_bytes(self.dtype) >= 4
        if not in_place:
            self._stage(self.staged[0], planes, y)
        source = self._source_row(planes[0][0], y) if in_place else self.staged[0]
        self.row.resize([source], destination, self._separable, padded=not in_place)

    def _vertical_then_horizontal(self, planes: Planes, table: Table | None, y: Expr, destination: Pointer) -> None:
        builder = self.builder
        if table is None:
            self._resize_source_row(planes, y, destination)
        elif not self.spec.is_separable:
            for k, staged in enumerate(self.staged):
                self._stage(staged, planes, table.source(y, k))
            down = [builder.let(table.weight(y, k)) for k in range(2)]

            def one_sum(pixel: Callable[[int, Expr], Expr], weight: Callable[[Expr], Expr], lanes: int) -> Expr:
                weights = [[broadcast(w, lanes) for w in down], [builder.let(weight(index(k))) for k in range(2)]]
                return sum_of_terms(self.spec, lambda taps: pixel(taps[0], index(taps[1])), weights)

            self.row.resize(self.staged, destination, one_sum, padded=True)
        else:
            for at, count in builder.strips(self.row.extent, self.lanes):

                def term(k: Expr, at: Expr = at, count: Expr = count) -> Expr:
                    source, factor = table.source(y, k), table.weight(y, k)
                    rows = [(self._source_row(offset, source), _times(weight, factor)) for offset, weight in planes]
                    return self._blend_rows(rows, at, count)

                self.staged[0].store(
                    at, total(builder, table.count, term, broadcast(constant(0, self.dtype), self.lanes))
                )
            self.row.resize(self.staged, destination, self._separable, padded=True)

    def _write_row(self, outer: Sequence[Expr], taps: Sequence[tuple[Pointer, Expr | None]]) -> None:
        builder, spec, output = self.builder, self.spec, self.output
        taps = [(row, _optional(builder.let, weight)) for row, weight in taps]
        destination = output.pointer + output.offset([*outer, self.left])
        for at, count in builder.strips(self.pixels * self.inner, self.lanes):
            value = builder.let(self._blend_rows(taps, at, None))
            if not self.nearest:
                value = to_output(spec, value)
            elif output.dtype != self.data.dtype:
                value = cast(value, output.dtype)
            destination.store(at, value, count)
        if spec.convention.extrapolation is not None:
            with builder.loop(self.pixels) as x, builder.loop(self.inner) as channel:
                at = x * self.inner + channel
                kept = convert(destination[at], output.dtype)
                destination[at] = extrapolate(spec, self.data.shape, [*outer, self.left + x], kept)
        self.work.finish(outer, self.left, self.left + self.pixels)


def _times(a: Expr | None, b: Expr | None) -> Expr | None:
    return b if a is None else a if b is None else a * b


def _optional(function: Callable[[Expr], Expr], value: Expr | None) -> Expr | None:
    return None if value is None else function(value)


RESIZE = Template("resize", _knobs, _emit)
