"""Pooling, over any number of axes. The other axes are carried along, so every layout is the same to it."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tvm import te, tirx

from relay_ops.dtypes import BYTES, DTYPES, FLOATS, INTEGERS
from relay_ops.topi.arithmetic import (
    Bind,
    Expr,
    ceil_divide,
    constant,
    convert,
    element_dtype,
    index,
    product,
)
from relay_ops.topi.image.resize_spec import Part
from relay_ops.topi.nn.contraction import long_sum_dtype
from relay_ops.topi.tensor.reduction import reduce, reducer
from relay_ops.topi.transcendental import exp, from_library, log


@dataclass(frozen=True)
class Window:
    """Along one axis: the first pixel under the window, the number of pixels, their step, and the taps that count."""

    start: Expr
    pixels: Expr
    step: int
    counted: Expr


def window_at(options: Mapping[str, Any], number: int, size: Expr, at: Expr, bind: Bind = lambda x: x) -> Window:
    """Of output `at` along pooled axis `number`, which has `size` pixels. `options` are the keywords of `pool`."""
    step = options["dilation"][number]
    origin = bind(at * options["strides"][number] - index(options["before"][number]))

    def taps_before(limit: Expr) -> Expr:
        return bind(tirx.min(ceil_divide(tirx.max(limit - origin, 0), step), index(options["window"][number])))

    first = taps_before(index(0))
    pixels = bind(taps_before(size) - first)
    counted = taps_before(size + index(options["after"][number])) if options["count_include_pad"] else pixels
    return Window(bind(origin + first * step), pixels, step, counted)


def any_pool(data: te.Tensor, **form: Any) -> te.Tensor:
    """The compute of every pooling operator. Its relation gives the keywords of the simplest form that fits."""
    return (reduce if "function" in form else pool if "window" in form else adaptive_pool)(data, **form)


def pool(
    data: te.Tensor, *, kind: str, shape: Sequence[Expr], axes: Sequence[int], divisor: int | None, **options: Any
) -> te.Tensor:
    """The greatest pixel under each window, or their sum over `divisor`, which is by default their number.

    `options` give each axis its `window`, `strides` and `dilation`, and its padding `before` and `after`. With
    `count_include_pad` the padding is counted too, but not what a last window covers beyond that. With `empty`, that is
    the greatest of no pixels.
    """

    def under(number: int, at: Expr) -> Window:
        return window_at(options, number, index(data.shape[axes[number]]), at)

    result = _pooled(data, kind, shape, axes, under, divisor, product(options["window"]))
    if "empty" not in options:
        return result

    def filled(*at: Expr) -> Expr:
        has_pixels = tirx.all(*(under(number, index(at[axis])).pixels > 0 for number, axis in enumerate(axes)))
        return tirx.Select(has_pixels, result(*at), constant(options["empty"], str(data.dtype)))

    return te.compute(result.shape, filled, name="filled")


def adaptive_pool(
    data: te.Tensor, *, kind: str, shape: Sequence[Expr], axes: Sequence[int], parts: Sequence[Part | None] = ()
) -> te.Tensor:
    """Each result covers every pixel that its share of the axis touches. In a band, `parts` place each axis."""
    placed = [part or Part(data.shape[axis], shape[axis], 0, 0) for axis, part in itertools.zip_longest(axes, parts)]

    def under(number: int, at: Expr) -> Window:
        part = placed[number]
        size, length, at = index(part.length), index(part.size), at + index(part.first_output)
        start = tirx.truncdiv(at * size, length)
        pixels = ceil_divide((at + 1) * size, length) - start
        return Window(start - index(part.first_source), pixels, 1, pixels)

    taps = product(ceil_divide(part.length, part.size) + 1 for part in placed)
    return _pooled(data, kind, shape, axes, under, None, taps)


def _pooled(
    data: te.Tensor,
    kind: str,
    shape: Sequence[Expr],
    axes: Sequence[int],
    under: Callable[[int, Expr], Window],
    divisor: int | None,
    most_taps: Expr,
) -> te.Tensor:
    dtype, lengths = str(data.dtype), list(map(index, shape))

    def windows(at: Sequence[Expr]) -> list[Window]:
        return [under(number, index(at[axis])) for number, axis in enumerate(axes)]

    def reduced(*at: Expr) -> Expr:
        source, taps = list(at), []
        for axis, window in zip(axes, windows(at), strict=True):
            taps.append(te.reduce_axis((index(0), window.pixels), name="tap"))
            source[axis] = window.start + taps[-1] * window.step
        if kind == "max":
            return reducer("max")(data(*source), axis=taps)
        summed = "int64" if dtype in INTEGERS else long_sum_dtype(dtype, most_taps)
        return te.sum(convert(data(*source), summed), axis=taps)

    total = te.compute(lengths, reduced, name=f"{kind}_pool")
    if kind == "max":
        return total

    def mean(*at: Expr) -> Expr:
        return average(total(*at), divisor or tirx.max(product(w.counted for w in windows(at)), 1), dtype)

    return te.compute(lengths, mean, name="mean")


def average(total: Expr, count: Expr, dtype: str) -> Expr:
    """`total / count` as `dtype`. Eight bits round half away from zero, as in TFLite; wider integers truncate."""
    wide = element_dtype(total)
    count = convert(count, wide)
    if dtype in FLOATS:
        return convert(total / count, dtype)
    if dtype in BYTES:
        half = tirx.truncdiv(count, constant(2, wide))
        total = total + tirx.Select(total < constant(0, wide), constant(0, wide) - half, half)
    return convert(tirx.truncdiv(total, count), dtype)


def local_response_norm(data: te.Tensor, *, axis: int, size: int, bias: float, alpha: float, beta: float) -> te.Tensor:
    """`data / (bias + alpha * m) ** beta`, where `m` is the mean square of `size` neighbours along `axis`."""
    dtype = DTYPES[str(data.dtype)].accumulator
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
