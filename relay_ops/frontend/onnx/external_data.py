"""Reading the tensors that a model keeps in files of their own.

The `onnx` package's reader is not used: some versions read any path, and others refuse every link.
"""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
import onnx

from relay_ops.dtypes import item_bytes
from relay_ops.frontend.common.external_files import damaged, located


def read_external(tensor: onnx.TensorProto, dtype: str, model: Path) -> np.ndarray:
    """The data of a tensor of the model in this file."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    file, count = located(entries.get("location", ""), model), math.prod(tensor.dims)
    offset, size = _bytes(entries, "offset"), count * item_bytes(dtype)
    # As in ONNX Runtime, a length of 0 is one that was not given.
    if min(tensor.dims, default=0) < 0 or _bytes(entries, "length") not in (0, size):
        raise damaged(f"a length of {entries.get('length', size)} bytes does not fit its shape {tuple(tensor.dims)}")
    try:
        if not file.is_file():
            raise damaged(f"there is no file {file}")
        if offset + size > (held := file.stat().st_size):
            raise damaged(f"it ends at byte {offset + size}, but {file} has {held}")
        return np.fromfile(file, dtype, count, offset=offset).reshape(tuple(tensor.dims))
    except (OSError, ValueError) as error:
        raise damaged(str(error)) from None


def _bytes(entries: dict[str, str], key: str) -> int:
    text = entries.get(key, "0")
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise damaged(f"its {key} is {text!r}, and not a number of bytes")
    return int(text)
