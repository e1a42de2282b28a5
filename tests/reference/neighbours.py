"""Operators that read around each pixel, other than plain convolutions and pools; and those that spread or queue."""

import itertools

import numpy as np

from tests.reference.windows import packed, unpacked, widths


def _padded(image, padding):
    return np.pad(image, [(0, 0), (0, 0), *np.resize(padding, (2, 2)).T])


def _correlated(attrs, first, second):
    """Of padded NCHW images."""
    border, size, radius = attrs.max_displacement, attrs.kernel_size, attrs.max_displacement // attrs.stride2
    height, width = np.array(first.shape[2:]) - border
    planes = []
    for dy, dx in itertools.product(np.arange(-radius, radius + 1) * attrs.stride2, repeat=2):
        a = first[:, :, border:height, border:width].astype("float64")
        b = second[:, :, border + dy : height + dy, border + dx : width + dx]
        patches = np.lib.stride_tricks.sliding_window_view(
            a * b if attrs.is_multiply else abs(a - b), (size, size), (2, 3)
        )
        planes.append(patches[:, :, :: attrs.stride1, :: attrs.stride1].mean((1, 4, 5)))
    return np.stack(planes, 1).astype(first.dtype)


def _correlation(attrs, *images):
    padded = [_padded(unpacked(image, attrs.layout, "NCHW"), attrs.padding) for image in images]
    return packed(_correlated(attrs, *padded), "NCHW", attrs.layout)


def _unpadded_correlation(attrs, *images):
    return packed(_correlated(attrs, *(unpacked(image, "NHWC", "NCHW") for image in images)), "NCHW", "NHWC")


def _samples(attrs, window, data, offset, mask=None):
    """[N, H, W, taps, C] of NHWC operands. Each pixel of the image counts by a tent over its distance."""
    (batch, *size, channels), lengths = data.shape, offset.shape[1:3]
    offset = offset.astype("float64").reshape(batch, *lengths, attrs.deformable_groups, *window, 2)
    pixels, taps, tents = np.indices(lengths), np.indices(window), []
    for axis, (before, _) in enumerate(widths(attrs, size, window)):
        regular = pixels[axis][..., None, None, None] * attrs.strides[axis] + taps[axis] * attrs.dilation[axis] - before
        position = (regular + offset[..., axis])[..., None]
        tents.append(np.maximum(1 - abs(position - np.arange(size[axis])), 0) * ((position >= 0) | (mask is not None)))
    groups = data.astype("float64").reshape(batch, *size, attrs.deformable_groups, -1)
    samples = np.einsum("nyxgijh,nyxgijw,nhwgc->nyxgijc", *tents, groups, optimize=True)
    samples *= 1 if mask is None else mask.reshape(*samples.shape[:-1], 1)
    return np.moveaxis(samples, 3, 5).reshape(batch, *lengths, -1, channels)


def _columns(attrs, data, *operands):
    samples = _samples(attrs, attrs.kernel_size, data, *operands)
    return samples.reshape(*samples.shape[:4], *attrs.blocks).swapaxes(3, 4).astype(data.dtype)


def _deformable(attrs, *operands):
    images = [unpacked(image, attrs.data_layout, "NHWC") for image in operands[:-1]]
    kernel = unpacked(operands[-1], attrs.kernel_layout, "OHWI")
    samples = np.split(_samples(attrs, kernel.shape[1:3], *images), attrs.groups, -1)
    filters = np.split(kernel.reshape(len(kernel), -1, kernel.shape[-1]), attrs.groups)
    result = np.concatenate([np.einsum("nyxtc,otc->nyxo", *pair) for pair in zip(samples, filters, strict=True)], -1)
    return packed(result, "NHWC", attrs.out_layout or attrs.data_layout).astype(attrs.out_dtype or images[0].dtype)


def _dilation2d(attrs, data, weight):
    dtype = attrs.out_dtype or data.dtype
    image = _padded(unpacked(data, attrs.data_layout, "NCHW"), attrs.padding).astype(dtype)
    heights = unpacked(weight, attrs.kernel_layout, "IHW").astype(dtype)
    spans = (np.array(heights.shape[1:]) - 1) * attrs.dilations + 1
    windows = np.lib.stride_tricks.sliding_window_view(image, spans, (2, 3))
    windows = windows[:, :, *(slice(None, None, step) for step in (*attrs.strides, *attrs.dilations))]
    return packed((windows + heights[:, None, None]).max((4, 5)), "NCHW", attrs.data_layout)


def _dilate(attrs, data):
    result = np.full(np.maximum((np.array(data.shape) - 1) * attrs.strides + 1, 0), attrs.dilation_value, data.dtype)
    result[*(slice(None, None, step) for step in attrs.strides)] = data
    return result


def _fifo_buffer(attrs, data, buffer):
    return np.delete(np.concatenate([buffer, data], attrs.axis), range(data.shape[attrs.axis]), attrs.axis)


OPERATORS = {
    "nn.correlation": _correlation,
    "nn.unpadded_correlation": _unpadded_correlation,
    **dict.fromkeys(["nn.deformable_columns", "nn.modulated_deformable_columns"], _columns),
    **dict.fromkeys(["nn.deformable_conv2d", "nn.modulated_deformable_conv2d"], _deformable),
    "image.dilation2d": _dilation2d,
    "nn.dilate": _dilate,
    "nn.fifo_buffer": _fifo_buffer,
}
