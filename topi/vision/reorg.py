"""Darknet's rearrangement of pixels into channels."""

from collections.abc import Sequence

from tvm import te, tirx

from relay_ops.topi.arithmetic import Expr, index


def yolo_reorg(data: te.Tensor, *, shape: Sequence[Expr], stride: int) -> te.Tensor:
    """An image's memory is read as if it had `stride` times the height and width, and its phases become channels."""
    lengths, step = list(map(index, shape)), index(stride)
    channels, height, width = map(index, data.shape[1:])

    def split(value: Expr, divisor: Expr) -> tuple[Expr, Expr]:
        return tirx.truncdiv(value, tirx.max(divisor, 1)), tirx.truncmod(value, tirx.max(divisor, 1))

    def element(image: Expr, c: Expr, y: Expr, x: Expr) -> Expr:
        row, column = split((c * lengths[2] + y) * lengths[3] + x, width)
        phase, row = split(row, tirx.truncdiv(channels, step * step) * height)
        down, across = split(phase, step)
        row, column = split(((row * step + down) * width + column) * step + across, width)
        return data(image, *split(row, height), column)

    return te.compute(lengths, element, name="yolo_reorg")
