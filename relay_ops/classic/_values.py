"""Where Relay's constants and parameters differ from ours."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import relay_ops
from relay_ops.errors import ProgramError
from relay_ops.executors.nd import NDArray
from relay_ops.store.files import write_files

__all__ = ["const", "load_param_dict"]

_NARROWED = {"float64": "float32", "int64": "int32"}


def const(value: Any, dtype: str | None = None, span: Any = None) -> relay_ops.Constant:
    """As in Relay, NumPy's 64-bit values become 32-bit unless `dtype` is given. An integer must survive that."""
    if dtype is None and isinstance(value, np.ndarray | np.generic):
        dtype = _NARROWED.get(value.dtype.name)
        if dtype == "int32" and np.any(value != value.astype(dtype)):
            raise ProgramError("relay.const makes int32 of int64, which cannot hold these; give dtype")
    return relay_ops.const(value, dtype)


def load_param_dict(param_bytes: bytes | bytearray) -> dict[str, NDArray]:
    return {name: NDArray(array) for name, array in relay_ops.load_param_dict(param_bytes).items()}


def load_param_dict_from_file(path: str | os.PathLike[str]) -> dict[str, NDArray]:
    return load_param_dict(Path(path).read_bytes())


def save_param_dict_to_file(params: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    write_files({Path(path): relay_ops.save_param_dict(params)})


def convert(value: Any, span: Any = None) -> Any:
    """Python's own numbers, lists and strings serve wherever TVM needed its objects."""
    return value
