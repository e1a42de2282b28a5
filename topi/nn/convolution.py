"""Convolution and transposed convolution, over any number of axes and in any layout."""

from collections.abc import Sequence
from functools import partial

from tvm import te, tirx

from relay_ops.topi.arithmetic import Expr, equal, index
from relay_ops.topi.named_axes import NamedAxes
from relay_ops.topi.nn.contraction import factor, narrowed, sum_dtype, zero_at


def _convolution(
    data: te.Tensor,
    weight: te.Tensor,
    *vectors: te.Tensor,
    transposed: bool,
    shape: Sequence[Expr],
    strides: Sequence[int],
    before: Sequence[Expr],
    dilation: Sequence[int],
    groups: int,
    data_layout: str,
    kernel_layout: str,
    out_dtype: str,
    out_layout: str = "",
    zero_points: Sequence[Expr] = (0, 0),
    irregular: bool = False,
) -> te.Tensor:
    """Cross-correlation over padded data, or its transpose. `before` is the padding ahead of each spatial axis.

    `zero_points` are taken off the data and the weight, and padding adds nothing to a sum. The weight's axis I
    counts the channels of one group and O all filters; when transposed, I counts all and O those of one group.
    `irregular` tells templates that the weights suit only a direct sum.
    """
    image, kernel, result = map(NamedAxes, (data_layout, kernel_layout, out_layout or data_layout))
    sizes, window = image.lengths(data.shape), {"I": index(1)} | kernel.lengths(weight.shape)
    spatial, dtype = "DHW"[-len(strides) :], sum_dtype(out_dtype, data, weight)
    channels = tirx.truncdiv(window["I"], index(groups)) if transposed else window["I"]
    filters = window["O"] if transposed else tirx.truncdiv(window["O"], index(groups))
    taps = {name: te.reduce_axis((index(0), window[name]), name=name) for name in spatial}
    channel = te.reduce_axis((index(0), channels), name="I")

    def element(*indices: Expr) -> Expr:
        at = result.position(indices)
        group = tirx.truncdiv(at["C"], filters) if groups > 1 else index(0)
        source, inside = {"N": at["N"], "C": group * channels + channel}, []
        for name, stride, pad, step in zip(spatial, strides, before, dilation, strict=True):
            if transposed:
                spread = at[name] + index(pad) - taps[name] * step
                source[name] = tirx.truncdiv(spread, index(stride))
                inside.append(equal(source[name] * stride, spread))
            else:
                source[name] = at[name] * stride - index(pad) + taps[name] * step
            inside += [source[name] >= 0, source[name] < sizes[name]]
        pair = {"I": source["C"], "O": at["C"] - group * filters} if transposed else {"I": channel, "O": at["C"]}
        data_zero = zero_at(zero_points[0], (data, weight, *vectors), source["C"], channels * groups)
        weight_zero = zero_at(zero_points[1], (data, weight, *vectors), at["C"], filters * groups)
        pixel = factor(data(*image.indices(source)), data_zero, dtype)
        tap = factor(weight(*kernel.indices(taps | pair)), weight_zero, dtype)
        return te.sum(pixel * tap, axis=[*taps.values(), channel], where=tirx.all(*inside))

    return narrowed(te.compute(list(map(index, shape)), element, name="convolution"), out_dtype)


convolve = partial(_convolution, transposed=False)
convolve_transposed = partial(_convolution, transposed=True)
