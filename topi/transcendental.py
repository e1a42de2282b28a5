"""Transcendental functions of floats.

Those that follow convolutions are plain arithmetic below float64, with no branch and no call, so that they
vectorise on every target. They err by a few units in the last place of a float32, and take vectors as well.
"""

import math
import operator
from collections.abc import Callable
from functools import reduce, wraps

from tvm import tirx

from relay_ops.topi.arithmetic import (
    Expr,
    broadcast,
    clamp,
    constant,
    convert,
    element_dtype,
    equal,
    lanes_of,
    vector_dtype,
)

# ln 2 in two parts. The first has 9 bits, so its product with any exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
# Adding this rounds a float32 to an integer, and leaves that integer in the low bits.
_ROUNDER = 1.5 * 2**23
_SQRT_HALF_BITS = 0x3F3504F3
# The series of exp after `1 + r`, highest power first, with the minimax coefficients of the Cephes library.
_EXP_TAIL = (1.9875691500e-4, 1.3981999507e-3, 8.3334519073e-3, 4.1665795894e-2, 1.6666665459e-1, 0.5)


def _f(value: float) -> Expr:
    return constant(value, "float32")


def _i(value: int) -> Expr:
    return constant(value, "int32")


def _as(dtype: str, x: Expr) -> Expr:
    return tirx.reinterpret(vector_dtype(dtype, lanes_of(x)), x)


