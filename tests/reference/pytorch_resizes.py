"""PyTorch's `interpolate`, and ExecuTorch's kernels."""

from dataclasses import replace

import numpy as np

from tests.reference import sampling
from tests.reference.sampling import Resampling, Taps


def _step(attrs, n, m, scale, real):
    if attrs.align_corners:
        return real(n - 1) / real(m - 1) if m > 1 else real(0)
    if scale is not None and not attrs.recompute_scale_factor:
        return real(1 / scale)
    return real(1 / (m / n)) if attrs.framework == "executorch" else real(n) / real(m)


def _area(n, m, real):
    i = np.arange(m)[:, None]
    first, end = i * n // m, -(-(i + 1) * n // m)
    taps = first + np.arange((end - first).max())
    return Taps(np.minimum(taps, n - 1), (taps < end) / (end - first), fixed=False, precision=np.dtype(real))


def _taps(attrs, n, m, r):
    i = np.arange(m, dtype=r.dtype)
    if attrs.mode.startswith("nearest"):
        return sampling.picks(np.floor(np.float32((i + (0.5 if attrs.mode == "nearest-exact" else 0)) * r)), n)
    if attrs.mode == "area":
        return _area(n, m, r.dtype)
    if attrs.antialias:
        kernel = {"bilinear": sampling.triangle, "bicubic": sampling.keys(-0.5), "lanczos": sampling.lanczos}[
            attrs.mode
        ]
        return sampling.filtered(r * (i + 0.5) - 0.5, n, kernel, stretch=max(r, 1), exclude_outside=True)
    x = r * i if attrs.align_corners else r * (i + 0.5) - 0.5
    if attrs.mode == "bicubic":
        return sampling.filtered(x, n, sampling.keys(-0.75))
    return sampling.linear(np.clip(x, 0, n - 1), n)


def _in_byte_passes(data, axes):
    """Each source pixel has one weight, with as many binary places as let the largest fit an int16."""
    for axis, taps in reversed(axes.items()):
        matrix = np.zeros((len(taps.sources), data.shape[axis]))
        np.add.at(matrix, (np.arange(len(matrix))[:, None], taps.sources), taps.weights)
        one = max(2**bits for bits in range(23) if int(matrix.max() * 2**bits + 0.5) < 2**15)
        sums = np.moveaxis(data, axis, -1) @ np.trunc(matrix * one + np.copysign(0.5, matrix)).T
        data = np.moveaxis(np.floor(sums / one + 0.5).clip(0, 255), -1, axis)
    return data


def _interpolate(attrs, data, target):
    names, is_pytorch = "DHW"[-len(target) :], attrs.framework == "pytorch"
    is_nearest = attrs.mode.startswith("nearest")
    real = np.float64 if is_pytorch and data.dtype == "float64" and not (is_nearest and names == "HW") else np.float32
    is_bytes = data.dtype == "uint8" and attrs.out_dtype in ("", "uint8")
    is_fixed = is_pytorch and is_bytes and attrs.mode in ("bilinear", "bicubic", "lanczos")
    real = np.float64 if is_fixed else real
    copies = not is_nearest and (attrs.mode != "bicubic" or attrs.antialias or is_fixed)
    axes = {}
    for name, entry in zip(names, target.tolist(), strict=True):
        axis = sampling.axis_of(attrs.layout, name)
        n, scale = data.shape[axis], entry if isinstance(entry, float) else None
        m = entry if scale is None else int(n * scale)
        if m != n or not copies:
            axes[axis] = _taps(attrs, n, m, _step(attrs, n, m, scale, real))
    if is_fixed:
        return Resampling({axis: replace(taps, fixed=True) for axis, taps in axes.items()}, "uint8", _in_byte_passes)
    total = sampling.rounded(sampling.last_axis_first) if is_pytorch else sampling.last_axis_first
    return Resampling(axes, attrs.out_dtype or data.dtype, total)


RESIZES = {"image.interpolate": _interpolate}
