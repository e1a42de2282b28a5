"""What preparation needs of images, whether they are expressions or arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

# An image is (1, height, width, channels). Both it and a length have `+ - * / < >` with their own kind.
Image: TypeAlias = Any
Length: TypeAlias = Any

_LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601
_LUMA_BITS = 16  # Pillow's, so that a model gets the very bytes that `convert("L")` gives.


class Images(Protocol):
    def length(self, number: int) -> Length: ...
    def quotient(self, dividend: Length | Image, divisor: Length) -> Length | Image: ...
    def at_least(self, length: Length, least: Length) -> Length: ...
    def size(self, image: Image) -> tuple[Length, Length]: ...
    def constant(self, values: Any, dtype: str) -> Image:
        """One number, or one for each channel."""

    def by_rows(self, compute: Callable[..., Image], *images: Image) -> Image:
        """`compute(*images)`, each row of which needs only the same row of each."""

    def cast(self, image: Image, dtype: str) -> Image: ...
    def rounded(self, image: Image, dtype: str) -> Image:
        """Floats to the nearest integers, with ties to even. They saturate, and NaN gives the least."""

    def filled(self, like: Image, value: float) -> Image: ...
    def channels(self, image: Image, picks: Sequence[int]) -> Image: ...
    def joined(self, images: Sequence[Image]) -> Image: ...
    def best_channel(self, image: Image) -> Image: ...
    def reduced(self, reduction: str, compute: Callable[[Image], Image], image: Image) -> Any:
        """The `min`, `max` or `sum` of all of `compute(image)`, which works on each element alone."""

    def resized(self, image: Image, height: Length, width: Length, method: str) -> Image:
        """Of uint8 or float32, with an antialiased `bilinear` or `bicubic` filter."""

    def padded(self, image: Image, rows: Length, columns: Length) -> Image:
        """With the last row and column repeated."""

    def cropped(self, image: Image, height: Length, width: Length) -> Image: ...
    def rearranged(self, tensor: Any, old: str, new: str) -> Any:
        """From one naming of axes, such as `CHW`, to another. An axis that only one has is of length 1."""


@dataclass(frozen=True)
class Samples:
    """What a photo holds: grey, grey and alpha, RGB or RGBA, from 0 to `white`. A white of 255 is held in uint8."""

    channels: int
    white: int = 255

    @property
    def colors(self) -> int:
        return 3 if self.channels >= 3 else 1

    @property
    def has_alpha(self) -> bool:
        return self.channels % 2 == 0

    def resized(self, on: Images, image: Image, height: Length, width: Length, method: str) -> Image:
        return on.resized(image if self.white == 255 else on.cast(image, "float32"), height, width, method)

    def levels(self, on: Images, image: Image, picks: Sequence[int]) -> Image:
        """Some channels from 0 to 255: as uint8 if the photo has 8 bits, and otherwise as float64."""
        picked = on.channels(image, picks)
        if self.white == 255:
            return picked
        return on.cast(picked, "float64") * on.constant(255, "float64") / on.constant(self.white, "float64")

    def luma(self, on: Images, image: Image) -> Image:
        """As levels."""
        if self.colors == 1:
            return self.levels(on, image, [0])
        dtype, weights = ("int32", np.rint(np.ldexp(_LUMA, _LUMA_BITS))) if self.white == 255 else ("float64", _LUMA)
        red, green, blue = (
            on.cast(self.levels(on, image, [channel]), dtype) * on.constant(weight, dtype)
            for channel, weight in enumerate(weights)
        )
        if self.white != 255:
            return red + green + blue
        half, whole = (on.constant(1 << bits, dtype) for bits in (_LUMA_BITS - 1, _LUMA_BITS))
        return on.cast(on.quotient(red + green + blue + half, whole), "uint8")

    def as_channels(self, on: Images, image: Image, order: Sequence[int]) -> Image:
        """Levels with grey repeated, colour turned to luma, or alpha added or dropped."""
        count, alpha = len(order), [self.channels - 1] * self.has_alpha
        if count >= 3:
            color = self.levels(on, image, [channel % self.colors for channel in order[:3]])
        else:
            color = self.luma(on, image)
        if count % 2:
            return color
        last = self.levels(on, image, alpha or [0])
        return on.joined([color, last if alpha else on.filled(last, 255)])


def rounded_up(on: Images, dividend: Length, divisor: Length) -> Length:
    return on.quotient(dividend + divisor - on.length(1), divisor)


def scaled(on: Images, image: Image, *steps: tuple[Callable[[Image, Image], Image], Any, float]) -> Image:
    """As float64, after each operation whose operand is not its neutral one."""
    image = on.cast(image, "float64")
    for operation, operand, neutral in steps:
        if np.any(operand != neutral):
            image = operation(image, on.constant(operand, "float64"))
    return image
