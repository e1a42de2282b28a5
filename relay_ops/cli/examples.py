"""Example inputs, for the subcommands that need sizes but no particular data."""

import argparse
import math
import mmap
import os
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from relay_ops.cli.disk import Disk, is_large
from relay_ops.cli.inputs import Reader, add_input_arguments, as_values, input_sources
from relay_ops.cli.pixels import photo_options
from relay_ops.dtypes import item_bytes
from relay_ops.errors import InputError
from relay_ops.graph.nodes import MAX_VALUE_ELEMENTS
from relay_ops.ir.expr import Function
from relay_ops.ir.types import TensorType, Type, is_dynamic
from relay_ops.limits import MAX_TENSOR_BYTES, memory_limit
from relay_ops.plan.interface import input_layouts
from relay_ops.runtime.random_state import RANDOM_STATE

# A multiple of every usual stride and patch size.
_STEPS = 64 * 7
# The data of an input that is given as dims, from its name, shape and dtype.
Fill = Callable[[str, tuple[int, ...], str], np.ndarray]


def _ones(_: str, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    return np.ones(shape, dtype)


def blank(name: str, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """For a command that runs no model. A large one takes no memory, and so may be over the limit."""
    if not is_large(size := math.prod(shape) * item_bytes(dtype)):
        return _ones(name, shape, dtype)
    return np.ndarray(shape, dtype, mmap.mmap(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ))


def add_example_arguments(parser: argparse.ArgumentParser, purpose: str) -> None:
    accepted = "dims such as 1x3x360x640, a photo, a .npy file, a number or a list such as [64,64]"
    add_input_arguments(parser, f"{accepted}; {purpose}")


def read_examples(options: argparse.Namespace, main: Function, fill: Fill = _ones) -> list[dict[str, Any]]:
    """An input that is given once serves every example. One of a fixed shape, too large to hold sizes, is optional."""
    main = Function([param for param in main.params if param.name_hint != RANDOM_STATE], main.body)
    declared = {param.name_hint: param.type_annotation for param in main.params}
    given: dict[str, list[str]] = {name: [] for name in declared}
    for argument in options.input:
        named = [name for name in declared if argument.startswith(f"{name}=")]
        [(name, source)] = input_sources([argument], [max(named, key=len)] if named else list(declared)).items()
        given[name] += _spanned(name, source)
    for name, found in declared.items():
        given[name] = given[name] or [_own_dims(name, found)]
    count = max(map(len, given.values()), default=1)
    for name, sources in given.items():
        if len(sources) not in (1, count):
            raise InputError(f"input {name!r} is given {len(sources)} times; give it once, or all {count} times")
    return [
        _read({name: s[number % len(s)] for name, s in given.items()}, main, options, fill) for number in range(count)
    ]


def _spanned(name: str, source: str) -> list[str]:
    """For dims with ranges, such as 1x3x240..720x320..1280: the least, one in the middle, and the most."""
    dim = r"[0-9]{1,18}(\.\.[0-9]{1,18})?"
    if ".." not in source or not re.fullmatch(f"({dim}x)+({dim})?", source) or os.path.exists(source):
        return [source]
    columns = []
    for text in filter(None, source.split("x")):
        least, most = int(text.partition("..")[0]), int(text.rpartition("..")[2])
        if least > most:
            raise InputError(f"input {name!r} has the range {text}; it must go from the least to the most")
        # A network that takes both ends may take only multiples of what they share.
        step = math.gcd(least, most, _STEPS)
        columns.append((least, round(math.sqrt(least * most) / step) * step, most))
    return ["".join(f"{dim}x" for dim in dims) for dims in zip(*columns, strict=True)]


def _own_dims(name: str, found: Type | None) -> str:
    if isinstance(found, TensorType) and not is_dynamic(found) and math.prod(found.shape) > MAX_VALUE_ELEMENTS:
        return "".join(f"{dim}x" for dim in found.shape)
    raise InputError(f"input {name!r}, {found}, needs an example: --input {name}=VALUE, or dims as in 1x3x8x8")


def read_example(options: argparse.Namespace, main: Function, fill: Fill = _ones) -> dict[str, Any]:
    first, *others = read_examples(options, main, fill)
    if others:
        raise InputError(f"an input is given more than once or as a range, but {options.command} takes one example")
    return first


def _read(sources: dict[str, str], main: Function, options: argparse.Namespace, fill: Fill) -> dict[str, Any]:
    made, limit = {}, MAX_TENSOR_BYTES if fill is blank else memory_limit()
    for param in main.params:
        source, declared = sources[param.name_hint], param.type_annotation
        is_dims = re.fullmatch(r"([0-9]{1,18}x)+([0-9]{1,18})?", source) and not os.path.exists(source)
        if is_dims and isinstance(declared, TensorType):
            shape = [int(dim) for dim in source.split("x") if dim]
            if len(shape) != declared.rank:
                raise InputError(f"input {param.name_hint!r} has the dims {source}, but must be {declared}")
            if math.prod(max(dim, 1) for dim in shape) * item_bytes(declared.dtype) > limit:
                raise InputError(f"input {param.name_hint!r} of {source} is over the memory limit")
            made[param.name_hint] = fill(param.name_hint, tuple(shape), declared.dtype)
    rest = Function([param for param in main.params if param.name_hint not in made], main.body)
    types = {param.name_hint: param.type_annotation for param in rest.params}
    return made | as_values(Reader(types, input_layouts(rest), photo_options(options), Disk()).read(sources), Disk())
