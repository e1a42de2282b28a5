"""Turns `--input` options into a model's inputs."""

import argparse
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from relay_ops.cli.pixels import Pixels, add_pixel_arguments
from relay_ops.errors import InputError, abridged, errors_about
from relay_ops.ir.types import TensorType, Type

_MAX_LISTED = 8


def add_input_arguments(parser: argparse.ArgumentParser, accepted: str) -> None:
    parser.add_argument("-i", "--input", metavar="[NAME=]VALUE", action="append", default=[], help=accepted)
    add_pixel_arguments(parser)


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


def read_inputs(
    sources: Mapping[str, str], types: Mapping[str, Type | None], layouts: Mapping[str, Sequence[str]], pixels: Pixels
) -> dict[str, Any]:
    inputs = {}
    for name, declared in types.items():
        with errors_about(f"input {name!r}"):
            inputs[name] = _read(sources[name], declared, layouts[name], pixels)
    return inputs


def _read(source: str, declared: Type | None, layouts: Sequence[str], pixels: Pixels) -> Any:
    if not isinstance(declared, TensorType):
        raise InputError(f"it is {declared}; make each of its tensors an input")
    if (number := typed_value(source)) is not None:
        return number
    if not os.path.exists(source):
        raise InputError(f"{source[:200]!r} is not a file, a number such as 1.5 or a list such as [64,64]")
    path = Path(source)
    if path.suffix.lower() == ".npy":
        return _read_array(path)
    return pixels.to_tensor(path, declared, read_as=layouts)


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
    with path.open("rb") as file:
        try:
            array = np.lib.format.read_array(file, allow_pickle=False)
        except Exception as error:  # NumPy lets several kinds out of its header parser.
            raise InputError(f"{path} is not an array of numbers as numpy.save writes it: {error}") from None
    return array.astype(array.dtype.newbyteorder("="), copy=False)
