"""Tensor and tuple types."""

from __future__ import annotations

import numbers
import typing
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from relay_ops.dtypes import DTYPES
from relay_ops.errors import ProgramError
from relay_ops.ir.dims import Any as Any
from relay_ops.ir.dims import IntImm, admits
from relay_ops.ir.scalar import Scalar, Value

MAX_RANK = 16


def dtype_name(dtype: typing.Any) -> str:
    """The name of a supported dtype, given as text or as a NumPy dtype. As in TVM, a kind alone has 32 bits."""
    name = np.dtype(dtype).name if isinstance(dtype, np.dtype | type) else dtype
    name = f"{name}32" if isinstance(name, str) and name in ("int", "uint", "float") else name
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
    """A shape and a dtype. Dims are integers, `Any` or `Dim`; a type relation sees symbols for the last two."""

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

    @property
    def concrete_shape(self) -> tuple[int, ...]:
        """The shape as plain integers. It is refused if a dim is free."""
        if is_dynamic(self):
            raise ProgramError(f"{self} has a free dim, and so no concrete_shape")
        return tuple(map(int, self.shape))

    def allows(self, shape: Sequence[int]) -> bool:
        """Whether a shape has this rank, and these dims where they are fixed."""
        return len(shape) == self.rank and all(map(admits, self.shape, shape))

    def _for_programs(self) -> TensorType:
        """An equal type, whose fixed dims have a `.value`. The compiler's own are plain, as that is faster."""
        copy = TensorType((), self.dtype)
        object.__setattr__(copy, "shape", tuple(IntImm("int64", d) if type(d) is int else d for d in self.shape))
        return copy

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


class IncompleteType:
    """Given to `relay.var`, it leaves the type to inference, as giving none does."""


def scalar_type(dtype: str) -> TensorType:
    """The type of a tensor of rank 0."""
    return TensorType((), dtype)


def is_dynamic(tensor_type: Type) -> bool:
    """Whether a type has a free dim."""
    if isinstance(tensor_type, TupleType):
        return any(map(is_dynamic, tensor_type.fields))
    return any(isinstance(dim, Any) for dim in tensor_type.shape)


@dataclass(frozen=True, init=False)
class FuncType:
    """The type of a function: those of its parameters, and that of its result."""

    arg_types: tuple[Type, ...]
    ret_type: Type

    def __init__(
        self,
        arg_types: Iterable[Type],
        ret_type: Type,
        type_params: Iterable[object] | None = None,
        type_constraints: Iterable[object] | None = None,
    ) -> None:
        if type_params or type_constraints:
            raise ProgramError("type parameters are not supported; use relay.Any() for a dim that varies")
        object.__setattr__(self, "arg_types", tuple(arg_types))
        object.__setattr__(self, "ret_type", ret_type)

    def __repr__(self) -> str:
        return f"fn ({', '.join(map(str, self.arg_types))}) -> {self.ret_type}"


def tensor_types(whole: Type) -> list[TensorType]:
    """Those within nested tuples, in order."""
    if isinstance(whole, TupleType):
        return [tensor for field in whole.fields for tensor in tensor_types(field)]
    return [whole]


def type_to_json(declared: Type) -> typing.Any:
    if isinstance(declared, TupleType):
        return list(map(type_to_json, declared.fields))
    return {"shape": [dim if isinstance(dim, int) else None for dim in declared.shape], "dtype": declared.dtype}


def type_from_json(record: typing.Any) -> typing.Any:
    if isinstance(record, list):
        return TupleType(map(type_from_json, record))
    return TensorType([Any() if dim is None else dim for dim in record["shape"]], record["dtype"])
