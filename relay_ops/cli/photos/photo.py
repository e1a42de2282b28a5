"""A photo as an array."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from relay_ops.cli.disk import Disk
from relay_ops.errors import InputError
from relay_ops.preparation.arrays import Arrays, bands
from relay_ops.preparation.images import Samples

# Phones write 200 million and medium-format cameras 400, but a small file can claim any size.
MAX_PIXELS = 500_000_000
# For each EXIF orientation: whether rows become columns, and then the steps down and across.
_TURNS = {2: (0, 1, -1), 3: (0, -1, -1), 4: (0, -1, 1), 5: (1, 1, 1), 6: (1, 1, -1), 7: (1, -1, -1), 8: (1, -1, 1)}


def check_size(path: Path, width: int, height: int, most: int = MAX_PIXELS) -> None:
    if not 0 < width * height <= most:
        raise InputError(f"{path} is {width} by {height}; a photo of its kind may have from 1 to {most:,} pixels")


def unknown_range(path: Path, kind: str, bits: int) -> InputError:
    return InputError(f"{path} has {kind} {bits}-bit pixels, whose range is unknown; give them as a .npy file")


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
    # That of the array, if it came in a .npy file.
    array_rank: int | None = None

    @property
    def channels(self) -> int:
        return self.samples.shape[2]

    @property
    def wide(self) -> bool:
        return self.white > 255

    @property
    def kind(self) -> Samples:
        return Samples(self.channels, self.white)

    @functools.cached_property
    def has_transparency(self) -> bool:
        return self.kind.has_alpha and self._anywhere(lambda rows: rows[..., -1] < self.white)

    @property
    def has_color(self) -> bool:
        return self.channels >= 3 and self._anywhere(lambda rows: rows[..., :1] != rows[..., 1:3])

    def _anywhere(self, test: Callable[[np.ndarray], np.ndarray]) -> bool:
        return any(test(self.samples[band]).any() for band in bands(*self.samples.shape[:2]))

    def converted(self, convert: Callable[[np.ndarray], np.ndarray], disk: Disk) -> Photo:
        """With `convert` applied to a few rows at a time."""
        return replace(
            self, samples=Arrays(disk.empty).by_rows(lambda rows: convert(rows[0])[None], self.samples[None])[0]
        )

    def turned(self, orientation: int) -> Photo:
        """The right way up. Cameras write 0 when they do not know, and viewers ignore all but 2 to 8."""
        transposes, down, across = _TURNS.get(orientation, (0, 1, 1))
        return replace(self, samples=(self.samples.swapaxes(0, 1) if transposes else self.samples)[::down, ::across])
