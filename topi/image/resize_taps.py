"""Which source pixels one output index of one axis reads, and with what weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from tvm import tirx

from relay_ops.topi.arithmetic import (
    Bind,
    Expr,
    add_up,
    clamp,
    constant,
    convert,
    element_dtype,
    equal,
    index,
    rounded_product,
)
from relay_ops.topi.image.resize_spec import (
    BYTE_PASS_BITS,
    FIXED_POINT_BITS,
    RADIUS,
    Axis,
    Convention,
    Method,
    Neighbours,
    Resize,
    Rounding,
    Summation,
)
from relay_ops.topi.transcendental import polynomial

# Far-off positions are clamped to this before they become integers. Every axis is shorter.
_FAR = 2.0**31
_horner = partial(polynomial, times=rounded_product)


@dataclass(frozen=True)
class Taps:
    """For tap number `k`: the source index, always within the axis, and the weight before normalising."""

    source: Callable[[Expr], Expr]
    weight: Callable[[Expr], Expr]
    # Of a wide filter: the number of the last tap with a pixel of its own, which later taps read again.
    last: Expr | None = None


def is_wide(convention: Convention, axis: Axis) -> bool:
    """Whether the number of taps grows as the axis shrinks."""
    return convention.method is Method.AREA or axis.stretch is not None


def needs_normalising(convention: Convention, axis: Axis) -> bool:
    return is_wide(convention, axis) or (convention.method is Method.CUBIC and convention.exclude_outside)


def tap_count(convention: Convention, axis: Axis, length: Expr) -> Expr:
    """The most taps that any output reads. Those that one does not need read its last pixel again."""
    if convention.method is Method.NEAREST:
        return index(1)
    if convention.method is Method.AREA:
        axis, length = axis.whole(length)
        size, length = index(axis.size), index(length)
        return tirx.truncdiv(length + size - 1, size) + tirx.min(tirx.truncmod(length, size), 1)
    width = 2 * RADIUS[convention.method]
    if axis.stretch is None:
        return index(width)
    return index(tirx.ceil(convert(axis.stretch, convention.position_dtype) * width)) + 1


def position(convention: Convention, axis: Axis, i: Expr) -> Expr:
    """Where in the source output `i` lies."""
    rule, dtype = axis.position, axis.position.dtype
    x = convert(i, dtype) + constant(rule.before, dtype)
    for factor in rule.factors:
        x = rounded_product(x, convert(factor, dtype))
    if rule.divisor is not None:
        # The fence keeps the quotient from TVM's interval analysis, which fails on a float range over a variable.
        x = rounded_product(x / convert(rule.divisor, dtype), constant(1, dtype))
    if rule.shift is not None:
        x = x + convert(rule.shift, dtype)
    return convert(x - constant(rule.after, dtype), convention.position_dtype)


def _in_whole(axis: Axis, length: Expr, i: Expr) -> tuple[Axis, Expr, Expr]:
    whole, length = axis.whole(length)
    return whole, index(length), i + index(axis.part.first_output) if axis.part else i


def is_outside(convention: Convention, axis: Axis, length: Expr, i: Expr) -> Expr:
    axis, length, i = _in_whole(axis, length, i)
    x = position(convention, axis, i)
    outside = tirx.any(x < constant(0, element_dtype(x)), x > convert(length - 1, element_dtype(x)))
    return tirx.all(outside, tirx.Not(convert(axis.copied, "bool")))


def taps(resize: Resize, axis: Axis, length: Expr, i: Expr, dtype: str, bind: Bind = lambda value: value) -> Taps:
    """The taps of output `i` on an axis of `length` pixels, with weights in `dtype`."""
    convention = resize.convention
    if part := axis.part:
        whole = taps(resize, *_in_whole(axis, length, i), dtype, bind)
        return Taps(lambda k: clamp(whole.source(k) - index(part.first_source), 0, length - 1), whole.weight)
    if convention.method is Method.AREA:
        found = _area(length, index(axis.size), i, bind)
    elif convention.summation is Summation.FIXED_POINT and convention.method is Method.LINEAR:
        found = _fixed_point(bind(position(convention, axis, i)), length, bind)
    else:
        x = bind(clamp(position(convention, axis, i), -_FAR, _FAR))
        precision = resize.filter_dtype(dtype)
        if convention.method is Method.NEAREST:
            found = _nearest(convention, axis, x, bind)
        elif convention.method is Method.LINEAR and axis.stretch is None:
            found = _linear(convention.neighbours, x, length, precision, bind)
        else:
            found = _filtered(convention, axis, convert(x, precision), length, bind)
        if resize.in_byte_passes and not is_wide(convention, axis):
            found = _merged(found, int(tap_count(convention, axis, length)), length, bind)

    def source(k: Expr) -> Expr:
        return _unless(axis.copied, i, clamp(found.source(k), 0, length - 1))

    def weight(k: Expr) -> Expr:
        count = tap_count(convention, axis, length)
        if resize.is_exact or not is_wide(convention, axis):
            own = convert(found.weight(k), dtype)
        else:  # Taps that read one pixel share its weight, as a zero would turn an infinity into NaN.
            shares = tirx.Select(k < found.last, index(1), count - found.last)
            own = convert(found.weight(tirx.min(k, found.last)), dtype) / convert(tirx.max(shares, 1), dtype)
        return _unless(axis.copied, _copying_weight(resize, count, k, dtype), own)

    return Taps(source, weight)


def _unless(condition: Any, special: Expr, usual: Expr) -> Expr:
    return usual if condition is False else tirx.Select(convert(condition, "bool"), special, usual)


def _by_tap(k: Expr, *values: Expr) -> Expr:
    """`values[k]`."""
    result = values[-1]
    for number in reversed(range(len(values) - 1)):
        result = tirx.if_then_else(equal(k, number), values[number], result)
    return result


def _copying_weight(resize: Resize, count: Expr, k: Expr, dtype: str) -> Expr:
    """Weights whose partial sums are all exact. Floats get 1/8, 1/8, 1/4, 1/2, as a zero turns infinity into NaN."""
    if resize.is_exact:
        return convert(equal(k, 0), dtype)
    halvings = tirx.min(count - tirx.max(index(k), 1), 62)
    return constant(1, dtype) / convert(index(1) << halvings, dtype)


def _nearest(convention: Convention, axis: Axis, x: Expr, bind: Bind) -> Taps:
    dtype = element_dtype(x)
    tolerance, below = constant(convention.tolerance, dtype), bind(tirx.floor(x))
    past_half = x - below - constant(0.5, dtype)
    pick = {
        Rounding.FLOOR: index(tirx.floor(x + tolerance)),
        Rounding.CEIL: index(tirx.ceil(x - tolerance)),
        Rounding.HALF_UP: index(below) + index(past_half >= -tolerance),
        Rounding.HALF_DOWN: index(below) + index(past_half > tolerance),
    }[convention.rounding]
    pick = bind(_unless(axis.rounds_up, index(tirx.ceil(x)), pick))
    return Taps(lambda k: pick, lambda k: constant(1, dtype))


def _linear(neighbours: Neighbours, x: Expr, length: Expr, precision: str, bind: Bind) -> Taps:
    dtype = element_dtype(x)
    one, last = constant(1, precision), convert(length - 1, dtype)
    if neighbours is Neighbours.CLAMP_POSITION:
        x = bind(clamp(x, 0, last))
    below = tirx.floor(x)
    below = bind(tirx.max(below, constant(0, dtype)) if neighbours is Neighbours.FLOOR_AND_CEIL else below)
    low = bind(index(below))
    high = bind(index(tirx.ceil(x)) if neighbours is Neighbours.FLOOR_AND_CEIL else low + 1)
    fraction = x - below
    if neighbours is Neighbours.CLAMP_POSITION:
        fraction = tirx.Select(x < last, fraction, constant(0.5, dtype))
    fraction = bind(convert(fraction, precision))
    return Taps(lambda k: _by_tap(k, low, high), lambda k: _by_tap(k, one - fraction, fraction))


def _merged(found: Taps, count: int, length: Expr, bind: Bind) -> Taps:
    """The first of the taps that read one pixel takes all their weights, which are then rounded as one."""
    sources = [bind(clamp(found.source(index(k)), 0, length - 1)) for k in range(count)]
    weights = [bind(found.weight(index(k))) for k in range(count)]
    zero, merged = constant(0, element_dtype(weights[0])), []
    for k, source in enumerate(sources):
        whole = add_up(tirx.Select(equal(sources[later], source), weights[later], zero) for later in range(k, count))
        merged.append(tirx.Select(equal(sources[k - 1], source), zero, whole) if k else whole)
    return Taps(found.source, lambda k: _by_tap(k, *merged))


def _fixed_point(p: Expr, length: Expr, bind: Bind) -> Taps:
    unit = index(1 << FIXED_POINT_BITS)
    low = bind(clamp(tirx.truncdiv(p, unit), 0, length - 1))
    high = bind(tirx.truncdiv(p + unit - 1, unit))
    fraction = bind(clamp(p - low * unit, 0, unit))  # Past either edge both taps read one pixel.
    return Taps(lambda k: _by_tap(k, low, high), lambda k: _by_tap(k, unit - fraction, fraction))


def _filtered(convention: Convention, axis: Axis, x: Expr, length: Expr, bind: Bind) -> Taps:
    """A triangle, cubic or Lanczos filter centred on `x`, stretched when antialiasing."""
    dtype = element_dtype(x)
    one, radius = constant(1, dtype), RADIUS[convention.method]
    stretch = one if axis.stretch is None else convert(axis.stretch, dtype)
    if axis.stretch is None:
        first = bind(index(tirx.floor(x)) - (radius - 1))
        last = first + (2 * radius - 1)
    else:
        reach = rounded_product(stretch, constant(radius, dtype))
        first = bind(index(tirx.floor(x - reach)) + 1)
        last = bind(index(tirx.floor(x + reach)))
        if convention.exclude_outside:
            first = bind(tirx.max(first, 0))
            last = bind(tirx.max(tirx.min(last, length - 1), first))

    def weight(k: Expr) -> Expr:
        tap = first + k
        distance = bind(tirx.abs(convert(tap, dtype) - x) / stretch)
        if convention.method is Method.LANCZOS:
            value = _sinc(distance, bind) * _sinc(bind(distance / constant(radius, dtype)), bind)
        else:
            value = one - distance if radius == 1 else _keys(distance, convention.cubic_alpha)
        counts = distance < constant(radius, dtype)
        if convention.exclude_outside:
            counts = tirx.all(counts, tap >= 0, tap < length)
        return tirx.Select(counts, value, constant(0, dtype))

    return Taps(lambda k: tirx.min(first + k, last), weight, last - first)


def _keys(distance: Expr, alpha: float) -> Expr:
    """The cubic convolution kernel of Keys (1981), for distances under 2."""
    near = _horner(distance, alpha + 2, -(alpha + 3), 0, 1)
    far = _horner(distance, alpha, -5 * alpha, 8 * alpha, -4 * alpha)
    return tirx.Select(distance <= constant(1, element_dtype(distance)), near, far)


def _sinc(x: Expr, bind: Bind) -> Expr:
    """sin(pi x) / (pi x) for x >= 0, from the series about the nearest integer: libraries' sines differ by an ulp."""
    dtype = element_dtype(x)
    nearest = bind(tirx.floor(x + constant(0.5, dtype)))
    rest = bind(x - nearest)
    orders = reversed(range(11 if dtype == "float64" else 7))
    series = _horner(bind(rest * rest), *((-(math.pi**2)) ** n / math.factorial(2 * n + 1) for n in orders))
    signed = tirx.Select(equal(index(nearest) & 1, 0), rest, -rest)
    return series * tirx.Select(equal(nearest, 0), constant(1, dtype), signed / x)


