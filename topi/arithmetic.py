"""Scalar arithmetic whose result is the same on every target. It takes vectors as well."""

import math
import operator
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from tvm import ir, tirx

from relay_ops.dtypes import DTYPES, FLOATS, HALVES, INTEGERS, SIGNED, UNSIGNED

Expr: TypeAlias = Any
# Names a value so that it is computed once. In TE, which has no statements, it is the identity.
Bind: TypeAlias = Callable[[Expr], Expr]

# The name of an identity function that the optimiser cannot see through. Each target lowers it.
FENCE = "relay_ops_fence"


def element_dtype(value: Expr) -> str:
    return str(value.ty.dtype).partition("x")[0]


def is_float(value: Expr) -> bool:
    return element_dtype(value) in FLOATS


def lanes_of(value: Expr) -> int:
    return int(value.ty.dtype.lanes)


def vector_dtype(dtype: str, lanes: int) -> str:
    return dtype if lanes == 1 else f"{dtype}x{lanes}"


def broadcast(value: Expr, lanes: int) -> Expr:
    return value if lanes_of(value) == lanes else tirx.Broadcast(value, lanes)


def constant(value: Any, dtype: str, lanes: int = 1) -> Expr:
    if lanes > 1:
        return tirx.Broadcast(constant(value, dtype), lanes)
    if dtype not in FLOATS:
        return tirx.const(int(value), dtype)
    with np.errstate(over="ignore"):
        return tirx.FloatImm(dtype, float(np.dtype(dtype).type(value)))


def convert(value: Any, dtype: str) -> Expr:
    """A number or an expression as `dtype`, with the lanes that it has."""
    if not isinstance(value, ir.Expr):
        return constant(value, dtype)
    if element_dtype(value) == "float64" and dtype in HALVES:
        value = convert(value, "float32")  # x86 has no instruction for the direct conversion.
    return value if element_dtype(value) == dtype else value.astype(vector_dtype(dtype, lanes_of(value)))


def widened(value: Expr) -> Expr:
    """In the dtype that it is computed in, which differs only for half floats."""
    return convert(value, DTYPES[element_dtype(value)].accumulator)


def index(value: Any) -> Expr:
    return convert(value, "int64")


def static(value: Any) -> int | None:
    """The integer that `value` is, if that is known now."""
    return int(value) if isinstance(value, int | tirx.IntImm) else None


def ceil_divide(a: Any, b: Any) -> Expr:
    """For `a` above `-b`, and `b` above 0."""
    return tirx.truncdiv(index(a) + index(b) - 1, index(b))


def product(values: Iterable[Any]) -> Expr:
    return reduce(lambda a, b: a * index(b), values, index(1))


def add_up(terms: Iterable[Expr]) -> Expr:
    """In their order, and from no zero."""
    return reduce(operator.add, terms)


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
    if not is_float(result) or isinstance(result, tirx.FloatImm):
        return result
    return tirx.call_pure_extern(str(result.ty.dtype), FENCE, result)


def saturate(value: Expr, dtype: str) -> Expr:
    """Truncate a float to the integer `dtype`, clamped to its range. NaN gives the least value."""
    value = widened(value)
    source, limits = np.dtype(element_dtype(value)).type, DTYPES[dtype]
    high = source(limits.max)
    if int(high) > limits.max:
        high = np.nextafter(high, source(0))
    low, high = (constant(bound, element_dtype(value)) for bound in (limits.min, high))
    value = tirx.min(tirx.max(value, low), high)
    return convert(convert(value, "int32") if limits.bits < 32 else value, dtype)


def cast(value: Expr, dtype: str) -> Expr:
    """Convert data. Floats saturate on the way to integers, as anything else differs between targets."""
    if is_float(value) and dtype in INTEGERS:
        return saturate(value, dtype)
    return tirx.Not(equal(value, 0)) if dtype == "bool" else convert(value, dtype)


def fill_value(value: float, dtype: str) -> Expr:
    """An attribute such as a pad value, as an element of `dtype`."""
    if dtype in INTEGERS:
        limits = DTYPES[dtype]
        value = 0 if math.isnan(value) else max(limits.min, min(value, limits.max))
    return constant(bool(value) if dtype == "bool" else value, dtype)


def wrapping(operation: Callable[[Expr, Expr], Expr], a: Expr, b: Expr) -> Expr:
    """A sum, difference or product of data. TVM takes integers of 32 bits or more never to overflow, so ours widen."""
    dtype = element_dtype(a)
    if dtype in FLOATS or DTYPES[dtype].bits < 32:
        return operation(a, b)
    signed, wide = f"int{DTYPES[dtype].bits}", f"int{2 * DTYPES[dtype].bits}"
    return tirx.Cast(dtype, operation(*(tirx.Cast(wide, tirx.Cast(signed, x)) for x in (a, b))))


def is_negative(x: Expr) -> Expr:
    """TVM's analyser aborts the process on a condition that an unsigned integer is below zero."""
    return tirx.const(False, "bool") if element_dtype(x) in UNSIGNED else x < constant(0, element_dtype(x))


def negative(x: Expr) -> Expr:
    dtype = element_dtype(x)
    return x * constant(-1, dtype) if dtype in FLOATS else wrapping(operator.sub, constant(0, dtype), x)


def divide_integers(a: Expr, b: Expr) -> Expr:
    """Truncated, and without the two traps of x86: a zero divisor gives 0, and the least value / -1 wraps."""
    dtype = element_dtype(a)
    negates = equal(b, -1) if dtype in SIGNED else tirx.const(False, "bool")
    quotient = tirx.Div(a, tirx.Select(tirx.any(equal(b, 0), negates), constant(1, dtype), b))
    return tirx.Select(equal(b, 0), constant(0, dtype), tirx.Select(negates, negative(a), quotient))


def floor_divide_integers(a: Expr, b: Expr) -> Expr:
    quotient = divide_integers(a, b)
    inexact = tirx.Not(tirx.any(equal(b, 0), equal(wrapping(operator.mul, quotient, b), a)))
    return quotient - convert(tirx.all(inexact, tirx.Not(equal(is_negative(a), is_negative(b)))), element_dtype(a))
