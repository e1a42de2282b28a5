"""From a model's results to pixels."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from operator import add, mul, sub, truediv
from typing import NamedTuple

import numpy as np

from relay_ops.dtypes import DTYPES, FLOATS
from relay_ops.errors import InputError
from relay_ops.ir.dims import admits
from relay_ops.ir.types import Any, TensorType
from relay_ops.preparation import axes
from relay_ops.preparation.images import Image, Images, Samples, rounded_up, scaled
from relay_ops.preparation.intake import Intake
from relay_ops.preparation.options import LAYOUTS, WIDE_WHITE, Options, Scaling

MAX_CLASSES = 256
# A map may have lost a border, and be as coarse as a network's last stride.
_PROPORTION, _COARSEST = 0.25, 64


class Source(NamedTuple):
    """The photo that results follow, and how the model takes it."""

    intake: Intake
    samples: Samples
    # The height and width that the model gets, for which `Result.found` holds.
    size: tuple[int, int]


@dataclass(frozen=True)
class Result:
    declared: TensorType
    # For one size of photo. A dim that depends on other inputs may still be free.
    found: TensorType
    source: Source | None

    @property
    def map_layout(self) -> str | None:
        """The layout in which its height and width follow the photo's, as those of a mask or of features do."""
        if not self.source or self.found.rank not in axes.RANKS:
            return None
        preferred = self.source.intake.layout
        return next(filter(self._is_map, sorted(LAYOUTS, key=lambda layout: layout != preferred)), None)

    def _is_map(self, layout: str) -> bool:
        assert self.source
        declared, found = (axes.dims(tensor.shape, layout) for tensor in (self.declared, self.found))
        ratios = []
        for name, side, length in zip("HW", self.source.intake.sides, self.source.size, strict=True):
            if isinstance(side, Any) and not isinstance(declared[name], Any):
                return False
            ratios += [dim / length for dim in [found[name]] if isinstance(dim, int)]
        is_in_proportion = len(ratios) < 2 or math.isclose(*ratios, rel_tol=_PROPORTION)
        is_one_score = found["H"] == found["W"] == 1
        return (
            admits(found["N"], 1) and not is_one_score and is_in_proportion and min(ratios, default=1) >= 1 / _COARSEST
        )

    def is_picture(self, options: Options) -> bool:
        """Whether a user who has not said would want it as pixels."""
        if not (layout := self.map_layout):
            return False
        channels = axes.dims(self.found.shape, layout)["C"]
        return admits(channels, *(range(1, MAX_CLASSES + 1) if options.labels else axes.CHANNELS))

    def cropped(self, on: Images, tensor: Image, photo: Image) -> Image:
        """Without what stands for the photo's padding, if it is a map."""
        if not (self.source and self.source.intake.options.pad_to and (layout := self.map_layout)):
            return tensor
        names = axes.names(layout, self.found.rank)
        image = _cropped(on, on.rearranged(tensor, names, "NHWC"), photo, self.source.intake)
        return on.rearranged(image, "NHWC", names)


def _cropped(on: Images, image: Image, photo: Image, intake: Intake) -> Image:
    """A pixel that is partly the photo's is kept."""
    sides = zip(on.size(image), on.size(photo), strict=True)
    return on.cropped(image, *(rounded_up(on, new * old, intake.padded_length(on, old)) for new, old in sides))


