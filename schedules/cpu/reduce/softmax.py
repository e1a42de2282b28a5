"""Softmax along the last axis: each exponential is taken once, and kept in cache for the division.

Short rows go through each phase together, so that their exponentials fill whole vectors.
"""

import math
from collections.abc import Iterator

from tvm import tirx

from relay_ops.schedules.cpu.lines import cleared_scratch
from relay_ops.schedules.cpu.vectors import fold, pieces
from relay_ops.schedules.loops.builder import GRAINS, Builder, first_lanes
from relay_ops.schedules.template import Config, Knobs, Template, Work
from relay_ops.topi import transcendental
from relay_ops.topi.arithmetic import Expr, ceil_divide, constant, convert, product, static

# The elements of a block of rows.
_BLOCK = 1024


def _knobs(work: Work) -> Knobs | None:
    if work.parameters["axis"] != len(work.output.shape) - 1 or work.output.dtype == "float64":
        return None
    return {"grain": GRAINS}


def _emit(builder: Builder, work: Work, config: Config) -> None:
    data, length, log = work.inputs[0], work.output.shape[-1], work.parameters["log"]
    whole_lanes = work.isa.lanes("float32")
    lanes = min(whole_lanes, 2 ** ((static(length) or whole_lanes).bit_length() - 1))

    def filled(value: float) -> Expr:
        return constant(value, "float32", lanes)

    def within(value: Expr, count: Expr, otherwise: float) -> Expr:
        return value if count is None else tirx.Select(first_lanes(count, lanes), value, filled(otherwise))

    def cover() -> Iterator[tuple[Expr, Expr]]:
        """The vectors of a row. Where its length is known they overlap, and so need no masks."""
        if static(length) is None:
            return builder.strips(length, lanes)
        return ((at, None) for at, _, _ in pieces(builder, length, lanes))

    together = builder.let(ceil_divide(_BLOCK, length))
    with builder.parallel(product(data.shape[:-1]), cost=data.size * 32, grain=config["grain"]) as (start, stop):
        shifted, powers = (cleared_scratch(builder, "float32", together * length) for _ in range(2))
        with builder.loop(ceil_divide(stop - start, together)) as block:
            first = builder.let(start + block * together)
            rows = builder.let(tirx.min(stop - first, together))
            with builder.loop(rows) as row:
                source, peak = data.pointer + (first + row) * length, builder.cell(filled(-math.inf))
                for at, count in cover():
                    value = within(convert(source.load(at, lanes, count), "float32"), count, -math.inf)
                    peak.set(tirx.max(peak.get(), value))
                greatest = fold(builder, peak.get(), tirx.Max)
                for at, count in cover():
                    value = convert(source.load(at, lanes, count), "float32") - greatest
                    shifted.store(row * length + at, within(value, count, 0))
            for at, _ in builder.strips(rows * length, whole_lanes, spills=True):
                powers.store(at, transcendental.exp(builder.let(shifted.load(at, whole_lanes))))
            with builder.loop(rows) as row:
                total, peaks = builder.cell(filled(0)), builder.cell(filled(0))
                for at, count in builder.strips(length, lanes):
                    power = builder.let(within(powers.load(row * length + at, lanes), count, 0))
                    if log:  # The 1s are counted apart, as in the definition.
                        peaks.set(peaks.get() + (one := builder.let(tirx.floor(power))))
                        power -= one
                    total.set(total.get() + power)
                whole = fold(builder, total.get(), tirx.Add)
                if log:
                    whole = builder.let(whole + (fold(builder, peaks.get(), tirx.Add) - filled(1)))
                norm = builder.let(transcendental.log1p(whole) if log else filled(1) / whole)
                for at, count in cover():
                    kept = (shifted if log else powers).load(row * length + at, lanes)
                    value = convert(kept - norm if log else kept * norm, work.output.dtype)
                    work.store([first + row, at][-len(data.shape) :], value, count)


SOFTMAX = Template("softmax", _knobs, _emit)
