"""The weights of a GEMM, and packing them in *panels*: a tile's filters, in the order in which it reads them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tvm import tirx

from relay_ops.dtypes import item_bytes
from relay_ops.schedules.cpu.gemm.microkernel import PREFETCHED_STEPS, Tile
from relay_ops.schedules.cpu.gemm.windows import Windows, each_line
from relay_ops.schedules.cpu.shuffles import exchanged
from relay_ops.schedules.cpu.vectors import pieces, rolled
from relay_ops.schedules.loops.builder import Array, Builder, Pointer
from relay_ops.topi.arithmetic import Expr, broadcast, ceil_divide, constant, convert, index, product, static
from relay_ops.topi.named_axes import NamedAxes

# Deeper tiles have few filters, and the shuffles for them take longer to compile than they save.
_MOST_INTERLEAVED = 4


@dataclass(frozen=True)
class Axis:
    """Where the elements of one axis lie. A blocked axis has `block` of them at `inner`, then a jump of `outer`."""

    size: Expr
    outer: Expr
    block: int = 1
    inner: int = 0

    def __call__(self, position: Expr) -> Expr:
        position = index(position)
        if self.block == 1:
            return position * self.outer
        return tirx.truncdiv(position, self.block) * self.outer + tirx.truncmod(position, self.block) * self.inner

    @property
    def together(self) -> int:
        """Elements lie side by side in aligned runs of this many, or with 0 all along the axis."""
        if self.block > 1:
            return self.block if self.inner == 1 else 1
        return 0 if static(self.outer) == 1 else 1


def axes_of(array: Array, layout: str) -> dict[str, Axis]:
    """By their capital letters, for a layout such as `HWIO` or `OIHW16i16o`."""
    places = {name: place for place, name in enumerate(NamedAxes(layout).names)}
    axes = {}
    for name, place in places.items():
        size, outer = array.shape[place], array.stride(place)
        if name.isupper() and (inner := places.get(name.lower())) is not None:
            block = int(array.shape[inner])
            axes[name] = Axis(size * block, outer, block, int(array.stride(inner)))
        elif name.isupper():
            axes[name] = Axis(size, outer)
    return axes


@dataclass(frozen=True)
class Weights:
    """A weight lies at the sum of an offset for its tap and channel, and one for its filter."""

    pointer: Pointer
    # How many sets of filters there are.
    sets: Expr
    # Of (set, line of the window, place in its run).
    row: Callable[[Expr, Sequence[Expr], Expr], Expr]
    # Of (set, filter).
    column: Callable[[Expr, Expr], Expr]
    # As `Axis.together`, for the filters of a set and for the places in a run.
    filters_together: int
    channels_together: int = 1
    zero_point: Expr = 0
    # From one place in a run to the next, if that is always the same.
    channel_stride: Expr = None
    # Which of them a set of the GEMM takes. Several may take the same.
    set_for: Callable[[Expr], Expr] = lambda number: number


def aligned_pieces(
    builder: Builder, tile: Tile, count: Expr, together: int, *, masks: bool
) -> Iterator[tuple[Expr, int, Expr]]:
    """As `pieces`, for `count` of a tile's filters that lie side by side only in runs of `together`."""
    return pieces(builder, count, math.gcd(together, tile.filters if together else 0, tile.lanes), masks=masks)


def steps_of(windows: Windows, tile: Tile) -> Expr:
    return ceil_divide(windows.run, tile.channels)


def panel_size(windows: Windows, tile: Tile) -> Expr:
    return (product(windows.lines) * steps_of(windows, tile) + int(tile.has_quads)) * tile.step_size


def packing_cycles(weights: Weights, tile: Tile) -> float:
    """An estimate for one step."""
    if _in_squares(weights, tile):
        return 6 * tile.vectors
    if _along_channels(weights, tile):
        return 1.5 * tile.filters
    if weights.filters_together == 1 or tile.channels > _MOST_INTERLEAVED:
        return 1.5 * tile.step_size
    return 3 * tile.channels * math.ceil(tile.filters / math.gcd(weights.filters_together, tile.lanes))


def _along_channels(weights: Weights, tile: Tile) -> bool:
    return weights.filters_together == 1 and weights.channels_together % tile.channels == 0


def _in_squares(weights: Weights, tile: Tile) -> bool:
    """Whether the panel is a plain transpose of rows of weights."""
    is_plain = weights.pointer.dtype == tile.sum_dtype and tile.channels == 1
    return is_plain and (weights.filters_together, weights.channels_together) == (1, 0)


