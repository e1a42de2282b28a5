"""ONNX's `Resize` and `Upsample`, as ONNX Runtime computes them."""

import math
from dataclasses import replace

import numpy as np

from tests.reference import sampling
from tests.reference.relay_resizes import crop_positions
from tests.reference.sampling import Resampling

f32 = np.float32


def _sizes_and_scales(attrs, lengths, scales, sizes):
    lengths = f32(lengths)
    if scales.size:
        return (lengths * f32(scales)).astype("int64"), f32(scales)
    if attrs.keep_aspect_ratio_policy == "stretch":
        return sizes, f32(sizes) / lengths
    scale = (min if attrs.keep_aspect_ratio_policy == "not_larger" else max)(f32(sizes) / lengths)
    return (np.float64(scale * lengths) + 0.5).astype("int64"), [scale] * len(lengths)


def _positions(mode, n, m, s):
    i = np.arange(m, dtype=f32)
    if m == 1 and mode in ("align_corners", "pytorch_half_pixel"):
        return i
    if mode == "align_corners":
        return i * f32(n - 1) / f32(m - 1)
    if mode == "asymmetric":
        return i / s
    if mode == "half_pixel_symmetric":  # ONNX Runtime sums this one in float64.
        return f32(f32(n) / 2 * (1 - f32(m) / (s * f32(n))) + (np.float64(i) + 0.5) / s - 0.5)
    return (i + 0.5) / s - (0 if mode == "tf_half_pixel_for_nn" else 0.5)


def _picks(rounding, x, s):
    if rounding == "floor_unless_shrinking":
        rounding = "ceil" if s < 1 else "floor"
    if rounding in ("floor", "ceil"):
        return getattr(np, rounding)(x)
    is_tie = np.abs(x - np.floor(x) - 0.5) <= 1e-6
    return np.where(is_tie, np.floor(x) + (rounding == "round_prefer_ceil"), np.rint(x))


def _taps(attrs, x, n, s):
    if attrs.mode == "nearest":
        return sampling.picks(_picks(attrs.nearest_mode, x, s), n)
    if attrs.mode == "linear" and not attrs.antialias:
        x = np.clip(x, 0, n - 1)
        return sampling.two_taps(np.floor(x), np.floor(x) + 1, np.where(x == n - 1, 0.5, x - np.floor(x)), n)
    kernel = sampling.keys(attrs.cubic_coeff_a) if attrs.mode == "cubic" else sampling.triangle
    stretch = max(1 / s, 1) if attrs.antialias else 1
    return sampling.filtered(x, n, kernel, stretch=stretch, exclude_outside=attrs.exclude_outside)


def _one_sum(data, axes):
    terms = (sampling.corners(data, axes, choice) for choice in np.ndindex(*[2] * len(axes)))
    return sum(math.prod(weights[::-1]) * f32(pixels) for pixels, weights in terms)


def _resize(attrs, data, roi, scales, sizes):
    indices = [axis % data.ndim for axis in attrs.axes or range(data.ndim)]
    lengths, mode = [data.shape[axis] for axis in indices], attrs.coordinate_transformation_mode
    sizes, scales = _sizes_and_scales(attrs, lengths, scales, sizes)
    windows = roi.reshape(2, -1).T if roi.size else [(0, 1)] * len(indices)
    axes = {}
    for axis, n, m, s, window in zip(indices, lengths, sizes.tolist(), scales, windows, strict=True):
        if s == 1 or sizes.tolist() == lengths or (attrs.antialias and m == n):
            continue
        if mode == "tf_crop_and_resize":
            x = crop_positions(n, m, *window)
            axes[axis] = replace(_taps(attrs, x, n, s), outside=(x < 0) | (x > n - 1))
        else:
            axes[axis] = _taps(attrs, _positions(mode, n, m, s), n, s)
    if attrs.mode != "linear" or attrs.antialias:
        total = sampling.rounded(sampling.last_axis_first)
    else:
        total = _one_sum if data.dtype in ("int8", "uint8", "int32") else sampling.last_axis_first
    return Resampling(axes, data.dtype, total, attrs.extrapolation_value)


RESIZES = {"image.onnx_resize": _resize}
