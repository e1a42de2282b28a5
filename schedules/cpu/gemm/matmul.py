"""Matrix products. The rows of the first operand are pixels, and the columns of the second are filters."""

from collections.abc import Sequence

from tvm import tirx

from relay_ops.schedules.cpu.gemm.driver import Gemm, Place
from relay_ops.schedules.cpu.gemm.epilogue import Sums
from relay_ops.schedules.cpu.gemm.microkernel import can_multiply
from relay_ops.schedules.cpu.gemm.packing import Axis, Weights
from relay_ops.schedules.cpu.gemm.windows import Image, Origin, Windows
from relay_ops.schedules.loops.builder import Array, Builder, unravel
from relay_ops.schedules.template import Knobs, Template, Work
from relay_ops.topi.arithmetic import Expr, index, product, static


def _matrix(array: Array, *, summed_last: bool) -> tuple[Expr, Expr]:
    """The lengths of the axis that stays and of the one that is summed."""
    if len(array.shape) == 1:
        return index(1), array.shape[0]
    return (array.shape[-2], array.shape[-1]) if summed_last else (array.shape[-1], array.shape[-2])


def _number(array: Array, batch: Sequence[Expr], number: Expr) -> Expr:
    """Which of the array's matrices belongs to the result's matrix `number`. A dim of 1 is broadcast."""
    dims, found = array.shape[:-2], index(0)
    for dim, position in zip(dims, unravel(number, batch)[len(batch) - len(dims) :], strict=True):
        found = found if static(dim) == 1 else found * dim + tirx.min(position, dim - 1)
    return found


def _gemm(work: Work) -> Gemm:
    (a, b), options, shape = work.inputs, work.parameters, work.output.shape
    a_across, b_across = options["transpose_a"] and len(a.shape) > 1, options["transpose_b"] or len(b.shape) == 1
    (rows, depth), (columns, other) = _matrix(a, summed_last=not a_across), _matrix(b, summed_last=b_across)
    depth = depth if static(other) is None else other
    batch = shape[: len(shape) - (len(a.shape) > 1) - (len(b.shape) > 1)]
    if shared := static(product(b.shape[:-2])) == 1 and not a_across:
        rows = rows * product(batch)
    zero_points, one = options.get("zero_points", (0, 0)), index(1)
    blocks, channels = (depth, one) if a_across else (one, depth)
    windows = Windows(Image(a.pointer, blocks, one, rows, channels, zero_points[0]), padded=False)
    summed, kept = Axis(depth, one if b_across else columns), Axis(columns, depth if b_across else one)
    weights = Weights(
        b.pointer,
        product(b.shape[:-2]),
        lambda matrix, line, place: summed(line[0] + place) + (0 if shared else matrix * depth * columns),
        lambda _, column: kept(column),
        kept.together,
        1 if a_across else summed.together,
        zero_points[1],
        summed.outer,
        lambda number: index(0) if shared else _number(b, batch, number),
    )

    def origin(number: Expr, _: Sequence[Expr], row: Expr) -> Origin:
        return Origin(index(0) if shared else _number(a, batch, number), index(0), row)

    def write(builder: Builder, place: Place, sums: Sums) -> None:
        top = builder.let(place.number * rows + place.left)

        def indices(pixel: Expr, at: Expr) -> list[Expr]:
            return [top + pixel, place.first + at][: min(len(b.shape), 2)][-len(shape) :] if shape else []

        sums.store(work, place.filters, 0, place.has, indices)

    return Gemm(work, windows, weights, one if shared else product(batch), columns, [one], rows, origin, write)


def _knobs(work: Work) -> Knobs | None:
    a, b = work.inputs
    empty = any(static(dim) == 0 for dim in (*a.shape, *b.shape))
    return _gemm(work).knobs() if can_multiply(a.dtype, b.dtype, work.output.dtype) and not empty else None


MATMUL = Template("matmul", _knobs, lambda builder, work, config: _gemm(work).emit(builder, config))
