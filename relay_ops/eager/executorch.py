"""ExecuTorch's portable upsampling kernels, with their checks, at once, on arrays.

Both take a NumPy array or CPU DLPack tensor with axes N, C, H, W that is contiguous or channels-last, of dtype
float16, float32, float64, uint8, int8, int16, int32 or int64. Exactly one of `output_size` and `scale_factors` is
a pair of positive numbers, height first, and the other None. The size from a scale is the product, truncated.

The result is a new NumPy array in the input's dim order, or `out`, which must have that order and the result's
shape and dtype. A call that is refused leaves `out` untouched.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from relay_ops.eager.interpolation import as_channels_last, checked_flag, checked_out, checked_target, resize
from relay_ops.errors import InputError
from relay_ops.runtime.arrays import as_numpy

__all__ = ["upsample_bilinear2d", "upsample_nearest2d"]


def upsample_nearest2d(
    input: Any, output_size: Sequence[int] | None, scale_factors: Sequence[float] | None, out: Any = None
) -> Any:
    """Pick pixels as ExecuTorch's `upsample_nearest2d.vec_out` does. Every bit of the data is kept.

    >>> upsample_nearest2d(np.array([[[[1, 2]]]], "int8"), None, (1.0, 2.5))
    array([[[[1, 1, 1, 2, 2]]]], dtype=int8)
    """
    options = (("framework", "executorch"), ("mode", "nearest"))
    return _upsample("upsample_nearest2d", input, output_size, scale_factors, options, out)


def upsample_bilinear2d(
    input: Any,
    output_size: Sequence[int] | None,
    align_corners: bool,
    scale_factors: Sequence[float] | None,
    out: Any = None,
) -> Any:
    """Interpolate as ExecuTorch's `upsample_bilinear2d.vec_out` does. Integers are weighted in float32 and truncated.

    >>> upsample_bilinear2d(np.array([[[[0, 3]]]], "uint8"), (1, 3), True, None)
    array([[[[0, 1, 3]]]], dtype=uint8)
    """
    aligned = checked_flag("upsample_bilinear2d", "align_corners", align_corners) or False
    options = (("framework", "executorch"), ("mode", "bilinear"), ("align_corners", aligned))
    return _upsample("upsample_bilinear2d", input, output_size, scale_factors, options, out)


def _upsample(caller: str, input: Any, sizes: Any, scales: Any, options: Sequence[tuple], out: Any) -> Any:
    data = as_numpy(input, "input")
    if data.ndim != 4:
        raise InputError(f"{caller}: the input has shape {data.shape}; it must have rank 4 (N, C, H, W)")
    if (sizes is None) == (scales is None):
        raise InputError(f"{caller}: output_size is {sizes} and scale_factors is {scales}; give exactly one")
    name, given = ("scale_factors", scales) if sizes is None else ("output_size", sizes)
    target = checked_target(caller, name, given, 2, scales=sizes is None)
    orders, view = _dim_orders(caller, "the input", data), None
    if out is not None:
        view = checked_out(caller, out, data)
        shared = tuple(order for order in _dim_orders(caller, "out", view) if order in orders)
        if not shared:
            raise InputError(f"{caller}: the input is {orders[0]} and out is not; they must have one dim order")
        orders = shared
    result = resize(caller, data, target, options, channels_last=orders[0] == "channels-last", out=view)
    return result if out is None else out


def _dim_orders(caller: str, name: str, array: np.ndarray) -> tuple[str, ...]:
    """The orders in which the array is dense, the likelier first. One channel or one pixel is dense in both."""
    contiguous, channels_last = array.flags.c_contiguous, as_channels_last(array).flags.c_contiguous
    if contiguous and channels_last:
        orders = ("contiguous", "channels-last")
        return orders[::-1] if array.strides[1] == array.itemsize < array.strides[-1] else orders
    if contiguous or channels_last:
        return ("contiguous" if contiguous else "channels-last",)
    raise InputError(
        f"{caller}: {name} has shape {array.shape} and strides {array.strides}; it must be contiguous or channels-last"
    )
