"""The one resize: any rank, layout and dtype, under any framework's convention."""

import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

from tvm import te, tirx

from relay_ops.dtypes import UNSIGNED
from relay_ops.topi.arithmetic import (
    Expr,
    cast,
    clamp,
    constant,
    convert,
    element_dtype,
    fill_value,
    index,
    rounded_product,
    saturate,
)
from relay_ops.topi.image import resize_taps
from relay_ops.topi.image.resize_spec import (
    BYTE_PASS_BITS,
    FIXED_POINT_BITS,
    Axis,
    Method,
    Resize,
    Summation,
    is_wide_integer,
)


def resize(data: te.Tensor, spec: Resize) -> te.Tensor:
    shape = resized_shape(data.shape, spec.axes)
    if spec.convention.method is Method.NEAREST or not spec.axes:
        pixel = _nearest(data, spec)
    elif spec.is_separable:
        pixel = _separable(data, spec)
    else:
        pixel = _one_sum(data, spec)
    copied = copied_whole(spec, str(data.dtype))

    def element(*at: Expr) -> Expr:
        value = extrapolate(spec, data.shape, at, pixel(at))
        return value if copied is False else tirx.if_then_else(copied, cast(data(*at), spec.out_dtype), value)

    return te.compute(shape, element, name="resize")


def copied_whole(spec: Resize, dtype: str) -> Expr:
    """When every axis turns out to be copied, for integers too wide to survive their working dtype; else False."""
    too_wide = is_wide_integer(dtype) and spec.convention.method is not Method.NEAREST
    if not too_wide or not spec.axes or any(axis.copied is False for axis in spec.axes):
        return False
    return tirx.all(True, *(axis.copied for axis in spec.axes))


def likely_forms(spec: Resize, rank: int) -> list[tuple[Expr, Resize]]:
    """ONNX may scale every axis, but the batch and the channels nearly always turn out to be copied."""
    forms = []
    if len(spec.axes) > 2 and spec.axes[0].index == 0:
        for channels in (1, rank - 1):
            dropped = [axis for axis in spec.axes if axis.index in (0, channels)]
            if all(axis.copied is not False for axis in dropped):
                kept = tuple(axis for axis in spec.axes if axis.index not in (0, channels))
                forms.append((tirx.all(*(axis.copied for axis in dropped)), replace(spec, axes=kept)))
    return forms or [(True, spec)]


def resized_shape(shape: Sequence[Expr], axes: Sequence[Axis]) -> list[Expr]:
    return _replaced(shape, {axis.index: index(axis.size) for axis in axes})


def whole_lengths(spec: Resize, shape: Sequence[Expr], number: int) -> tuple[Expr, Expr]:
    """Of an axis of the whole image, before and after. Every band then takes the form, and the roundings, of that."""
    for axis in spec.axes:
        if axis.index == number:
            whole, length = axis.whole(shape[number])
            return index(length), index(whole.size)
    return index(shape[number]), index(shape[number])


def weighted(spec: Resize, pixel: Expr, weight: Expr) -> Expr:
    """One term of a sum. Only a float result may have it fused with the addition."""
    return rounded_product(pixel, weight) if spec.is_exact else pixel * weight


def sum_of_terms(spec: Resize, pixel: Callable[[Sequence[int]], Expr], weights: Sequence[Sequence[Expr]]) -> Expr:
    """The conventions that are not separable, given the pixel for a tap of each axis and each axis's weights."""
    combinations = list(itertools.product(*(range(len(axis)) for axis in weights)))
    terms = []
    if spec.convention.summation is Summation.PIXEL_TIMES_WEIGHTS:
        for taps in sorted(combinations, key=lambda taps: taps[::-1]):
            terms.append(reduce(rounded_product, map(operator.getitem, weights, taps), pixel(taps)))
    else:
        for taps in combinations:
            weight = reduce(rounded_product, map(operator.getitem, weights[::-1], taps[::-1]))
            terms.append(rounded_product(pixel(taps), weight))
    return reduce(operator.add, terms)


def between_passes(spec: Resize, total: Expr) -> Expr:
    """The sum of one axis, as the next takes it."""
    if not spec.in_byte_passes:
        return total
    return clamp((total + (1 << (BYTE_PASS_BITS - 1))) >> BYTE_PASS_BITS, 0, 255)


def to_output(spec: Resize, total: Expr) -> Expr:
    """A weighted sum as an element of the result."""
    if not spec.is_exact:
        return convert(total, spec.out_dtype)
    if spec.in_byte_passes:
        return convert(between_passes(spec, total), spec.out_dtype)
    if spec.convention.summation is Summation.FIXED_POINT:
        bits = FIXED_POINT_BITS * len(spec.axes)
        # Adding the sign bit makes the shift, which rounds down, break ties away from zero.
        return convert((total + (1 << (bits - 1)) + (total >> 31)) >> bits, spec.out_dtype)
    return saturate(before_truncation(spec, total), spec.out_dtype)


