"""Relay's resize and upsampling operators."""

from dataclasses import replace
from functools import partial

import numpy as np

from tests.reference import sampling
from tests.reference.sampling import Resampling

f32 = np.float32

_PICKS = {
    "floor": lambda x: np.floor(x + f32(1e-5)),
    "ceil": lambda x: np.ceil(x - f32(1e-5)),
    "round": lambda x: np.floor(x.astype("float64") + 0.5),  # negative ties are clamped to 0 either way
    "round_prefer_floor": lambda x: np.ceil(x - f32(0.5)),
    "round_prefer_ceil": lambda x: np.floor(x + f32(0.5)),
}


def crop_positions(n, m, start, end):
    """`tf_crop_and_resize`, which Relay shares with ONNX."""
    start, end, last = f32(start), f32(end), f32(n - 1)
    if m == 1:
        return np.array([f32(0.5) * (start + end) * last])
    return start * last + np.arange(m, dtype=f32) * (end - start) * last / f32(m - 1)


def _positions(mode, n, m):
    i, r = np.arange(m, dtype=f32), f32(n) / f32(m)
    if m == 1 and mode in ("align_corners", "pytorch_half_pixel"):
        return i
    if mode == "align_corners":
        return f32(n - 1) / f32(m - 1) * i
    if mode == "asymmetric":
        return r * i
    return (i + 0.5) * r - (0 if mode == "tf_half_pixel_for_nn" else 0.5)


def _taps(attrs, mode, x, n):
    if attrs.method.endswith("linear"):
        return sampling.linear(x, n)
    if attrs.method.endswith("cubic"):
        kernel = sampling.keys(attrs.get("cubic_alpha", -0.5))
        return sampling.filtered(x, n, kernel, exclude_outside=attrs.get("cubic_exclude", 0))
    rounding = attrs.get("rounding_method") or ("round" if mode == "align_corners" else "floor")
    return sampling.picks(_PICKS[rounding](x), n)


def _resize(names, attrs, data, size=None, roi=None):
    size, roi = (attrs.size, attrs.roi) if size is None else (size.tolist(), roi)
    mode, axes = attrs.coordinate_transformation_mode, {}
    for name, m, start, end in zip(names, size, roi[: len(names)], roi[len(names) :], strict=True):
        axis = sampling.axis_of(attrs.layout, name)
        n = data.shape[axis]
        if mode == "tf_crop_and_resize":
            x = crop_positions(n, m, start, end)
            axes[axis] = replace(_taps(attrs, mode, x, n), outside=(x < 0) | (x > n - 1))
        else:
            axes[axis] = _taps(attrs, mode, _positions(mode, n, m), n)
    return Resampling(axes, attrs.out_dtype or data.dtype, extrapolation=attrs.extrapolation_value)


def _upsampling(names, attrs, data, *scales):
    mode = attrs.get("coordinate_transformation_mode") or ("align_corners" if attrs.align_corners else "asymmetric")
    axes = {}
    for number, name in enumerate(names):
        axis = sampling.axis_of(attrs.layout, name)
        n = data.shape[axis]
        if scales:
            m = int(float(n * scales[number] if scales[number].dtype.kind == "f" else n * int(scales[number])) + 0.5)
        else:
            m = round(n * attrs[f"scale_{name.lower()}"])
        axes[axis] = _taps(attrs, mode, _positions(mode, n, m), n)
    return Resampling(axes, data.dtype)


RESIZES = {
    prefix + name: plan
    for prefix in ("", "dyn.")
    for name, plan in {
        "image.resize1d": partial(_resize, "W"),
        "image.resize2d": partial(_resize, "HW"),
        "image.resize3d": partial(_resize, "DHW"),
        "nn.upsampling": partial(_upsampling, "HW"),
        "nn.upsampling3d": partial(_upsampling, "DHW"),
    }.items()
}
