"""From ONNX's files and messages to arrays, types and Python values."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from relay_ops.dtypes import DTYPES
from relay_ops.errors import ProgramError
from relay_ops.frontend.onnx.external_data import read_external
from relay_ops.ir.types import Any as AnyDim

_DTYPES: dict[int, str] = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(name)): name for name in DTYPES}
_TYPE_NAMES = {number: name.lower() for name, number in onnx.TensorProto.DataType.items()}


class ExternalDataError(ProgramError):
    """It is a fault of the model's files, and not of each node that reads them."""


def read_model(path: Path) -> onnx.ModelProto:
    """The model in a file, without its external data."""
    try:
        return onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise ProgramError(f"the file cannot be read: {error.strerror}") from None
    except DecodeError:
        raise ProgramError("the file is damaged or truncated, or is not an ONNX model") from None


def read_dtype(number: int, owner: str) -> str:
    if number not in _DTYPES:
        found = _TYPE_NAMES.get(number, f"number {number}")
        raise ProgramError(f"{owner} has element type {found}; it must be one of {', '.join(DTYPES)}")
    return _DTYPES[number]


def read_shape(tensor_type: onnx.TypeProto.Tensor) -> list[Any] | None:
    """The declared dims, if there are any. Some exporters write a free dim as -1."""
    if not tensor_type.HasField("shape"):
        return None
    dims = tensor_type.shape.dim
    return [dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else AnyDim() for dim in dims]


def read_tensor(tensor: onnx.TensorProto, file: Path | None) -> np.ndarray:
    """`file` is the model's, if it has one."""
    owner = f"tensor {tensor.name!r}"
    dtype = read_dtype(tensor.data_type, owner)
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        if file is None:
            raise ProgramError(f"{owner} is external data that was not loaded; give the file's path to relay.load")
        try:
            return read_external(tensor, dtype, file)
        except ProgramError as error:
            raise ExternalDataError(f"{owner}: {error}") from None
    try:
        data = onnx.numpy_helper.to_array(tensor)
        if data.shape == tuple(tensor.dims):
            return data
    except ValueError:
        pass
    raise ProgramError(f"{owner} is damaged or truncated: its data does not fit its shape {tuple(tensor.dims)}")


def read_attribute(attribute: onnx.AttributeProto, file: Path | None) -> Any:
    try:
        value = onnx.helper.get_attribute_value(attribute)
    except ValueError:
        value = None
    if value is None:
        raise ProgramError(f"attribute {attribute.name} is damaged: it has no value")
    if isinstance(value, onnx.TensorProto):
        return read_tensor(value, file)
    return value.decode(errors="replace") if isinstance(value, bytes) else value
