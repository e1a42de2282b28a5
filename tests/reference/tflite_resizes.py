"""The resize of LiteRT's reference kernels, NNAPI and Samsung ONE."""

import numpy as np

from tests.reference import sampling
from tests.reference.sampling import Resampling

f32 = np.float32


def _taps(attrs, n, m, dtype):
    span, steps = (n - 1, m - 1) if attrs.align_corners and m > 1 else (n, m)
    p = (np.arange(m, dtype=f32) + (0.5 if attrs.half_pixel_centers else 0)) * (f32(span) / f32(steps))
    if attrs.method == "nearest_neighbor":
        return sampling.picks(np.floor(p.astype("float64") + (0.5 if attrs.align_corners else 0)), n)
    if dtype == "int8":
        q = (1024 * span + steps // 2) // steps
        p = np.arange(m) * q + (q // 2 - 512 if attrs.half_pixel_centers else 0)
        low = np.clip(p // 1024, 0, n - 1)
        return sampling.two_taps(low, (p + 1023) // 1024, p - 1024 * low, n, whole=1024)
    x = p - (0.5 if attrs.half_pixel_centers else 0)
    low = np.maximum(np.floor(x), 0)
    return sampling.two_taps(low, np.ceil(x), x - low, n)


def _four_terms(data, axes):
    terms = (sampling.corners(data, axes, choice) for choice in [(0, 0), (1, 0), (0, 1), (1, 1)])
    return sum(pixels.astype(row.dtype) * row * column for pixels, (row, column) in terms)


def _fixed_point(data, axes):
    total = _four_terms(data, axes)
    return np.sign(total) * ((np.abs(total) + 2**19) // 2**20) * 1.0


def _resize(attrs, data, size):
    axes = {}
    for name, entry in zip("HW", size, strict=True):
        axis = sampling.axis_of(attrs.layout, name)
        n = data.shape[axis]
        axes[axis] = _taps(attrs, n, int(f32(n) * f32(entry) if size.dtype.kind == "f" else entry), data.dtype)
    if data.dtype == "int8":
        return Resampling(axes, data.dtype, _fixed_point)
    return Resampling(axes, data.dtype, _four_terms if attrs.truncate_uint8 else sampling.rounded(_four_terms))


RESIZES = {"image.tflite_resize": _resize}
