"""Compile a model into a folder that runs with no compiler, from Python, C or C++."""

import argparse
import dataclasses
import platform
import shlex
from collections.abc import Sequence

from relay_ops.cli.destinations import Destinations
from relay_ops.cli.inputs import typed_value
from relay_ops.cli.model_options import add_model_arguments, load_model, parse_dims
from relay_ops.cli.pixels import add_pixel_arguments, photo_options
from relay_ops.codegen.choices import Choices
from relay_ops.codegen.target import machine_for
from relay_ops.errors import InputError, errors_about
from relay_ops.graph.elaborate import Example, elaborate
from relay_ops.ir.module import IRModule
from relay_ops.ir.types import TensorType, is_dynamic
from relay_ops.plan.interface import interface_of
from relay_ops.plan.steps import make_plan
from relay_ops.preparation.module import taking_pixels
from relay_ops.runtime.arrays import Input
from relay_ops.runtime.interface import Interface
from relay_ops.runtime.random_state import without_state
from relay_ops.transform.pipeline import optimized


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser, several_targets=True)
    parser.add_argument("-o", "--output", metavar="FOLDER", required=True, help="a new folder, or an earlier export")
    parser.add_argument(
        "--specialize",
        metavar="NAME=VALUE",
        nargs="+",
        action="append",
        default=[],
        help="add code for one set of inputs, as in x=1,3,360,640 scale=2: the dims of each input that has free "
        "ones, and the value of each that sizes depend on; may be repeated",
    )
    group = add_pixel_arguments(parser)
    group.add_argument(
        "--pixels",
        action="store_true",
        help="build these options in: the folder takes pixels of shape (height, width, channels), and gives pixels "
        "for results that are pictures",
    )
    group.add_argument("--channels", type=int, help="of those pixels, from 1 to 4; default: the model's own")
    group.add_argument("--bits", type=int, help="of those pixels: 8, the default, or 16")
    group.add_argument("--photo-input", metavar="NAME", action="append", help="one that takes pixels; may be repeated")
    group.add_argument("--raw-results", action="store_true", help="no result becomes pixels")


def execute(options: argparse.Namespace) -> None:
    from relay_ops.export import export
    from relay_ops.export.publish import destination

    Destinations(options).claim_folder(destination(options.output), "the export")
    module = optimized(_module(options))
    names = options.target or (["x86-avx512", "x86-avx2"] if platform.machine() == "x86_64" else ["cpu"])
    machines = dict.fromkeys(map(machine_for, names))
    interface, shapes = interface_of(make_plan(module), module["main"]), {}
    for words in options.specialize:
        with errors_about(f"--specialize {shlex.join(words)}"):
            examples = _examples(words, interface)
            elaborate(module, examples)
        if not interface.is_static:
            shapes[tuple(example.key for example in examples)] = examples
    export(options.output, module, [Choices(machine, options.tune_logs) for machine in machines], [*shapes.values()])
    targets = ", ".join(machine.name for machine in machines)
    print(f"{options.output}: the generic module and {len(shapes)} specialised, for {targets}")
    if options.pixels:
        for verb, tensors in (("takes", without_state(interface.inputs)), ("gives", interface.outputs)):
            print(f"  {verb} {', '.join(f'{name}: {found}' for name, found in tensors.items())}")


def _module(arguments: argparse.Namespace) -> IRModule:
    options = photo_options(arguments)
    if not arguments.pixels:
        for name in (*dataclasses.asdict(options), "channels", "bits", "photo_input", "raw_results"):
            if getattr(arguments, name):
                raise InputError(f"{options.name(name)} applies only with --pixels")
        return load_model(arguments)
    bits, results = 8 if arguments.bits is None else arguments.bits, () if arguments.raw_results else None
    return taking_pixels(load_model(arguments), options, arguments.channels, bits, arguments.photo_input, results)


def _examples(words: Sequence[str], interface: Interface) -> list[Example]:
    given: dict[str, str] = {}
    for word in words:
        name, equals, text = word.rpartition("=")
        name = name if equals or len(without_state(interface.inputs)) != 1 else next(iter(interface.inputs))
        if name not in interface.inputs:
            raise InputError(f"{word!r} names no input; the model takes {', '.join(interface.inputs) or 'none'}")
        if name in given:
            raise InputError(f"input {name!r} is given twice")
        given[name] = text
    return [
        (_with_value if position in interface.by_value else _with_shape)(name, declared, given.get(name))
        for position, (name, declared) in enumerate(interface.inputs.items())
    ]


def _with_value(name: str, declared: TensorType, text: str | None) -> Example:
    value = typed_value(text or "")
    if declared.rank == 1 and not isinstance(value, list) and text:
        value = typed_value(f"[{text}]")
    if value is None:
        raise InputError(f"sizes depend on input {name!r}, so give its value: a number, or a list such as [64,64]")
    data = Input(name, declared).prepare(value)
    return Example(data.shape, data)


def _with_shape(name: str, declared: TensorType, text: str | None) -> Example:
    if text is None and not is_dynamic(declared):
        return Example(tuple(declared.shape))
    if not declared.rank:
        raise InputError(f"no size depends on input {name!r}, so leave it out")
    dims = parse_dims(text or "")
    if dims is None or -1 in dims or len(dims) != declared.rank:
        raise InputError(f"input {name!r} is {declared}, so give its {declared.rank} dims as numbers")
    return Example(tuple(dims))
