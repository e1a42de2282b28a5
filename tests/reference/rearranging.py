"""Windows, diagonals, masks, crops, bit patterns and the Fourier transform."""

import math
from fractions import Fraction

import numpy as np

from tests.reference.ordinary import cast


def _sliding_window(attrs, data):
    axes = range(attrs.axis % data.ndim, data.ndim)
    windows = np.lib.stride_tricks.sliding_window_view(data, attrs.window_shape, tuple(axes))
    return windows[*[slice(None)] * axes[0], *(slice(None, None, step) for step in attrs.strides)]


def _strided_set(attrs, data, v, begin, end, strides):
    result = data.copy()
    result[*map(slice, begin, end, [*strides, *[1] * data.ndim])] = v
    return result


def _sequence_mask(attrs, data, lengths):
    result = data.copy()
    for sequence, length in zip(np.moveaxis(result, 1 - attrs.axis, 0), lengths, strict=True):
        sequence[max(math.ceil(length), 0) :] = attrs.mask_value
    return result


def _matrix_set_diag(attrs, data, diagonal):
    result, rows = data.copy(), diagonal if attrs.k1 < attrs.k2 else diagonal[..., None, :]
    for k in range(attrs.k1, attrs.k2 + 1):
        i, j = np.nonzero(np.eye(*data.shape[-2:], k))
        row = rows[..., attrs.k2 - k, :]
        is_right = attrs.super_diag_right_align if k >= 0 else attrs.sub_diag_right_align
        result[..., i, j] = row[..., -len(i) :] if is_right else row[..., : len(i)]
    return result


def _fixed_point_multiply(attrs, data):
    factor = Fraction(attrs.multiplier, 2 ** (31 - attrs.shift))
    products = [math.floor(x * factor + Fraction(1, 2)) % 2**32 for x in data.ravel().tolist()]
    return np.array(products, "uint32").view("int32").reshape(data.shape)


def _dft(attrs, real, imaginary):
    result = (np.fft.ifft if attrs.inverse else np.fft.fft)(real.astype("float64") + 1j * imaginary.astype("float64"))
    return result.real.astype(real.dtype), result.imag.astype(real.dtype)


def _crop_and_resize(attrs, data, boxes, indices):
    letters = [letter for letter in attrs.layout if letter.isalpha()]
    axes = [letters.index(name) for name in "NHW"]
    images, nearest = np.moveaxis(data, axes, range(3)), attrs.method == "nearest_neighbor"
    dtype, real = attrs.out_dtype or data.dtype.name, np.promote_types(boxes.dtype, "float32").type
    result = np.empty((len(boxes), *attrs.crop_size, *images.shape[3:]), dtype)
    for crop, box, index in zip(result, boxes.astype(real), indices, strict=True):
        image, outside = images[index] if nearest else images[index].astype("float64"), []
        for axis, size in enumerate(attrs.crop_size):
            last, start, end = real(image.shape[axis] - 1), box[axis], box[axis + 2]
            at = start * last + (end - start) * last / real(size - 1) * np.arange(size, dtype=real)
            at = at if size > 1 else np.array([(start + end) * real(0.5) * last])
            outside.append(~((at >= 0) & (at <= last)))
            at = np.where(outside[-1], 0, at).astype("float64")
            low, high = (image.take(pick.astype(int), axis) for pick in (np.floor(at + nearest / 2), np.ceil(at)))
            image = low if nearest else low + (high - low) * (at % 1).reshape(-1, *[1] * (image.ndim - axis - 1))
        crop[...] = cast(image, dtype)
        crop[outside[0]] = crop[:, outside[1]] = cast(np.float64(attrs.extrapolation_value), dtype)
    return np.moveaxis(result, range(3), axes)


OPERATORS = {
    "sliding_window": _sliding_window,
    "strided_set": _strided_set,
    "sequence_mask": _sequence_mask,
    "matrix_set_diag": _matrix_set_diag,
    "unravel_index": lambda attrs, indices, shape: np.array(np.unravel_index(indices, shape.tolist()), indices.dtype),
    "reinterpret": lambda attrs, data: data.view(attrs.dtype),
    "fixed_point_multiply": _fixed_point_multiply,
    "dft": _dft,
    "image.crop_and_resize": _crop_and_resize,
}
