"""Turns `--input` options into a model's inputs."""

import argparse
import io
import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from relay_ops.cli.disk import Disk, content_of
from relay_ops.cli.messages import report
from relay_ops.cli.photos import Photo, read_photo
from relay_ops.cli.pixels import add_pixel_arguments
from relay_ops.dtypes import FLOATS, item_bytes
from relay_ops.errors import InputError, abridged, errors_about
from relay_ops.ir.dims import admits
from relay_ops.ir.types import TensorType, Type
from relay_ops.limits import memory_limit
from relay_ops.preparation import axes
from relay_ops.preparation.arrays import Arrays
from relay_ops.preparation.intake import Intake
from relay_ops.preparation.options import LAYOUTS, Options

_MAX_LISTED = 8
_MAX_HEADER_BYTES = 2**16
_PIXEL_DTYPES = ("uint8", "uint16")


def add_input_arguments(parser: argparse.ArgumentParser, accepted: str) -> "argparse._ArgumentGroup":
    parser.add_argument("-i", "--input", metavar="[NAME=]VALUE", action="append", default=[], help=accepted)
    return add_pixel_arguments(parser)


def input_sources(arguments: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    """The text given for each input, with any `~` expanded, which shells leave after a `NAME=`."""
    sources: dict[str, str] = {}
    for argument in arguments:
        # Names and paths may both hold `=`, so the text is matched against the names.
        name = max((name for name in names if argument.startswith(f"{name}=")), key=len, default=None)
        if name is not None:
            source = argument[len(name) + 1 :]
        elif "=" in argument and not os.path.exists(argument):
            raise InputError(f"the model has no input {argument.partition('=')[0]!r}; it takes {_listed(names)}")
        elif len(names) != 1:
            example = f"NAME={argument}"
            raise InputError(f"--input {argument} needs a name, as in {example}; the model takes {_listed(names)}")
        else:
            name, source = names[0], argument
        if name in sources:
            raise InputError(f"input {name!r} is given twice")
        sources[name] = os.path.expanduser(source)
    if missing := [name for name in names if name not in sources]:
        weights = ", or its weights with --params FILE" if len(missing) > 1 else ""
        raise InputError(f"the model still needs {_listed(missing)}; give each with --input NAME=VALUE{weights}")
    return sources


def _listed(names: Sequence[str]) -> str:
    return abridged([repr(name) for name in names], _MAX_LISTED) or "no inputs"


@dataclass(frozen=True)
class TakenPhoto:
    """A photo that is fitted to its input, if it is to be."""

    photo: Photo
    intake: Intake

    @property
    def padded_size(self) -> tuple[int, int]:
        height, width = (self.intake.padded_length(Arrays(), length) for length in self.photo.samples.shape[:2])
        return height, width

    def values(self, disk: Disk) -> np.ndarray:
        """For a model that does not take its pixels."""
        return disk.contiguous(self.intake.tensor(Arrays(disk.empty), self.photo.samples[None], self.photo.kind))


@dataclass(frozen=True)
class Reader:
    """For a model with inputs of these types, which operators read in these layouts."""

    types: Mapping[str, Type | None]
    layouts: Mapping[str, Sequence[str]]
    options: Options
    disk: Disk

    def read(self, sources: Mapping[str, str]) -> dict[str, Any]:
        """Each is a number, a list, an array or a `TakenPhoto`, in the order of the model's inputs."""
        inputs = {}
        for name in filter(sources.__contains__, self.types):
            with errors_about(f"input {name!r}"):
                value = typed_value(sources[name])
                if value is None and not os.path.exists(sources[name]):
                    shown = repr(sources[name][:200])
                    raise InputError(f"{shown} is not a file, a number such as 1.5 or a list such as [64,64]")
                self.declared(name)
                inputs[name] = self.read_file(name, Path(sources[name])) if value is None else value
        return inputs

    def declared(self, name: str) -> TensorType:
        if not isinstance(declared := self.types[name], TensorType):
            raise InputError(f"it is {declared}; make each of its tensors an input")
        return declared

    def intake(self, name: str) -> Intake:
        return Intake.of(self.declared(name), self.layouts[name], self.options)

    def read_file(self, name: str, path: Path) -> np.ndarray | TakenPhoto:
        if path.suffix.lower() != ".npy":
            intake = self.intake(name)
            photo = read_photo(path, self.disk, fit_within=max(intake.fixed_sides) if intake.fits else None)
            return self._taken(photo, intake)
        array = _read_array(path)
        if pixels := self._as_pixels(path, array, self.declared(name)):
            return self._taken(pixels, self.intake(name))
        return self.disk.contiguous(array)

    def _as_pixels(self, path: Path, array: np.ndarray, declared: TensorType) -> Photo | None:
        """An array of the input's own kind is its values, unless it is to be resized or padded."""
        is_own = (array.dtype.name, array.ndim) == (declared.dtype, declared.rank)
        if array.dtype.name not in _PIXEL_DTYPES or (is_own and not (self.options.fit or self.options.pad_to)):
            return None
        is_photo = array.size and axes.holds_photo(TensorType(array.shape, array.dtype.name), "NHWC")
        if not is_photo or not any(axes.holds_photo(declared, layout) for layout in LAYOUTS):
            return None
        samples = Arrays().rearranged(array, axes.names("NHWC", array.ndim), "HWC")
        return Photo(path, samples, np.iinfo(array.dtype).max, array_rank=array.ndim)

    def _taken(self, photo: Photo, intake: Intake) -> TakenPhoto:
        height, width, _ = photo.samples.shape
        if intake.fits and not all(map(admits, intake.sides, (height, width))):
            rows, columns = intake.fitted_size(Arrays(), height, width)
            if rows * columns * photo.channels * item_bytes(intake.declared.dtype) > memory_limit():
                raise InputError(f"a photo {columns} wide and {rows} high is over the memory limit")
            photo = replace(photo, samples=intake.fitted(Arrays(self.disk.empty), photo.samples[None], photo.kind)[0])
        if not all(map(admits, intake.sides, TakenPhoto(photo, intake).padded_size)):
            raise InputError(
                f"{photo.path} is {width} wide and {height} high, but the model takes {intake.sides[1]} by "
                f"{intake.sides[0]} ({intake.declared}); resize the photo with --fit, or free those dims with --shape"
            )
        (scale, _, std), dtype = intake.scaling(photo.kind), intake.declared.dtype
        if photo.wide and dtype not in FLOATS and np.abs(scale / std).min() < photo.white / 255:
            report("note", f"{photo.path} has {photo.white.bit_length()} bits, and is rounded to fit {dtype}")
        return TakenPhoto(replace(photo, samples=self.disk.contiguous(photo.samples)), intake)


def as_values(inputs: Mapping[str, Any], disk: Disk) -> dict[str, Any]:
    return {name: value.values(disk) if isinstance(value, TakenPhoto) else value for name, value in inputs.items()}


def typed_value(source: str) -> Any:
    """The number, truth value or list that `source` spells, if it spells one."""
    for convert in (int, float, lambda text: json.loads(text.lower())):
        try:
            value = convert(source)
        except (ValueError, RecursionError):
            continue
        return value if isinstance(value, int | float | list) else None
    return None


def _read_array(path: Path) -> np.ndarray:
    """In the order and the byte order of the file, which it maps if that is large."""
    content, npy = content_of(path), np.lib.format
    try:
        header = io.BytesIO(content[:_MAX_HEADER_BYTES])
        read_header = npy.read_array_header_1_0 if npy.read_magic(header) == (1, 0) else npy.read_array_header_2_0
        shape, is_fortran, dtype = read_header(header)
        if dtype.hasobject:
            raise ValueError("it holds Python objects")
        if header.tell() + math.prod(shape) * dtype.itemsize > len(content):
            raise ValueError("it is truncated")
        return np.ndarray(shape, dtype, content, header.tell(), order="F" if is_fortran else "C")
    except Exception as error:  # NumPy lets several kinds out of its header parser.
        raise InputError(f"{path} is not an array of numbers as numpy.save writes it: {error}") from None
