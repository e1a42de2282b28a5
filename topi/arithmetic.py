"""Scalar arithmetic whose result is the same on every target. It takes vectors as well."""

from __future__ import annotations

import math
import operator
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from tvm import ir, tirx

Expr: TypeAlias = Any

# The name of an identity function that the optimiser cannot see through. Each target lowers it.
FENCE = "relay_ops_fence"


def element_dtype(value: Expr) -> str:
    return str(value.ty.dtype).partition("x")[0]


def lanes_of(value: Expr) -> int:
    return int(value.ty.dtype.lanes)


def vector_dtype(dtype: str, lanes: int) -> str:
    return dtype if lanes == 1 else f"{dtype}x{lanes}"


def constant(value: Any, dtype: str) -> Expr:
    if "float" not in dtype:
        return tirx.const(int(value), dtype)
    with np.errstate(over="ignore"):
        return tirx.FloatImm(dtype, float(np.dtype(dtype).type(value)))


def convert(value: Any, dtype: str) -> Expr:
    """A number or an expression as `dtype`, with the lanes that it has."""
    if not isinstance(value, ir.Expr):
        return constant(value, dtype)
    if (element_dtype(value), dtype) == ("float64", "float16"):
        value = convert(value, "float32")  # x86 has no instruction for the direct conversion.
    return value if element_dtype(value) == dtype else value.astype(vector_dtype(dtype, lanes_of(value)))


def index(value: Any) -> Expr:
    return convert(value, "int64")


def static(value: Any) -> int | None:
    """The integer that `value` is, if that is known now."""
    return int(value) if isinstance(value, int | tirx.IntImm) else None


def product(values: Any) -> Expr:
    return reduce(lambda a, b: a * index(b), values, index(1))


def equal(a: Expr, b: Any) -> Expr:
    if element_dtype(a) == "bool":  # which TVM would compare as floats
        a, b = convert(a, "int32"), convert(b, "int32")
    return a.equal(b if isinstance(b, ir.Expr) else constant(b, element_dtype(a)))


def clamp(value: Expr, low: Any, high: Any) -> Expr:
    """NaN stays NaN."""
    dtype = element_dtype(value)
    return tirx.min(convert(high, dtype), tirx.max(convert(low, dtype), value))


def rounded_product(a: Expr, b: Expr) -> Expr:
    """`a * b`, rounded before it is used: never part of a fused multiply-add."""
    result = a * b
    if "float" not in element_dtype(result) or isinstance(result, tirx.FloatImm):
        return result
    return tirx.call_pure_extern(str(result.ty.dtype), FENCE, result)


def saturate(value: Expr, dtype: str) -> Expr:
    """Truncate a float to the integer `dtype`, clamped to its range. NaN gives the least value."""
    source, limits = np.dtype(element_dtype(value)).type, np.iinfo(dtype)
    if source is np.float16:
        return saturate(convert(value, "float32"), dtype)
    high = source(limits.max)
    if int(high) > limits.max:
        high = np.nextafter(high, source(0))
    low, high = (constant(bound, element_dtype(value)) for bound in (limits.min, high))
    value = tirx.min(tirx.max(value, low), high)
    return convert(convert(value, "int32") if limits.bits < 32 else value, dtype)


def cast(value: Expr, dtype: str) -> Expr:
    """Convert data. Floats saturate on the way to integers, as anything else differs between targets."""
    if "float" in element_dtype(value) and "int" in dtype:
        return saturate(value, dtype)
    return tirx.Not(equal(value, 0)) if dtype == "bool" else convert(value, dtype)


def fill_value(value: float, dtype: str) -> Expr:
    """An attribute such as a pad value, as an element of `dtype`."""
    if "int" in dtype:
        limits = np.iinfo(dtype)
        value = 0 if math.isnan(value) else max(limits.min, min(value, limits.max))
    return constant(bool(value) if dtype == "bool" else value, dtype)


def wrapping(operation: Any, a: Expr, b: Expr) -> Expr:
    """A sum, difference or product of data. TVM takes integers of 32 bits or more never to overflow, so ours widen."""
    dtype = element_dtype(a)
    if "float" in dtype or not dtype.endswith(("32", "64")):
        return operation(a, b)
    signed, wide = dtype.removeprefix("u"), "int64" if dtype.endswith("32") else "int128"
    return tirx.Cast(dtype, operation(*(tirx.Cast(wide, tirx.Cast(signed, x)) for x in (a, b))))


def is_negative(x: Expr) -> Expr:
    """TVM's analyser aborts the process on a condition that an unsigned integer is below zero."""
    return tirx.const(False, "bool") if element_dtype(x).startswith("uint") else x < constant(0, element_dtype(x))


def negative(x: Expr) -> Expr:
    dtype = element_dtype(x)
    return x * constant(-1, dtype) if "float" in dtype else wrapping(operator.sub, constant(0, dtype), x)


def divide_integers(a: Expr, b: Expr) -> Expr:
    """Truncated, and without the two traps of x86: a zero divisor gives 0, and the least value / -1 wraps."""
    dtype = element_dtype(a)
    negates = equal(b, -1) if dtype.startswith("int") else tirx.const(False, "bool")
    quotient = tirx.Div(a, tirx.Select(tirx.any(equal(b, 0), negates), constant(1, dtype), b))
    return tirx.Select(equal(b, 0), constant(0, dtype), tirx.Select(negates, negative(a), quotient))


def floor_divide_integers(a: Expr, b: Expr) -> Expr:
    quotient = divide_integers(a, b)
    inexact = tirx.Not(tirx.any(equal(b, 0), equal(wrapping(operator.mul, quotient, b), a)))
    return quotient - convert(tirx.all(inexact, tirx.Not(equal(is_negative(a), is_negative(b)))), element_dtype(a))
