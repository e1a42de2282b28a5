"""Operators that make a tensor from a shape and a few numbers."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from relay_ops.dtypes import FLOATS, SHORT_FLOATS
from relay_ops.graph.cut import Cut
from relay_ops.graph.nodes import value_array
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr
from relay_ops.ir.operator import Pattern, register, register_composite
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import TensorType, dtype_name
from relay_ops.limits import MAX_TENSOR_BYTES
from relay_ops.operators.builders import as_expr, as_list
from relay_ops.operators.common import (
    NUMBERS,
    broadcast_shape,
    checked_axis,
    only_value,
    require_one_element,
    require_sizes,
)
from relay_ops.operators.tensor.reshape import shape_of
from relay_ops.operators.twins import EMPTY, call_twin, integers_of, register_twin, takes
from relay_ops.operators.window_rules import Changes, broadcasting


def _asked_shape(call: CallSite) -> tuple[Value, ...]:
    shape = integers_of(call, "shape")
    require_sizes(call, "shape", shape)
    return tuple(shape)


def _register(name: str, arguments: tuple[str, ...], attributes: dict[str, kinds.Attribute], **record: Any) -> None:
    """An operator whose shape is an attribute, and its twin."""
    attributes = {"shape": kinds.integers(), **attributes}
    record |= {"pattern": Pattern.INJECTIVE, "window_rule": broadcasting}
    register(name, arguments=arguments, attributes=attributes, support_level=3, **record)
    register_twin(name, (*arguments, "shape"), shape=EMPTY)


def _fill_relation(call: CallSite, *, value: int) -> TensorType:
    shape = _asked_shape(call)
    call.compute_with(value=value, shape=shape, dtype=call.attrs.dtype)
    return TensorType(shape, call.attrs.dtype)


def _register_fill(name: str, value: int) -> None:
    _register(
        name,
        (),
        {"dtype": kinds.dtype()},
        relation=partial(_fill_relation, value=value),
        compute="relay_ops.topi.tensor.creation:fill",
        value_rule=lambda call: value_array([value], ()),
    )
    register_composite(
        f"{name}_like",
        expansion=lambda call, data: _shaped(name, [], shape_of(data, "int64"), dtype=call.type("data").dtype),
        support_level=3,
    )


_register_fill("zeros", 0)
_register_fill("ones", 1)


def _full_relation(call: CallSite) -> TensorType:
    value = require_one_element(call, "fill_value")
    shape, dtype = _asked_shape(call), call.attrs.dtype or value.dtype
    call.compute_with("fill_value", shape=shape, dtype=dtype)
    return TensorType(shape, dtype)


def _full_values(call: CallSite) -> np.ndarray | None:
    # Values do not wrap or saturate, so a conversion is left to the kernel unless it is to a wide dtype.
    exact = call.attrs.dtype in ("", call.type("fill_value").dtype, "int64", "bool", *FLOATS)
    return call.value("fill_value").reshape(()) if exact else None


_register(
    "full",
    ("fill_value",),
    {"dtype": kinds.dtype_or_same("")},
    relation=_full_relation,
    compute="relay_ops.topi.tensor.creation:full",
    value_rule=_full_values,
)
register_composite(
    "full_like",
    arguments=("data", "fill_value"),
    expansion=lambda call, data, value: full(value, shape_of(data, "int64"), call.type("data").dtype),
    support_level=3,
)


def _broadcast_relation(call: CallSite) -> TensorType:
    data, shape = call.type("data"), _asked_shape(call)
    if call.attrs.dtype not in ("", data.dtype):
        call.refuse(f"dtype is {call.attrs.dtype}, but data is {data}; cast it first")
    if call.attrs.bidirectional:
        shape = tuple(broadcast_shape(call, data.shape, shape))
    else:
        pairs = zip(data.shape[::-1], shape[::-1], strict=False)
        fits = (scalar.any_of(scalar.equal(old, new), scalar.equal(old, 1)) for old, new in pairs)
        message = "data of shape {} does not broadcast to {}"
        call.require(scalar.all_of(data.rank <= len(shape), *fits), message, data.shape, shape)
    call.compute_with("data", function="copy", shape=shape)
    return TensorType(shape, data.dtype)


_register(
    "broadcast_to",
    ("data",),
    {"dtype": kinds.dtype_or_same(""), "bidirectional": kinds.flag(False)},
    relation=_broadcast_relation,
    compute="relay_ops.topi.tensor.elementwise:elementwise",
    value_rule=lambda call: call.value("data"),
)
register_composite(
    "broadcast_to_like",
    arguments=("data", "broadcast_type"),
    expansion=lambda call, data, like: broadcast_to(data, shape_of(like, "int64")),
)

Bound = float | Expr
_RANGE = ("start", "stop", "step")


def _range(call: CallSite) -> tuple[Value, Value, Value, str]:
    """The start, step and length, and the dtype of the arithmetic."""
    dtypes = [require_one_element(call, name).dtype for name in _RANGE]
    precision = "float64" if any(dtype in FLOATS for dtype in dtypes) else "int64"
    start, stop, step = (scalar.cast(call.value(name, dtypes=NUMBERS).flat[0], precision) for name in _RANGE)
    # As in NumPy and LiteRT, the steps are counted in the bounds' own precision: 1 / 0.04 is 25 only in float32.
    counting = "float32" if set(dtypes) <= set(SHORT_FLOATS) else "float64"
    span = scalar.cast(stop, counting) - scalar.cast(start, counting)
    steps = scalar.divide(span, scalar.cast(step, counting))
    short = scalar.all_of(scalar.negate(scalar.equal(step, 0)), steps <= MAX_TENSOR_BYTES)
    exact = precision == "float64" or scalar.all_of(span < 2.0**62, span > -(2.0**62))
    message = "the range from {} to {} in steps of {} is endless or too long"
    call.require(scalar.all_of(short, exact), message, start, stop, step)
    length = scalar.cast(scalar.ceil(steps), "int64") if precision == "float64" else -((start - stop) // step)
    return start, step, scalar.maximum(length, 0), precision


def _arange_relation(call: CallSite) -> TensorType:
    start, step, length, precision = _range(call)
    dtype = call.attrs.dtype or call.type("start").dtype
    call.compute_with(start=start, step=step, length=length, precision=precision, dtype=dtype)
    return TensorType([length], dtype)


def _arange_values(call: CallSite) -> np.ndarray | None:
    if (call.attrs.dtype or call.type("start").dtype) not in ("int32", "int64", *FLOATS):
        return None
    start, step, length, _ = _range(call)
    return value_array(start + step * number for number in range(length))


register(
    "arange",
    arguments=_RANGE,
    attributes={**dict.fromkeys(_RANGE, kinds.restated(None)), "dtype": kinds.dtype_or_same("")},
    relation=_arange_relation,
    compute="relay_ops.topi.tensor.creation:arange",
    value_rule=_arange_values,
    pattern=Pattern.INJECTIVE,
    support_level=3,
)


def _one_hot_relation(call: CallSite) -> TensorType:
    indices = call.type("indices", dtypes=NUMBERS)
    depth = scalar.cast(only_value(call, "depth", NUMBERS), "int64") if takes(call, "depth") else call.attrs.depth
    require_sizes(call, "depth", [depth])
    require_one_element(call, "off_value")
    on_value = require_one_element(call, "on_value")
    dtype = call.attrs.dtype or on_value.dtype
    axis = checked_axis(call, call.attrs.axis, indices.rank + 1)
    call.compute_with("indices", "on_value", "off_value", axis=axis, depth=depth, dtype=dtype)
    return TensorType([*indices.shape[:axis], depth, *indices.shape[axis:]], dtype)


def _one_hot_window_rule(cut: Cut) -> Changes:
    if cut.axis == cut.parameters["axis"]:
        return None
    cut.follow(0, cut.axis - (cut.axis > cut.parameters["axis"]))
    return {}


register(
    "one_hot",
    arguments=("indices", "on_value", "off_value"),
    attributes={"depth": kinds.integer(1), "axis": kinds.integer(-1), "dtype": kinds.dtype_or_same("")},
    relation=_one_hot_relation,
    window_rule=_one_hot_window_rule,
    compute="relay_ops.topi.tensor.creation:one_hot",
    pattern=Pattern.INJECTIVE,
)
register_twin("one_hot", ("indices", "on_value", "off_value", "depth"), depth=kinds.restated(None))


def _shaped(name: str, arguments: list[Expr], shape: Sequence[int] | Expr, **attrs: object) -> Call:
    return call_twin(name, arguments, {"shape": as_list(shape), **attrs})


def zeros(shape: Sequence[int] | Expr, dtype: str) -> Call:
    """A tensor of zeros."""
    return _shaped("zeros", [], shape, dtype=dtype_name(dtype))


def ones(shape: Sequence[int] | Expr, dtype: str) -> Call:
    """A tensor of ones."""
    return _shaped("ones", [], shape, dtype=dtype_name(dtype))


def full(fill_value: Expr, shape: Sequence[int] | Expr = (), dtype: str = "") -> Call:
    """A tensor of one value, converted to `dtype` if that is given."""
    return _shaped("full", [fill_value], shape, dtype=dtype and dtype_name(dtype))


def zeros_like(data: Expr) -> Call:
    """Zeros of the type of `data`."""
    return Call("zeros_like", [data])


def ones_like(data: Expr) -> Call:
    """Ones of the type of `data`."""
    return Call("ones_like", [data])


def full_like(data: Expr, fill_value: Expr) -> Call:
    """One value, in a tensor of the type of `data`."""
    return Call("full_like", [data, fill_value])


def broadcast_to(data: Expr, shape: Sequence[int] | Expr, *, bidirectional: bool = False) -> Call:
    """Broadcast `data` to `shape`. With `bidirectional`, as in ONNX's Expand, `shape` broadcasts to the data too."""
    return _shaped("broadcast_to", [data], shape, bidirectional=bidirectional)


def broadcast_to_like(data: Expr, broadcast_type: Expr) -> Call:
    """Broadcast `data` to the shape of `broadcast_type`."""
    return Call("broadcast_to_like", [data, broadcast_type])


def arange(start: Bound, stop: Bound | None = None, step: Bound | None = None, dtype: str = "float32") -> Call:
    """Evenly spaced values, as `numpy.arange` gives them. The bounds are numbers or tensors of one element."""
    if stop is None:
        start, stop = 0, start
    bounds = start, stop, 1 if step is None else step
    return Call("arange", [as_expr(bound, dtype) for bound in bounds], {"dtype": dtype_name(dtype)})


def one_hot(indices: Expr, on_value: Expr, off_value: Expr, depth: int | Expr, axis: int, dtype: str) -> Call:
    """A new `axis` of length `depth`, with `on_value` at each index. One out of range leaves it all `off_value`."""
    attrs = {"depth": depth, "axis": axis, "dtype": dtype and dtype_name(dtype)}
    return call_twin("one_hot", [indices, on_value, off_value], attrs)
