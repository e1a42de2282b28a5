"""Convolution, transposed convolution and matrix products. Quantised sums are exact in float64."""

from functools import partial

import numpy as np

from tests.reference.windows import packed, split, unpacked, widths


def _correlate(attrs, image, kernel, padding=None):
    if 1 < attrs.groups == len(kernel) and kernel.shape[1] > 1 and image.shape[1] == attrs.groups:
        kernel = kernel.reshape(-1, 1, *kernel.shape[2:])  # Relay's depthwise weight: [channels, multiplier]
    sides = widths(attrs, image.shape[2:], kernel.shape[2:], padding)
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(kernel.shape[2:], attrs.dilation, strict=True)]
    axes, taps = tuple(range(2, image.ndim)), "zyx"[: image.ndim - 2]
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, [(0, 0), (0, 0), *sides]), spans, axes)
    windows = windows[:, :, *(slice(None, None, step) for step in (*attrs.strides, *attrs.dilation))]
    groups = zip(np.split(windows, attrs.groups, 1), np.split(kernel, attrs.groups), strict=True)
    return np.concatenate([np.einsum(f"ni...{taps},oi{taps}->no...", *group) for group in groups], 1)


def _scatter(attrs, image, kernel, size=None):
    """Each pixel adds its product with the kernel to the result, which is then cropped. The kernel is [O, I, ...]."""
    lengths, window = np.array(image.shape[2:]), np.array(kernel.shape[2:])
    reach = (lengths - 1) * attrs.strides + 1
    full = reach + (window - 1) * attrs.dilation + attrs.output_padding
    before, after = np.resize(attrs.padding, (2, len(lengths)))
    size = attrs.output_size if size is None else size
    if size is None:
        size = lengths * attrs.strides if attrs.auto_pad else full - before - after
    if attrs.auto_pad:
        before = np.array([split(total, attrs.auto_pad)[0] for total in full - size])
    result = np.zeros((len(image), len(kernel) * attrs.groups, *np.maximum(full, before + size)))
    for tap in np.ndindex(*window):
        groups = zip(np.split(image, attrs.groups, 1), np.split(kernel[:, :, *tap], attrs.groups, 1), strict=True)
        first = np.multiply(tap, attrs.dilation)
        place = map(slice, first, first + reach, attrs.strides)
        result[:, :, *place] += np.concatenate([np.einsum("ni...,oi->no...", *group) for group in groups], 1)
    return result[:, :, *map(slice, before, before + size)]


def _stored(sums, dtype):
    """Integers wrap."""
    return (sums if np.dtype(dtype).kind == "f" else sums.astype("int64")).astype(dtype)


def _convolution(function, attrs, data, weight, *rest, zero_points=(0, 0)):
    spatial = "DHW"[-len(attrs.strides) :]
    image = unpacked(data, attrs.data_layout, "NC" + spatial).astype("float64") - zero_points[0]
    kernel = unpacked(weight, attrs.kernel_layout, "OI" + spatial).astype("float64")
    zeros = np.ravel(zero_points[1])
    if len(zeros) > 1:
        # One for each channel of the result, so each is taken off after the sum.
        ones = function(attrs, image, np.ones_like(kernel), *rest)
        result = function(attrs, image, kernel, *rest) - ones * zeros.reshape(-1, *[1] * len(spatial))
    else:
        result = function(attrs, image, kernel - zeros[0], *rest)
    return _stored(packed(result, "NC" + spatial, attrs.out_layout or attrs.data_layout), attrs.out_dtype or data.dtype)


def _product(attrs, a, b, *, zero_points=(0, 0)):
    wide, other = a.astype("float64") - zero_points[0], b.astype("float64")
    wide = wide.mT if attrs.get("transpose_a") and a.ndim > 1 else wide
    other = other.mT if attrs.get("transpose_b", True) and b.ndim > 1 else other
    return _stored(np.asarray(wide @ (other - zero_points[1])), attrs.out_dtype or a.dtype)


def _quantized(function):
    def compute(attrs, data, weight, data_zero, weight_zero, data_scale, weight_scale, *rest):
        attrs = type(attrs)({**attrs, "out_dtype": attrs.out_dtype or "int32"})
        return function(attrs, data, weight, *rest, zero_points=(data_zero.item(), weight_zero))

    return compute


_FORWARD, _TRANSPOSED = partial(_convolution, _correlate), partial(_convolution, _scatter)
OPERATORS = {
    **dict.fromkeys(["nn.conv1d", "nn.conv2d", "nn.conv3d", "dyn.nn.conv2d"], _FORWARD),
    **{f"{name}_transpose": _TRANSPOSED for name in ("nn.conv1d", "nn.conv2d", "nn.conv3d", "dyn.nn.conv2d")},
    **dict.fromkeys(["nn.dense", "nn.matmul", "nn.batch_matmul"], _product),
    "qnn.conv2d": _quantized(_FORWARD),
    **dict.fromkeys(["qnn.conv2d_transpose", "dyn.qnn.conv2d_transpose"], _quantized(_TRANSPOSED)),
    **dict.fromkeys(["qnn.dense", "qnn.batch_matmul"], _quantized(_product)),
}