def _transpose(builder: Builder, tile: Tile, row: Callable[[Expr], Pointer], length: Expr, target: Pointer) -> None:
    """Write `target[step][filter]` from the `row` of each filter, a square of vectors at a time."""
    with rolled(builder, 0, tile.vectors) as vector:
        rows = [row(vector * tile.lanes + lane) for lane in range(tile.lanes)]
        for at, lanes, _ in pieces(builder, length, tile.lanes):
            square = [builder.bind(own.load(at, lanes)) for own in rows]
            for bit in range(lanes.bit_length() - 1):
                square = list(map(builder.bind, exchanged(square, 1 << bit)))
            for step, filters in enumerate(square):
                target.store((at + step) * tile.step_size + vector * lanes, filters)


def pack(
    builder: Builder,
    tile: Tile,
    weights: Weights,
    windows: Windows,
    panel: Pointer,
    *,
    number: Expr,
    first: Expr,
    count: Expr,
) -> None:
    """Write `panel[line][step][filter][channel]` for `count` filters of set `number`, from `first`."""
    steps, (_, rows, taps) = builder.let(steps_of(windows, tile)), windows.lines
    with builder.when(index(count) < tile.filters):  # Stray denormals in the idle lanes would be slow.
        size = panel_size(windows, tile) * item_bytes(panel.dtype)
        builder.emit(tirx.call_extern("handle", "memset", panel.address(), constant(0, "int32"), size))
    ragged = static(tirx.truncmod(windows.run, index(tile.channels))) != 0
    together = weights.filters_together if tile.channels <= _MOST_INTERLEAVED else 1
    zero_point = convert(weights.zero_point, panel.dtype)

    def read(source: Pointer, at: Expr, lanes: int, count: Expr = None) -> Expr:
        return convert(source.load(at, lanes, count), panel.dtype) - broadcast(zero_point, lanes)

    for line in each_line(builder, windows.lines):
        start = panel + ((line[0] * rows + line[1]) * taps + line[2]) * steps * tile.step_size
        if _in_squares(weights, tile) and (static(windows.run) or 0) >= tile.lanes:

            def row_of(at: Expr, line: Sequence[Expr] = line) -> Pointer:
                column = weights.column(number, first + tirx.min(at, count - 1))
                return weights.pointer + (weights.row(number, line, index(0)) + column)

            _transpose(builder, tile, row_of, windows.run, start)
            continue
        with rolled(builder, 0, steps) as step:
            target = start + step * tile.step_size

            def source_of(channel: Expr, line: Sequence[Expr] = line, step: Expr = step) -> tuple[Pointer, Expr]:
                place = builder.let(step * tile.channels + channel)
                exists = builder.let(place < windows.run) if ragged else None
                place = tirx.min(place, windows.run - 1) if ragged else place
                return weights.pointer + weights.row(number, line, place), exists

            if _along_channels(weights, tile) and not ragged:
                source, _ = source_of(0)
                with builder.loop(count) as at:
                    target.store(at * tile.channels, read(source, weights.column(number, first + at), tile.channels))
            elif together == 1:
                with rolled(builder, 0, tile.channels) as channel:
                    source, exists = source_of(channel)
                    with builder.loop(count) as at:
                        value = read(source, weights.column(number, first + at), 1)
                        target.store(at * tile.channels + channel, _or_zero(exists, value))
            else:
                sources = [source_of(channel) for channel in range(tile.channels)]
                for at, lanes, part in aligned_pieces(builder, tile, count, together, masks=False):
                    column = builder.let(weights.column(number, first + at))
                    values = [builder.let(_or_zero(e, read(source, column, lanes, part))) for source, e in sources]
                    order = [channel * lanes + lane for lane in range(lanes) for channel in range(tile.channels)]
                    mixed = tirx.Shuffle(values, order) if tile.channels > 1 else values[0]
                    target.store(at * tile.channels, mixed, None if part is None else part * tile.channels)
                    ahead = weights.row(number, line, index(PREFETCHED_STEPS * tile.channels))
                    for source, _ in sources:
                        source.prefetch(column + ahead - weights.row(number, line, index(0)))


def _or_zero(condition: Expr, value: Expr) -> Expr:
    return value if condition is None else tirx.Select(condition, value, value - value)
