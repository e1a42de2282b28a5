"""From a photo's pixels to the values of an input."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from operator import mul, sub, truediv

import numpy as np

from relay_ops.dtypes import DTYPES, FLOATS
from relay_ops.errors import InputError
from relay_ops.ir.types import Any, TensorType
from relay_ops.preparation import axes
from relay_ops.preparation.images import Image, Images, Length, Samples, rounded_up, scaled
from relay_ops.preparation.options import Options, Scaling


@dataclass(frozen=True)
class Intake:
    """An input that takes a photo."""

    declared: TensorType
    layout: str
    options: Options

    @staticmethod
    def of(declared: TensorType, read_as: Collection[str], options: Options) -> Intake:
        """`read_as` holds the layouts of the operators that read the input."""
        layout = axes.choose_layout(declared, options, axes.with_fixed_channels(declared), read_as)
        if options.layout and not axes.holds_photo(declared, options.layout):
            name = options.name("layout")
            raise InputError(f"{name} is {options.layout}, but {declared} is a photo only in {layout}")
        intake = Intake(declared, layout, options)
        if 0 in intake.fixed_sides:
            raise InputError(f"{declared} is empty, so it takes no photo")
        if options.pad_to and any(side % options.pad_to for side in intake.fixed_sides):
            raise InputError(
                f"{options.name('pad_to')} is {options.pad_to}, but {declared} fixes a side that is no multiple of "
                f"that; free it with {options.freeing}"
            )
        return intake

    @property
    def sides(self) -> tuple[int | Any, int | Any]:
        """The height and width that the model declares."""
        named = axes.dims(self.declared.shape, self.layout)
        return named["H"], named["W"]

    @property
    def fixed_sides(self) -> list[int]:
        return [side for side in self.sides if isinstance(side, int)]

    @property
    def fits(self) -> bool:
        """Whether it resizes photos."""
        return self.options.fit and bool(self.fixed_sides)

    def channels(self, samples: Samples) -> int:
        """Those that the model gets."""
        wanted = axes.dims(self.declared.shape, self.layout)["C"]
        return wanted if isinstance(wanted, int) else samples.channels

    def scaling(self, samples: Samples) -> Scaling:
        dtype, name = self.declared.dtype, self.options.name
        scaling = self.options.scaling(dtype, self.channels(samples))
        least, greatest = scaling.extremes()
        low, high = map(float, (np.positive if dtype in FLOATS else np.rint)([least.min(), greatest.max()]))
        if not DTYPES[dtype].min <= low <= high <= DTYPES[dtype].max:
            raise InputError(
                f"the scaled pixels run from {low:g} to {high:g}, which {dtype} cannot hold; set {name('scale')}, "
                f"{name('mean')} and {name('std')} (a mean of 128 centres them for int8)"
            )
        return scaling

    def fitted_size(self, on: Images, height: Length, width: Length) -> tuple[Length, Length]:
        """A side that the model leaves free keeps the photo's proportions."""
        rows, columns = self.sides
        if isinstance(rows, int):
            fitted = on.length(columns) if isinstance(columns, int) else _in_proportion(on, width, rows, height)
            return on.length(rows), fitted
        assert isinstance(columns, int)
        return _in_proportion(on, height, columns, width), on.length(columns)

    def fitted(self, on: Images, photo: Image, samples: Samples) -> Image:
        """With the filter that vision models are trained with."""
        return samples.resized(on, photo, *self.fitted_size(on, *on.size(photo)), "bilinear")

    def padded_length(self, on: Images, length: Length) -> Length:
        if not self.options.pad_to:
            return length
        multiple = on.length(self.options.pad_to)
        return rounded_up(on, length, multiple) * multiple

    def tensor(self, on: Images, photo: Image, samples: Samples) -> Image:
        """What the model takes, from a photo that needs no more fitting."""
        order, scaling = self.options.order(self.channels(samples)), self.scaling(samples)
        dtype = self.declared.dtype
        is_own = (dtype, samples.white) == ("uint8", 255)
        if not (is_own and order == list(range(samples.channels)) and scaling.keeps(dtype)):
            photo = on.by_rows(partial(self._values, on, samples, order, scaling), photo)
        if self.options.pad_to:
            photo = on.padded(photo, *(self.padded_length(on, length) - length for length in on.size(photo)))
        return on.rearranged(photo, "NHWC", axes.names(self.layout, self.declared.rank))

    def _values(self, on: Images, samples: Samples, order: list[int], scaling: Scaling, photo: Image) -> Image:
        """They are worked out in float64, and so rounded once."""
        dtype, levels = self.declared.dtype, samples.as_channels(on, photo, order)
        if scaling.keeps("uint8") and samples.white == 255:
            return on.cast(levels, dtype)
        values = scaled(on, levels, (mul, scaling.scale, 1), (sub, scaling.mean, 0), (truediv, scaling.std, 1))
        return on.cast(values, dtype) if dtype in FLOATS else on.rounded(values, dtype)


def _in_proportion(on: Images, length: Length, new: int, old: Length) -> Length:
    """`length * new / old`, to the nearest with ties to even, and at least 1."""
    one, two, product = on.length(1), on.length(2), length * on.length(new)
    whole = on.quotient(product, old)
    is_odd = whole - on.quotient(whole, two) * two
    return on.at_least(on.quotient(two * product + old - one + is_odd, two * old), one)
