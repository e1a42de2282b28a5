"""Images as arrays. Their work goes in runs of rows, so only its result is as large as the image."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from relay_ops.dtypes import DTYPES

_BAND_PIXELS, _WHOLE_PIXELS = 2**20, 2**26


def bands(height: int, width: int) -> Iterator[slice]:
    """Runs of rows, so that work on a large photo makes no more copies of all of it."""
    step = max(1, _BAND_PIXELS // max(width, 1))
    return (slice(top, min(top + step, height)) for top in range(0, height, step))


@dataclass(frozen=True)
class Arrays:
    """The `Images` of images.py."""

    empty: Callable[[tuple[int, ...], Any], np.ndarray] = np.empty

    def length(self, number: int) -> int:
        return number

    def quotient(self, dividend: Any, divisor: Any) -> Any:
        return dividend // divisor

    def at_least(self, length: int, least: int) -> int:
        return max(length, least)

    def size(self, image: np.ndarray) -> tuple[int, int]:
        return image.shape[1], image.shape[2]

    def constant(self, values: Any, dtype: str) -> np.ndarray:
        return np.asarray(values, dtype)

    def by_rows(self, compute: Callable[..., np.ndarray], *images: np.ndarray) -> np.ndarray:
        height = images[0].shape[1]
        with np.errstate(over="ignore", invalid="ignore"):
            first = compute(*(image[:, :1] for image in images))
            result = self.empty((1, height, *first.shape[2:]), first.dtype)
            for band in bands(height, images[0][0, 0].size):
                result[:, band] = compute(*(image[:, band] for image in images))
        return result

    def cast(self, image: np.ndarray, dtype: str) -> np.ndarray:
        return image.astype(dtype, copy=False)

    def rounded(self, image: np.ndarray, dtype: str) -> np.ndarray:
        return np.fmin(np.fmax(np.rint(image), DTYPES[dtype].min), DTYPES[dtype].max).astype(dtype)

    def filled(self, like: np.ndarray, value: float) -> np.ndarray:
        return np.full_like(like, value)

    def channels(self, image: np.ndarray, picks: Sequence[int]) -> np.ndarray:
        first, last = picks[0], picks[-1]
        return image[..., first : last + 1] if list(picks) == list(range(first, last + 1)) else image[..., picks]

    def joined(self, images: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(images, axis=3)

    def best_channel(self, image: np.ndarray) -> np.ndarray:
        return image.argmax(axis=3, keepdims=True)

    def reduced(self, reduction: str, compute: Callable[[np.ndarray], np.ndarray], image: np.ndarray) -> np.ndarray:
        reduce = getattr(np, reduction)
        return reduce([reduce(compute(image[:, band])) for band in bands(image.shape[1], image[0, 0].size)])

    def resized(self, image: np.ndarray, height: int, width: int, method: str) -> np.ndarray:
        """Pillow makes a pass across and a pass down, so a large image can go through each a part at a time."""
        from PIL import Image

        def resize(part: np.ndarray, size: tuple[int, int]) -> np.ndarray:
            planes = (Image.fromarray(np.ascontiguousarray(plane)) for plane in np.moveaxis(part[0], 2, 0))
            return np.dstack([np.asarray(plane.resize(size, Image.Resampling[method.upper()])) for plane in planes])

        _, rows, columns, channels = image.shape
        if max(rows * columns, height * width) <= _WHOLE_PIXELS:
            return resize(image, (width, height))[None]
        across = self.empty((1, rows, width, channels), image.dtype)
        for band in bands(rows, max(columns, width)):
            across[0, band] = resize(image[:, band], (width, band.stop - band.start))
        result = self.empty((1, height, width, channels), image.dtype)
        for band in bands(width, max(rows, height)):
            result[0, :, band] = resize(across[:, :, band], (band.stop - band.start, height))
        return result

    def padded(self, image: np.ndarray, rows: int, columns: int) -> np.ndarray:
        _, height, width, channels = image.shape
        result = self.empty((1, height + rows, width + columns, channels), image.dtype)
        result[:, :height, :width] = image
        result[:, :height, width:] = image[:, :, -1:]
        result[:, height:] = result[:, height - 1 : height].copy()
        return result

    def cropped(self, image: np.ndarray, height: int, width: int) -> np.ndarray:
        return image[:, :height, :width]

    def rearranged(self, tensor: np.ndarray, old: str, new: str) -> np.ndarray:
        lacking = [name for name in new if name not in old]
        held = [*old, *lacking]
        whole = tensor[(..., *[None] * len(lacking))]
        dropped = [name for name in old if name not in new]
        return whole.transpose([held.index(name) for name in [*dropped, *new]])[(0,) * len(dropped)]
