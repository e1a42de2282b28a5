"""A tensor as strides into another one's memory. Its numbers may be symbols of any kind, so this needs no TVM."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Part:
    """A counter of `size` steps, each of which moves `stride` elements."""

    size: Any
    stride: Any


@dataclass(frozen=True)
class View:
    """Each axis counts through its parts, the last fastest. One whose length is known to be 1 has none."""

    axes: tuple[tuple[Part, ...], ...]
    start: Any = 0
    # Whether its reader can take a last axis that repeats one element.
    may_repeat: bool = False

    def transposed(self, axes: Sequence[int]) -> "View":
        return View(tuple(self.axes[axis] for axis in axes), self.start)


def row_major(shape: Sequence[Any], stride: Any = 1) -> View:
    axes: list[tuple[Part, ...]] = []
    for dim in reversed(shape):
        axes.insert(0, () if isinstance(dim, int) and dim == 1 else (Part(dim, stride),))
        stride = stride * dim
    return View(tuple(axes))
