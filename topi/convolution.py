"""Convolution."""

from __future__ import annotations

from collections.abc import Sequence

from tvm import te, tirx

from topi.arithmetic import Expr, constant, convert, index


def conv2d(
    data: te.Tensor,
    weight: te.Tensor,
    *,
    shape: Sequence[Expr],
    strides: Sequence[int],
    before: Sequence[Expr],
    dilation: Sequence[int],
    groups: int,
    data_layout: str,
    kernel_layout: str,
    out_dtype: str,
) -> te.Tensor:
    """Cross-correlation over zero-padded data. `before` is the padding above and to the left."""
    image = dict(zip(data_layout, map(index, data.shape), strict=True))
    kernel = dict(zip(kernel_layout, map(index, weight.shape), strict=True))
    taps = {name: te.reduce_axis((index(0), kernel[name]), name=name) for name in "IHW"}
    dtype = "float32" if out_dtype == "float16" else out_dtype

    def element(*indices: Expr) -> Expr:
        at = dict(zip(data_layout, map(index, indices), strict=True))
        group = tirx.truncdiv(at["C"], tirx.truncdiv(kernel["O"], index(groups)))
        source = {"N": at["N"], "C": group * kernel["I"] + taps["I"]}
        for name, stride, pad, step in zip("HW", strides, before, dilation, strict=True):
            source[name] = at[name] * stride - index(pad) + taps[name] * step
        inside = tirx.all(*(tirx.all(source[name] >= 0, source[name] < image[name]) for name in "HW"))
        pixel = convert(data(*(source[name] for name in data_layout)), dtype)
        factor = convert(weight(*({**taps, "O": at["C"]}[name] for name in kernel_layout)), dtype)
        return te.sum(tirx.if_then_else(inside, pixel, constant(0, dtype)) * factor, axis=list(taps.values()))

    total = te.compute(list(map(index, shape)), element, name="conv2d")
    return total if dtype == out_dtype else te.compute(total.shape, lambda *at: convert(total(*at), out_dtype))
