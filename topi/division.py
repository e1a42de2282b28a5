"""Quotients and remainders. Those of floats start from C's `fmod`, which is exact, as Python's and NumPy's do."""

import operator
from collections.abc import Callable

from tvm import tirx

from relay_ops.dtypes import DTYPES
from relay_ops.topi.arithmetic import (
    Expr,
    constant,
    convert,
    divide_integers,
    element_dtype,
    equal,
    floor_divide_integers,
    is_float,
    wrapping,
)
from relay_ops.topi.transcendental import from_library


def divide(a: Expr, b: Expr) -> Expr:
    return a / b if is_float(a) else divide_integers(a, b)


def mod(a: Expr, b: Expr) -> Expr:
    """With the sign of `a`."""
    if is_float(a):
        return from_library("fmod")(a, b)
    return wrapping(operator.sub, a, wrapping(operator.mul, divide_integers(a, b), b))


def floor_mod_integers(a: Expr, b: Expr) -> Expr:
    return wrapping(operator.sub, a, wrapping(operator.mul, floor_divide_integers(a, b), b))


def _has_wrong_sign(rest: Expr, b: Expr) -> Expr:
    zero = constant(0, element_dtype(b))
    return tirx.any(tirx.all(rest < zero, b > zero), tirx.all(rest > zero, b < zero))


def _floor_mod(a: Expr, b: Expr, rest: Expr) -> Expr:
    dtype = element_dtype(b)
    zero = from_library("copysign")(constant(0, dtype), b)
    return tirx.Select(equal(rest, 0), zero, tirx.Select(_has_wrong_sign(rest, b), rest + b, rest))


def _floor_divide(a: Expr, b: Expr, rest: Expr) -> Expr:
    dtype = element_dtype(b)
    wide = DTYPES[dtype].accumulator
    a, b, rest = (convert(x, wide) for x in (a, b, rest))
    # A whole number but for its roundings.
    near = (a - rest) / b - convert(_has_wrong_sign(rest, b), wide)
    whole = tirx.floor(near) + convert(near - tirx.floor(near) > constant(0.5, wide), wide)
    return convert(tirx.Select(equal(b, 0), a / b, from_library("copysign")(whole, a / b)), dtype)


# Functions of two floats and of their `mod`, which is a stage of its own so that it is computed once.
FROM_REMAINDER: dict[str, Callable[[Expr, Expr, Expr], Expr]] = {"floor_mod": _floor_mod, "floor_divide": _floor_divide}
