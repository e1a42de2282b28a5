"""Which axes of a tensor are a photo's height, width and channels."""

from collections.abc import Collection, Mapping, Sequence

from relay_ops.errors import InputError
from relay_ops.ir.dims import admits
from relay_ops.ir.types import Any, TensorType
from relay_ops.preparation.options import LAYOUTS, Options

CHANNELS = (1, 2, 3, 4)
RANKS = (2, 3, 4)


def names(layout: str, rank: int) -> str:
    """Rank 3 has no batch, and rank 2 no channels either."""
    return {4: layout, 3: layout[1:], 2: "HW"}[rank]


def dims(shape: Sequence[int | Any], layout: str) -> dict[str, int | Any]:
    """The dims by axis name."""
    return {"N": 1, "C": 1} | dict(zip(names(layout, len(shape)), shape, strict=True))


def shape_of(named: Mapping[str, int | Any], layout: str, rank: int) -> tuple[int | Any, ...]:
    """Of one image with these dims."""
    return tuple(named.get(name, 1) for name in names(layout, rank))


def choose_layout(
    tensor: TensorType, options: Options, *preferences: Collection[str | None], shown: TensorType | None = None
) -> str:
    """The layout in which the tensor is one photo. If both are possible, the first preference to pick one decides."""
    possible = [layout for layout in LAYOUTS if holds_photo(tensor, layout)]
    if not possible:
        raise InputError(
            f"{shown or tensor} is not one photo of 1 to 4 channels in NCHW, NHWC, CHW, HWC or HW; {options.otherwise}"
        )
    for preferred in (LAYOUTS, [options.layout], *preferences):
        chosen = [layout for layout in possible if layout in preferred]
        if len(chosen) == 1 or tensor.rank == 2:
            return chosen[0]
    raise InputError(
        f"{shown or tensor} could have its channels first or last; give {options.name('layout')} NCHW or NHWC"
    )


def holds_photo(tensor: TensorType, layout: str) -> bool:
    if tensor.rank not in RANKS:
        return False
    named = dims(tensor.shape, layout)
    return admits(named["N"], 1) and admits(named["C"], *CHANNELS)


def with_fixed_channels(tensor: TensorType) -> list[str]:
    fitting = (layout for layout in LAYOUTS if holds_photo(tensor, layout))
    return [layout for layout in fitting if not isinstance(dims(tensor.shape, layout)["C"], Any)]