def before_truncation(spec: Resize, total: Expr) -> Expr:
    """A float sum, moved so that truncating it gives the convention's integer."""
    if not spec.convention.round_integers:
        return total
    total = total + constant(0.5, element_dtype(total))
    return total if spec.out_dtype in UNSIGNED else tirx.floor(total)


def extrapolate(spec: Resize, source_shape: Sequence[Expr], at: Sequence[Expr], value: Expr) -> Expr:
    """`value`, unless the convention gives output `at` another for lying outside the image."""
    convention = spec.convention
    if convention.extrapolation is None or not spec.axes:
        return value
    outside = [
        resize_taps.is_outside(convention, axis, index(source_shape[axis.index]), index(at[axis.index]))
        for axis in spec.axes
    ]
    return tirx.Select(tirx.any(*outside), fill_value(convention.extrapolation, spec.out_dtype), value)


Pixel = Callable[[Sequence[Expr]], Expr]


def _replaced(items: Sequence[Expr], new: dict[int, Expr]) -> list[Expr]:
    return [new.get(position, item) for position, item in enumerate(items)]


def _tables(data: te.Tensor, spec: Resize, axis: Axis) -> tuple[te.Tensor, te.Tensor]:
    """The source index and the weight of each tap of each output, as stages of their own."""
    if not spec.in_byte_passes:
        return _tables_in(spec.working_dtype(str(data.dtype)), spec, axis, data.shape[axis.index])
    sources, real = _tables_in("float64", spec, axis, data.shape[axis.index])
    whole = _tables_in("float64", spec, *axis.whole(data.shape[axis.index]))[1] if axis.part else real
    entry = [te.reduce_axis((index(0), extent)) for extent in whole.shape]
    largest = te.compute((1,), lambda _: te.max(whole(*entry), axis=entry), name="largest")
    bits = te.compute((1,), lambda i: resize_taps.weight_bits(largest(i)), name="bits", tag="stage")
    return sources, te.compute(real.shape, lambda i, k: resize_taps.full_weight(real(i, k), bits[0]), tag="stage")


def _tables_in(dtype: str, spec: Resize, axis: Axis, length: Expr) -> tuple[te.Tensor, te.Tensor]:
    length = index(length)
    shape = (index(axis.size), resize_taps.tap_count(spec.convention, axis, length))

    def taps(i: Expr) -> resize_taps.Taps:
        return resize_taps.taps(spec, axis, length, index(i), dtype)

    sources = te.compute(shape, lambda i, k: taps(i).source(index(k)), name="sources", tag="stage")
    raw = te.compute(shape, lambda i, k: taps(i).weight(index(k)), name="weights", tag="stage")
    if not resize_taps.needs_normalising(spec.convention, axis):
        return sources, raw
    tap = te.reduce_axis((index(0), shape[1]))
    total = te.compute(shape[:1], lambda i: te.sum(raw[i, tap], axis=tap), name="total")
    return sources, te.compute(shape, lambda i, k: resize_taps.normalised(raw(i, k), total(i)), tag="stage")


def _nearest(data: te.Tensor, spec: Resize) -> Pixel:
    sources = {axis.index: _tables(data, spec, axis)[0] for axis in spec.axes}

    def pixel(at: Sequence[Expr]) -> Expr:
        picks = {position: table[at[position], 0] for position, table in sources.items()}
        return cast(data(*_replaced(at, picks)), spec.out_dtype)

    return pixel


def _separable(data: te.Tensor, spec: Resize) -> Pixel:
    dtype = spec.working_dtype(str(data.dtype))

    def along(image: te.Tensor, axis: Axis) -> te.Tensor:
        sources, weights = _tables(data, spec, axis)
        tap = te.reduce_axis((index(0), sources.shape[1]))

        def element(*at: Expr) -> Expr:
            source = image(*_replaced(at, {axis.index: sources[at[axis.index], tap]}))
            source = convert(source, dtype) if image is data else between_passes(spec, source)
            return te.sum(weighted(spec, source, weights[at[axis.index], tap]), axis=tap)

        return te.compute(resized_shape(image.shape, [axis]), element, name="along")

    first_axis_first = spec.convention.summation is Summation.FIRST_AXIS_FIRST
    total = reduce(along, spec.axes if first_axis_first else spec.axes[::-1], data)
    return lambda at: to_output(spec, total(*at))


def _one_sum(data: te.Tensor, spec: Resize) -> Pixel:
    dtype = spec.working_dtype(str(data.dtype))
    sources, weights = {}, {}
    for axis in spec.axes:
        sources[axis.index], weights[axis.index] = _tables(data, spec, axis)

    def pixel(at: Sequence[Expr]) -> Expr:
        def source(taps: Sequence[int]) -> Expr:
            picks = {axis: sources[axis][at[axis], k] for axis, k in zip(sources, taps, strict=True)}
            return convert(data(*_replaced(at, picks)), dtype)

        own = [[table[at[axis], k] for k in range(int(table.shape[1]))] for axis, table in weights.items()]
        return to_output(spec, sum_of_terms(spec, source, own))

    return pixel
