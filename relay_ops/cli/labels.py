"""Label maps: the class of each pixel, as a photo."""

import numpy as np

from relay_ops.cli import axes
from relay_ops.errors import InputError
from relay_ops.ir.types import TensorType

MAX_CLASSES = 256


def palette() -> bytes:
    """PASCAL VOC's colours: a label's bits are dealt to red, green and blue in turn, from the top bit of each."""
    labels, channels = np.arange(MAX_CLASSES)[:, None], np.arange(3)
    return np.sum([(labels >> (3 * turn + channels) & 1) << (7 - turn) for turn in range(3)], 0, "uint8").tobytes()


def label_map(result: np.ndarray, layout: str | None) -> np.ndarray:
    """(height, width, 1) labels, from the result of an arg-max or from an image with a channel for each class."""
    found = TensorType(result.shape, result.dtype)
    shapes = {name: axes.dims(result.shape, name) for name in axes.LAYOUTS if result.ndim in (2, 3, 4) and result.size}
    single = [name for name, dims in shapes.items() if dims["N"] == dims["C"] == 1]
    if single and result.dtype.kind in "iub":
        if result.min() < 0 or result.max() >= MAX_CLASSES:
            raise InputError(
                f"--labels takes labels from 0 to {MAX_CLASSES - 1}, but these run from {result.min()} to "
                f"{result.max()}; use a .npy file"
            )
        return axes.to_hwc(result, single[0]).astype("uint8")
    if layout is None:
        raise InputError(f"{found} could have its classes first or last; give --layout NCHW or --layout NHWC")
    if layout not in shapes or shapes[layout]["N"] != 1 or shapes[layout]["C"] not in range(2, MAX_CLASSES + 1):
        raise InputError(
            f"--labels takes one channel of integers, or one {layout} image with 2 to {MAX_CLASSES} channels of "
            f"scores, not {found}"
        )
    if np.isnan(result).any():
        raise InputError(f"the result, {found}, holds NaN, so it has no best classes; use a .npy file")
    return axes.to_hwc(result, layout).argmax(axis=2, keepdims=True)
