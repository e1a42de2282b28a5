"""Sorting along an axis. Equal elements keep their order, and NaN is greater than every number."""

import numpy as np

from relay_ops.dtypes import INTEGERS
from relay_ops.graph.nodes import known_values
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr, Tuple, TupleWrapper, const
from relay_ops.ir.operator import Pattern, register, register_composite
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import TensorType, dtype_name
from relay_ops.operators.common import NUMBERS, checked_axis, only_value
from relay_ops.operators.tensor.reshape import reshape
from relay_ops.operators.tensor.slicing import strided_slice
from relay_ops.operators.twins import call_twin
from relay_ops.operators.window_rules import beside_axis

# The longest axis whose every position each dtype holds.
_POSITIONS = {"int32": 2**31, "int64": scalar.MAX_DIM, "float32": 2**24, "float64": scalar.MAX_DIM}
_AXIS, _DTYPE = kinds.integer(-1), kinds.choice(*_POSITIONS)("int32")


def _require_enough(call: CallSite, count: Value) -> None:
    data = call.type("data")
    axis = checked_axis(call, call.attrs.axis, data.rank)
    message = "{} elements are asked for, but axis {} has {}"
    call.require(count <= data.shape[axis], message, count, axis, data.shape[axis])


def _relation(call: CallSite) -> TensorType:
    data, attrs = call.type("data", dtypes=NUMBERS), call.attrs
    axis, shape = checked_axis(call, attrs.axis, data.rank), list(data.shape)
    message = "axis {} has {} elements, too many to number in {}"
    call.require(shape[axis] <= _POSITIONS[attrs.dtype], message, axis, shape[axis], attrs.dtype)
    if attrs.count is not None:
        _require_enough(call, attrs.count)
        shape[axis] = attrs.count
    call.compute_with("data", axis=axis, count=shape[axis], ascending=attrs.is_ascend, dtype=attrs.dtype)
    return TensorType(shape, attrs.dtype)


def _values(call: CallSite) -> np.ndarray | None:
    data = call.value("data")
    if data.ndim > 1 or call.type("data").dtype not in INTEGERS or not scalar.known(*data):
        return None
    order = sorted(range(len(data)), key=data.__getitem__, reverse=not call.attrs.is_ascend)
    return known_values(np.array(order[: call.attrs.count], "int64"))


register(
    "argsort",
    attributes={
        "axis": _AXIS,
        "is_ascend": kinds.flag(True),
        "dtype": _DTYPE,
        # Not in Relay. Only so many positions are given, and the rest need not be sorted.
        "count": kinds.optional(kinds.integer_in(1, scalar.MAX_DIM))(None),
    },
    relation=_relation,
    window_rule=beside_axis,
    compute="relay_ops.topi.tensor.sort:argsort",
    template="argsort",
    value_rule=_values,
    pattern=Pattern.OPAQUE,
    support_level=6,
)


def _order(call: CallSite, data: Expr, count: int | None = None) -> Expr:
    attrs = {"axis": call.attrs.axis, "is_ascend": call.attrs.is_ascend, "dtype": "int64", "count": count}
    return Call("argsort", [data], attrs)


def _in_order(call: CallSite, data: Expr, order: Expr) -> Expr:
    return Call("gather", [data, order], {"axis": call.attrs.axis, "index_mode": "clip"})


def _top(call: CallSite, data: Expr, k: Expr | None = None) -> Expr:
    """As in Relay, a `k` below 1 asks for all."""
    attrs = call.attrs
    if k is None:
        order = _order(call, data, attrs.k if attrs.k >= 1 else None)
    else:
        _require_enough(call, scalar.cast(only_value(call, "k", NUMBERS), "int64"))
        count = reshape(k, [1]).astype("int64")
        size = Call("where", [Call("less", [count, const(1, "int64")]), const(-1, "int64"), count])
        order = strided_slice(_order(call, data), [0], size, axes=[attrs.axis], slice_mode="size")
    results = {"values": _in_order(call, data, order), "indices": order.astype(attrs.dtype)}
    return Tuple(results.values()) if attrs.ret_type == "both" else results[attrs.ret_type]


_TOP = {
    "axis": _AXIS,
    "ret_type": kinds.choice("both", "values", "indices")("both"),
    "is_ascend": kinds.flag(False),
    "dtype": _DTYPE,
}
register_composite("topk", attributes={"k": kinds.integer(1), **_TOP}, expansion=_top, support_level=6)
register_composite(
    "dyn.topk", arguments=("data", "k"), attributes={"k": kinds.restated(None), **_TOP}, expansion=_top, support_level=6
)
register_composite(
    "sort",
    # Relay's sort shares the attributes of its argsort, and leaves the dtype empty.
    attributes={"axis": _AXIS, "is_ascend": kinds.flag(True), "dtype": kinds.restated(None)},
    expansion=lambda call, data: _in_order(call, data, _order(call, data)),
    support_level=6,
)


def argsort(data: Expr, axis: int = -1, is_ascend: bool = True, dtype: str = "int32") -> Call:
    """The positions that would sort `axis`."""
    return Call("argsort", [data], {"axis": axis, "is_ascend": is_ascend, "dtype": dtype_name(dtype)})


def sort(data: Expr, axis: int = -1, is_ascend: bool = True) -> Call:
    """The data, sorted along `axis`."""
    return Call("sort", [data], {"axis": axis, "is_ascend": is_ascend})


def topk(
    data: Expr,
    k: int | Expr = 1,
    axis: int = -1,
    ret_type: str = "both",
    is_ascend: bool = False,
    dtype: str = "int32",
) -> Call | TupleWrapper:
    """The `k` greatest, or least, elements along `axis` in order: their values, their indices, or both."""
    attrs = {"axis": axis, "ret_type": ret_type, "is_ascend": is_ascend, "dtype": dtype_name(dtype)}
    call = call_twin("topk", [data], {"k": k, **attrs})
    return TupleWrapper(call, 2) if ret_type == "both" else call
