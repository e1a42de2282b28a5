"""Resizing in one pass, from the source to the output through registers, fused operators included.

It suits nearest, and linear with many channels, whose horizontal taps are cheap. Two output rows that read the
same source rows make a *group*, and share that work.
"""

from collections.abc import Callable, Sequence

from tvm import tirx

from relay_ops.dtypes import item_bytes
from relay_ops.schedules.cpu import lines, shuffles
from relay_ops.schedules.cpu.lines import LINE_BYTES
from relay_ops.schedules.cpu.resize.tables import Groups
from relay_ops.schedules.cpu.resize.walk import Planes, Walk
from relay_ops.schedules.cpu.shuffles import HALF_BYTES
from relay_ops.schedules.cpu.vectors import extreme, rolled
from relay_ops.schedules.loops.builder import Pointer
from relay_ops.schedules.template import Work
from relay_ops.topi.arithmetic import Expr, broadcast, cast, ceil_divide, convert, index, lanes_of, static, vector_dtype
from relay_ops.topi.image.resize import whole_lengths
from relay_ops.topi.image.resize_spec import Method, Resize

_LONGEST_TILE = 4096  # pixels
_MOST_VECTORS = 4  # of one pixel's channels in a step

# Writes a vector for each row of a group: from its pixel and channel, and its value in each source row.
Write = Callable[[Expr, Expr, Sequence[Expr]], None]


def applies(work: Work, spec: Resize) -> bool:
    """Given a vertical axis and no wide filter."""
    method, later_axes = spec.convention.method, len(work.output.shape) - 1 - spec.axes[-1].index
    few_taps = method is Method.NEAREST or (method is Method.LINEAR and len(spec.axes) == 2 and not spec.is_exact)
    in_registers = work.epilogue.is_empty or (later_axes <= 1 and not work.epilogue.reduces)
    return few_taps and in_registers and spec.convention.extrapolation is None


def _window(work: Work) -> int:
    """The elements among which one instruction can pick. Only words can cross the halves of a vector."""
    size = item_bytes(work.inputs[0].dtype)
    return (2 * HALF_BYTES if size == 4 else HALF_BYTES) // size


def _shuffles(work: Work, spec: Resize) -> Expr:
    """Whether several pixels would share a vector."""
    axis, size = spec.axes[-1].index, item_bytes(work.inputs[0].dtype)
    along_last = work.epilogue.is_empty or axis == len(work.output.shape) - 1
    picks_bytes = any(vectors.pick_bytes for vectors in work.isa.widths)
    if spec.convention.method is not Method.NEAREST or not picks_bytes or not along_last:
        return False
    long_rows = work.inputs[0].stride(axis - 1) >= _window(work), work.output.stride(axis - 1) * size >= LINE_BYTES
    return tirx.all(work.output.stride(axis) * size <= HALF_BYTES, *long_rows)


def is_fastest(work: Work, spec: Resize) -> Expr:
    axis, size = spec.axes[-1].index, item_bytes(work.inputs[0].dtype)
    if spec.convention.method is not Method.NEAREST:
        # Where many rows blend the same two, it is cheaper to keep those.
        source_height, height = whole_lengths(spec, work.inputs[0].shape, axis - 1)
        few_rows = not work.epilogue.is_empty or height < 3 * source_height
        return tirx.all(work.output.stride(axis) * size >= work.isa.vector_bytes, convert(few_rows, "bool"))
    source_width, width = whole_lengths(spec, work.inputs[0].shape, axis)
    grows = tirx.all(_shuffles(work, spec), width >= source_width)
    return tirx.any(work.output.stride(axis) * size > HALF_BYTES, convert(grows, "bool"))


