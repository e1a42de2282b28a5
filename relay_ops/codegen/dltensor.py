"""Reading tensors and scalars from the arguments of a compiled function."""

from __future__ import annotations

import enum

import numpy as np
from tvm import ir, tirx

from relay_ops.dtypes import FLOATS
from relay_ops.ir import scalar
from relay_ops.ir.scalar import Value
from relay_ops.schedules.loops.builder import Builder, Pointer, pointer_type
from relay_ops.topi.arithmetic import Expr, convert, equal, index


class Field(enum.IntEnum):
    """The numbers by which TIR names the fields of a DLTensor."""

    DATA = 1
    SHAPE = 2
    STRIDES = 3
    RANK = 4
    TYPE_CODE = 5
    TYPE_BITS = 6
    TYPE_LANES = 7
    BYTE_OFFSET = 8
    DEVICE_ID = 9
    DEVICE_TYPE = 10


def field(tensor: Expr, which: Field, dtype: str | ir.Type) -> Expr:
    return tirx.tvm_struct_get(tensor, 0, int(which), dtype)


def first_byte(tensor: Expr) -> Expr:
    """The address of a tensor's data, as an integer."""
    base = tirx.reinterpret("uint64", field(tensor, Field.DATA, tirx.Var("p", "handle").ty))
    return base + field(tensor, Field.BYTE_OFFSET, "uint64")


def data_of(builder: Builder, tensor: Expr, dtype: str) -> Pointer:
    base = field(tensor, Field.DATA, pointer_type(dtype))
    offset = index(field(tensor, Field.BYTE_OFFSET, "uint64"))
    return builder.pointer(ir.Call("tirx.handle_add_byte_offset", [base, offset], ret_ty=pointer_type(dtype)), dtype)


def device_of(tensor: Expr) -> Expr:
    """Its device's type and number, as the one word that they take."""
    return index(field(tensor, Field.DEVICE_TYPE, "int32")) | index(field(tensor, Field.DEVICE_ID, "int32")) << index(
        32
    )


def packed_number(value: Value) -> int:
    """As `pack`, for a number."""
    if scalar.dtype_of(value) in FLOATS:
        return int(np.float64(value).view("int64"))
    return int(scalar.wrapped(int(value), 64))


def pack(value: Expr, dtype: str) -> Expr:
    """A scalar as the 64-bit integer that the VM carries."""
    return tirx.reinterpret("int64", convert(value, "float64")) if dtype in FLOATS else index(value)


def unpack(bits: Expr, dtype: str) -> Expr:
    if dtype in FLOATS:
        return convert(tirx.reinterpret("float64", bits), dtype)
    return tirx.Not(equal(bits, 0)) if dtype == "bool" else bits
