"""From ONNX's files and messages to arrays, types and Python values."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from relay_ops.dtypes import DTYPES, item_bytes
from relay_ops.errors import ProgramError
from relay_ops.frontend.common.external_files import damaged, located
from relay_ops.ir.types import Any as AnyDim

STANDARD_DOMAINS = ("", "ai.onnx")
# The newest opset of each domain that the converters were written for. A later one may change what an operator means.
NEWEST_OPSETS = {**dict.fromkeys(STANDARD_DOMAINS, 29), "com.microsoft": 1}
_DTYPES: dict[int, str] = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(name)): name for name in DTYPES}
# The weights that are held in a wider type, which has each of their values.
FOUR_BIT: dict[int, str] = {onnx.TensorProto.INT4: "int8", onnx.TensorProto.UINT4: "uint8"}
_WIDENED: dict[int, str] = {onnx.TensorProto.BFLOAT16: "float32", **FOUR_BIT}
TYPE_NAMES = {number: name.lower() for name, number in onnx.TensorProto.DataType.items()}
# Earlier versions of the format must list the weights among the inputs, so there they cannot be overridden.
_FIRST_WITH_DEFAULTS = 4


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


def with_external_data(path: Path) -> onnx.ModelProto:
    """The model in a file, whose weights are all within it."""
    model = read_model(path)
    for tensor in model.graph.initializer:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            tensor.raw_data = _external_bytes(tensor, path)
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
    return model


def parsed_model(content: bytes) -> onnx.ModelProto:
    try:
        return onnx.ModelProto.FromString(content)
    except DecodeError:
        raise ProgramError("the bytes are damaged or truncated, or are not an ONNX model") from None


def read_opset(entries: Iterable[onnx.OperatorSetIdProto], chosen: int | None = None) -> int | None:
    """The opset of ONNX's own operators: `chosen`, or else the last one listed, as in ONNX Runtime."""
    versions = {"" if entry.domain in STANDARD_DOMAINS else entry.domain: entry.version for entry in entries}
    if chosen is not None:
        versions[""] = chosen
    for domain, version in versions.items():
        if (newest := NEWEST_OPSETS.get(domain)) and not 1 <= version <= newest:
            name = domain or "ai.onnx"
            raise ProgramError(f"opset {version} of {name} is not known; the newest that is supported is {newest}")
    return versions.get("")


def read_dtype(number: int, owner: str) -> str:
    if number not in _DTYPES:
        found = TYPE_NAMES.get(number, f"number {number}")
        raise ProgramError(f"{owner} has element type {found}; it must be one of {', '.join(DTYPES)}")
    return _DTYPES[number]


def read_computed_dtype(number: int, owner: str) -> str:
    """As `read_dtype`, but bfloat16 is computed in float32."""
    return "float32" if number == onnx.TensorProto.BFLOAT16 else read_dtype(number, owner)


def allows_defaults(model: onnx.ModelProto) -> bool:
    return model.ir_version >= _FIRST_WITH_DEFAULTS


def held_type(declared: onnx.ValueInfoProto) -> onnx.TypeProto:
    """Its type, or that within it if it is optional."""
    return declared.type.optional_type.elem_type if declared.type.HasField("optional_type") else declared.type


def read_shape(tensor_type: onnx.TypeProto.Tensor) -> list[Any] | None:
    """The declared dims, if there are any. Some exporters write a free dim as -1."""
    if not tensor_type.HasField("shape"):
        return None
    dims = tensor_type.shape.dim
    return [dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else AnyDim() for dim in dims]


def read_tensor(tensor: onnx.TensorProto, file: Path | None) -> np.ndarray:
    """`file` is the model's, if it has one."""
    owner = f"tensor {tensor.name!r}"
    dtype = _WIDENED.get(tensor.data_type) or read_dtype(tensor.data_type, owner)
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        if file is None:
            raise ProgramError(f"{owner} is external data that was not loaded; give the file's path to relay.load")
        try:
            if tensor.data_type not in _WIDENED:
                return _read_external(tensor, dtype, tuple(tensor.dims), file)
            content = _external_bytes(tensor, file)
            tensor = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=content)
        except ProgramError as error:
            raise ExternalDataError(f"{owner}: {error}") from None
    try:
        data = onnx.numpy_helper.to_array(tensor)
        if data.shape == tuple(tensor.dims):
            return data.astype(dtype, copy=False)
    except ValueError:
        pass
    raise ProgramError(f"{owner} is damaged or truncated: its data does not fit its shape {tuple(tensor.dims)}")


def _external_bytes(tensor: onnx.TensorProto, model: Path) -> bytes:
    bits = 4 if tensor.data_type in FOUR_BIT else 8 * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    return _read_external(tensor, "uint8", (-(-math.prod(tensor.dims) * bits // 8),), model).tobytes()


def _read_external(tensor: onnx.TensorProto, dtype: str, shape: tuple[int, ...], model: Path) -> np.ndarray:
    """The `onnx` package's reader is not used: some versions read any path, and others refuse every link."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    file, count = located(entries.get("location", ""), model), math.prod(shape)
    offset, size = _bytes(entries, "offset"), count * item_bytes(dtype)
    # As in ONNX Runtime, a length of 0 is one that was not given.
    if min(tensor.dims, default=0) < 0 or _bytes(entries, "length") not in (0, size):
        raise damaged(f"a length of {entries.get('length', size)} bytes does not fit its shape {tuple(tensor.dims)}")
    try:
        if not file.is_file():
            raise damaged(f"there is no file {file}")
        if offset + size > (held := file.stat().st_size):
            raise damaged(f"it ends at byte {offset + size}, but {file} has {held}")
        return np.fromfile(file, dtype, count, offset=offset).reshape(shape)
    except (OSError, ValueError) as error:
        raise damaged(str(error)) from None


def _bytes(entries: dict[str, str], key: str) -> int:
    text = entries.get(key, "0")
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise damaged(f"its {key} is {text!r}, and not a number of bytes")
    return int(text)


def read_attribute(attribute: onnx.AttributeProto, file: Path | None) -> Any:
    try:
        value = onnx.helper.get_attribute_value(attribute)
    except ValueError:
        value = None
    if value is None:
        raise ProgramError(f"attribute {attribute.name} is damaged: it has no value")
    if isinstance(value, onnx.TensorProto):
        if value.data_type in FOUR_BIT:
            raise ProgramError(f"attribute {attribute.name} has elements of 4 bits, which only an initializer may")
        return read_tensor(value, file)
    if attribute.type == onnx.AttributeProto.STRINGS:
        return [item.decode(errors="replace") for item in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def read_text(text: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return text.decode(errors="replace") if isinstance(text, bytes) else text


def read_metadata(model: onnx.ModelProto) -> dict[str, str]:
    return {read_text(entry.key): read_text(entry.value) for entry in model.metadata_props}
