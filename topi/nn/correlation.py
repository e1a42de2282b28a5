"""FlowNet's correlation of two images."""

from collections.abc import Sequence

from tvm import te, tirx

from relay_ops.topi.arithmetic import Expr, convert, index
from relay_ops.topi.nn.contraction import long_sum_dtype


def correlation(
    first: te.Tensor,
    second: te.Tensor,
    *,
    shape: Sequence[Expr],
    kernel_size: int,
    max_displacement: int,
    stride1: int,
    stride2: int,
    is_multiply: bool,
) -> te.Tensor:
    """Of padded NHWC images, so that each sum runs along memory. The result has a channel for each displacement."""
    channels, radius = index(first.shape[3]), max_displacement // stride2
    terms, side = channels * kernel_size**2, index(2 * radius + 1)
    dtype = long_sum_dtype(str(first.dtype), terms)
    down, across, channel = (
        te.reduce_axis((index(0), index(n)), name="k") for n in (kernel_size, kernel_size, channels)
    )

    def total(image: Expr, y: Expr, x: Expr, displacement: Expr) -> Expr:
        y, x = (at * stride1 + max_displacement + tap for at, tap in ((y, down), (x, across)))
        dy, dx = ((part(displacement, side) - radius) * stride2 for part in (tirx.truncdiv, tirx.truncmod))
        a, b = convert(first(image, y, x, channel), dtype), convert(second(image, y + dy, x + dx, channel), dtype)
        return te.sum(a * b if is_multiply else tirx.abs(a - b), axis=[down, across, channel])

    sums = te.compute(list(map(index, shape)), total, name="correlation")
    return te.compute(sums.shape, lambda *at: convert(sums(*at) / convert(terms, dtype), str(first.dtype)), name="mean")
