"""The builders of convolutions, with Relay's argument orders."""

from __future__ import annotations

from collections.abc import Callable

from relay_ops.ir.expr import Call, Expr
from relay_ops.operators.common import documented
from relay_ops.operators.nn.windows import Sizes, spatial_axes, window_call


def _convolution(rank: int) -> Callable[..., Call]:
    name = f"nn.conv{rank}d"

    def build(
        data: Expr,
        weight: Expr,
        strides: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        channels: int | None = None,
        kernel_size: Sizes | None = None,
        data_layout: str = "NC" + spatial_axes(rank),
        kernel_layout: str = "OI" + spatial_axes(rank),
        out_layout: str = "",
        out_dtype: str = "",
    ) -> Call:
        return window_call(name, rank, locals())

    summary = "Convolve float data. `padding` is one number, one for each axis, or all befores and then all afters."
    return documented(build, name, summary)


def _transposed(rank: int) -> Callable[..., Call]:
    name = f"nn.conv{rank}d_transpose"

    def build(
        data: Expr,
        weight: Expr,
        strides: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        channels: int | None = None,
        kernel_size: Sizes | None = None,
        data_layout: str = "NC" + spatial_axes(rank),
        kernel_layout: str = "IO" + spatial_axes(rank),
        out_layout: str = "",
        output_padding: Sizes = 0,
        out_dtype: str = "",
    ) -> Call:
        return window_call(name, rank, locals())

    summary = "The transpose of a convolution. `padding` is cut off the result, and `output_padding` added at its end."
    return documented(build, name, summary)


conv1d, conv2d, conv3d = map(_convolution, (1, 2, 3))
conv1d_transpose, conv2d_transpose, conv3d_transpose = map(_transposed, (1, 2, 3))


def quantized_conv2d(
    data: Expr,
    kernel: Expr,
    input_zero_point: Expr,
    kernel_zero_point: Expr,
    input_scale: Expr,
    kernel_scale: Expr,
    kernel_size: Sizes | None,
    channels: int | None,
    strides: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    data_layout: str = "NCHW",
    kernel_layout: str = "OIHW",
    out_layout: str = "",
    out_dtype: str = "int32",
) -> Call:
    """Convolve 8-bit data, less the zero points, to int32. The kernel may have a zero point for each filter."""
    return window_call("qnn.conv2d", 2, {**locals(), "weight": kernel})


def quantized_conv2d_transpose(
    data: Expr,
    weight: Expr,
    input_zero_point: Expr,
    kernel_zero_point: Expr,
    input_scale: Expr,
    kernel_scale: Expr,
    strides: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    channels: int | None = None,
    kernel_size: Sizes | None = None,
    data_layout: str = "NCHW",
    kernel_layout: str = "IOHW",
    out_layout: str = "",
    output_padding: Sizes = 0,
    out_dtype: str = "int32",
) -> Call:
    """The transpose of `qnn.conv2d`."""
    return window_call("qnn.conv2d_transpose", 2, locals())
