"""A model with the conversions of its photos: compiled into it, or applied around it."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from relay_ops.cli.disk import Disk
from relay_ops.cli.inputs import TakenPhoto, as_values
from relay_ops.errors import InputError, errors_about
from relay_ops.ir.expr import Function, Tuple
from relay_ops.ir.module import IRModule
from relay_ops.ir.types import TensorType, is_dynamic
from relay_ops.preparation import axes
from relay_ops.preparation.arrays import Arrays
from relay_ops.preparation.expressions import Expressions
from relay_ops.preparation.images import Image, Images, Samples
from relay_ops.preparation.intake import Intake
from relay_ops.preparation.module import PhotoInput, Prepared, results_of
from relay_ops.preparation.options import Options
from relay_ops.preparation.outlet import Outlet, Result, Source
from relay_ops.runtime.runner import Runner

# Up to here NumPy takes a few tenths of a second, which is less than the kernels would take to compile.
_MAX_PIXELS_AROUND = 2_000_000
_MAX_HALVINGS, _PROBE_SIDE = 8, 512


class Wish(NamedTuple):
    """A result, in a form that an output wants."""

    position: int
    # True, False, or None for pixels if it is a picture.
    as_pixels: bool | None = False
    allows_wide: bool = True
    allows_alpha: bool = True

    def outlet(self, result: Result, options: Options) -> Outlet | None:
        if not (result.is_picture(options) if self.as_pixels is None else self.as_pixels):
            return None
        with errors_about(f"result {self.position}"):
            return Outlet.of(result, options, allows_wide=self.allows_wide, allows_alpha=self.allows_alpha)


@dataclass(frozen=True)
class Granted:
    """`tensor` is the result or, if there is an `outlet`, its pixels, with that one's `survey`."""

    tensor: Image
    outlet: Outlet | None = None
    survey: Sequence[Image] = ()

    @staticmethod
    def of(on: Images, tensor: Image, result: Result, outlet: Outlet | None, photo: Image) -> Granted:
        if not outlet:
            return Granted(result.cropped(on, tensor, photo))
        image = outlet.image(on, tensor, photo)
        pixels = on.rearranged(outlet.pixels(on, image, photo), "NHWC", "HWC")
        return Granted(pixels, outlet, outlet.survey(on, image))


@dataclass(frozen=True)
class Call:
    """A call that is ready to be made."""

    model: Runner
    inputs: dict[str, Any]
    # Of the model's results, as far as they are known before it.
    types: Sequence[TensorType]
    # The wishes that the model's results meet as they are, with positions for tensors.
    within: Mapping[Wish, Granted]
    finish: Callable[[Sequence[Any]], dict[Wish, Granted]]


