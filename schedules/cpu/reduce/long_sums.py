"""Sums over many rows with few columns, such as the mean of each channel of an image.

Short rows are joined until they fill whole vectors. Floats add up in 64 bits, as their definition has it, a block of
rows at a time. Threads share segments whose bounds depend on the size alone, so the result does not depend on them.
"""

import math
from collections.abc import Callable, Sequence

from tvm import tirx

from relay_ops.dtypes import BYTES, FLOATS, SHORT_FLOATS, item_bytes
from relay_ops.schedules.loops.builder import GRAIN, Array, Builder, Pointer, first_lanes, unravel
from relay_ops.schedules.template import Config, Knobs, Template, Work
from relay_ops.topi.arithmetic import Expr, ceil_divide, constant, convert, index, product, static

SUMMED = (*SHORT_FLOATS, *BYTES)
KNOBS: Knobs = {"block_rows": (32, 16, 128), "segment_bytes": (64 * 1024, 256 * 1024, 1024 * 1024)}

_LEAST_ROWS = 8
# The totals of a segment cost as much as several rows. Too few wide rows for two segments are left to plain loops.
_SEGMENT_ROWS, _WIDE = 64, 1024
_CHAINS = 4


def write_sums(
    builder: Builder,
    work: Work,
    config: Config,
    axes: Sequence[int],
    finish: Callable[[Expr, Expr], Expr],
    centre: Array | None = None,
) -> None:
    """Over consecutive `axes`, of the first input or of its squared distances from `centre`.

    `finish` makes the result from a sum and its number of terms.
    """
    data, lanes = work.inputs[0], work.isa.lanes("float32")
    outer, inner = builder.let(product(data.shape[: axes[0]])), builder.let(data.stride(axes[-1]))
    terms = builder.let(product(data.shape[axis] for axis in axes))
    known = static(inner)
    joined = lanes // math.gcd(lanes, known) if known and known < 4 * lanes else 1
    width, length = builder.let(inner * joined), builder.let(terms * inner)
    is_flat = tirx.all(inner >= _WIDE, terms < 2 * _SEGMENT_ROWS)
    for long in builder.choose((tirx.all(terms >= _LEAST_ROWS * joined, tirx.Not(is_flat)), True), (True, False)):
        if not long:
            work.plain()
            continue
        wide = "float64" if data.dtype in FLOATS else "int64"
        block = builder.let(width * config["block_rows"])
        # An even number of equal segments leaves each of two threads the half that it has just written.
        size = length * item_bytes(data.dtype)
        pairs = tirx.min(ceil_divide(size, 2 * config["segment_bytes"]), ceil_divide(terms, 2 * _SEGMENT_ROWS))
        wanted = tirx.Select(size < GRAIN, index(1), 2 * pairs)
        segment = builder.let(ceil_divide(length, wanted * width) * width)
        segments, pitch = builder.let(ceil_divide(length, segment)), builder.let(ceil_divide(width, lanes) * lanes)
        partial = builder.scratch(wide, outer * segments * pitch)
        with builder.parallel(outer * segments, cost=data.size * 2 * item_bytes(data.dtype)) as (start, stop):
            centres = builder.scratch("float64", pitch) if centre else None
            with builder.loop(start, stop) as item:
                plane, number = map(builder.let, unravel(item, [outer, segments]))
                if centre and centres:
                    with builder.loop(pitch) as column:
                        centres[column] = centre.pointer[plane * inner + tirx.truncmod(column, inner)]
                source, totals = data.pointer + (plane * length + number * segment), partial + item * pitch
                own = builder.let(tirx.min(segment, length - number * segment))
                with builder.loop(pitch) as column:
                    totals[column] = 0
                with builder.loop(ceil_divide(own, block)) as part:
                    elements = builder.let(tirx.min(block, own - part * block))
                    _add_block(builder, source + part * block, elements, width, lanes, totals, centres)
        with builder.parallel(outer * inner, cost=outer * segments * pitch * 8) as (start, stop):
            with builder.runs(start, stop, inner) as (plane, first, last), builder.loop(first, last) as column:
                total = builder.cell(constant(0, wide))
                with builder.loop(segments) as number, builder.loop(joined) as row:
                    total.set(total.get() + partial[(plane * segments + number) * pitch + row * inner + column])
                work.store([plane * inner + column], finish(total.get(), terms))


def _add_block(
    builder: Builder, source: Pointer, elements: Expr, width: Expr, lanes: int, totals: Pointer, centres: Pointer | None
) -> None:
    """Add `elements`, in rows of `width` of which the last may be short, to the totals of their columns."""
    dtype = "float64" if source.dtype in FLOATS else "int32"
    zero = constant(0, dtype, lanes)
    with builder.loop(ceil_divide(width, lanes)) as vector:
        column = builder.let(vector * lanes)

        def term(row: Expr, count: Expr = None) -> Expr:
            value = convert(source.load(row * width + column, lanes, count), dtype)
            if centres:
                distance = builder.let(value - centres.load(column, lanes))
                value = distance * distance
            return value if count is None else tirx.Select(first_lanes(count, lanes), value, zero)

        # A whole vector may run into the next row. Those lanes add to totals that no one reads.
        rounds = builder.let(tirx.truncdiv(tirx.max(elements - column - lanes + width, 0), width * _CHAINS))
        sums = [builder.cell(zero) for _ in range(_CHAINS)]
        with builder.loop(rounds) as step:
            for number, cell in enumerate(sums):
                cell.set(cell.get() + term(step * _CHAINS + number))
                # The next block, in the order of memory, which the hardware cannot tell from these columns.
                source.prefetch(elements + ((vector * rounds + step) * _CHAINS + number) * lanes)
        with builder.loop(rounds * _CHAINS, ceil_divide(elements, width)) as row:
            sums[0].set(sums[0].get() + term(row, builder.let(tirx.min(elements - row * width - column, lanes))))
        total = (sums[0].get() + sums[1].get()) + (sums[2].get() + sums[3].get())
        totals.store(column, totals.load(column, lanes) + convert(total, totals.dtype))


def _emit(builder: Builder, work: Work, config: Config) -> None:
    options = work.parameters

    def finish(total: Expr, terms: Expr) -> Expr:
        if options["function"] != "sum":
            total = tirx.Div(total, convert(terms - int(options.get("unbiased", False)), "float64"))
        return convert(total, work.output.dtype)

    write_sums(builder, work, config, options["axes"], finish, *work.inputs[1:])


REDUCE = Template("reduce", lambda work: KNOBS, _emit)
