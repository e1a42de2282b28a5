"""Resampling by tables: for each output of an axis, the pixels that it reads and their weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tests.reference.ordinary import cast


@dataclass(frozen=True)
class Taps:
    sources: np.ndarray  # outputs x taps
    weights: np.ndarray | None = None  # the same shape; None for a nearest pick
    # Whether the weights are fixed to the bit, where a filter's depend on how its formula is evaluated.
    fixed: bool = True
    # The dtype of the positions, which is the one that the frameworks work the weights out in.
    precision: np.dtype | str = "float32"
    # Which outputs lie outside the image.
    outside: np.ndarray | None = None

    def summing_to_one(self):
        """A linear filter's first weight, with no rounding to the precision of its position."""
        if not self.fixed or self.weights is None:
            return self
        fraction = self.weights[:, 1].astype("float64")
        return replace(self, weights=np.stack([1 - fraction, fraction], 1))

    def term(self, image, axis, tap):
        """The pixels that one tap reads, and its weights in a shape that broadcasts to them."""
        return np.take(image, self.sources[:, tap], axis), along(self.weights[:, tap], axis, image.ndim)


def axis_of(layout, name):
    return [letter for letter in layout if letter.isalpha()].index(name)


def along(vector, axis, rank):
    return vector.reshape(-1, *[1] * (rank - 1 - axis))


def picks(indices, length):
    return Taps(np.clip(indices, 0, length - 1).astype("int64")[:, None])


def two_taps(low, high, fraction, length, whole=1):
    sources = np.clip(np.stack([low, high], 1), 0, length - 1).astype("int64")
    return Taps(sources, np.stack([whole - fraction, fraction], 1), precision=fraction.dtype)


def linear(x, length):
    return two_taps(np.floor(x), np.floor(x) + 1, x - np.floor(x), length)


def triangle(distance):
    return np.maximum(1 - distance, 0)


def keys(a):
    def kernel(d):
        return np.select([d <= 1, d < 2], [(a + 2) * d**3 - (a + 3) * d**2 + 1, a * (d - 1) * (d - 2) ** 2])

    return kernel


def lanczos(distance):
    return np.sinc(distance) * np.sinc(distance / 3) * (distance < 3)


def filtered(x, length, kernel, *, stretch=1, exclude_outside=False):
    """A filter that reaches at most three pixels, widened by `stretch`, and normalised."""
    reach, centre = math.ceil((3 if kernel is lanczos else 2) * stretch), x.astype("float64")[:, None]
    taps = np.floor(centre) + np.arange(1 - reach, reach + 1)
    weights = kernel(np.abs(taps - centre) / float(stretch))
    if exclude_outside:
        weights = weights * ((taps >= 0) & (taps < length))
    total = weights.sum(1, keepdims=True)
    sources = np.clip(taps, 0, length - 1).astype("int64")
    return Taps(sources, weights / np.where(total == 0, 1, total), fixed=False, precision=x.dtype)


def in_passes(image, axes):
    """One pass for each axis, in the order given."""
    for axis, taps in axes.items():
        terms = (taps.term(image, axis, tap) for tap in range(taps.sources.shape[1]))
        image = sum(pixels * weights.astype(image.dtype) for pixels, weights in terms)
    return image


def corners(image, axes, choice):
    """The pixels at one tap of each axis, and the weights of those taps."""
    factors = []
    for (axis, taps), tap in zip(axes.items(), choice, strict=True):
        image, weights = taps.term(image, axis, tap)
        factors.append(weights)
    return image, factors


def last_axis_first(data, axes):
    wide = data.dtype.itemsize >= (8 if data.dtype.kind == "f" else 4)
    return in_passes(data.astype("float64" if wide else "float32"), dict(reversed(axes.items())))


def rounded(total):
    return lambda data, axes: np.floor(total(data, axes) + 0.5)


@dataclass(frozen=True)
class Resampling:
    """One call of a resize operator. An axis that is left out of `axes` is copied."""

    axes: dict[int, Taps]
    dtype: np.dtype | str
    # The sum that is truncated to give an integer result, from the data and the axes in increasing order.
    integer_sum: Callable = last_axis_first
    extrapolation: float = 0.0

    @property
    def only_picks(self):
        return all(taps.weights is None for taps in self.axes.values())

    def apply(self, data):
        axes = dict(sorted(self.axes.items()))
        if self.only_picks:
            for axis, taps in axes.items():
                data = np.take(data, taps.sources[:, 0], axis)
        elif np.dtype(self.dtype).kind == "f":
            data = in_passes(data.astype("float64"), {axis: taps.summing_to_one() for axis, taps in axes.items()})
        else:
            data = self.integer_sum(data, axes)
        result = cast(data, self.dtype)
        for axis, taps in axes.items():
            if taps.outside is not None:
                fill = cast(np.array(self.extrapolation), self.dtype)
                result = np.where(along(taps.outside, axis, result.ndim), fill, result)
        return result
