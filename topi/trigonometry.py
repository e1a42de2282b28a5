"""Sine and cosine in plain arithmetic, which vectorises. Vocoders take one of every activation.

They err by under two units in the last place of a float32, however large the angle.
"""

import math
from functools import partial

from tvm import tirx

from relay_ops.topi.arithmetic import Expr, add_up, constant, convert, element_dtype, equal
from relay_ops.topi.transcendental import from_library, polynomial

# Adding this rounds a float32 to an integer, and leaves that integer in the low bits.
_ROUNDER = 1.5 * 2**23
# Smaller angles have under 2^13 quarter turns.
_LARGE = 8192
# The binary fraction of 2 / pi, in hexadecimal. A float32 times one group of it is exact in float64.
_TWO_OVER_PI = "A2F9836 E4E4415 29FC275 7D1F534 DDC0DB6 295993C 439041F"
# Taylor's series in the square of the angle, the highest power first.
_SINE, _COSINE = ([(-1) ** (n // 2) / math.factorial(n) for n in range(top, -1, -2)] for top in (9, 10))

_f = partial(constant, dtype="float32")
_d = partial(constant, dtype="float64")


def _quarter_turn() -> list[float]:
    """pi / 2 as a sum of 77 bits. All but the last term have 11, so their products with a number of turns are exact."""
    bits = 2**272 // int(_TWO_OVER_PI.replace(" ", ""), 16)
    return [*((bits >> shift & 0x7FF) * 2.0 ** (shift - 76) for shift in (66, 55, 44, 33)), bits % 2**33 * 2.0**-76]


def _small(x: Expr) -> tuple[Expr, Expr]:
    """The nearest number of quarter turns plus `_ROUNDER`, and the rest of the angle. After Cody and Waite."""
    shifted = x * _f(2 / math.pi) + _f(_ROUNDER)
    turns, rest = shifted - _f(_ROUNDER), x
    for part in _quarter_turn():
        rest = turns * _f(-part) + rest
    return shifted, rest


def _large(x: Expr) -> tuple[Expr, Expr]:
    """The same, with whole turns dropped from each exact part of the product. After Payne and Hanek."""
    groups = enumerate(_TWO_OVER_PI.split(), 1)
    parts = [convert(x, "float64") * _d(int(group, 16) * 2.0 ** (-28 * place - 2)) for place, group in groups]
    quarters = add_up(part - tirx.nearbyint(part) for part in parts) * _d(4)
    turns = tirx.nearbyint(quarters)
    return convert(turns, "float32") + _f(_ROUNDER), convert((quarters - turns) * _d(math.pi / 2), "float32")


def _sine(shifted: Expr, rest: Expr, *, ahead: int) -> Expr:
    """Of the angle that is so many quarter turns `ahead`."""
    quadrant, square = tirx.reinterpret("int32", shifted) + ahead, rest * rest
    sine = tirx.Select(equal(rest, 0), rest, polynomial(square, *_SINE[:-1]) * (square * rest) + rest)
    value = tirx.Select(equal(quadrant & 1, 0), sine, polynomial(square, *_COSINE))
    return tirx.Select(equal(quadrant & 2, 0), value, value * _f(-1))


def _wave(x: Expr, *, name: str, ahead: int) -> Expr:
    if element_dtype(x) == "float64":
        return from_library(name)(x)
    angle = convert(x, "float32")
    small, large = (_sine(*reduced(angle), ahead=ahead) for reduced in (_small, _large))
    return convert(tirx.if_then_else(tirx.abs(angle) < _f(_LARGE), small, large), element_dtype(x))


sin = partial(_wave, name="sin", ahead=0)
cos = partial(_wave, name="cos", ahead=1)
