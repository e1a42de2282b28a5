"""PyTorch's `interpolate`, at once, on arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from relay_ops.eager.interpolation import as_array, as_channels_last, checked_flag, checked_out, checked_target, resize
from relay_ops.errors import InputError
from relay_ops.operators.image.pytorch_resize import MODES
from relay_ops.runtime.gpu_arrays import GpuTensor

__all__ = ["interpolate"]

_CALLER = "interpolate"


def interpolate(
    input: Any,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    out: Any = None,
) -> Any:
    """Resize as `torch.nn.functional.interpolate` does. No new shape, size or scale waits for a build.

    Args:
        input: A NumPy array or DLPack tensor with axes N, C and one to three spatial ones, of dtype float16,
            float32, float64 or uint8. uint8 is resized in fixed point, as there. Contiguous and channels-last arrays
            are read in place; others are copied first.
        size: The spatial size of the result: one integer, or one for each axis. Give this or `scale_factor`.
        scale_factor: One number, or one for each axis. The size is the product, truncated.
        mode: `nearest`, `nearest-exact`, `linear`, `bilinear`, `bicubic`, `trilinear`, `lanczos` or `area`.
        align_corners: Line up the first and last pixels. Only for the linear and cubic modes.
        recompute_scale_factor: Use `scale_factor` only to find the size.
        antialias: Widen the filter of `bilinear` or `bicubic` as the image shrinks. `lanczos` needs it.
        out: An array of the result's shape and dtype to write to. It may have any strides and overlap `input`.
            Not for an input on a GPU.

    Returns:
        `out`, or a new array that is channels-last if `input` is: a DLPack tensor if that is on a GPU, else NumPy's.

    >>> interpolate(np.array([[[0.0, 4.0]]]), scale_factor=2, mode="linear")
    array([[[0., 1., 3., 4.]]])
    """
    data = as_array(input, "input")
    count = data.ndim - 2
    if not 1 <= count <= 3:
        raise InputError(f"{_CALLER}: the input has shape {data.shape}; it must have rank 3, 4 or 5 (N, C, ...)")
    if (size is None) == (scale_factor is None):
        raise InputError(f"{_CALLER}: size is {size} and scale_factor is {scale_factor}; give exactly one")
    if not isinstance(mode, str) or mode not in MODES:
        raise InputError(f"{_CALLER}: mode is {mode!r}; it must be one of {', '.join(MODES)}")
    name, given = ("scale_factor", scale_factor) if size is None else ("size", size)
    is_list = isinstance(given, tuple | list) or getattr(given, "ndim", 0) > 0
    target = checked_target(_CALLER, name, given if is_list else (given,) * count, count, scales=size is None)
    options = (
        ("mode", mode),
        ("align_corners", checked_flag(_CALLER, "align_corners", align_corners)),
        ("recompute_scale_factor", checked_flag(_CALLER, "recompute_scale_factor", recompute_scale_factor) or False),
        ("antialias", checked_flag(_CALLER, "antialias", antialias) or False),
    )
    view = None if out is None else checked_out(_CALLER, out, data)
    result = resize(_CALLER, data, target, options, channels_last=_is_channels_last(data), out=view)
    return result if out is None else out


def _is_channels_last(data: np.ndarray | GpuTensor) -> bool:
    """Whether the strides are in that order. As in PyTorch, a crop of a channels-last image counts as one."""
    if data.ndim < 4 or data.shape[1] == 1:
        return False
    if isinstance(data, GpuTensor):  # This array is never read.
        data = np.lib.stride_tricks.as_strided(np.empty(1, data.dtype), data.shape, data.strides)
    if data.flags.c_contiguous:
        # A single pixel is dense in both orders, and only the strides of its unit axes tell them apart.
        return data.strides[1] == data.itemsize < data.strides[-1]
    moved = as_channels_last(data)
    if moved.flags.c_contiguous:
        return True
    steps = [abs(stride) for stride, length in zip(moved.strides, moved.shape, strict=True) if length > 1]
    return steps == sorted(steps, reverse=True) and steps[-1] > 0
