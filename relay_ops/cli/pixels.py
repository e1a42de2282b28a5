"""Turns photos into a model's values, and results back into photos."""

import argparse
import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from relay_ops.cli import axes, labels
from relay_ops.cli.messages import report
from relay_ops.cli.photos import WIDE_LEVEL, Photo, bands, read_photo, with_color_of
from relay_ops.dtypes import FLOATS, INTEGERS, item_bytes
from relay_ops.errors import InputError
from relay_ops.ir.attributes import fits
from relay_ops.ir.dims import admits
from relay_ops.ir.types import Any, TensorType
from relay_ops.limits import memory_limit

_WORKING_BYTES = 64  # of a pixel while it is scaled: two copies of four float64 channels


def add_pixel_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "photos", "A pixel from 0 to 255 becomes (pixel * SCALE - MEAN) / STD. A photo output undoes this."
    )
    group.add_argument("--scale", type=_nonzero, help="default: 1/255 for a float model, 1 for an 8-bit one")
    group.add_argument("--mean", type=_numbers, help="one number, or one per channel as in 0.485,0.456,0.406")
    group.add_argument("--std", type=_nonzero, help="one number, or one per channel")
    group.add_argument("--bgr", action="store_true", help="the model's channels are blue, green, red")
    group.add_argument("--fit", action="store_true", help="resize a photo to the size that the model or --shape fixes")
    group.add_argument(
        "--layout",
        type=str.upper,
        choices=axes.LAYOUTS,
        help="where the channels are, if the model's type leaves it open",
    )
    group.add_argument(
        "--output-range",
        type=_number,
        nargs=2,
        metavar=("BLACK", "WHITE"),
        help="the values for black and white in a photo output",
    )
    group.add_argument(
        "--keep-color", action="store_true", help="give a one-channel result the colours of the input photo"
    )
    group.add_argument("--labels", action="store_true", help="colour each pixel by its label, or by its best score")


def _number(text: str) -> float:
    numerator, slash, denominator = text.partition("/")
    try:
        value = float(numerator) / (float(denominator) if slash else 1)
    except (ValueError, ZeroDivisionError):
        value = math.nan
    if not math.isfinite(value):
        raise argparse.ArgumentTypeError(f"{text!r} is not a finite number such as 0.5 or 1/255")
    return value


def _numbers(text: str) -> list[float]:
    return [_number(item) for item in text.strip("[]() ").split(",")]


def _nonzero(text: str) -> list[float]:
    values = _numbers(text)
    if 0 in values:
        raise argparse.ArgumentTypeError(f"{text!r} holds a 0; write numbers such as 0.5 or 1/255")
    return values


def _natural_scale(dtype: str) -> float:
    if dtype not in INTEGERS:
        return 1 / 255
    return WIDE_LEVEL if dtype == "uint16" else 1


def _fitted(height: int, width: int, rows: int | Any, columns: int | Any) -> tuple[int, int]:
    """A side that the model leaves free keeps the photo's proportions."""
    ratio = rows / height if isinstance(rows, int) else columns / width if isinstance(columns, int) else 1
    rows = rows if isinstance(rows, int) else max(1, round(height * ratio))
    columns = columns if isinstance(columns, int) else max(1, round(width * ratio))
    if rows * columns * _WORKING_BYTES > memory_limit():
        raise InputError(f"a photo {columns} wide and {rows} high is over the memory limit")
    return rows, columns


@dataclass(frozen=True)
class _Source:
    """The first photo given, and how the model took it."""

    photo: Photo
    layout: str
    channels: int
    dtype: str


