"""Elementwise operators on quantised data. They have no branch, and give the same bits on every target.

A scale or a zero point is a number, a TIR expression or a `PerChannel`.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from tvm import ir, te, tirx

from relay_ops.dtypes import DTYPES
from relay_ops.topi.arithmetic import (
    Expr,
    clamp,
    constant,
    convert,
    element_dtype,
    index,
    rounded_product,
    saturate,
    static,
)
from relay_ops.topi.qnn.spec import PerChannel, fixed_point
from relay_ops.topi.tensor.elementwise import elementwise

# Adding this rounds a float32 to an integer, ties to even, and leaves that integer in the low bits.
_ROUNDER = np.float32(1.5 * 2**23)
# XNNPACK gives the greater of an addition's two multipliers this many bits after its leading one.
_JOINT_BITS = 20
# The greatest magnitude whose product with a fixed-point multiplier fits 64 bits.
_MAX_REACH = 2**32 - 1


def _number(value: Expr) -> Any:
    """The number that a parameter is, if that is known now."""
    return value.value if isinstance(value, tirx.FloatImm | tirx.IntImm) else None


def _ratio(a: Expr, b: Expr, dtype: str) -> Expr:
    """The quotient of two scales, rounded once to `dtype`."""
    a, b = convert(a, dtype), convert(b, dtype)
    if _number(a) is not None and _number(b) is not None:
        return constant(_number(a) / _number(b), dtype)
    return a if _number(b) == 1 else a / b


def _centred(x: Expr, zero_point: Expr) -> Expr:
    """As int32, or as int64 where that could wrap."""
    if static(zero_point) == 0:
        return x if element_dtype(x) == "int64" else convert(x, "int32")
    dtype = "int64" if DTYPES[element_dtype(x)].bits >= 32 else "int32"
    return convert(x, dtype) - convert(zero_point, dtype)


def _reach(x: Expr, zero_point: Expr) -> int:
    """A bound on the magnitude of `x` once it is centred."""
    limits = DTYPES[element_dtype(x)]
    return max(-limits.min, limits.max) if static(zero_point) == 0 else limits.max - limits.min


def _bounds(zero_point: Expr, dtype: str) -> list[Expr]:
    """The range of `dtype`, as seen from the zero point."""
    return [convert(x, element_dtype(zero_point)) - zero_point for x in (DTYPES[dtype].min, DTYPES[dtype].max)]


def _stored(x: Expr, zero_point: Expr, dtype: str) -> Expr:
    """An int32 or an int64 plus the zero point, saturated."""
    if dtype == element_dtype(x) and static(zero_point) == 0:
        return x
    wide = "int64" if dtype == "int32" else element_dtype(x)
    zero_point = convert(zero_point, wide)
    return convert(clamp(convert(x, wide), *_bounds(zero_point, dtype)) + zero_point, dtype)


def _rounded(x: Expr, rounding: str) -> Expr:
    """A float that truncates to `x` rounded."""
    dtype = element_dtype(x)
    if rounding == "TOEVEN":
        return tirx.nearbyint(x)
    if rounding == "UPWARD":
        return tirx.floor(x + constant(0.5, dtype))
    # With a whole half, the float just below a half would round up.
    almost_half = np.nextafter(np.dtype(dtype).type(0.5), 0)
    return x + tirx.Select(x < constant(0, dtype), constant(-almost_half, dtype), constant(almost_half, dtype))


def _stored_float(x: Expr, zero_point: Expr, dtype: str, rounding: str) -> Expr:
    """A float rounded, plus the zero point. NaN gives the least value."""
    if dtype == "int32":
        return _stored(saturate(_rounded(x, rounding), "int64"), zero_point, dtype)
    low, high = (convert(bound, element_dtype(x)) for bound in _bounds(zero_point, dtype))
    x = tirx.min(tirx.max(x, low), high)
    if (rounding, element_dtype(x)) == ("TOEVEN", "float32"):
        bits = tirx.reinterpret("int32", x + constant(_ROUNDER, "float32"))
        return convert(bits - (constant(_ROUNDER.view("int32"), "int32") - zero_point), dtype)
    return convert(convert(_rounded(x, rounding), "int32") + zero_point, dtype)


def _fixed_point(ratio: Expr) -> tuple[Expr, Expr]:
    """`fixed_point`, also for a float64 that is known only at run time. Rounding its bits carries to the exponent."""
    if _number(ratio) is not None:
        multiplier, shift = fixed_point(_number(ratio))
        return index(multiplier), index(shift)
    bits = tirx.reinterpret("int64", ratio) + index(2**21)
    multiplier = ((bits >> index(22)) & index(2**30 - 1)) | index(2**30)
    return multiplier, clamp(index(1053) - ((bits >> index(52)) & index(2047)), 1, 63)


def _rescaled(x: Expr, reach: int, ratio: Expr, rounding: str) -> Expr:
    """An integer of up to 33 bits times a float64, in Relay's fixed point: one 64-bit product and one rounding shift.

    It is an int32 if `reach` times the ratio is known to fit one, and else an int64.
    """
    known = _number(ratio)
    fits = known is not None and (reach * known <= 2**30 or (known <= 1 and reach <= 2**31))
    if known != 1:
        multiplier, shift = _fixed_point(ratio)
        total = index(x) * multiplier
        if rounding == "TONEAREST":
            total += index(x) >> index(63)  # Less 1 for a negative, whose ties then go down.
        if reach > 2**31:  # The product leaves no room to add the half, so it drops the bits below that first.
            total, shift = total >> (shift - 1), index(1)
        x = (total + (index(1) << (shift - 1))) >> shift
    return convert(x, "int32" if fits else "int64")


def _requantize(x: Expr, scale: Expr, zero: Expr, *out: Expr, **how: Any) -> Expr:
    if (reach := _reach(x, zero)) > _MAX_REACH:
        return _long_at_scale(convert(x, "float64") - convert(zero, "float64"), scale, *out, **how)
    return _at_scale(_centred(x, zero), reach, scale, *out, **how)


def _at_scale(
    x: Expr, reach: int, scale: Expr, out_scale: Expr, out_zero: Expr, *, out_dtype: str, rounding: str, precision: str
) -> Expr:
    if precision == "int64":
        return _stored(_rescaled(x, reach, _ratio(scale, out_scale, "float64"), rounding), out_zero, out_dtype)
    scaled = rounded_product(convert(x, precision), _ratio(scale, out_scale, precision))
    if rounding == "TOEVEN":
        return _stored_float(scaled, out_zero, out_dtype, rounding)
    # Relay adds the zero point before it rounds.
    return _stored_float(scaled + convert(out_zero, precision), constant(0, "int32"), out_dtype, rounding)


def _quantize(x: Expr, scale: Expr, zero: Expr, *, out_dtype: str, rounding: str) -> Expr:
    return _stored_float(convert(x, "float32") / scale, zero, out_dtype, rounding)


def _dequantize(x: Expr, scale: Expr, zero: Expr, *, out_dtype: str) -> Expr:
    return convert(rounded_product(convert(_centred(x, zero), "float32"), scale), out_dtype)


def _multiply(
    a: Expr, b: Expr, a_scale: Expr, a_zero: Expr, b_scale: Expr, b_zero: Expr, *out: Expr, **how: Any
) -> Expr:
    reach = _reach(a, a_zero) * _reach(b, b_zero)
    a, b = _centred(a, a_zero), _centred(b, b_zero)
    known = _number(a_scale) is not None and _number(b_scale) is not None
    scale = constant(_number(a_scale) * _number(b_scale), "float32") if known else rounded_product(a_scale, b_scale)
    if reach <= _MAX_REACH:
        return _at_scale(a * b if reach < 2**31 else index(a) * index(b), reach, scale, *out, **how)
    return _long_at_scale(rounded_product(convert(a, "float64"), convert(b, "float64")), scale, *out, **how)


def _long_at_scale(rough: Expr, scale: Expr, *out: Expr, **how: Any) -> Expr:
    """Of an integer in a float64. One that is too long for fixed point is scaled as a float."""
    exact = _at_scale(saturate(clamp(rough, -_MAX_REACH, _MAX_REACH), "int64"), _MAX_REACH, scale, *out, **how)
    precision = "float64" if how["precision"] == "int64" else how["precision"]
    scaled = _at_scale(rough, _MAX_REACH, scale, *out, **how | {"precision": precision})
    return tirx.Select(tirx.abs(rough) <= constant(_MAX_REACH, "float64"), exact, scaled)


def _combine(
    join: Callable[[Expr, Expr], Expr], a: Expr, b: Expr, *rest: Expr, out_dtype: str, rounding: str, precision: str
) -> Expr:
    """A sum or a difference. Relay rounds each operand to the result's scale; XNNPACK rounds once."""
    a_scale, a_zero, b_scale, b_zero, out_scale, out_zero = rest
    terms, scales = (_centred(a, a_zero), _centred(b, b_zero)), (a_scale, b_scale)
    if rounding == "JOINT":
        ratios = [_number(_ratio(scale, out_scale, "float32")) for scale in scales]
        shift = int(np.clip(_JOINT_BITS + 1 - np.frexp(max(ratios))[1], 1, 30))
        multipliers = [constant(np.rint(ratio * 2.0**shift), "int32") for ratio in ratios]
        total = join(*map(operator.mul, terms, multipliers))
        total = (total + constant(2 ** (shift - 1), "int32")) >> constant(shift, "int32")
    elif precision != "int64":
        how = {"out_dtype": "int32", "rounding": rounding, "precision": precision}
        parts = [
            _at_scale(x, _MAX_REACH, scale, out_scale, out_zero, **how) for x, scale in zip(terms, scales, strict=True)
        ]
        total = join(*(index(part) - index(out_zero) for part in parts))
    else:
        # Each must leave room for the other.
        reach = 4 * max(_reach(a, a_zero), _reach(b, b_zero))
        ratios = [_ratio(scale, out_scale, "float64") for scale in scales]
        parts = [_rescaled(x, reach, ratio, rounding) for x, ratio in zip(terms, ratios, strict=True)]
        total = join(*(map(index, parts) if "int64" in map(element_dtype, parts) else parts))
    return _stored(total, out_zero, out_dtype)


_FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "qnn.quantize": _quantize,
    "qnn.dequantize": _dequantize,
    "qnn.requantize": _requantize,
    "qnn.add": partial(_combine, operator.add),
    "qnn.subtract": partial(_combine, operator.sub),
    "qnn.mul": _multiply,
}


def quantized(
    *tensors: te.Tensor, function: str, shape: Sequence[Expr], pairs: Sequence[tuple[Any, Any]], **attributes: Any
) -> te.Tensor:
    """Apply `function` to the leading tensors, which broadcast to `shape`. `pairs` are scales and zero points."""
    given = [item for pair in pairs for item in zip(pair, ("float32", "int32"), strict=True)]
    spread = list(tensors)
    channels = [value for value, _ in given if isinstance(value, PerChannel)]
    for channel in channels:
        spread[channel.tensor] = _along(tensors[channel.tensor], channel.axis)
    spread = [elementwise(tensor, function="copy", shape=shape) for tensor in spread]

    def parameter(value: Any, dtype: str, at: Sequence[Expr]) -> ir.Expr:
        return spread[value.tensor](*at) if isinstance(value, PerChannel) else convert(value, dtype)

    def element(*at: Expr) -> Expr:
        operands = [tensor(*at) for tensor in spread[: len(spread) - len(channels)]]
        return _FUNCTIONS[function](*operands, *(parameter(*item, at) for item in given), **attributes)

    return te.compute(list(map(index, shape)), element, name=function)


def _along(vector: te.Tensor, axis: int) -> te.Tensor:
    return te.compute([vector.shape[0], *[index(1)] * (-axis - 1)], lambda *at: vector(at[0]), name="channel")


def look_up(data: te.Tensor, table: te.Tensor) -> te.Tensor:
    """The entries that the bits of `data` number."""
    return te.compute(data.shape, lambda *at: table(index(convert(data(*at), "uint8"))), name="look_up")