class Direct(Walk):
    def longest_tile(self) -> Expr:
        return index(_LONGEST_TILE)

    def prepare_thread(self) -> None:
        assert self.vertical
        self.groups = Groups(self.builder, self.vertical, self.height, pairs=True)

    def prepare_tile(self) -> None:
        """For few channels: where each window of source starts, and what is picked from it."""
        builder, inner, size = self.builder, self.inner, item_bytes(self.dtype)
        self.shuffled = _shuffles(self.work, self.spec)
        if static(self.shuffled) == 0:
            return
        # A row that is shorter than a whole line of words is loaded under a mask.
        self.in_lines = size == 4 and self.isa.vector_bytes == LINE_BYTES and self.isa.has_masks(self.dtype)
        self.window = window = LINE_BYTES // size if self.in_lines else _window(self.work)
        last_start = builder.let(tirx.max(self.data.stride(self.row_axis - 1) - window, 0))
        self.step, self.length = LINE_BYTES // size, builder.let(self.pixels * inner)
        tried = builder.let(tirx.all(self.shuffled, self.length >= self.step))
        self.steps = builder.let(tirx.Select(tried, ceil_divide(self.length, self.step), index(0)))
        bits, reach = f"uint{8 * size}", builder.cell(index(0))
        self.starts = builder.scratch("int64", self.steps * (self.step // window))
        self.places = builder.scratch(bits, self.steps * self.step)
        with builder.when(tried):
            elements = builder.scratch("int64", self.length)
            with rolled(builder, 0, self.pixels) as x, builder.loop(inner) as channel:
                elements[x * inner + channel] = self.across.source(x, 0) * inner + channel
            with rolled(builder, 0, self.steps) as step, rolled(builder, 0, self.step // window) as number:
                own = builder.let(elements.load(self._start_of(step) + number * window, window))
                start = builder.let(tirx.min(extreme(own, "min"), last_start))
                reach.set(tirx.max(reach.get(), extreme(own, "max") - start))
                places = convert(own - broadcast(start, window), bits)
                self.starts[step * (self.step // window) + number] = start
                places = places if size == 4 else shuffles.as_bytes(places)
                self.places.store(step * self.step + number * window, places)
        self.shuffled = builder.let(tirx.all(tried, reach.get() < window))

    def _start_of(self, step: Expr) -> Expr:
        """The last step overlaps the one before it."""
        return self.builder.let(tirx.min(step * self.step, self.length - self.step))

    def walk_plane(self, planes: Planes, top: Expr, bottom: Expr) -> None:
        builder, table = self.builder, self.vertical
        assert table
        for form in builder.choose((self.shuffled, self._by_shuffles), (True, self._by_pixels)):
            for y, rows in self.groups.between(top, bottom):
                offsets = [self.row_offset(planes[0][0], table.source(y, k)) for k in range(int(table.count))]
                form([self.data.pointer + offset for offset in offsets], self._writer(y, rows))

    def _writer(self, top: Expr, rows: Expr) -> Write:
        builder, table, epilogue, dtype = self.builder, self.vertical, self.work.epilogue, self.output.dtype
        assert table
        first = epilogue.result.pointer + self.output.offset([*self.row_indices(top), self.left])
        ahead, has_channels = self.elements_ahead(2), self.row_axis + 1 < len(self.output.shape)

        ys = [top, builder.let(top + rows - 1)]
        weights = [table.held_weights(builder, y) for y in ys]

        def write_row(r: int, x: Expr, channel: Expr, sources: Sequence[Expr]) -> None:
            destination, value = first + ((r * self.width + x) * self.inner + channel), self.blend(sources, weights[r])
            if not self.nearest or dtype != self.data.dtype:
                value = cast(value, dtype)
            if not epilogue.is_empty:
                at = [self.left + x, channel] if has_channels else [self.left + x + channel]
                value = epilogue.apply([*self.row_indices(ys[r]), *at], value)
            lines.store(self.isa, destination, index(0), convert(value, destination.dtype), None)
            with builder.when(self.beyond_caches):  # From the last cache, Zen's own prefetcher does better.
                self._ask_for(destination, ahead, lanes_of(value))

        def write(x: Expr, channel: Expr, sources: Sequence[Expr]) -> None:
            write_row(0, x, channel, sources)
            with builder.when(rows > 1):
                write_row(1, x, channel, sources)

        return write

    def _ask_for(self, row: Pointer, at: Expr, elements: int) -> None:
        if self.config["prefetch"] and elements * item_bytes(row.dtype) >= HALF_BYTES:
            lines.prefetch(row, at, elements)

    @property
    def _source_ahead(self) -> int:
        return self.config["prefetch"] // 2 // item_bytes(self.data.dtype)

    def _by_shuffles(self, rows: Sequence[Pointer], write: Write) -> None:
        """A step is a cache line, in one vector or two."""
        builder, windows, parts = self.builder, self.step // self.window, 1 if self.in_lines else 2
        lanes, isa = self.step // parts, self.isa.narrowed(LINE_BYTES // parts)
        loaded = tirx.min(self.data.stride(self.row_axis - 1), lanes) if self.in_lines else None
        with builder.loop(self.steps) as step:
            starts, vectors = [builder.let(self.starts[step * windows + number]) for number in range(windows)], []
            for number in range(parts):
                places = self.places.load(step * self.step + number * lanes, lanes)
                if self.window == lanes:
                    words = shuffles.to_words(rows[0].load(starts[number], lanes, loaded))
                    picked = shuffles.permute(isa, [words], tirx.reinterpret(vector_dtype("int32", lanes), places))
                else:
                    halves = shuffles.load_halves(rows[0], starts[2 * number], starts[2 * number + 1])
                    picked = shuffles.pick_bytes(isa, halves, places)
                vectors.append(tirx.reinterpret(vector_dtype(self.dtype, lanes), picked))
            self._ask_for(rows[0], starts[0] + self._source_ahead, self.step)
            write(index(0), self._start_of(step), [builder.let(shuffles.joined(*vectors))])

    def _by_pixels(self, rows: Sequence[Pointer], write: Write) -> None:
        """A pixel's last vector overlaps the one before it."""
        builder, table, inner = self.builder, self.across, self.inner
        for lanes in builder.choose(*((inner >= lanes, lanes) for lanes in self._channel_lanes())):
            with rolled(builder, 0, self.pixels) as x:
                columns = [builder.let(table.source(x, k) * inner) for k in range(int(table.count))]
                weights = table.held_weights(builder, x)
                with rolled(builder, 0, ceil_divide(inner, lanes)) as number:
                    divides = static(tirx.truncmod(inner, index(lanes))) == 0
                    at = builder.let(number * lanes if divides else tirx.min(number * lanes, inner - lanes))
                    pixels = [[convert(row.load(c + at, lanes), self.dtype) for c in columns] for row in rows]
                    self._ask_for(rows[-1], columns[-1] + at + self._source_ahead, lanes)
                    write(x, at, [self.blend(own, weights) for own in pixels])

    def _channel_lanes(self) -> list[int]:
        """To be tried in turn: the widest step that repeats little work."""
        vector, known = self.isa.lanes(self.dtype), static(self.inner)
        if known is None:
            return [2 * vector, max(HALF_BYTES // item_bytes(self.dtype), 2), 1]
        fitting = [1 << bit for bit in range((_MOST_VECTORS * vector).bit_length()) if 1 << bit <= max(known, 1)]
        return [min(fitting, key=lambda lanes: -(-known // lanes) * (max(lanes // vector, 1) + 0.5))]
