"""`tvm.tir`, as far as Relay's programs use it. Attributes and dims are Python's own numbers."""

import operator

from relay_ops.dtypes import FLOATS
from relay_ops.ir.dims import Any as Any
from relay_ops.ir.dims import Dim
from relay_ops.ir.dims import IntImm as IntImm

Var = SizeVar = Dim
indexdiv = floordiv = operator.floordiv
indexmod = floormod = operator.mod


def const(value: float, dtype: str | None = None) -> float:
    """A number of the kind that `dtype` names, or of its own."""
    is_float = isinstance(value, float) if dtype is None else dtype in FLOATS
    return float(value) if is_float else IntImm(dtype or "int32", int(value))


def Cast(dtype: str, value: float | Any) -> float | Any:
    """A number converted, or a free dim as it is."""
    return value if isinstance(value, Any) else const(value, dtype)


def FloatImm(dtype: str, value: float) -> float:
    """A Python float."""
    return float(value)