def _select(condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
    lanes = lanes_of(condition)
    return tirx.Select(condition, broadcast(if_true, lanes), broadcast(if_false, lanes))


def polynomial(x: Expr, *coefficients: float, times: Callable[[Expr, Expr], Expr] = operator.mul) -> Expr:
    """By Horner's rule. The highest power comes first."""
    terms = (constant(coefficient, element_dtype(x)) for coefficient in coefficients)
    return reduce(lambda total, term: times(total, x) + term, terms)


def from_library(name: str) -> Callable[..., Expr]:
    """The function that C and CUDA both have under this name. It takes no vectors."""

    def apply(*operands: Expr) -> Expr:
        dtype = element_dtype(operands[0])
        if dtype == "float64":
            return tirx.call_pure_extern(dtype, name, *operands)
        return convert(tirx.call_pure_extern("float32", f"{name}f", *(convert(x, "float32") for x in operands)), dtype)

    return apply


def _below_float64(function: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    """A function of float32 serves float16 too. float64 goes to the library's function of the same name."""

    @wraps(function)
    def apply(x: Expr) -> Expr:
        if element_dtype(x) == "float64":
            return from_library(function.__name__)(x)
        return convert(function(convert(x, "float32")), element_dtype(x))

    return apply


def _expm1_near_zero(r: Expr) -> Expr:
    """For `|r| <= ln(2) / 2`."""
    return polynomial(r, *_EXP_TAIL) * (r * r) + r


def _exp(x: Expr, least: float) -> Expr:
    """`2^n * exp(r)`, where `x = n ln 2 + r`. Arguments below `least` count as that."""
    z = clamp(x, least, 89)
    shifted = z * _f(1 / math.log(2)) + _f(_ROUNDER)
    n = shifted - _f(_ROUNDER)
    r = n * _f(-_LN2_LOW) + (n * _f(-_LN2_HIGH) + z)
    return _scaled_exp(r, shifted)


def _scaled_exp(r: Expr, shifted: Expr) -> Expr:
    """`2^n * exp(r)`, where `shifted` is `n + _ROUNDER`."""
    # Two factors, since 2^n itself is no normal float where the result overflows or is subnormal.
    bits = _as("int32", shifted)
    half = bits >> _i(1)
    first, second = (_as("float32", (part + _i(127)) << _i(23)) for part in (half, bits - half))
    return (_expm1_near_zero(r) + _f(1)) * first * second


@_below_float64
def exp(x: Expr) -> Expr:
    return _exp(x, -104)


def raised_exp(x: Expr) -> Expr:
    """`2^32 * exp(x)` for a float32 that is at most 0, in fewer steps. It is 0 or normal, so it is fast to multiply."""
    bias = 127 + 32
    z = tirx.max(_f(-bias * math.log(2)), x)
    shifted = z * _f(1 / math.log(2)) + _f(_ROUNDER + bias)
    # One step is enough: it errs by less than the rounding of `x` itself.
    r = (shifted - _f(_ROUNDER + bias)) * _f(-math.log(2)) + z
    return polynomial(r, *_EXP_TAIL, 1, 1) * _as("float32", _as("int32", shifted) << _i(23))


@_below_float64
def exp2(x: Expr) -> Expr:
    z = clamp(x, -151, 129)
    n = tirx.nearbyint(z)
    return _scaled_exp((z - n) * _f(math.log(2)), n + _f(_ROUNDER))


@_below_float64
def expm1(x: Expr) -> Expr:
    return _select(tirx.abs(x) < _f(math.log(2) / 2), _expm1_near_zero(x), _exp(x, -20) - _f(1))


def sigmoid(x: Expr) -> Expr:
    if element_dtype(x) == "float64":
        return constant(1, "float64") / (constant(1, "float64") + exp(-x))
    # `exp(-x) = 2^n * exp(-r)`, in fewer steps than `_exp` takes. Past 20 the sum is 1 anyway, and 2^128 may be
    # infinite, as the result is subnormal there.
    z = clamp(convert(x, "float32"), -89, 20)
    shifted = z * _f(-1 / math.log(2)) + _f(_ROUNDER + 127)
    n = shifted - _f(_ROUNDER + 127)
    r = n * _f(_LN2_LOW) + (n * _f(_LN2_HIGH) + z)
    series = polynomial(r, *(term * (-1) ** (place + 1) for place, term in enumerate((*_EXP_TAIL, 1, 1))))
    power = _as("float32", _as("int32", shifted) << _i(23))
    return convert(_f(1) / (series * power + _f(1)), element_dtype(x))


def _logarithm(x: Expr, combine: Callable[[Expr, Expr], Expr]) -> Expr:
    """`combine(e, ln m)`, where `x = m * 2^e` and m is within a factor of the square root of 2 from 1."""
    subnormal = x < _f(2.0**-126)
    bits = _as("int32", x * _select(subnormal, _f(2.0**23), _f(1))) & _i(0x7FFFFFFF)
    offset = bits - _i(_SQRT_HALF_BITS)
    f = _as("float32", (offset & _i(0x7FFFFF)) + _i(_SQRT_HALF_BITS)) - _f(1)
    exponent = convert(offset >> _i(23), "float32") - _select(subnormal, _f(23), _f(0))
    # ln m = 2 atanh(s) = 2s + s * series, and 2s = f - s * f, which keeps the leading term exact.
    s = f / (f + _f(2))
    square = s * s
    value = combine(exponent, f - s * (f - square * polynomial(square, 2 / 9, 2 / 7, 2 / 5, 2 / 3)))
    special = _select(equal(x, 0), _f(-math.inf), _f(math.nan))
    return _select(x > _f(0), _select(x < _f(math.inf), value, x), special)


@_below_float64
def log(x: Expr) -> Expr:
    return _logarithm(x, lambda e, rest: e * _f(_LN2_HIGH) + (e * _f(_LN2_LOW) + rest))


@_below_float64
def log2(x: Expr) -> Expr:
    return _logarithm(x, lambda e, rest: rest * _f(1 / math.log(2)) + e)


@_below_float64
def log10(x: Expr) -> Expr:
    high = 77 / 256
    return _logarithm(x, lambda e, rest: e * _f(high) + (e * _f(math.log10(2) - high) + rest * _f(1 / math.log(10))))


@_below_float64
def log1p(x: Expr) -> Expr:
    # The second term gives back what rounding the sum lost.
    total = x + _f(1)
    lost = _select(tirx.abs(x) < _f(1), (x - (total - _f(1))) / total, _f(0))
    return log(total) + lost


@_below_float64
def tanh(x: Expr) -> Expr:
    """The 13/6 rational approximation of Eigen."""
    z = clamp(x, -9, 9)
    square = z * z
    odd = polynomial(
        square,
        -2.76076847742355e-16,
        2.00018790482477e-13,
        -8.60467152213735e-11,
        5.12229709037114e-08,
        1.48572235717979e-05,
        6.37261928875436e-04,
        4.89352455891786e-03,
    )
    even = polynomial(square, 1.19825839466702e-06, 1.18534705686654e-04, 2.26843463243900e-03, 4.89352518554385e-03)
    return _saturating(x, 9, z * (odd / even))


@_below_float64
def erf(x: Expr) -> Expr:
    """The 9/12 rational approximation of XLA."""
    limit = 3.832506856900711  # from here on, the nearest float32 is 1
    z = clamp(x, -limit, limit)
    square = z * z
    odd = polynomial(
        square,
        2.2905065861350646e-4,
        3.4082910107109506e-3,
        5.0955695062380861e-2,
        0.18520832239976145,
        1.128379143519084,
    )
    even = polynomial(
        square,
        -1.1791602954361697e-7,
        2.3547966471313185e-5,
        1.0179625278914885e-3,
        1.4070470171167667e-2,
        0.11098505178285362,
        0.49746925110067538,
        1.0,
    )
    return _saturating(x, limit, z * (odd / even))


def _saturating(x: Expr, limit: float, approximation: Expr) -> Expr:
    """Within -1 and 1, and exactly those past the limit: `x * (1 + erf(x))` must fall to zero."""
    return clamp(_select(tirx.abs(x) >= _f(limit), x, approximation), -1, 1)
