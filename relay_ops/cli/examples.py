"""Example inputs, for the subcommands that need sizes but no particular data."""

from __future__ import annotations

import argparse
import math
import os
import re
from typing import Any

import numpy as np

from relay_ops.cli.inputs import input_sources, read_inputs
from relay_ops.cli.pixels import Pixels, add_pixel_arguments
from relay_ops.errors import InputError
from relay_ops.graph.nodes import MAX_VALUE_ELEMENTS
from relay_ops.ir.expr import Function
from relay_ops.ir.types import TensorType
from relay_ops.limits import memory_limit


def add_example_arguments(parser: argparse.ArgumentParser, purpose: str) -> None:
    parser.add_argument(
        "-i",
        "--input",
        metavar="[NAME=]VALUE",
        action="append",
        default=[],
        help=f"dims such as 1x3x360x640, a photo, a .npy file, a number or a list such as [64,64]; {purpose}",
    )
    add_pixel_arguments(parser)


def read_examples(options: argparse.Namespace, main: Function) -> list[dict[str, Any]]:
    """An input that is given once serves every example. One of a fixed shape, too large to hold sizes, is optional."""
    declared: dict[str, Any] = {param.name_hint: param.type_annotation for param in main.params}
    given: dict[str, list[str]] = {name: [] for name in declared}
    for argument in options.input:
        named = [name for name in declared if argument.startswith(f"{name}=")]
        [(name, source)] = input_sources([argument], [max(named, key=len)] if named else list(declared)).items()
        given[name].append(source)
    for name, found in declared.items():
        fixed = isinstance(found, TensorType) and all(isinstance(dim, int) for dim in found.shape)
        if not given[name] and fixed and math.prod(found.shape) > MAX_VALUE_ELEMENTS:
            given[name].append("x".join(map(str, found.shape)) + "x")
        elif not given[name]:
            raise InputError(f"input {name!r}, {found}, needs an example: --input {name}=VALUE, or dims as in 1x3x8x8")
    count = max(map(len, given.values()), default=1)
    for name, sources in given.items():
        if len(sources) not in (1, count):
            raise InputError(f"input {name!r} is given {len(sources)} times; give it once, or all {count} times")
    return [_read({name: s[number % len(s)] for name, s in given.items()}, main, options) for number in range(count)]


def read_example(options: argparse.Namespace, main: Function) -> dict[str, Any]:
    first, *others = read_examples(options, main)
    if others:
        raise InputError(f"an input is given more than once, but {options.command} takes one example")
    return first


def _read(sources: dict[str, str], main: Function, options: argparse.Namespace) -> dict[str, Any]:
    made = {}
    for param in main.params:
        source, declared = sources[param.name_hint], param.type_annotation
        is_dims = re.fullmatch(r"([0-9]{1,18}x)+([0-9]{1,18})?", source) and not os.path.exists(source)
        if is_dims and isinstance(declared, TensorType):
            shape = [int(dim) for dim in source.split("x") if dim]
            if len(shape) != declared.rank:
                raise InputError(f"input {param.name_hint!r} has the dims {source}, but must be {declared}")
            if math.prod(max(dim, 1) for dim in shape) * np.dtype(declared.dtype).itemsize > memory_limit():
                raise InputError(f"input {param.name_hint!r} of {source} is over the memory limit")
            made[param.name_hint] = np.ones(shape, declared.dtype)
    rest = Function([param for param in main.params if param.name_hint not in made], main.body)
    return made | read_inputs(sources, rest, Pixels(options))
