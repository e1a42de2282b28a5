"""Putting preparation into a module."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from relay_ops.errors import InputError, abridged, errors_about
from relay_ops.graph.elaborate import elaborate
from relay_ops.graph.nodes import flatten
from relay_ops.graph.substitute import numbers_of
from relay_ops.ir import scalar, types
from relay_ops.ir.expr import Call, Expr, Function, Tuple, TupleGetItem, Var, substitute
from relay_ops.ir.labels import labelled, metadata_of, output_names_of
from relay_ops.ir.module import Defaults, IRModule
from relay_ops.ir.types import TensorType, TupleType, Type
from relay_ops.operators.control.ensure import FREE
from relay_ops.plan.interface import input_layouts, outputs_of
from relay_ops.preparation import axes
from relay_ops.preparation.expressions import Expressions
from relay_ops.preparation.images import Samples
from relay_ops.preparation.intake import Intake
from relay_ops.preparation.options import LAYOUTS, WIDE_WHITE, Options, is_one_of
from relay_ops.preparation.outlet import Outlet, Result, Source
from relay_ops.transform.bind import with_params
from relay_ops.transform.infer_type import InferType

_ON = Expressions()
# Free sides are given these lengths, to see how the results follow them.
_SAMPLE_SIZE = 768, 1280
_MAX_LISTED = 8
# The key of the metadata that tells what was built in.
_BUILT_IN = "relay_ops.with_pixels"


def with_pixels(
    module: IRModule | Expr,
    *,
    scale: float | Sequence[float] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    bgr: bool = False,
    layout: str | None = None,
    fit: bool = False,
    pad_to: int | None = None,
    output_range: Sequence[float] | None = None,
    keep_color: bool = False,
    labels: bool = False,
    channels: int | None = None,
    bits: int = 8,
    inputs: Iterable[str] | None = None,
    results: Iterable[str | int] | None = None,
) -> IRModule:
    """`module` taking a photo's pixels, of shape (height, width, channels), and giving pixels for its pictures.

    A pixel from 0 to 255 becomes `(pixel * scale - mean) / std`, and a picture undoes this. [Photos](photos.md) has
    the rules, which are those of the command's options of the same names.

    Args:
        scale: One number, or one per channel, as are `mean` and `std`. By default 1/255 for a float model.
        bgr: Whether the model's channels are blue, green, red.
        layout: `NCHW` or `NHWC`, if the model's type leaves it open.
        fit: Whether a photo is resized to the height and width that the model fixes.
        pad_to: A photo is padded to a multiple of this, and results that follow its size are cropped back.
        output_range: The values of a result that stand for black and white.
        keep_color: Whether a result of one channel gets the colours of the photo.
        labels: Whether pictures are label maps, with the best channel of each pixel.
        channels: Of the photos: 1 for grey, 2 with alpha, 3 for RGB, 4 with alpha. By default the model's own.
        bits: Of the photos: 8 for uint8, or 16 for uint16.
        inputs: The names of those that take photos. By default the one whose height and width are free, or else the one
            of highest rank that can.
        results: The names or positions of those that become pixels. By default all whose size follows the photo's,
            with up to 4 channels or, with `labels`, 256.

    >>> import numpy as np, relay_ops as relay
    >>> x = relay.var("x", shape=(1, 3, relay.Any(), relay.Any()))
    >>> model = relay.compile(relay.with_pixels(relay.const(1.0) - x))
    >>> model(np.uint8([[[0, 55, 255]]])).tolist()
    [[[255, 200, 0]]]
    """
    options = Options(scale, mean, std, bgr, layout, fit, pad_to, output_range, keep_color, labels)
    inputs, results = _listed("inputs", inputs), _listed("results", results)
    with errors_about("relay.with_pixels"):
        return taking_pixels(module, options, channels, bits, inputs, results)


def _listed(what: str, given: Any) -> list[Any] | None:
    if given is not None and (isinstance(given, str) or not isinstance(given, Iterable)):
        raise InputError(f"relay.with_pixels: {what} is {given!r}; it must be a list")
    return None if given is None else list(given)


def taking_pixels(
    given: IRModule | Expr,
    options: Options,
    channels: int | None,
    bits: int,
    inputs: Sequence[str] | None,
    results: Sequence[str | int] | None,
    opened: frozenset[str] = frozenset(),
) -> IRModule:
    """`with_pixels`. `opened` names defaults of the module that are to be inputs."""
    if channels is not None and not is_one_of(channels, axes.CHANNELS):
        raise InputError(f"{options.name('channels')} is {channels!r}; it must be 1, 2, 3 or 4")
    if not is_one_of(bits, (8, 16)):
        raise InputError(f"{options.name('bits')} is {bits!r}; it must be 8 or 16")
    given = with_params("it", given, None)
    module = InferType()(given.defaults.opened(opened) if opened and given.defaults else given)
    photos, layouts = {}, input_layouts(module["main"])
    for name, declared in _photo_inputs(module["main"], inputs, options).items():
        with errors_about(f"input {name!r}"):
            intake = Intake.of(declared, layouts[name], options)
            count = channels or (3 if options.keep_color else intake.channels(Samples(3)))
            samples = Samples(int(count), 255 if bits == 8 else WIDE_WHITE)
            intake.scaling(samples)
        photos[name] = PhotoInput(intake, samples, f"uint{bits}")
    prepared = Prepared(module, photos, fits=True)
    pictures = _pictures(prepared, results, options)
    for option in ("output_range", "keep_color", "labels"):
        if getattr(options, option) and not pictures:
            raise InputError(f"{options.name(option)} applies to results that become pixels, but there is none")
    tensors = (_finished(prepared, index, index in pictures, options) for index in range(len(prepared.tensors)))
    main = Function(prepared.params, _nested(module["main"].ret_type, tensors), attrs=module["main"].attrs)
    used = {name: value for name, value in vars(options).items() if value} | {"results": tuple(pictures)}
    main = labelled(main, output_names_of(main), metadata_of(main) | {_BUILT_IN: _as_text(used)})
    defaults = None
    if given.defaults and not opened:
        again = functools.partial(taking_pixels, given, options, channels, bits, list(photos), results)
        defaults = Defaults(given.defaults.names, again)
    return IRModule(InferType()(IRModule({**module.functions, "main": main})).functions, defaults)


def _as_text(options: Mapping[str, Any]) -> str:
    texts = (",".join(map(str, value)) if isinstance(value, tuple) else value for value in options.values())
    return " ".join(f"{name}={text}" for name, text in zip(options, texts, strict=True))


def built_in(metadata: Mapping[str, str]) -> dict[str, str]:
    """The options that `with_pixels` gave a model, as text, and under `results` the positions of its pictures."""
    return dict(word.partition("=")[::2] for word in metadata.get(_BUILT_IN, "").split())


def _photo_inputs(main: Function, names: Sequence[str] | None, options: Options) -> dict[str, TensorType]:
    declared = {p.name_hint: p.type_annotation for p in main.params if isinstance(p.type_annotation, TensorType)}
    listing = abridged([f"{name}: {found}" for name, found in declared.items()], _MAX_LISTED) or "nothing"
    if names is None:
        able = {n: found for n, found in declared.items() if any(axes.holds_photo(found, x) for x in LAYOUTS)}
        # Weights that are still inputs may have the shape of a photo, but have no free side.
        merits = {name: (_has_free_sides(found), found.rank) for name, found in able.items()}
        names = [name for name, merit in merits.items() if merit == max(merits.values())]
        if len(names) > 1:
            raise InputError(f"several inputs could take a photo ({listing}); choose with {options.name('inputs')}")
    if unknown := [name for name in names if not isinstance(name, str) or name not in declared]:
        raise InputError(f"the model has no input {unknown[0]!r}; it takes {listing}")
    if not names:
        raise InputError(f"no input takes a photo; the model takes {listing}")
    return {name: found for name, found in declared.items() if name in names}


def _has_free_sides(found: TensorType) -> bool:
    """Tokens and their masks have a free batch and length too, but no channels."""
    layouts = axes.with_fixed_channels(found) if found.rank > 2 else []
    return any(all(isinstance(axes.dims(found.shape, x)[side], types.Any) for side in "HW") for x in layouts)


def _pictures(prepared: Prepared, chosen: Sequence[str | int] | None, options: Options) -> list[int]:
    if chosen is None:
        return [index for index, result in enumerate(prepared.results) if result.is_picture(options)]
    names = list(outputs_of(prepared.source["main"]))
    for item in chosen:
        if not (item in names if isinstance(item, str) else is_one_of(item, range(len(names)))):
            raise InputError(f"the model has no result {item!r}; it gives {abridged(names, _MAX_LISTED)}")
    return [names.index(item) if isinstance(item, str) else int(item) for item in chosen]


def _finished(prepared: Prepared, index: int, is_picture: bool, options: Options) -> Expr:
    tensor, result = prepared.tensors[index], prepared.results[index]
    if not is_picture:
        return result.cropped(_ON, tensor, prepared.photo)
    with errors_about(f"result {index}"):
        outlet = Outlet.of(result, options)
        if not outlet.is_decided:  # Other inputs decide its channels, so each call checks that they are the input's.
            assert result.source
            count = axes.dims(result.found.shape, outlet.layout)["C"]
            count = count if isinstance(count, int) else result.source.intake.channels(result.source.samples)
            shape = axes.shape_of({"C": count, "H": types.Any(), "W": types.Any()}, outlet.layout, result.found.rank)
            tensor = _ensured(tensor, shape)
            outlet = Outlet(
                Result(result.declared, TensorType(shape, outlet.dtype), result.source), outlet.layout, options
            )
        return _ON.rearranged(
            outlet.pixels(_ON, outlet.image(_ON, tensor, prepared.photo), prepared.photo), "NHWC", "HWC"
        )


def _ensured(tensor: Expr, shape: Sequence[int | types.Any]) -> Expr:
    return Call("ensure_shape", [tensor], {"shape": [dim if isinstance(dim, int) else FREE for dim in shape]})


class PhotoInput(NamedTuple):
    intake: Intake
    samples: Samples
    dtype: str


class Prepared:
    """The parts of a new `main` for a typed module, some of whose inputs take pixels. Results follow the first.

    Unless it `fits`, photos come to it fitted already.
    """

    def __init__(self, source: IRModule, photos: Mapping[str, PhotoInput], *, fits: bool) -> None:
        self.source, self._photos, main = source, photos, source["main"]
        self.params: list[Var] = []
        values: dict[Expr, Expr] = {}
        images = []
        for param in main.params:
            if param.name_hint not in photos:
                self.params.append(param)
                continue
            intake, samples, dtype = photos[param.name_hint]
            is_fitted = fits and intake.fits
            sides = (types.Any(), types.Any()) if is_fitted or intake.options.pad_to else intake.sides
            self.params.append(Var(param.name_hint, TensorType((*sides, samples.channels), dtype)))
            image = _ON.rearranged(self.params[-1], "HWC", "NHWC")
            images.append(intake.fitted(_ON, image, samples) if is_fitted else image)
            values[param] = intake.tensor(_ON, images[-1], samples)
            if intake.options.pad_to and intake.fixed_sides:
                values[param] = _ensured(values[param], intake.declared.shape)
        self.photo = images[0]
        self.tensors = list(_flat(substitute(main.body, values), main.ret_type))

    @functools.cached_property
    def results(self) -> list[Result]:
        return results_of(self.source, self._photos)


def results_of(module: IRModule, photos: Mapping[str, PhotoInput]) -> list[Result]:
    """As far as the types tell, for photos of any size."""
    graph = elaborate(module)
    given: dict[Any, Any] = {}
    sources = []
    for tensor in graph.inputs:
        if photo := photos.get(str(tensor.name)):
            intake, samples, _ = photo
            named = axes.dims(tensor.type.shape, intake.layout)
            for axis, number in zip("NCHW", (1, intake.channels(samples), *_SAMPLE_SIZE), strict=True):
                if not scalar.known(named[axis]):
                    given.setdefault(named[axis], number)
            sources.append(
                Source(intake, samples, (given.get(named["H"], named["H"]), given.get(named["W"], named["W"])))
            )
    found = [tensor.type for tensor in flatten(graph.result)]
    numbers = numbers_of([dim for tensor in found for dim in tensor.shape], lambda leaf: given.get(leaf, leaf))

    def public(shape: Iterable[Any], dtype: str) -> TensorType:
        return TensorType([int(dim) if scalar.known(dim) and dim >= 0 else types.Any() for dim in shape], dtype)

    return [
        Result(public(t.shape, t.dtype), public((numbers.get(dim, dim) for dim in t.shape), t.dtype), sources[0])
        for t in found
    ]


def _flat(value: Expr, found: Type | None) -> Iterator[Expr]:
    if not isinstance(found, TupleType):
        yield value
        return
    for index, field in enumerate(found.fields):
        yield from _flat(value.fields[index] if isinstance(value, Tuple) else TupleGetItem(value, index), field)


def _nested(found: Type | None, tensors: Iterator[Expr]) -> Expr:
    return Tuple([_nested(field, tensors) for field in found.fields]) if isinstance(found, TupleType) else next(tensors)
