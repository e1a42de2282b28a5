"""A photo in memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from relay_ops.errors import InputError

WIDE_LEVEL = 257  # 65535 / 255: one 8-bit level, in a 16-bit photo
# Phones write 200 million and medium-format cameras 400, but a small file can claim any size.
MAX_PIXELS = 500_000_000
_BAND_PIXELS = 2**20
_LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601
# For each EXIF orientation: whether rows become columns, and then the steps down and across.
_TURNS = {2: (0, 1, -1), 3: (0, -1, -1), 4: (0, -1, 1), 5: (1, 1, 1), 6: (1, 1, -1), 7: (1, -1, -1), 8: (1, -1, 1)}


def check_size(path: Path, width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise InputError(f"{path} is {width} by {height}; a photo may have from 1 to {MAX_PIXELS:,} pixels")


def unknown_range(path: Path, kind: str, bits: int) -> InputError:
    return InputError(f"{path} has {kind} {bits}-bit pixels, whose range is unknown; give them as a .npy file")


def bands(height: int, width: int) -> Iterator[slice]:
    """Runs of rows, so that work on a large photo makes no more copies of all of it."""
    step = max(1, _BAND_PIXELS // width)
    return (slice(top, min(top + step, height)) for top in range(0, height, step))


@dataclass(frozen=True)
class Photo:
    """`samples` is (height, width, channels), from 0 to `white`: grey, grey and alpha, RGB or RGBA.

    With a `palette`, they are indices into it.
    """

    path: Path
    samples: np.ndarray
    white: int = 255
    color_profile: bytes | None = None
    palette: bytes | None = None

    @property
    def channels(self) -> int:
        return self.samples.shape[2]

    @property
    def wide(self) -> bool:
        return self.white > 255

    @property
    def levels(self) -> np.ndarray:
        """From 0 to 255, and so fractional unless the photo has 8 bits."""
        return self.samples if self.white == 255 else self.samples.astype("float64") * 255 / self.white

    @property
    def has_transparency(self) -> bool:
        return self.channels % 2 == 0 and self.samples[..., -1].min() < self.white

    @property
    def has_color(self) -> bool:
        return self.channels >= 3 and any((self.samples[..., 0] != self.samples[..., c]).any() for c in (1, 2))

    def rows(self, band: slice) -> Photo:
        return replace(self, samples=self.samples[band])

    def turned(self, orientation: int) -> Photo:
        """The right way up. Cameras write 0 when they do not know, and viewers ignore all but 2 to 8."""
        transposes, down, across = _TURNS.get(orientation, (0, 1, 1))
        return replace(self, samples=(self.samples.swapaxes(0, 1) if transposes else self.samples)[::down, ::across])

    def resized(self, height: int, width: int, method: str = "BILINEAR") -> Photo:
        """By default with an antialiased bilinear filter, as vision models are trained with."""
        from PIL import Image

        def scaled(plane: np.ndarray) -> np.ndarray:
            image = Image.fromarray(np.ascontiguousarray(plane, "uint8" if self.white == 255 else "float32"))
            return np.asarray(image.resize((width, height), Image.Resampling[method]))

        return replace(self, samples=np.dstack([scaled(plane) for plane in np.moveaxis(self.samples, 2, 0)]))

    def with_channels(self, count: int) -> np.ndarray:
        """The levels with grey repeated, colour turned to luma, or alpha added or dropped."""
        from PIL import Image

        color, alpha = np.split(self.levels, [3 if self.channels >= 3 else 1], axis=2)
        if count >= 3:
            color = np.broadcast_to(color, (*color.shape[:2], 3))
        elif self.channels >= 3:
            luma = np.asarray(Image.fromarray(color).convert("L")) if self.white == 255 else color @ _LUMA
            color = luma[..., None]
        if count % 2:
            return color
        return np.concatenate([color, alpha if alpha.size else np.full_like(color[..., :1], 255)], axis=2)


def with_color_of(luma: np.ndarray, source: Photo) -> np.ndarray:
    """RGB levels whose luma is `luma`, and whose chroma is that of `source`, resized to fit."""
    height, width, _ = luma.shape
    resized = source.resized(height, width, "BICUBIC")
    return resized.with_channels(3) + (luma - resized.with_channels(1))
