"""Resizing in two passes, a band of rows at a time.

The horizontal pass always writes to scratch, and each output row is then written once, in order.
"""

from collections.abc import Callable, Sequence

from tvm import tirx

from relay_ops.dtypes import item_bytes
from relay_ops.schedules.cpu import lines, shuffles
from relay_ops.schedules.cpu.lines import LINE_BYTES
from relay_ops.schedules.cpu.resize.row import Band, RowResizer, word_lanes
from relay_ops.schedules.cpu.resize.walk import Planes, Walk
from relay_ops.schedules.cpu.vectors import rolled
from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.schedules.template import Config, Work
from relay_ops.topi.arithmetic import Expr, cast, ceil_divide, constant, convert, index, lanes_of
from relay_ops.topi.image.resize import before_truncation, extrapolate, to_output
from relay_ops.topi.image.resize_spec import Method, Resize

_MOST_ROWS = 32  # in a band, which is more than any knob asks for
_BLEND_VECTORS = 4  # in each step of blending source rows


class BandWalk(Walk):
    """What the two orders of the passes share."""

    # The dtype of the rows that the horizontal pass reads.
    source_dtype: str
    # Holds those rows, if they are blended first.
    staged: Pointer

    def __init__(self, builder: Builder, work: Work, spec: Resize, config: Config) -> None:
        super().__init__(builder, work, spec, config)
        self.few_channels = self.inner * 2 <= word_lanes(self.isa, self.dtype)
        self.blend_step = _BLEND_VECTORS * self.isa.lanes(self.dtype)
        self.step = config["unroll"] * self.isa.lanes(self.output.dtype)
        # Blended planes cannot be read in place.
        self.blends_planes = not self.nearest and spec.axes[0].index < self.row_axis - 1
        # The conventions that are not separable keep the pixels of each horizontal tap apart until the end.
        self.parts = 1 if spec.is_separable else 2

    def prepare_thread(self) -> None:
        builder, line = self.builder, LINE_BYTES // item_bytes(self.dtype)
        # The spare line takes what a vector spills. An odd number of them keeps rows in different sets of the cache.
        self.pitch = builder.let(((ceil_divide(self.tile * self.inner, line) + 1) | 1) * line)
        self.buffer = self.work.epilogue.buffer(self.tile * self.inner)
        self.addresses = builder.stack("int64", 2 * _MOST_ROWS)

    def prepare_tile(self) -> None:
        builder, tap_pitch = self.builder, self.pitch if self.parts > 1 else None
        arguments = builder, self.isa, self.spec, self.across, self.dtype
        self.row = RowResizer(*arguments, pixels=self.pixels, inner=self.inner, tap_pitch=tap_pitch)
        if self.config["form"] == "permute":
            self.row.prepare_windows(self.source_dtype)
        self.source = lines.PaddedRows.of(builder, self.data, self.row.extent)
        self.staged_pitch = builder.let(ceil_divide(self.row.extent, self.blend_step) * self.blend_step + 16)

    def row_address(self, plane: Expr, y: Expr) -> Expr:
        """Of the first element that the tile reads from a source row."""
        return self.source.address(self.row_offset(plane, y) + self.row.low * self.inner)

    def source_at(self, address: Expr) -> Pointer:
        return lines.pointer_to(self.builder, address, self.data.pointer.dtype)

    def source_band(
        self, planes: Planes, count: Expr, y: Callable[[Expr], Expr], target: Callable[[Expr], Pointer]
    ) -> Band:
        """Of the source rows `y(0)` to `y(count - 1)`. Those after them are the next to be read."""
        builder, addresses, step = self.builder, self.addresses, self.blend_step
        if self.blends_planes:
            with rolled(builder, 0, count) as r:
                rows = [self.source_at(self.row_address(plane, y(r))) for plane, _ in planes]
                ahead = builder.let(self.row_offset(index(0), y(r + count) - y(r)))
                for at, _ in builder.strips(self.row.extent, step, spills=True):
                    blended = self.blend([row.load(at, step) for row in rows], [weight for _, weight in planes])
                    self.staged.store(r * self.staged_pitch + at, blended)
                    self.ask_for(rows, at + ahead, step)
            return Band(count, lambda r: self.staged + r * self.staged_pitch, target)
        with rolled(builder, 0, count) as r:
            addresses[r] = self.row_address(planes[0][0], y(r))
            upcoming = self.row_offset(planes[0][0], y(r + count)) + self.row.low * self.inner
            addresses[_MOST_ROWS + r] = lines.address_of(self.data.pointer, upcoming)
        later = (lambda r: self.source_at(addresses[_MOST_ROWS + r])) if self.config["prefetch"] else None
        return Band(count, lambda r: self.source_at(addresses[r]), target, later)

    def ask_for(self, rows: Sequence[Pointer], at: Expr, elements: int) -> None:
        for row in rows if self.config["prefetch"] else ():
            lines.prefetch(row, at, elements)

    def write_rows(self, y: Expr, rows: int, sums: Callable[[Expr], Sequence[Expr]]) -> None:
        """`sums(at)` is one step of each row. Several rows must have no fused operators and no extrapolation."""
        builder, epilogue, at = self.builder, self.work.epilogue, self.row_indices(y)
        extrapolates = self.spec.convention.extrapolation is not None

        def pixels(offset: Expr, count: Expr) -> Sequence[Expr]:
            return [self._finished(builder.let(own)) for own in sums(offset)]

        if len(at) + 1 == len(self.output.shape) and not (epilogue.is_empty or extrapolates or epilogue.reduces):
            destination = epilogue.result.pointer + self.output.offset([*at, self.left])

            def fused(offset: Expr, count: Expr) -> Sequence[Expr]:
                result = epilogue.apply([*at, self.left + offset], pixels(offset, count)[0], count)
                return [convert(result, destination.dtype)]

            return self._write_steps([destination], fused, asks=True)
        with epilogue.part(self.buffer, at, self.left, self.left + self.pixels) as destination:
            destinations = [destination + r * self.width * self.inner for r in range(rows)]
            self._write_steps(destinations, pixels, asks=not self.buffer)
            if extrapolates:
                with builder.loop(self.pixels) as x, builder.loop(self.inner) as channel:
                    kept = convert(destination[x * self.inner + channel], self.output.dtype)
                    filled = extrapolate(self.spec, self.data.shape, [*at, self.left + x], kept)
                    destination[x * self.inner + channel] = filled

    def _write_steps(
        self, destinations: Sequence[Pointer], values: Callable[[Expr, Expr], Sequence[Expr]], *, asks: bool
    ) -> None:
        """The last step overlaps the one before it, as a masked store takes 12 cycles on Zen."""
        builder, length, step, ahead = self.builder, self.row.length, self.step, self.elements_ahead(len(destinations))

        def write(at: Expr, count: Expr = None) -> None:
            for destination, value in zip(destinations, values(at, count), strict=True):
                lines.store(self.isa, destination, at, value, count)
                self.ask_for([destination] if asks else [], at + ahead, step)

        for is_long in builder.choose((length >= step, True), (True, False)):
            if is_long:
                with builder.loop(tirx.truncdiv(length, index(step))) as number:
                    write(builder.let(number * step))
                for _ in builder.choose((tirx.truncmod(length, index(step)) > 0, None)):
                    write(builder.let(length - step))
            else:
                write(index(0), length)

    def _finished(self, sums: Expr) -> Expr:
        spec, dtype = self.spec, self.output.dtype
        if self.nearest:
            return sums if dtype == self.data.dtype else cast(sums, dtype)
        if (dtype, self.dtype) != ("uint8", "float32") or not self.isa.vectors.pack_words:
            return to_output(spec, sums)
        sums = before_truncation(spec, sums)
        if item_bytes(self.data.dtype) > 1 or spec.convention.method is Method.CUBIC:  # Only these can be huge.
            sums = tirx.min(constant(255, self.dtype, lanes_of(sums)), sums)
        vectors = shuffles.split(self.builder.let(sums), 4 * word_lanes(self.isa, self.dtype))
        return shuffles.joined(*(shuffles.saturated_bytes(self.isa, self.builder.let(vector)) for vector in vectors))
