"""Turns `--output` options and a model's results into files."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from relay_ops.cli.photos import FORMATS, encode_photo
from relay_ops.cli.pixels import Pixels
from relay_ops.errors import InputError
from relay_ops.ir.types import TensorType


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


def plan_outputs(arguments: Sequence[str], count: int, *, protected: Sequence[str | None]) -> list[Output]:
    """Checks all that can be checked before the build. No output may replace a file in `protected`."""
    outputs: list[Output] = []
    in_order = 0
    for argument in arguments:
        chosen = re.fullmatch(r"([0-9]{1,9})=(.*)", argument, re.DOTALL)
        path = Path(os.path.expanduser(chosen[2] if chosen else argument))
        if chosen:
            if int(chosen[1]) >= count:
                raise InputError(f"--output {argument}: the model's results are numbered from 0 to {count - 1}")
            outputs.append(Output(path, [int(chosen[1])]))
        elif path.suffix.lower() == ".npz":
            outputs.append(Output(path, range(count)))
        else:
            outputs.append(Output(path, [in_order]))
            in_order += 1
        _check_destination(outputs[-1], outputs[:-1], protected)
    if in_order not in (0, count):
        raise InputError(
            f"the model has {count} result{'s' * (count != 1)}, but --output names {in_order}; "
            "give a file for each, choose some with --output INDEX=FILE, or give one .npz file"
        )
    return outputs


def _check_destination(output: Output, earlier: Sequence[Output], protected: Sequence[str | None]) -> None:
    path = output.path
    if output.suffix not in (suffixes := (".npy", ".npz", *FORMATS)):
        raise InputError(f"--output {path}: the name must end in one of {', '.join(suffixes)}")
    if not path.parent.is_dir():
        raise InputError(f"--output {path}: there is no folder {path.parent}")
    if path.is_dir():
        raise InputError(f"--output {path}: this is a folder")
    if any(source and _same_file(path, source) for source in protected):
        raise InputError(f"--output {path} would overwrite a file that this run reads; choose another name")
    if any(_same_file(path, other.path) for other in earlier):
        raise InputError(f"--output {path} is given twice")


def _same_file(a: Path, b: Path | str) -> bool:
    if os.path.exists(a) and os.path.exists(b):
        return os.path.samefile(a, b)
    return os.path.realpath(a) == os.path.realpath(b)


def write_outputs(
    outputs: Sequence[Output], results: Sequence[np.ndarray], types: Sequence[TensorType], pixels: Pixels
) -> None:
    """No file is touched until every one has been encoded."""
    contents = [_encoded(output, results, types, pixels) for output in outputs]
    for output, data in zip(outputs, contents, strict=True):
        output.path.write_bytes(data)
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
    try:
        return encode_photo(pixels.to_photo(results[index], types[index], output.path), output.photo_format)
    except InputError as error:
        raise InputError(f"--output {output.path}: {error}") from None
