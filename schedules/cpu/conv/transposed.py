"""Transposed convolution, as one ordinary convolution for each phase of the stride.

Output `o` is phase `p` of cell `c`, where `o + before = c * stride + p`. It sums the inputs `c - j` times the
taps `p + j * stride`. So all the phases of a cell read one window, and no product with an inserted zero is made.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tvm import tirx

from relay_ops.schedules.cpu.conv.operands import Convolution, spread_of, within_groups
from relay_ops.schedules.cpu.gemm.driver import Gemm, Place
from relay_ops.schedules.cpu.gemm.epilogue import Sums
from relay_ops.schedules.cpu.gemm.microkernel import Tile
from relay_ops.schedules.cpu.gemm.packing import Weights, axes_of
from relay_ops.schedules.cpu.gemm.windows import Origin, Windows
from relay_ops.schedules.cpu.vectors import rolled
from relay_ops.schedules.loops.builder import Builder, Pointer, unravel
from relay_ops.schedules.template import Knobs, Template, Work
from relay_ops.topi.arithmetic import Expr, convert, index, product

# Every phase costs a pass, even where the output is cropped to less than one cell.
_LARGEST_STRIDE = 64
# The phases of a few filters are made the filters of one tile, up to this many vectors of them.
_MOST_MERGED = 4


@dataclass(frozen=True)
class _Phases:
    """One spatial axis. Its stride or its dilation is 1."""

    kernel: int
    stride: int
    dilation: int
    before: Expr
    size: Expr  # of the output

    @property
    def taps(self) -> int:
        """Of a window."""
        return -(-self.kernel // self.stride)

    @property
    def first_cell(self) -> Expr:
        return tirx.floordiv(self.before, index(self.stride))

    @property
    def cells(self) -> Expr:
        return tirx.floordiv(self.size - 1 + self.before, index(self.stride)) - self.first_cell + 1

    def start(self, cell: Expr) -> Expr:
        """The first input under a cell, which is counted from the first one."""
        return self.first_cell + cell - (self.taps - 1) * self.dilation

    def output(self, cell: Expr, phase: Expr) -> Expr:
        return (self.first_cell + cell) * self.stride + phase - self.before

    def tap(self, phase: Expr, place: Expr) -> Expr:
        """The kernel's tap for a place in the window, or any tap for one that is skipped."""
        return tirx.min(phase + (self.taps - 1 - place) * self.stride, self.kernel - 1)

    def skipped(self, phase: Expr) -> Expr:
        """1 for a phase that has a tap fewer than the window."""
        return index(phase + (self.taps - 1) * self.stride >= self.kernel if self.kernel % self.stride else 0)