class Conversions:
    """`compiled` builds a module. It is asked once for all small photos, and once for each kind of large one."""

    def __init__(
        self, loaded: IRModule | Runner, compiled: Callable[[IRModule], Runner], options: Options, disk: Disk
    ) -> None:
        self._loaded, self._compiled, self._options, self._disk = loaded, compiled, options, disk
        self._models: dict[object, tuple[Runner, dict[Wish, Granted]]] = {}
        self._built: list[tuple[IRModule, Runner]] = []

    def call(self, inputs: Mapping[str, Any], wishes: Sequence[Wish]) -> Call:
        taken = {name: value for name, value in inputs.items() if isinstance(value, TakenPhoto)}
        is_large = any(math.prod(item.padded_size) > _MAX_PIXELS_AROUND for item in taken.values())
        as_pixels = taken if is_large and isinstance(self._loaded, IRModule) else {}
        model, within = self._model_for(as_pixels, wishes)
        arrays = as_values({**inputs, **{name: item.photo.samples for name, item in as_pixels.items()}}, self._disk)
        try:
            types = list(model.outputs_for(arrays).values())
        except InputError as error:
            multiple = _wanted_multiple(model, arrays, taken, are_pixels=bool(as_pixels))
            advice = f"; the model takes multiples of {multiple}, so give --pad-to {multiple}" if multiple else ""
            raise InputError(f"{error}{advice}") from None
        if not within:
            return self._around(model, arrays, types, wishes, next(iter(taken.values()), None))
        return Call(model, arrays, types, within, lambda results: {w: _picked(g, results) for w, g in within.items()})

    def _model_for(self, taken: Mapping[str, TakenPhoto], wishes: Sequence[Wish]) -> tuple[Runner, dict[Wish, Granted]]:
        """One that takes the pixels of these photos, and the wishes that it meets."""
        if not isinstance(self._loaded, IRModule):
            return self._loaded, {}
        photos = {name: PhotoInput(t.intake, t.photo.kind, t.photo.samples.dtype.name) for name, t in taken.items()}
        if (key := (*photos.items(), *wishes)) not in self._models:
            module, within = self._with_conversions(self._loaded, photos, wishes) if photos else (self._loaded, {})
            self._models[key] = self._model_of(module), within
        return self._models[key]

    def _around(
        self,
        model: Runner,
        arrays: dict[str, Any],
        types: Sequence[TensorType],
        wishes: Sequence[Wish],
        first: TakenPhoto | None,
    ) -> Call:
        """For a model that gives its own results. Those of a folder may be pixels already."""
        source = Source(first.intake, first.photo.kind, first.padded_size) if first else None
        declared, photo = list(model.outputs.values()), first.photo.samples[None] if first else None

        def finish(wish: Wish, array: np.ndarray) -> Granted:
            result = Result(declared[wish.position], TensorType(array.shape, array.dtype.name), source)
            outlet = wish.outlet(result, self._options)
            if not array.size:
                return Granted(array, outlet)
            return Granted.of(Arrays(self._disk.empty), array, result, outlet, photo)

        within = {}
        for wish in (wish for wish in wishes if not self._options.pad_to and not is_dynamic(types[wish.position])):
            outlet = wish.outlet(Result(declared[wish.position], types[wish.position], source), self._options)
            if not outlet or (outlet.keeps_values and axes.names(outlet.layout, outlet.result.found.rank) == "HWC"):
                within[wish] = Granted(wish.position, outlet)
        return Call(model, arrays, types, within, lambda results: {w: finish(w, results[w.position]) for w in wishes})

    def _model_of(self, module: IRModule) -> Runner:
        """Different wishes often come to the same module, as those of most formats do."""
        for earlier, model in self._built:
            if earlier is module or earlier == module:
                return model
        self._built.append((module, self._compiled(module)))
        return self._built[-1][1]

    def _with_conversions(
        self, module: IRModule, photos: Mapping[str, PhotoInput], wishes: Sequence[Wish]
    ) -> tuple[IRModule, dict[Wish, Granted]]:
        """If the channels of a picture are known only once it has run, the results stay as they are."""
        prepared, granted = Prepared(module, photos, fits=False), {}
        for wish in wishes:
            tensor = prepared.tensors[wish.position]
            if wish.as_pixels is False and not self._options.pad_to:
                granted[wish] = Granted(tensor)
                continue
            result = prepared.results[wish.position]
            outlet = wish.outlet(result, self._options)
            if outlet and not outlet.is_decided:
                granted = {}
                break
            granted[wish] = Granted.of(Expressions(), tensor, result, outlet, prepared.photo)
        tensors = [tensor for item in granted.values() for tensor in (item.tensor, *item.survey)] or prepared.tensors
        positions = {tensor: position for position, tensor in enumerate(dict.fromkeys(tensors))}
        main = Function(prepared.params, Tuple(positions if granted else tensors))
        return IRModule({**module.functions, "main": main}), {w: _picked(g, positions) for w, g in granted.items()}


def _wanted_multiple(
    model: Runner, arrays: Mapping[str, Any], taken: Mapping[str, TakenPhoto], *, are_pixels: bool
) -> int | None:
    """The least power of two whose odd multiples the model takes as sides, unless the photos have such."""
    for multiple in (2**power for power in range(_MAX_HALVINGS + 1) if taken):
        probes = dict(arrays)
        for name, item in taken.items():
            layout = "NHWC" if are_pixels else item.intake.layout
            sides = (
                side if isinstance(side, int) else multiple * (_PROBE_SIDE // multiple | 1)
                for side in item.intake.sides
            )
            named = axes.dims(arrays[name].shape, layout) | dict(zip("HW", sides, strict=True))
            probes[name] = np.empty(axes.shape_of(named, layout, arrays[name].ndim), arrays[name].dtype)
        with contextlib.suppress(InputError):
            model.outputs_for(probes)
            return multiple if any(side % multiple for item in taken.values() for side in item.padded_size) else None
    return None


def gives_one_picture(loaded: IRModule | Runner, name: str, intake: Intake) -> bool:
    """For photos to the input of this name."""
    photo = PhotoInput(intake, Samples(3), "uint8")
    if isinstance(loaded, IRModule):
        results = results_of(loaded, {name: photo})
    else:  # Only its declared types are known, and they leave free all that follows a free side.
        height, width = (side if isinstance(side, int) else 1 for side in intake.sides)
        source = Source(intake, photo.samples, (height, width))
        results = [Result(declared, declared, source) for declared in loaded.outputs.values()]
    return len(results) == 1 and results[0].is_picture(intake.options)


def _picked(granted: Granted, table: Any) -> Granted:
    return Granted(table[granted.tensor], granted.outlet, [table[item] for item in granted.survey])