def _area(length: Expr, size: Expr, i: Expr, bind: Bind) -> Taps:
    first = bind(tirx.truncdiv(i * length, size))
    last = bind(tirx.truncdiv((i + 1) * length - 1, size))
    return Taps(lambda k: tirx.min(first + k, last), lambda k: index(first + k <= last), last - first)


def normalised(weight: Expr, total: Expr) -> Expr:
    """The total is zero only far outside the image, where the result is extrapolated."""
    return weight / tirx.Select(equal(total, 0), constant(1, element_dtype(total)), total)


def weight_bits(largest: Expr) -> Expr:
    """For passes in bytes: the most binary places with which the largest weight of an axis fits an int16."""
    limits = (constant((2**15 - 0.5) / 2**bits, "float64") for bits in range(1, BYTE_PASS_BITS + 1))
    return add_up(convert(largest < limit, "int32") for limit in limits)


def fixed_weight(weight: Expr, bits: Expr) -> Expr:
    """With this many binary places, and ties away from zero."""
    half = tirx.Select(weight < constant(0, "float64"), constant(-0.5, "float64"), constant(0.5, "float64"))
    return convert(weight * convert(constant(1, "int32") << bits, "float64") + half, "int32")


def full_weight(weight: Expr, bits: Expr) -> Expr:
    """`fixed_weight` with zeros after it, so that those of every axis have `BYTE_PASS_BITS` places."""
    return fixed_weight(weight, bits) * (constant(1, "int32") << (BYTE_PASS_BITS - bits))