def _gemm(work: Work) -> Gemm:
    operands, options = Convolution(work), work.parameters
    axes, groups = axes_of(work.inputs[1], options["kernel_layout"]), options["groups"]
    channels, filters = int(axes["I"].size) // groups, int(axes["O"].size)
    kernel, before = (int(axes[name].size) for name in "HW"), map(index, options["before"])
    down, across = map(_Phases, kernel, options["strides"], options["dilation"], before, operands.output_size)
    taps, phases = (down.taps, across.taps), down.stride * across.stride
    windows = Windows(operands.image(channels * groups), taps, tuple(options["dilation"]), 1, groups, joins=False)
    lanes = Tile(work.isa, work.inputs[0].dtype, 1, 1, 1).lanes
    few = groups == 1 and filters < lanes and phases * filters <= _MOST_MERGED * lanes
    # Zeros in place of the taps that a phase lacks would spread an infinity.
    even = down.kernel % down.stride == across.kernel % across.stride == 0
    merged = few and even and (operands.one_channel or operands.channels_last)
    bundle, cells = operands.bundle(channels, filters), [work.output.shape[0], down.cells, across.cells]
    wraps = cells if not merged and operands.wraps(channels, filters) else []
    each = phases * filters if merged else bundle * filters

    def split(number: Expr) -> list[Expr]:
        """A set's first group and its two phases."""
        first, *rest = [index(0)] * 3 if merged else unravel(number, [groups // bundle, down.stride, across.stride])
        return [first * bundle, *rest]

    def cell_of(at: Sequence[Expr], cell: Expr) -> list[Expr]:
        """Its image, row and column."""
        return unravel(cell, wraps) if wraps else [*at, cell]

    def row(number: Expr, line: Sequence[Expr], place: Expr) -> Expr:
        group, phase_y, phase_x = split(number)
        channel = axes["I"](group * channels + line[0] * windows.chunk + place)
        return channel + axes["H"](down.tap(phase_y, line[1])) + axes["W"](across.tap(phase_x, line[2]))

    def column(_: Expr, number: Expr) -> Expr:
        if bundle > 1:
            group, own = unravel(number, [bundle, filters])
            return axes["I"](group * channels) + axes["O"](own)
        phase_y, phase_x, own = unravel(number, [down.stride, across.stride, filters])
        return axes["H"](phase_y) + axes["W"](phase_x) + axes["O"](own) if merged else axes["O"](number)

    def origin(_: Expr, at: Sequence[Expr], cell: Expr) -> Origin:
        image, y, x = cell_of(at, cell)
        return Origin(image, down.start(y), across.start(x))

    def skipped(number: Expr) -> tuple[Expr, Expr]:
        return down.skipped(split(number)[1]), across.skipped(split(number)[2])

    def write(builder: Builder, place: Place, sums: Sums) -> None:
        group, phase_y, phase_x = map(builder.let, split(place.number))
        first = builder.let(group * filters + place.first)

        def position(pixel: Expr) -> list[Expr]:
            image, y, x = cell_of(place.row, place.left + pixel)
            return [image, down.output(y, phase_y), across.output(x, phase_x)]

        def exists(pixel: Expr) -> Expr:
            _, y, x = position(pixel)
            return tirx.all(pixel < place.count, y >= 0, y < down.size, x >= 0, x < across.size)

        def indices(pixel: Expr, at: Expr) -> list[Expr]:
            return operands.indices(*position(pixel), first + at)

        sums.store(work, place.filters, within_groups(operands.output_block, filters), exists, indices)

    def write_merged(builder: Builder, place: Place, sums: Sums) -> None:
        memory, tile = sums.in_memory(), sums.tile
        left = builder.let(across.output(place.left, index(0)))
        start = builder.let(tirx.max(left, 0))
        stop = builder.let(tirx.min(left + place.count * across.stride, across.size))
        with rolled(builder, 0, down.stride) as phase_y:
            y = builder.let(down.output(place.row[1], phase_y))

            def filters_of(x: Expr) -> Pointer:
                pixel, phase_x = unravel(x - left, [tile.pixels + 1, across.stride])
                return memory + (pixel * tile.filters + (phase_y * across.stride + phase_x) * filters)

            with builder.when(tirx.all(y >= 0, y < down.size)):
                if filters == 1:
                    most = tile.pixels * across.stride
                    operands.store_row(builder, [place.row[0], y], start, stop, most, lambda x: filters_of(x)[0])
                else:
                    with builder.loop(start, stop) as x:
                        for at, count in sums.pieces(filters, lanes):
                            value = convert(filters_of(x).load(at, count), work.output.dtype)
                            work.store([place.row[0], y, x, index(at)], value)

    zero_point = options.get("zero_points", (0, 0))[1]
    together = 1 if merged or bundle > 1 else axes["O"].together
    sets = index(1 if merged else groups // bundle * phases)
    weights = Weights(work.inputs[1].pointer, sets, row, column, together, zero_point=zero_point)
    rows, width = ([index(1)], product(cells)) if wraps else (cells[:2], cells[2])
    whole = Gemm(work, windows, weights, sets, index(each), rows, width, origin, write_merged if merged else write)
    spread = spread_of(bundle, channels, filters)
    return replace(whole, skipped=skipped, undivided=merged, group=lambda n: split(n)[0], wraps=wraps, spread=spread)


def _knobs(work: Work) -> Knobs | None:
    steps = zip(work.parameters["strides"], work.parameters["dilation"], strict=True)
    has_phases = all(1 in (stride, dilation) and stride <= _LARGEST_STRIDE for stride, dilation in steps)
    return _gemm(work).knobs() if has_phases and Convolution(work).applies else None


TRANSPOSE = Template("conv2d_transpose", _knobs, lambda builder, work, config: _gemm(work).emit(builder, config))
