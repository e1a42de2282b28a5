"""Tensor and tuple types."""

from __future__ import annotations

import numbers
import typing
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from relay_ops.dtypes import DTYPES
from relay_ops.errors import ProgramError
from relay_ops.ir.scalar import Scalar, Value

MAX_RANK = 16


class Any:
    """A dim that is known only at run time. Two of them need not have the same size."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Any)

    def __hash__(self) -> int:
        return 0

    def __repr__(self) -> str:
        return "?"


def dtype_name(dtype: typing.Any) -> str:
    """The name of a supported dtype, given as text or as a NumPy dtype."""
    name = np.dtype(dtype).name if isinstance(dtype, np.dtype | type) else dtype
    if not isinstance(name, str) or name not in DTYPES:
        raise ProgramError(f"dtype {name!r} is not supported; use one of {', '.join(DTYPES)}")
    return name


def _dim(dim: object) -> Value:
    if isinstance(dim, Any | Scalar):
        return dim
    if isinstance(dim, bool) or not isinstance(dim, numbers.Integral) or not 0 <= int(dim) < 2**63:
        raise ProgramError(f"a dim is {dim!r}; it must be a whole number from 0 to 2^63 - 1, or relay.Any()")
    return int(dim)


@dataclass(frozen=True, init=False)
class TensorType:
    """A shape and a dtype. Dims are integers or `Any`; a type relation sees symbols in place of `Any`."""

    shape: tuple[Value, ...]
    dtype: str

    def __init__(self, shape: Iterable[Value], dtype: typing.Any = "float32") -> None:
        dims = tuple(map(_dim, shape if isinstance(shape, Iterable) else [shape]))
        if len(dims) > MAX_RANK:
            raise ProgramError(f"a tensor has rank {len(dims)}; the limit is {MAX_RANK}")
        object.__setattr__(self, "shape", dims)
        object.__setattr__(self, "dtype", dtype_name(dtype))

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.shape)

    def __repr__(self) -> str:
        return f"Tensor[({', '.join(map(str, self.shape))}), {self.dtype}]" if self.shape else self.dtype


@dataclass(frozen=True, init=False)
class TupleType:
    """The type of a tuple: one type for each field."""

    fields: tuple[Type, ...]

    def __init__(self, fields: Iterable[Type]) -> None:
        object.__setattr__(self, "fields", tuple(fields))

    def __repr__(self) -> str:
        return f"({', '.join(map(str, self.fields))}{',' if len(self.fields) == 1 else ''})"


Type: typing.TypeAlias = TensorType | TupleType


def type_to_json(declared: Type) -> typing.Any:
    if isinstance(declared, TupleType):
        return list(map(type_to_json, declared.fields))
    return {"shape": [dim if isinstance(dim, int) else None for dim in declared.shape], "dtype": declared.dtype}


def type_from_json(record: typing.Any) -> typing.Any:
    if isinstance(record, list):
        return TupleType(map(type_from_json, record))
    return TensorType([Any() if dim is None else dim for dim in record["shape"]], record["dtype"])