@dataclass(frozen=True)
class Outlet:
    """A result that becomes a photo, or a map of labels."""

    result: Result
    layout: str
    options: Options
    # Whether the photo may have 16 bits, and get the alpha of its source.
    allows_wide: bool = True
    allows_alpha: bool = True

    @staticmethod
    def of(result: Result, options: Options, *, allows_wide: bool = True, allows_alpha: bool = True) -> Outlet:
        layout = (_label_layout if options.labels else _photo_layout)(result, options)
        return Outlet(result, layout, options, allows_wide, allows_alpha)

    @property
    def is_decided(self) -> bool:
        """Whether the result is known to be one image of so many channels, which all that follows needs."""
        named = axes.dims(self.result.found.shape, self.layout)
        return isinstance(named["N"], int) and isinstance(named["C"], int)

    @property
    def channels(self) -> int:
        count = axes.dims(self.result.found.shape, self.layout)["C"]
        assert isinstance(count, int)
        return count

    @property
    def dtype(self) -> str:
        return self.result.found.dtype

    @property
    def is_like_source(self) -> bool:
        """Whether it is the photo again, and not a mask or a map, which the input's scaling says nothing about."""
        if self.options.labels or not (source := self.result.source):
            return False
        return (source.intake.channels(source.samples), source.intake.declared.dtype) == (self.channels, self.dtype)

    @property
    def is_wide(self) -> bool:
        """Whether it has more than 8 bits to give."""
        source = self.result.source
        from_wide = bool(source and source.samples.white > 255 and DTYPES[self.dtype].bits > 8)
        return not self.options.labels and (self.dtype == "uint16" or from_wide)

    @property
    def takes_color(self) -> bool:
        source = self.result.source
        return bool(self.options.keep_color and source and source.samples.colors == 3 and self.channels == 1)

    @property
    def takes_alpha(self) -> bool:
        source, is_picture = self.result.source, self.is_like_source or self.takes_color
        return bool(self.allows_alpha and source and source.samples.has_alpha and self.channels % 2 and is_picture)

    @property
    def samples(self) -> Samples:
        """Of the photo that it gives."""
        colors = 1 if self.options.labels else 3 if self.takes_color else self.channels
        return Samples(colors + self.takes_alpha, WIDE_WHITE if self.is_wide and self.allows_wide else 255)

    @property
    def pixel_dtype(self) -> str:
        return "uint8" if self.samples.white == 255 else "uint16"

    @property
    def scaling(self) -> Scaling:
        if self.options.output_range:
            black, white = self.options.output_range
            return Scaling(np.array([(white - black) / 255]), np.array([-black]))
        if self.is_like_source or not self.result.source:
            return self.options.scaling(self.dtype, self.channels)
        return Scaling.natural(self.dtype)

    @property
    def keeps_values(self) -> bool:
        """Whether the result's values are the pixels already."""
        if self.options.labels:
            return (self.channels, self.dtype) == (1, "uint8")
        if self.takes_color or self.takes_alpha or self.dtype != self.pixel_dtype:
            return False
        return self.scaling.keeps(self.dtype) and self.options.order(self.channels) == list(range(self.channels))

    def image(self, on: Images, tensor: Image, photo: Image | None) -> Image:
        """The result's own values, without padding. `photo` is the source, once it is fitted."""
        image, source = (
            on.rearranged(tensor, axes.names(self.layout, self.result.found.rank), "NHWC"),
            self.result.source,
        )
        return _cropped(on, image, photo, source.intake) if source and self.options.pad_to else image

    def pixels(self, on: Images, image: Image, photo: Image | None) -> Image:
        if self.keeps_values:
            return image
        if self.options.labels:
            return on.by_rows(partial(self._labels, on), image)
        if self.takes_color or self.takes_alpha:
            assert self.result.source
            samples = self.result.source.samples
            picks = [0, 1, 2] * self.takes_color + [samples.channels - 1] * self.takes_alpha
            resized = samples.resized(on, on.channels(photo, picks), *on.size(image), "bicubic")
            return on.by_rows(partial(self._with_source, on, Samples(len(picks), samples.white)), image, resized)
        return on.by_rows(lambda rows: self._rounded(on, self._levels(on, rows)), image)

    def _labels(self, on: Images, image: Image) -> Image:
        if self.channels > 1:
            return on.cast(on.best_channel(image), "uint8")
        return on.rounded(on.cast(image, "float32"), "uint8")

    def _levels(self, on: Images, image: Image) -> Image:
        order = self.options.order(self.channels)
        image = image if order == sorted(order) else on.channels(image, order)
        if self.options.output_range:  # In this form a value midway between them is exactly so.
            black, white = self.options.output_range
            return scaled(on, image, (sub, black, 0), (mul, 255 / (white - black), 1))
        scale, mean, std = (numbers[order] if numbers.size > 1 else numbers for numbers in self.scaling)
        return scaled(on, image, (mul, std, 1), (add, mean, 0), (truediv, scale, 1))

    def _rounded(self, on: Images, levels: Image) -> Image:
        return on.rounded(scaled(on, levels, (mul, self.samples.white / 255, 1)), self.pixel_dtype)

    def _with_source(self, on: Images, samples: Samples, image: Image, resized: Image) -> Image:
        """`resized` holds the source's colours, its alpha, or both."""
        levels = self._levels(on, image)
        if self.takes_color:  # Its chroma, with the result's luma.
            change = levels - on.cast(samples.luma(on, resized), "float64")
            levels = on.cast(samples.levels(on, resized, [0, 1, 2]), "float64") + change
        parts = [levels, *[samples.levels(on, resized, [samples.channels - 1])] * self.takes_alpha]
        pixels = [self._rounded(on, part) for part in parts]
        return on.joined(pixels) if self.takes_alpha else pixels[0]

    def survey(self, on: Images, image: Image) -> list[Image]:
        """What pixels cannot show: the least and the greatest value and, unless they are labels, how many are
        clipped. It is empty where the dtype holds nothing amiss."""
        low, high = (0, MAX_CLASSES - 1) if self.options.labels else self.scaling.extremes(margin=0.5)
        kind = DTYPES[self.dtype]
        if self.dtype not in FLOATS and (
            (self.options.labels and self.channels > 1) or (np.all(low <= kind.min) and np.all(high >= kind.max))
        ):
            return []
        dtype = "float64" if self.dtype == "float64" else "float32"

        widened = partial(on.cast, dtype=dtype)

        def clipped(values: Image) -> Image:
            below, above = widened(values) < on.constant(low, dtype), widened(values) > on.constant(high, dtype)
            return on.cast(below, "float64") + on.cast(above, "float64")

        extremes = [on.reduced(reduction, widened, image) for reduction in ("min", "max")]
        return extremes if self.options.labels else [*extremes, on.reduced("sum", clipped, image)]


