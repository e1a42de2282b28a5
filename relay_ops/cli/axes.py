"""Which axes of a tensor are a photo's height, width and channels."""

from collections.abc import Collection, Sequence

import numpy as np

from relay_ops.errors import InputError
from relay_ops.ir.dims import admits
from relay_ops.ir.types import Any, TensorType

LAYOUTS = ("NCHW", "NHWC")
_CHANNELS = (1, 2, 3, 4)


def dims(shape: Sequence[int | Any], layout: str) -> dict[str, int | Any]:
    """The dims by axis name. Rank 3 has no batch, and rank 2 no channels either."""
    names = {4: layout, 3: layout[1:], 2: "HW"}[len(shape)]
    return {"N": 1, "C": 1} | dict(zip(names, shape, strict=True))


def choose_layout(tensor: TensorType, *preferences: Collection[str | None]) -> str:
    """The layout in which the tensor is one photo. If both are possible, the first preference to pick one decides."""
    possible = [layout for layout in LAYOUTS if holds_photo(tensor, layout)]
    if not possible:
        raise InputError(f"{tensor} is not one photo of 1 to 4 channels in NCHW, NHWC, CHW, HWC or HW; use a .npy file")
    for preferred in (LAYOUTS, *preferences):
        chosen = [layout for layout in possible if layout in preferred]
        if len(chosen) == 1 or tensor.rank == 2:
            return chosen[0]
    raise InputError(f"{tensor} could have its channels first or last; give --layout NCHW or --layout NHWC")


def holds_photo(tensor: TensorType, layout: str) -> bool:
    if tensor.rank not in (2, 3, 4):
        return False
    named = dims(tensor.shape, layout)
    return admits(named["N"], 1) and admits(named["C"], *_CHANNELS)


def with_fixed_channels(tensor: TensorType) -> list[str]:
    fitting = (layout for layout in LAYOUTS if holds_photo(tensor, layout))
    return [layout for layout in fitting if not isinstance(dims(tensor.shape, layout)["C"], Any)]


def from_hwc(levels: np.ndarray, layout: str, rank: int) -> np.ndarray:
    if rank == 2:
        return levels[..., 0]
    arranged = levels.transpose(2, 0, 1) if layout == "NCHW" else levels
    return arranged[None] if rank == 4 else arranged


def to_hwc(tensor: np.ndarray, layout: str) -> np.ndarray:
    if tensor.ndim == 2:
        return tensor[..., None]
    single = tensor[0] if tensor.ndim == 4 else tensor
    return single.transpose(1, 2, 0) if layout == "NCHW" else single
