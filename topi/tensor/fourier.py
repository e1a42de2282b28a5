"""The discrete Fourier transform. In TE each element sums its whole row, so a template does better."""

import math
from collections.abc import Sequence

from tvm import te, tirx

from relay_ops.topi.arithmetic import Expr, constant, convert, equal, index, static
from relay_ops.topi.transcendental import from_library

# The real and the imaginary part.
Complex = tuple[Expr, Expr]


def times(a: Complex, b: Complex) -> Complex:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def root(power: Expr, period: Expr) -> Complex:
    """`exp(-2 pi i power / period)` in float64. Quarter turns are taken out as integers, and so lose nothing."""
    quarters = tirx.truncdiv(8 * power + period, 2 * period)
    angle = convert(4 * power - quarters * period, "float64") / convert(period, "float64")
    cos, sin = (from_library(name)(angle * constant(-math.pi / 2, "float64")) for name in ("cos", "sin"))
    odd = equal(quarters & 1, 1)
    sign = tirx.Select(equal(quarters & 2, 2), constant(-1, "float64"), constant(1, "float64"))
    return sign * tirx.Select(odd, sin, cos), sign * tirx.Select(odd, cos * constant(-1, "float64"), sin)


def fft(data: te.Tensor, *, shape: Sequence[Expr], inverse: bool) -> te.Tensor:
    """The last axis holds a number's parts, and the one before it is transformed."""
    length, lengths = index(data.shape[-2]), list(map(index, shape))
    step, period = te.reduce_axis((index(0), length)), tirx.max(length, index(1))

    def summed(*at: Expr) -> Expr:
        *row, frequency, part = at
        real = convert(data(*row, step.var, index(0)), "float64")
        is_real = static(data.shape[-1]) == 1
        imaginary = convert(0 if is_real else data(*row, step.var, index(1)), "float64")
        power = tirx.truncmod(frequency * step.var, period)
        term = times((real, imaginary), root(period - power if inverse else power, period))
        return te.sum(tirx.Select(equal(part, 0), *term), axis=step)

    total, divisor = te.compute(lengths, summed, name="total"), convert(period if inverse else 1, "float64")
    return te.compute(lengths, lambda *at: convert(total(*at) / divisor, str(data.dtype)), name="fft")
