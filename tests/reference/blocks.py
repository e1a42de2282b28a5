"""The block operators, one strided copy for each offset within a block."""

import math

import numpy as np


def _depths(attrs, channels):
    """Each offset in a block, with the depths at which its channels lie."""
    block, channel = attrs.block_size, np.arange(channels)
    for number, (dy, dx) in enumerate(np.ndindex(block, block)):
        depths = channel * block**2 + number if attrs.mode == "CRD" else number * channels + channel
        yield np.s_[:, :, dy::block, dx::block], depths


def _space_to_depth(attrs, data):
    (batch, channels, height, width), block = data.shape, attrs.block_size
    result = np.empty((batch, channels * block**2, height // block, width // block), data.dtype)
    for pixels, depths in _depths(attrs, channels):
        result[:, depths] = data[pixels]
    return result


def _depth_to_space(attrs, data):
    (batch, depth, height, width), block = data.shape, attrs.block_size
    result = np.empty((batch, depth // block**2, height * block, width * block), data.dtype)
    for pixels, depths in _depths(attrs, result.shape[1]):
        result[pixels] = data[:, depths]
    return result


def _in_any_layout(function):
    return lambda attrs, data: np.einsum(
        f"NCHW->{attrs.layout}", function(attrs, np.einsum(f"{attrs.layout}->NCHW", data))
    )


def _phases(blocks):
    """The pixels at each offset within a block, in the order in which they fill the batch."""
    return [(slice(None), *map(slice, offsets, [None] * len(blocks), blocks)) for offsets in np.ndindex(*blocks)]


def _space_to_batch(attrs, data, blocks, paddings):
    widths = [(0, 0), *np.asarray(paddings).tolist(), *[(0, 0)] * (data.ndim - 1 - len(blocks))]
    padded = np.pad(data, widths, constant_values=data.dtype.type(attrs.pad_value))
    return np.concatenate([padded[phase] for phase in _phases(np.asarray(blocks).tolist())])


def _batch_to_space(attrs, data, blocks, crops):
    blocks, shape = np.asarray(blocks).tolist(), list(data.shape)
    shape[0] //= math.prod(blocks)
    for axis, block in enumerate(blocks, start=1):
        shape[axis] *= block
    whole = np.empty(shape, data.dtype)
    for phase, part in zip(_phases(blocks), np.split(data, math.prod(blocks)), strict=True):
        whole[phase] = part
    pairs = enumerate(np.asarray(crops).tolist(), start=1)
    return whole[:, *(slice(before, shape[axis] - after) for axis, (before, after) in pairs)]


OPERATORS = {
    "nn.space_to_depth": _in_any_layout(_space_to_depth),
    "nn.depth_to_space": _in_any_layout(_depth_to_space),
    "nn.space_to_batch_nd": lambda attrs, data: _space_to_batch(attrs, data, attrs.block_shape, attrs.paddings),
    "nn.batch_to_space_nd": lambda attrs, data: _batch_to_space(attrs, data, attrs.block_shape, attrs.crops),
    "dyn.nn.space_to_batch_nd": _space_to_batch,
    "dyn.nn.batch_to_space_nd": _batch_to_space,
}
