"""Operators that write where a tensor of indices says."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from relay_ops.dtypes import DTYPES
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr
from relay_ops.ir.operator import Pattern, register
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import TensorType
from relay_ops.operators.common import NUMBERS, same_dims
from relay_ops.operators.tensor.gather import INDEX_MODE, indexed_axis, indexed_shape

_ARGUMENTS = ("data", "indices", "updates")
_MODE = kinds.choice("update", "add", "mul", "min", "max")("update")


def _scattered(call: CallSite, wanted: Sequence[Value], mode: str, *, axis: int | None, count: int) -> TensorType:
    data = call.type("data", dtypes=DTYPES if mode == "update" else NUMBERS)
    given = call.type("updates", rank=len(wanted), dtypes=[data.dtype]).shape
    message = "updates has shape {}, but the indices need {}"
    call.require(same_dims(given, wanted), message, given, tuple(wanted))
    call.compute_with(*_ARGUMENTS, axis=axis, count=count, mode=mode)
    return data


def _elements_relation(call: CallSite) -> TensorType:
    return _scattered(call, call.type("indices").shape, call.attrs.reduction, axis=indexed_axis(call), count=1)


def _elements_values(call: CallSite) -> np.ndarray | None:
    """Relay's importers write the bounds of a slice into a shape in this way."""
    data, indices, updates = map(call.value, _ARGUMENTS)
    if call.attrs.reduction != "update" or data.ndim > 1 or not data.size or not scalar.known(*indices):
        return None
    result = data.copy()
    for pick, value in zip(indices, updates, strict=True):
        result[max(-len(data), min(pick, len(data) - 1))] = value
    return result


def _nd_relation(call: CallSite) -> TensorType:
    return _scattered(call, indexed_shape(call), call.attrs.mode, axis=None, count=call.type("indices").shape[0])


_register = partial(
    register,
    arguments=_ARGUMENTS,
    compute="relay_ops.topi.tensor.scatter:scatter",
    template="scatter",
    pattern=Pattern.OPAQUE,
    support_level=3,
)
_register(
    "scatter_elements",
    attributes={"axis": kinds.integer(0), "reduction": _MODE, **INDEX_MODE},
    relation=_elements_relation,
    value_rule=_elements_values,
)
_register("scatter_nd", attributes={"mode": _MODE, **INDEX_MODE}, relation=_nd_relation)


def scatter_elements(data: Expr, indices: Expr, updates: Expr, axis: int = 0, reduction: str = "update") -> Call:
    """A copy of `data` with `updates` written where `gather` would read them, or joined by add, mul, min or max.

    Of several updates of one element, the last wins.
    """
    return Call("scatter_elements", [data, indices, updates], {"axis": axis, "reduction": reduction})


def scatter_nd(data: Expr, indices: Expr, updates: Expr, mode: str = "update") -> Call:
    """As `scatter_elements`, but where `gather_nd` would read."""
    return Call("scatter_nd", [data, indices, updates], {"mode": mode})
