"""Standardising rows: one pass adds up a row's statistics, and a second reads it from cache and writes the result."""

from tvm import tirx

from relay_ops.schedules.cpu.vectors import fold
from relay_ops.schedules.loops.builder import GRAINS, Builder, Pointer, first_lanes
from relay_ops.schedules.template import Config, Template, Work
from relay_ops.topi.arithmetic import Expr, broadcast, constant, convert, product
from relay_ops.topi.nn.standardize import inverse_deviation, moments


def _sums(builder: Builder, row: Pointer, length: Expr, origin: Expr, lanes: int) -> list[Expr]:
    """Of the distances from `origin` and of their squares, in float64."""
    zero = constant(0, "float64", lanes)
    total, squares = builder.cell(zero), builder.cell(zero)
    for at, count in builder.strips(length, lanes):
        distance = convert(row.load(at, lanes, count), "float64") - broadcast(origin, lanes)
        distance = builder.let(distance if count is None else tirx.Select(first_lanes(count, lanes), distance, zero))
        total.set(total.get() + distance)
        squares.set(distance * distance + squares.get())
    return [builder.let(tirx.Shuffle([fold(builder, cell.get(), tirx.Add)], [0])) for cell in (total, squares)]


def _emit(builder: Builder, work: Work, config: Config) -> None:
    [data], given, lanes = work.inputs, work.parameters, work.isa.lanes("float32")
    outer, inner = data.shape[: given["axis"]], data.shape[given["axis"] :]
    length, lines, zero = builder.let(product(inner)), builder.let(product(inner[:-1])), constant(0, "float64")
    with builder.parallel(product(outer), cost=data.size * 8, grain=config["grain"]) as (start, stop):
        with builder.loop(start, stop) as number:
            row = data.pointer + number * length
            origin = builder.let(convert(row[0], "float64")) if given["centred"] else zero
            # Two vectors at a time, whose chains of sums overlap.
            total, squares = _sums(builder, row, length, origin, 2 * lanes)
            mean, variance = moments(origin, total if given["centred"] else zero, squares, inner)
            mean, inverse = (
                builder.let(broadcast(x, lanes)) for x in (mean, inverse_deviation(variance, given["epsilon"]))
            )
            with builder.loop(lines) as line:
                for at, count in builder.strips(inner[-1], lanes):
                    value = (row.load(line * inner[-1] + at, lanes, count, zeroed=True) - mean) * inverse
                    work.store([number * lines + line, at][-len(data.shape) :], value, count)


STANDARDIZE = Template("standardize", lambda work: {"grain": GRAINS}, _emit)
