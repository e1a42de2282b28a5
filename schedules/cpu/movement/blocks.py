"""The space/depth and space/batch operators, as one walk over the rows of the space tensor.

That tensor is read or written in order, while each row meets a few streams of the stacked one.
"""

from collections.abc import Callable, Sequence
from functools import partial

from tvm import tirx

from relay_ops.dtypes import item_bytes
from relay_ops.schedules.cpu import lines
from relay_ops.schedules.cpu.vectors import pieces
from relay_ops.schedules.loops.builder import Builder, Pointer, unravel
from relay_ops.schedules.loops.vector_evaluator import LEAST_LANES
from relay_ops.schedules.template import Config, Knobs, Template, Work
from relay_ops.topi.arithmetic import Expr, ceil_divide, clamp, equal, fill_value, index, product, static
from relay_ops.topi.nn.blocks import stack_index
from relay_ops.topi.nn.blocks_spec import Blocks

# LLVM turns up to this many strided streams into whole vectors and shuffles.
_MAX_UNROLLED_BLOCK = 8


def _knobs(work: Work) -> Knobs | None:
    return {
        "unroll": (2, 1, 4),  # vectors in each step of a copy
        "prefetch": (lines.AHEAD_BYTES, 0, lines.AHEAD_BYTES // 2),  # bytes ahead of a copy of many channels
    }


class _Walk:
    def __init__(self, builder: Builder, work: Work, config: Config, to_space: bool) -> None:
        self.builder, self.work, self.to_space = builder, work, to_space
        self.spec: Blocks = work.parameters["spec"]
        self.space, self.stack = (work.output, work.inputs[0]) if to_space else (work.inputs[0], work.output)
        self.lanes = config["unroll"] * work.isa.lanes(self.space.dtype)
        self.axes = {axis.index: axis for axis in self.spec.axes}
        self.row_axis = max(self.axes)
        self.pads = not to_space and not self.spec.covers_exactly
        self.ahead = config["prefetch"] // item_bytes(self.space.dtype)
        # Whether a row of the stacked tensor holds whole blocks, and so takes several rows of the space tensor.
        self.in_channels = self.spec.stack_axis > self.row_axis
        self.finishes = not work.epilogue.is_empty and (not self.in_channels or set(self.axes) == {1, 2})
        self.together = index(self.axes[1].block if self.in_channels and self.finishes and not to_space else 1)
        # Whether a pixel's channels lie together in both tensors.
        self.stays_whole = not self.in_channels or (
            self.spec.offsets_outer and self.spec.stack_axis == self.row_axis + 1
        )
        channels = [static(dim) or 0 for dim in self.space.shape[self.row_axis + 1 :]]
        in_vectors = self.stays_whole and len(channels) == 1 and channels[0] >= LEAST_LANES
        # Whether the fused operators take each vector on its way, and so need no second pass over the row.
        is_plain = work.epilogue.is_empty or work.epilogue.reduces
        self.fuses = to_space and in_vectors and self.spec.covers_exactly and not is_plain

    def emit(self) -> None:
        builder, space = self.builder, self.space
        # Padding adds rows that only the stacked tensor has.
        extents = [
            self.stack.shape[i] * index(self.axes[i].block) if self.pads and i in self.axes else space.shape[i]
            for i in range(self.row_axis)
        ]
        cost = self.work.output.size * (2 * item_bytes(space.dtype))
        with builder.parallel(ceil_divide(product(extents), self.together), cost=cost) as (start, stop):
            self.buffer = (
                self.work.epilogue.buffer(space.stride(self.row_axis - 1)) if self.to_space and not self.fuses else None
            )
            with builder.runs(start * self.together, stop * self.together, extents[-1]) as (run, first, last):
                outer = [builder.let(i) for i in unravel(run, extents[:-1])]
                with builder.loop(first, last) as y:
                    self._row([*outer, y])

    def _row(self, walked: Sequence[Expr]) -> None:
        builder, space, row_axis = self.builder, self.space, self.row_axis
        in_space, in_stack, offsets, inside = list(walked), list(walked), {}, tirx.const(True, "bool")
        for i, axis in self.axes.items():
            if i != row_axis:
                padded = walked[i] if self.pads else walked[i] + index(axis.before)
                in_space[i] = builder.let(padded - index(axis.before)) if self.pads else walked[i]
                in_stack[i] = builder.let(tirx.truncdiv(padded, index(axis.block)))
                offsets[i] = builder.let(padded - in_stack[i] * index(axis.block))
                inside = tirx.all(inside, in_space[i] >= 0, in_space[i] < space.shape[i]) if self.pads else inside

        def place(offset: Expr, channel: Expr) -> list[Expr]:
            """Where the stacked tensor holds this offset of the row's first block."""
            at = [*in_stack, index(0), *unravel(channel, space.shape[row_axis + 1 :])]
            stacked = self.spec.stack_axis
            within = [offsets.get(i, offset) for i in self.axes]
            at[stacked] = stack_index(self.spec, at[stacked], space.shape[stacked], within)
            return at

        def stream(offset: Expr, channel: Expr) -> Pointer:
            return self.stack.pointer + self.stack.offset(place(offset, channel))

        width = builder.let(tirx.Select(inside, space.shape[row_axis], index(0)))
        if self.fuses:
            return self._fuse(walked, stream)
        if self.to_space:
            with self.work.epilogue.part(self.buffer, walked, index(0), width) as row:
                return self._move(row, stream, width)
        self._move(space.pointer + space.offset(in_space), stream, width)
        if self.finishes:
            is_whole = equal(offsets[1], self.together - 1) if self.in_channels else True
            streams = 1 if self.in_channels else self.axes[row_axis].block
            with builder.when(is_whole), builder.loop(streams) as offset:
                self.work.finish(place(offset, index(0))[:row_axis], index(0), self.stack.shape[row_axis])

    def _fuse(self, walked: Sequence[Expr], stream: Callable[[Expr, Expr], Pointer]) -> None:
        builder, block = self.builder, index(self.axes[self.row_axis].block)
        step = builder.let(self.stack.stride(self.row_axis))
        with builder.loop(self.stack.shape[self.row_axis]) as number, builder.loop(block) as offset:
            pixel = stream(offset, index(0)) + number * step
            for at, lanes, _ in pieces(builder, self.space.shape[-1], self.work.isa.lanes(self.space.dtype)):
                self.work.store([*walked, number * block + offset, at], pixel.load(at, lanes))

    def _move(self, row: Pointer, stream: Callable[[Expr, Expr], Pointer], width: Expr) -> None:
        builder, axis = self.builder, self.axes[self.row_axis]
        block, before = index(axis.block), index(axis.before)
        inner, step = builder.let(self.space.stride(self.row_axis)), builder.let(self.stack.stride(self.row_axis))
        blocks = self.stack.shape[self.row_axis]
        exact = self.spec.covers_exactly
        # The blocks from `first` to `last` lie wholly within the row.
        first = index(0) if exact else builder.let(tirx.min(ceil_divide(tirx.max(before, 0), block), blocks))
        last = blocks if exact else builder.let(clamp(tirx.truncdiv(before + width, block), first, blocks))

        def move_pixel(number: Expr, offset: Expr) -> None:
            pixel = row + (number * block + offset - before) * inner
            if not self.stays_whole:
                with builder.loop(inner) as channel:
                    self._copy(pixel + channel, stream(offset, channel) + number * step)
            else:
                stacked = stream(offset, index(0)) + number * step
                self._copy_run(pixel, stacked, inner)

        for planar in builder.choose((equal(inner, 1), True), (True, False)):
            if planar and (static(block) or _MAX_UNROLLED_BLOCK + 1) <= _MAX_UNROLLED_BLOCK:
                streams = [stream(index(offset), index(0)) for offset in range(int(block))]
                with builder.loop(first, last) as number:
                    for offset, stacked in enumerate(streams):
                        self._copy(row + (number * block + offset - before), stacked + number * step)
            elif planar:
                with builder.loop(block) as offset:
                    stacked = stream(offset, index(0))
                    with builder.loop(first, last) as number:
                        self._copy(row + (number * block + offset - before), stacked + number * step)
            elif self.to_space or self.in_channels:
                with builder.loop(first, last) as number, builder.loop(block) as offset:
                    move_pixel(number, offset)
            else:  # In the order of the writes, which cost more than the reads.
                with builder.loop(block) as offset, builder.loop(first, last) as number:
                    move_pixel(number, offset)
        if exact:
            return
        with builder.loop(first + blocks - last) as edge, builder.loop(block) as offset:
            number = builder.let(tirx.Select(edge < first, edge, edge - first + last))
            x = builder.let(number * block + offset - before)
            stacked = stream(offset, index(0)) + number * step
            for within in builder.choose((tirx.all(x >= 0, x < width), True), (self.pads, False)):
                with builder.loop(inner) as channel:
                    if within:
                        self._copy(row + (x * inner + channel), stacked + channel)
                    else:
                        stacked[channel] = fill_value(self.spec.pad_value, self.space.dtype)

    def _copy_run(self, space: Pointer, stack: Pointer, length: Expr) -> None:
        """In the widest vectors that fit, of which the last overlaps the one before it."""
        builder, half = self.builder, 16 // item_bytes(space.dtype)
        widths = [self.lanes >> halvings for halvings in range(self.lanes.bit_length())]
        widths = widths if static(length) is not None else sorted({self.lanes, half, 1}, reverse=True)
        for lanes in builder.choose(*((length >= lanes, lanes) for lanes in widths)):
            with builder.loop(ceil_divide(length, lanes)) as number:
                at = builder.let(tirx.min(number * lanes, length - lanes))
                self._copy(space + at, stack + at, lanes)
                for pointer in (space, stack) if self.ahead and lanes > half else ():
                    lines.prefetch(pointer, at + self.ahead, lanes)

    def _copy(self, space: Pointer, stack: Pointer, lanes: int = 1) -> None:
        destination, source = (space, stack) if self.to_space else (stack, space)
        destination.store(0, source.load(0, lanes))


def _emit(builder: Builder, work: Work, config: Config, *, to_space: bool) -> None:
    _Walk(builder, work, config, to_space).emit()


FROM_STACK = Template("from_stack", _knobs, partial(_emit, to_space=True))
TO_STACK = Template("to_stack", _knobs, partial(_emit, to_space=False))
