"""Pooling, over any number of axes. The other axes are carried along, so every layout is the same to it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tvm import te, tirx

from relay_ops.topi.arithmetic import Expr, constant, convert, element_dtype, fill_value, index, product
from relay_ops.topi.nn.contraction import long_sum_dtype, sum_dtype
from relay_ops.topi.tensor.elementwise import keeping_nan
from relay_ops.topi.tensor.reduction import reduce
from relay_ops.topi.transcendental import exp, from_library, log


@dataclass(frozen=True)
class _Window:
    """Along one axis: the first pixel under the window, the number of pixels, their step, and the taps that count."""

    start: Expr
    pixels: Expr
    step: int
    counted: Expr


def _ceil_divide(a: Expr, b: Expr) -> Expr:
    """For `a` of at least 0."""
    return tirx.truncdiv(a + (index(b) - 1), index(b))


def any_pool(data: te.Tensor, **form: Any) -> te.Tensor:
    """The compute of every pooling operator. Its relation gives the keywords of the simplest form that fits."""
    return (reduce if "function" in form else pool if "window" in form else adaptive_pool)(data, **form)


def pool(
    data: te.Tensor,
    *,
    kind: str,
    shape: Sequence[Expr],
    axes: Sequence[int],
    window: Sequence[Expr],
    strides: Sequence[int],
    dilation: Sequence[int],
    before: Sequence[Expr],
    after: Sequence[Expr],
    count_include_pad: bool,
    divisor: int | None,
) -> te.Tensor:
    """The greatest pixel under each window, or their sum over `divisor`, which is by default their number.

    With `count_include_pad` the padding is counted too, but not what a last window covers beyond that.
    """

    def under(number: int, at: Expr) -> _Window:
        size, step = index(data.shape[axes[number]]), dilation[number]
        origin = at * strides[number] - index(before[number])

        def taps_before(limit: Expr) -> Expr:
            return tirx.min(_ceil_divide(tirx.max(limit - origin, 0), step), index(window[number]))

        first = taps_before(index(0))
        pixels = taps_before(size) - first
        counted = taps_before(size + index(after[number])) if count_include_pad else pixels
        return _Window(origin + first * step, pixels, step, counted)

    return _pooled(data, kind, shape, axes, under, divisor, product(window))


def adaptive_pool(data: te.Tensor, *, kind: str, shape: Sequence[Expr], axes: Sequence[int]) -> te.Tensor:
    """Each result covers every pixel that its share of the axis touches."""

    def under(number: int, at: Expr) -> _Window:
        size, length = index(data.shape[axes[number]]), index(shape[axes[number]])
        start = tirx.truncdiv(at * size, length)
        pixels = _ceil_divide((at + 1) * size, length) - start
        return _Window(start, pixels, 1, pixels)

    taps = product(_ceil_divide(index(data.shape[axis]), index(shape[axis])) + 1 for axis in axes)
    return _pooled(data, kind, shape, axes, under, None, taps)


def _pooled(
    data: te.Tensor,
    kind: str,
    shape: Sequence[Expr],
    axes: Sequence[int],
    under: Callable[[int, Expr], _Window],
    divisor: int | None,
    most_taps: Expr,
) -> te.Tensor:
    dtype, lengths = str(data.dtype), list(map(index, shape))

    def windows(at: Sequence[Expr]) -> list[_Window]:
        return [under(number, index(at[axis])) for number, axis in enumerate(axes)]

    def reduced(*at: Expr) -> Expr:
        source, taps = list(at), []
        for axis, window in zip(axes, windows(at), strict=True):
            taps.append(te.reduce_axis((index(0), window.pixels), name="tap"))
            source[axis] = window.start + taps[-1] * window.step
        if kind == "max":
            return _greatest(data(*source), axis=taps)
        return te.sum(
            convert(data(*source), "int64" if "int" in dtype else long_sum_dtype(dtype, most_taps)), axis=taps
        )

    total = te.compute(lengths, reduced, name=f"{kind}_pool")
    if kind == "max":
        return total

    def mean(*at: Expr) -> Expr:
        return average(total(*at), divisor or tirx.max(product(w.counted for w in windows(at)), 1), dtype)

    return te.compute(lengths, mean, name="mean")


_greatest = te.comm_reducer(keeping_nan(tirx.max), lambda dtype: fill_value(-math.inf, str(dtype)), name="greatest")


def average(total: Expr, count: Expr, dtype: str) -> Expr:
    """`total / count` as `dtype`. Eight bits round half away from zero, as in TFLite; wider integers truncate."""
    wide = element_dtype(total)
    count = convert(count, wide)
    if "float" in dtype:
        return convert(total / count, dtype)
    if dtype.endswith("int8"):
        half = tirx.truncdiv(count, constant(2, wide))
        total = total + tirx.Select(total < constant(0, wide), constant(0, wide) - half, half)
    return convert(tirx.truncdiv(total, count), dtype)


def local_response_norm(data: te.Tensor, *, axis: int, size: int, bias: float, alpha: float, beta: float) -> te.Tensor:
    """`data / (bias + alpha * m) ** beta`, where `m` is the mean square of `size` neighbours along `axis`."""
    dtype = sum_dtype(str(data.dtype))
    squares = te.compute(data.shape, lambda *at: convert(data(*at), dtype) * convert(data(*at), dtype), name="squares")
    window = {"window": [size], "strides": [1], "dilation": [1], "before": [size // 2], "after": [0]}
    mean = pool(squares, kind="avg", shape=data.shape, axes=[axis], count_include_pad=False, divisor=size, **window)

    def each(function: Callable[[Expr], Expr], source: te.Tensor) -> te.Tensor:
        """A stage of its own, since the functions name their argument many times."""
        return te.compute(data.shape, lambda *at: function(source(*at)), name="step")

    base = each(lambda m: constant(bias, dtype) + constant(alpha, dtype) * m, mean)
    if bias > 0 and alpha >= 0 and beta:
        factor = each(exp, each(lambda x: log(x) * constant(-beta, dtype), base))
    else:
        factor = each(lambda x: from_library("pow")(x, constant(-beta, dtype)), base)
    return te.compute(data.shape, lambda *at: convert(convert(data(*at), dtype) * factor(*at), str(data.dtype)), "lrn")
