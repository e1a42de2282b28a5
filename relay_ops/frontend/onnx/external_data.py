"""Reading the tensors that a model keeps in files of their own.

The `onnx` package's reader is not used: some versions read any path, and others refuse every link.
"""

from __future__ import annotations

import math
import os
from pathlib import Path

import numpy as np
import onnx

from relay_ops.errors import ProgramError


def read_external(tensor: onnx.TensorProto, dtype: str, model: Path) -> np.ndarray:
    """The data of a tensor of the model in this file."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    file, count = _located(entries.get("location", ""), model), math.prod(tensor.dims)
    offset, size = _bytes(entries, "offset"), count * np.dtype(dtype).itemsize
    # As in ONNX Runtime, a length of 0 is one that was not given.
    if min(tensor.dims, default=0) < 0 or _bytes(entries, "length") not in (0, size):
        raise _damaged(f"a length of {entries.get('length', size)} bytes does not fit its shape {tuple(tensor.dims)}")
    try:
        if not file.is_file():
            raise _damaged(f"there is no file {file}")
        if offset + size > (held := file.stat().st_size):
            raise _damaged(f"it ends at byte {offset + size}, but {file} has {held}")
        return np.fromfile(file, dtype, count, offset=offset).reshape(tuple(tensor.dims))
    except (OSError, ValueError) as error:
        raise _damaged(str(error)) from None


def _located(location: object, model: Path) -> Path:
    """A link may also lead to where the model's own link does, as in Hugging Face's cache. ONNX Runtime agrees."""
    if not isinstance(location, str) or not location or "\0" in location:
        raise _damaged(f"its location is {location!r}")
    relative = Path(os.path.normpath(location))
    if relative.is_absolute() or ".." in relative.parts:
        raise ProgramError(f"its external data is at {location!r}, which is not within the model's folder")
    file = Path(os.path.realpath(model.parent / relative))
    folders = os.path.realpath(model.parent), os.path.dirname(os.path.realpath(model))
    if not any(map(file.is_relative_to, folders)):
        raise ProgramError(
            f"its external data {location!r} is a link to {file}, which is not within the model's folder, "
            "or the one that the model links to; copy or hard-link it there"
        )
    return file


def _bytes(entries: dict[str, str], key: str) -> int:
    text = entries.get(key, "0")
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise _damaged(f"its {key} is {text!r}, and not a number of bytes")
    return int(text)


def _damaged(reason: str) -> ProgramError:
    return ProgramError(f"its external data is missing, damaged or truncated: {reason}")