def _photo_layout(result: Result, options: Options) -> str:
    found, source = result.found, result.source
    if found.rank == 4 and found.shape[0] == 1 and not any(axes.holds_photo(found, layout) for layout in LAYOUTS):
        raise InputError(
            f"{result.declared} has over 4 channels; {options.otherwise}, or {options.name('labels')} if they score "
            "classes"
        )
    preferences = axes.with_fixed_channels(result.declared), [source.intake.layout if source else None]
    return axes.choose_layout(found, options, *preferences, shown=result.declared)


def _label_layout(result: Result, options: Options) -> str:
    """Of the result of an arg-max, or of an image with a channel for each class."""
    found, source = result.found, result.source
    shapes = {layout: axes.dims(found.shape, layout) for layout in LAYOUTS if found.rank in axes.RANKS}
    single = [layout for layout, dims in shapes.items() if dims["N"] == dims["C"] == 1]
    if single and found.dtype not in FLOATS:
        return single[0]
    layout = options.layout or (source.intake.layout if source else None)
    if layout is None:
        raise InputError(
            f"{result.declared} could have its classes first or last; give {options.name('layout')} NCHW or NHWC"
        )
    if not (shapes and admits(shapes[layout]["N"], 1) and admits(shapes[layout]["C"], *range(2, MAX_CLASSES + 1))):
        raise InputError(
            f"{options.name('labels')} takes one channel of integers, or one {layout} image with 2 to {MAX_CLASSES} "
            f"channels of scores, not {result.declared}"
        )
    return layout
