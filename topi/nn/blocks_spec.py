"""The description of a space/depth or space/batch operator. Needs no TVM."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class BlockAxis:
    """Index `p` of this axis of the space tensor lies in block `(p + before) // block`."""

    index: int
    block: Any
    before: Any = 0


@dataclass(frozen=True)
class Blocks:
    """Maps a *space* tensor onto a *stacked* one, which holds the offsets within a block along `stack_axis`.

    The offsets count in row-major order over `axes`. With `offsets_outer` they vary slower than the
    space tensor's own index on `stack_axis` (DCR, and the batch operators); without, faster (CRD).
    """

    axes: tuple[BlockAxis, ...]
    stack_axis: int
    offsets_outer: bool
    shape: tuple[Any, ...]  # of the result
    # Whether the blocks are known to end where the space tensor does. If not, the stacked tensor is
    # cropped on the way to space, and filled with `pad_value` on the way from it.
    covers_exactly: bool = False
    pad_value: float = 0
