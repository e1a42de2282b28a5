"""Pooling. A window is a list of pixels along each axis, so the axes are pooled in turn."""

import math
from functools import partial

import numpy as np

from tests import reference
from tests.reference.windows import widths


def _axes(attrs):
    letters = [letter for letter in attrs.layout if letter.isalpha()]
    return [letters.index(letter) for letter in "DHW" if letter in letters]


def _pooled(kind, data, axes, windows, divisor=None):
    """For each axis, `windows` holds the pixels of each result and the number that they count as."""
    is_float = data.dtype.kind == "f"
    result, count = data if kind == "max" else data.astype("float64" if is_float else "int64"), 1
    for axis, along in zip(axes, windows, strict=True):
        parts = [np.take(result, np.array(pixels, int), axis) for pixels, _ in along]
        if kind == "max":
            parts = [part.max(axis, initial=-np.inf if is_float else np.iinfo(data.dtype).min) for part in parts]
        result = np.stack(parts if kind == "max" else [part.sum(axis) for part in parts], axis)
        count = count * np.array([counted for _, counted in along]).reshape(-1, *[1] * (data.ndim - 1 - axis))
    if kind == "max":
        return result
    count = divisor or np.maximum(count, 1)
    if is_float:
        return (result / count).astype(data.dtype)
    rounded = (np.abs(result) + (count // 2 if data.dtype.itemsize == 1 else 0)) // count
    return (np.sign(result) * rounded).astype(data.dtype)


def _sliding(kind, attrs, data):
    axes, windows = _axes(attrs), []
    lengths = [data.shape[axis] for axis in axes]
    sides = widths(attrs, lengths, attrs.pool_size)
    for length, taps, stride, gap, (before, after) in zip(
        lengths, attrs.pool_size, attrs.strides, attrs.dilation, sides, strict=True
    ):
        steps = (length + before + after - (taps - 1) * gap - 1) / stride
        rounded = math.ceil if attrs.ceil_mode else math.trunc if attrs.overhangs else math.floor
        count = 1 + (math.floor if attrs.auto_pad else rounded)(steps)
        starts = [number * stride - before for number in range(count)]
        if attrs.ceil_mode and attrs.starts_inside and starts[-1] >= length:
            starts.pop()
        along = []
        for start in starts:
            padded = [pixel for pixel in range(start, start + taps * gap, gap) if pixel < length + after]
            pixels = [pixel for pixel in padded if 0 <= pixel < length]
            along.append((pixels, len(padded if attrs.get("count_include_pad") else pixels)))
        windows.append(along)
    result = _pooled(kind, data, axes, windows, attrs.get("divisor"))
    spans = (np.array(attrs.pool_size) - 1) * attrs.dilation + 1
    if kind == "max" and data.dtype.kind == "f" and not attrs.pads_with_infinity and (np.max(sides, 1) >= spans).any():
        for axis, along in zip(axes, windows, strict=True):
            np.moveaxis(result, axis, 0)[[not pixels for pixels, _ in along]] = np.finfo(data.dtype).min
    return result


def _adaptive(kind, attrs, data, size=None):
    axes, windows = _axes(attrs), []
    size = attrs.output_size or [data.shape[axis] for axis in axes] if size is None else size
    for axis, count in zip(axes, np.resize(size, len(axes)).tolist(), strict=True):
        length = data.shape[axis]
        shares = [range(number * length // count, -(-(number + 1) * length // count)) for number in range(count)]
        windows.append([(share, len(share)) for share in shares])
    return _pooled(kind, data, axes, windows)


def _quantized_average(attrs, data, *parameters):
    wide = reference.compute("qnn.requantize", [data, *parameters], {"out_dtype": "int32"})
    zero, limits = float(parameters[-1]) * attrs.count_include_pad, np.iinfo(data.dtype)
    return np.clip(np.trunc(_sliding("avg", attrs, wide - zero) + zero), limits.min, limits.max).astype(data.dtype)


OPERATORS = {"qnn.avg_pool2d": _quantized_average}
for _kind in ("max", "avg"):
    OPERATORS |= {f"nn.{_kind}_pool{rank}d": partial(_sliding, _kind) for rank in (1, 2, 3)}
    OPERATORS |= {f"nn.adaptive_{_kind}_pool{rank}d": partial(_adaptive, _kind) for rank in (1, 2, 3)}
    OPERATORS[f"dyn.nn.adaptive_{_kind}_pool2d"] = partial(_adaptive, _kind)
    OPERATORS[f"nn.global_{_kind}_pool2d"] = partial(_adaptive, _kind, size=1)