class Pixels:
    """The conversions of one run. A photo output follows the first photo input."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self._source: _Source | None = None

    def refuse_unused_options(self, *, writes_photo: bool) -> None:
        options, source = self._options, self._source
        for name in ("scale", "mean", "std", "bgr", "layout"):
            if getattr(options, name) and not (source or writes_photo):
                raise InputError(f"--{name} applies to photos, but no input or output is one")
        for name in ("output_range", "keep_color", "labels"):
            if getattr(options, name) and not writes_photo:
                raise InputError(f"--{name.replace('_', '-')} applies to photo outputs, but there is none")
        if options.fit and not source:
            raise InputError("--fit applies to photo inputs, but there is none")
        if options.labels and (options.output_range or options.keep_color):
            raise InputError(
                "--labels gives each class its own colour, so --output-range and --keep-color cannot apply"
            )
        if options.keep_color and not source:
            raise InputError("--keep-color needs a photo input to take the colours from")
        if options.output_range and options.output_range[0] == options.output_range[1]:
            raise InputError("--output-range needs two different numbers")

    def _scaling(self, dtype: str, channels: int) -> list[np.ndarray]:
        """Scale, mean and std, in the model's channel order."""
        scaling = []
        for name, default in (("scale", _natural_scale(dtype)), ("mean", 0.0), ("std", 1.0)):
            values = getattr(self._options, name) or [default]
            if len(values) not in (1, channels):
                raise InputError(f"--{name} has {len(values)} numbers; give one, or one per channel ({channels})")
            scaling.append(np.array(values, "float64"))
        return scaling

    def _reordered(self, levels: np.ndarray) -> np.ndarray:
        channels = levels.shape[2]
        return levels[..., [2, 1, 0, 3][:channels]] if self._options.bgr and channels >= 3 else levels

    def to_tensor(self, path: Path, declared: TensorType, *, read_as: Collection[str | None]) -> np.ndarray:
        """`read_as` holds the layouts of the operators that read this input."""
        given = self._options.layout
        layout = axes.choose_layout(declared, [given], axes.with_fixed_channels(declared), read_as)
        if given and not axes.holds_photo(declared, given):
            raise InputError(f"--layout is {given}, but {declared} is a photo only in {layout}")
        wanted = axes.dims(declared.shape, layout)
        fixed = [side for side in (wanted["H"], wanted["W"]) if isinstance(side, int)]
        photo = read_photo(path, fit_within=max(fixed) if fixed and self._options.fit else None)
        height, width, _ = photo.samples.shape
        if not (admits(wanted["H"], height) and admits(wanted["W"], width)):
            if not self._options.fit or 0 in declared.shape:
                raise InputError(
                    f"{photo.path} is {width} wide and {height} high, but the model takes {wanted['W']} by "
                    f"{wanted['H']} ({declared}); resize the photo with --fit, or free those dims with --shape"
                )
            photo = photo.resized(*_fitted(height, width, wanted["H"], wanted["W"]))
        channels = wanted["C"] if isinstance(wanted["C"], int) else photo.channels
        if channels % 2 and photo.has_transparency:
            report("note", f"{path} has transparency, which the model does not take; it is ignored")
        self._source = self._source or _Source(photo, layout, channels, declared.dtype)
        return self._values(photo, channels, layout, declared)

    def _values(self, photo: Photo, channels: int, layout: str, declared: TensorType) -> np.ndarray:
        (height, width, _), dtype = photo.samples.shape, declared.dtype
        if height * width * channels * item_bytes(dtype) > memory_limit():
            raise InputError(
                f"{photo.path}, {width} wide and {height} high, is over the memory limit as {dtype}; "
                "make it smaller with --shape and --fit"
            )
        scale, mean, std = self._scaling(dtype, channels)
        shape = axes.from_hwc(np.broadcast_to(0, (height, width, channels)), layout, declared.rank).shape
        tensor, low, high = np.empty(shape, dtype), math.inf, -math.inf
        with np.errstate(over="ignore", invalid="ignore"):
            for band in bands(height, width):
                values = (self._reordered(photo.rows(band).with_channels(channels)) * scale - mean) / std
                values = values if dtype in FLOATS else np.rint(values)
                low, high = min(low, float(values.min())), max(high, float(values.max()))
                axes.to_hwc(tensor, layout)[band] = values
            if not all(fits(end, dtype) and np.isfinite(np.array(end, dtype)) for end in (low, high)):
                raise InputError(
                    f"the scaled pixels run from {low:g} to {high:g}, which {dtype} cannot hold; "
                    "set --scale, --mean and --std (--mean 128 centres them for int8)"
                )
        if photo.wide and dtype not in FLOATS and np.abs(scale / std).min() < photo.white / 255:
            report("note", f"{photo.path} has {photo.white.bit_length()} bits, and is rounded to fit {dtype}")
        return tensor

    def to_photo(self, result: np.ndarray, declared: TensorType, path: Path) -> Photo:
        source, options = self._source, self._options
        found = TensorType(result.shape, result.dtype)
        if options.labels:
            classes = labels.label_map(result, options.layout or (source.layout if source else None))
            return Photo(path, classes, palette=labels.palette())
        if found.rank == 4 and found.shape[0] == 1 and not any(axes.holds_photo(found, x) for x in axes.LAYOUTS):
            raise InputError(f"{found} has over 4 channels; use a .npy file, or --labels if they score classes")
        preferences = [options.layout], axes.with_fixed_channels(declared), [source.layout if source else None]
        levels = self._levels(axes.to_hwc(result, axes.choose_layout(found, *preferences)))
        if np.isnan(levels).any() or not levels.size:
            raise InputError(f"the result, {found}, is empty or holds NaN, so it is no photo; use a .npy file")
        wide = result.dtype == "uint16" or bool(source and source.photo.wide and result.itemsize > 1)
        if clipped := np.count_nonzero((levels < -0.5) | (levels > 255.5)):
            report(
                "note",
                f"{100 * clipped / levels.size:.3g}% of the values in {path} are clipped to black or white; "
                f"the result runs from {float(result.min()):g} to {float(result.max()):g} "
                "(see --output-range, or use a .npy file)",
            )
        profile = None
        if source:
            in_color = source.photo.channels >= 3
            if in_color and levels.shape[2] == 1:
                if options.keep_color:
                    levels = with_color_of(levels, source.photo)
                elif source.channels == 1 and source.photo.has_color:
                    report("note", f"the model works on luma, so {path} is grey; --keep-color adds the photo's colours")
            profile = source.photo.color_profile if in_color == (levels.shape[2] >= 3) else None
        if wide:
            return Photo(path, levels * WIDE_LEVEL, 255 * WIDE_LEVEL, profile)
        return Photo(path, levels, 255, profile)

    def _levels(self, values: np.ndarray) -> np.ndarray:
        source, dtype, channels = self._source, values.dtype.name, values.shape[2]
        levels = values.astype("float64")  # A copy, which is changed in place as it may be large.
        if self._options.output_range:
            black, white = self._options.output_range
            levels -= black
            levels *= 255 / (white - black)
        elif source is None or (source.channels, source.dtype) == (channels, dtype):
            scale, mean, std = self._scaling(dtype, channels)
            levels *= std
            levels += mean
            levels /= scale
        else:  # A mask or a map, which the input's scaling says nothing about.
            levels /= _natural_scale(dtype)
        return self._reordered(levels)
