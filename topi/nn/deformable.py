"""The samples that a deformable convolution multiplies by its weights."""

import operator
from collections.abc import Sequence
from functools import reduce

from tvm import te, tirx

from relay_ops.dtypes import DTYPES
from relay_ops.topi.arithmetic import Expr, clamp, constant, convert, index, saturate


def deformable_columns(
    data: te.Tensor,
    offset: te.Tensor,
    mask: te.Tensor | None = None,
    *,
    shape: Sequence[Expr],
    window: Sequence[int],
    strides: Sequence[int],
    dilation: Sequence[int],
    before: Sequence[Expr],
    deformable_groups: int,
    fades: bool,
) -> te.Tensor:
    """Bilinear samples of an NHWC image. `shape` is [N, H, W, blocks, taps, the channels of a block].

    The channels of a block share their offsets, so the innermost loop blends four runs of memory.
    Pixels outside the image are zeros. Unless it `fades`, so is every sample before the first row or column.
    """
    dtype, taps = DTYPES[str(data.dtype)].accumulator, window[0] * window[1]
    zero, one = constant(0, dtype), constant(1, dtype)

    def neighbours(position: Expr, size: Expr) -> list[tuple[Expr, Expr, Expr]]:
        """Along one axis, for the two pixels around a position: where each lies, its weight, and whether it counts."""
        floor = tirx.floor(position)
        first, fraction = index(saturate(floor, "int32")), position - floor
        counts = tirx.all(first >= -int(fades), first < size)
        return [
            (clamp(first, 0, size - 1), one - fraction, tirx.all(counts, first >= 0)),
            (clamp(first + 1, 0, size - 1), fraction, tirx.all(counts, first + 1 < size)),
        ]

    def sample(image: Expr, y: Expr, x: Expr, block: Expr, tap: Expr, channel: Expr) -> Expr:
        point = tirx.truncdiv(block, index(shape[3] // deformable_groups)) * taps + tap
        places = (y, tirx.truncdiv(tap, index(window[1]))), (x, tirx.truncmod(tap, index(window[1])))
        sides = []
        for axis, (at, step) in enumerate(places):
            regular = at * strides[axis] - index(before[axis]) + step * dilation[axis]
            position = convert(regular, dtype) + convert(offset(image, y, x, 2 * point + axis), dtype)
            sides.append(neighbours(position, index(data.shape[1 + axis])))
        terms = [
            tirx.Select(
                tirx.all(in_rows, in_columns),
                convert(data(image, row, column, block * shape[5] + channel), dtype) * (down * across),
                zero,
            )
            for row, down, in_rows in sides[0]
            for column, across, in_columns in sides[1]
        ]
        total = reduce(operator.add, terms)
        return convert(total if mask is None else total * convert(mask(image, y, x, point), dtype), str(data.dtype))

    return te.compute(list(map(index, shape)), sample, name="deformable_columns")
