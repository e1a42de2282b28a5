"""Turns `--output` options and a model's results into files."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from relay_ops.cli.destinations import Destinations, user_path
from relay_ops.cli.photos import FORMATS, encode_photo
from relay_ops.cli.pixels import Pixels
from relay_ops.errors import InputError, errors_about
from relay_ops.ir.types import TensorType
from relay_ops.store.files import is_standard_output, write_files

_SUFFIXES = (".npy", ".npz", *FORMATS)


@dataclass(frozen=True)
class Output:
    """A file, and the results that it holds."""

    path: Path
    indices: Sequence[int]

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    @property
    def photo_format(self) -> str | None:
        return FORMATS.get(self.suffix)


def plan_outputs(arguments: Sequence[str], count: int, destinations: Destinations) -> list[Output]:
    """Checks all that can be checked before the build."""
    outputs: list[Output] = []
    in_order = 0
    for argument in arguments:
        chosen = re.fullmatch(r"([0-9]{1,9})=(.*)", argument, re.DOTALL)
        path = user_path(chosen[2] if chosen else argument)
        if chosen:
            if int(chosen[1]) >= count:
                raise InputError(f"--output {argument}: the model's results are numbered from 0 to {count - 1}")
            outputs.append(Output(path, [int(chosen[1])]))
        elif path.suffix.lower() == ".npz":
            outputs.append(Output(path, range(count)))
        else:
            outputs.append(Output(path, [in_order]))
            in_order += 1
        if outputs[-1].suffix not in _SUFFIXES:
            raise InputError(f"--output {path}: the name must end in one of {', '.join(_SUFFIXES)}")
        destinations.claim_file("--output", path)
    if in_order not in (0, count):
        raise InputError(
            f"the model has {count} result{'s' * (count != 1)}, but --output names {in_order}; "
            "give a file for each, choose some with --output INDEX=FILE, or give one .npz file"
        )
    return outputs


def write_outputs(
    outputs: Sequence[Output], results: Sequence[np.ndarray], types: Sequence[TensorType], pixels: Pixels
) -> None:
    write_files({output.path: _encoded(output, results, types, pixels) for output in outputs})
    if not any(is_standard_output(output.path) for output in outputs):
        for output in outputs:
            held = (TensorType(results[index].shape, results[index].dtype) for index in output.indices)
            print(f"{output.path}: {', '.join(map(str, held))}")


def _encoded(output: Output, results: Sequence[np.ndarray], types: Sequence[TensorType], pixels: Pixels) -> bytes:
    buffer = io.BytesIO()
    if output.suffix == ".npz":
        arrays: dict[str, Any] = {f"output_{index}": results[index] for index in output.indices}
        np.savez(buffer, **arrays)
        return buffer.getvalue()
    [index] = output.indices
    if output.photo_format is None:
        np.save(buffer, results[index], allow_pickle=False)
        return buffer.getvalue()
    with errors_about(f"--output {output.path}"):
        return encode_photo(pixels.to_photo(results[index], types[index], output.path), output.photo_format)
