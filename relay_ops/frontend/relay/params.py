"""Relay's parameter files: a list of names, and then as many arrays."""

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from relay_ops.errors import Error, ProgramError
from relay_ops.ir.expr import Constant, const
from relay_ops.ir.ndarray import Reader, decode_array, encode_array
from relay_ops.runtime.arrays import as_numpy

_MAGIC = struct.pack("<Q", 0xF7E58D4F05049CB7)


def save_param_dict(params: Mapping[str, Any]) -> bytes:
    """The contents of a parameter file that holds these arrays, which Relay can read too.

    >>> load_param_dict(save_param_dict({"bias": np.ones(2, "float32")}))
    {'bias': array([1., 1.], dtype=float32)}
    """
    if not isinstance(params, Mapping):
        raise ProgramError(f"params is a {type(params).__name__}; it must map names to arrays")
    names, arrays = [], []
    for name, value in params.items():
        if not isinstance(name, str):
            raise ProgramError(f"a parameter's name is {name!r}; it must be a string")
        try:
            if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
                value = as_numpy(value, "it")
            arrays.append(encode_array((value if isinstance(value, Constant) else const(value)).data))
            encoded = name.encode()
        except (Error, UnicodeError) as error:
            raise ProgramError(f"parameter {name!r}: {error}") from None
        names.append(struct.pack("<Q", len(encoded)) + encoded)
    count = struct.pack("<Q", len(names))
    return b"".join([_MAGIC, bytes(8), count, *names, count, *arrays])


def load_param_dict(param_bytes: bytes | bytearray | memoryview) -> dict[str, np.ndarray]:
    """The arrays, by name, in the contents of a parameter file."""
    if not isinstance(param_bytes, bytes | bytearray | memoryview):
        raise ProgramError(f"load_param_dict takes a file's bytes, not a {type(param_bytes).__name__}")
    if param_bytes[: len(_MAGIC)] != _MAGIC:
        raise ProgramError("this is not a Relay parameter file, as save_param_dict writes them")
    reader = Reader(param_bytes)
    params: dict[str, np.ndarray] = {}
    part = "the list of parameter names"
    try:
        _, _, count = reader.unpack("<3Q")
        names = [str(reader.take(*reader.unpack("<Q")), "utf-8") for _ in range(count)]
        if reader.unpack("<Q") != (count,) or len(set(names)) != count:
            raise ProgramError("the data is damaged: it does not give each array a name of its own")
        for name in names:
            part = f"parameter {name!r}"
            params[name] = decode_array(reader)
    except (ProgramError, UnicodeError) as error:
        raise ProgramError(f"{part}: {error}") from None
    if len(reader.rest):
        raise ProgramError(f"the parameter file is damaged: {len(reader.rest)} bytes follow its last array")
    return params
